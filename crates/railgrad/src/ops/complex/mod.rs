//! The ops of complex numbers, and the forms that other ops take for them.
//!
//! The gradient of a complex tensor is `∂L/∂re + i ∂L/∂im` for a real loss `L`, as in PyTorch. So the
//! rule of a holomorphic function multiplies by the conjugate of its derivative.

pub(crate) mod arithmetic;
mod parts;
pub(crate) mod polar;

use crate::Tensor;
use crate::args::arg;
use crate::backend::complex;
use crate::failure::Outcome;
use crate::ops::elementwise::elementwise;

/// The conjugate, in the memory of `z` if that is free. A real tensor stays as it is.
#[inline]
#[track_caller]
pub(crate) fn conj(z: Tensor) -> Tensor {
    if z.dtype().is_complex() { conj_of_complex(z) } else { z }
}

#[track_caller]
fn conj_of_complex(z: Tensor) -> Tensor {
    let kernel = |[z]: [_; 1], dtype| complex::conj(z, dtype);
    elementwise("conj", [arg(z)], kernel, [], |grad, [], _| [Some(conj(grad))]).or_panic()
}

/// The gradient of a holomorphic function's input, by the `rule` for reals: one that multiplies
/// `grad` by the derivative, in ops that are holomorphic too.
#[inline]
pub(crate) fn holomorphic(grad: Tensor, rule: impl FnOnce(Tensor) -> Tensor) -> Tensor {
    conj(rule(conj(grad)))
}
