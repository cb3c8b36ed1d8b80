//! Continues one text or a batch of them with a language model.

#[path = "shared/quantizing.rs"]
mod quantizing;
#[path = "shared/sampling.rs"]
mod sampling;
mod shared;

use clap::Parser;
use railgrad::nn::Module;
use railgrad_models::{Batch, Generation, Stop, TextGenerator, Token};
use serde_json::{Value, json};
use std::io::{Write, stdout};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

/// Continues a text: greedily, unless a temperature, a top-k, a top-p or a min-p is given. To ask an
/// instruction-tuned model a question, use the example `chat`.
#[derive(Parser)]
#[command(allow_negative_numbers = true)]
struct Arguments {
    /// A folder or a GGUF file, or the name of one on Hugging Face.
    #[arg(long, default_value = "HuggingFaceTB/SmolLM2-135M-Instruct")]
    model: PathBuf,
    #[command(flatten)]
    quantizing: quantizing::Quantizing,
    /// Adds the LoRA adapter in this folder.
    #[arg(long)]
    adapter: Option<PathBuf>,
    /// The text to continue. It gets the special tokens that the tokenizer asks for. Several run as a batch.
    #[arg(long = "prompt", value_name = "PROMPT", required = true, allow_hyphen_values = true)]
    prompts: Vec<String>,
    /// The most new tokens for each prompt.
    #[arg(long, default_value_t = 64)]
    max_tokens: usize,
    /// Goes on past an end token and the model's own stop strings, as a timing needs.
    #[arg(long)]
    ignore_end: bool,
    /// Generates so many times, each from an empty cache, and gives the best speeds.
    #[arg(long, default_value = "1")]
    runs: NonZeroUsize,
    #[command(flatten)]
    sampling: sampling::Sampling,
    /// Adds each token's log-probability to the JSON, and those of so many of the likeliest.
    #[arg(long, value_name = "LIKELIEST", requires = "json")]
    log_probabilities: Option<usize>,
    /// Prints one JSON object, in place of the text as it comes.
    #[arg(long)]
    json: bool,
}

fn text_of(tokens: &[Token]) -> String {
    tokens.iter().map(|token| &*token.text).collect()
}

fn to_json(generation: &Generation, tokens: &[Token]) -> Value {
    let mut object = json!({
        "prompt_ids": generation.prompt_ids(),
        "new_ids": generation.new_ids(),
        "text": text_of(tokens),
    });
    if tokens.iter().any(|token| token.log_probability.is_some()) {
        object["log_probabilities"] = tokens.iter().map(|token| token.log_probability).collect();
        object["likeliest"] = tokens.iter().map(|token| json!(token.likeliest)).collect();
    }
    object
}

/// Tokens, and the time that they took.
#[derive(Default)]
struct Tally {
    tokens: usize,
    seconds: f64,
}

impl Tally {
    fn add(&mut self, tokens: usize, start: Instant) {
        self.tokens += tokens;
        self.seconds += start.elapsed().as_secs_f64();
    }

    fn speed(&self) -> f64 {
        if self.tokens > 0 { self.tokens as f64 / self.seconds } else { 0.0 }
    }
}

/// The new tokens of each prompt, and the best tokens a second so far.
#[derive(Default)]
struct Results {
    tokens: Vec<Vec<Token>>,
    /// Of the prompts, up to their first new tokens.
    prompt_speed: f64,
    /// Of the new tokens after those.
    speed: f64,
}

impl Results {
    /// Runs the `batch` to its end, and prints its text if it `streams`.
    fn record(&mut self, batch: &mut Batch, streams: bool) -> shared::Outcome {
        self.tokens = vec![Vec::new(); batch.generations().len()];
        let mut reading = Tally::default();
        let mut decoding = Tally::default();
        let mut start = Instant::now();
        while let Some((index, token)) = batch.next().transpose()? {
            match self.tokens[index].is_empty() {
                true => reading.add(batch.generations()[index].prompt_ids().len(), start),
                false => decoding.add(1, start),
            }
            start = Instant::now();
            if streams {
                print_now(&token.text)?;
            }
            self.tokens[index].push(token);
        }
        self.prompt_speed = self.prompt_speed.max(reading.speed());
        self.speed = self.speed.max(decoding.speed());
        Ok(())
    }
}

fn print_now(text: &str) -> std::io::Result<()> {
    write!(stdout(), "{text}").and_then(|()| stdout().flush())
}

fn run(arguments: Arguments) -> shared::Outcome {
    let prompts = &arguments.prompts;
    let mut generator = TextGenerator::from_pretrained(&arguments.model)?;
    arguments.quantizing.apply(&mut *generator.model)?;
    arguments.adapter.iter().try_for_each(|folder| generator.model.load_lora(folder))?;
    let mut options = arguments.sampling.options().max_tokens(arguments.max_tokens);
    if let Some(likeliest) = arguments.log_probabilities {
        options = options.log_probabilities(likeliest);
    }
    if arguments.ignore_end {
        generator.end_tokens.clear();
        options = options.stop_strings(&arguments.sampling.stop);
    }
    let mut results = Results::default();
    for _ in 1..arguments.runs.get() {
        results.record(&mut generator.generate_batch(prompts, options.clone())?, false)?;
    }
    let mut batch = generator.generate_batch(prompts, options)?;
    let streams = !arguments.json && prompts.len() == 1;
    if streams {
        print_now(&prompts[0])?;
    }
    results.record(&mut batch, streams)?;
    if streams {
        print_now("\n")?;
    }
    let Results { tokens, prompt_speed, speed } = results;

    for full in batch.generations().iter().filter(|one| one.stop() == Some(Stop::ContextFull)) {
        let count = full.new_ids().len();
        let context = generator.model.context();
        eprintln!(
            "warning: stopped after {count} tokens, since the model's context of {context} is full"
        );
    }
    if arguments.json {
        let results = batch.generations().iter().zip(&tokens);
        let mut results = Vec::from_iter(results.map(|(one, tokens)| to_json(one, tokens)));
        let mut object =
            if prompts.len() == 1 { results.remove(0) } else { json!({"results": results}) };
        object["tokens_per_second"] = speed.into();
        object["prompt_tokens_per_second"] = prompt_speed.into();
        return Ok(writeln!(stdout(), "{object}")?);
    }
    for (prompt, tokens) in prompts.iter().zip(&tokens).filter(|_| !streams) {
        writeln!(stdout(), "{prompt}{}\n", text_of(tokens))?;
    }
    eprintln!("{} tokens, {speed:.1} a second", tokens.iter().map(Vec::len).sum::<usize>());
    if generator.tokenizer.has_chat_template() {
        eprintln!("note: this model has a chat template, which the example `chat` applies");
    }
    Ok(())
}

fn main() -> ExitCode {
    shared::exit(run(Arguments::parse()))
}
