//! Probability distributions, as in `torch.distributions`.
//!
//! A distribution holds a batch of independent ones, as many as its parameters have elements after
//! broadcasting. A parameter is a tensor or a number, and gradients reach it through every method
//! but [`sample`](Distribution::sample).
//!
//! ```
//! use railgrad::Tensor;
//! use railgrad::distributions::{Distribution, Normal, Reparameterized, kl_divergence};
//!
//! let mean = Tensor::zeros([3]).with_requires_grad();
//! let policy = Normal::new(&mean, 0.5);
//!
//! let actions = policy.rsample([10]);
//! assert_eq!(policy.log_prob(&actions).dims(), [10, 3]);
//!
//! kl_divergence(&policy, &Normal::new(1.0, 1.0)).sum().backward(None);
//! assert_eq!(mean.grad().unwrap().data(), [-1.0; 3]);
//! ```
//!
//! # Checks
//!
//! A parameter outside its domain panics with its name, and so does a value outside the support. No
//! domain holds NaN, and only logits may be infinite. Each check is one pass over the elements.
//!
//! # Dtypes
//!
//! Results have the dtype that the parameters promote to, and `f32` if those are numbers or
//! integers. Halves are computed in `f32`. The families that use the gamma function are computed in
//! `f64`, since their terms cancel at large parameters.
//!
//! Samples come from the thread's [`Generator`](crate::Generator).

mod bernoulli;
mod beta;
mod binomial;
mod categorical;
mod chances;
mod counts;
mod dirichlet;
mod domain;
mod exponential;
mod gamma;
mod independent;
mod laplace;
mod log_normal;
#[cfg(feature = "linalg")]
mod multivariate_normal;
mod normal;
mod parameters;
mod poisson;
mod student_t;
mod uniform;

pub use bernoulli::Bernoulli;
pub use beta::Beta;
pub use binomial::Binomial;
pub use categorical::Categorical;
pub use dirichlet::Dirichlet;
pub use exponential::Exponential;
pub use gamma::Gamma;
pub use independent::Independent;
pub use laplace::Laplace;
pub use log_normal::LogNormal;
#[cfg(feature = "linalg")]
pub use multivariate_normal::MultivariateNormal;
pub use normal::Normal;
pub use poisson::Poisson;
pub use student_t::StudentT;
pub use uniform::Uniform;

use crate::{Operand, Shape, Tensor};

/// A batch of distributions of one family.
pub trait Distribution {
    /// How the independent distributions are arranged.
    fn batch_shape(&self) -> &Shape;

    /// The shape of one draw from one of them, which is empty for a number.
    fn event_shape(&self) -> &Shape;

    /// Untracked draws, whose dims are `shape`, the batch's and the event's. `[]` gives one for each
    /// distribution of the batch.
    #[doc(alias = "sample_n")]
    #[track_caller]
    fn sample(&self, shape: impl Into<Shape>) -> Tensor;

    /// The logarithm of the density or the probability of each event in `value`. The dims before the
    /// event's broadcast with the batch.
    ///
    /// # Panics
    /// If they do not, or a value is outside the support.
    #[track_caller]
    fn log_prob(&self, value: impl Operand) -> Tensor;

    /// The entropy of each distribution, in nats.
    #[track_caller]
    fn entropy(&self) -> Tensor;

    /// The mean of each element of a draw.
    #[track_caller]
    fn mean(&self) -> Tensor;

    /// The variance of each element of a draw.
    #[track_caller]
    fn variance(&self) -> Tensor;

    /// The standard deviation of each element of a draw.
    #[track_caller]
    fn stddev(&self) -> Tensor {
        self.variance().sqrt()
    }
}

/// A distribution whose draws are differentiable functions of its parameters.
#[doc(alias = "has_rsample")]
pub trait Reparameterized: Distribution {
    /// The draws of [`sample`](Distribution::sample), with gradients.
    #[track_caller]
    fn rsample(&self, shape: impl Into<Shape>) -> Tensor;
}

/// A distribution whose divergence from a `Q` has a closed form. Implement it for pairs of your own.
#[doc(alias = "register_kl")]
pub trait KlDivergence<Q = Self> {
    /// As the function [`kl_divergence`], with `self` for `p`.
    #[track_caller]
    fn kl_divergence(&self, q: &Q) -> Tensor;
}

/// The Kullback-Leibler divergence `KL(p ‖ q)` of each pair of distributions, in nats. It is infinite
/// where `q` rules out what `p` allows.
///
/// # Panics
/// If the batches do not broadcast, or the events differ in shape.
#[track_caller]
pub fn kl_divergence<P: KlDivergence<Q>, Q>(p: &P, q: &Q) -> Tensor {
    p.kl_divergence(q)
}
