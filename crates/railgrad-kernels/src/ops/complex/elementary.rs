//! Elementary functions of complex numbers, with the branch cuts and signed zeros of C99.
//!
//! All but `exp` and the reciprocal compute in `f64`, and the rare ones share one scalar loop.

use super::arithmetic::{div, mul, quotient};
use super::polar::{exp, exp_from};
use crate::array::Array;
use crate::dtype::{DType, refusal};
use crate::element::Complex;
use crate::number::{Number, Real};
use crate::ops::unary::Elementary;
use crate::simd::Isa;
use crate::simd::portable::Portable;
use crate::strided::{Input, Map, map};
use crate::{error::Result, math};
use std::f64::consts::{LN_2, LN_10};

type Wide = Complex<f64>;

/// A power of two that gives a subnormal number all its digits, and whose root is one too.
const LIFT: f64 = (1u64 << 54) as f64;

/// Whole exponents up to this are multiplied out, which is exact where the power is representable.
const MULTIPLIED_OUT: f64 = 100.0;

/// Applies `op` to each element of the complex `z`, or refuses one that has no complex form here.
pub fn function(op: Elementary, z: &Array) -> Result<Array> {
    let dtype = z.dtype();
    let map = Map::new([z.into()], dtype).costly();
    let scalar: fn(Wide) -> Wide = match op {
        Elementary::Exp => return exp(z),
        Elementary::Reciprocal => return div(Input::Scalar(1.into()), z.into(), dtype),
        Elementary::Log => return map!(map, isa, |z: Wide| ln(isa, z)),
        Elementary::Sqrt => return map!(map, isa, |z: Wide| sqrt(isa, z)),
        Elementary::Rsqrt => |z| quotient(Wide::ONE, sqrt(Portable, z)),
        Elementary::Log2 => |z| ln(Portable, z) / LN_2,
        Elementary::Log10 => |z| ln(Portable, z) / LN_10,
        Elementary::Sinh => sinh,
        Elementary::Cosh => cosh,
        Elementary::Tanh => tanh,
        Elementary::Sin => |z| mirrored(sinh(mirrored(z))),
        Elementary::Cos => |z| cosh(Wide::new(-z.im, z.re)),
        Elementary::Tan => |z| mirrored(tanh(mirrored(z))),
        _ => return Err(refusal(dtype)),
    };
    map!(map, |z: Wide| scalar(z))
}

/// `base` to the power of `exponent` in the complex `dtype`, on the principal branch.
pub fn pow(base: Input, exponent: Input, dtype: DType) -> Result<Array> {
    if let (Some(z), &Input::Scalar(number)) = (base.array(), &exponent)
        && number.to::<Wide>() == Wide::from(2.0)
    {
        return mul(z.into(), z.into(), dtype);
    }
    map!(Map::new([base, exponent], dtype).costly(), |z: Wide, w: Wide| power(z, w))
}

#[inline(never)]
fn power(z: Wide, w: Wide) -> Wide {
    if w.im == 0.0 && w.re.fract() == 0.0 && w.re.abs() <= MULTIPLIED_OUT {
        let base = if w.re < 0.0 { quotient(Wide::ONE, z) } else { z };
        return base.powu(w.re.abs() as u32);
    }
    if w == Wide::from(0.5) {
        return sqrt(Portable, z);
    }
    if z == Wide::ZERO && w.re > 0.0 {
        return z;
    }
    let exponent = if w.im == 0.0 { ln(Portable, z) * w.re } else { ln(Portable, z) * w };
    let (sin, cos) = libm::sincos(exponent.im);
    exp_from(Portable, exponent, cos, sin)
}

#[inline(always)]
fn ln(isa: impl Isa, z: Wide) -> Wide {
    let large = Number::maximum(z.re.abs(), z.im.abs());
    let small = Number::minimum(z.re.abs(), z.im.abs());
    // Near the unit circle a rounded length would lose the digits of its logarithm.
    let near = 0.5 * math::ln_1p(isa, (large - 1.0) * (large + 1.0) + small * small);
    // The length itself may overflow, or be subnormal.
    let scale = large.if_below(f64::MIN_POSITIVE, LIFT, large.if_below(LIFT, 1.0, 0.5));
    let shift = large.if_below(f64::MIN_POSITIVE, -54.0, large.if_below(LIFT, 0.0, 1.0));
    let far = math::ln(isa, math::hypot(isa, z.re * scale, z.im * scale)) + shift * LN_2;
    let is_near = (large > 0.5) & (large < 2.0);
    Wide::new(if is_near { near } else { far }, math::atan2(isa, z.im, z.re))
}

/// The larger part of the root comes from a sum without cancellation, and the other from that.
#[inline(always)]
fn sqrt(isa: impl Isa, z: Wide) -> Wide {
    let size = z.re.abs().at_least(z.im.abs());
    let scale = size.if_below(1.0, LIFT * LIFT, 0.25);
    let length = math::hypot(isa, z.re * scale, z.im * scale);
    let large = ((z.re.abs() * scale + length) * 0.5).sqrt() * size.if_below(1.0, 1.0 / LIFT, 2.0);
    let small = z.im.abs() / if large == 0.0 { 1.0 } else { large + large };
    let is_endless = z.im.abs() == f64::INFINITY;
    let re = if is_endless { f64::INFINITY } else { z.re.if_below(0.0, small, large) };
    let im = if is_endless { f64::INFINITY } else { z.re.if_below(0.0, large, small) };
    Wide::new(re, im.copysign(z.im))
}

/// With its parts swapped, which turns an odd hyperbolic function into the circular one.
fn mirrored(z: Wide) -> Wide {
    Wide::new(z.im, z.re)
}

/// `a * b`, where a factor of 0 outweighs one that has overflowed.
fn times(a: f64, b: f64) -> f64 {
    if a.is_infinite() && b == 0.0 { a.signum() * b } else { a * b }
}

fn sinh(z: Wide) -> Wide {
    let (sin, cos) = libm::sincos(z.im);
    Wide::new(libm::sinh(z.re) * cos, times(libm::cosh(z.re), sin))
}

fn cosh(z: Wide) -> Wide {
    let (sin, cos) = libm::sincos(z.im);
    Wide::new(libm::cosh(z.re) * cos, times(libm::sinh(z.re), sin))
}

/// Kahan's form, which neither cancels nor overflows.
fn tanh(z: Wide) -> Wide {
    /// From here on the real part rounds to 1.
    const FLAT: f64 = 22.0;

    if z.re.abs() > FLAT {
        let (sin, cos) = libm::sincos(z.im);
        return Wide::new(z.re.signum(), 4.0 * sin * cos * libm::exp(-2.0 * z.re.abs()));
    }
    let tan = libm::tan(z.im);
    let secant_squared = 1.0 + tan * tan;
    let sinh = libm::sinh(z.re);
    let cosh = (1.0 + sinh * sinh).sqrt();
    Wide::new(secant_squared * cosh * sinh, tan) / (1.0 + secant_squared * sinh * sinh)
}
