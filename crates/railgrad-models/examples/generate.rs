//! Continues one text or a batch of them with a language model.

#[path = "shared/sampling.rs"]
mod sampling;
mod shared;

use clap::Parser;
use railgrad_models::{Generation, Stop, TextGenerator, Token};
use serde_json::{Value, json};
use std::io::{Write, stdout};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

/// Continues a text: greedily, unless a temperature, a top-k, a top-p or a min-p is given. To ask an
/// instruction-tuned model a question, use the example `chat`.
#[derive(Parser)]
#[command(allow_negative_numbers = true)]
struct Arguments {
    /// A folder, or a name on Hugging Face.
    #[arg(long, default_value = "HuggingFaceTB/SmolLM2-135M-Instruct")]
    model: PathBuf,
    /// The text to continue. It gets the special tokens that the tokenizer asks for. Several run as a batch.
    #[arg(long = "prompt", value_name = "PROMPT", required = true, allow_hyphen_values = true)]
    prompts: Vec<String>,
    /// The most new tokens for each prompt.
    #[arg(long, default_value_t = 64)]
    max_tokens: usize,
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

fn run(arguments: Arguments) -> shared::Outcome {
    let prompts = &arguments.prompts;
    let generator = TextGenerator::from_pretrained(&arguments.model)?;
    let mut options = arguments.sampling.options().max_tokens(arguments.max_tokens);
    if let Some(likeliest) = arguments.log_probabilities {
        options = options.log_probabilities(likeliest);
    }
    let mut batch = generator.generate_batch(prompts, options)?;
    let streams = !arguments.json && prompts.len() == 1;
    let stream = |text: &str| match streams {
        true => write!(stdout(), "{text}").and_then(|()| stdout().flush()),
        false => Ok(()),
    };

    stream(&prompts[0])?;
    let mut tokens = vec![Vec::new(); prompts.len()];
    // The time to a first token is that of reading its prompt, so neither counts towards the speed.
    let mut timed_tokens = 0.0;
    let mut seconds = 0.0;
    let mut start = Instant::now();
    for item in &mut batch {
        let (index, token) = item?;
        if !tokens[index].is_empty() {
            timed_tokens += 1.0;
            seconds += start.elapsed().as_secs_f64();
        }
        start = Instant::now();
        stream(&token.text)?;
        tokens[index].push(token);
    }
    stream("\n")?;
    let speed = if timed_tokens > 0.0 { timed_tokens / seconds } else { 0.0 };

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
