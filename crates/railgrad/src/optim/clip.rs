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
/// A tied parameter counts once, and a frozen one not at all. A sparse gradient stays sparse.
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
    let grads =
        params.iter().filter_map(|param| param.with_grad(|grad, _| grad.stored()).or_panic());
    let norm = grads.fold(0.0, |norm: f64, grad| joined(norm, norm_of(&grad)));
    let scale = max_norm / (norm + EPS);
    if scale < 1.0 || scale.is_nan() {
        for param in params {
            param.with_grad(|grad, _| grad.change_stored(|grad| *grad *= scale)).or_panic();
        }
    }
    norm
}

/// Clamps each element of the gradients of `params` to `[-clip_value, clip_value]`. A frozen parameter is
/// left alone, and a sparse gradient stays sparse.
///
/// # Panics
/// If `clip_value` is negative or NaN.
#[track_caller]
pub fn clip_grad_value(params: impl IntoIterator<Item = impl Borrow<Param>>, clip_value: f64) {
    assert!(
        clip_value >= 0.0,
        "clip_grad_value: clip_value must be at least 0, but is {clip_value}"
    );
    params.into_iter().for_each(|param| clamp(param.borrow(), clip_value));
}

fn clamp(param: &Param, bound: f64) {
    let clamp = |grad: &mut Tensor| *grad = grad.detach().clamp(-bound, bound);
    if param.requires_grad() {
        param.with_grad(|grad, _| grad.change_stored(clamp)).or_panic();
    }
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
