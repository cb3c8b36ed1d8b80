//! The one place that lifts halves to `f32`, for work of several steps.
//!
//! Each step in a half type would round, and could leave its narrow range although the last result
//! fits. A backward rule need not narrow what it gives: the engine does, once, after any sum over
//! broadcast dims.

use crate::autograd::is_grad_enabled;
use crate::backend::dtype::is_half;
use crate::{DType, Tensor};

/// A half as `f32`, and any other tensor as it is.
#[inline]
#[track_caller]
pub(crate) fn widen(x: Tensor) -> Tensor {
    if is_half(x.dtype()) { x.to_dtype(DType::F32) } else { x }
}

/// [`widen`] of a tensor that is still needed.
#[track_caller]
pub(crate) fn widened(x: &Tensor) -> Tensor {
    widen(x.clone())
}

/// Whether an op of `x` will record a result that is rounded to a half. A rule that works from the
/// result may need more digits: the `bf16` tanh of 4 is 1, whose slope would be 0. Such an op is
/// recorded in `f32`, and rounded afterwards.
#[inline]
pub(crate) fn records_a_half(x: &Tensor) -> bool {
    is_half(x.dtype()) && x.requires_grad() && is_grad_enabled()
}

/// A backward rule that gets the gradient and the saved tensors widened.
pub(crate) fn lifted<const N: usize, const K: usize, G>(
    rule: impl Fn(Tensor, [Tensor; K], [bool; N]) -> G,
) -> impl Fn(Tensor, [Tensor; K], [bool; N]) -> G {
    move |grad, mut saved, needs| {
        widen_all(&mut saved);
        rule(widen(grad), saved, needs)
    }
}

/// It stands apart from the rules, so that it is not compiled again for each.
fn widen_all(tensors: &mut [Tensor]) {
    for tensor in tensors.iter_mut().filter(|tensor| is_half(tensor.dtype())) {
        *tensor = widened(tensor);
    }
}
