//! Functions of one element.

use crate::array::Array;
use crate::dtype::{DType, computing, floating};
use crate::number::Number;
use crate::strided::{Input, Map, map};
use crate::{error::Result, math, with_float, with_number};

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

/// Applies `op` to each element of an array.
pub fn unary(op: Unary, input: Input) -> Result<Array> {
    let array = input.array().expect("the input is an array");
    let dtype = array.dtype();
    if !dtype.is_float() && matches!(op, Unary::Floor | Unary::Ceil | Unary::Round | Unary::Trunc) {
        return computing(dtype).map(|_| array.clone());
    }
    let map = Map::new([input], dtype);
    match op {
        Unary::Neg => with_number!(dtype, T => map!(map, |x: T| x.negated())),
        Unary::Abs => with_number!(dtype, T => map!(map, |x: T| Number::abs(x))),
        Unary::Relu => {
            with_number!(dtype, T => map!(map, |x: T| if x < T::ZERO { T::ZERO } else { x }))
        }
        Unary::Sign => with_number!(dtype, T => {
            map!(map, |x: T| T::from(i8::from(x > T::ZERO) - i8::from(x < T::ZERO)))
        }),
        Unary::Floor => with_float!(dtype, T => map!(map, |x: T| x.floor())),
        Unary::Ceil => with_float!(dtype, T => map!(map, |x: T| x.ceil())),
        Unary::Round => with_float!(dtype, T => map!(map, |x: T| x.round_ties_even())),
        Unary::Trunc => with_float!(dtype, T => map!(map, |x: T| x.trunc())),
    }
}

/// Applies `op` to each element of an array.
pub fn elementary(op: Elementary, input: Input) -> Result<Array> {
    let dtype = floating(input.array().expect("the input is an array").dtype());
    let map = Map::new([input], dtype).costly();
    with_float!(dtype, T => match op {
        Elementary::Sqrt => map!(map, |x: T| x.sqrt()),
        Elementary::Exp => map!(map, isa in lockstep, |x: T| math::exp(isa, x)),
        Elementary::Log => map!(map, isa, |x: T| math::ln(isa, x)),
        Elementary::Tanh => map!(map, isa, |x: T| math::tanh(isa, x)),
        Elementary::Sigmoid => map!(map, isa in lockstep, |x: T| math::sigmoid(isa, x)),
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
        Elementary::Erf => map!(map, isa, |x: T| math::erf(isa, x)),
        Elementary::Sin => map!(map, isa, |x: T|
            math::sin_near(isa, x); if math::is_near(x); else math::sin(isa, x)),
        Elementary::Cos => map!(map, isa, |x: T|
            math::cos_near(isa, x); if math::is_near(x); else math::cos(isa, x)),
        Elementary::Tan => map!(map, isa, |x: T|
            math::tan_near(isa, x); if math::is_near(x); else math::tan(isa, x)),
    })
}

/// Whether each element is of `class`.
pub fn classify(class: Class, x: &Array) -> Result<Array> {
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
