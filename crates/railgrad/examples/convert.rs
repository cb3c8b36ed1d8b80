//! Lists the tensors of a file, and converts it to another format.

use clap::Parser;
use railgrad::io::{self, safetensors};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

/// Lists the tensors of a file, and converts it to another format.
#[derive(Parser)]
struct Arguments {
    /// A .safetensors, .npy, .npz, .pt, .pth, .bin or .ckpt file, or the .json index of shards.
    source: PathBuf,
    /// A .safetensors, .npy or .npz file to write.
    target: Option<PathBuf>,
}

fn run(source: &Path, target: Option<&Path>) -> railgrad::Result<()> {
    let tensors = io::load(source)?;
    for (name, tensor) in &tensors {
        println!("{name}: {} {}", tensor.dtype(), tensor.shape());
    }
    match target {
        // Hugging Face's loaders look for this entry.
        Some(path) if path.extension().is_some_and(|extension| extension == "safetensors") => {
            safetensors::save(path, &tensors, &[("format".into(), "pt".into())].into())
        }
        Some(path) => io::save(path, &tensors),
        None => Ok(()),
    }
}

fn main() -> ExitCode {
    let Arguments { source, target } = Arguments::parse();
    let outcome = run(&source, target.as_deref()).inspect_err(|error| eprintln!("{error}"));
    if outcome.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
