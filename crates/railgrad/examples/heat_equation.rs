//! Solves the heat equation with a physics-informed network:
//! `cargo run --release --example heat_equation`.
//!
//! A rod of length 1 starts at the temperature `sin(πx)`, and its ends are held at 0. The network is
//! shown no solution. It learns `u(x, t)` from those conditions and from `∂u/∂t = α ∂²u/∂x²` alone,
//! so the loss holds second derivatives, and training differentiates it once more.

use clap::Parser;
use railgrad::autograd::{self, BackwardOptions};
use railgrad::prelude::*;
use std::f64::consts::PI;
use std::process::ExitCode;
use std::time::Instant;

/// The `α` of the equation.
const DIFFUSIVITY: f64 = 0.1;
/// The largest error that counts as solved. Temperatures lie between 0 and 1.
const TOLERANCE: f32 = 0.02;
const WIDTH: usize = 32;
const BATCH: usize = 128;
/// Each stage of training is gentler than the last, which stills the noise of sampling.
const LEARNING_RATES: [f64; 3] = [1e-2, 2e-3, 4e-4];

/// Solves the heat equation with a physics-informed network.
#[derive(Parser)]
struct Options {
    /// Seeds the initial weights and the sampled points
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// The number of training steps at each learning rate
    #[arg(long, default_value_t = 2000)]
    steps: usize,
}

#[derive(Module)]
struct Rod {
    hidden: [nn::Linear; 2],
    output: nn::Linear,
}

impl Rod {
    /// The temperature at each place in `x` and time in `t`.
    fn temperature(&self, x: &Tensor, t: &Tensor) -> Tensor {
        let centred = Tensor::stack(&[x, t], -1) * 2.0 - 1.0;
        let features = self.hidden.iter().fold(centred, |h, layer| layer.forward(&h).tanh());
        self.output.forward(&features).select(-1, 0)
    }

    /// How far the network is from the equation and its conditions, at random places and times.
    fn loss(&self) -> Tensor {
        let (x, t) = (Tensor::rand([BATCH]), Tensor::rand([BATCH]));
        let ends = x.round();
        let start_error = self.temperature(&x, &t.zeros_like()) - (PI * &x).sin();
        let end_error = self.temperature(&ends, &t);

        // Each temperature depends on one point, so the gradient of their sum holds each one's slope.
        let (x, t) = (x.with_requires_grad(), t.with_requires_grad());
        let recorded = BackwardOptions::new().create_graph(true);
        let slopes = autograd::grad_with(&self.temperature(&x, &t), &[&x, &t], recorded);
        let curvature = autograd::grad_with(&slopes[0], &[&x], recorded);
        let equation_error = &slopes[1] - DIFFUSIVITY * &curvature[0];

        (equation_error.square() + start_error.square() + end_error.square()).mean()
    }
}

fn exact_temperature(x: &Tensor, t: &Tensor) -> Tensor {
    (PI * x).sin() * (-DIFFUSIVITY * PI * PI * t).exp()
}

fn main() -> ExitCode {
    let Options { seed, steps } = Options::parse();
    railgrad::manual_seed(seed);

    let hidden = [nn::Linear::new(2, WIDTH), nn::Linear::new(WIDTH, WIDTH)];
    let rod = Rod { hidden, output: nn::Linear::new(WIDTH, 1) };

    let start = Instant::now();
    for rate in LEARNING_RATES {
        let mut optimizer = optim::AdamW::new(rod.parameters(), rate).weight_decay(0.0);
        for _ in 0..steps {
            rod.loss().backward(None);
            optimizer.step();
            optimizer.zero_grad();
        }
        println!("{steps} steps at a rate of {rate:.0e}: loss {:.2e}", rod.loss().value());
    }
    println!("trained in {:.0?}\n", start.elapsed());

    let (middle, times) = (Tensor::full([5], 0.5), Tensor::linspace(0.0, 1.0, 5));
    println!("the middle at t = {times:.3}");
    println!("learned           {:.3}", no_grad(|| rod.temperature(&middle, &times)));
    println!("exact             {:.3}", exact_temperature(&middle, &times));

    let x = Tensor::linspace(0.0, 1.0, 101).expand([101, 101]);
    let t = x.t();
    let error = (rod.temperature(&x, &t) - exact_temperature(&x, &t)).abs().max().value();
    println!("largest error: {error:.4} (at most {TOLERANCE} is allowed)");
    if error <= TOLERANCE { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
