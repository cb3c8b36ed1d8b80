//! Checks railgrad's public API against a folder of PyTorch's answers.

mod case;
mod judge;
mod ops;
#[path = "../../../crates/railgrad/tests/ops/placement.rs"]
mod placement;

use case::Case;
use clap::Parser;
use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

/// The group that needs the feature `linalg`.
const FACTOR: &str = "factor";

/// Runs each recorded call on contiguous inputs and on strided, offset views of them.
#[derive(Parser)]
struct Options {
    /// A folder of NAME.jsonl and NAME.safetensors files, or one that has such a folder `cases`
    dir: PathBuf,
    /// Runs only the cases of this group; may be repeated
    #[arg(long = "group", value_name = "NAME")]
    groups: Vec<String>,
}

fn main() -> ExitCode {
    match run(&Options::parse()) {
        Ok(0) => ExitCode::SUCCESS,
        Ok(_) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::from(2)
        }
    }
}

/// Gives the number of failures.
fn run(Options { dir, groups }: &Options) -> Result<usize, Box<dyn Error>> {
    let nested = dir.join("cases");
    let dir = if nested.is_dir() { &nested } else { dir };
    let entries = dir.read_dir().map_err(|error| format!("{}: {error}", dir.display()))?;
    let mut files = entries.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>()?;
    files.retain(|file| file.extension().is_some_and(|extension| extension == "jsonl"));
    files.sort();

    let mut cases = Vec::new();
    for file in &files {
        cases.extend(read(file).map_err(|error| format!("{}: {error}", file.display()))?);
    }
    if let Some(unknown) =
        groups.iter().find(|&group| !cases.iter().any(|case| case.group() == group))
    {
        return Err(format!("{} has no case of the group `{unknown}`", dir.display()).into());
    }
    cases.retain(|case| groups.is_empty() || groups.iter().any(|group| group == case.group()));
    if !cfg!(feature = "linalg") && cases.iter().any(|case| case.group() == FACTOR) {
        let cause = format!("the group `{FACTOR}` needs `--features linalg`");
        if !groups.is_empty() {
            return Err(cause.into());
        }
        println!("left out: {cause}");
        cases.retain(|case| case.group() != FACTOR);
    }
    if cases.is_empty() {
        return Err(format!("{} has no cases", dir.display()).into());
    }

    judge::watch_panics();
    let mut failed = 0;
    for case in &cases {
        if let Err(reason) = judge::judge(case) {
            println!("FAILED {}: {reason}", case.id());
            failed += 1;
        }
    }
    println!("{} passed, {failed} failed", cases.len() - failed);
    Ok(failed)
}

fn read(file: &Path) -> Result<Vec<Case>, Box<dyn Error>> {
    let tensors = std::rc::Rc::new(railgrad::io::load(file.with_extension("safetensors"))?);
    let text = std::fs::read_to_string(file)?;
    let lines = text.lines().enumerate().filter(|(_, line)| !line.trim().is_empty());
    let parse = |(index, line)| {
        Case::parse(line, tensors.clone())
            .map_err(|error| format!("line {}: {error}", index + 1).into())
    };
    lines.map(parse).collect()
}
