//! The normal distribution.

use super::domain::{FINITE, POSITIVE, REAL, UNIT};
use super::parameters::{Parameters, Precision, shared_methods};
use super::{Distribution, KlDivergence, Reparameterized};
use crate::args::{Arg, arg};
use crate::special::{ndtr, ndtri};
use crate::{Operand, Shape, Tensor};

/// `ln(2π) / 2`
pub(super) const HALF_LN_TAU: f64 = 0.918_938_533_204_672_8;

/// The normal distribution.
#[doc(alias = "Gaussian")]
#[derive(Clone, Debug)]
pub struct Normal {
    pub(super) parameters: Parameters<2>,
}

impl Normal {
    /// The distribution of mean `loc` and standard deviation `scale`, which is above 0.
    #[track_caller]
    pub fn new(loc: impl Operand, scale: impl Operand) -> Self {
        Self::named("Normal", arg(loc), arg(scale))
    }

    #[track_caller]
    pub(super) fn named(family: &'static str, loc: Arg, scale: Arg) -> Self {
        let given = [("loc", loc, FINITE), ("scale", scale, POSITIVE)];
        Self { parameters: Parameters::new(family, Precision::Own, given) }
    }

    /// The mean.
    pub fn loc(&self) -> Tensor {
        self.parameters.get(0)
    }

    /// The standard deviation.
    pub fn scale(&self) -> Tensor {
        self.parameters.get(1)
    }

    /// The probability of a draw up to `value`.
    #[track_caller]
    pub fn cdf(&self, value: impl Operand) -> Tensor {
        let ([loc, scale], x, target) = self.parameters.meet("cdf", arg(value), REAL);
        target.fit(ndtr(&((x - loc) / scale)))
    }

    /// The inverse of [`cdf`](Self::cdf).
    #[track_caller]
    pub fn icdf(&self, value: impl Operand) -> Tensor {
        let ([loc, scale], p, target) = self.parameters.meet("icdf", arg(value), UNIT);
        target.fit(ndtri(&p) * scale + loc)
    }

    /// Draws that are not rounded to a half yet.
    #[track_caller]
    pub(super) fn draws(&self, shape: Shape) -> Tensor {
        let [loc, scale] = &self.parameters.tensors;
        loc.addcmul(&Tensor::randn_with(self.parameters.draws(shape), loc.dtype()), scale, 1)
    }
}

#[track_caller]
pub(super) fn log_density([loc, scale]: [Tensor; 2], x: Tensor) -> Tensor {
    let peak = -HALF_LN_TAU - scale.log();
    let z = (x - loc) / scale;
    peak.addcmul(&z, &z, -0.5)
}

impl Distribution for Normal {
    shared_methods!(parameters, by rsample);

    fn log_prob(&self, value: impl Operand) -> Tensor {
        let (parameters, x, target) = self.parameters.meet("log_prob", arg(value), REAL);
        target.fit(log_density(parameters, x))
    }

    fn entropy(&self) -> Tensor {
        let [_, scale] = &self.parameters.tensors;
        self.parameters.per_batch(scale.log() + (HALF_LN_TAU + 0.5))
    }

    fn mean(&self) -> Tensor {
        self.loc()
    }

    fn variance(&self) -> Tensor {
        let [_, scale] = &self.parameters.tensors;
        self.parameters.per_element(scale.square())
    }

    fn stddev(&self) -> Tensor {
        self.scale()
    }
}

impl Reparameterized for Normal {
    fn rsample(&self, shape: impl Into<Shape>) -> Tensor {
        self.draws(shape.into()).to_dtype(self.parameters.dtype)
    }
}

impl KlDivergence for Normal {
    fn kl_divergence(&self, q: &Self) -> Tensor {
        let ([p_loc, p_scale], [q_loc, q_scale], target) = self.parameters.against(&q.parameters);
        let ratio = p_scale / &q_scale;
        let shift = (p_loc - q_loc) / q_scale;
        target.fit((ratio.square() - 1 + shift.square()) * 0.5 - ratio.log())
    }
}
