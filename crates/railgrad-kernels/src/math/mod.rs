//! Elementary functions for loops that vectorise.

use crate::number::Float;
use crate::simd::Isa;

/// `e^x`
#[inline(always)]
pub fn exp<T: Float>(_isa: impl Isa, x: T) -> T {
    T::of(libm::exp(x.cast()))
}

/// The natural logarithm.
#[inline(always)]
pub fn ln<T: Float>(_isa: impl Isa, x: T) -> T {
    T::of(libm::log(x.cast()))
}

/// The hyperbolic tangent.
#[inline(always)]
pub fn tanh<T: Float>(_isa: impl Isa, x: T) -> T {
    T::of(libm::tanh(x.cast()))
}

/// `1 / (1 + e^-x)`
#[inline(always)]
pub fn sigmoid<T: Float>(isa: impl Isa, x: T) -> T {
    T::ONE / (T::ONE + exp(isa, -x))
}

/// `x^y`
#[inline(always)]
pub fn pow<T: Float>(_isa: impl Isa, x: T, y: T) -> T {
    T::of(libm::pow(x.cast(), y.cast()))
}
