//! The exponential, and the functions that are little more than it.

use super::coefficients::EXP;
use super::parts::{Wide, either, integral, ln_2, rounder, select, two_to};
use crate::number::{Float, Real};
use crate::simd::Isa;
use std::f64::consts::{LN_2, LOG2_E};

/// An exponential as `2^n * e^rest`, with an integer `n` and `|rest| <= ln(2) / 2`.
#[derive(Clone, Copy)]
pub struct Reduced<T> {
    /// Holds the exponent field of `2^(n + LIFT)` in its lowest bits.
    tagged: T,
    /// The compiler drops the low part where nothing reads it.
    rest: Wide<T>,
}

impl<T: Real> Reduced<T> {
    /// Lifts `2^n` into the normal range wherever the exponential does not round to zero.
    ///
    /// The next `n` down gets an exponent field of 0, so its power is zero. Arguments are clamped to
    /// there, and their results come from a product with zero and not from an underflow. That would
    /// cost Intel CPUs over a hundred cycles, at every masked position of a softmax.
    const LIFT: i32 = T::FRACTION_BITS as i32 + 2;
    /// The least `n`, whose power is zero.
    const LEAST: i32 = -T::BIAS - Self::LIFT;
    /// The greatest `n`, for which even half of the exponential overflows.
    const MOST: i32 = T::BIAS + 3;

    #[inline(always)]
    fn tag() -> T {
        rounder::<T>() - T::of(Self::LEAST.into())
    }

    /// The nearest argument to `x` that [`Reduced::exp`] takes. It has the same rounded result.
    #[inline(always)]
    pub fn clamp(x: T) -> T {
        let limit = |n: i32| T::of(f64::from(n) * LN_2);
        x.at_most(limit(Self::MOST)).at_least(limit(Self::LEAST))
    }

    /// The tagged `n`, `n`, and `x` less `n` times the high part of `ln(2)`, which is exact.
    #[inline(always)]
    fn octaves(isa: impl Isa, x: T) -> (T, T, T) {
        let tagged = x.fma(isa, T::of(LOG2_E), Self::tag());
        let n = tagged - Self::tag();
        (tagged, n, n.fma(isa, -ln_2::<T>().high, x))
    }

    /// `e^x`, for an `x` whose `n` is from `LEAST` to `MOST`.
    #[inline(always)]
    pub fn exp(isa: impl Isa, x: T) -> Self {
        let (tagged, n, rest) = Self::octaves(isa, x);
        let low = -ln_2::<T>().low;
        let high = n.fma(isa, low, rest);
        Self { tagged, rest: Wide { high, low: n.fma(isa, low, rest - high) } }
    }

    /// `e^x` for an `x` with a low part, likewise.
    #[inline(always)]
    pub fn wide_exp(isa: impl Isa, x: Wide<T>) -> Self {
        let (tagged, n, rest) = Self::octaves(isa, x.high);
        Self { tagged, rest: Wide::sum(rest, n.fma(isa, -ln_2::<T>().low, x.low)) }
    }

    /// `2^x`, likewise.
    #[inline(always)]
    pub fn exp2(x: T) -> Self {
        let tagged = x + Self::tag();
        let high = (x - (tagged - Self::tag())) * T::of(LN_2);
        Self { tagged, rest: Wide { high, low: T::of(0.0) } }
    }

    /// `e^rest`
    #[inline(always)]
    pub fn significand(self, isa: impl Isa) -> T {
        let rest = self.rest.high;
        EXP.at(isa, rest).fma(isa, rest, T::of(1.0)).fma(isa, rest, T::of(1.0))
    }

    /// `2^(n + offset)`, which must be normal.
    #[inline(always)]
    pub fn power(self, offset: i32) -> T {
        let field = self.tagged.to_word() - T::word((Self::LIFT - offset) as u64);
        T::from_word(field << T::FRACTION_BITS)
    }

    /// `x * 2^n` for `n <= 0`, in two steps so that it underflows gradually.
    #[inline(always)]
    pub fn shrink(self, x: T) -> T {
        x * two_to(-Self::LIFT) * self.power(Self::LIFT)
    }

    /// `x * 2^n` for any `n`. It overflows no sooner than it must.
    #[inline(always)]
    pub fn scale(self, x: T) -> T {
        let excess = T::word((Self::LIFT + Self::MOST - T::BIAS) as u64) << T::FRACTION_BITS;
        let moved = Self::tag().if_below(self.tagged, T::from_word(excess), T::of(0.0)).to_word();
        let first = T::from_word(two_to::<T>(-Self::LIFT).to_word() + moved);
        x * first * T::from_word(self.power(Self::LIFT).to_word() - moved)
    }
}

/// `e^x` for an `x` with a low part, so close before its last rounding that a representable value
/// comes out exactly.
#[inline(always)]
pub fn wide_exp<T: Float>(isa: impl Isa, x: Wide<T>) -> T {
    let high = Reduced::clamp(x.high);
    // The low part of a clamped argument may be huge or NaN.
    let low = select(high == x.high, x.low, T::ZERO);
    let reduced = Reduced::wide_exp(isa, Wide { high, low });
    let rest = reduced.rest;
    let head = Wide::sum(T::ONE, rest.high);
    let low = rest.low.fma(isa, head.high, head.low);
    reduced.scale(head.high + EXP.at(isa, rest.high).fma(isa, rest.high * rest.high, low))
}

/// `e^x`. Within 1.5 ULP.
///
/// Zero results are as quick as any. Subnormal ones are slow on Intel CPUs, as is any use of them.
#[inline(always)]
pub fn exp<T: Real>(isa: impl Isa, x: T) -> T {
    let reduced = Reduced::exp(isa, Reduced::clamp(x));
    reduced.scale(reduced.significand(isa))
}

/// [`exp`] for `x <= 0`, in fewer steps.
#[inline(always)]
pub fn exp_nonpositive<T: Real>(isa: impl Isa, x: T) -> T {
    let reduced = Reduced::exp(isa, x.at_least(Reduced::clamp(T::of(f64::NEG_INFINITY))));
    reduced.shrink(reduced.significand(isa))
}

/// `e^x` for `x <= 0`, as the weight of a term beside one of weight 1. Within 1.5 ULP, but 0 below
/// about `1e-26` (`1e-217` in `f64`), so that products with it are seldom subnormal and slow.
#[inline(always)]
pub fn exp_weight<T: Real>(isa: impl Isa, x: T) -> T {
    let floor = either(-60.0, -500.0);
    let reduced = Reduced::exp(isa, x.at_least(floor));
    x.if_below(floor, T::of(0.0), reduced.significand(isa) * reduced.power(0))
}

/// `2^x`, exact for integers. Within 1.5 ULP.
#[inline(always)]
pub fn exp2<T: Float>(isa: impl Isa, x: T) -> T {
    let x = x.at_most(T::of(Reduced::<T>::MOST.into()));
    let reduced = Reduced::exp2(x.at_least(T::of(Reduced::<T>::LEAST.into())));
    reduced.scale(reduced.significand(isa))
}

/// `e^x - 1`. Within 1.5 ULP.
#[inline(always)]
pub fn exp_m1<T: Float>(isa: impl Isa, x: T) -> T {
    // The result is -1 below the first limit, and infinite above the second.
    let bounded = x.at_least(T::of(-40.0)).at_most(either(88.8, 709.8));
    let reduced = Reduced::exp(isa, bounded);
    let rest = reduced.rest;
    let curve = EXP.at(isa, rest.high).fma(isa, rest.high * rest.high, rest.low);
    // Halved, because `2^n` overflows before the result does.
    let power = reduced.power(-1);
    let half = curve.fma(isa, power, rest.high.fma(isa, power, power - T::of(0.5)));
    select(x.abs() < T::of(0.25) / integral(), x, half + half)
}

/// `1 / (1 + e^-x)`. Within 2.5 ULP.
#[inline(always)]
pub fn sigmoid<T: Real>(isa: impl Isa, x: T) -> T {
    let small = exp_nonpositive(isa, -x.magnitude());
    x.if_below(T::of(0.0), small, T::of(1.0)) / (T::of(1.0) + small)
}
