//! Student's t-distribution.

use super::domain::{FINITE, POSITIVE, REAL};
use super::gamma::log_draws;
use super::normal::HALF_LN_TAU;
use super::parameters::{Parameters, Precision, shared_methods};
use super::{Distribution, Reparameterized};
use crate::args::arg;
use crate::{DType, Operand, Shape, Tensor};

/// From this many degrees of freedom on, an expansion replaces differences that would cancel.
const EXPANSION_FROM: f64 = 1000.0;

/// Student's t-distribution, moved and scaled.
///
/// A draw is a normal one over the root of a [`Gamma`](super::Gamma) draw, and has that one's
/// gradients. One that would overflow is the dtype's largest number.
#[derive(Clone, Debug)]
pub struct StudentT {
    parameters: Parameters<3>,
}

impl StudentT {
    /// The distribution with `df` degrees of freedom around `loc`. `df` and `scale` are above 0.
    #[track_caller]
    pub fn new(df: impl Operand, loc: impl Operand, scale: impl Operand) -> Self {
        let given =
            [("df", arg(df), POSITIVE), ("loc", arg(loc), FINITE), ("scale", arg(scale), POSITIVE)];
        Self { parameters: Parameters::new("StudentT", Precision::Double, given) }
    }

    /// The degrees of freedom.
    pub fn df(&self) -> Tensor {
        self.parameters.get(0)
    }

    /// The centre.
    pub fn loc(&self) -> Tensor {
        self.parameters.get(1)
    }

    /// What a standard draw is multiplied by.
    pub fn scale(&self) -> Tensor {
        self.parameters.get(2)
    }
}

/// The logarithm of the standard density at 0.
fn log_peak(df: &Tensor) -> Tensor {
    let half = df * 0.5;
    let exact = (&half + 0.5).lgamma() - half.lgamma() - half.log() * 0.5;
    let inverse = df.clamp_min(1).reciprocal();
    let expansion = (inverse.square() / 24 - 0.25) * inverse;
    df.lt(EXPANSION_FROM).where_cond(exact, expansion) - HALF_LN_TAU
}

/// `digamma((df + 1) / 2) - digamma(df / 2)`: the mean of `log1p(z² / df)`.
fn mean_log(df: &Tensor) -> Tensor {
    let half = df * 0.5;
    let exact = (&half + 0.5).digamma() - half.digamma();
    let inverse = df.clamp_min(1).reciprocal();
    let expansion = ((0.5 - inverse.square() * 0.25) * &inverse + 1) * inverse;
    df.lt(EXPANSION_FROM).where_cond(exact, expansion)
}

impl Distribution for StudentT {
    shared_methods!(parameters, by rsample);

    fn log_prob(&self, value: impl Operand) -> Tensor {
        let ([df, loc, scale], x, target) = self.parameters.meet("log_prob", arg(value), REAL);
        let fall = (((x - loc) / &scale).square() / &df).log1p();
        target.fit((log_peak(&df) - scale.log()).addcmul(&(df + 1), &fall, -0.5))
    }

    fn entropy(&self) -> Tensor {
        let [df, _, scale] = &self.parameters.tensors;
        self.parameters.per_batch((df + 1) * 0.5 * mean_log(df) - log_peak(df) + scale.log())
    }

    /// NaN up to one degree of freedom.
    fn mean(&self) -> Tensor {
        let [df, loc, _] = &self.parameters.tensors;
        self.parameters.per_element(df.gt(1).where_cond(loc, f64::NAN))
    }

    /// NaN up to one degree of freedom, and infinite up to two.
    fn variance(&self) -> Tensor {
        let [df, _, scale] = &self.parameters.tensors;
        let is_finite = df.gt(2);
        let finite = scale.square() * df / is_finite.where_cond(df - 2, 1);
        let otherwise = df.gt(1).where_cond(f64::INFINITY, f64::NAN);
        self.parameters.per_element(is_finite.where_cond(finite, otherwise))
    }
}

impl Reparameterized for StudentT {
    fn rsample(&self, shape: impl Into<Shape>) -> Tensor {
        // The exponential of more than this is too large for any dtype, and must stay finite.
        const LARGEST_LOG: f64 = 700.0;
        let [df, loc, scale] = &self.parameters.tensors;
        let shape = self.parameters.draws(shape.into());
        let half = df * 0.5;
        let spread = ((half.log() - log_draws(&half, &shape)) * 0.5).clamp_max(LARGEST_LOG).exp();
        let draws = loc.addcmul(&(Tensor::randn_with(shape, DType::F64) * spread), scale, 1);
        draws.to_dtype(self.parameters.dtype).nan_to_num()
    }
}
