//! Probabilities beside their logarithms, in forms where an impossible outcome spoils no gradient.

use crate::Tensor;

/// The logarithm of probabilities, whose gradient at 0 is 0.
pub(super) fn log_of(p: &Tensor) -> Tensor {
    let is_zero = p.eq(0);
    is_zero.where_cond(f64::NEG_INFINITY, is_zero.where_cond(1, p).log())
}

/// `weight * log`, and 0 where a zero weight meets minus infinity.
pub(super) fn weighted(weight: &Tensor, log: &Tensor) -> Tensor {
    let is_impossible = log.isneginf();
    let product = weight * is_impossible.where_cond(0, log);
    (is_impossible & weight.ne(0)).where_cond(f64::NEG_INFINITY, product)
}

/// The probability of an outcome, or its mean count, with its logarithm.
pub(super) struct Chance {
    pub p: Tensor,
    pub log: Tensor,
}

impl Chance {
    pub fn of(p: Tensor) -> Self {
        Self { log: log_of(&p), p }
    }

    pub fn from_log(log: Tensor) -> Self {
        Self { p: log.exp(), log }
    }

    /// `p log(p)`: the outcome's term of minus the entropy.
    pub fn times_log(&self) -> Tensor {
        self.log.isneginf().where_cond(0, &self.log) * &self.p
    }

    /// `p log(p / q)`: the outcome's term of a divergence. It is infinite if only `q` is 0, even
    /// where `p` has underflowed.
    pub fn divergence(&self, q: &Self) -> Tensor {
        let [own_is_zero, other_is_zero] = [self, q].map(|chance| chance.log.isneginf());
        let gap = (&own_is_zero | &other_is_zero).where_cond(0, &self.log - &q.log);
        (other_is_zero & !own_is_zero).where_cond(f64::INFINITY, gap * &self.p)
    }
}

/// How the probability of a success was given. Each form has digits that the other would lose.
#[derive(Clone, Copy, Debug)]
pub(super) enum Form {
    Probs,
    Logits,
}

impl Form {
    /// The probability of a success.
    pub fn probs(self, given: &Tensor) -> Tensor {
        match self {
            Self::Probs => given.clone(),
            Self::Logits => given.sigmoid(),
        }
    }

    /// The logarithm of the odds of a success.
    pub fn logits(self, given: &Tensor) -> Tensor {
        match self {
            Self::Probs => given.logit(),
            Self::Logits => given.clone(),
        }
    }

    /// The probability of a failure.
    pub fn complement(self, given: &Tensor) -> Tensor {
        match self {
            Self::Probs => 1 - given,
            Self::Logits => (-given).sigmoid(),
        }
    }

    /// The logarithms of the probabilities of a success and of a failure.
    pub fn logs(self, given: &Tensor) -> [Tensor; 2] {
        match self {
            Self::Probs => {
                let is_sure = given.eq(1);
                let log = is_sure.where_cond(0, -given).log1p();
                [log_of(given), is_sure.where_cond(f64::NEG_INFINITY, log)]
            }
            Self::Logits => [given.logsigmoid(), (-given).logsigmoid()],
        }
    }

    /// A success and a failure.
    pub fn outcomes(self, given: &Tensor) -> [Chance; 2] {
        let [success, failure] = self.logs(given);
        [
            Chance { p: self.probs(given), log: success },
            Chance { p: self.complement(given), log: failure },
        ]
    }
}

/// The divergence of one trial from another.
pub(super) fn trial_divergence(p: [Chance; 2], q: [Chance; 2]) -> Tensor {
    p[0].divergence(&q[0]) + p[1].divergence(&q[1])
}
