//! Complex numbers as lengths and angles.

use super::{Part, part, with_parts};
use crate::array::Array;
use crate::dtype::{DType, real_of};
use crate::element::Complex;
use crate::number::Float;
use crate::ops::copy::into_dtype;
use crate::ops::unary::{Elementary, elementary};
use crate::simd::Isa;
use crate::strided::{Input, Map, map};
use crate::{error::Result, math};

/// The length of each element of the complex `z`. Nothing overflows or underflows on the way.
pub fn abs(z: &Array) -> Result<Array> {
    let map = Map::new([z.into()], real_of(z.dtype())).costly();
    with_parts!(z.dtype(), T => map!(map, isa, |z: Complex<T>| math::hypot(isa, z.re, z.im)))
}

/// The angle of each element of the complex `z`, from `-π` to `π`.
pub fn angle(z: &Array) -> Result<Array> {
    let map = Map::new([z.into()], real_of(z.dtype())).costly();
    with_parts!(z.dtype(), T => map!(map, isa, |z: Complex<T>| math::atan2(isa, z.im, z.re)))
}

/// `length * z / |z|` of the complex `dtype`, and 0 where `z` is.
pub fn with_length(z: Input, length: Input, dtype: DType) -> Result<Array> {
    let map = Map::new([z, length], dtype).costly();
    with_parts!(dtype, T => map!(map, isa, |z: Complex<T>, length: T| direction(isa, z) * length))
}

#[inline(always)]
fn direction<T: Float>(isa: impl Isa, z: Complex<T>) -> Complex<T> {
    // The larger part becomes 1, so the sum of squares is from 1 to 2.
    let larger = z.re.abs().at_least(z.im.abs());
    let unit = if larger == T::ZERO { T::ONE } else { larger };
    let re = z.re / unit;
    let im = z.im / unit;
    let shrink = T::ONE / re.fma(isa, re, im * im).at_least(T::ONE).sqrt();
    Complex::new(re * shrink, im * shrink)
}

/// The cosines and sines of `angle`, in the precision of the complex `dtype`.
fn unit_parts(angle: &Array, dtype: DType) -> Result<[Input<'static>; 2]> {
    let angle = into_dtype(angle.clone(), real_of(dtype))?;
    let cos = elementary(Elementary::Cos, (&angle).into())?;
    let sin = elementary(Elementary::Sin, Input::Owned(angle))?;
    Ok([Input::Owned(cos), Input::Owned(sin)])
}

/// `length * exp(i * angle)` of the complex `dtype`.
pub fn polar(length: Input, angle: &Array, dtype: DType) -> Result<Array> {
    let [cos, sin] = unit_parts(angle, dtype)?;
    let map = Map::new([length, cos, sin], dtype);
    with_parts!(dtype, T => map!(map, |length: T, cos: T, sin: T| Complex::new(cos, sin) * length))
}

/// `e` to the power of each element of the complex `z`.
pub(super) fn exp(z: &Array) -> Result<Array> {
    let [cos, sin] = unit_parts(&part(z, Part::Imaginary)?, z.dtype())?;
    let map = Map::new([z.into(), cos, sin], z.dtype()).costly();
    with_parts!(z.dtype(), T => {
        map!(map, isa, |z: Complex<T>, cos: T, sin: T| exp_from(isa, z, cos, sin))
    })
}

/// `exp(z)`, from the cosine and the sine of its imaginary part.
#[inline(always)]
pub(super) fn exp_from<T: Float>(isa: impl Isa, z: Complex<T>, cos: T, sin: T) -> Complex<T> {
    /// Past this the length is applied as two factors, since it may overflow where a part does not.
    const LARGE: f64 = 80.0;

    let first = math::exp(isa, z.re.if_below(T::of(LARGE), z.re, z.re * T::of(0.5)));
    let second = z.re.if_below(T::of(LARGE), T::ONE, first);
    let re = first * cos * second;
    let im = first * sin * second;
    let vanishes = z.re == T::LOWEST;
    let im = if vanishes { T::ZERO } else { im };
    Complex::new(if vanishes { T::ZERO } else { re }, if z.im == T::ZERO { z.im } else { im })
}
