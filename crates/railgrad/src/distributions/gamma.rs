//! The gamma distribution, and the draws that its relatives are made of.

use super::domain::{NONNEGATIVE, POSITIVE};
use super::parameters::{Parameters, Precision, shared_methods};
use super::{Distribution, KlDivergence, Reparameterized};
use crate::args::arg;
use crate::autograd::Save::{Input, Output};
use crate::autograd::record;
use crate::backend::rejection::log_gamma_slopes;
use crate::failure::Outcome;
use crate::random::draw;
use crate::{Operand, Shape, Tensor};

/// The gamma distribution.
///
/// Draws are no less than the dtype's least normal number. Their gradients are implicit: they keep
/// each draw's quantile, are right to six digits, and as in PyTorch have no gradients themselves.
#[doc(alias = "Chi2")]
#[derive(Clone, Debug)]
pub struct Gamma {
    parameters: Parameters<2>,
}

impl Gamma {
    /// The distribution of mean `concentration / rate`. Both are above 0.
    #[track_caller]
    pub fn new(concentration: impl Operand, rate: impl Operand) -> Self {
        let given =
            [("concentration", arg(concentration), POSITIVE), ("rate", arg(rate), POSITIVE)];
        Self { parameters: Parameters::new("Gamma", Precision::Double, given) }
    }

    /// The shape parameter.
    pub fn concentration(&self) -> Tensor {
        self.parameters.get(0)
    }

    /// The inverse of the scale.
    pub fn rate(&self) -> Tensor {
        self.parameters.get(1)
    }
}

/// The logarithms of standard gamma draws of that `shape`, which `concentration` broadcasts to.
#[track_caller]
pub(super) fn log_draws(concentration: &Tensor, shape: &Shape) -> Tensor {
    let concentration = concentration.expand(shape.dims());
    let draws = draw(|stream| stream.log_gamma(concentration.array())).or_panic_in("sample");
    record("rsample", &concentration, draws, [Input(0), Output], |grad, [concentration, draws]| {
        let slopes = log_gamma_slopes(concentration.array().into(), draws.array().into());
        let refuse = |_: Tensor, []: [Tensor; 0]| -> Tensor {
            panic!("rsample: a gamma draw has no second derivative by its concentration")
        };
        record("rsample", &concentration, slopes.or_panic_in("rsample"), [], refuse) * grad
    })
}

impl Distribution for Gamma {
    shared_methods!(parameters, by rsample);

    fn log_prob(&self, value: impl Operand) -> Tensor {
        let ([shape, rate], x, target) = self.parameters.meet("log_prob", arg(value), NONNEGATIVE);
        let normaliser = rate.log() * &shape - shape.lgamma();
        target.fit(((shape - 1).xlogy(&x) + normaliser).addcmul(&rate, &x, -1))
    }

    fn entropy(&self) -> Tensor {
        let [shape, rate] = &self.parameters.tensors;
        self.parameters
            .per_batch(shape.lgamma() + (1 - shape) * shape.digamma() + shape - rate.log())
    }

    fn mean(&self) -> Tensor {
        let [shape, rate] = &self.parameters.tensors;
        self.parameters.per_element(shape / rate)
    }

    fn variance(&self) -> Tensor {
        let [shape, rate] = &self.parameters.tensors;
        self.parameters.per_element(shape / rate / rate)
    }
}

impl Reparameterized for Gamma {
    fn rsample(&self, shape: impl Into<Shape>) -> Tensor {
        let [concentration, rate] = &self.parameters.tensors;
        let logs = log_draws(concentration, &self.parameters.draws(shape.into())) - rate.log();
        logs.exp().clamp_min(self.parameters.tiny()).to_dtype(self.parameters.dtype)
    }
}

impl KlDivergence for Gamma {
    fn kl_divergence(&self, q: &Self) -> Tensor {
        let ([p_shape, p_rate], [q_shape, q_rate], target) = self.parameters.against(&q.parameters);
        let ratio = q_rate / p_rate;
        let by_shapes =
            (&p_shape - &q_shape) * p_shape.digamma() + q_shape.lgamma() - p_shape.lgamma();
        target.fit(by_shapes - ratio.log() * q_shape + (ratio - 1) * p_shape)
    }
}
