//! The beta distribution.

use super::domain::{POSITIVE, UNIT};
use super::gamma::log_draws;
use super::parameters::{Parameters, Precision, shared_methods};
use super::{Distribution, KlDivergence, Reparameterized};
use crate::args::arg;
use crate::special::xlog1py;
use crate::{Operand, Shape, Tensor};

/// The beta distribution, on `[0, 1]`.
///
/// A draw is one [`Gamma`](super::Gamma) draw's share of two, and has their gradients. It lies
/// strictly inside the interval.
#[derive(Clone, Debug)]
pub struct Beta {
    parameters: Parameters<2>,
}

impl Beta {
    /// The distribution of mean `concentration1 / (concentration1 + concentration0)`. Both are above 0.
    #[track_caller]
    pub fn new(concentration1: impl Operand, concentration0: impl Operand) -> Self {
        let given = [
            ("concentration1", arg(concentration1), POSITIVE),
            ("concentration0", arg(concentration0), POSITIVE),
        ];
        Self { parameters: Parameters::new("Beta", Precision::Double, given) }
    }

    /// The parameter that pulls towards 1, often called alpha.
    pub fn concentration1(&self) -> Tensor {
        self.parameters.get(0)
    }

    /// The parameter that pulls towards 0, often called beta.
    pub fn concentration0(&self) -> Tensor {
        self.parameters.get(1)
    }
}

fn log_beta(a: &Tensor, b: &Tensor) -> Tensor {
    a.lgamma() + b.lgamma() - (a + b).lgamma()
}

/// The mean of `log(x) * weights[0] + log(1 - x) * weights[1]`.
fn mean_log(a: &Tensor, b: &Tensor, weights: [Tensor; 2]) -> Tensor {
    let total = (a + b).digamma();
    (a.digamma() - &total) * &weights[0] + (b.digamma() - total) * &weights[1]
}

impl Distribution for Beta {
    shared_methods!(parameters, by rsample);

    fn log_prob(&self, value: impl Operand) -> Tensor {
        let ([a, b], x, target) = self.parameters.meet("log_prob", arg(value), UNIT);
        target.fit((&a - 1).xlogy(&x) + xlog1py(&b - 1, -x) - log_beta(&a, &b))
    }

    fn entropy(&self) -> Tensor {
        let [a, b] = &self.parameters.tensors;
        self.parameters.per_batch(log_beta(a, b) - mean_log(a, b, [a - 1, b - 1]))
    }

    fn mean(&self) -> Tensor {
        let [a, b] = &self.parameters.tensors;
        self.parameters.per_element(a / (a + b))
    }

    fn variance(&self) -> Tensor {
        let [a, b] = &self.parameters.tensors;
        let total = a + b;
        self.parameters.per_element(a / &total * (b / &total) / (total + 1))
    }
}

impl Reparameterized for Beta {
    fn rsample(&self, shape: impl Into<Shape>) -> Tensor {
        let parameters = &self.parameters;
        let [a, b] = &parameters.tensors;
        let shape = parameters.draws(shape.into());
        let share = (log_draws(a, &shape) - log_draws(b, &shape)).sigmoid();
        share.clamp(parameters.tiny(), 1.0 - parameters.epsilon() / 2.0).to_dtype(parameters.dtype)
    }
}

impl KlDivergence for Beta {
    fn kl_divergence(&self, q: &Self) -> Tensor {
        let ([a, b], [q_a, q_b], target) = self.parameters.against(&q.parameters);
        let normalisers = log_beta(&q_a, &q_b) - log_beta(&a, &b);
        target.fit(normalisers + mean_log(&a, &b, [&a - q_a, &b - q_b]))
    }
}
