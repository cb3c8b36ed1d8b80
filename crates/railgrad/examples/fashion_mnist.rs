//! Trains a convolutional network on Fashion-MNIST (Zalando Research, MIT licence):
//! `cargo run --release --example fashion_mnist DIR`.

use clap::Parser;
use flate2::read::MultiGzDecoder;
use indicatif::{ProgressBar, ProgressIterator};
use railgrad::data::DataLoader;
use railgrad::nn::{Conv2d, ConvOptions, Linear, Sequential};
use railgrad::optim::{AdamW, Schedule};
use railgrad::prelude::*;
use std::error::Error;
use std::fs::File;
use std::io::Read;
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Instant;

const SIDE: usize = 28;
const CLASSES: usize = 10;
const WHERE_TO_GET_IT: &str = "The four .gz files are at https://github.com/zalandoresearch/fashion-mnist, and \
    Debian's package dataset-fashion-mnist puts them in /usr/share/datasets/fashion-mnist.";

/// Trains a convolutional network to tell ten kinds of clothes apart.
#[derive(Parser)]
#[command(after_help = WHERE_TO_GET_IT)]
struct Options {
    /// The folder of train-images-idx3-ubyte.gz and its three companions
    dir: PathBuf,
    /// The number of passes over the training set
    #[arg(long, default_value = "4")]
    epochs: NonZero<usize>,
    /// Seeds the initial weights and the order of the images
    #[arg(long, default_value_t = 0)]
    seed: u64,
}

fn network() -> Sequential {
    let convolution =
        |inputs, outputs| Conv2d::with_options(inputs, outputs, 3, ConvOptions::new().padding(1));
    Sequential::new()
        .then(convolution(1, 32))
        .then_fn(|x| x.relu().max_pool2d(2))
        .then(convolution(32, 64))
        .then_fn(|x| x.relu().max_pool2d(2).flatten_dims(1, -1))
        .then(Linear::new(64 * 7 * 7, 128))
        .then_fn(Tensor::relu)
        .then(Linear::new(128, CLASSES))
}

fn main() -> ExitCode {
    let Options { dir, epochs, seed } = Options::parse();
    let (train, test) = match load(&dir, "train").and_then(|train| Ok((train, load(&dir, "t10k")?)))
    {
        Ok(sets) => sets,
        Err(error) => {
            eprintln!("error: {error}\n{WHERE_TO_GET_IT}");
            return ExitCode::FAILURE;
        }
    };

    railgrad::manual_seed(seed);
    let model = network();
    let batches = DataLoader::new(train).batch_size(64).shuffle(true);
    let schedule = Schedule::one_cycle(epochs.get() * batches.len());
    let mut optimizer = AdamW::new(model.parameters(), 3e-3).schedule(schedule);

    for epoch in 1..=epochs.get() {
        let (start, mut total_loss) = (Instant::now(), 0.0);
        for (images, labels) in batches.iter().progress_with(ProgressBar::new(batches.len() as u64))
        {
            let loss = model.forward(&normalize(&images)).cross_entropy(&labels);
            loss.backward(None);
            optimizer.step();
            optimizer.zero_grad();
            total_loss += loss.value();
        }
        println!(
            "epoch {epoch}: loss {:.4} in {:.1?}",
            total_loss / batches.len() as f32,
            start.elapsed()
        );
    }

    let mut correct = 0.0;
    for (images, labels) in &DataLoader::new(test.clone()).batch_size(100) {
        let logits = no_grad(|| model.forward(&normalize(&images)));
        correct += logits.argmax_dim(1, false).eq(&labels).sum().value();
    }
    println!("test accuracy: {:.3}", correct / test.1.numel() as f32);
    ExitCode::SUCCESS
}

/// Bytes to floats with the training set's mean taken out, and a standard deviation of 1.
fn normalize(images: &Tensor) -> Tensor {
    (images / 255.0 - 0.286) / 0.353
}

/// The images, as bytes of shape `[n, 1, 28, 28]`, and the labels of one of the two sets.
fn load(dir: &Path, set: &str) -> Result<(Tensor, Tensor), String> {
    let read = |name: String| {
        let path = dir.join(name);
        read_idx(&path).map_err(|error| format!("{}: {error}", path.display()))
    };
    let images = read(format!("{set}-images-idx3-ubyte.gz"))?;
    let labels = read(format!("{set}-labels-idx1-ubyte.gz"))?.flatten();
    if images.dims() != [labels.numel(), SIDE, SIDE] || images.numel() == 0 {
        return Err(format!(
            "the {set} set has {} labels, but images of shape {}",
            labels.numel(),
            images.shape()
        ));
    }
    if labels.max().value() >= CLASSES as f32 {
        return Err(format!(
            "the {set} set has the label {}, past its {CLASSES} classes",
            labels.max().value()
        ));
    }
    Ok((images.unsqueeze(1), labels))
}

/// An IDX file is two zeros, 8 for "bytes", the rank, each size as a big-endian `u32`, and the data.
fn read_idx(path: &Path) -> Result<Tensor, Box<dyn Error>> {
    let mut bytes = Vec::new();
    MultiGzDecoder::new(File::open(path)?).read_to_end(&mut bytes)?;
    let [0, 0, 8, rank, rest @ ..] = &bytes[..] else {
        return Err("not an IDX file of bytes".into());
    };
    let (sizes, data) =
        rest.split_at_checked(4 * usize::from(*rank)).ok_or("the header is cut short")?;
    let dims: Vec<usize> =
        sizes.as_chunks().0.iter().map(|&size| u32::from_be_bytes(size) as usize).collect();
    Ok(Tensor::from_data(data.to_vec(), dims)?)
}
