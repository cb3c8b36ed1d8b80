//! Functions of bits and of truth values.

use super::binary::rounded;
use super::complex;
use crate::array::Array;
use crate::dtype::{DType, computing, is_integral};
use crate::strided::{Input, Map, map};
use crate::{ensure, error::Result, with_element, with_float};

/// A function of each pair of bits.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "each is the function of that name")]
pub enum Bitwise {
    And,
    Or,
    Xor,
}

/// When two numbers count as close: if they differ by at most `atol + rtol * |second|`.
#[derive(Clone, Copy, Debug)]
pub struct Tolerance {
    /// The share of the second number's size.
    pub rtol: f64,
    /// The absolute part.
    pub atol: f64,
    /// Whether NaN is close to NaN.
    pub equal_nan: bool,
}

/// Applies `op` to the broadcast operands, cast to `dtype`. With `Bool`, that is logic on any dtype.
pub fn bitwise(op: Bitwise, a: Input, b: Input, dtype: DType) -> Result<Array> {
    ensure!(is_integral(dtype), DType, "needs integers or bools, but the dtype is {dtype}");
    if let (Bitwise::Xor, DType::Bool, &Input::Scalar(flips)) = (op, dtype, &b) {
        let flips: bool = flips.to();
        return map!(Map::new([a], dtype), |x: bool| x ^ flips);
    }
    computing(dtype)?;
    let map = Map::new([a, b], dtype);
    with_element!(@rows dtype, T, match op {
        Bitwise::And => map!(map, |x: T, y: T| x & y),
        Bitwise::Or => map!(map, |x: T, y: T| x | y),
        Bitwise::Xor => map!(map, |x: T, y: T| x ^ y),
    }; Bool bool, U8 u8, I8 i8, I16 i16, I32 i32, I64 i64)
}

/// Shifts integers of `dtype`. A negative count, or one past the width, shifts every bit out.
pub fn shift(left: bool, x: Input, count: Input, dtype: DType) -> Result<Array> {
    ensure!(dtype.is_integer(), DType, "needs integers, but the dtype is {dtype}");
    // A single number may be wider than `dtype`, and counts by its value.
    let is_wide = |input: &Input| match (input, input.array()) {
        (&Input::Scalar(number), _) => i32::try_from(number.to::<i64>()).is_err(),
        (_, array) => array.is_some_and(|array| array.dtype() == DType::I64),
    };
    let narrow = computing(dtype)?;
    let lanes = if is_wide(&x) || is_wide(&count) { DType::I64 } else { narrow };
    let map = Map::new([x, count], dtype);
    with_element!(@rows lanes, T, {
        const LAST: T = T::BITS as T - 1;
        if left {
            map!(map, |x: T, n: T| if (0..=LAST).contains(&n) { x << n } else { 0 })
        } else {
            map!(map, |x: T, n: T| x >> if (0..=LAST).contains(&n) { n } else { LAST })
        }
    }; I32 i32, I64 i64)
}

/// Whether the broadcast operands are close. Floats are judged in the type that `dtype` computes
/// in, and integers by their exact difference.
pub fn is_close(a: Input, b: Input, tolerance: Tolerance, dtype: DType) -> Result<Array> {
    let Tolerance { rtol, atol, equal_nan } = tolerance;
    ensure!(
        rtol >= 0.0 && atol >= 0.0,
        Value,
        "tolerances must be 0 or more, but rtol is {rtol} and atol is {atol}"
    );
    if dtype.is_complex() {
        return complex::is_close(a, b, tolerance, dtype);
    }
    if is_integral(dtype) {
        computing(dtype)?;
        return map!(Map::new([a, b], DType::Bool), |x: i64, y: i64| {
            x.abs_diff(y) <= (atol + rtol * y.unsigned_abs() as f64) as u64
        });
    }
    let map = Map::new([rounded(a, dtype)?, rounded(b, dtype)?], DType::Bool);
    with_float!(dtype, T => map!(map, |x: T, y: T| {
        let gap = (x - y).abs();
        let is_within = gap.is_finite() & (gap <= atol as T + (rtol as T * y).abs());
        is_within | (x == y) | (equal_nan & x.is_nan() & y.is_nan())
    }))
}
