//! Measures how well a language model predicts a text.

#[path = "shared/quantizing.rs"]
mod quantizing;
mod shared;

use clap::Parser;
use railgrad::prelude::*;
use railgrad_models::TextGenerator;
use serde_json::json;
use std::fs;
use std::io::{IsTerminal, Write, stderr, stdout};
use std::path::PathBuf;
use std::process::ExitCode;

/// Cuts a text's tokens into whole chunks, and scores every token of a chunk but its first.
#[derive(Parser)]
struct Arguments {
    /// The text, in UTF-8. It gets no special tokens.
    file: PathBuf,
    /// A folder or a GGUF file, or the name of one on Hugging Face.
    #[arg(long, default_value = "HuggingFaceTB/SmolLM2-135M-Instruct")]
    model: PathBuf,
    /// The tokens in a chunk.
    #[arg(long, default_value_t = 512)]
    context: usize,
    #[command(flatten)]
    quantizing: quantizing::Quantizing,
    /// Adds the LoRA adapter in this folder.
    #[arg(long)]
    adapter: Option<PathBuf>,
    /// Prints one JSON object.
    #[arg(long)]
    json: bool,
}

fn run(arguments: Arguments) -> shared::Outcome {
    let Arguments { file, model, context, quantizing, adapter, json } = arguments;
    let text = fs::read_to_string(&file).map_err(|error| format!("{}: {error}", file.display()))?;
    let TextGenerator { mut model, tokenizer, .. } = TextGenerator::from_pretrained(model)?;
    if !(2..=model.context()).contains(&context) {
        return Err(format!("--context must be from 2 to the model's {}", model.context()).into());
    }
    let ids = tokenizer.encode(text.trim_start_matches('\u{feff}'))?;
    if ids.len() < context {
        return Err(format!("the text has {} tokens, fewer than --context", ids.len()).into());
    }
    if let Some(id) = ids.iter().find(|&&id| id as usize >= model.vocabulary()) {
        return Err(
            format!("the token {id} is not among the model's {}", model.vocabulary()).into()
        );
    }
    quantizing.apply(&mut *model)?;
    adapter.iter().try_for_each(|folder| model.load_lora(folder))?;

    let chunks = ids.len() / context;
    let mut sum = 0.0;
    for (done, chunk) in (1..).zip(ids.chunks_exact(context)) {
        let chunk = Tensor::from_slice(chunk, [1, context])?;
        sum += f64::from(no_grad(|| model.losses(&chunk)).sum().value());
        if stderr().is_terminal() {
            eprint!("chunk {done} of {chunks}{}", if done == chunks { '\n' } else { '\r' });
        }
    }
    let tokens = chunks * (context - 1);
    let perplexity = (sum / tokens as f64).exp();
    if !perplexity.is_finite() {
        return Err(format!("the perplexity is {perplexity}: the weights may be damaged").into());
    }
    Ok(match json {
        true => writeln!(stdout(), "{}", json!({"perplexity": perplexity, "tokens": tokens})),
        false => writeln!(stdout(), "perplexity {perplexity:.4} over {tokens} tokens"),
    }?)
}

fn main() -> ExitCode {
    shared::exit(run(Arguments::parse()))
}
