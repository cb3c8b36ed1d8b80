//! Weights and data from the hash that PyTorch's side uses, so that both start from the same values.

use railgrad::prelude::*;
use std::sync::atomic::{AtomicBool, Ordering};

static IS_EXACT: AtomicBool = AtomicBool::new(false);

/// Turns off dropout and fresh noise, so that the losses can be compared.
pub fn repeat_exactly() {
    IS_EXACT.store(true, Ordering::Relaxed);
}

fn is_exact() -> bool {
    IS_EXACT.load(Ordering::Relaxed)
}

/// The top 24 bits of SplitMix64's mixer, for each position.
fn hashes(seed: u64, dims: &[usize]) -> Tensor {
    let hash = |position: usize| {
        let z = (position as u64 + (seed << 32)).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        let z = (z ^ (z >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        ((z ^ (z >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB) >> 40) as i64
    };
    Tensor::from_data(Vec::from_iter((0..dims.iter().product()).map(hash)), dims).unwrap()
}

/// Uniform in `[-1, 1)`.
pub fn data(seed: u64, dims: &[usize]) -> Tensor {
    hashes(seed, dims).to_dtype(DType::F32) / (1 << 23) - 1
}

/// Integers below `high`.
pub fn ints(seed: u64, high: usize, dims: &[usize]) -> Tensor {
    hashes(seed, dims) % high as i64
}

pub fn noise(dims: &[usize]) -> Tensor {
    if is_exact() { data(99, dims) } else { Tensor::randn(dims) }
}

/// `count` fresh integers below `high`.
pub fn draw(high: usize, count: usize) -> Tensor {
    if is_exact() { ints(98, high, &[count]) } else { Tensor::randint(0, high as i64, [count]) }
}

pub fn drop_rate(p: f64) -> f64 {
    if is_exact() { 0.0 } else { p }
}

pub fn init<M: Module>(model: M) -> M {
    for (seed, (name, param)) in (1000..).zip(model.named_parameters()) {
        param.update(|value| {
            let draws = data(seed, value.dims());
            *value = match value.dims() {
                [rows, _, ..] => draws / ((value.numel() / rows) as f64).sqrt(),
                _ => draws * 0.1 + i64::from(name.ends_with("weight")),
            }
        });
    }
    model
}
