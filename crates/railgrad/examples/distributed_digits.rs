//! The `digits` example on any number of processes, which share each batch of 32:
//!
//! ```sh
//! cargo build --release --features mpi --example distributed_digits
//! mpirun -np 2 --bind-to none target/release/examples/distributed_digits
//! ```
//!
//! The data is by E. Alpaydin and C. Kaynak, under CC BY 4.0; see `data/README.md`.

use clap::Parser;
use railgrad::data::DataLoader;
use railgrad::distributed::{DataParallel, ReduceOp, World};
use railgrad::{Checkpoint, prelude::*};
use std::path::PathBuf;

const PIXELS: usize = 64;
/// The samples of one step, on all ranks together.
const BATCH: usize = 32;

/// Trains a small network to read handwritten digits, alone or under mpirun.
#[derive(Parser)]
struct Options {
    /// Seeds the initial weights and the order of the batches
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// The number of passes over the training set
    #[arg(long, default_value_t = 30)]
    epochs: usize,
    /// Saves the run here after each epoch, and resumes it from here, on any number of ranks
    #[arg(long, value_name = "FILE")]
    checkpoint: Option<PathBuf>,
}

fn main() -> railgrad::Result<()> {
    let Options { seed, epochs, checkpoint } = Options::parse();
    let world = World::new()?;
    let say = |line: String| {
        if world.rank() == 0 {
            println!("{line}");
        }
    };
    say(format!("ranks: {}, threads of rank 0: {}", world.size(), railgrad::num_threads()));
    railgrad::manual_seed(seed);

    let [(images, labels), (test_images, test_labels)] = load_digits();
    let loader = DataLoader::new((&images, &labels)).batch_size(BATCH).shuffle(true).shard(&world);
    let mut model = nn::Sequential::new()
        .then(nn::Linear::new(PIXELS, 128))
        .then_fn(Tensor::relu)
        .then(nn::Linear::new(128, 10));
    let mut optimizer = optim::AdamW::new(model.parameters(), 3e-3);
    let mut parallel = DataParallel::new(&world, &model)?;
    if let Some(path) = &checkpoint
        && let Some(saved) = world.load_checkpoint(path)?
    {
        saved.restore(&mut model, &mut optimizer)?;
        say(format!("resumed after epoch {}", optimizer.steps() / loader.len()));
    }

    for epoch in optimizer.steps() / loader.len() + 1..=epochs {
        let mut total_loss = 0.0;
        for ((images, labels), samples) in loader.iter().counted() {
            let loss = model.forward(&images).cross_entropy(&labels);
            parallel.backward(&loss, samples);
            optimizer.step();
            optimizer.zero_grad();
            total_loss += loss.value() * samples as f32;
        }
        if let Some(path) = &checkpoint {
            world.save_checkpoint(&Checkpoint::capture(&model, &optimizer), path)?;
        }
        let total_loss = world.all_reduce(&Tensor::from(total_loss), ReduceOp::Sum).value();
        say(format!("epoch {epoch:2}: loss {:.4}", total_loss / labels.numel() as f32));
    }

    for (name, weights) in model.state_dict() {
        assert!(weights.equal(&world.broadcast(&weights, 0)), "{name} differs from that of rank 0");
    }
    say("every rank holds the same weights".into());
    let [logits, test_logits] = [&images, &test_images].map(|x| no_grad(|| model.forward(x)));
    let is_right = test_logits.argmax_dim(1, false).eq(&test_labels);
    say(format!("final loss: {:.8}", logits.cross_entropy(&labels).value()));
    say(format!("test accuracy: {:.3}", is_right.to_dtype(DType::F32).mean().value()));
    Ok(())
}

/// The images and labels to train on, and those of every fifth digit, which is held out for the test.
fn load_digits() -> [(Tensor, Tensor); 2] {
    [false, true].map(|is_test| {
        let lines = (0..).zip(include_str!("data/digits.csv").lines());
        let kept = lines.filter(|(row, _)| (row % 5 == 0) == is_test);
        let numbers = kept.flat_map(|(_, line)| line.split(',').map(str::parse::<i64>));
        let table = Tensor::from(numbers.collect::<Result<Vec<_>, _>>().expect("whole numbers"));
        let table = table.reshape((-1, PIXELS + 1));
        (table.narrow(1, 0, PIXELS) / 16.0, table.select(1, PIXELS))
    })
}
