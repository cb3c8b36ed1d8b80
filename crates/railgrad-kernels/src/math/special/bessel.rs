//! The modified Bessel functions of the first kind, of orders 0 and 1. Each is within 12 ULP.

use super::coefficients::{I0_FAR, I0_NEAR, I1_FAR, I1_NEAR};
use crate::math::parts::Polynomial;
use crate::simd::portable::Portable;

/// Where the power series gives way to the asymptotic one.
const SEAM: f64 = 12.0;

#[inline(always)]
fn scaled_far(series: &Polynomial, x: f64) -> f64 {
    series.at(Portable, 1.0 / x.abs()) / x.abs().sqrt()
}

/// `scaled * exp(|x|)`. As in PyTorch, it overflows with the exponential, and is NaN at infinity.
fn unscaled(scaled: f64, x: f64) -> f64 {
    scaled * x.abs().exp()
}

/// `I₀(x)`
pub fn i0(x: f64) -> f64 {
    if x.abs() <= SEAM { I0_NEAR.at(Portable, x * x) } else { unscaled(scaled_far(&I0_FAR, x), x) }
}

/// `I₀(x) exp(-|x|)`
pub fn i0e(x: f64) -> f64 {
    if x.abs() <= SEAM { i0(x) * (-x.abs()).exp() } else { scaled_far(&I0_FAR, x) }
}

/// `I₁(x)`
pub fn i1(x: f64) -> f64 {
    if x.abs() <= SEAM { x * I1_NEAR.at(Portable, x * x) } else { unscaled(i1e(x), x) }
}

/// `I₁(x) exp(-|x|)`
pub fn i1e(x: f64) -> f64 {
    if x.abs() <= SEAM { i1(x) * (-x.abs()).exp() } else { scaled_far(&I1_FAR, x).copysign(x) }
}
