//! Powers and the hypotenuse.

use super::exponential::wide_exp;
use super::logarithm::wide_ln;
use super::parts::{flip_sign, integral, select, two_to};
use crate::number::Float;
use crate::simd::Isa;

/// `x^y`, exact where that is representable. Within 1.5 ULP.
#[inline(always)]
pub fn pow<T: Float>(isa: impl Isa, x: T, y: T) -> T {
    let base = x.abs();
    let exponent = y.abs();
    let magnitude = wide_exp(isa, wide_ln(isa, base).times(isa, y));
    let whole = is_integer(exponent);
    let odd = whole & !is_integer(exponent * T::of(0.5));
    let result = flip_sign(magnitude, select(odd, x, T::ZERO));
    let complex = (x < T::ZERO) & (x > T::LOWEST) & !whole;
    let one = (y == T::ZERO) | (x == T::ONE) | ((base == T::ONE) & (exponent == T::HIGHEST));
    select(one, T::ONE, select(complex, T::of(f64::NAN), result))
}

/// Whether `x`, which is not negative, is an integer or infinite.
#[inline(always)]
fn is_integer<T: Float>(x: T) -> bool {
    let x = x.at_most(integral());
    (x + integral()) - integral() == x
}

/// `√(x² + y²)`, without overflow or underflow on the way. Within 1.5 ULP.
#[inline(always)]
pub fn hypot<T: Float>(isa: impl Isa, x: T, y: T) -> T {
    let larger = x.abs().at_least(y.abs());
    // A power of two near the larger side, such that it and its inverse are both normal.
    let bounded = larger.at_least(two_to(1 - T::BIAS)).at_most(two_to(T::BIAS - 1));
    let unit = bounded.to_word() & T::HIGHEST.to_word();
    let inverse = T::from_word((T::ONE.to_word() << 1) - unit);
    let a = x * inverse;
    let b = y * inverse;
    let infinite = (x.abs() == T::HIGHEST) | (y.abs() == T::HIGHEST);
    select(infinite, T::HIGHEST, a.fma(isa, a, b * b).sqrt() * T::from_word(unit))
}
