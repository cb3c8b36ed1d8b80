//! The log-normal distribution.

use super::domain::{POSITIVE, UNIT};
use super::normal::{HALF_LN_TAU, log_density};
use super::parameters::shared_methods;
use super::{Distribution, KlDivergence, Normal, Reparameterized};
use crate::args::arg;
use crate::special::{ndtr, ndtri};
use crate::{Operand, Shape, Tensor};

/// The distribution of the exponential of a normal draw.
#[derive(Clone, Debug)]
pub struct LogNormal {
    log: Normal,
}

impl LogNormal {
    /// The distribution whose logarithm has the mean `loc` and the standard deviation `scale`.
    #[track_caller]
    pub fn new(loc: impl Operand, scale: impl Operand) -> Self {
        Self { log: Normal::named("LogNormal", arg(loc), arg(scale)) }
    }

    /// The mean of the logarithm.
    pub fn loc(&self) -> Tensor {
        self.log.loc()
    }

    /// The standard deviation of the logarithm.
    pub fn scale(&self) -> Tensor {
        self.log.scale()
    }

    /// The probability of a draw up to `value`.
    #[track_caller]
    pub fn cdf(&self, value: impl Operand) -> Tensor {
        let ([loc, scale], x, target) = self.log.parameters.meet("cdf", arg(value), POSITIVE);
        target.fit(ndtr(&((x.log() - loc) / scale)))
    }

    /// The inverse of [`cdf`](Self::cdf).
    #[track_caller]
    pub fn icdf(&self, value: impl Operand) -> Tensor {
        let ([loc, scale], p, target) = self.log.parameters.meet("icdf", arg(value), UNIT);
        target.fit((ndtri(&p) * scale + loc).exp())
    }
}

impl Distribution for LogNormal {
    shared_methods!(log.parameters, by rsample);

    fn log_prob(&self, value: impl Operand) -> Tensor {
        let (parameters, x, target) = self.log.parameters.meet("log_prob", arg(value), POSITIVE);
        let log = x.log();
        target.fit(log_density(parameters, log.clone()) - log)
    }

    fn entropy(&self) -> Tensor {
        let [loc, scale] = &self.log.parameters.tensors;
        self.log.parameters.per_batch(scale.log() + (HALF_LN_TAU + 0.5) + loc)
    }

    fn mean(&self) -> Tensor {
        let [loc, scale] = &self.log.parameters.tensors;
        self.log.parameters.per_element(loc.addcmul(scale, scale, 0.5).exp())
    }

    fn variance(&self) -> Tensor {
        let [loc, scale] = &self.log.parameters.tensors;
        let square = scale.square();
        self.log.parameters.per_element(((loc + &square) * 2).exp() * -(-square).expm1())
    }
}

impl Reparameterized for LogNormal {
    fn rsample(&self, shape: impl Into<Shape>) -> Tensor {
        let parameters = &self.log.parameters;
        self.log.draws(shape.into()).exp().clamp_min(parameters.tiny()).to_dtype(parameters.dtype)
    }
}

impl KlDivergence for LogNormal {
    fn kl_divergence(&self, q: &Self) -> Tensor {
        self.log.kl_divergence(&q.log)
    }
}
