//! Reductions that come in pairs or skip NaN, and limiting the norms of slices.

use super::statistics::{VarOptions, over_floats};
use super::sums::Reduced;
use crate::args::dim_of;
use crate::backend::dtype::computing;
use crate::backend::{Result, Sizes, ensure, statistics};
use crate::failure::Outcome;
use crate::ops::floats::check_floats;
use crate::ops::widen::widened;
use crate::{Dim, Dims, Tensor};

/// What PyTorch's `renorm` adds to a norm before it divides by it.
const RENORM_EPS: f64 = 1e-7;

#[track_caller]
fn aminmax(x: &Tensor, dims: &[i64], keepdim: bool) -> Result<(Tensor, Tensor)> {
    Reduced::new(x, dims, keepdim)?.check_not_empty()?;
    computing(x.dtype())?;
    Ok((x.amin_dims(dims, keepdim), x.amax_dims(dims, keepdim)))
}

#[track_caller]
fn nanmean(x: &Tensor, dims: &[i64], keepdim: bool) -> Result<Tensor> {
    let over = over_floats(x, dims, keepdim)?;
    let wide = widened(x);
    let count = x.eq(x).count_nonzero_dims(dims, keepdim).to_dtype(wide.dtype());
    let sum = wide.nansum_dims(dims, keepdim);
    let mean = match statistics::any(sum.array(), f64::is_infinite) {
        // The mean may fit although the sum does not.
        true => (wide / over.unreduced(&count.clamp_min(1))).nansum_dims(dims, keepdim),
        false => sum / count.clamp_min(1),
    };
    Ok(mean.masked_fill(&count.eq(0), f64::NAN).to_dtype(x.dtype()))
}

#[track_caller]
fn renorm(x: &Tensor, p: f64, dim: i64, maxnorm: f64) -> Result<Tensor> {
    check_floats([x])?;
    ensure!(x.rank() >= 2, Shape, "needs at least two dims, but the shape is {}", x.shape());
    ensure!(p > 0.0, Value, "p must be positive, but is {p}");
    ensure!(maxnorm >= 0.0, Value, "the largest norm must be at least 0, but is {maxnorm}");
    let dim = dim_of(dim, x.dims())?;
    if x.numel() == 0 || maxnorm.is_infinite() {
        return Ok(x.clone());
    }
    let others: Sizes = (0..x.rank()).filter(|&other| other != dim).collect();
    let wide = widened(x);
    let norms = wide.vector_norm_dims(p, others, true);
    let factors = norms.gt(maxnorm).where_cond(maxnorm / (&norms + RENORM_EPS), 1);
    Ok((wide * factors).to_dtype(x.dtype()))
}

#[cfg_attr(feature = "tracing", crate::trace::ops)]
impl Tensor {
    /// The [`min`](Self::min) and the [`max`](Self::max) of all elements.
    #[track_caller]
    pub fn aminmax(&self) -> (Tensor, Tensor) {
        self.aminmax_dims((), false)
    }

    /// The [`aminmax`](Self::aminmax) over `dims`.
    #[track_caller]
    pub fn aminmax_dims(&self, dims: impl Dims, keepdim: bool) -> (Tensor, Tensor) {
        aminmax(self, &dims.list(), keepdim).or_panic_in("aminmax")
    }

    /// The [`var`](Self::var) and the [`mean`](Self::mean) of all elements.
    #[track_caller]
    pub fn var_mean(&self) -> (Tensor, Tensor) {
        self.var_mean_dims((), false)
    }

    /// The [`var_mean`](Self::var_mean) over `dims`.
    #[track_caller]
    pub fn var_mean_dims(&self, dims: impl Dims, keepdim: bool) -> (Tensor, Tensor) {
        self.var_mean_with(dims, keepdim, VarOptions::new())
    }

    /// The [`var_mean`](Self::var_mean) over `dims`, with another correction.
    #[track_caller]
    pub fn var_mean_with(
        &self,
        dims: impl Dims,
        keepdim: bool,
        options: VarOptions,
    ) -> (Tensor, Tensor) {
        let dims = &dims.list()[..];
        over_floats(self, dims, keepdim).or_panic_in("var_mean");
        (self.var_with(dims, keepdim, options), self.mean_dims(dims, keepdim))
    }

    /// The [`std`](Self::std) and the [`mean`](Self::mean) of all elements.
    #[track_caller]
    pub fn std_mean(&self) -> (Tensor, Tensor) {
        self.std_mean_dims((), false)
    }

    /// The [`std_mean`](Self::std_mean) over `dims`.
    #[track_caller]
    pub fn std_mean_dims(&self, dims: impl Dims, keepdim: bool) -> (Tensor, Tensor) {
        self.std_mean_with(dims, keepdim, VarOptions::new())
    }

    /// The [`std_mean`](Self::std_mean) over `dims`, with another correction.
    #[track_caller]
    pub fn std_mean_with(
        &self,
        dims: impl Dims,
        keepdim: bool,
        options: VarOptions,
    ) -> (Tensor, Tensor) {
        let dims = &dims.list()[..];
        over_floats(self, dims, keepdim).or_panic_in("std_mean");
        (self.std_with(dims, keepdim, options), self.mean_dims(dims, keepdim))
    }

    /// The [`mean`](Self::mean) of the elements that are not NaN. That of none is NaN.
    ///
    /// ```
    /// # use railgrad::Tensor;
    /// assert_eq!(Tensor::from([1.0, f32::NAN, 3.0]).nanmean().value(), 2.0);
    /// ```
    #[track_caller]
    pub fn nanmean(&self) -> Tensor {
        self.nanmean_dims((), false)
    }

    /// The [`nanmean`](Self::nanmean) over `dims`.
    #[track_caller]
    pub fn nanmean_dims(&self, dims: impl Dims, keepdim: bool) -> Tensor {
        nanmean(self, &dims.list(), keepdim).or_panic_in("nanmean")
    }

    /// With each slice along `dim` whose `p`-norm exceeds `maxnorm` scaled by
    /// `maxnorm / (norm + 1e-7)`. The tensor has at least two dims.
    #[track_caller]
    pub fn renorm(&self, p: impl Into<f64>, dim: impl Dim, maxnorm: impl Into<f64>) -> Tensor {
        renorm(self, p.into(), dim.signed(), maxnorm.into()).or_panic_in("renorm")
    }
}
