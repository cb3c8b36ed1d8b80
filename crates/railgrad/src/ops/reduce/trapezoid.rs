//! Integrals by the trapezoidal rule.

use crate::args::dim_of;
use crate::backend::dtype::{computing, floating, promote};
use crate::backend::{DType, Result, ensure, shape};
use crate::failure::Outcome;
use crate::ops::shape::view::reshape;
use crate::{Dim, Tensor};

/// The options of [`Tensor::trapezoid_with`] and [`Tensor::cumulative_trapezoid_with`].
#[derive(Clone, Debug)]
#[must_use]
#[non_exhaustive]
pub struct TrapezoidOptions {
    x: Option<Tensor>,
    dx: f64,
    dim: i64,
}

impl Default for TrapezoidOptions {
    fn default() -> Self {
        Self { x: None, dx: 1.0, dim: -1 }
    }
}

impl TrapezoidOptions {
    /// PyTorch's defaults: samples that lie 1 apart along the last dim.
    pub fn new() -> Self {
        Self::default()
    }

    /// Where the samples were taken: a vector along the dim, or a tensor that broadcasts with them.
    pub fn x(self, x: &Tensor) -> Self {
        Self { x: Some(x.clone()), ..self }
    }

    /// The distance between the samples, unless [`x`](Self::x) is given.
    pub fn dx(self, dx: impl Into<f64>) -> Self {
        Self { dx: dx.into(), ..self }
    }

    /// The dim to integrate along.
    pub fn dim(self, dim: impl Dim) -> Self {
        Self { dim: dim.signed(), ..self }
    }
}

/// The area of each trapezoid, in the type that the result computes in.
struct Areas {
    areas: Tensor,
    /// The dim that they follow each other along, from the end.
    dim: i64,
    dtype: DType,
}

#[track_caller]
fn areas(y: &Tensor, options: &TrapezoidOptions) -> Result<Areas> {
    let along = dim_of(options.dim, y.dims())?;
    let dim = along as i64 - y.rank() as i64;
    let dtype = floating(promote(y.dtype(), options.x.as_ref().unwrap_or(y).dtype())?);
    let wide = computing(dtype)?;
    let count = y.dims()[along];
    let gaps = count.saturating_sub(1);
    let halves = y.to_dtype(wide) / 2;
    let heights = halves.narrow(dim, 0, gaps) + halves.narrow(dim, count - gaps, gaps);
    let Some(x) = &options.x else { return Ok(Areas { areas: heights * options.dx, dim, dtype }) };

    let ones = vec![1; y.rank()];
    let dims = match x.dims() {
        &[len] => shape::replaced(&ones, along, len).to_vec(),
        dims => [&ones[dims.len().min(ones.len())..], dims].concat(),
    };
    let fits = dims[dims.len() - y.rank() + along] == count;
    ensure!(
        fits && shape::broadcast(&dims, y.dims()).is_ok(),
        Shape,
        "points of shape {} do not fit dim {along} of shape {}",
        x.shape(),
        y.shape()
    );
    // Integers such as timestamps are subtracted before they are rounded.
    let exact = if x.dtype().is_float() { wide } else { DType::I64 };
    let widths = reshape("trapezoid", x, &dims)?.to_dtype(exact).diff(dim);
    Ok(Areas { areas: heights.try_mul(widths)?, dim, dtype })
}

#[cfg_attr(feature = "tracing", crate::trace::ops)]
impl Tensor {
    /// The integral along the last dim by the trapezoidal rule, with samples that lie 1 apart.
    /// Integers give `f32`.
    ///
    /// ```
    /// # use railgrad::Tensor;
    /// assert_eq!(Tensor::from([1.0, 3.0, 3.0]).trapezoid().value(), 5.0);
    /// ```
    #[doc(alias("trapz"))]
    #[track_caller]
    pub fn trapezoid(&self) -> Tensor {
        self.trapezoid_with(TrapezoidOptions::new())
    }

    /// [`trapezoid`](Self::trapezoid) along another dim, or with another spacing.
    #[track_caller]
    pub fn trapezoid_with(&self, options: TrapezoidOptions) -> Tensor {
        let Areas { areas, dim, dtype } = areas(self, &options).or_panic_in("trapezoid");
        areas.sum_dims(dim, false).to_dtype(dtype)
    }

    /// The [`trapezoid`](Self::trapezoid) up to each sample but the first.
    #[track_caller]
    pub fn cumulative_trapezoid(&self) -> Tensor {
        self.cumulative_trapezoid_with(TrapezoidOptions::new())
    }

    /// [`cumulative_trapezoid`](Self::cumulative_trapezoid) along another dim, or with another spacing.
    #[track_caller]
    pub fn cumulative_trapezoid_with(&self, options: TrapezoidOptions) -> Tensor {
        let Areas { areas, dim, dtype } = areas(self, &options).or_panic_in("cumulative_trapezoid");
        areas.cumsum(dim).to_dtype(dtype)
    }
}
