//! Classifies an image with a ResNet or a ViT.

mod shared;

use clap::Parser;
use railgrad::prelude::*;
use railgrad_models::{ImageClassifier, Prediction};
use serde_json::{Value, json};
use std::io::{Write, stdout};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;

/// Prints the likeliest classes of an image.
#[derive(Parser)]
struct Arguments {
    /// A folder, or a name on Hugging Face.
    #[arg(long, default_value = "timm/resnet18.a1_in1k")]
    model: PathBuf,
    /// A JPEG or PNG file.
    image: PathBuf,
    /// The number of classes to print.
    #[arg(long, default_value_t = 5)]
    top: usize,
    /// Saves the prepared `input` and the `logits` in a .safetensors or .npz file.
    #[arg(long)]
    save: Option<PathBuf>,
    /// Runs the network so many times, and gives the median time.
    #[arg(long, default_value = "1")]
    runs: NonZeroUsize,
    /// Prints one JSON object.
    #[arg(long)]
    json: bool,
}

fn to_json(Prediction { class, label, probability, .. }: &Prediction) -> Value {
    match label {
        Some(label) => json!({"class": class, "label": label, "probability": probability}),
        None => json!({"class": class, "probability": probability}),
    }
}

fn run(Arguments { model, image, top, save, runs, json }: Arguments) -> shared::Outcome {
    let classifier = ImageClassifier::from_pretrained(model)?;
    let input = classifier.prepare(image)?;
    let (top, seconds) = shared::timed(runs, || classifier.classify(&input, top));
    if let Some(path) = save {
        let input = input.unsqueeze(0);
        let logits = no_grad(|| classifier.model.forward(&input));
        railgrad::io::save(path, &[("input".into(), input), ("logits".into(), logits)].into())?;
    }
    let mut out = stdout().lock();
    if json {
        let top: Vec<_> = top.iter().map(to_json).collect();
        return Ok(writeln!(out, "{}", json!({"top": top, "seconds": seconds}))?);
    }
    for Prediction { class, label, probability, .. } in top {
        writeln!(
            out,
            "{:5.1}%  class {class}  {}",
            100.0 * probability,
            label.unwrap_or_default()
        )?;
    }
    eprintln!("the network took {:.1} ms", 1e3 * seconds);
    Ok(())
}

fn main() -> ExitCode {
    shared::exit(run(Arguments::parse()))
}
