//! Classifies texts, such as by their sentiment.

mod shared;

use clap::Parser;
use railgrad_models::{Prediction, TextClassifier};
use serde_json::json;
use std::io::{Write, stdout};
use std::path::PathBuf;
use std::process::ExitCode;

/// Prints the likeliest label of each text.
#[derive(Parser)]
struct Arguments {
    /// A folder, or a name on Hugging Face.
    #[arg(long, default_value = "distilbert/distilbert-base-uncased-finetuned-sst-2-english")]
    model: PathBuf,
    /// The texts.
    #[arg(required = true)]
    texts: Vec<String>,
    /// Cuts off the end of a text that is too long, which is otherwise an error.
    #[arg(long)]
    truncate: bool,
    /// Prints one JSON object with every label of each text.
    #[arg(long)]
    json: bool,
}

fn run(Arguments { model, texts, truncate, json }: Arguments) -> shared::Outcome {
    let results = TextClassifier::from_pretrained(model)?.truncate(truncate).classify(&texts)?;
    let mut out = stdout().lock();
    if json {
        let entry = |it: &Prediction| json!({"label": it.label, "probability": it.probability});
        let results: Vec<Vec<_>> =
            results.iter().map(|all| all.iter().map(entry).collect()).collect();
        return Ok(writeln!(out, "{}", json!({"results": results}))?);
    }
    for (predictions, text) in results.iter().zip(&texts) {
        let Prediction { label, probability, .. } = &predictions[0];
        writeln!(out, "{probability:5.3}  {}  {text}", label.as_deref().unwrap_or_default())?;
    }
    Ok(())
}

fn main() -> ExitCode {
    shared::exit(run(Arguments::parse()))
}
