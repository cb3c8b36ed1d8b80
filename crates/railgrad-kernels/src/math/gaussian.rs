//! The error function and the standard normal distribution.

use super::coefficients::{ERF, LOG2_ERFC, TAIL_DENOMINATOR, TAIL_NUMERATOR};
use super::exponential::Reduced;
use super::parts::{Wide, at_most, either, select};
use crate::number::Float;
use crate::simd::Isa;
use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

/// The error function. Within 1.5 ULP.
#[inline(always)]
pub fn erf<T: Float>(isa: impl Isa, x: T) -> T {
    let a = at_most(x.abs(), either(4.0, 6.0));
    let near = ERF.at(isa, a * a).fma(isa, a, a);
    let complement = Reduced::exp2(LOG2_ERFC.at(isa, a - T::ONE));
    let far = (-complement.significand(isa)).fma(isa, complement.power(0), T::ONE);
    select(a < T::ONE, near, far).copysign(x)
}

/// The probability that a standard normal value is below `x`: `erfc(-x / √2) / 2`.
/// Within 7.5 ULP, far into the negative tail too.
#[inline(always)]
pub fn normal_cdf<T: Float>(isa: impl Isa, x: T) -> T {
    let a = distance(x);
    let tail = bell(isa, TAIL_NUMERATOR.at(isa, a) / TAIL_DENOMINATOR.at(isa, a), a);
    select(x < T::ZERO, tail, T::ONE - tail)
}

/// The standard normal density. Within 2.5 ULP.
///
/// Beside [`normal_cdf`] of the same `x` it is nearly free, as the two share their exponential.
#[inline(always)]
pub fn normal_pdf<T: Float>(isa: impl Isa, x: T) -> T {
    bell(isa, T::of(FRAC_2_SQRT_PI * FRAC_1_SQRT_2 / 2.0), distance(x))
}

/// `|x|`, but no further than where [`Reduced`] makes the density zero.
#[inline(always)]
fn distance<T: Float>(x: T) -> T {
    at_most(x.abs(), either(14.5, 38.64))
}

/// `factor * e^(-x² / 2)`. The exponential would magnify the error of a rounded square.
#[inline(always)]
fn bell<T: Float>(isa: impl Isa, factor: T, x: T) -> T {
    let reduced = Reduced::wide_exp(isa, Wide::product(isa, x * T::of(-0.5), x));
    reduced.shrink(reduced.significand(isa) * factor)
}
