//! Short formulas around a sine or a logarithm, with their limits filled in.

use crate::math::parts::select;
use crate::math::{exp2, ln, ln_1p, sin_near};
use crate::number::Float;
use crate::simd::Isa;
use std::f64::consts::{LOG2_E, PI};

/// `|sin(π x)|`, from the exact distance to the nearest integer.
#[inline(always)]
pub(super) fn sin_pi_magnitude<T: Float>(isa: impl Isa, x: T) -> T {
    let fraction = (x - x.trunc()).abs();
    sin_near(isa, fraction.at_most(T::ONE - fraction) * T::of(PI))
}

/// `sin(π x) / (π x)`, and 1 at 0. Within 5 ULP.
#[inline(always)]
pub fn sinc<T: Float>(isa: impl Isa, x: T) -> T {
    let a = x.abs();
    let size = sin_pi_magnitude(isa, a) / (a * T::of(PI));
    let turns = a * T::of(0.5);
    select(a == T::ZERO, T::ONE, select(turns - turns.trunc() > T::of(0.5), -size, size))
}

/// `ln(p / (1 - p))`. Within 4 ULP, also around its zero.
#[inline(always)]
pub fn logit<T: Float>(isa: impl Isa, p: T) -> T {
    let is_small = p < T::of(0.25);
    let ratio = select(is_small, p, p + p - T::ONE) / (T::ONE - p);
    select(is_small, ln(isa, ratio), ln_1p(isa, ratio))
}

/// `-x ln(x)`, with 0 at 0 and minus infinity below. Within 4 ULP.
#[inline(always)]
pub fn entr<T: Float>(isa: impl Isa, x: T) -> T {
    select(x < T::ZERO, T::LOWEST, select(x == T::ZERO, T::ZERO, -x * ln(isa, x)))
}

/// `x` times the `log` that was taken of `y`: 0 where `x` is, unless `y` is NaN.
#[inline(always)]
pub fn times_log<T: Float>(x: T, y: T, log: T) -> T {
    select((x == T::ZERO) & !y.is_nan(), T::ZERO, x * log)
}

/// `log2(2^a + 2^b)`. Within 4 ULP of the result, or of 1 if that is more.
#[inline(always)]
pub fn logaddexp2<T: Float>(isa: impl Isa, a: T, b: T) -> T {
    // Equal infinities have no difference.
    let gap = select(a == b, T::ZERO, (a - b).abs());
    ln_1p(isa, exp2(isa, -gap)).fma(isa, T::of(LOG2_E), select(a > b, a, b))
}
