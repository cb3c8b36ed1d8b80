//! The Poisson distribution.

use super::chances::Chance;
use super::domain::{COUNT, NONNEGATIVE};
use super::parameters::{Parameters, Precision, shared_methods};
use super::{Distribution, KlDivergence, counts};
use crate::args::arg;
use crate::{DType, Operand, Shape, Tensor};

/// The distribution of the number of events that happen at a constant rate, as floats.
#[derive(Clone, Debug)]
pub struct Poisson {
    parameters: Parameters<1>,
}

impl Poisson {
    /// The distribution of mean `rate`, which is at least 0.
    #[track_caller]
    pub fn new(rate: impl Operand) -> Self {
        let given = [("rate", arg(rate), NONNEGATIVE)];
        Self { parameters: Parameters::new("Poisson", Precision::Double, given) }
    }

    /// The mean.
    pub fn rate(&self) -> Tensor {
        self.parameters.get(0)
    }
}

impl Distribution for Poisson {
    shared_methods!(parameters);

    fn sample(&self, shape: impl Into<Shape>) -> Tensor {
        let [rate] = &self.parameters.tensors;
        let shape = self.parameters.draws(shape.into());
        rate.expand(shape.dims()).poisson().to_dtype(self.parameters.dtype)
    }

    fn log_prob(&self, value: impl Operand) -> Tensor {
        let ([rate], count, target) = self.parameters.meet("log_prob", arg(value), COUNT);
        target.fit(count.xlogy(&rate) - rate - (count + 1).lgamma())
    }

    fn entropy(&self) -> Tensor {
        let [rate] = &self.parameters.tensors;
        self.parameters.per_batch(counts::entropy(rate, &Tensor::full_with([], 0, DType::F64)))
    }

    fn mean(&self) -> Tensor {
        self.rate()
    }

    fn variance(&self) -> Tensor {
        self.rate()
    }
}

impl KlDivergence for Poisson {
    fn kl_divergence(&self, q: &Self) -> Tensor {
        let ([p_rate], [q_rate], target) = self.parameters.against(&q.parameters);
        let shortfall = &q_rate - &p_rate;
        target.fit(Chance::of(p_rate).divergence(&Chance::of(q_rate)) + shortfall)
    }
}
