//! Functions of one element.

use crate::array::Array;
use crate::dtype::floating;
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
}

/// Applies `op` to each element of an array.
pub fn unary(op: Unary, input: Input) -> Result<Array> {
    let dtype = input.array().expect("the input is an array").dtype();
    let map = Map::new([input], dtype);
    with_number!(dtype, T => match op {
        Unary::Neg => map!(map, |x: T| x.negated()),
        Unary::Abs => map!(map, |x: T| Number::abs(x)),
        Unary::Relu => map!(map, |x: T| if x < T::ZERO { T::ZERO } else { x }),
        Unary::Sign => map!(map, |x: T| T::from(i8::from(x > T::ZERO) - i8::from(x < T::ZERO))),
    })
}

/// Applies `op` to each element of an array.
pub fn elementary(op: Elementary, input: Input) -> Result<Array> {
    let dtype = floating(input.array().expect("the input is an array").dtype());
    let map = Map::new([input], dtype).costly();
    with_float!(dtype, T => match op {
        Elementary::Sqrt => map!(map, |x: T| x.sqrt()),
        Elementary::Exp => map!(map, isa, |x: T| math::exp(isa, x)),
        Elementary::Log => map!(map, isa, |x: T| math::ln(isa, x)),
        Elementary::Tanh => map!(map, isa, |x: T| math::tanh(isa, x)),
        Elementary::Sigmoid => map!(map, isa, |x: T| math::sigmoid(isa, x)),
    })
}
