//! Scaling vectors to unit length, and the cosine of the angle between two.

use crate::args::{arg, common_dtype, lenient_dim_of};
use crate::backend::dtype::computing;
use crate::backend::statistics::{HEADROOM, any};
use crate::backend::{Result, ensure, shape};
use crate::failure::Outcome;
use crate::ops::floats::check_floats;
use crate::ops::widen::widened;
use crate::{Dim, Tensor};

/// The options of [`Tensor::normalize_with`].
#[derive(Clone, Copy, Debug)]
#[must_use]
#[non_exhaustive]
pub struct NormalizeOptions {
    p: f64,
    eps: f64,
}

impl Default for NormalizeOptions {
    fn default() -> Self {
        Self { p: 2.0, eps: 1e-12 }
    }
}

impl NormalizeOptions {
    /// PyTorch's defaults: the Euclidean norm, and an `eps` of 1e-12.
    pub fn new() -> Self {
        Self::default()
    }

    /// The order of the norm, as for [`Tensor::vector_norm`].
    pub fn p(self, p: f64) -> Self {
        Self { p, ..self }
    }

    /// The least that a vector is divided by.
    pub fn eps(self, eps: f64) -> Self {
        Self { eps, ..self }
    }
}

/// The options of [`Tensor::cosine_similarity_with`].
#[derive(Clone, Copy, Debug)]
#[must_use]
#[non_exhaustive]
pub struct CosineOptions {
    eps: f64,
}

impl Default for CosineOptions {
    fn default() -> Self {
        Self { eps: 1e-8 }
    }
}

impl CosineOptions {
    /// PyTorch's default: an `eps` of 1e-8.
    pub fn new() -> Self {
        Self::default()
    }

    /// The least that each of the two lengths counts as.
    pub fn eps(self, eps: f64) -> Self {
        Self { eps }
    }
}

/// The vectors of `x` along `dim` and their norms. Those too long to measure are shortened first.
#[track_caller]
fn measured(x: Tensor, order: f64, dim: usize) -> [Tensor; 2] {
    let length = x.vector_norm_dims(order, dim, true);
    if !any(length.array(), f64::is_infinite) {
        return [x, length];
    }
    let x = x / length.isinf().where_cond(HEADROOM, 1.0);
    let length = x.vector_norm_dims(order, dim, true);
    [x, length]
}

#[track_caller]
fn cosine_similarity(a: &Tensor, b: &Tensor, dim: i64, eps: f64) -> Result<Tensor> {
    let dims = shape::broadcast(a.dims(), b.dims())?;
    let dtype = common_dtype(&[arg(a), arg(b)])?;
    ensure!(dtype.is_float(), DType, "needs floats, but got {} and {}", a.dtype(), b.dtype());
    ensure!(eps >= 0.0, Value, "eps must be 0 or more, but is {eps}");
    let dim = lenient_dim_of(dim, &dims)?;
    let wide = computing(dtype)?;
    let [a, b] = [a, b].map(|x| {
        // Only the vectors are broadcast here, so that each is measured once.
        let mut own = dims.clone();
        let sizes = std::iter::repeat_n(&1, dims.len() - x.rank()).chain(x.dims());
        sizes.enumerate().filter(|&(at, _)| at != dim).for_each(|(at, &size)| own[at] = size);
        let [x, length] = measured(x.to_dtype(wide).expand(own), 2.0, dim);
        // As in PyTorch, the gradient does not see that a length was raised.
        let lift = (eps - length.detach()).relu();
        x / (length + lift)
    });
    Ok((a * b).sum_dims(dim, false).to_dtype(dtype))
}

#[cfg_attr(feature = "tracing", crate::trace::ops)]
impl Tensor {
    /// Divides the floats by their Euclidean norm along `dim`, or by 1e-12 if that is more.
    ///
    /// ```
    /// # use railgrad::Tensor;
    /// assert_eq!(Tensor::from([3.0, 4.0]).normalize(-1).data(), [0.6, 0.8]);
    /// ```
    #[track_caller]
    pub fn normalize(&self, dim: impl Dim) -> Tensor {
        self.normalize_with(dim, NormalizeOptions::new())
    }

    /// As [`normalize`](Self::normalize), with options.
    #[track_caller]
    pub fn normalize_with(&self, dim: impl Dim, options: NormalizeOptions) -> Tensor {
        check_floats([self]).or_panic_in("normalize");
        let dim = lenient_dim_of(dim, self.dims()).or_panic_in("normalize");
        if self.numel() == 0 {
            return self.clone();
        }
        let [x, length] = measured(widened(self), options.p, dim);
        (x / length.clamp_min(options.eps)).to_dtype(self.dtype())
    }

    /// The cosine of the angle between the vectors along `dim` of this and `other`, which broadcast.
    /// That dim is dropped. Each length counts as at least 1e-8.
    #[track_caller]
    pub fn cosine_similarity(&self, other: &Tensor, dim: impl Dim) -> Tensor {
        self.cosine_similarity_with(other, dim, CosineOptions::new())
    }

    /// As [`cosine_similarity`](Self::cosine_similarity), with options.
    #[track_caller]
    pub fn cosine_similarity_with(
        &self,
        other: &Tensor,
        dim: impl Dim,
        options: CosineOptions,
    ) -> Tensor {
        cosine_similarity(self, other, dim.signed(), options.eps).or_panic_in("cosine_similarity")
    }
}
