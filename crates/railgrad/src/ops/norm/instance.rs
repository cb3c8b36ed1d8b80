//! Instance normalisation: batch normalisation of each sample by itself.

use super::batch::{BatchStatistics, Over, normalize, normalize_and_track};
use super::{BatchNormOptions, NormOptions};
use crate::Tensor;
use crate::failure::Outcome;

/// The options of [`Tensor::instance_norm_with`]. All tensors in them are floats of shape
/// `[channels]`.
#[derive(Clone, Debug)]
#[must_use]
#[non_exhaustive]
pub struct InstanceNormOptions(BatchNormOptions);

impl Default for InstanceNormOptions {
    fn default() -> Self {
        Self::from_norm(NormOptions::new())
    }
}

impl InstanceNormOptions {
    /// PyTorch's defaults: no tensors, the input's statistics, a momentum of 0.1 and an `eps` of 1e-5.
    pub fn new() -> Self {
        Self::default()
    }

    /// The defaults, but with the weight, the bias and the `eps` of `norm`.
    pub(crate) fn from_norm(norm: NormOptions) -> Self {
        Self(BatchNormOptions::from_norm(norm).training(true))
    }

    /// The running mean and variance. They have no gradient.
    pub fn running(self, mean: &Tensor, var: &Tensor) -> Self {
        Self(self.0.running(mean, var))
    }

    /// What each normalised channel is multiplied by.
    pub fn weight(self, weight: &Tensor) -> Self {
        Self(self.0.weight(weight))
    }

    /// What is added to each channel last.
    pub fn bias(self, bias: &Tensor) -> Self {
        Self(self.0.bias(bias))
    }

    /// Whether to normalise by each sample's own statistics, and move the running ones towards the
    /// means of those. Otherwise the running ones are used.
    pub fn use_input_stats(self, use_input_stats: bool) -> Self {
        Self(self.0.training(use_input_stats))
    }

    /// The share that the input's statistics get in the new running ones.
    pub fn momentum(self, momentum: f64) -> Self {
        Self(self.0.momentum(momentum))
    }

    /// What is added to the variance before its root is taken.
    pub fn eps(self, eps: f64) -> Self {
        Self(self.0.eps(eps))
    }
}

#[cfg_attr(feature = "tracing", crate::trace::ops)]
impl Tensor {
    /// Gives each channel of each sample of floats `[samples, channels, ...]` a mean of 0 and a
    /// variance of 1. A channels-last layout is kept.
    #[track_caller]
    pub fn instance_norm(&self) -> Tensor {
        self.instance_norm_with(InstanceNormOptions::new()).0
    }

    /// As [`instance_norm`](Self::instance_norm), with options. Tensors are values, so the running
    /// mean and variance, if any were given, come back as they are after this batch.
    #[track_caller]
    pub fn instance_norm_with(
        &self,
        options: InstanceNormOptions,
    ) -> (Tensor, Option<(Tensor, Tensor)>) {
        normalize_and_track(Over::Instance, self, options.0)
    }

    /// As [`instance_norm_with`](Self::instance_norm_with), but it gives the input's statistics if
    /// it uses them, and leaves the running ones to the caller.
    #[track_caller]
    pub(crate) fn instance_norm_and_statistics(
        &self,
        options: InstanceNormOptions,
    ) -> (Tensor, Option<BatchStatistics>) {
        crate::trace::span!("instance_norm_with", *self);
        normalize(Over::Instance, self, options.0).or_panic_in("instance_norm")
    }
}
