//! Products, quotients and powers of which an operand is complex.

use super::{conj, holomorphic};
use crate::Tensor;
use crate::args::{Arg, arg};
use crate::autograd::Save::{Input, InputFor, Output};
use crate::backend::{Result, complex};
use crate::failure::Outcome;
use crate::ops::elementwise::{each, elementwise};

/// Whether an op of these two takes its complex form.
#[inline]
pub(crate) fn has_complex(a: &Arg, b: &Arg) -> bool {
    a.dtype().is_complex() || b.dtype().is_complex()
}

#[track_caller]
pub(crate) fn mul(name: &'static str, a: Arg, b: Arg) -> Result<Tensor> {
    let kernel = |[a, b]: [_; 2], dtype| complex::mul(a, b, dtype);
    elementwise(name, [a, b], kernel, [InputFor(0, 1), InputFor(1, 0)], |grad, [a, b], needs| {
        each(grad, needs, |grad| mul_conj(grad, b), |grad| mul_conj(grad.clone(), a))
    })
}

/// `a * conj(b)` in one pass, for a complex `a`.
pub(super) fn mul_conj(a: Tensor, b: Tensor) -> Tensor {
    let kernel = |[a, b]: [_; 2], dtype| complex::mul_conj(a, b, dtype);
    let rule = |grad: Tensor, [a, b]: [Tensor; 2], needs| {
        each(grad, needs, |grad| grad * b, |grad| mul_conj(a, grad.clone()))
    };
    elementwise("mul", [arg(a), arg(b)], kernel, [InputFor(0, 1), InputFor(1, 0)], rule).or_panic()
}

#[track_caller]
pub(crate) fn div(a: Arg, b: Arg) -> Result<Tensor> {
    let kernel = |[a, b]: [_; 2], dtype| complex::div(a, b, dtype);
    elementwise("div", [a, b], kernel, [InputFor(0, 1), Input(1)], |grad, [a, b], needs| {
        each(
            grad,
            needs,
            |grad| grad / conj(b.clone()),
            |grad| -mul_conj(grad.clone(), a.to_dtype(grad.dtype()) / &b / &b),
        )
    })
}

#[track_caller]
pub(crate) fn pow(base: Arg, exponent: Arg) -> Result<Tensor> {
    let kernel = |[z, w]: [_; 2], dtype| complex::pow(z, w, dtype);
    let rule = |grad: Tensor, [z, w, power]: [Tensor; 3], needs| {
        let z = z.to_dtype(power.dtype());
        let w = w.to_dtype(power.dtype());
        // Each formula is 0 times infinity just where the power is constant.
        let by_base = |grad| w.eq(0).where_cond(0, z.pow(&w - 1) * &w * grad);
        let by_exponent = |grad| (z.eq(0) & w.real().ge(0)).where_cond(0, z.log() * &power) * grad;
        each(
            grad,
            needs,
            |grad| holomorphic(grad, by_base),
            |grad| holomorphic(grad.clone(), by_exponent),
        )
    };
    elementwise("pow", [base, exponent], kernel, [Input(0), Input(1), Output], rule)
}
