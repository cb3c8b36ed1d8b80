//! Transcribes a recording with Whisper.

#[path = "shared/quantizing.rs"]
mod quantizing;
mod shared;

use clap::Parser;
use railgrad_models::{Audio, Segment, TranscribeOptions, Transcriber};
use serde_json::{Value, json};
use std::io::{Write, stdout};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;

/// Prints what is said in a recording.
#[derive(Parser)]
struct Arguments {
    /// A folder, or a name on Hugging Face.
    #[arg(long, default_value = "openai/whisper-tiny")]
    model: PathBuf,
    #[command(flatten)]
    quantizing: quantizing::Quantizing,
    /// A WAV, FLAC or MP3 file of any length.
    file: PathBuf,
    /// The language that is spoken, such as `es`, which is otherwise detected.
    #[arg(long)]
    language: Option<String>,
    /// Transcribes it so many times, and gives the median time.
    #[arg(long, default_value = "1")]
    runs: NonZeroUsize,
    /// Prints one JSON object.
    #[arg(long)]
    json: bool,
}

fn to_json(Segment { start, end, text, is_complete, .. }: &Segment) -> Value {
    json!({"start": start, "end": end, "text": text, "is_complete": is_complete})
}

fn run(Arguments { model, quantizing, file, language, runs, json }: Arguments) -> shared::Outcome {
    let mut transcriber = Transcriber::from_pretrained(model)?;
    quantizing.apply(&mut transcriber)?;
    let options =
        language.as_deref().into_iter().fold(TranscribeOptions::new(), TranscribeOptions::language);
    let (transcript, seconds) =
        shared::timed(runs, || transcriber.transcribe_with(Audio::open(&file)?, options.clone()));
    let transcript = transcript?;
    let mut out = stdout().lock();
    if json {
        let answer = json!({
            "text": transcript.text,
            "language": transcript.language,
            "segments": transcript.segments.iter().map(to_json).collect::<Vec<_>>(),
            "seconds": seconds,
        });
        return Ok(writeln!(out, "{answer}")?);
    }
    writeln!(out, "{}", transcript.text)?;
    match transcript.language.filter(|_| !transcript.text.is_empty()) {
        Some(language) => eprintln!("in the language `{language}`; it took {seconds:.2} s"),
        None => eprintln!("no speech was found"),
    }
    Ok(())
}

fn main() -> ExitCode {
    shared::exit(run(Arguments::parse()))
}
