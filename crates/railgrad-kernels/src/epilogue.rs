//! What a product or a convolution applies to a tile of its result while that is still in cache.

use crate::array::Array;
use crate::math;
use crate::number::Float;
use crate::ops::activation::{Gelu, GeluTanh, Silu};
use crate::strided::start_in_lockstep;
use crate::vectorize;

/// An activation that a packed layer applies as it stores its result. Each is the method of a tensor
/// with that name.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Activation {
    /// `relu`
    Relu,
    /// `clamp`; from 0 to 6 it is ReLU6.
    Clamp {
        /// The least result.
        min: f64,
        /// The greatest result.
        max: f64,
    },
    /// `leaky_relu`
    LeakyRelu {
        /// The slope below 0.
        slope: f64,
    },
    /// `gelu`
    Gelu,
    /// `gelu_with`, in its `tanh` form.
    GeluTanh,
    /// `silu`
    Silu,
    /// `sigmoid`
    Sigmoid,
    /// `tanh`
    Tanh,
    /// `hardswish`
    Hardswish,
    /// `hardsigmoid`
    Hardsigmoid,
}

/// Turns a product into `activation(product + bias + residual)`.
#[derive(Clone, Copy, Default)]
pub struct Epilogue<'a> {
    /// One value for each output feature or channel.
    pub bias: Option<&'a Array>,
    /// Of the result's shape and dtype, in any layout.
    pub residual: Option<&'a Array>,
    /// What is applied last.
    pub activation: Option<Activation>,
}

/// Applies `activation` to `values` in place.
pub fn activate<T: Float>(activation: Activation, values: &mut [T]) {
    let values = match activation {
        Activation::Gelu => start_in_lockstep(Gelu, values),
        Activation::GeluTanh => start_in_lockstep(GeluTanh, values),
        Activation::Silu => start_in_lockstep(Silu, values),
        _ => values,
    };
    macro_rules! each {
        (|$isa:ident, $x:ident| $result:expr) => {
            vectorize!($isa => for value in values {
                let $x = *value;
                *value = $result;
            })
        };
    }
    match activation {
        Activation::Relu => each!(|_isa, x| x.maximum(T::ZERO)),
        Activation::Clamp { min, max } => {
            each!(|_isa, x| x.maximum(T::of(min)).minimum(T::of(max)))
        }
        Activation::LeakyRelu { slope } => {
            each!(|_isa, x| x * if x > T::ZERO { T::ONE } else { T::of(slope) })
        }
        Activation::Gelu => each!(|isa, x| math::gelu(isa, x)),
        Activation::GeluTanh => each!(|isa, x| x * math::gelu_gate(isa, x)),
        Activation::Silu => each!(|isa, x| x * math::sigmoid(isa, x)),
        Activation::Sigmoid => each!(|isa, x| math::sigmoid(isa, x)),
        Activation::Tanh => each!(|isa, x| math::tanh(isa, x)),
        Activation::Hardswish => each!(|_isa, x| x * (math::ramp(x) * T::of(1.0 / 6.0))),
        Activation::Hardsigmoid => each!(|_isa, x| math::ramp(x) * T::of(1.0 / 6.0)),
    }
}
