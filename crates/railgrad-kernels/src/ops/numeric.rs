//! Element-wise functions of how numbers are made: signs, fractions, neighbours and divisors.

use super::binary::{Binary, binary, rounded};
use crate::array::Array;
use crate::dtype::{DType, computing, is_half, is_integral};
use crate::element::{bf16, f16};
use crate::number::Number;
use crate::strided::{Input, Map, map};
use crate::{ensure, error::Result, with_element, with_float};

/// What each float has beyond its truncation.
pub fn frac(x: &Array) -> Result<Array> {
    with_float!(x.dtype(), T => map!(Map::new([x.into()], x.dtype()), |x: T| x - x.trunc()))
}

/// Whether each element has its sign bit set.
pub fn signbit(x: &Array) -> Result<Array> {
    let map = Map::new([x.into()], DType::Bool);
    with_float!(x.dtype(), T => map!(map, |x: T| x.is_sign_negative()))
}

/// The size of the first operand with the sign of the second, as floats of `dtype`.
pub fn copysign(operands: [Input; 2], dtype: DType) -> Result<Array> {
    with_float!(dtype, T => map!(Map::new(operands, dtype), |x: T, y: T| x.copysign(y)))
}

/// The larger or else the smaller of each pair, where a number beats NaN.
pub fn extreme_number(is_larger: bool, [a, b]: [Input; 2], dtype: DType) -> Result<Array> {
    if is_integral(dtype) {
        return binary(if is_larger { Binary::Maximum } else { Binary::Minimum }, a, b, dtype);
    }
    let map = Map::new([a, b], dtype);
    with_float!(dtype, T => map!(map, |x: T, y: T| {
        let wins = if is_larger { x > y } else { x < y };
        if wins | Number::is_nan(y) { x } else { y }
    }))
}

/// `a + scale * b / c`, as floats of `dtype`.
pub fn add_quotient(operands: [Input; 3], scale: f64, dtype: DType) -> Result<Array> {
    with_float!(dtype, T => {
        let scale = scale as T;
        map!(Map::new(operands, dtype), |a: T, b: T, c: T| a + scale * b / c)
    })
}

/// The float of `dtype` that follows the first operand on the way to the second.
pub fn nextafter([from, to]: [Input; 2], dtype: DType) -> Result<Array> {
    ensure!(dtype.is_float(), DType, "needs floats, but the dtype is {dtype}");
    let map = Map::new([rounded(from, dtype)?, rounded(to, dtype)?], dtype);
    // Floats of one sign are ordered as their bits are.
    macro_rules! stepped {
        ($T:ident) => {
            map!(map, |x: $T, y: $T| {
                let zero = $T::default();
                let is_outwards = (y > x) == (x > zero);
                let step = if is_outwards { 1 } else { !0 };
                let moved = $T::from_bits(x.to_bits().wrapping_add(step));
                let moved = if x == zero { $T::from_bits(1).copysign(y) } else { moved };
                let moved = if (x == y) | y.is_nan() { y } else { moved };
                if x.is_nan() { x } else { moved }
            })
        };
    }
    if is_half(dtype) {
        return with_element!(@rows dtype, T, stepped!(T); F16 f16, BF16 bf16);
    }
    with_float!(dtype, T => stepped!(T))
}

/// Stein's binary algorithm.
#[inline(never)]
fn greatest_divisor(mut a: u64, mut b: u64) -> u64 {
    if a == 0 || b == 0 {
        return a | b;
    }
    let twos = (a | b).trailing_zeros();
    a >>= a.trailing_zeros();
    while b != 0 {
        b >>= b.trailing_zeros();
        (a, b) = (a.min(b), a.abs_diff(b));
    }
    a << twos
}

/// The least common multiple or else the greatest common divisor, wrapped to the integers of `dtype`.
pub fn common_factor(is_multiple: bool, operands: [Input; 2], dtype: DType) -> Result<Array> {
    ensure!(dtype.is_integer(), DType, "needs integers, but the dtype is {dtype}");
    computing(dtype)?;
    map!(Map::new(operands, dtype).costly(), |x: i64, y: i64| {
        let [x, y] = [x, y].map(i64::unsigned_abs);
        let divisor = greatest_divisor(x, y);
        (if is_multiple { (x / divisor.max(1)).wrapping_mul(y) } else { divisor }) as i64
    })
}
