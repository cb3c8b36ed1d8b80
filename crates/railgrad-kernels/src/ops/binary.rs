//! Functions of two elements.

use super::copy::cast;
use crate::array::Array;
use crate::dtype::{DType, computing, promote};
use crate::number::{Float, Number};
use crate::strided::{Input, Map, map};
use crate::{ensure, error::Result, math, with_element, with_float, with_number};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// A function whose result has the operands' common dtype.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs, reason = "each is PyTorch's function of that name")]
pub enum Binary {
    Add,
    Sub,
    Mul,
    /// Of floats only.
    Div,
    FloorDiv,
    TruncDiv,
    Pow,
    Maximum,
    Minimum,
}

/// A relation between two elements. Swapping the operands gives the other two.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "each is PyTorch's function of that name")]
pub enum Comparison {
    Eq,
    Ne,
    Lt,
    Le,
}

/// A function's derivative times a gradient, from the gradient and the function's output.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "each is PyTorch's function of that name")]
pub enum Derivative {
    Relu,
    Tanh,
    Sigmoid,
}

/// Applies `op` to the broadcast operands, whose common dtype is `dtype`.
pub fn binary(op: Binary, a: Input, b: Input, dtype: DType) -> Result<Array> {
    if let (Binary::Pow, &Input::Scalar(exponent), true) = (op, &b, dtype.is_float()) {
        return constant_power(a, exponent.to(), dtype);
    }
    let map = match op {
        // These commute with wrapping, and half types gain accuracy from a number left unrounded.
        Binary::Add | Binary::Sub | Binary::Mul | Binary::Div => Map::new([a, b], dtype),
        Binary::Pow => Map::new([a, b], dtype).costly(),
        Binary::FloorDiv | Binary::TruncDiv => {
            Map::new([rounded(a, dtype)?, rounded(b, dtype)?], dtype).costly()
        }
        Binary::Maximum | Binary::Minimum => {
            Map::new([rounded(a, dtype)?, rounded(b, dtype)?], dtype)
        }
    };
    match op {
        Binary::Add => with_number!(dtype, T => map!(map, |x: T, y: T| x.plus(y))),
        Binary::Sub => with_number!(dtype, T => map!(map, |x: T, y: T| x.minus(y))),
        Binary::Mul => with_number!(dtype, T => map!(map, |x: T, y: T| x.times(y))),
        Binary::Maximum => with_number!(dtype, T => map!(map, |x: T, y: T| Number::maximum(x, y))),
        Binary::Minimum => with_number!(dtype, T => map!(map, |x: T, y: T| Number::minimum(x, y))),
        Binary::Div => with_float!(dtype, T => map!(map, |x: T, y: T| x / y)),
        _ if !dtype.is_float() => integer_binary(op, map, dtype),
        Binary::Pow => with_float!(dtype, T => map!(map, isa, |x: T, y: T| math::pow(isa, x, y))),
        Binary::FloorDiv => with_float!(dtype, T => map!(map, |x: T, y: T| floor_divide(x, y))),
        Binary::TruncDiv => with_float!(dtype, T => map!(map, |x: T, y: T| (x / y).trunc())),
    }
}

/// Powers of floats. The common exponents need no logarithm.
fn constant_power(base: Input, exponent: f64, dtype: DType) -> Result<Array> {
    let map = Map::new([base], dtype);
    with_float!(dtype, T => match exponent {
        1.0 => map!(map, |x: T| x),
        2.0 => map!(map, |x: T| x * x),
        3.0 => map!(map, |x: T| x * x * x),
        0.5 => map!(map.costly(), |x: T| x.sqrt()),
        -0.5 => map!(map.costly(), |x: T| 1.0 / x.sqrt()),
        -1.0 => map!(map.costly(), |x: T| 1.0 / x),
        _ => map!(map.costly(), isa, |x: T| math::pow(isa, x, exponent as T)),
    })
}

/// Powers and quotients of integers. No CPU has vectors for them, so one width serves all.
fn integer_binary(op: Binary, map: Map<2>, dtype: DType) -> Result<Array> {
    computing(dtype)?;
    let by_zero = &AtomicBool::new(false);
    let result = map!(map, |x: i64, y: i64| match op {
        Binary::Pow => integer_power(x, y),
        _ if y == 0 => {
            by_zero.store(true, Relaxed);
            0
        }
        _ => {
            let overshoots = op == Binary::FloorDiv && x.wrapping_rem(y) != 0 && (x < 0) != (y < 0);
            x.wrapping_div(y) - i64::from(overshoots)
        }
    });
    ensure!(!by_zero.load(Relaxed), Value, "integer division by zero");
    result
}

fn integer_power(mut base: i64, mut exponent: i64) -> i64 {
    if exponent < 0 {
        return if base.unsigned_abs() == 1 { base.pow((exponent & 1) as u32) } else { 0 };
    }
    let mut power = 1i64;
    while exponent > 0 {
        power = power.wrapping_mul(if exponent & 1 == 1 { base } else { 1 });
        (base, exponent) = (base.wrapping_mul(base), exponent >> 1);
    }
    power
}

/// Python's `x // y`. Flooring the rounded quotient would give 10 for `1 // 0.1`, not 9.
#[inline(always)]
fn floor_divide<T: Float>(x: T, y: T) -> T {
    if y == T::ZERO {
        return x / y;
    }
    let rest = x.fmod(y);
    let overshoots = rest != T::ZERO && (rest < T::ZERO) != (y < T::ZERO);
    let whole = (x - rest) / y - if overshoots { T::ONE } else { T::ZERO };
    if whole == T::ZERO {
        return T::ZERO.copysign(x / y);
    }
    // `whole` is an integer but for the rounding of its division.
    whole.floor() + if whole - whole.floor() > T::of(0.5) { T::ONE } else { T::ZERO }
}

/// Compares the broadcast operands in their common dtype `dtype`.
pub fn compare(op: Comparison, a: Input, b: Input, dtype: DType) -> Result<Array> {
    let map = Map::new([rounded(a, dtype)?, rounded(b, dtype)?], DType::Bool);
    with_number!(dtype, T => match op {
        Comparison::Eq => map!(map, |x: T, y: T| x == y),
        Comparison::Ne => map!(map, |x: T, y: T| x != y),
        Comparison::Lt => map!(map, |x: T, y: T| x < y),
        Comparison::Le => map!(map, |x: T, y: T| x <= y),
    })
}

/// The gradient of a function's input, from that of its `output`.
pub fn derivative(op: Derivative, grad: Input, output: Input, dtype: DType) -> Result<Array> {
    let map = Map::new([grad, output], dtype);
    with_float!(dtype, T => match op {
        Derivative::Relu => map!(map, |g: T, y: T| if y <= 0.0 { 0.0 } else { g }),
        Derivative::Tanh => map!(map, |g: T, y: T| g * (1.0 - y * y)),
        Derivative::Sigmoid => map!(map, |g: T, y: T| g * (1.0 - y) * y),
    })
}

/// `input` as `dtype` would hold it. A loop that runs in a wider type would otherwise see more
/// digits than PyTorch does, and find that a `bf16` 0.1 is not 0.1.
#[inline]
pub(super) fn rounded(input: Input, dtype: DType) -> Result<Input> {
    if computing(dtype)? == dtype && dtype != DType::I32 {
        return Ok(input);
    }
    let is_held = |from: DType| {
        from == dtype
            || (!dtype.is_float() && promote(from, dtype).is_ok_and(|common| common == dtype))
    };
    Ok(match (&input, input.array()) {
        (&Input::Scalar(value), _) => {
            Input::Scalar(with_element!(dtype, T => value.to::<T>().into()))
        }
        (_, Some(array)) if !is_held(array.dtype()) => Input::Owned(cast(array, dtype)?),
        _ => input,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::scalar::Scalar;

    fn of_numbers(
        op: Binary,
        a: impl Into<Scalar>,
        b: impl Into<Scalar>,
        dtype: DType,
    ) -> Result<f64> {
        Ok(binary(op, Input::Scalar(a.into()), Input::Scalar(b.into()), dtype)?.read(0))
    }

    #[test]
    fn quotients_round_as_in_python() {
        assert_eq!(of_numbers(Binary::FloorDiv, 1.0, 0.1, DType::F64).unwrap(), 9.0);
        assert_eq!(of_numbers(Binary::FloorDiv, -7, 2, DType::I32).unwrap(), -4.0);
        assert_eq!(of_numbers(Binary::TruncDiv, -7, 2, DType::I32).unwrap(), -3.0);
        assert_eq!(
            of_numbers(Binary::FloorDiv, i64::MIN, -1, DType::I64).unwrap(),
            i64::MIN as f64
        );
        assert!(
            of_numbers(Binary::TruncDiv, 1, 0, DType::U8).unwrap_err().to_string().contains("zero")
        );
    }

    #[test]
    fn integer_powers_wrap_and_vanish() {
        assert_eq!(of_numbers(Binary::Pow, 3, 6, DType::U8).unwrap(), 217.0);
        assert_eq!([2, 1, -1].map(|base| integer_power(base, -3)), [0, 1, -1]);
    }
}
