//! The error function and the standard normal distribution.

use super::coefficients::{ERF, EXP2, LOG2_ERFC, LOG2_TAIL, TAIL_DENOMINATOR, TAIL_NUMERATOR};
use super::exponential::Reduced;
use super::parts::{Wide, either, is_single, rounder};
use crate::number::Real;
use crate::simd::Isa;
use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

/// The error function. Within 1.5 ULP.
#[inline(always)]
pub fn erf<T: Real>(isa: impl Isa, x: T) -> T {
    let one = T::of(1.0);
    let a = x.magnitude().at_most(either(4.0, 6.0));
    let near = ERF.at(isa, a * a).fma(isa, a, a);
    let complement = Reduced::exp2(LOG2_ERFC.at(isa, a - one));
    let far = (-complement.significand(isa)).fma(isa, complement.power(0), one);
    // The size has no sign bit, unless it is NaN.
    T::from_word(a.if_below(one, near, far).to_word() + (x.to_word() & T::of(-0.0).to_word()))
}

/// The probability that a standard normal value is below `x`: `erfc(-x / √2) / 2`.
/// Within 7.5 ULP, far into the negative tail too.
#[inline(always)]
pub fn normal_cdf<T: Real>(isa: impl Isa, x: T) -> T {
    from_tail(isa, x, tail_ratio(isa, x))
}

/// The derivative of [`gelu`]: [`normal_cdf`] plus `x` times the density. Within 7.5 ULP of the sum
/// of those two terms' sizes. As in PyTorch, it is NaN at the infinities.
#[inline(always)]
pub fn gelu_slope<T: Real>(isa: impl Isa, x: T) -> T {
    let peak = FRAC_2_SQRT_PI * FRAC_1_SQRT_2 / 2.0;
    from_tail(isa, x, x.magnitude().fma(isa, T::of(-peak), tail_ratio(isa, x)))
}

/// From here on, `gelu(x)` rounds to `x` in `f32`.
const GELU_REACH: f64 = 5.5;

/// `x * normal_cdf(x)`. Within `5 + 2 x²` ULP for `x < 0`, where the last bit of `x` itself moves
/// the result by about `x²`, and within 5 otherwise. `f64` has the error of [`normal_cdf`] instead.
#[inline(always)]
pub fn gelu<T: Real>(isa: impl Isa, x: T) -> T {
    x.if_below(T::of(-GELU_REACH), x * normal_cdf(isa, x), gelu_near(isa, x))
}

/// Whether [`gelu_near`] takes `x`.
#[inline(always)]
pub fn is_gelu_near<T: Real>(isa: impl Isa, x: T) -> bool {
    !has_short_gelu::<T>(isa) || x.reaches(T::of(-GELU_REACH))
}

/// Without a fused multiply-add, the short form would round its exponent too often for the bound.
#[inline(always)]
fn has_short_gelu<T: Real>(isa: impl Isa) -> bool {
    is_single::<T>() && isa.has_fma()
}

/// [`gelu`] in two thirds of the steps: with no division, and no care for underflow.
#[inline(always)]
pub fn gelu_near<T: Real>(isa: impl Isa, x: T) -> T {
    if !has_short_gelu::<T>(isa) {
        return x * normal_cdf(isa, x);
    }
    let a = x.magnitude().at_most(T::of(GELU_REACH));
    // The tail is `2^(n - 1 + rest)`, and the lowest bits of `tagged` are the exponent field.
    let slope = LOG2_TAIL.at(isa, a);
    let tag = rounder::<T>() + T::of((T::BIAS - 1).into());
    let tagged = slope.fma(isa, a, tag);
    let rest = slope.fma(isa, a, tag - tagged);
    let power = T::from_word(tagged.to_word() << T::FRACTION_BITS);
    (-a * power).fma(isa, EXP2.at(isa, rest).fma(isa, rest, T::of(1.0)), x.at_least(T::of(0.0)))
}

/// `|x|`, but no further than where [`Reduced`] makes the density zero.
#[inline(always)]
fn distance<T: Real>(x: T) -> T {
    x.magnitude().at_most(either(14.5, 38.64))
}

/// `normal_cdf(-|x|)` over `e^(-x² / 2)`.
#[inline(always)]
fn tail_ratio<T: Real>(isa: impl Isa, x: T) -> T {
    TAIL_NUMERATOR.at(isa, distance(x)) / TAIL_DENOMINATOR.at(isa, distance(x))
}

/// `factor * e^(-x² / 2)` for a negative `x`, and else 1 less that.
#[inline(always)]
fn from_tail<T: Real>(isa: impl Isa, x: T, factor: T) -> T {
    // The exponential would magnify the error of a rounded square.
    let exponent = Wide::product(isa, distance(x) * T::of(-0.5), distance(x));
    let reduced = Reduced::wide_exp(isa, exponent);
    let tail = reduced.shrink(reduced.significand(isa) * factor);
    x.if_below(T::of(0.0), tail, T::of(1.0) - tail)
}
