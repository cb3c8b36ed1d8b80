//! The types that arithmetic runs in, and what generic loops need of them.

use crate::element::Element;
use crate::simd::{Isa, Vector};
use std::num::Wrapping;
use std::ops::{Add, AddAssign, BitAnd, BitOr, BitXor, Div, Mul, MulAssign, Neg, Shl, Shr, Sub};

/// `f32`, `f64`, or an integer that has arithmetic. Integers wrap.
pub trait Number: Element + PartialOrd {
    /// 0
    const ZERO: Self;
    /// 1
    const ONE: Self;
    /// The value that no other is below: minus infinity, or the least integer.
    const LOWEST: Self;
    /// The value that no other is above.
    const HIGHEST: Self;

    /// `self + other`
    fn plus(self, other: Self) -> Self;
    /// `self - other`
    fn minus(self, other: Self) -> Self;
    /// `self * other`
    fn times(self, other: Self) -> Self;
    /// `-self`
    fn negated(self) -> Self;
    /// The absolute value.
    fn abs(self) -> Self;
    /// Whether this is NaN, which no integer is.
    fn is_nan(self) -> bool;
    /// The larger of the two, or NaN if either is.
    fn maximum(self, other: Self) -> Self;
    /// The smaller of the two, or NaN if either is.
    fn minimum(self, other: Self) -> Self;
}

/// `f32`, `f64`, or several of them side by side: what the busiest elementary functions are made of.
pub trait Real:
    Copy
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + Neg<Output = Self>
{
    /// The bit pattern, as an unsigned integer that wraps.
    type Word: Copy
        + Add<Output = Self::Word>
        + Sub<Output = Self::Word>
        + BitAnd<Output = Self::Word>
        + Shl<usize, Output = Self::Word>;

    /// The number of bits below the exponent.
    const FRACTION_BITS: usize;
    /// The exponent field of 1, which is also the largest exponent.
    const BIAS: i32;

    /// A constant as a word.
    fn word(x: u64) -> Self::Word;
    /// The bit pattern.
    fn to_word(self) -> Self::Word;
    /// The value of a bit pattern.
    fn from_word(word: Self::Word) -> Self;
    /// The nearest value to a constant.
    fn of(x: f64) -> Self;

    /// `self * factor + addend`, rounded once if `isa` can do that quickly.
    fn fma(self, isa: impl Isa, factor: Self, addend: Self) -> Self;
    /// The absolute value.
    fn magnitude(self) -> Self;
    /// `self`, or `limit` if that is less. A NaN stays. One instruction on x86.
    fn at_most(self, limit: Self) -> Self;
    /// `self`, or `limit` if that is greater. A NaN stays.
    fn at_least(self, limit: Self) -> Self;
    /// `yes` where `self < limit`, and else `no`.
    fn if_below(self, limit: Self, yes: Self, no: Self) -> Self;
    /// Whether `self >= limit` everywhere.
    fn reaches(self, limit: Self) -> bool;
}

/// `f32` or `f64`.
pub trait Float:
    Number
    + AddAssign
    + MulAssign
    + Real<
        Word: PartialEq
                  + BitOr<Output = Self::Word>
                  + BitXor<Output = Self::Word>
                  + Shr<usize, Output = Self::Word>,
    >
{
    /// A register of this type in the instruction set `I`.
    type Vector<I: Isa>: Vector<I, Self>;

    /// The square root.
    fn sqrt(self) -> Self;
    /// Rounded down.
    fn floor(self) -> Self;
    /// Rounded towards zero.
    fn trunc(self) -> Self;
    /// With the sign of `other`.
    fn copysign(self, other: Self) -> Self;
    /// The remainder of a truncating division, with the sign of `self`. Exact.
    fn fmod(self, other: Self) -> Self;
}

/// `x`, or NaN if `by` is. Unlike a second choice, it leaves the choice of `x` one instruction.
#[inline(always)]
fn spoiled<T: Float>(x: T, by: T) -> T {
    T::from_word(x.to_word() | if by.is_nan() { T::of(f64::NAN).to_word() } else { T::word(0) })
}

/// Implements methods by one expression each.
macro_rules! methods {
    ($($name:ident($self:ident $(, $other:ident)?) -> $result:ty = $body:expr;)+) => {$(
        #[inline(always)]
        fn $name($self $(, $other: Self)?) -> $result {
            $body
        }
    )+};
}

macro_rules! integers {
    ($($type:ty),+) => {$(
        impl Number for $type {
            const ZERO: Self = 0;
            const ONE: Self = 1;
            const LOWEST: Self = Self::MIN;
            const HIGHEST: Self = Self::MAX;

            methods! {
                plus(self, other) -> Self = self.wrapping_add(other);
                minus(self, other) -> Self = self.wrapping_sub(other);
                times(self, other) -> Self = self.wrapping_mul(other);
                negated(self) -> Self = self.wrapping_neg();
                abs(self) -> Self = self.abs_diff(0) as Self;
                is_nan(self) -> bool = false;
                maximum(self, other) -> Self = self.max(other);
                minimum(self, other) -> Self = self.min(other);
            }
        }
    )+};
}

macro_rules! floats {
    ($($type:ty: $vector:ident, $word:ty);+) => {$(
        impl Number for $type {
            const ZERO: Self = 0.0;
            const ONE: Self = 1.0;
            const LOWEST: Self = Self::NEG_INFINITY;
            const HIGHEST: Self = Self::INFINITY;

            methods! {
                plus(self, other) -> Self = self + other;
                minus(self, other) -> Self = self - other;
                times(self, other) -> Self = self * other;
                negated(self) -> Self = -self;
                abs(self) -> Self = self.abs();
                is_nan(self) -> bool = self.is_nan();
                maximum(self, other) -> Self = spoiled(if self > other { self } else { other }, self);
                minimum(self, other) -> Self = spoiled(if self < other { self } else { other }, self);
            }
        }

        impl Real for $type {
            type Word = Wrapping<$word>;

            const FRACTION_BITS: usize = Self::MANTISSA_DIGITS as usize - 1;
            const BIAS: i32 = Self::MAX_EXP - 1;

            #[inline(always)]
            fn word(x: u64) -> Self::Word {
                Wrapping(x as $word)
            }

            #[inline(always)]
            fn from_word(word: Self::Word) -> Self {
                Self::from_bits(word.0)
            }

            #[inline(always)]
            fn fma(self, isa: impl Isa, factor: Self, addend: Self) -> Self {
                if isa.has_fma() { self.mul_add(factor, addend) } else { self * factor + addend }
            }

            #[inline(always)]
            fn of(x: f64) -> Self {
                x as Self
            }

            #[inline(always)]
            fn if_below(self, limit: Self, yes: Self, no: Self) -> Self {
                if self < limit { yes } else { no }
            }

            methods! {
                to_word(self) -> Self::Word = Wrapping(self.to_bits());
                magnitude(self) -> Self = self.abs();
                at_most(self, limit) -> Self = limit.if_below(self, limit, self);
                at_least(self, limit) -> Self = self.if_below(limit, limit, self);
                reaches(self, limit) -> bool = self >= limit;
            }
        }

        impl Float for $type {
            type Vector<I: Isa> = I::$vector;

            methods! {
                sqrt(self) -> Self = self.sqrt();
                floor(self) -> Self = self.floor();
                trunc(self) -> Self = self.trunc();
                copysign(self, other) -> Self = self.copysign(other);
                fmod(self, other) -> Self = self % other;
            }
        }
    )+};
}

integers!(u8, i8, i16, i32, i64);
floats!(f32: F32, u32; f64: F64, u64);
