//! Functions of one element.

use super::complex;
use crate::array::Array;
use crate::dtype::{DType, computing, floating, is_half, is_integral};
use crate::element::{bf16, f16};
use crate::number::{Float, Number};
use crate::simd::Isa;
use crate::strided::{Formula, Input, Map, formulas, map};
use crate::{error::Result, math, with_element, with_float, with_narrow_number};

/// A function that keeps its input's dtype.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "each is PyTorch's function of that name")]
pub enum Unary {
    Neg,
    Abs,
    Relu,
    Sign,
    Floor,
    Ceil,
    Round,
    Trunc,
}

/// A function whose results are floats; integers and bools give `f32`.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "each is PyTorch's function of that name")]
pub enum Elementary {
    Sqrt,
    Exp,
    Log,
    Tanh,
    Sigmoid,
    Rsqrt,
    Reciprocal,
    Exp2,
    Expm1,
    Log2,
    Log10,
    Log1p,
    Asin,
    Acos,
    Atan,
    Sinh,
    Cosh,
    Asinh,
    Acosh,
    Atanh,
    Erf,
    Sin,
    Cos,
    Tan,
}

/// A kind of value. Integers and bools are all finite.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "the names say it")]
pub enum Class {
    Nan,
    Infinite,
    Finite,
}

formulas! {
    Exp: 1 => |isa, [x]| math::exp(isa, x);
    Erf: 1 => |isa, [x]| math::erf(isa, x);
    Sigmoid: 1 => |isa, [x]| math::sigmoid(isa, x);
}

/// Each row is a periodic function: its form for arguments that are easy to reduce, and for all.
macro_rules! periodic {
    ($($name:ident: $near:ident, $any:ident;)+) => {$(
        #[derive(Clone, Copy)]
        struct $name;

        impl<T: Float> Formula<T, 1> for $name {
            #[inline(always)]
            fn of(self, isa: impl Isa, [x]: [T; 1]) -> T {
                math::$near(isa, x)
            }

            #[inline(always)]
            fn is_ordinary(self, _: impl Isa, [x]: [T; 1]) -> bool {
                math::is_near(x)
            }

            #[inline(always)]
            fn of_any(self, isa: impl Isa, [x]: [T; 1]) -> T {
                math::$any(isa, x)
            }
        }
    )+};
}

periodic! {
    Sin: sin_near, sin;
    Cos: cos_near, cos;
    Tan: tan_near, tan;
}

/// Applies `op` to each element of an array.
pub fn unary(op: Unary, input: Input) -> Result<Array> {
    let array = input.array().expect("the input is an array");
    let dtype = array.dtype();
    if is_integral(dtype) && matches!(op, Unary::Floor | Unary::Ceil | Unary::Round | Unary::Trunc)
    {
        return computing(dtype).map(|_| array.clone());
    }
    if dtype.is_complex() && matches!(op, Unary::Neg) {
        return complex::neg(input, dtype);
    }
    let map = Map::new([input], dtype);
    match op {
        Unary::Neg if is_half(dtype) => change_sign_bit(map, dtype, 0, HALF_SIGN),
        Unary::Abs if is_half(dtype) => change_sign_bit(map, dtype, HALF_SIGN, 0),
        Unary::Neg => with_narrow_number!(dtype, T => map!(map, |x: T| x.negated())),
        Unary::Abs => with_narrow_number!(dtype, T => map!(map, |x: T| Number::abs(x))),
        Unary::Relu => with_narrow_number!(dtype, T => map!(map, |x: T| relu(x))),
        Unary::Sign => with_narrow_number!(dtype, T => map!(map, |x: T| sign(x))),
        Unary::Floor => with_float!(dtype, T => map!(map, |x: T| x.floor())),
        Unary::Ceil => with_float!(dtype, T => map!(map, |x: T| x.ceil())),
        Unary::Round => with_float!(dtype, T => map!(map, |x: T| x.round_ties_even())),
        Unary::Trunc => with_float!(dtype, T => map!(map, |x: T| x.trunc())),
    }
}

#[inline(always)]
fn relu<T: Number>(x: T) -> T {
    if x < T::ZERO { T::ZERO } else { x }
}

#[inline(always)]
pub(super) fn sign<T: Number>(x: T) -> T {
    let unit = |holds: bool| if holds { T::ONE } else { T::ZERO };
    unit(x > T::ZERO).minus(unit(x < T::ZERO))
}

/// The sign bit of both half types.
const HALF_SIGN: u16 = 1 << 15;

/// Clears and then flips bits of halves, which need not be widened for that.
fn change_sign_bit(map: Map<1>, dtype: DType, cleared: u16, flipped: u16) -> Result<Array> {
    with_element!(@rows dtype, T, {
        map!(map, |x: T| T::from_bits(x.to_bits() & !cleared ^ flipped))
    }; F16 f16, BF16 bf16)
}

/// Applies `op` to each element of an array.
pub fn elementary(op: Elementary, input: Input) -> Result<Array> {
    let dtype = floating(input.array().expect("the input is an array").dtype());
    let map = Map::new([input], dtype).costly();
    with_float!(dtype, T => match op {
        Elementary::Sqrt => map!(map, |x: T| x.sqrt()),
        Elementary::Exp => map.apply_in_lockstep::<T>(Exp),
        Elementary::Log => map!(map, isa, |x: T| math::ln(isa, x)),
        Elementary::Tanh => map!(map, isa, |x: T| math::tanh(isa, x)),
        Elementary::Sigmoid => map.apply_in_lockstep::<T>(Sigmoid),
        Elementary::Rsqrt => map!(map, |x: T| 1.0 / x.sqrt()),
        Elementary::Reciprocal => map!(map, |x: T| 1.0 / x),
        Elementary::Exp2 => map!(map, isa, |x: T| math::exp2(isa, x)),
        Elementary::Expm1 => map!(map, isa, |x: T| math::exp_m1(isa, x)),
        Elementary::Log2 => map!(map, isa, |x: T| math::log2(isa, x)),
        Elementary::Log10 => map!(map, isa, |x: T| math::log10(isa, x)),
        Elementary::Log1p => map!(map, isa, |x: T| math::ln_1p(isa, x)),
        Elementary::Asin => map!(map, isa, |x: T| math::asin(isa, x)),
        Elementary::Acos => map!(map, isa, |x: T| math::acos(isa, x)),
        Elementary::Atan => map!(map, isa, |x: T| math::atan(isa, x)),
        Elementary::Sinh => map!(map, isa, |x: T| math::sinh(isa, x)),
        Elementary::Cosh => map!(map, isa, |x: T| math::cosh(isa, x)),
        Elementary::Asinh => map!(map, isa, |x: T| math::asinh(isa, x)),
        Elementary::Acosh => map!(map, isa, |x: T| math::acosh(isa, x)),
        Elementary::Atanh => map!(map, isa, |x: T| math::atanh(isa, x)),
        Elementary::Erf => map.apply_in_lockstep::<T>(Erf),
        Elementary::Sin => map.apply::<T>(Sin),
        Elementary::Cos => map.apply::<T>(Cos),
        Elementary::Tan => map.apply::<T>(Tan),
    })
}

/// Whether each element is of `class`.
pub fn classify(class: Class, x: &Array) -> Result<Array> {
    if x.dtype().is_complex() {
        return complex::classify(class, x);
    }
    let map = Map::new([x.into()], DType::Bool);
    with_float!(x.dtype(), T => match class {
        Class::Nan => map!(map, |x: T| x.is_nan()),
        Class::Infinite => map!(map, |x: T| x.is_infinite()),
        Class::Finite => map!(map, |x: T| x.is_finite()),
    })
}

/// Floats with the given numbers in place of NaN, infinity and minus infinity.
pub fn nan_to_num(x: &Array, [nan, above, below]: [f64; 3]) -> Result<Array> {
    let map = Map::new([x.into()], x.dtype());
    with_float!(x.dtype(), T => {
        let [nan, above, below] = [nan, above, below].map(|value| value as T);
        map!(map, |x: T| {
            let bounded = if x == T::INFINITY { above } else { x };
            let bounded = if x == T::NEG_INFINITY { below } else { bounded };
            if x.is_nan() { nan } else { bounded }
        })
    })
}
