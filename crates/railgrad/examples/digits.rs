//! Trains a small network to read handwritten digits: `cargo run --release --example digits`.
//!
//! The data is by E. Alpaydin and C. Kaynak, under CC BY 4.0; see `data/README.md`.

use clap::Parser;
use railgrad::data::DataLoader;
use railgrad::prelude::*;
use std::time::Instant;

const SIDE: usize = 8;
const PIXELS: usize = SIDE * SIDE;
const BATCH: usize = 32;

/// Trains a small network to read handwritten digits.
#[derive(Parser)]
struct Options {
    /// Seeds the initial weights and the order of the batches
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// The number of passes over the training set
    #[arg(long, default_value_t = 30)]
    epochs: usize,
}

#[derive(Module)]
struct Classifier {
    hidden: nn::Linear,
    output: nn::Linear,
}

impl Layer for Classifier {
    fn forward(&self, images: &Tensor) -> Tensor {
        self.output.forward(&self.hidden.forward(images).relu())
    }
}

fn main() {
    let Options { seed, epochs } = Options::parse();
    railgrad::manual_seed(seed);
    println!("SIMD level: {}, threads: {}", railgrad::simd_level(), railgrad::num_threads());

    // Every fifth digit is held out for the test.
    let loader = DataLoader::new(load_digits(|row| row % 5 != 0)).batch_size(BATCH).shuffle(true);
    let (test_images, test_labels) = load_digits(|row| row % 5 == 0);

    let model =
        Classifier { hidden: nn::Linear::new(PIXELS, 128), output: nn::Linear::new(128, 10) };
    let mut optimizer = optim::AdamW::new(model.parameters(), 3e-3);

    let start = Instant::now();
    for epoch in 1..=epochs {
        let mut total_loss = 0.0;
        for (images, labels) in &loader {
            let loss = model.forward(&images).cross_entropy(&labels);
            loss.backward(None);
            optimizer.step();
            optimizer.zero_grad();
            total_loss += loss.value();
        }
        println!("epoch {epoch:2}: loss {:.4}", total_loss / loader.len() as f32);
    }
    println!("trained in {:.0?}\n", start.elapsed());

    let predictions = no_grad(|| model.forward(&test_images)).argmax_dim(1, false);
    draw(&test_images.narrow(0, 0, 5), &predictions, &test_labels);
    let accuracy = predictions.eq(&test_labels).to_dtype(DType::F32).mean();
    println!("test accuracy: {:.3}", accuracy.value());
}

/// The images, with pixels from 0 to 1, and the labels of the rows that `keep` picks.
fn load_digits(keep: impl Fn(usize) -> bool) -> (Tensor, Tensor) {
    let rows = include_str!("data/digits.csv").lines().enumerate().filter(|&(row, _)| keep(row));
    let numbers: Vec<i64> = rows
        .flat_map(|(_, line)| line.split(','))
        .map(|number| number.parse().expect("a whole number"))
        .collect();
    let table = Tensor::from(numbers).reshape((-1, PIXELS + 1));
    (table.narrow(1, 0, PIXELS) / 16.0, table.select(1, PIXELS))
}

/// Draws `images` side by side, each above its prediction and its label.
fn draw(images: &Tensor, predictions: &Tensor, labels: &Tensor) {
    const SHADES: [&str; 5] = ["  ", "..", "++", "##", "@@"];
    let images = images.reshape((-1, SIDE, SIDE));
    for strip in images.unbind(1) {
        let shades = strip.data().iter().map(|pixel| SHADES[(pixel * 4.0).round() as usize]);
        println!("{}", shades.collect::<String>());
    }
    for i in 0..images.dim_size(0) {
        print!("  read {}, is {}  ", predictions.get(&[i]), labels.get(&[i]));
    }
    println!("\n");
}
