//! Batch normalisation, and its running statistics.

use super::{NormOptions, by_channels, check_each, standardize};
use crate::Tensor;
use crate::autograd::is_grad_enabled;
use crate::backend::norm::Span;
use crate::backend::{DType, Result, ensure};
use crate::failure::Outcome;

/// The options of [`Tensor::batch_norm_with`]. All tensors in them are floats of shape `[channels]`.
#[derive(Clone, Debug)]
#[must_use]
#[non_exhaustive]
pub struct BatchNormOptions {
    norm: NormOptions,
    running: Option<[Tensor; 2]>,
    training: bool,
    momentum: f64,
}

impl Default for BatchNormOptions {
    fn default() -> Self {
        Self { norm: NormOptions::new(), running: None, training: false, momentum: 0.1 }
    }
}

impl BatchNormOptions {
    /// PyTorch's defaults: no tensors, not training, a momentum of 0.1 and an `eps` of 1e-5.
    pub fn new() -> Self {
        Self::default()
    }

    /// The defaults, but with the weight, the bias and the `eps` of `norm`.
    pub(crate) fn from_norm(norm: NormOptions) -> Self {
        Self { norm, ..Self::new() }
    }

    /// The running mean and variance. They have no gradient.
    pub fn running(self, mean: &Tensor, var: &Tensor) -> Self {
        Self { running: Some([mean.clone(), var.clone()]), ..self }
    }

    /// What each normalised channel is multiplied by.
    pub fn weight(self, weight: &Tensor) -> Self {
        Self { norm: self.norm.weight(weight), ..self }
    }

    /// What is added to each channel last.
    pub fn bias(self, bias: &Tensor) -> Self {
        Self { norm: self.norm.bias(bias), ..self }
    }

    /// Whether to normalise by the batch's own statistics, and move the running ones towards them.
    pub fn training(self, training: bool) -> Self {
        Self { training, ..self }
    }

    /// The share that the batch's statistics get in the new running ones.
    pub fn momentum(self, momentum: f64) -> Self {
        Self { momentum, ..self }
    }

    /// What is added to the variance before its root is taken.
    pub fn eps(self, eps: f64) -> Self {
        Self { norm: self.norm.eps(eps), ..self }
    }
}

/// The values of a channel that share a mean and a variance.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Over {
    Batch,
    Instance,
}

impl Over {
    fn name(self) -> &'static str {
        match self {
            Self::Batch => "batch_norm",
            Self::Instance => "instance_norm",
        }
    }
}

/// The mean and the variance of each channel of one batch, or the means of those of its instances.
pub(crate) struct BatchStatistics {
    /// `[channels, 2]` of `f64`.
    moments: Tensor,
    /// The values behind each variance.
    count: usize,
}

impl BatchStatistics {
    /// The `running` mean and variance, moved towards this batch's.
    pub fn blend_into(self, running: [&Tensor; 2], momentum: f64) -> [Tensor; 2] {
        // The running variance is the unbiased one.
        let shares = [1.0, self.count as f64 / (self.count - 1) as f64];
        std::array::from_fn(|column| {
            let old = running[column];
            let batch = self.moments.select(1, column) * (shares[column] * momentum);
            (old.to_dtype(DType::F64) * (1.0 - momentum) + batch).to_dtype(old.dtype())
        })
    }
}

#[track_caller]
pub(super) fn normalize(
    over: Over,
    x: &Tensor,
    options: BatchNormOptions,
) -> Result<(Tensor, Option<BatchStatistics>)> {
    let BatchNormOptions { norm: options, running, training, .. } = options;
    // PyTorch takes an empty vector too.
    let dims = if x.dims() == [0] { [0; 3] } else { by_channels(x)? };
    let channels = dims[1];
    let (span, count) = match over {
        Over::Batch => (Span::Batch, dims[0] * dims[2]),
        Over::Instance => (Span::Groups(channels.max(1)), dims[2]),
    };
    let norm = options.norm(x, dims, if training { span } else { Span::Given }, &[channels])?;
    if let Some([mean, var]) = &running {
        check_each(x, ["running mean", "running variance"], [Some(mean), Some(var)], &[channels])?;
        let is_tracked = is_grad_enabled() && (mean.requires_grad() || var.requires_grad());
        ensure!(!is_tracked, Autograd, "running statistics have no gradient; `detach` them");
    }
    ensure!(
        training || running.is_some(),
        Value,
        "needs running statistics, unless it is training"
    );
    let shape = x.shape();
    ensure!(
        !training || count != 1,
        Shape,
        "cannot train on one value a channel, in shape {shape}"
    );

    let given = running.filter(|_| !training);
    let given = given.map(|running| Tensor::stack(&running, 1).to_dtype(DType::F64).contiguous());
    let (output, moments) = standardize(over.name(), norm, x, options.affine(), given.as_ref())?;
    if !training || x.numel() == 0 {
        return Ok((output, None));
    }
    let moments = match over {
        Over::Batch => moments,
        Over::Instance => moments.reshape([dims[0], channels, 2]).mean_dims(0, false),
    };
    Ok((output, Some(BatchStatistics { moments, count })))
}

/// The result, and the running mean and variance of `options` as they are afterwards.
#[track_caller]
pub(super) fn normalize_and_track(
    over: Over,
    x: &Tensor,
    options: BatchNormOptions,
) -> (Tensor, Option<(Tensor, Tensor)>) {
    let running = options.running.clone();
    let momentum = options.momentum;
    let (output, batch) = normalize(over, x, options).or_panic_in(over.name());
    let moved = |running: [Tensor; 2]| match batch {
        Some(batch) => batch.blend_into(running.each_ref(), momentum),
        None => running,
    };
    (output, running.map(moved).map(Into::into))
}

#[cfg_attr(feature = "tracing", crate::trace::ops)]
impl Tensor {
    /// Normalises each channel of floats `[samples, channels, ...]` by the given mean and variance.
    /// A channels-last layout is kept.
    #[track_caller]
    pub fn batch_norm(&self, running_mean: &Tensor, running_var: &Tensor) -> Tensor {
        self.batch_norm_with(BatchNormOptions::new().running(running_mean, running_var)).0
    }

    /// As [`batch_norm`](Self::batch_norm), with options. Tensors are values, so the running mean
    /// and variance, if any were given, come back as they are after this batch.
    ///
    /// ```
    /// # use railgrad::{Tensor, nn::BatchNormOptions};
    /// let options = BatchNormOptions::new().running(&Tensor::zeros([1]), &Tensor::ones([1]));
    /// let batch = Tensor::from([[1.0], [3.0]]);
    /// let (y, running) = batch.batch_norm_with(options.training(true).momentum(0.5).eps(0.0));
    /// let (mean, var) = running.unwrap();
    /// assert_eq!((y.data(), mean.value(), var.value()), (&[-1.0, 1.0][..], 1.0, 1.5));
    /// ```
    #[track_caller]
    pub fn batch_norm_with(&self, options: BatchNormOptions) -> (Tensor, Option<(Tensor, Tensor)>) {
        normalize_and_track(Over::Batch, self, options)
    }

    /// As [`batch_norm_with`](Self::batch_norm_with), but it gives the statistics of a batch that it
    /// trains on, and leaves the running ones to the caller.
    #[track_caller]
    pub(crate) fn batch_norm_and_statistics(
        &self,
        options: BatchNormOptions,
    ) -> (Tensor, Option<BatchStatistics>) {
        crate::trace::span!("batch_norm_with", *self);
        normalize(Over::Batch, self, options).or_panic_in("batch_norm")
    }
}
