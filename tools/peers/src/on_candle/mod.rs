//! The workloads in candle.

pub mod operations;
pub mod training;

use crate::Call;
use candle_core::{Device, Result, Tensor};
use std::hint::black_box;

/// A call that computes `op` of `inputs` and drops the result.
fn call<I: 'static, R>(inputs: I, op: impl Fn(&I) -> Result<R> + 'static) -> Call {
    Box::new(move || drop(black_box(op(black_box(&inputs)).unwrap())))
}

fn uniform(low: f32, high: f32, dims: &[usize]) -> Tensor {
    Tensor::rand(low, high, dims, &Device::Cpu).unwrap()
}

fn rand(dims: &[usize]) -> Tensor {
    uniform(-1.0, 1.0, dims)
}

/// 0 where position i may see position j, and minus infinity elsewhere.
fn causal_mask(n: usize) -> Tensor {
    let mask = (0..n * n).map(|at| if at % n > at / n { f32::NEG_INFINITY } else { 0.0 });
    Tensor::from_vec(mask.collect(), (n, n), &Device::Cpu).unwrap()
}
