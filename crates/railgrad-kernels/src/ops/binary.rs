//! Functions of two elements.

use super::copy::cast;

use super::logic::{Bitwise, bitwise};
use super::unary::{Elementary, elementary};
use crate::array::Array;
use crate::dtype::{DType, computing, floating, promote};
use crate::element::{Cast, bf16};
use crate::number::{Float, Number};
use crate::simd::Isa;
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
    if let (Binary::Pow, &Input::Scalar(exponent), true) = (op, &b, dtype.is_float()) {
        return constant_power(a, exponent.to(), dtype);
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
            Map::new([divisible(a, dtype)?, divisible(b, dtype)?], dtype).costly()
        }
        Binary::Maximum | Binary::Minimum => {
            Map::new([rounded(a, dtype)?, rounded(b, dtype)?], dtype)
        }
    };
    match op {
        Binary::Maximum => with_number!(dtype, T => map!(map, |x: T, y: T| Number::maximum(x, y))),
        Binary::Minimum => with_number!(dtype, T => map!(map, |x: T, y: T| Number::minimum(x, y))),
        _ if !dtype.is_float() => integer_binary(op, map, dtype),
        Binary::Pow => with_float!(dtype, T => map!(map, isa, |x: T, y: T| math::pow(isa, x, y))),
        Binary::TruncDiv => with_float!(dtype, T => map!(map, |x: T, y: T| (x / y).trunc())),
        Binary::FloorDiv => with_float!(dtype, T => from_fmod::<T>(map, floor_divide)),
        Binary::Remainder => with_float!(dtype, T => from_fmod::<T>(map, remainder)),
        _ => with_float!(dtype, T => from_fmod::<T>(map, |_, _, rest| rest)),
    }
}

/// The four basic operations. They commute with wrapping, and half types gain accuracy from a number
/// left unrounded. Each arm makes its own `Map`, since moving one shows in a small op.
#[inline]
fn arithmetic(op: Binary, a: Input, b: Input, dtype: DType) -> Result<Array> {
    match op {
        Binary::Add => {
            with_number!(dtype, T => map!(Map::new([a, b], dtype), |x: T, y: T| x.plus(y)))
        }
        Binary::Sub => {
            with_number!(dtype, T => map!(Map::new([a, b], dtype), |x: T, y: T| x.minus(y)))
        }
        Binary::Mul => {
            with_number!(dtype, T => map!(Map::new([a, b], dtype), |x: T, y: T| x.times(y)))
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
    let map = Map::new([a, b], dtype).costly();
    with_float!(dtype, T => match op {
        Bivariate::Atan2 => map!(map, isa, |y: T, x: T| math::atan2(isa, y, x)),
        Bivariate::Hypot => map!(map, isa, |x: T, y: T| math::hypot(isa, x, y)),
        Bivariate::Logaddexp => map!(map, isa, |x: T, y: T| math::logaddexp(isa, x, y)),
    })
}

/// Powers of floats. The common exponents need no logarithm.
fn constant_power(base: Input, exponent: f64, dtype: DType) -> Result<Array> {
    let named = match exponent {
        0.5 => Some(Elementary::Sqrt),
        -0.5 => Some(Elementary::Rsqrt),
        -1.0 => Some(Elementary::Reciprocal),
        _ => None,
    };
    if let (Some(op), true) = (named, base.array().is_some_and(|x| floating(x.dtype()) == dtype)) {
        return elementary(op, base);
    }
    let map = Map::new([base], dtype);
    with_float!(dtype, T => match exponent {
        1.0 => map!(map, |x: T| x),
        2.0 => map!(map, |x: T| x * x),
        3.0 => map!(map, |x: T| x * x * x),
        _ => map!(map.costly(), isa, |x: T| math::pow(isa, x, exponent as T)),
    })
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
            let (quotient, rest) = (x.wrapping_div(y), x.wrapping_rem(y));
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
        (base, exponent) = (base.wrapping_mul(base), exponent >> 1);
    }
    power
}

/// Maps floats `x` and `y` to `finish` of them and of their exact `fmod`.
///
/// While the quotient is small enough to keep its units digit, it truncates to the right whole
/// number or to one more, and a fused multiply-add gives the rest without rounding.
fn from_fmod<T: Float>(map: Map<2>, finish: impl Fn(T, T, T) -> T + Copy + Sync) -> Result<Array> {
    let whole_from = T::of((1u64 << T::FRACTION_BITS) as f64);
    map!(map, isa, |x: T, y: T|
        {
            let rest = (x / y).abs().trunc().fma(isa, -y.abs(), x.abs());
            finish(x, y, (if rest < T::ZERO { rest + y.abs() } else { rest }).copysign(x))
        };
        if isa.has_fma() & ((x / y).abs() < whole_from) & (y.abs() < T::HIGHEST);
        else finish(x, y, x.fmod(y))
    )
}

/// Whether a truncating division by `y` that left `rest` went past the floor.
#[inline(always)]
fn overshoots<T: Number>(rest: T, y: T) -> bool {
    (rest != T::ZERO) & ((rest < T::ZERO) != (y < T::ZERO))
}

/// Python's `x % y`, from the `rest` of a truncating division.
#[inline(always)]
fn remainder<T: Number>(_x: T, y: T, rest: T) -> T {
    if overshoots(rest, y) { rest.plus(y) } else { rest }
}

/// Python's `x // y`. Flooring the rounded quotient would give 10 for `1 // 0.1`, not 9.
#[inline(always)]
fn floor_divide<T: Float>(x: T, y: T, rest: T) -> T {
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
    use crate::testing::{Rng, at_every_level, values};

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
    fn fmod_is_exact_for_quotients_of_any_size() {
        let mut rng = Rng::new(30);
        at_every_level(|| {
            for (dtype, scale) in [(DType::F32, 1e2), (DType::F32, 1e7), (DType::F64, 1e16)] {
                let (quotients, y) =
                    (rng.array(DType::I64, &[3000], scale), rng.array(dtype, &[3000], 1.0));
                // Rounded multiples are where the quotient is most easily off by one.
                let x = binary(Binary::Mul, (&quotients).into(), (&y).into(), dtype).unwrap();
                let rests = binary(Binary::Fmod, (&x).into(), (&y).into(), dtype).unwrap();
                let [x, y, rests] = [x, y, rests].map(|array| values::<f64>(&array));
                assert!((0..x.len()).all(|i| rests[i].to_bits() == (x[i] % y[i]).to_bits()));
            }
        });
    }

    #[test]
    fn integer_powers_wrap_and_vanish() {
        assert_eq!(of_numbers(Binary::Pow, 3, 6, DType::U8).unwrap(), 217.0);
        assert_eq!([2, 1, -1].map(|base| integer_power(base, -3)), [0, 1, -1]);
    }
}
