//! Bounding the size of a step's gradients.

use crate::backend::dtype::computing;
use crate::failure::Outcome;
use crate::nn::Param;
use crate::trace::span;
use crate::{DType, Tensor, no_grad};
use std::borrow::Borrow;
use std::collections::HashSet;

/// PyTorch adds this to the norm that it divides by.
const EPS: f64 = 1e-6;

/// Scales the gradients of `params` alike, in place, so that their joint Euclidean norm is at most
/// `max_norm`. Gives the norm that they had; if that is not finite, skip the step.
///
/// A tied parameter counts once, and a frozen one not at all.
///
/// # Panics
/// If `max_norm` is negative or NaN.
#[track_caller]
pub fn clip_grad_norm(params: impl IntoIterator<Item = impl Borrow<Param>>, max_norm: f64) -> f64 {
    assert!(max_norm >= 0.0, "clip_grad_norm: max_norm must be at least 0, but is {max_norm}");
    let params = params.into_iter().map(|param| param.borrow().clone()).collect();
    no_grad(|| clip(params, max_norm))
}

fn clip(mut params: Vec<Param>, max_norm: f64) -> f64 {
    span!("clip_grad_norm", Vec::from_iter(params.iter().map(Param::get))[..]);
    let mut seen = HashSet::new();
    params.retain(|param| param.requires_grad() && seen.insert(param.0.id()));
    let grads = params.iter().filter_map(Param::grad);
    let norm = grads.fold(0.0, |norm: f64, grad| joined(norm, norm_of(&grad)));
    let scale = max_norm / (norm + EPS);
    if scale < 1.0 || scale.is_nan() {
        for param in params {
            param.with_grad(|grad, _| grad.iter_mut().for_each(|grad| *grad *= scale));
        }
    }
    norm
}

/// The norm of two parts together. Unlike `hypot` alone, it keeps a NaN beside an infinity.
fn joined(a: f64, b: f64) -> f64 {
    if a.is_nan() || b.is_nan() { f64::NAN } else { a.hypot(b) }
}

/// Exploding gradients are what clipping is for, so their squares must not overflow.
fn norm_of(grad: &Tensor) -> f64 {
    let norm_in = |dtype| grad.to_dtype(dtype).norm().item::<f64>();
    let norm = norm_in(computing(grad.dtype()).or_panic());
    if norm.is_infinite() { norm_in(DType::F64) } else { norm }
}
