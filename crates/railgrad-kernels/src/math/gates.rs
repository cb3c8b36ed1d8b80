//! What the gated activations multiply their argument by.

use super::{exp, sigmoid};
use crate::number::{Float, Real};
use crate::simd::Isa;
use std::f64::consts::{FRAC_2_SQRT_PI, SQRT_2};

/// The `tanh` form of GELU is `x * sigmoid(a x + b x³)`. These are `a` and `b`.
pub const GELU_CUBIC: [f64; 2] = [SQRT_2 * FRAC_2_SQRT_PI, SQRT_2 * FRAC_2_SQRT_PI * 0.044715];

/// The gate of GELU's `tanh` form.
#[inline(always)]
pub fn gelu_gate<T: Real>(isa: impl Isa, x: T) -> T {
    let [a, b] = GELU_CUBIC;
    sigmoid(isa, x * (x * x).fma(isa, T::of(b), T::of(a)))
}

/// `tanh(softplus(x))`, from one exponential. It is 1 long before that could overflow.
#[inline(always)]
pub fn mish_gate<T: Float>(isa: impl Isa, x: T) -> T {
    let power = exp(isa, x.minimum(T::of(20.0)));
    let two = T::of(2.0);
    let excess = power * (power + two);
    excess / (excess + two)
}

/// `x + 3`, kept between 0 and 6: six times the hard sigmoid.
#[inline(always)]
pub fn ramp<T: Float>(x: T) -> T {
    (x + T::of(3.0)).at_least(T::ZERO).at_most(T::of(6.0))
}
