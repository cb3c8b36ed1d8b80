//! The binomial distribution.

use super::chances::{Form, trial_divergence, weighted};
use super::domain::{COUNT, HALF_LINE, REAL, UNIT};
use super::parameters::{Given, Parameters, Precision, shared_methods};
use super::{Distribution, KlDivergence, counts};
use crate::args::{Arg, arg};
use crate::failure::Outcome;
use crate::random::draw;
use crate::{Operand, Shape, Tensor};

/// The distribution of the number of successes in independent trials, as floats.
///
/// Probabilities are not clamped; see [`Bernoulli`](super::Bernoulli).
#[derive(Clone, Debug)]
pub struct Binomial {
    parameters: Parameters<2>,
    form: Form,
}

impl Binomial {
    /// The distribution of `total_count` trials with these probabilities of a success.
    #[track_caller]
    pub fn from_probs(total_count: impl Operand, probs: impl Operand) -> Self {
        Self::new(arg(total_count), ("probs", arg(probs), UNIT), Form::Probs)
    }

    /// The distribution of `total_count` trials with these logarithms of the odds of a success.
    #[track_caller]
    pub fn from_logits(total_count: impl Operand, logits: impl Operand) -> Self {
        Self::new(arg(total_count), ("logits", arg(logits), REAL), Form::Logits)
    }

    #[track_caller]
    fn new(total_count: Arg, given: Given, form: Form) -> Self {
        let given = [("total_count", total_count, COUNT), given];
        Self { parameters: Parameters::new("Binomial", Precision::Double, given), form }
    }

    /// The number of trials.
    pub fn total_count(&self) -> Tensor {
        self.parameters.get(0)
    }

    /// The probability of a success.
    pub fn probs(&self) -> Tensor {
        self.parameters.per_batch(self.form.probs(&self.parameters.tensors[1]))
    }

    /// The logarithm of the odds of a success.
    pub fn logits(&self) -> Tensor {
        self.parameters.per_batch(self.form.logits(&self.parameters.tensors[1]))
    }

    /// Whether a failure is the rarer outcome, and the rarer one's probability.
    fn rarer(&self) -> (Tensor, Tensor) {
        let [_, given] = &self.parameters.tensors;
        let success = self.form.probs(given);
        let failure = self.form.complement(given);
        let is_failure = failure.lt(&success);
        let p = is_failure.where_cond(failure, success);
        (is_failure, p)
    }

    #[track_caller]
    fn draws(&self, shape: Shape) -> Tensor {
        let shape = self.parameters.draws(shape);
        let (is_failure, p) = self.rarer();
        let trials = self.parameters.tensors[0].detach().expand(shape.dims());
        let p = p.clamp_max(0.5).expand(shape.dims());
        let counts = draw(|stream| stream.binomial(trials.array(), p.array()));
        let counts = Tensor::from_array(self.parameters.in_method("sample", counts));
        is_failure.where_cond(trials - &counts, counts).to_dtype(self.parameters.dtype)
    }
}

impl Distribution for Binomial {
    shared_methods!(parameters);

    fn sample(&self, shape: impl Into<Shape>) -> Tensor {
        self.draws(shape.into())
    }

    fn log_prob(&self, value: impl Operand) -> Tensor {
        let ([trials, given], count, target) = self.parameters.meet("log_prob", arg(value), COUNT);
        // A draw's rounding to the dtype can take it past the number of trials.
        let is_rounded = count.gt(&trials) & count.eq(trials.to_dtype(self.parameters.dtype));
        let count = is_rounded.where_cond(&trials, count);
        let rest = &trials - &count;
        self.parameters.in_method("log_prob", HALF_LINE.check("total_count - value", &rest));
        let [success, failure] = self.form.logs(&given);
        let ways = (trials + 1).lgamma() - (&count + 1).lgamma() - (&rest + 1).lgamma();
        target.fit(ways + weighted(&count, &success) + weighted(&rest, &failure))
    }

    fn entropy(&self) -> Tensor {
        let (_, p) = self.rarer();
        self.parameters.per_batch(counts::entropy(&(&self.parameters.tensors[0] * &p), &p))
    }

    fn mean(&self) -> Tensor {
        let [trials, given] = &self.parameters.tensors;
        self.parameters.per_element(self.form.probs(given) * trials)
    }

    fn variance(&self) -> Tensor {
        let [trials, given] = &self.parameters.tensors;
        self.parameters.per_element(self.form.probs(given) * self.form.complement(given) * trials)
    }
}

/// It is infinite where `p` has more trials than `q`. Fewer have no closed form, and are refused.
impl KlDivergence for Binomial {
    fn kl_divergence(&self, q: &Self) -> Tensor {
        let ([trials, own], [q_trials, other], target) = self.parameters.against(&q.parameters);
        let surplus = &trials - q_trials;
        HALF_LINE.check("p.total_count - q.total_count", &surplus).or_panic_in("kl_divergence");
        let each = trial_divergence(self.form.outcomes(&own), q.form.outcomes(&other));
        target.fit(surplus.gt(0).where_cond(f64::INFINITY, -weighted(&trials, &-each)))
    }
}
