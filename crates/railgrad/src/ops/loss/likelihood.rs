//! The negative log-likelihoods of targets under Poisson and normal distributions.

use super::{Reduction, check_target, computed, operands};
use crate::Tensor;
use crate::backend::{Result, ensure, shape};
use crate::failure::Outcome;
use std::f64::consts::TAU;

/// The options of [`Tensor::poisson_nll_loss_with`].
#[derive(Clone, Copy, Debug)]
#[must_use]
#[non_exhaustive]
pub struct PoissonNllOptions {
    log_input: bool,
    full: bool,
    eps: f64,
    reduction: Reduction,
}

impl Default for PoissonNllOptions {
    fn default() -> Self {
        Self { log_input: true, full: false, eps: 1e-8, reduction: Reduction::Mean }
    }
}

impl PoissonNllOptions {
    /// PyTorch's defaults: logarithms of rates, no Stirling term, an `eps` of 1e-8, and the mean.
    pub fn new() -> Self {
        Self::default()
    }

    /// Whether the input holds the logarithms of the rates, or the rates themselves.
    pub fn log_input(self, log_input: bool) -> Self {
        Self { log_input, ..self }
    }

    /// Whether to add Stirling's approximation of `ln(t!)` for each target `t` above 1.
    pub fn full(self, full: bool) -> Self {
        Self { full, ..self }
    }

    /// What is added to a rate before its logarithm is taken.
    pub fn eps(self, eps: f64) -> Self {
        Self { eps, ..self }
    }

    /// How the elements' losses are combined.
    pub fn reduction(self, reduction: Reduction) -> Self {
        Self { reduction, ..self }
    }
}

/// The options of [`Tensor::gaussian_nll_loss_with`].
#[derive(Clone, Copy, Debug)]
#[must_use]
#[non_exhaustive]
pub struct GaussianNllOptions {
    full: bool,
    eps: f64,
    reduction: Reduction,
}

impl Default for GaussianNllOptions {
    fn default() -> Self {
        Self { full: false, eps: 1e-6, reduction: Reduction::Mean }
    }
}

impl GaussianNllOptions {
    /// PyTorch's defaults: no constant term, an `eps` of 1e-6, and the mean.
    pub fn new() -> Self {
        Self::default()
    }

    /// Whether to add the constant `ln(2π) / 2`.
    pub fn full(self, full: bool) -> Self {
        Self { full, ..self }
    }

    /// The least that a variance counts as. A smaller one gets the gradient that this would.
    pub fn eps(self, eps: f64) -> Self {
        Self { eps, ..self }
    }

    /// How the elements' losses are combined.
    pub fn reduction(self, reduction: Reduction) -> Self {
        Self { reduction, ..self }
    }
}

#[track_caller]
fn poisson(x: &Tensor, target: &Tensor, options: PoissonNllOptions) -> Result<Tensor> {
    let ([x, target], dtype) = operands(x, target)?;
    let mut losses = match options.log_input {
        true => x.exp() - x * &target,
        false => &x - (&x + options.eps).log() * &target,
    };
    if options.full {
        // The bound keeps the logarithm of 0 out of the gradient.
        let count = target.clamp_min(1);
        let stirling = (&count + 0.5) * count.log() - count + TAU.ln() / 2.0;
        losses += target.gt(1).where_cond(stirling, 0);
    }
    Ok(options.reduction.apply(losses).to_dtype(dtype))
}

#[track_caller]
fn gaussian(
    x: &Tensor,
    target: &Tensor,
    var: &Tensor,
    options: GaussianNllOptions,
) -> Result<Tensor> {
    check_target(x, target)?;
    let lacks_last = x.dims().split_last().is_some_and(|(_, outer)| outer == var.dims());
    let broadcasts =
        [0, x.rank()].contains(&var.rank()) && shape::broadcasts_to(var.dims(), x.dims());
    ensure!(
        lacks_last || broadcasts,
        Shape,
        "variances of shape {} do not fit an input of shape {}",
        var.shape(),
        x.shape()
    );
    let ([x, target, var], dtype) = computed([x, target, var])?;
    ensure!(!var.lt(0).any().item::<bool>(), Value, "a variance is negative");
    let var = if lacks_last { var.unsqueeze(-1) } else { var };
    let lift = (options.eps - var.detach()).relu();
    let var = var + lift;
    let constant = if options.full { TAU.ln() } else { 0.0 };
    let losses = ((x - target).square() / &var + (var.log() + constant)) * 0.5;
    Ok(options.reduction.apply(losses).to_dtype(dtype))
}

#[cfg_attr(feature = "tracing", crate::trace::ops)]
impl Tensor {
    /// The mean of `exp(x) - t * x` over these logarithms `x` of rates and the counts `t` of `target`,
    /// which broadcasts to them.
    #[doc(alias = "PoissonNLLLoss")]
    #[track_caller]
    pub fn poisson_nll_loss(&self, target: &Tensor) -> Tensor {
        self.poisson_nll_loss_with(target, PoissonNllOptions::new())
    }

    /// As [`poisson_nll_loss`](Self::poisson_nll_loss), with options.
    #[track_caller]
    pub fn poisson_nll_loss_with(&self, target: &Tensor, options: PoissonNllOptions) -> Tensor {
        poisson(self, target, options).or_panic_in("poisson_nll_loss")
    }

    /// The mean of `(ln(var) + (x - t)² / var) / 2` over these means `x` and the `t` of `target`,
    /// which broadcasts to them.
    ///
    /// `var` has this tensor's shape, perhaps with dims of 1 or without the last dim, or is 0-d.
    ///
    /// # Panics
    /// If a variance is negative.
    #[doc(alias = "GaussianNLLLoss")]
    #[track_caller]
    pub fn gaussian_nll_loss(&self, target: &Tensor, var: &Tensor) -> Tensor {
        self.gaussian_nll_loss_with(target, var, GaussianNllOptions::new())
    }

    /// As [`gaussian_nll_loss`](Self::gaussian_nll_loss), with options.
    #[track_caller]
    pub fn gaussian_nll_loss_with(
        &self,
        target: &Tensor,
        var: &Tensor,
        options: GaussianNllOptions,
    ) -> Tensor {
        gaussian(self, target, var, options).or_panic_in("gaussian_nll_loss")
    }
}
