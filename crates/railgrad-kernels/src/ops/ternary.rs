//! Functions of three elements.

use super::binary::rounded;
use crate::array::Array;
use crate::dtype::DType;
use crate::number::{Float, Number};
use crate::scalar::Scalar;
use crate::simd::Isa;
use crate::strided::{Formula, Input, Map, map};
use crate::{error::Result, with_element, with_float, with_narrow_number, with_number};

/// `a` where `condition` holds and `b` elsewhere, both cast to `dtype`.
pub fn select(condition: Input, a: Input, b: Input, dtype: DType) -> Result<Array> {
    let map = Map::new([condition, a, b], dtype);
    with_element!(dtype, T => map!(map, |holds: bool, x: T, y: T| if holds { x } else { y }))
}

/// `min(max(x, low), high)` in the common dtype `dtype`; NaN if any of the three is.
pub fn clamp(x: Input, low: Input, high: Input, dtype: DType) -> Result<Array> {
    let map = Map::new([rounded(x, dtype)?, rounded(low, dtype)?, rounded(high, dtype)?], dtype);
    with_narrow_number!(dtype, T => {
        map!(map, |x: T, low: T, high: T| Number::minimum(Number::maximum(x, low), high))
    })
}

/// `a + scale * b` in the common dtype `dtype`.
pub fn add_scaled(a: Input, b: Input, scale: Input, dtype: DType) -> Result<Array> {
    let map = Map::new([a, b, scale], dtype);
    with_number!(dtype, T => map!(map, |x: T, y: T, scale: T| x.plus(scale.times(y))))
}

/// `a + scale * b * c` in the common dtype `dtype`.
pub fn add_product(operands: [Input; 3], scale: Scalar, dtype: DType) -> Result<Array> {
    with_number!(dtype, T => {
        let scale: T = scale.to();
        map!(Map::new(operands, dtype), |a: T, b: T, c: T| a.plus(scale.times(b).times(c)))
    })
}

/// What the code of `x` stands for, as `f32`, by a scale and a zero point. Codes saturate at the
/// `least` and the `greatest`, and NaN gets the least.
#[cfg(feature = "quant")]
pub fn fake_quantize(operands: [Input; 3], least: f32, greatest: f32) -> Result<Array> {
    map!(Map::new(operands, DType::F32), |x: f32, scale: f32, zero_point: f32| {
        let code = (x / scale).round_ties_even() + zero_point;
        let code = if code > least { code } else { least };
        let code = if code < greatest { code } else { greatest };
        (code - zero_point) * scale
    })
}

/// The function `level + slope * x`.
#[derive(Clone, Copy, Debug)]
pub struct Line {
    /// Its value at 0.
    pub level: f64,
    /// Its derivative.
    pub slope: f64,
}

/// `a * b * line(x)` as floats of `dtype`.
pub fn product_with_line(operands: [Input; 3], line: Line, dtype: DType) -> Result<Array> {
    with_float!(dtype, T => {
        let level = line.level as T;
        let slope = line.slope as T;
        map!(Map::new(operands, dtype), |a: T, b: T, x: T| a * b * (level + slope * x))
    })
}

/// `start + weight * (end - start)` as floats of `dtype`. It counts from the nearer end, so that
/// both ends are exact.
pub fn lerp(operands: [Input; 3], dtype: DType) -> Result<Array> {
    let map = Map::new(operands, dtype);
    with_float!(dtype, T => map.apply::<T>(Lerp))
}

/// The distance between finite ends can overflow, and half of it cannot.
#[derive(Clone, Copy)]
struct Lerp;

/// The nearer end, and the weight as seen from there.
#[inline(always)]
fn nearer<T: Float>([start, end, weight]: [T; 3]) -> (T, T) {
    if weight.abs() < T::of(0.5) { (start, weight) } else { (end, weight - T::ONE) }
}

impl<T: Float> Formula<T, 3> for Lerp {
    #[inline(always)]
    fn of(self, _: impl Isa, operands @ [start, end, _]: [T; 3]) -> T {
        let (from, steps) = nearer(operands);
        from + steps * (end - start)
    }

    #[inline(always)]
    fn is_ordinary(self, _: impl Isa, [start, end, _]: [T; 3]) -> bool {
        (end - start).abs() != T::HIGHEST
    }

    #[inline(always)]
    fn of_any(self, isa: impl Isa, operands @ [start, end, _]: [T; 3]) -> T {
        let (from, steps) = nearer(operands);
        let half_way = steps * (end * T::of(0.5) - start * T::of(0.5));
        if self.is_ordinary(isa, operands) {
            self.of(isa, operands)
        } else {
            from + half_way + half_way
        }
    }
}
