//! Embeds images with DINOv2, and compares them.

#[path = "shared/cosines.rs"]
mod cosines;
mod shared;

use clap::Parser;
use railgrad_models::ImageEncoder;
use serde_json::json;
use std::io::{Write, stdout};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;

/// Embeds images, and prints how near each is to the first.
#[derive(Parser)]
struct Arguments {
    /// A folder, or a name on Hugging Face.
    #[arg(long, default_value = "facebook/dinov2-small")]
    model: PathBuf,
    /// JPEG or PNG files.
    #[arg(required = true)]
    images: Vec<PathBuf>,
    /// Embeds them so many times, and gives the median time.
    #[arg(long, default_value = "1")]
    runs: NonZeroUsize,
    /// Prints one JSON object, with the first image's `embedding` and the `embeddings` of all.
    #[arg(long)]
    json: bool,
}

fn run(Arguments { model, images, runs, json }: Arguments) -> shared::Outcome {
    let encoder = ImageEncoder::from_pretrained(model)?;
    let (embeddings, seconds) = shared::timed(runs, || encoder.embed(&images));
    let embeddings = embeddings?;
    if json {
        let rows: Vec<_> = embeddings.data().chunks(embeddings.dim_size(1)).collect();
        let answer = json!({"embedding": rows[0], "embeddings": rows, "seconds": seconds});
        return Ok(writeln!(stdout(), "{answer}")?);
    }
    Ok(cosines::print(&embeddings, images.iter().map(|image| image.display()), seconds)?)
}

fn main() -> ExitCode {
    shared::exit(run(Arguments::parse()))
}
