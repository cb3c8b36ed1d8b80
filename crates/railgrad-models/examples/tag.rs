//! Finds the names of people, places and the like in a text.

mod shared;

use clap::Parser;
use railgrad_models::{Entity, Tagger};
use serde_json::json;
use std::io::{Write, stdout};
use std::path::PathBuf;
use std::process::ExitCode;

/// Prints the entities in a text, with the offsets of their bytes.
#[derive(Parser)]
struct Arguments {
    /// A folder, or a name on Hugging Face.
    #[arg(long, default_value = "dslim/bert-base-NER")]
    model: PathBuf,
    /// The text, of any length.
    text: String,
    /// Lets each token keep its own label, and not take that of its word's first.
    #[arg(long)]
    by_token: bool,
    /// Prints one JSON object with the entities.
    #[arg(long)]
    json: bool,
}

fn run(Arguments { model, text, by_token, json }: Arguments) -> shared::Outcome {
    let entities = Tagger::from_pretrained(model)?.whole_words(!by_token).tag(&text)?;
    let mut out = stdout().lock();
    if json {
        let entry = |Entity { label, start, end, text, probability, .. }| json!({"label": label, "start": start, "end": end, "text": text, "probability": probability});
        let entities: Vec<_> = entities.into_iter().map(entry).collect();
        return Ok(writeln!(out, "{}", json!({"entities": entities}))?);
    }
    for Entity { label, start, end, text, probability, .. } in entities {
        writeln!(out, "{probability:5.3}  {label:<5} {text} ({start}..{end})")?;
    }
    Ok(())
}

fn main() -> ExitCode {
    shared::exit(run(Arguments::parse()))
}
