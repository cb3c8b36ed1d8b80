//! Embeds sentences with an encoder, and compares them.

#[path = "shared/cosines.rs"]
mod cosines;
#[path = "shared/quantizing.rs"]
mod quantizing;
mod shared;

use clap::Parser;
use railgrad_models::SentenceEncoder;
use serde_json::json;
use std::io::{Write, stdout};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;

/// Embeds sentences, and prints how near each is to the first.
#[derive(Parser)]
struct Arguments {
    /// A folder, or a name on Hugging Face.
    #[arg(long, default_value = "sentence-transformers/all-MiniLM-L6-v2")]
    model: PathBuf,
    #[command(flatten)]
    quantizing: quantizing::Quantizing,
    /// The sentences.
    #[arg(required = true)]
    sentences: Vec<String>,
    /// Puts the model's prompt of this name, such as `query`, before each sentence.
    #[arg(long)]
    prompt_name: Option<String>,
    /// Cuts off the end of a sentence that is too long, which is otherwise an error.
    #[arg(long)]
    truncate: bool,
    /// Embeds them so many times, and gives the median time.
    #[arg(long, default_value = "1")]
    runs: NonZeroUsize,
    /// Prints one JSON object with the embeddings.
    #[arg(long)]
    json: bool,
}

fn run(arguments: Arguments) -> shared::Outcome {
    let Arguments { model, quantizing, sentences, prompt_name, truncate, runs, json } = arguments;
    let mut encoder = SentenceEncoder::from_pretrained(model)?.truncate(truncate);
    quantizing.apply(&mut encoder)?;
    let prompts = encoder.prompts();
    let find = |name| {
        let names = prompts.keys();
        prompts.get(&name).ok_or(format!("the model has no prompt `{name}`, only {names:?}"))
    };
    let prompt = prompt_name.map(find).transpose()?;
    let (embeddings, seconds) = shared::timed(runs, || match prompt {
        Some(prompt) => encoder.embed_with_prompt(prompt, &sentences),
        None => encoder.embed(&sentences),
    });
    let embeddings = embeddings?;
    if json {
        let rows: Vec<_> = embeddings.data().chunks(embeddings.dim_size(1)).collect();
        return Ok(writeln!(stdout(), "{}", json!({"embeddings": rows, "seconds": seconds}))?);
    }
    Ok(cosines::print(&embeddings, sentences.iter(), seconds)?)
}

fn main() -> ExitCode {
    shared::exit(run(Arguments::parse()))
}
