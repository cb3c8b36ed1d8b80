//! Trains a small GPT on the characters of a text: `cargo run --release --example char_gpt FILE`.
//!
//! With `--checkpoint`, a run that is killed at any moment goes on where it last saved, and ends
//! with the very weights of an unbroken run.

mod curve;
mod model;

use clap::Parser;
use indicatif::ProgressBar;
use model::{CONTEXT, Gpt};
use railgrad::Checkpoint;
use railgrad::optim::{AdamW, ParamGroup, Schedule, clip_grad_norm};
use railgrad::prelude::*;
use std::collections::BTreeSet;
use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

const BATCH: usize = 12;
const WARM_UP: usize = 100;
const SAVE_EVERY: usize = 100;
const WHERE_TO_GET_IT: &str = "Any UTF-8 text will do. The usual one is \
    https://raw.githubusercontent.com/karpathy/char-rnn/master/data/tinyshakespeare/input.txt";

/// Trains a small GPT to continue a text, character by character.
#[derive(Parser)]
#[command(after_help = WHERE_TO_GET_IT)]
struct Options {
    /// The text; its last tenth is held out
    file: PathBuf,
    /// The number of training steps
    #[arg(long, default_value_t = 2000)]
    steps: usize,
    /// Saves the run here as it goes, and resumes from here if the file exists
    #[arg(long, value_name = "PATH")]
    checkpoint: Option<PathBuf>,
    /// Draws the loss curve to this SVG file
    #[arg(long, value_name = "PATH")]
    plot: Option<PathBuf>,
    /// Seeds the initial weights and the batches
    #[arg(long, default_value_t = 0)]
    seed: u64,
}

type Outcome<T> = Result<T, Box<dyn Error>>;

fn main() -> ExitCode {
    let Err(error) = run(&Options::parse()) else { return ExitCode::SUCCESS };
    eprintln!("error: {error}");
    ExitCode::FAILURE
}

fn run(options: &Options) -> Outcome<()> {
    let (alphabet, text) = read(&options.file)
        .map_err(|error| format!("{}: {error}\n{WHERE_TO_GET_IT}", options.file.display()))?;
    let cut = text.numel() * 9 / 10;
    let (training, held_out) = (text.slice(s![..cut]), text.slice(s![cut..]));

    railgrad::manual_seed(options.seed);
    let mut model = Gpt::new(alphabet.len());
    println!(
        "{} characters of {} kinds; {} parameters",
        text.numel(),
        alphabet.len(),
        model.num_parameters()
    );
    let losses = train(&mut model, &training, &String::from_iter(&alphabet), options)?;
    if let Some(path) = &options.plot {
        std::fs::write(path, curve::svg(&losses))
            .map_err(|error| format!("{}: {error}", path.display()))?;
    }

    no_grad(|| {
        println!("\n{}\n", sample(&model, &alphabet, 300));
        println!("validation loss: {:.3}", mean_loss(&model, &held_out));
    });
    Ok(())
}

/// The different characters of a text, and the text as positions among them.
fn read(path: &Path) -> Outcome<(Vec<char>, Tensor)> {
    let text = std::fs::read_to_string(path)?.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    let alphabet: Vec<char> = text.chars().collect::<BTreeSet<_>>().into_iter().collect();
    let ids: Tensor = text
        .chars()
        .map(|letter| alphabet.partition_point(|&other| other < letter) as i64)
        .collect();
    if ids.numel() < 2 * CONTEXT {
        return Err(format!(
            "has {} characters, but at least {} are needed",
            ids.numel(),
            2 * CONTEXT
        )
        .into());
    }
    Ok((alphabet, ids))
}

/// Trains up to `options.steps`, and gives the loss of every step since the run began.
fn train(model: &mut Gpt, text: &Tensor, alphabet: &str, options: &Options) -> Outcome<Vec<f32>> {
    let (matrices, others): (Vec<_>, Vec<_>) =
        model.parameters().into_iter().partition(|param| param.get().rank() == 2);
    let decay = Schedule::cosine(options.steps.saturating_sub(WARM_UP).max(1), 1e-4);
    let mut optimizer = AdamW::new(matrices, 1e-3)
        .betas(0.9, 0.99)
        .weight_decay(0.1)
        .group(ParamGroup::new(others).weight_decay(0.0))
        .schedule(Schedule::warm_up(WARM_UP).then(decay));

    let mut losses = Vec::new();
    if let Some(path) = options.checkpoint.as_ref().filter(|path| path.exists()) {
        let checkpoint = Checkpoint::load(path)?;
        // The model knows a character only by its place in the alphabet.
        if checkpoint.metadata("alphabet").is_some_and(|known| known != alphabet) {
            let path = path.display();
            return Err(format!("{path} was trained on a text with another alphabet").into());
        }
        checkpoint.restore(model, &mut optimizer)?;
        losses = checkpoint
            .metadata("losses")
            .unwrap_or_default()
            .split_whitespace()
            .map(str::parse)
            .collect::<Result<_, _>>()?;
        println!("resuming after step {}", optimizer.steps());
    }

    // Each window is a context and the character after it. They are views, so nothing is copied.
    let windows = text.unfold(0, CONTEXT + 1, 1);
    let progress = ProgressBar::new(options.steps as u64).with_position(optimizer.steps() as u64);
    for step in optimizer.steps() + 1..=options.steps {
        let batch =
            windows.index_select(0, &Tensor::randint(0, windows.dim_size(0) as i64, [BATCH]));
        let loss = loss_of(model, &batch);
        loss.backward(None);
        clip_grad_norm(model.parameters(), 1.0);
        optimizer.step();
        optimizer.zero_grad();
        losses.push(loss.value());
        progress.inc(1);

        if step % SAVE_EVERY == 0 || step == options.steps {
            if let Some(path) = &options.checkpoint {
                let history: Vec<_> = losses.iter().map(f32::to_string).collect();
                Checkpoint::capture(model, &optimizer)
                    .with_metadata("alphabet", alphabet)
                    .with_metadata("losses", history.join(" "))
                    .save(path)?;
            }
            progress.suspend(|| println!("step {step:4}: loss {:.3}", loss.value()));
        }
    }
    progress.finish_and_clear();
    Ok(losses)
}

/// The mean loss of predicting each character of `[batch, time]` windows from those before it.
fn loss_of(model: &Gpt, windows: &Tensor) -> Tensor {
    let (inputs, targets) = (windows.slice(s![.., ..-1]), windows.slice(s![.., 1..]));
    model.forward(&inputs).cross_entropy(&targets.flatten())
}

/// The mean loss over every character of `text` but the first.
fn mean_loss(model: &Gpt, text: &Tensor) -> f64 {
    let predictions = text.numel() - 1;
    let total = (0..predictions).step_by(CONTEXT).map(|start| {
        let len = CONTEXT.min(predictions - start);
        loss_of(model, &text.narrow(0, start, len + 1).unsqueeze(0)).item::<f64>() * len as f64
    });
    total.sum::<f64>() / predictions as f64
}

/// `len` characters, each drawn from what the model expects after the ones before.
fn sample(model: &Gpt, alphabet: &[char], len: usize) -> String {
    let mut ids = vec![0];
    for _ in 0..len {
        let context = Tensor::from(ids[ids.len().saturating_sub(CONTEXT)..].to_vec()).unsqueeze(0);
        ids.push(
            model.forward(&context).select(0, -1).softmax(0).multinomial(1, false).item::<i64>(),
        );
    }
    ids[1..].iter().map(|&id| alphabet[id as usize]).collect()
}
