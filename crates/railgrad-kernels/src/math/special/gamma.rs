//! The logarithm of the gamma function, and its first two derivatives.
//!
//! Each has a form for `x >= 0`, which Euler's reflection formula extends to the rest. That is a
//! difference, so for `x < 0` a bound is in ULP of the larger of 1, the result and `f(1 - x)`.

use super::coefficients::{DIGAMMA, LGAMMA};
use super::simple::sin_pi_magnitude;
use crate::math::parts::{Polynomial, either, is_single, select};
use crate::math::{ln, sin_near};
use crate::number::Float;
use crate::simd::Isa;
use std::f64::consts::PI;

/// From here on, the asymptotic series are as good as rounding.
const STIRLING_FROM: f64 = 8.0;

/// The Bernoulli numbers `B(2k)`, from `k = 1`.
pub(super) const BERNOULLI: [f64; 10] = [
    1.0 / 6.0,
    -1.0 / 30.0,
    1.0 / 42.0,
    -1.0 / 30.0,
    5.0 / 66.0,
    -691.0 / 2730.0,
    7.0 / 6.0,
    -3617.0 / 510.0,
    43867.0 / 798.0,
    -174_611.0 / 330.0,
];

/// The terms in `1 / x²` of the derivative of Stirling's series of that `order`, up to their sign.
const fn stirling_terms(order: usize) -> [f64; 10] {
    let mut terms = BERNOULLI;
    let mut k = 0;
    while k < terms.len() {
        let twice = 2.0 * (k + 1) as f64;
        terms[k] /= [twice * (twice - 1.0), twice, 1.0][order];
        k += 1;
    }
    terms
}

const STIRLING_TERMS: &[[f64; 10]; 3] = &[stirling_terms(0), stirling_terms(1), stirling_terms(2)];

const fn stirling(order: usize) -> Polynomial {
    Polynomial { single: STIRLING_TERMS[order].split_at(4).0, double: &STIRLING_TERMS[order] }
}

/// The variable of the fits, which take an `x` below 1 as `x + 1`.
#[inline(always)]
fn fitted<T: Float>(x: T) -> T {
    let is_small = x < T::ONE;
    (x - select(is_small, T::of(2.0), T::of(3.0))) / (x + select(is_small, T::of(4.0), T::of(3.0)))
}

/// [`lgamma`] for `x >= 0`.
#[inline(always)]
pub fn lgamma_positive<T: Float>(isa: impl Isa, x: T) -> T {
    const HALF_LN_TAU_LESS_HALF: f64 = 0.418_938_533_204_672_7;
    let log = ln(isa, x);
    let is_small = x < T::ONE;
    let zeros = (x - T::ONE) * select(is_small, x, x - T::of(2.0));
    let near = zeros.fma(isa, LGAMMA.at(isa, fitted(x)), select(is_small, -log, T::ZERO));
    let inverse = T::ONE / x;
    let series = const { stirling(0) }.at(isa, inverse * inverse);
    let rest = series.fma(isa, inverse, T::of(HALF_LN_TAU_LESS_HALF));
    let far = (x - T::of(0.5)).fma(isa, log - T::ONE, rest);
    select(x < T::of(STIRLING_FROM), near, far)
}

/// `ln |Γ(x)|`, which is exactly 0 at 1 and 2. Within 8 ULP.
#[inline(always)]
pub fn lgamma<T: Float>(isa: impl Isa, x: T) -> T {
    let is_negative = x < T::ZERO;
    let mirrored = lgamma_positive(isa, select(is_negative, T::ONE - x, x));
    let sine = sin_pi_magnitude(isa, x);
    let reflected = -ln(isa, sine / T::of(PI)) - mirrored;
    select(is_negative, select(sine > T::ZERO, reflected, T::HIGHEST), mirrored)
}

/// [`digamma`] for `x >= 0`.
#[inline(always)]
pub fn digamma_positive<T: Float>(isa: impl Isa, x: T) -> T {
    const ROOT: f64 = 1.461_632_144_968_362_2;
    let root_error = either(ROOT - f64::from(ROOT as f32), 9.549_995_429_965_697e-17);
    let inverse = T::ONE / x;
    let is_small = x < T::ONE;
    let from_root = x - select(is_small, T::of(ROOT) - T::ONE, T::of(ROOT)) - root_error;
    let near = from_root.fma(isa, DIGAMMA.at(isa, fitted(x)), select(is_small, -inverse, T::ZERO));
    let series = const { stirling(1) }.at(isa, inverse * inverse);
    let far = series.fma(isa, inverse, T::of(0.5)).fma(isa, -inverse, ln(isa, x));
    select(x < T::of(STIRLING_FROM), near, far)
}

/// The derivative of [`lgamma`]. It is NaN at the negative integers. Within 8 ULP.
#[inline(always)]
pub fn digamma<T: Float>(isa: impl Isa, x: T) -> T {
    let is_negative = x < T::ZERO;
    let mirrored = digamma_positive(isa, select(is_negative, T::ONE - x, x));
    let sine = sin_pi_magnitude(isa, x);
    let cosine = sin_near(isa, (T::of(0.5) + (x - x.trunc())) * T::of(PI));
    let reflected = mirrored + T::of(PI) * cosine / sine;
    select(is_negative, select(sine > T::ZERO, reflected, T::of(f64::NAN)), mirrored)
}

/// [`trigamma`] for `x >= 0`: a few terms of `Σ 1 / (x + k)²`, and Stirling's series for the rest.
#[inline(always)]
pub fn trigamma_positive<T: Float>(isa: impl Isa, x: T) -> T {
    let mut k = select(is_single::<T>(), 4, 8);
    let inverse = T::ONE / (x + T::of(k.into()));
    let series = const { stirling(2) }.at(isa, inverse * inverse);
    let mut sum = series.fma(isa, inverse, T::of(0.5)).fma(isa, inverse * inverse, inverse);
    while k > 0 {
        k -= 1;
        let inverse = T::ONE / (x + T::of(k.into()));
        sum = inverse.fma(isa, inverse, sum);
    }
    sum
}

/// The derivative of [`digamma`]. Within 8 ULP.
#[inline(always)]
pub fn trigamma<T: Float>(isa: impl Isa, x: T) -> T {
    let is_negative = x < T::ZERO;
    let mirrored = trigamma_positive(isa, select(is_negative, T::ONE - x, x));
    let pole = T::of(PI) / sin_pi_magnitude(isa, x);
    select(is_negative, pole.fma(isa, pole, -mirrored), mirrored)
}
