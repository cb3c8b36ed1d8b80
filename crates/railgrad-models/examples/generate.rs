//! Continues a text with GPT-2 or Llama.

mod shared;

use clap::Parser;
use railgrad_models::{GenerateOptions, Stop, TextGenerator};
use serde_json::json;
use std::io::{Write, stdout};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

/// Continues a text with GPT-2 or Llama: greedily, unless a temperature, a top-k or a top-p is given.
#[derive(Parser)]
#[command(allow_negative_numbers = true)]
struct Arguments {
    /// A folder, or a name on Hugging Face.
    #[arg(long, default_value = "HuggingFaceTB/SmolLM2-135M-Instruct")]
    model: PathBuf,
    /// The text to continue. It gets the special tokens that the tokenizer asks for.
    #[arg(long, allow_hyphen_values = true)]
    prompt: String,
    /// The most new tokens.
    #[arg(long, default_value_t = 64)]
    max_tokens: usize,
    /// Draws each token, with its logits divided by this.
    #[arg(long)]
    temperature: Option<f64>,
    /// Draws each token from so many of the likeliest.
    #[arg(long)]
    top_k: Option<usize>,
    /// Draws each token from the likeliest that add up to this probability.
    #[arg(long)]
    top_p: Option<f64>,
    /// Makes the tokens that are in the text already less likely, if it is above 1.
    #[arg(long)]
    repetition_penalty: Option<f64>,
    /// Makes the draws repeatable.
    #[arg(long)]
    seed: Option<u64>,
    /// Prints one JSON object, in place of the text as it comes.
    #[arg(long)]
    json: bool,
}

impl Arguments {
    fn options(&self) -> GenerateOptions {
        let options = GenerateOptions::new().max_tokens(self.max_tokens);
        let options = self.temperature.into_iter().fold(options, GenerateOptions::temperature);
        let options = self.top_k.into_iter().fold(options, GenerateOptions::top_k);
        let options = self.top_p.into_iter().fold(options, GenerateOptions::top_p);
        let options =
            self.repetition_penalty.into_iter().fold(options, GenerateOptions::repetition_penalty);
        self.seed.into_iter().fold(options, GenerateOptions::seed)
    }
}

fn run(arguments: Arguments) -> shared::Outcome {
    let generator = TextGenerator::from_pretrained(&arguments.model)?;
    let mut generation = generator.generate(&arguments.prompt, arguments.options())?;
    let show = |text: &str| match arguments.json {
        true => Ok(()),
        false => write!(stdout(), "{text}").and_then(|()| stdout().flush()),
    };
    show(&arguments.prompt)?;
    let (mut text, mut first, mut seconds) = (String::new(), None, 0.0);
    for token in &mut generation {
        seconds = first.get_or_insert_with(Instant::now).elapsed().as_secs_f64();
        let piece = token?.text;
        show(&piece)?;
        text += &piece;
    }
    show("\n")?;

    let count = generation.new_ids().len();
    let speed = if count > 1 { (count - 1) as f64 / seconds } else { 0.0 };
    if generation.stop() == Some(Stop::ContextFull) {
        let context = generator.model.context();
        eprintln!(
            "warning: stopped after {count} tokens, since the model's context of {context} is full"
        );
    }
    if arguments.json {
        let (prompt_ids, new_ids) = (generation.prompt_ids(), generation.new_ids());
        let object = json!({"prompt_ids": prompt_ids, "new_ids": new_ids, "text": text, "tokens_per_second": speed});
        writeln!(stdout(), "{object}")?;
    } else {
        eprintln!("{count} tokens, {speed:.1} a second");
    }
    Ok(())
}

fn main() -> ExitCode {
    shared::exit(run(Arguments::parse()))
}
