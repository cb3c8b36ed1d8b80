//! The Bernoulli distribution.

use super::chances::{Form, trial_divergence, weighted};
use super::domain::{BINARY, REAL, UNIT};
use super::parameters::{Given, Parameters, Precision, shared_methods};
use super::{Distribution, KlDivergence};
use crate::args::arg;
use crate::{Operand, Shape, Tensor};

/// The distribution of one trial, which gives 1 for a success and else 0, as floats.
///
/// Probabilities are not clamped as PyTorch's are, so an impossible value has the `log_prob` minus
/// infinity. Give logits where a sigmoid could round to 0 or 1.
#[derive(Clone, Debug)]
pub struct Bernoulli {
    parameters: Parameters<1>,
    form: Form,
}

impl Bernoulli {
    /// The distribution with these probabilities of a 1.
    #[track_caller]
    pub fn from_probs(probs: impl Operand) -> Self {
        Self::new(("probs", arg(probs), UNIT), Form::Probs)
    }

    /// The distribution with these logarithms of the odds of a 1.
    #[track_caller]
    pub fn from_logits(logits: impl Operand) -> Self {
        Self::new(("logits", arg(logits), REAL), Form::Logits)
    }

    #[track_caller]
    fn new(given: Given, form: Form) -> Self {
        Self { parameters: Parameters::new("Bernoulli", Precision::Own, [given]), form }
    }

    /// The probability of a 1.
    pub fn probs(&self) -> Tensor {
        self.parameters.per_batch(self.form.probs(self.given()))
    }

    /// The logarithm of the odds of a 1.
    pub fn logits(&self) -> Tensor {
        self.parameters.per_batch(self.form.logits(self.given()))
    }

    fn given(&self) -> &Tensor {
        &self.parameters.tensors[0]
    }
}

impl Distribution for Bernoulli {
    shared_methods!(parameters);

    fn sample(&self, shape: impl Into<Shape>) -> Tensor {
        let probs = self.form.probs(&self.given().detach());
        let shape = self.parameters.draws(shape.into());
        probs.expand(shape.dims()).bernoulli().to_dtype(self.parameters.dtype)
    }

    fn log_prob(&self, value: impl Operand) -> Tensor {
        let ([given], x, target) = self.parameters.meet("log_prob", arg(value), BINARY);
        if let (Form::Logits, false) = (self.form, x.requires_grad()) {
            return target.fit((given * (x * 2 - 1)).logsigmoid());
        }
        let [success, failure] = self.form.logs(&given);
        target.fit(weighted(&x, &success) + weighted(&(1 - x), &failure))
    }

    fn entropy(&self) -> Tensor {
        let [success, failure] = self.form.outcomes(self.given());
        self.parameters.per_batch(-(success.times_log() + failure.times_log()))
    }

    fn mean(&self) -> Tensor {
        self.probs()
    }

    fn variance(&self) -> Tensor {
        let given = self.given();
        self.parameters.per_element(self.form.probs(given) * self.form.complement(given))
    }
}

/// As in PyTorch, neither batch may be broadcast, unless it is a single distribution.
impl KlDivergence for Bernoulli {
    fn kl_divergence(&self, q: &Self) -> Tensor {
        let ([own], [other], target) = self.parameters.against(&q.parameters);
        let [p_shape, q_shape] = [self.batch_shape(), q.batch_shape()];
        assert!(
            target.shape.starts_with(p_shape) && target.shape.starts_with(q_shape),
            "kl_divergence: Bernoulli batches of shapes {p_shape} and {q_shape} differ; `expand` one"
        );
        target.fit(trial_divergence(self.form.outcomes(&own), q.form.outcomes(&other)))
    }
}
