//! Fine-tunes an exported classifier, and writes it as an ONNX file again.

use clap::Parser;
use railgrad::prelude::*;
use railgrad::{StateDict, io, try_ops};
use railgrad_onnx::Model;
use std::error::Error;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;

/// Fine-tunes a classifier whose first output is its logits, and writes it as an ONNX file again.
#[derive(Parser)]
struct Arguments {
    /// An .onnx file with a dynamic batch, or one on Hugging Face: owner/name/path/to/model.onnx
    model: PathBuf,
    /// A safetensors or NumPy file with the samples of each input, and their `labels`.
    data: PathBuf,
    /// The .onnx file to write.
    target: PathBuf,
    /// The number of passes over the samples.
    #[arg(long, default_value_t = 3)]
    epochs: usize,
    /// The samples of one step.
    #[arg(long, default_value = "32")]
    batch: NonZeroUsize,
    /// The learning rate.
    #[arg(long, default_value_t = 1e-4)]
    lr: f64,
}

fn run(arguments: Arguments) -> Result<(), Box<dyn Error>> {
    let mut model = Model::load(&arguments.model)?;
    let logits = model.outputs().first().ok_or("the model has no output")?.name.clone();
    let mut samples = io::load(&arguments.data)?;
    let labels = samples.remove("labels").ok_or("the data has no `labels`")?;
    let count = labels.numel();
    if count == 0 || samples.values().chain([&labels]).any(|x| x.dims().first() != Some(&count)) {
        return Err("the data needs one sample of each input for each of its labels".into());
    }

    model.train();
    let mut optimizer = optim::AdamW::new(model.parameters(), arguments.lr);
    for epoch in 1..=arguments.epochs {
        let mut total = 0.0;
        for rows in Tensor::randperm(count).split(arguments.batch.get(), 0) {
            let pick = |(name, all): (&String, &Tensor)| (name.clone(), all.index_select(0, &rows));
            let outputs = model.run(StateDict::from_iter(samples.iter().map(pick)))?;
            let loss = try_ops(|| outputs[&logits].cross_entropy(&labels.index_select(0, &rows)))?;
            loss.backward(None);
            optimizer.step();
            optimizer.zero_grad();
            total += loss.value() * rows.numel() as f32;
        }
        println!("epoch {epoch}: loss {:.4}", total / count as f32);
    }
    Ok(model.save(&arguments.target)?)
}

fn main() -> ExitCode {
    let outcome = run(Arguments::parse()).inspect_err(|error| eprintln!("{error}"));
    if outcome.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
