//! Embeds images with DINOv2, and compares them.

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
    let width = embeddings.dim_size(1);
    let mut out = stdout().lock();
    if json {
        let rows: Vec<_> = embeddings.data().chunks(width).collect();
        let answer = json!({"embedding": rows[0], "embeddings": rows, "seconds": seconds});
        return Ok(writeln!(out, "{answer}")?);
    }
    let cosines = embeddings.cosine_similarity(&embeddings.narrow(0, 0, 1), 1);
    for (cosine, image) in cosines.data().iter().zip(&images) {
        writeln!(out, "{cosine:6.3}  {}", image.display())?;
    }
    eprintln!("cosines to the first, of embeddings of {width} numbers, in {:.1} ms", 1e3 * seconds);
    Ok(())
}

fn main() -> ExitCode {
    shared::exit(run(Arguments::parse()))
}
