//! The tails of the error function and of the normal distribution, and their inverses.

use super::coefficients::{ERFCX, ERFINV};
use crate::math::exponential::{Reduced, wide_exp};
use crate::math::parts::{Wide, either, is_single, select};
use crate::math::{ln, ln_1p};
use crate::number::Float;
use crate::simd::Isa;
use crate::simd::portable::Portable;
use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, PI, SQRT_2};

/// [`erfcx`] for `x >= 0`, in the variable of Shepherd and Laframboise (1981).
#[inline(always)]
fn erfcx_positive<T: Float>(isa: impl Isa, x: T) -> T {
    let finite = x.at_most(T::of(1e30));
    ERFCX.at(isa, (finite - T::of(3.0)) / (finite + T::of(3.0))) / (x + T::of(0.5))
}

/// `factor * exp(-scale * x²)`, for a `scale` of 1 or ½. The exponential would magnify the error of
/// a rounded square.
#[inline(always)]
fn damped<T: Float>(isa: impl Isa, factor: T, scale: f64, x: T) -> T {
    let reach = if scale == 1.0 { either(10.25, 27.32) } else { either(14.5, 38.64) };
    let a = x.abs().at_most(reach);
    let reduced = Reduced::wide_exp(isa, Wide::product(isa, a * T::of(-scale), a));
    reduced.shrink(reduced.significand(isa) * factor)
}

/// `1 - erf(x)`. Within 8 ULP.
#[inline(always)]
pub fn erfc<T: Float>(isa: impl Isa, x: T) -> T {
    let tail = damped(isa, erfcx_positive(isa, x.abs()), 1.0, x);
    select(x < T::ZERO, T::of(2.0) - tail, select(x == T::ZERO, T::ONE, tail))
}

/// `exp(x²) erfc(x)`. Within 8 ULP.
#[inline(always)]
pub fn erfcx<T: Float>(isa: impl Isa, x: T) -> T {
    let mirrored = erfcx_positive(isa, x.abs());
    let a = x.abs().at_most(either(9.5, 27.0));
    let growth = wide_exp(isa, Wide::product(isa, a, a));
    select(x < T::ZERO, growth + growth - mirrored, select(x == T::ZERO, T::ONE, mirrored))
}

/// `1 / (√π erfcx(x)) - x`, which the slopes of [`erfcx`] and [`log_ndtr`] are made of. Where the
/// difference would cancel, it is the rest of Laplace's continued fraction. Within 400 ULP.
pub fn excess(x: f64) -> f64 {
    const FRACTION_FROM: f64 = 6.0;
    const DEPTH: u8 = 16;
    if x < FRACTION_FROM {
        return FRAC_2_SQRT_PI / 2.0 / erfcx(Portable, x) - x;
    }
    (1..=DEPTH).rev().fold(0.0, |rest, k| f64::from(k) / 2.0 / (x + rest))
}

/// The logarithm of the standard normal distribution function. Within 10 ULP.
#[inline(always)]
pub fn log_ndtr<T: Float>(isa: impl Isa, x: T) -> T {
    let ratio = erfcx_positive(isa, x.abs() * T::of(FRAC_1_SQRT_2)) * T::of(0.5);
    let below = (x * T::of(-0.5)).fma(isa, x, ln(isa, ratio));
    select(x < T::ZERO, below, ln_1p(isa, -damped(isa, ratio, 0.5, x)))
}

/// The least `1 - |x|` that the polynomial for `erfinv(x)` takes.
const LEAST_CENTRAL: f64 = 0.0034;

/// `erfinv(x)` in the variable of Giles (2010). `rest` is `1 - |x|`, which may have more digits.
#[inline(always)]
fn central<T: Float>(isa: impl Isa, x: T, rest: T) -> T {
    x * ERFINV.at(isa, T::of(-2.5) - ln(isa, rest * (T::of(2.0) - rest)))
}

/// One step of Halley's method towards the `y` for which `ln(erfc(y)) = -depth`.
#[inline(always)]
fn halley<T: Float>(isa: impl Isa, y: T, depth: T) -> T {
    let scaled = erfcx_positive(isa, y);
    let slope = T::of(FRAC_2_SQRT_PI) / scaled;
    let step = (y.fma(isa, -y, depth) + ln(isa, scaled)) / slope;
    y + step / step.fma(isa, slope * T::of(0.5) - y, T::ONE)
}

/// As [`central`], for any `rest`. In the tails the asymptote is right to two digits, and each step
/// triples those.
#[inline(always)]
fn inverse<T: Float>(isa: impl Isa, x: T, rest: T) -> T {
    let depth = -ln(isa, rest);
    let guess = (depth - ln(isa, depth * T::of(PI)) * T::of(0.5)).sqrt();
    let rough = halley(isa, guess, depth);
    let tail = if is_single::<T>() { rough } else { halley(isa, rough, depth) };
    let tail = select(rest == T::ZERO, T::HIGHEST, tail).copysign(x);
    select(rest > T::of(LEAST_CENTRAL), central(isa, x, rest), tail)
}

/// Whether [`erfinv_central`] takes `x`.
#[inline(always)]
pub fn is_erfinv_central<T: Float>(x: T) -> bool {
    T::ONE - x.abs() > T::of(LEAST_CENTRAL)
}

/// [`erfinv`] away from ±1.
#[inline(always)]
pub fn erfinv_central<T: Float>(isa: impl Isa, x: T) -> T {
    central(isa, x, T::ONE - x.abs())
}

/// The inverse of the error function. Within 5 ULP.
#[inline(always)]
pub fn erfinv<T: Float>(isa: impl Isa, x: T) -> T {
    inverse(isa, x, T::ONE - x.abs())
}

/// `1 - |2p - 1|`, exactly.
#[inline(always)]
fn both_tails<T: Float>(p: T) -> T {
    p.at_most(T::ONE - p) * T::of(2.0)
}

/// Whether [`ndtri_central`] takes `p`.
#[inline(always)]
pub fn is_ndtri_central<T: Float>(p: T) -> bool {
    both_tails(p) > T::of(LEAST_CENTRAL)
}

/// [`ndtri`] away from 0 and 1.
#[inline(always)]
pub fn ndtri_central<T: Float>(isa: impl Isa, p: T) -> T {
    central(isa, p + p - T::ONE, both_tails(p)) * T::of(SQRT_2)
}

/// The inverse of the standard normal distribution function. Within 6 ULP.
#[inline(always)]
pub fn ndtri<T: Float>(isa: impl Isa, p: T) -> T {
    inverse(isa, p + p - T::ONE, both_tails(p)) * T::of(SQRT_2)
}
