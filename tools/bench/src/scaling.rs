//! Measures what more ranks do for `train/gpt`; `docs/distributed.md` has the command.
//!
//! The set-ups take turns within one job, so that they meet the same machine.

mod gpt;

use clap::Parser;
use gpt::{CONTEXT, Gpt, VOCABULARY};
use railgrad::distributed::{DataParallel, World};
use railgrad::prelude::*;
use std::num::NonZero;
use std::time::Instant;

const BATCH: usize = 12;
const WARM_UP_STEPS: usize = 3;

/// Prints the samples per second of each set-up's median round, and its ratio to one rank's.
#[derive(Parser)]
struct Options {
    /// The threads of each rank
    #[arg(long, value_name = "N", default_value = "1")]
    threads: NonZero<usize>,
    /// The steps that are timed in a round
    #[arg(long, value_name = "N", default_value = "20")]
    steps: NonZero<usize>,
    /// The rounds of each set-up
    #[arg(long, value_name = "N", default_value = "7")]
    rounds: NonZero<usize>,
}

struct SetUp {
    name: &'static str,
    /// The ranks that work; the others sleep.
    ranks: usize,
    /// The samples of each.
    batch: usize,
    is_averaged: bool,
}

impl SetUp {
    fn samples_per_second(&self, world: &World, steps: usize) -> railgrad::Result<f64> {
        let model = Gpt::new();
        let mut optimizer = optim::AdamW::new(model.parameters(), 1e-6);
        let mut parallel = DataParallel::new(world, &model)?;
        let ids = Tensor::randint(0, VOCABULARY as i64, [self.batch, CONTEXT]);
        let labels = Tensor::randint(0, VOCABULARY as i64, [self.batch * CONTEXT]);
        let [_, seconds] = [WARM_UP_STEPS, steps].map(|steps| {
            let start = Instant::now();
            for _ in (0..steps).filter(|_| world.rank() < self.ranks) {
                let loss = model.forward(&ids).cross_entropy(&labels);
                if self.is_averaged {
                    parallel.backward(&loss, self.batch)
                } else {
                    loss.backward(None)
                }
                optimizer.step();
                optimizer.zero_grad();
            }
            world.barrier();
            start.elapsed().as_secs_f64()
        });
        Ok((steps * self.batch * self.ranks) as f64 / seconds)
    }
}

fn main() -> railgrad::Result<()> {
    let Options { threads, steps, rounds } = Options::parse();
    let world = World::new()?;
    railgrad::set_num_threads(threads.get());
    railgrad::manual_seed(0);
    let ranks = world.size();
    let set_ups = [
        ("one rank", 1, BATCH, false),
        ("all ranks, a whole batch each", ranks, BATCH, true),
        ("all ranks, sharing one batch", ranks, BATCH.div_ceil(ranks), true),
        ("all ranks, a whole batch each, sending nothing", ranks, BATCH, false),
    ]
    .map(|(name, ranks, batch, is_averaged)| SetUp { name, ranks, batch, is_averaged });

    let mut rates = set_ups.each_ref().map(|_| Vec::new());
    for _ in 0..rounds.get() {
        for (set_up, rates) in set_ups.iter().zip(&mut rates) {
            rates.push(set_up.samples_per_second(&world, steps.get())?);
        }
    }
    let medians = rates.map(|mut rates| {
        rates.sort_by(f64::total_cmp);
        rates[rates.len() / 2]
    });
    for (SetUp { name, .. }, rate) in set_ups.iter().zip(medians).filter(|_| world.rank() == 0) {
        println!("{name:<48} {rate:8.1} samples/s {:6.2}x", rate / medians[0]);
    }
    Ok(())
}
