//! Runs an ONNX model on the tensors of a file, or describes it.

use clap::Parser;
use railgrad::nn::Module;
use railgrad::{DType, StateDict, io};
use railgrad_onnx::{LoadOptions, Model};
use std::error::Error;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

/// Runs an ONNX model on the tensors of a file. Without --inputs, it describes the model.
#[derive(Parser)]
struct Arguments {
    /// An .onnx file, or one on Hugging Face: owner/name/path/to/model.onnx
    model: PathBuf,
    /// A safetensors, NumPy or PyTorch file with a tensor for each input.
    #[arg(long, value_name = "FILE")]
    inputs: Option<PathBuf>,
    /// A .safetensors or .npz file to write the outputs to.
    #[arg(long, value_name = "FILE", requires = "inputs")]
    outputs: Option<PathBuf>,
    /// A file for the float inputs' gradients of half the first output's sum of squares.
    #[arg(long, value_name = "FILE", requires = "inputs")]
    gradients: Option<PathBuf>,
    /// Times so many runs after the first, and gives their median.
    #[arg(long, value_name = "N", default_value_t = 0, requires = "inputs")]
    runs: usize,
    /// Prints the times as JSON.
    #[arg(long, requires = "inputs")]
    json: bool,
    /// Runs each node as the file has it.
    #[arg(long)]
    no_passes: bool,
}

fn describe(model: &Model) -> railgrad::Result<()> {
    model.inputs().iter().for_each(|port| println!("input  {port}"));
    model.outputs().iter().for_each(|port| println!("output {port}"));
    println!("{} parameters, and these nodes to run:", model.num_parameters());
    model.operator_counts()?.iter().for_each(|(op, count)| println!("{count:6} {op}"));
    Ok(())
}

fn gradients(model: &Model, mut inputs: StateDict) -> Result<StateDict, Box<dyn Error>> {
    inputs.values_mut().for_each(|input| input.set_requires_grad(input.dtype().is_float()));
    let first = model.outputs().first().ok_or("the model has no output")?;
    let output = &model.run(&inputs)?[&first.name];
    if output.requires_grad() {
        railgrad::try_ops(|| (output.to_dtype(DType::F64).square().sum() / 2).backward(None))?;
    }
    inputs.retain(|_, input| input.requires_grad());
    inputs.values_mut().for_each(|input| *input = input.grad().unwrap_or(input.zeros_like()));
    Ok(inputs)
}

fn timed<T>(work: impl FnOnce() -> railgrad::Result<T>) -> railgrad::Result<(T, f64)> {
    let start = Instant::now();
    Ok((work()?, start.elapsed().as_secs_f64()))
}

fn run(arguments: Arguments) -> Result<(), Box<dyn Error>> {
    let options = LoadOptions::new().passes(!arguments.no_passes);
    let (model, load_seconds) = timed(|| Model::load_with(&arguments.model, options))?;
    let Some(inputs) = &arguments.inputs else { return Ok(describe(&model)?) };
    let inputs = io::load(inputs)?;
    let (outputs, first_seconds) = timed(|| model.run(&inputs))?;
    let later = (0..arguments.runs).map(|_| Ok(timed(|| model.run(&inputs))?.1));
    let mut times = later.collect::<railgrad::Result<Vec<_>>>()?;
    times.sort_by(f64::total_cmp);
    let seconds = times.get(times.len() / 2).copied().unwrap_or(first_seconds);

    if let Some(path) = &arguments.outputs {
        io::save(path, &outputs)?;
    }
    if let Some(path) = &arguments.gradients {
        io::save(path, &gradients(&model, inputs)?)?;
    }
    if arguments.json {
        println!("{}", serde_json::json!({ "load_seconds": load_seconds, "seconds": seconds }));
    } else {
        outputs.iter().for_each(|(name, x)| println!("{name}: {} {}", x.dtype(), x.shape()));
        println!("loaded in {:.1} ms, ran in {:.2} ms", load_seconds * 1e3, seconds * 1e3);
    }
    Ok(())
}

fn main() -> ExitCode {
    let outcome = run(Arguments::parse()).inspect_err(|error| eprintln!("{error}"));
    if outcome.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
