//! Covariance and correlation matrices.

use crate::Tensor;
use crate::autograd::full_precision;
use crate::backend::dtype::{computing, floating};
use crate::backend::{DType, Result, ensure};
use crate::failure::Outcome;
use crate::ops::floats::check_floats;
use crate::ops::shape::view::reshape;

/// The options of [`Tensor::cov_with`].
#[derive(Clone, Debug)]
#[must_use]
#[non_exhaustive]
pub struct CovOptions {
    correction: f64,
    fweights: Option<Tensor>,
    aweights: Option<Tensor>,
}

impl Default for CovOptions {
    fn default() -> Self {
        Self { correction: 1.0, fweights: None, aweights: None }
    }
}

impl CovOptions {
    /// PyTorch's defaults: a correction of 1, and no weights.
    pub fn new() -> Self {
        Self::default()
    }

    /// What is taken from the number of observations before dividing by it.
    pub fn correction(self, correction: impl Into<f64>) -> Self {
        Self { correction: correction.into(), ..self }
    }

    /// A vector of integers: how often each observation was made.
    pub fn fweights(self, fweights: &Tensor) -> Self {
        Self { fweights: Some(fweights.clone()), ..self }
    }

    /// A vector of floats: how much each observation counts, relative to the others.
    pub fn aweights(self, aweights: &Tensor) -> Self {
        Self { aweights: Some(aweights.clone()), ..self }
    }
}

/// One weight for each of `count` observations, in `dtype`.
#[track_caller]
fn checked_weights(weights: &Tensor, count: usize, dtype: DType) -> Result<Tensor> {
    let shape = weights.shape();
    ensure!(
        weights.rank() <= 1 && weights.numel() == count,
        Shape,
        "weights of shape {shape} do not fit {count} observations"
    );
    let weights = weights.to_dtype(dtype).flatten();
    ensure!(weights.ge(0).all().item(), Value, "a weight is negative or NaN");
    Ok(weights)
}

/// The covariance matrix, in the type that `x` computes in as floats.
#[track_caller]
fn covariance(x: &Tensor, options: &CovOptions) -> Result<Tensor> {
    ensure!(x.rank() <= 2, Shape, "needs at most two dims, but the shape is {}", x.shape());
    ensure!(x.dtype() != DType::Bool, DType, "bools have no covariance; cast them with `to_dtype`");
    let dtype = computing(floating(x.dtype()))?;
    let rows = if x.rank() == 2 { x.clone() } else { reshape("cov", x, &[1, x.numel()])? };
    let rows = rows.to_dtype(dtype);
    let count = rows.dims()[1];
    // Under `autocast`, a variance would keep only three digits.
    let _precision = full_precision();

    let mut weights = None;
    if let Some(fweights) = &options.fweights {
        let given = fweights.dtype();
        ensure!(given.is_integer(), DType, "the fweights must be integers, but are {given}");
        weights = Some(checked_weights(fweights, count, dtype)?);
    }
    let mut aweights = None;
    if let Some(given) = &options.aweights {
        check_floats([given])?;
        let given = checked_weights(given, count, dtype)?;
        weights =
            Some(if let Some(fweights) = weights { fweights * &given } else { given.clone() });
        aweights = Some(given);
    }
    let Some(weights) = weights else {
        let deviations = &rows - rows.mean_dims(1, true);
        let divisor = (count as f64 - options.correction).max(0.0);
        return Ok(deviations.try_matmul(&deviations.t())? / divisor);
    };

    let total = weights.sum();
    ensure!(total.item::<f64>() > 0.0, Value, "the weights sum to 0");
    let deviations = &rows - (&rows * (&weights / &total)).sum_dims(1, true);
    let divisor = match aweights {
        Some(aweights) => &total - (&weights * aweights).sum() / &total * options.correction,
        None => total - options.correction,
    };
    Ok(deviations.try_matmul(&(&deviations * weights).t())? / divisor.clamp_min(0))
}

#[cfg_attr(feature = "tracing", crate::trace::ops)]
impl Tensor {
    /// The unbiased covariance of each pair of rows, whose columns are the observations. A single
    /// row gives its variance, 0-d. Integers give `f32`.
    ///
    /// ```
    /// # use railgrad::Tensor;
    /// assert_eq!(Tensor::from([[0.0, 1.0, 2.0], [2.0, 1.0, 0.0]]).cov().data(), [1.0, -1.0, -1.0, 1.0]);
    /// ```
    #[track_caller]
    pub fn cov(&self) -> Tensor {
        self.cov_with(CovOptions::new())
    }

    /// [`cov`](Self::cov) with another correction, or with weights, which are not negative.
    #[track_caller]
    pub fn cov_with(&self, options: CovOptions) -> Tensor {
        covariance(self, &options).or_panic_in("cov").squeeze().to_dtype(floating(self.dtype()))
    }

    /// Pearson's correlation of each pair of rows, from -1 to 1; see [`cov`](Self::cov). That of a
    /// constant row is NaN.
    #[track_caller]
    pub fn corrcoef(&self) -> Tensor {
        let matrix = covariance(self, &CovOptions::new()).or_panic_in("corrcoef");
        let spreads = matrix.diagonal(0, 0, 1).sqrt();
        let correlations = (matrix / spreads.unsqueeze(1) / spreads).clamp(-1, 1);
        correlations.squeeze().to_dtype(floating(self.dtype()))
    }
}
