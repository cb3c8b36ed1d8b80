//! The hyperbolic functions and their inverses.

use super::coefficients::{SINH, TANH};
use super::exponential::Reduced;
use super::logarithm::{ln_1p, ln_1p_doubled};
use super::parts::{integral, rounder, select};
use crate::number::Float;
use crate::simd::Isa;
use std::f64::consts::LN_2;

/// The hyperbolic tangent. Within 2.5 ULP.
#[inline(always)]
pub fn tanh<T: Float>(isa: impl Isa, x: T) -> T {
    // The result has rounded to 1 by 20.
    let a = x.abs().at_most(T::of(20.0));
    // With `a = n ln(4) + rest`, `e^2a = 16^n (1 + t) / (1 - t)` for `t = tanh(rest)`. The step is
    // so long that the subtraction from 1 cancels little for `n > 0`, and `t` itself serves for 0.
    let tag = rounder::<T>() + T::of(f64::from(T::BIAS + 1) / 4.0);
    let tagged = a.fma(isa, T::of(0.5 / LN_2), tag);
    let t = TANH.odd_at(isa, (tagged - tag).fma(isa, T::of(-2.0 * LN_2), a));
    let twice_power = T::from_word(tagged.to_word() << (T::FRACTION_BITS + 2));
    let falling = T::ONE - t;
    let half = T::of(0.5);
    let share = falling / t.fma(isa, half, half).fma(isa, twice_power, falling);
    select(tagged == tag, t, share.fma(isa, T::of(-2.0), T::ONE)).copysign(x)
}

/// The hyperbolic sine. Within 2 ULP.
#[inline(always)]
pub fn sinh<T: Float>(isa: impl Isa, x: T) -> T {
    let (rising, falling) = half_exponentials(isa, x);
    select(x.abs() < T::ONE, SINH.odd_at(isa, x), rising - falling).copysign(x)
}

/// The hyperbolic cosine. Within 2 ULP.
#[inline(always)]
pub fn cosh<T: Float>(isa: impl Isa, x: T) -> T {
    let (rising, falling) = half_exponentials(isa, x);
    rising + falling
}

/// `e^|x| / 2` and `e^-|x| / 2`
#[inline(always)]
fn half_exponentials<T: Float>(isa: impl Isa, x: T) -> (T, T) {
    let reduced = Reduced::exp(isa, Reduced::clamp(x.abs()));
    let rising = reduced.scale(reduced.significand(isa) * T::of(0.5));
    (rising, T::of(0.25) / rising)
}

/// The inverse hyperbolic sine. Within 2.5 ULP.
#[inline(always)]
pub fn asinh<T: Float>(isa: impl Isa, x: T) -> T {
    let a = x.abs();
    let excess = a.fma(isa, a / (T::ONE + a.fma(isa, a, T::ONE).sqrt()), a);
    inverse(isa, a, excess).copysign(x)
}

/// The inverse hyperbolic cosine. Within 2.5 ULP.
#[inline(always)]
pub fn acosh<T: Float>(isa: impl Isa, x: T) -> T {
    let above = x - T::ONE;
    let excess = above + above.fma(isa, above, above + above).sqrt();
    select(x < T::ONE, T::of(f64::NAN), inverse(isa, x, excess))
}

/// `ln(1 + excess)`, where `excess` tends to `2x` but may have overflowed on the way.
#[inline(always)]
fn inverse<T: Float>(isa: impl Isa, x: T, excess: T) -> T {
    let large = x > integral();
    ln_1p_doubled(isa, select(large, x, excess), select(large, T::ONE, T::ZERO))
}

/// The inverse hyperbolic tangent. Within 3 ULP.
#[inline(always)]
pub fn atanh<T: Float>(isa: impl Isa, x: T) -> T {
    let a = x.abs();
    (ln_1p(isa, (a + a) / (T::ONE - a)) * T::of(0.5)).copysign(x)
}
