//! Local response normalisation, across neighbouring channels.

use super::by_channels;
use crate::Tensor;
use crate::backend::resample::Sampling;
use crate::backend::{Result, ensure};
use crate::failure::Outcome;
use crate::ops::floats::check_floats;
use crate::ops::image::resize::resample;
use crate::ops::widen::widened;

const NAME: &str = "local_response_norm";

/// The options of [`Tensor::local_response_norm_with`], which divides by `(k + alpha * mean)^beta`.
#[derive(Clone, Copy, Debug)]
#[must_use]
#[non_exhaustive]
pub struct LocalResponseOptions {
    alpha: f64,
    beta: f64,
    k: f64,
}

impl Default for LocalResponseOptions {
    fn default() -> Self {
        Self { alpha: 1e-4, beta: 0.75, k: 1.0 }
    }
}

impl LocalResponseOptions {
    /// PyTorch's defaults: an `alpha` of 1e-4, a `beta` of 0.75 and a `k` of 1.
    pub fn new() -> Self {
        Self::default()
    }

    /// What the mean square is multiplied by.
    pub fn alpha(self, alpha: f64) -> Self {
        Self { alpha, ..self }
    }

    /// The exponent.
    pub fn beta(self, beta: f64) -> Self {
        Self { beta, ..self }
    }

    /// What is added before the power is taken.
    pub fn k(self, k: f64) -> Self {
        Self { k, ..self }
    }
}

#[track_caller]
fn local_response_norm(x: &Tensor, size: usize, options: LocalResponseOptions) -> Result<Tensor> {
    check_floats([x])?;
    let shape = x.shape();
    ensure!(x.rank() >= 3, Shape, "needs [samples, channels] and more dims, but got shape {shape}");
    ensure!(size > 0, Value, "needs a size above 0");
    if x.numel() == 0 {
        return Ok(x.clone());
    }
    let [samples, channels, positions] = by_channels(x)?;
    let wide = widened(x);
    let window = Sampling::moving_sum(channels, size / 2, (size - 1) / 2)?;
    let others = Sampling::identity(positions)?;
    let squares = wide.square().reshape([samples, 1, channels, positions]);
    // The channels become the rows or the columns of an image, whichever they lie as.
    let sums = if x.strides()[1] == 1 {
        resample(NAME, &squares.transpose(2, 3), [others, window])?.transpose(2, 3)
    } else {
        resample(NAME, &squares, [window, others])?
    };
    let base = sums.reshape(shape) * (options.alpha / size as f64) + options.k;
    Ok((wide * base.pow(-options.beta)).to_dtype(x.dtype()))
}

#[cfg_attr(feature = "tracing", crate::trace::ops)]
impl Tensor {
    /// AlexNet's normalisation of floats `[samples, channels, ...]`: each is divided by
    /// `(1 + 0.0001 * mean)^0.75`, where the mean is that of the squares in the `size` channels
    /// around it. Channels past the ends count as zeros, and an even window reaches further back.
    #[doc(alias = "LocalResponseNorm")]
    #[track_caller]
    pub fn local_response_norm(&self, size: usize) -> Tensor {
        self.local_response_norm_with(size, LocalResponseOptions::new())
    }

    /// As [`local_response_norm`](Self::local_response_norm), with options.
    #[track_caller]
    pub fn local_response_norm_with(&self, size: usize, options: LocalResponseOptions) -> Tensor {
        local_response_norm(self, size, options).or_panic_in(NAME)
    }
}
