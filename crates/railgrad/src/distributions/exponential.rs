//! The exponential distribution.

use super::domain::{HALF_LINE, POSITIVE, UNIT};
use super::parameters::{Parameters, Precision, shared_methods};
use super::{Distribution, KlDivergence, Reparameterized};
use crate::args::arg;
use crate::{DType, Operand, Shape, Tensor};

/// The distribution of the time until an event that happens at a constant rate.
#[derive(Clone, Debug)]
pub struct Exponential {
    parameters: Parameters<1>,
}

impl Exponential {
    /// The distribution of mean `1 / rate`, for a `rate` above 0.
    #[track_caller]
    pub fn new(rate: impl Operand) -> Self {
        let given = [("rate", arg(rate), POSITIVE)];
        Self { parameters: Parameters::new("Exponential", Precision::Own, given) }
    }

    /// The inverse of the mean.
    pub fn rate(&self) -> Tensor {
        self.parameters.get(0)
    }

    /// The probability of a draw up to `value`.
    #[track_caller]
    pub fn cdf(&self, value: impl Operand) -> Tensor {
        let ([rate], x, target) = self.parameters.meet("cdf", arg(value), HALF_LINE);
        target.fit(-(-rate * x).expm1())
    }

    /// The inverse of [`cdf`](Self::cdf).
    #[track_caller]
    pub fn icdf(&self, value: impl Operand) -> Tensor {
        let ([rate], p, target) = self.parameters.meet("icdf", arg(value), UNIT);
        target.fit((-p).log1p() / -rate)
    }
}

impl Distribution for Exponential {
    shared_methods!(parameters, by rsample);

    fn log_prob(&self, value: impl Operand) -> Tensor {
        let ([rate], x, target) = self.parameters.meet("log_prob", arg(value), HALF_LINE);
        target.fit(rate.log().addcmul(&rate, &x, -1))
    }

    fn entropy(&self) -> Tensor {
        let [rate] = &self.parameters.tensors;
        self.parameters.per_batch(1 - rate.log())
    }

    fn mean(&self) -> Tensor {
        let [rate] = &self.parameters.tensors;
        self.parameters.per_element(rate.reciprocal())
    }

    fn variance(&self) -> Tensor {
        let [rate] = &self.parameters.tensors;
        self.parameters.per_element(rate.reciprocal().square())
    }
}

impl Reparameterized for Exponential {
    fn rsample(&self, shape: impl Into<Shape>) -> Tensor {
        let [rate] = &self.parameters.tensors;
        // The 24 bits of a uniform `f32` would cut the tail off at 16.6.
        let unit = Tensor::rand_with(self.parameters.draws(shape.into()), DType::F64);
        ((-unit).log1p().to_dtype(rate.dtype()) / -rate).to_dtype(self.parameters.dtype)
    }
}

impl KlDivergence for Exponential {
    fn kl_divergence(&self, q: &Self) -> Tensor {
        let ([p_rate], [q_rate], target) = self.parameters.against(&q.parameters);
        let ratio = q_rate / p_rate;
        target.fit(&ratio - 1 - ratio.log())
    }
}
