//! The Dirichlet distribution.

use super::domain::{Domain, NONNEGATIVE, POSITIVE};
use super::gamma::log_draws;
use super::parameters::{Parameters, Precision, shared_methods};
use super::{Distribution, KlDivergence, Reparameterized};
use crate::args::arg;
use crate::failure::Outcome;
use crate::{Operand, Shape, Tensor};

/// How far from 1 a value's sum may be, unless its dtype rounds by more.
const SUM_TOLERANCE: f64 = 1e-5;

/// The Dirichlet distribution, of vectors that add up to 1.
///
/// A draw is the shares of [`Gamma`](super::Gamma) draws, and has their gradients. None is 0 or 1.
#[derive(Clone, Debug)]
pub struct Dirichlet {
    parameters: Parameters<1>,
}

impl Dirichlet {
    /// The distribution whose mean is proportional to the last dim of `concentration`, which is
    /// above 0.
    #[track_caller]
    pub fn new(concentration: &Tensor) -> Self {
        let given = [("concentration", arg(concentration), POSITIVE)];
        let mut parameters = Parameters::new("Dirichlet", Precision::Double, given);
        let size = parameters.take_last_dim("concentration").or_panic_in("Dirichlet");
        parameters.event = [size].into();
        Self { parameters }
    }

    /// The weight of each element of a draw.
    pub fn concentration(&self) -> Tensor {
        self.parameters.get(0)
    }
}

fn log_beta(weights: &Tensor) -> Tensor {
    weights.lgamma().sum_dims(-1, false) - weights.sum_dims(-1, false).lgamma()
}

/// The mean of the logarithm of each element of a draw.
fn mean_log(weights: &Tensor) -> Tensor {
    weights.digamma() - weights.sum_dims(-1, true).digamma()
}

impl Distribution for Dirichlet {
    shared_methods!(parameters, by rsample);

    fn log_prob(&self, value: impl Operand) -> Tensor {
        let ([weights], x, target) = self.parameters.meet("log_prob", arg(value), NONNEGATIVE);
        let tolerance = SUM_TOLERANCE.max(2.0 * self.parameters.epsilon());
        let is_whole = Domain::new(1.0 - tolerance, 1.0 + tolerance, "1")
            .check("value.sum(-1)", &x.detach().sum_dims(-1, false));
        self.parameters.in_method("log_prob", is_whole);
        target.fit((&weights - 1).xlogy(x).sum_dims(-1, false) - log_beta(&weights))
    }

    fn entropy(&self) -> Tensor {
        let [weights] = &self.parameters.tensors;
        let mean = (mean_log(weights) * (weights - 1)).sum_dims(-1, false);
        self.parameters.per_batch(log_beta(weights) - mean)
    }

    fn mean(&self) -> Tensor {
        let [weights] = &self.parameters.tensors;
        self.parameters.per_element(weights / weights.sum_dims(-1, true))
    }

    fn variance(&self) -> Tensor {
        let [weights] = &self.parameters.tensors;
        let total = weights.sum_dims(-1, true);
        let others = (&total - weights) / &total;
        self.parameters.per_element(weights / &total * others / (total + 1))
    }
}

impl Reparameterized for Dirichlet {
    fn rsample(&self, shape: impl Into<Shape>) -> Tensor {
        let parameters = &self.parameters;
        let [weights] = &parameters.tensors;
        let shares = log_draws(weights, &parameters.draws(shape.into())).softmax(-1);
        shares.clamp(parameters.tiny(), 1.0 - parameters.epsilon() / 2.0).to_dtype(parameters.dtype)
    }
}

impl KlDivergence for Dirichlet {
    fn kl_divergence(&self, q: &Self) -> Tensor {
        let ([p], [q], target) = self.parameters.against(&q.parameters);
        let mean = (mean_log(&p) * (&p - &q)).sum_dims(-1, false);
        target.fit(mean + log_beta(&q) - log_beta(&p))
    }
}
