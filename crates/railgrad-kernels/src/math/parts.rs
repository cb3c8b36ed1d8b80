//! What the functions are built from: selects, bit tricks, polynomials and double-length arithmetic.

use crate::number::{Float, Real};
use crate::simd::Isa;

/// Both values are computed first, so this compiles to a blend and not to a branch.
#[inline(always)]
pub fn select<T>(condition: bool, yes: T, no: T) -> T {
    if condition { yes } else { no }
}

/// Whether `T` has the precision of `f32`.
pub const fn is_single<T: Real>() -> bool {
    T::FRACTION_BITS == f32::FRACTION_BITS
}

/// A constant that differs between `f32` and `f64`.
#[inline(always)]
pub fn either<T: Real>(single: f64, double: f64) -> T {
    T::of(select(is_single::<T>(), single, double))
}

/// `2^n`, for a constant `n` in the normal range.
#[inline(always)]
pub fn two_to<T: Real>(n: i32) -> T {
    T::from_word(T::word((T::BIAS + n) as u64) << T::FRACTION_BITS)
}

/// The least value whose last place is 1. From here on every value is an integer.
#[inline(always)]
pub fn integral<T: Real>() -> T {
    two_to(T::FRACTION_BITS as i32)
}

/// Adding this to a small number rounds it to an integer, and leaves that in the lowest bits.
#[inline(always)]
pub fn rounder<T: Real>() -> T {
    T::of(1.5) * integral()
}

/// The sign bit of `x`, alone.
#[inline(always)]
pub fn sign_bit<T: Float>(x: T) -> T::Word {
    x.to_word() & (-T::ZERO).to_word()
}

/// `x`, negated if the sign bit of `by` is set.
#[inline(always)]
pub fn flip_sign<T: Float>(x: T, by: T) -> T {
    T::from_word(x.to_word() ^ sign_bit(by))
}

/// Coefficients from the constant term up, fitted for each precision.
pub struct Polynomial {
    pub single: &'static [f64],
    pub double: &'static [f64],
}

impl Polynomial {
    /// Beyond this many terms, two chains in `x²` beat the latency of one for an extra multiply.
    const LONGEST_CHAIN: usize = 8;

    /// The value at `x`.
    #[inline(always)]
    pub fn at<T: Real>(&self, isa: impl Isa, x: T) -> T {
        let terms = select(is_single::<T>(), self.single, self.double);
        if terms.len() <= Self::LONGEST_CHAIN {
            return horner::<T, 1>(isa, x, terms);
        }
        // The first term is added last and alone, as it sets the size of the rounding errors.
        let even = horner::<T, 2>(isa, x * x, &terms[2..]);
        let odd = horner::<T, 2>(isa, x * x, &terms[1..]);
        even.fma(isa, x, odd).fma(isa, x, T::of(terms[0]))
    }

    /// `x + x³ P(x²)`
    #[inline(always)]
    pub fn odd_at<T: Real>(&self, isa: impl Isa, x: T) -> T {
        let square = x * x;
        (self.at(isa, square) * square).fma(isa, x, x)
    }
}

/// Horner's rule on every `STEP`th term. Indexed, since the loop must unroll before the vectoriser
/// sees its caller.
#[inline(always)]
fn horner<T: Real, const STEP: usize>(isa: impl Isa, x: T, terms: &[f64]) -> T {
    let mut i = (terms.len() - 1) / STEP * STEP;
    let mut sum = T::of(terms[i]);
    while i > 0 {
        i -= STEP;
        sum = sum.fma(isa, x, T::of(terms[i]));
    }
    sum
}

/// The number `high + low`, where `low` is a small correction: nearly twice the precision of `T`.
#[derive(Clone, Copy)]
pub struct Wide<T> {
    pub high: T,
    pub low: T,
}

impl<T: Real> Wide<T> {
    /// `large + small` without error, if `large` is zero or has no lower an exponent.
    #[inline(always)]
    pub fn sum(large: T, small: T) -> Self {
        let high = large + small;
        Self { high, low: (large - high) + small }
    }

    /// `a * b` with its rounding error.
    #[inline(always)]
    pub fn product(isa: impl Isa, a: T, b: T) -> Self {
        let high = a * b;
        if isa.has_fma() {
            return Self { high, low: a.fma(isa, b, -high) };
        }
        let a = Self::halves(a);
        let b = Self::halves(b);
        let low = (a.high * b.high - high) + a.high * b.low + a.low * b.high + a.low * b.low;
        Self { high, low }
    }

    /// Cuts `x` into parts short enough to multiply exactly.
    #[inline(always)]
    fn halves(x: T) -> Self {
        let high = T::from_word(x.to_word() & T::word(u64::MAX << (T::FRACTION_BITS / 2 + 1)));
        Self { high, low: x - high }
    }

    /// `self + smaller`, under the condition of [`Wide::sum`].
    #[inline(always)]
    pub fn plus(self, smaller: Self) -> Self {
        let Self { high, low } = Self::sum(self.high, smaller.high);
        Self { high, low: low + (self.low + smaller.low) }
    }

    /// `self * factor`
    #[inline(always)]
    pub fn times(self, isa: impl Isa, factor: T) -> Self {
        let Self { high, low } = Self::product(isa, self.high, factor);
        Self { high, low: self.low.fma(isa, factor, low) }
    }
}

/// `ln(2)`, with a high part so short that its product with any exponent is exact.
#[inline(always)]
pub fn ln_2<T: Real>() -> Wide<T> {
    Wide {
        high: either(0.693_145_751_953_125, 0.693_147_180_560_117_7),
        low: either(1.428_606_820_309_417_3e-6, -1.723_944_452_561_483_5e-13),
    }
}
