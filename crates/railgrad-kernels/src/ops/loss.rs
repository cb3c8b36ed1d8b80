//! The terms of element-wise losses, each in one pass.

use super::unary::sign;
use crate::array::Array;
use crate::dtype::{DType, computing};
use crate::number::Real;
use crate::strided::{Input, Map, map};
use crate::{error::Result, math, with_float};
use std::hint::select_unpredictable;

/// How a loss grows with the difference.
#[derive(Clone, Copy, Debug)]
pub enum Curve {
    /// The square.
    Square,
    /// The absolute value.
    Absolute,
    /// Half the square near 0, and a line further out.
    Huber(Huber),
}

/// The shape of a Huber or smooth L1 loss.
#[derive(Clone, Copy, Debug)]
pub struct Huber {
    /// The size of the difference from which the loss is a line.
    pub bend: f64,
    /// What the whole loss is divided by.
    pub divisor: f64,
}

impl Huber {
    /// The slope of the line.
    pub fn slope(self) -> f64 {
        if self.bend.is_finite() { self.bend / self.divisor } else { 0.0 }
    }
}

/// `curve` of `x - target`, in the type that their common `dtype` computes in.
pub fn distance(curve: Curve, x: Input, target: Input, dtype: DType) -> Result<Array> {
    let map = Map::new([x, target], computing(dtype)?);
    with_float!(dtype, T => match curve {
        Curve::Square => map!(map, |x: T, y: T| (x - y) * (x - y)),
        Curve::Absolute => map!(map, |x: T, y: T| (x - y).abs()),
        Curve::Huber(huber) => {
            let bend = huber.bend as T;
            let slope = huber.slope() as T;
            let curvature = (0.5 / huber.divisor) as T;
            map!(map, |x: T, y: T| {
                let size = (x - y).abs();
                let line = (size - bend * 0.5) * slope;
                select_unpredictable(size >= bend, line, size * size * curvature)
            })
        }
    })
}

/// The gradient of the [`distance`] for `x`, from the operands `grad`, `x` and `target`.
pub fn distance_backward(curve: Curve, operands: [Input; 3], dtype: DType) -> Result<Array> {
    let map = Map::new(operands, dtype);
    with_float!(dtype, T => {
        let (bend, slope, divisor) = match curve {
            Curve::Square => return map!(map, |g: T, x: T, y: T| (x - y) * 2.0 * g),
            Curve::Absolute => return map!(map, |g: T, x: T, y: T| sign(x - y) * g),
            Curve::Huber(huber) => (huber.bend as T, huber.slope() as T, huber.divisor as T),
        };
        // NaN counts as near, where it passes on to the gradient.
        map!(map, |g: T, x: T, y: T| {
            select_unpredictable((x - y).abs() >= bend, slope.copysign(x - y), (x - y) / divisor) * g
        })
    })
}

/// The binary cross-entropy of logits, their targets and the weights of the positive class, as
/// floats of `dtype`. The softplus of `x` and that of `-x` share their logarithm.
pub fn logistic(operands: [Input; 3], dtype: DType) -> Result<Array> {
    let map = Map::new(operands, dtype).costly();
    with_float!(dtype, T => map!(map, isa, |x: T, target: T, weight: T| {
        let shared = math::ln_1p(isa, math::exp_nonpositive(isa, -x.abs()));
        let positive = ((-x).at_least(0.0) + shared) * target * weight;
        positive + (x.at_least(0.0) + shared) * (1.0 - target)
    }))
}
