//! Chats with an instruction-tuned model.

#[path = "shared/quantizing.rs"]
mod quantizing;
#[path = "shared/sampling.rs"]
mod sampling;
mod shared;

use clap::Parser;
use railgrad::nn::Module;
use railgrad_models::{Chat, Stop, TextGenerator};
use serde_json::{Value, json};
use std::error::Error;
use std::io::{self, IsTerminal, Write, stdin, stdout};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

/// Chats with a model: greedily, unless a temperature, a top-k, a top-p or a min-p is given.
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
    /// The instructions that open the conversation.
    #[arg(long, allow_hyphen_values = true)]
    system: Option<String>,
    /// A variable for the template, such as enable_thinking=false. A value that is no JSON is a text.
    #[arg(long = "variable", value_name = "NAME=VALUE", value_parser = variable)]
    variables: Vec<(String, Value)>,
    /// The most tokens in a reply.
    #[arg(long, default_value_t = 512)]
    max_tokens: usize,
    #[command(flatten)]
    sampling: sampling::Sampling,
    /// Prints one JSON object at the end, in place of the replies as they come.
    #[arg(long)]
    json: bool,
    /// What the user says, turn by turn. Without any, each line of the input is a turn.
    turns: Vec<String>,
}

fn variable(text: &str) -> Result<(String, Value), &'static str> {
    let (name, value) = text.split_once('=').ok_or("it has no `=`")?;
    let value = match value {
        "True" | "False" => (value == "True").into(),
        _ => serde_json::from_str(value).unwrap_or(value.into()),
    };
    Ok((name.into(), value))
}

/// Streams the reply to `text`, and describes the turn.
fn turn(chat: &mut Chat, text: &str, arguments: &Arguments) -> Result<Value, Box<dyn Error>> {
    let show = |text: &str| match arguments.json {
        true => Ok(()),
        false => write!(stdout(), "{text}").and_then(|()| stdout().flush()),
    };
    let start = Instant::now();
    let mut first = None;
    let mut reply =
        chat.say(text, arguments.sampling.options().max_tokens(arguments.max_tokens))?;
    for token in &mut reply {
        first.get_or_insert(start.elapsed().as_secs_f64());
        show(&token?.text)?;
    }
    show("\n")?;
    match reply.stop() {
        Some(Stop::ContextFull) => {
            eprintln!("warning: the reply is cut short: the context is full")
        }
        Some(Stop::MaxTokens) => eprintln!("warning: the reply is cut short by --max-tokens"),
        _ => {}
    }
    let mut object = json!({
        "prompt_ids": reply.prompt_ids(),
        "new_ids": reply.new_ids(),
        "reused_tokens": reply.reused_tokens(),
        "seconds_to_first_token": first.unwrap_or(0.0),
    });
    object["text"] = chat.messages.last().map(|reply| &*reply.content).into();
    Ok(object)
}

/// Takes each line of the input as a turn. At a terminal, the chat goes on after one that fails.
fn converse(chat: &mut Chat, arguments: &Arguments) -> Result<Vec<Value>, Box<dyn Error>> {
    let is_terminal = stdin().is_terminal();
    let opening = chat.messages.len();
    let mut turns = Vec::new();
    let mut lines = stdin().lines();
    if is_terminal {
        eprintln!("/clear starts anew, and /exit or the end of the input leaves.");
    }
    loop {
        if is_terminal {
            eprint!("> ");
        }
        let Some(line) = lines.next().transpose()? else { return Ok(turns) };
        let line = line.trim_start_matches('\u{feff}');
        match line.trim() {
            "" => {}
            "/exit" => return Ok(turns),
            "/clear" => chat.messages.truncate(opening),
            _ => match turn(chat, line, arguments) {
                Ok(turn) => turns.extend(arguments.json.then_some(turn)),
                Err(error) if is_terminal && !error.is::<io::Error>() => {
                    eprintln!("error: {error}")
                }
                Err(error) => return Err(error),
            },
        }
    }
}

fn run(arguments: Arguments) -> shared::Outcome {
    let mut generator = TextGenerator::from_pretrained(&arguments.model)?;
    arguments.quantizing.apply(&mut *generator.model)?;
    arguments.adapter.iter().try_for_each(|folder| generator.model.load_lora(folder))?;
    let mut chat = Chat::new(&generator)?;
    if let Some(text) = &arguments.system {
        chat = chat.system(text);
    }
    for (name, value) in &arguments.variables {
        chat.template.set(name, value);
    }
    let turns = match &arguments.turns[..] {
        [] => converse(&mut chat, &arguments)?,
        given => {
            given.iter().map(|text| turn(&mut chat, text, &arguments)).collect::<Result<_, _>>()?
        }
    };
    if arguments.json {
        writeln!(stdout(), "{}", json!({"turns": turns}))?;
    }
    Ok(())
}

fn main() -> ExitCode {
    shared::exit(run(Arguments::parse()))
}
