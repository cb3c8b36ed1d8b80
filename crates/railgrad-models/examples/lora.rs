//! Tunes a language model on a text file with LoRA, and saves the adapter for railgrad and for peft.

#[path = "shared/quantizing.rs"]
mod quantizing;
mod shared;

use clap::Parser;
use railgrad::prelude::*;
use railgrad::{StateDict, io};
use railgrad_models::{GenerateOptions, LanguageModel, TextGenerator};
use serde_json::json;
use std::fs;
use std::io::{Write, stdout};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

/// Takes steps of AdamW on windows of a text, for low-rank adapters alone.
#[derive(Parser)]
struct Arguments {
    /// The text to learn, in UTF-8.
    file: PathBuf,
    /// A folder or a GGUF file, or the name of one on Hugging Face.
    #[arg(long, default_value = "HuggingFaceTB/SmolLM2-135M-Instruct")]
    model: String,
    #[command(flatten)]
    quantizing: quantizing::Quantizing,
    /// The layers that get adapters, by the ends of their names, such as q_proj,v_proj.
    #[arg(long, value_delimiter = ',', default_value = "all-linear")]
    targets: Vec<String>,
    /// The rank of each adapter.
    #[arg(long, default_value_t = 8)]
    rank: usize,
    /// An adapter is scaled by this over the rank.
    #[arg(long, default_value_t = 16.0)]
    alpha: f64,
    /// The probability of dropping an element of an adapter's input.
    #[arg(long, default_value_t = 0.0)]
    dropout: f64,
    /// Starts from the adapter in this folder, and not from a new one.
    #[arg(long, conflicts_with_all = ["targets", "rank", "alpha", "dropout"])]
    adapter: Option<PathBuf>,
    /// The number of steps.
    #[arg(long, default_value_t = 40)]
    steps: usize,
    /// The windows in a step.
    #[arg(long, default_value = "2")]
    batch: NonZeroUsize,
    /// The most tokens in a window.
    #[arg(long, default_value = "128")]
    window: NonZeroUsize,
    /// The learning rate.
    #[arg(long, default_value_t = 5e-4)]
    rate: f64,
    /// Decides the adapters' start, the windows and the dropout.
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Saves the adapter in this folder.
    #[arg(long)]
    save: Option<PathBuf>,
    /// Merges the adapter, and saves the whole model in this folder.
    #[arg(long)]
    merge: Option<PathBuf>,
    /// Saves the `ids` of the first window and the tuned model's `logits` in this file.
    #[arg(long)]
    logits: Option<PathBuf>,
    /// Has the tuned model continue this text.
    #[arg(long)]
    prompt: Option<String>,
    /// Prints one JSON object.
    #[arg(long)]
    json: bool,
}

impl Arguments {
    /// The loss before each step on the `ids`, which are more than a `window`.
    fn tune(&self, model: &mut dyn LanguageModel, ids: &Tensor, window: usize) -> Vec<f32> {
        let mut optimizer = optim::AdamW::new(model.parameters(), self.rate);
        let offsets = Tensor::arange(0, window as i64 + 1, 1);
        model.train();
        let step = |step| {
            let starts = Tensor::randint(0, (ids.numel() - window) as i64, [self.batch.get(), 1]);
            let batch = ids.take(&(starts + &offsets));
            let logits = model.forward(&batch.slice(s![.., ..-1])).flatten_dims(0, 1);
            let loss = logits.cross_entropy(&batch.slice(s![.., 1..]).flatten());
            optimizer.zero_grad();
            loss.backward(None);
            optimizer.step();
            eprintln!("step {step}: loss {:.4}", loss.value());
            loss.value()
        };
        let losses = (1..=self.steps).map(step).collect();
        model.eval();
        losses
    }
}

/// Whether the model is one file, on disk or on the hub.
fn is_gguf(model: &str) -> bool {
    let name = model.rsplit_once('@').map_or(model, |(name, _revision)| name);
    let path = Path::new(model);
    path.is_file() || !path.is_dir() && name.to_lowercase().ends_with(".gguf")
}

fn run(arguments: Arguments) -> shared::Outcome {
    let Arguments { file, model, targets, rank, alpha, dropout, rate, .. } = &arguments;
    if !(0.0..f64::INFINITY).contains(rate) {
        return Err("--rate must be finite and at least 0".into());
    }
    if arguments.merge.is_some() && is_gguf(model) {
        return Err("a model from a GGUF file cannot be saved; use --save for the adapter".into());
    }
    let text = fs::read_to_string(file).map_err(|error| format!("{}: {error}", file.display()))?;
    let mut generator = TextGenerator::from_pretrained(model)?;
    arguments.quantizing.apply(&mut *generator.model)?;
    let ids = generator.tokenizer.encode_with_special_tokens(&text)?;
    if ids.len() < 2 {
        return Err("the text must have two tokens or more".into());
    }
    let window = arguments.window.get().min(ids.len() - 1).min(generator.model.context());
    let ids = Tensor::from_slice(&ids, [ids.len()])?;

    railgrad::manual_seed(arguments.seed);
    let options = nn::LoraOptions::new(targets).rank(*rank).alpha(*alpha).dropout(*dropout);
    match &arguments.adapter {
        Some(folder) => generator.model.load_lora(folder)?,
        None => generator.model.add_lora(options.base_model(model).task_type("CAUSAL_LM"))?,
    }
    let losses = arguments.tune(&mut *generator.model, &ids, window);

    if let Some(folder) = &arguments.save {
        generator.model.save_lora(folder)?;
    }
    if let Some(file) = &arguments.logits {
        let ids = ids.slice(s![NewAxis, ..window]);
        let logits = no_grad(|| generator.model.forward(&ids));
        io::save(file, &StateDict::from([("ids".into(), ids), ("logits".into(), logits)]))?;
    }
    let continued =
        |prompt| generator.generate(prompt, GenerateOptions::new().max_tokens(48))?.into_text();
    let text = arguments.prompt.as_deref().map(continued).transpose()?;
    if let Some(folder) = &arguments.merge {
        generator.model.merge_lora()?;
        generator.save_pretrained(folder)?;
    }
    if arguments.json {
        writeln!(stdout(), "{}", json!({"losses": losses, "text": text}))?;
    } else if let Some((prompt, text)) = arguments.prompt.zip(text) {
        writeln!(stdout(), "{prompt}{text}")?;
    }
    Ok(())
}

fn main() -> ExitCode {
    shared::exit(run(Arguments::parse()))
}
