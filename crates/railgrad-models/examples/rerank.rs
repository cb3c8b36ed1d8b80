//! Ranks documents for a query with a cross-encoder.

mod shared;

use clap::Parser;
use railgrad_models::Reranker;
use serde_json::json;
use std::io::{Write, stdout};
use std::path::PathBuf;
use std::process::ExitCode;

/// Prints the documents with their scores, the best answer to the query first.
#[derive(Parser)]
struct Arguments {
    /// A folder, or a name on Hugging Face.
    #[arg(long, default_value = "cross-encoder/ms-marco-MiniLM-L6-v2")]
    model: PathBuf,
    /// What is searched for.
    #[arg(long)]
    query: String,
    /// The documents.
    #[arg(required = true)]
    documents: Vec<String>,
    /// Cuts off the end of a document that is too long, which is otherwise an error.
    #[arg(long)]
    truncate: bool,
    /// Prints one JSON object with the scores, in the documents' order.
    #[arg(long)]
    json: bool,
}

fn run(Arguments { model, query, documents, truncate, json }: Arguments) -> shared::Outcome {
    let reranker = Reranker::from_pretrained(model)?.truncate(truncate);
    let mut out = stdout().lock();
    if json {
        let scores = reranker.scores(&query, &documents)?;
        return Ok(writeln!(out, "{}", json!({"scores": scores.data()}))?);
    }
    for ranked in reranker.rerank(&query, &documents)? {
        writeln!(out, "{:7.3}  {}", ranked.score, documents[ranked.index])?;
    }
    Ok(())
}

fn main() -> ExitCode {
    shared::exit(run(Arguments::parse()))
}
