//! Lists the tensors of a file, and converts it to another format.

use clap::Parser;
use railgrad::DType;
use railgrad::io::{self, Gguf, safetensors};
use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

/// Lists the tensors of a file, and converts it to another format.
#[derive(Parser)]
struct Arguments {
    /// A safetensors, NumPy, PyTorch or GGUF file, or the .json index of shards.
    source: PathBuf,
    /// A .safetensors, .npy or .npz file to write. The tensors of a GGUF file are written as f32.
    target: Option<PathBuf>,
    /// Takes only this tensor, or those whose names start with `NAME.`. May be repeated.
    #[arg(long, value_name = "NAME")]
    only: Vec<String>,
    /// Leaves out this tensor, or those whose names start with `NAME.`. May be repeated.
    #[arg(long, value_name = "NAME")]
    skip: Vec<String>,
}

fn is_under(name: &str, group: &str) -> bool {
    let rest = name.strip_prefix(group);
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('.') || group.ends_with('.'))
}

fn is_safetensors(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("safetensors"))
}

fn run(Arguments { source, target, only, skip }: Arguments) -> Result<(), Box<dyn Error>> {
    let mut tensors = io::load_only(&source, |name| {
        let is_in = |groups: &[String]| groups.iter().any(|group| is_under(name, group));
        (only.is_empty() || is_in(&only)) && !is_in(&skip)
    })?;
    if let Some(group) = only.iter().find(|group| !tensors.keys().any(|name| is_under(name, group)))
    {
        return Err(format!("--only {group} matches no tensor of {}", source.display()).into());
    }
    let gguf = Gguf::open(&source).ok();
    for (name, tensor) in &mut tensors {
        let stored = gguf.as_ref().and_then(|file| file.tensors().get(name));
        match stored {
            Some(info) => {
                println!("{name}: {} {}", info.encoding()?, tensor.shape());
                *tensor = tensor.to_dtype(DType::F32);
            }
            None => println!("{name}: {} {}", tensor.dtype(), tensor.shape()),
        }
    }
    match target {
        Some(path) if is_safetensors(&path) => {
            let mut metadata = io::metadata(&source)?;
            if metadata.is_empty() || gguf.is_some() {
                // Hugging Face's loaders look for this entry.
                metadata.insert("format".into(), "pt".into());
            }
            safetensors::save(path, &tensors, &metadata)?;
        }
        Some(path) => io::save(path, &tensors)?,
        None => {}
    }
    Ok(())
}

fn main() -> ExitCode {
    let outcome = run(Arguments::parse()).inspect_err(|error| eprintln!("{error}"));
    if outcome.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
