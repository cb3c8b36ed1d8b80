//! The uniform distribution.

use super::domain::{FINITE, HALF_LINE, POSITIVE, REAL, UNIT};
use super::parameters::{Parameters, Precision, Target, shared_methods};
use super::{Distribution, KlDivergence, Reparameterized};
use crate::args::{Arg, arg};
use crate::failure::Outcome;
use crate::{Operand, Shape, Tensor};

/// The uniform distribution on `[low, high)`.
///
/// As in PyTorch, the value `high` itself is accepted, and has no density.
#[derive(Clone, Debug)]
pub struct Uniform {
    parameters: Parameters<2>,
}

impl Uniform {
    /// The distribution from `low` to `high`, which is above it.
    #[track_caller]
    pub fn new(low: impl Operand, high: impl Operand) -> Self {
        let given = [("low", arg(low), FINITE), ("high", arg(high), FINITE)];
        let uniform = Self { parameters: Parameters::new("Uniform", Precision::Own, given) };
        POSITIVE.check("high - low", &uniform.width()).or_panic_in("Uniform");
        uniform
    }

    /// The lower end, which is included.
    pub fn low(&self) -> Tensor {
        self.parameters.get(0)
    }

    /// The upper end, which is not.
    pub fn high(&self) -> Tensor {
        self.parameters.get(1)
    }

    /// The probability of a draw up to `value`.
    #[track_caller]
    pub fn cdf(&self, value: impl Operand) -> Tensor {
        let ([low, high], x, target) = self.meet("cdf", arg(value));
        target.fit((x - &low) / (high - low))
    }

    /// The inverse of [`cdf`](Self::cdf).
    #[track_caller]
    pub fn icdf(&self, value: impl Operand) -> Tensor {
        let ([low, high], p, target) = self.parameters.meet("icdf", arg(value), UNIT);
        target.fit(low.lerp(high, p))
    }

    fn width(&self) -> Tensor {
        let [low, high] = &self.parameters.tensors;
        high - low
    }

    #[track_caller]
    fn meet(&self, method: &str, value: Arg) -> ([Tensor; 2], Tensor, Target) {
        let ([low, high], x, target) = self.parameters.meet(method, value, REAL);
        self.parameters.in_method(method, HALF_LINE.check("value - low", &(&x - &low)));
        self.parameters.in_method(method, HALF_LINE.check("high - value", &(&high - &x)));
        ([low, high], x, target)
    }
}

impl Distribution for Uniform {
    shared_methods!(parameters, by rsample);

    fn log_prob(&self, value: impl Operand) -> Tensor {
        let ([low, high], x, target) = self.meet("log_prob", arg(value));
        target.fit(x.lt(&high).where_cond(-(high - low).log(), f64::NEG_INFINITY))
    }

    fn entropy(&self) -> Tensor {
        self.parameters.per_batch(self.width().log())
    }

    fn mean(&self) -> Tensor {
        let [low, high] = &self.parameters.tensors;
        self.parameters.per_element(low.lerp(high, 0.5))
    }

    fn variance(&self) -> Tensor {
        self.parameters.per_element(self.width().square() / 12)
    }
}

impl Reparameterized for Uniform {
    fn rsample(&self, shape: impl Into<Shape>) -> Tensor {
        let [low, high] = &self.parameters.tensors;
        let dtype = self.parameters.dtype;
        let unit = Tensor::rand_with(self.parameters.draws(shape.into()), low.dtype());
        let draws = low.addcmul(&unit, &self.width(), 1).to_dtype(dtype);
        // Rounding can reach `high`.
        draws.ge(high).where_cond(low.to_dtype(dtype), draws)
    }
}

impl KlDivergence for Uniform {
    fn kl_divergence(&self, q: &Self) -> Tensor {
        let ([p_low, p_high], [q_low, q_high], target) = self.parameters.against(&q.parameters);
        let is_covered = q_low.le(&p_low) & q_high.ge(&p_high);
        let ratio = (q_high - q_low) / (p_high - p_low);
        target.fit(is_covered.where_cond(ratio.log(), f64::INFINITY))
    }
}
