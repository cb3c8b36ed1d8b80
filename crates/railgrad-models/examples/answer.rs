//! Finds the answer to a question in a text.

mod shared;

use clap::Parser;
use railgrad_models::{Answer, QuestionAnswerer};
use serde_json::json;
use std::io::{Write, stdout};
use std::path::PathBuf;
use std::process::ExitCode;

/// Prints the span of a context that best answers a question.
#[derive(Parser)]
struct Arguments {
    /// A folder, or a name on Hugging Face.
    #[arg(long, default_value = "distilbert/distilbert-base-cased-distilled-squad")]
    model: PathBuf,
    /// The question.
    #[arg(long)]
    question: String,
    /// The text that has the answer, of any length.
    context: String,
    /// Prints one JSON object with the answer and the offsets of its bytes.
    #[arg(long)]
    json: bool,
}

fn run(Arguments { model, question, context, json }: Arguments) -> shared::Outcome {
    let answerer = QuestionAnswerer::from_pretrained(model)?;
    let Answer { text, start, end, score, .. } = answerer.answer(&question, &context)?;
    Ok(match json {
        true => writeln!(
            stdout(),
            "{}",
            json!({"text": text, "start": start, "end": end, "score": score})
        ),
        false => writeln!(stdout(), "{text}"),
    }?)
}

fn main() -> ExitCode {
    shared::exit(run(Arguments::parse()))
}
