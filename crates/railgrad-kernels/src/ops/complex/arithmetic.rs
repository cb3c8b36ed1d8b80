//! The four basic operations on complex numbers, negation and conjugation.

use super::with_parts;
use crate::array::Array;
use crate::dtype::DType;
use crate::element::Complex;
use crate::error::Result;
use crate::number::Float;
use crate::strided::{Input, Map, map};

fn is_real(input: &Input) -> bool {
    !input.dtype().is_some_and(DType::is_complex)
}

/// `a + b` in the complex `dtype`.
pub(crate) fn add(a: Input, b: Input, dtype: DType) -> Result<Array> {
    let map = Map::new([a, b], dtype);
    with_parts!(dtype, T => map!(map, |x: Complex<T>, y: Complex<T>| x + y))
}

/// `a - b` in the complex `dtype`.
pub(crate) fn sub(a: Input, b: Input, dtype: DType) -> Result<Array> {
    let map = Map::new([a, b], dtype);
    with_parts!(dtype, T => map!(map, |x: Complex<T>, y: Complex<T>| x - y))
}

/// `a * b` in the complex `dtype`. A real factor scales each part, so an infinite one stays apart.
pub fn mul(a: Input, b: Input, dtype: DType) -> Result<Array> {
    if is_real(&a) && !is_real(&b) {
        return mul(b, a, dtype);
    }
    let scales = is_real(&b);
    let map = Map::new([a, b], dtype);
    with_parts!(dtype, T => match scales {
        true => map!(map, |z: Complex<T>, factor: T| z * factor),
        false => map!(map, |x: Complex<T>, y: Complex<T>| x * y),
    })
}

/// `a * conj(b)` in the complex `dtype`.
pub fn mul_conj(a: Input, b: Input, dtype: DType) -> Result<Array> {
    if is_real(&b) {
        return mul(a, b, dtype);
    }
    let map = Map::new([a, b], dtype);
    with_parts!(dtype, T => map!(map, |x: Complex<T>, y: Complex<T>| {
        Complex::new(x.re * y.re + x.im * y.im, x.im * y.re - x.re * y.im)
    }))
}

/// `a / b` in the complex `dtype`.
pub fn div(a: Input, b: Input, dtype: DType) -> Result<Array> {
    let scales = is_real(&b);
    let map = Map::new([a, b], dtype).costly();
    with_parts!(dtype, T => match scales {
        true => map!(map, |z: Complex<T>, divisor: T| z / divisor),
        false => map!(map, _isa, |x: Complex<T>, y: Complex<T>| quotient(x, y)),
    })
}

/// Smith's division, which squares nothing. Large operands are halved, so that no sum overflows either.
#[inline(always)]
pub(super) fn quotient<T: Float>(x: Complex<T>, y: Complex<T>) -> Complex<T> {
    let half = T::of(0.5);
    let x_scale = T::ONE.if_below(x.re.abs().at_least(x.im.abs()), half, T::ONE);
    let y_scale = T::ONE.if_below(y.re.abs().at_least(y.im.abs()), half, T::ONE);
    let rescale = y_scale * x_scale.if_below(T::ONE, T::of(2.0), T::ONE);
    // A quarter turn of both makes the real part of the divisor its larger one.
    let pick = |flat: T, steep: T| y.re.abs().if_below(y.im.abs(), steep, flat);
    let re = pick(x.re, x.im) * x_scale;
    let im = pick(x.im, -x.re) * x_scale;
    let large = pick(y.re, y.im) * y_scale;
    let small = pick(y.im, -y.re) * y_scale;
    let ratio = small / if large == T::ZERO { T::ONE } else { large };
    let divisor = large + small * ratio;
    Complex::new((re + im * ratio) / divisor * rescale, (im - re * ratio) / divisor * rescale)
}

/// `-z` of the complex `dtype`.
pub(crate) fn neg(z: Input, dtype: DType) -> Result<Array> {
    with_parts!(dtype, T => map!(Map::new([z], dtype), |z: Complex<T>| -z))
}

/// The conjugate of `z`, of the complex `dtype`.
pub fn conj(z: Input, dtype: DType) -> Result<Array> {
    with_parts!(dtype, T => map!(Map::new([z], dtype), |z: Complex<T>| z.conj()))
}
