//! Functions of two elements.

use super::complex;
use super::copy::cast;
use super::logic::{Bitwise, bitwise};
use super::reduce::{Reduction, truth};
use super::unary::{Elementary, elementary};
use crate::array::Array;
use crate::dtype::{DType, computing, floating, is_integral, promote, refusal};
use crate::element::{Cast, bf16};
use crate::number::{Float, Number};
use crate::scalar::Scalar;
use crate::shape::Sizes;
use crate::simd::Isa;
use crate::strided::{Formula, Input, Map, map};
use crate::{
    ensure, error::Result, math, with_element, with_float, with_narrow_number, with_number,
};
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
    /// With the sign of the divisor.
    Remainder,
    /// With the sign of the dividend.
    Fmod,
    Pow,
    Maximum,
    Minimum,
}

/// A function of two elements whose results are floats.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "each is PyTorch's function of that name")]
pub enum Bivariate {
    Atan2,
    Hypot,
    Logaddexp,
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
    if dtype.is_complex() {
        return match op {
            Binary::Add => complex::add(a, b, dtype),
            Binary::Sub => complex::sub(a, b, dtype),
            _ => Err(refusal(dtype)),
        };
    }
    if let (Binary::Pow, &Input::Scalar(exponent)) = (op, &b) {
        return constant_power(a, exponent, dtype);
    }
    let is_bf16 = |input: &Input| input.array().is_some_and(|array| array.dtype() == DType::BF16);
    let is_arithmetic = matches!(op, Binary::Add | Binary::Sub | Binary::Mul | Binary::Div);
    if is_arithmetic && dtype == DType::BF16 && is_bf16(&a) && is_bf16(&b) {
        return bf16_binary(op, Map::new([a, b], dtype));
    }
    let map = match op {
        Binary::Add | Binary::Maximum if dtype == DType::Bool => {
            return bitwise(Bitwise::Or, a, b, dtype);
        }
        Binary::Mul | Binary::Minimum if dtype == DType::Bool => {
            return bitwise(Bitwise::And, a, b, dtype);
        }
        Binary::Add | Binary::Sub | Binary::Mul | Binary::Div => {
            return arithmetic(op, a, b, dtype);
        }
        Binary::Pow => Map::new([a, b], dtype).costly(),
        Binary::FloorDiv | Binary::TruncDiv | Binary::Remainder | Binary::Fmod => {
            return divide_whole(op, divisible(a, dtype)?, divisible(b, dtype)?, dtype);
        }
        Binary::Maximum | Binary::Minimum => {
            Map::new([rounded(a, dtype)?, rounded(b, dtype)?], dtype)
        }
    };
    match op {
        Binary::Maximum => {
            with_narrow_number!(dtype, T => map!(map, |x: T, y: T| Number::maximum(x, y)))
        }
        Binary::Minimum => {
            with_narrow_number!(dtype, T => map!(map, |x: T, y: T| Number::minimum(x, y)))
        }
        _ if is_integral(dtype) => integer_binary(op, map, dtype),
        _ => with_float!(dtype, T => map!(map, isa, |x: T, y: T| math::pow(isa, x, y))),
    }
}

/// Whole quotients and their remainders.
fn divide_whole(op: Binary, a: Input, b: Input, dtype: DType) -> Result<Array> {
    // Only floats have a vector division. That of `f32` is exact for integers of 16 bits.
    let is_short = |input: &Input| match (input, input.array()) {
        (&Input::Scalar(number), _) => number.to::<f64>().abs() <= u16::MAX.into(),
        (_, array) => array.is_some_and(|array| array.dtype().size() <= size_of::<u16>()),
    };
    computing(dtype)?;
    let in_floats = !is_integral(dtype) || is_short(&a) && is_short(&b) && !has_zero(&b)?;
    let map = Map::new([a, b], dtype).costly();
    if !in_floats {
        return integer_binary(op, map, dtype);
    }
    with_float!(dtype, T => match op {
        Binary::TruncDiv => map!(map, |x: T, y: T| (x / y).trunc()),
        Binary::FloorDiv => map.apply(FromFmod(floor_divide::<T>)),
        Binary::Remainder => map.apply(FromFmod(remainder::<T>)),
        _ => map.apply(FromFmod(|_: T, _: T, rest: T| rest)),
    })
}

fn has_zero(input: &Input) -> Result<bool> {
    let Some(array) = input.array() else {
        return Ok(matches!(input, Input::Scalar(number) if !number.to::<bool>()));
    };
    Ok(!truth(Reduction::Min, array, &Sizes::from_iter(0..array.rank()))?.read::<bool>(0))
}

/// The four basic operations. They commute with wrapping, and half types gain accuracy from a number
/// left unrounded. Each arm makes its own `Map`, since moving one shows in a small op.
#[inline]
fn arithmetic(op: Binary, a: Input, b: Input, dtype: DType) -> Result<Array> {
    match op {
        Binary::Add => {
            with_narrow_number!(dtype, T => map!(Map::new([a, b], dtype), |x: T, y: T| x.plus(y)))
        }
        Binary::Sub => {
            with_narrow_number!(dtype, T => map!(Map::new([a, b], dtype), |x: T, y: T| x.minus(y)))
        }
        Binary::Mul => {
            with_narrow_number!(dtype, T => map!(Map::new([a, b], dtype), |x: T, y: T| x.times(y)))
        }
        _ => with_float!(dtype, T => map!(Map::new([a, b], dtype), |x: T, y: T| x / y)),
    }
}

/// Arithmetic on `bf16`, widened in registers: staging would take longer than it does.
fn bf16_binary(op: Binary, map: Map<2>) -> Result<Array> {
    let wide = |x: bf16| x.cast::<f32>();
    match op {
        Binary::Add => map!(map, |x: bf16, y: bf16| (wide(x) + wide(y)).cast::<bf16>()),
        Binary::Sub => map!(map, |x: bf16, y: bf16| (wide(x) - wide(y)).cast::<bf16>()),
        Binary::Mul => map!(map, |x: bf16, y: bf16| (wide(x) * wide(y)).cast::<bf16>()),
        _ => map!(map, |x: bf16, y: bf16| (wide(x) / wide(y)).cast::<bf16>()),
    }
}

/// Applies `op` to the broadcast operands, and gives floats of `dtype`.
pub fn bivariate(op: Bivariate, a: Input, b: Input, dtype: DType) -> Result<Array> {
    with_float!(dtype, T => match op {
        Bivariate::Atan2 => map!(Map::new([a, b], dtype).costly(), isa, |y: T, x: T| math::atan2(isa, y, x)),
        Bivariate::Hypot => map!(Map::new([a, b], dtype).costly(), isa, |x: T, y: T| math::hypot(isa, x, y)),
        // As one loop, the two halves are a chain too long for the CPU to overlap with the next.
        Bivariate::Logaddexp => {
            let first = Map::new([a.borrowed(), b.borrowed()], DType::F64).costly();
            let ratios = map!(first, isa, |x: T, y: T| math::exp_ratio(isa, x, y))?;
            let second = Map::new([a, b, Input::Owned(ratios)], dtype).costly();
            map!(second, isa, |x: T, y: T, ratio: f64| math::logaddexp_from(isa, x, y, ratio))
        }
    })
}

/// The common exponents need neither a logarithm nor a loop over their bits.
fn constant_power(base: Input, power: Scalar, dtype: DType) -> Result<Array> {
    let exponent: f64 = power.to();
    let is_kept = base.array().is_some_and(|x| floating(x.dtype()) == dtype);
    let map = |base| Map::new([base], dtype);
    match exponent {
        0.5 if is_kept => elementary(Elementary::Sqrt, base),
        -0.5 if is_kept => elementary(Elementary::Rsqrt, base),
        -1.0 if is_kept => elementary(Elementary::Reciprocal, base),
        1.0 => with_number!(dtype, T => map!(map(base), |x: T| x)),
        2.0 => with_narrow_number!(dtype, T => map!(map(base), |x: T| x.times(x))),
        3.0 => with_number!(dtype, T => map!(map(base), |x: T| x.times(x).times(x))),
        _ if !is_integral(dtype) => with_float!(dtype, T => {
            map!(map(base).costly(), isa, |x: T| math::pow(isa, x, exponent as T))
        }),
        _ => {
            let map = Map::new([base, Input::Scalar(power)], dtype).costly();
            integer_binary(Binary::Pow, map, dtype)
        }
    }
}

/// Powers, quotients and remainders of integers. No CPU has vectors for them, so one width serves all.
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
            let quotient = x.wrapping_div(y);
            let rest = x.wrapping_rem(y);
            match op {
                Binary::FloorDiv => quotient - i64::from(overshoots(rest, y)),
                Binary::Remainder => remainder(x, y, rest),
                Binary::Fmod => rest,
                _ => quotient,
            }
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
        base = base.wrapping_mul(base);
        exponent >>= 1;
    }
    power
}

/// A function of floats `x` and `y`, and of their exact `fmod`.
///
/// While the quotient is small enough to keep its units digit, it truncates to the right whole
/// number or to one more, and a fused multiply-add gives the rest without rounding.
#[derive(Clone, Copy)]
pub(crate) struct FromFmod<F>(pub F);

impl<T: Float, F: Fn(T, T, T) -> T + Copy + Sync> Formula<T, 2> for FromFmod<F> {
    #[inline(always)]
    fn of(self, isa: impl Isa, [x, y]: [T; 2]) -> T {
        let rest = (x / y).abs().trunc().fma(isa, -y.abs(), x.abs());
        self.0(x, y, (if rest < T::ZERO { rest + y.abs() } else { rest }).copysign(x))
    }

    #[inline(always)]
    fn is_ordinary(self, isa: impl Isa, [x, y]: [T; 2]) -> bool {
        let whole_from = T::of((1u64 << T::FRACTION_BITS) as f64);
        isa.has_fma() & ((x / y).abs() < whole_from) & (y.abs() < T::HIGHEST)
    }

    #[inline(always)]
    fn of_any(self, _: impl Isa, [x, y]: [T; 2]) -> T {
        self.0(x, y, x.fmod(y))
    }
}

/// Whether a truncating division by `y` that left `rest` went past the floor.
#[inline(always)]
fn overshoots<T: Number>(rest: T, y: T) -> bool {
    (rest != T::ZERO) & ((rest < T::ZERO) != (y < T::ZERO))
}

/// Python's `x % y`, from the `rest` of a truncating division.
#[inline(always)]
pub(crate) fn remainder<T: Number>(_x: T, y: T, rest: T) -> T {
    if overshoots(rest, y) { rest.plus(y) } else { rest }
}

/// Python's `x // y`. Flooring the rounded quotient would give 10 for `1 // 0.1`, not 9.
#[inline(always)]
pub(crate) fn floor_divide<T: Float>(x: T, y: T, rest: T) -> T {
    if y == T::ZERO {
        return x / y;
    }
    let whole = (x - rest) / y - if overshoots(rest, y) { T::ONE } else { T::ZERO };
    if whole == T::ZERO {
        return T::ZERO.copysign(x / y);
    }
    // `whole` is an integer but for the rounding of its division.
    whole.floor() + if whole - whole.floor() > T::of(0.5) { T::ONE } else { T::ZERO }
}

/// Compares the broadcast operands in their common dtype `dtype`.
pub fn compare(op: Comparison, a: Input, b: Input, dtype: DType) -> Result<Array> {
    if dtype.is_complex() && matches!(op, Comparison::Eq | Comparison::Ne) {
        return complex::equal(a, b, matches!(op, Comparison::Ne), dtype);
    }
    let map = Map::new([rounded(a, dtype)?, rounded(b, dtype)?], DType::Bool);
    with_narrow_number!(dtype, T => match op {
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

/// An operand of a whole division in `dtype`. A single number keeps its value, as it does in `/`.
fn divisible(input: Input, dtype: DType) -> Result<Input> {
    match input.array() {
        Some(array) if array.rank() > 0 => rounded(input, dtype),
        _ => Ok(input),
    }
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
            || (is_integral(dtype) && promote(from, dtype).is_ok_and(|common| common == dtype))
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
mod tests;
