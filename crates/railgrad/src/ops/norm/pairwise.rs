//! The distances between corresponding vectors of two tensors.

use crate::Tensor;
use crate::args::{arg, common_dtype};
use crate::backend::dtype::computing;
use crate::backend::{Result, ensure, shape};
use crate::failure::Outcome;

/// The options of [`Tensor::pairwise_distance_with`].
#[derive(Clone, Copy, Debug)]
#[must_use]
#[non_exhaustive]
pub struct PairwiseDistanceOptions {
    p: f64,
    eps: f64,
    keepdim: bool,
}

impl Default for PairwiseDistanceOptions {
    fn default() -> Self {
        Self { p: 2.0, eps: 1e-6, keepdim: false }
    }
}

impl PairwiseDistanceOptions {
    /// PyTorch's defaults: the Euclidean norm, an `eps` of 1e-6, and the last dim dropped.
    pub fn new() -> Self {
        Self::default()
    }

    /// The order of the norm, as for [`Tensor::vector_norm`].
    pub fn p(self, p: f64) -> Self {
        Self { p, ..self }
    }

    /// What is added to each difference.
    pub fn eps(self, eps: f64) -> Self {
        Self { eps, ..self }
    }

    /// Whether the last dim stays, with a size of 1.
    pub fn keepdim(self, keepdim: bool) -> Self {
        Self { keepdim, ..self }
    }
}

#[track_caller]
fn pairwise_distance(a: &Tensor, b: &Tensor, options: PairwiseDistanceOptions) -> Result<Tensor> {
    shape::broadcast(a.dims(), b.dims())?;
    let dtype = common_dtype(&[arg(a), arg(b)])?;
    ensure!(dtype.is_float(), DType, "needs floats, but got {} and {}", a.dtype(), b.dtype());
    let wide = computing(dtype)?;
    let difference = a.to_dtype(wide) - b.to_dtype(wide) + options.eps;
    Ok(difference.vector_norm_dims(options.p, -1, options.keepdim).to_dtype(dtype))
}

#[cfg_attr(feature = "tracing", crate::trace::ops)]
impl Tensor {
    /// The Euclidean norm of `self - other + 1e-6` along the last dim. The two broadcast.
    #[doc(alias = "PairwiseDistance")]
    #[track_caller]
    pub fn pairwise_distance(&self, other: &Tensor) -> Tensor {
        self.pairwise_distance_with(other, PairwiseDistanceOptions::new())
    }

    /// As [`pairwise_distance`](Self::pairwise_distance), with options.
    #[track_caller]
    pub fn pairwise_distance_with(
        &self,
        other: &Tensor,
        options: PairwiseDistanceOptions,
    ) -> Tensor {
        pairwise_distance(self, other, options).or_panic_in("pairwise_distance")
    }
}
