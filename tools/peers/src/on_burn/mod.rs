//! The workloads in burn, on its Flex back end.

pub mod operations;
pub mod training;

use crate::Call;
use burn::prelude::*;
use burn::tensor::Distribution;
use burn::tensor::ops::AttentionModuleOptions;
use std::hint::black_box;

/// A call that computes `op` of `inputs` and drops the result. burn's ops take their operands by
/// value, so each call gets new handles to the same memory.
fn call<I: Clone + 'static, R>(inputs: I, op: impl Fn(I) -> R + 'static) -> Call {
    Box::new(move || drop(black_box(op(black_box(&inputs).clone()))))
}

fn uniform<const D: usize>(low: f64, high: f64, dims: [usize; D], device: &Device) -> Tensor<D> {
    Tensor::random(dims, Distribution::Uniform(low, high), device)
}

fn causal_attention([q, k, v]: [Tensor<4>; 3]) -> Tensor<4> {
    let options = AttentionModuleOptions { is_causal: true, ..Default::default() };
    burn::tensor::module::attention(q, k, v, None, None, options)
}
