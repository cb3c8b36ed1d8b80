//! The Laplace distribution.

use super::domain::{FINITE, POSITIVE, REAL, UNIT};
use super::parameters::{Parameters, Precision, shared_methods};
use super::{Distribution, KlDivergence, Reparameterized};
use crate::args::arg;
use crate::{DType, Operand, Shape, Tensor};
use std::f64::consts::LN_2;

/// The Laplace distribution: an exponential one on each side of a centre.
#[derive(Clone, Debug)]
pub struct Laplace {
    parameters: Parameters<2>,
}

impl Laplace {
    /// The distribution around `loc`, whose mean distance from there is `scale`, which is above 0.
    #[track_caller]
    pub fn new(loc: impl Operand, scale: impl Operand) -> Self {
        let given = [("loc", arg(loc), FINITE), ("scale", arg(scale), POSITIVE)];
        Self { parameters: Parameters::new("Laplace", Precision::Own, given) }
    }

    /// The centre.
    pub fn loc(&self) -> Tensor {
        self.parameters.get(0)
    }

    /// The mean distance from the centre.
    pub fn scale(&self) -> Tensor {
        self.parameters.get(1)
    }

    /// The probability of a draw up to `value`.
    #[track_caller]
    pub fn cdf(&self, value: impl Operand) -> Tensor {
        let ([loc, scale], x, target) = self.parameters.meet("cdf", arg(value), REAL);
        let z = (x - loc) / scale;
        // Unlike `abs`, this has a slope at the centre.
        let is_below = z.lt(0);
        let tail = is_below.where_cond(&z, -&z).exp() * 0.5;
        target.fit(is_below.where_cond(&tail, 1 - &tail))
    }

    /// The inverse of [`cdf`](Self::cdf).
    #[track_caller]
    pub fn icdf(&self, value: impl Operand) -> Tensor {
        let ([loc, scale], p, target) = self.parameters.meet("icdf", arg(value), UNIT);
        target.fit(standard_quantile(p) * scale + loc)
    }
}

fn standard_quantile(p: Tensor) -> Tensor {
    let is_below = p.lt(0.5);
    let log = (is_below.where_cond(&p, 1 - &p) * 2).log();
    is_below.where_cond(&log, -&log)
}

impl Distribution for Laplace {
    shared_methods!(parameters, by rsample);

    fn log_prob(&self, value: impl Operand) -> Tensor {
        let ([loc, scale], x, target) = self.parameters.meet("log_prob", arg(value), REAL);
        target.fit((-LN_2 - scale.log()).addcdiv(&(x - loc).abs(), &scale, -1))
    }

    fn entropy(&self) -> Tensor {
        let [_, scale] = &self.parameters.tensors;
        self.parameters.per_batch(scale.log() + (1.0 + LN_2))
    }

    fn mean(&self) -> Tensor {
        self.loc()
    }

    fn variance(&self) -> Tensor {
        let [_, scale] = &self.parameters.tensors;
        self.parameters.per_element(scale.square() * 2)
    }
}

impl Reparameterized for Laplace {
    fn rsample(&self, shape: impl Into<Shape>) -> Tensor {
        let [loc, scale] = &self.parameters.tensors;
        let unit = Tensor::rand_with(self.parameters.draws(shape.into()), DType::F64);
        // Half a step of the grid puts it evenly inside (-1, 1), and keeps it from 0.
        let signed = unit * 2 - (1.0 - f64::EPSILON / 2.0);
        let signed = signed.to_dtype(loc.dtype());
        loc.addcmul(&signed.abs().log().copysign(&signed), scale, 1).to_dtype(self.parameters.dtype)
    }
}

impl KlDivergence for Laplace {
    fn kl_divergence(&self, q: &Self) -> Tensor {
        let ([p_loc, p_scale], [q_loc, q_scale], target) = self.parameters.against(&q.parameters);
        let distance = (p_loc - q_loc).abs();
        let ratio = &p_scale / &q_scale;
        let overlap = (-&distance / p_scale).exp();
        target.fit(overlap * &ratio - 1 + distance / q_scale - ratio.log())
    }
}
