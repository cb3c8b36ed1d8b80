//! Sorting elements into bins and sets, and counting them there.

use super::gather::put;
use super::search::searchsorted;
use crate::Tensor;
use crate::args::arg;
use crate::backend::dtype::{computing, promote};
use crate::backend::index::{self, Combine};
use crate::backend::{Array, DType, Result, copy, ensure, error};
use crate::failure::Outcome;
use crate::ops::floats::check_floats;

/// The range of [`Tensor::histc_with`].
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
#[non_exhaustive]
pub struct HistcOptions {
    min: f64,
    max: f64,
}

impl HistcOptions {
    /// PyTorch's defaults: both ends are 0. Equal ends mean the range of the elements.
    pub fn new() -> Self {
        Self::default()
    }

    /// The lower end of the first bin.
    pub fn min(self, min: impl Into<f64>) -> Self {
        Self { min: min.into(), ..self }
    }

    /// The upper end of the last bin, which includes it.
    pub fn max(self, max: impl Into<f64>) -> Self {
        Self { max: max.into(), ..self }
    }
}

fn histc(x: &Tensor, bins: usize, options: HistcOptions) -> Result<Array> {
    check_floats([x])?;
    ensure!(bins > 0, Value, "needs at least one bin");
    let HistcOptions { mut min, mut max } = options;
    if min == max && x.numel() > 0 {
        min = x.detach().min().item();
        max = x.detach().max().item();
    }
    let is_range = min <= max && min.is_finite() && max.is_finite();
    ensure!(is_range, Value, "needs a finite, rising range, but it is {min:?} to {max:?}");
    if min == max {
        // Beside a large number, 1 is lost.
        let margin = (min.abs() * f64::EPSILON).max(1.0);
        min = (min - margin).max(f64::MIN);
        max = (max + margin).min(f64::MAX);
    }
    copy::into_dtype(index::histogram(x.array(), bins, min, max)?, x.dtype())
}

#[track_caller]
fn bincount_weighted(labels: &Tensor, weights: &Tensor, minlength: usize) -> Result<Tensor> {
    ensure!(
        labels.rank() == 1 && labels.dims() == weights.dims(),
        Shape,
        "needs two vectors of one length, but got shapes {} and {}",
        labels.shape(),
        weights.shape()
    );
    computing(weights.dtype())?;
    let steps = index::widened(labels.array())?;
    if let Some(label) = index::first_outside(&steps, 0..i64::MAX) {
        return Err(error!(Index, "the label {label} cannot be counted"));
    }
    let needed = match labels.numel() {
        0 => 0,
        _ => Tensor::from_array(steps.clone()).max().item::<i64>() + 1,
    };
    let len = usize::try_from(needed).unwrap_or(usize::MAX).max(minlength);
    let is_float = weights.dtype().is_float();
    let wide = if is_float { DType::F64 } else { DType::I64 };
    let zeros = Tensor::from_array(copy::full(&[len], 0.into(), wide)?);
    let sums = put("bincount", zeros, 0, &steps, arg(weights.to_dtype(wide)), Combine::Add)?;
    Ok(if is_float { sums.to_dtype(weights.dtype()) } else { sums })
}

#[track_caller]
fn bucketize(x: &Tensor, boundaries: &Tensor, right: bool) -> Result<Tensor> {
    let shape = boundaries.shape();
    ensure!(
        boundaries.rank() == 1,
        Shape,
        "the boundaries must be 1-d, but their shape is {shape}"
    );
    searchsorted(boundaries, arg(x), right).map(Tensor::from_array)
}

#[track_caller]
fn isin(x: &Tensor, set: &Tensor) -> Result<Tensor> {
    let dtype = promote(x.dtype(), set.dtype())?;
    computing(dtype)?;
    // NaN equals nothing, and would mislead the bisection.
    let set = set.detach().to_dtype(dtype);
    let members = set.masked_select(&set.eq(&set)).unique();
    let Some(last) = members.numel().checked_sub(1) else {
        return Tensor::try_zeros_with(x.dims(), DType::Bool);
    };
    let x = x.detach().to_dtype(dtype);
    let places = bucketize(&x, &members.narrow(0, 0, last), false)?;
    Ok(members.index_select(0, &places.flatten()).reshape(x.dims()).eq(x))
}

#[cfg_attr(feature = "tracing", crate::trace::ops)]
impl Tensor {
    /// How many of the elements, which are floats, lie in each of `bins` equal parts of their range.
    /// The counts have this tensor's dtype, and no gradient.
    ///
    /// ```
    /// # use railgrad::Tensor;
    /// assert_eq!(Tensor::from([0.0, 1.0, 1.5, 4.0]).histc(2).data(), [3.0, 1.0]);
    /// ```
    ///
    /// # Panics
    /// If an element is not finite.
    #[doc(alias("histogram"))]
    #[track_caller]
    pub fn histc(&self, bins: usize) -> Tensor {
        self.histc_with(bins, HistcOptions::new())
    }

    /// [`histc`](Self::histc) over a given range. Elements outside it, and NaN, are not counted.
    #[track_caller]
    pub fn histc_with(&self, bins: usize, options: HistcOptions) -> Tensor {
        Tensor::from_array(histc(self, bins, options).or_panic_in("histc"))
    }

    /// As [`bincount`](Self::bincount), but each label adds its one of the `weights`. Floats are
    /// summed in `f64` and keep their dtype; integers and bools give `i64`.
    ///
    /// ```
    /// # use railgrad::Tensor;
    /// let weights = Tensor::from([0.5, 1.0, 2.0]);
    /// assert_eq!(Tensor::from([2, 0, 2]).bincount_weighted(&weights, 0).data(), [1.0, 0.0, 2.5]);
    /// ```
    #[track_caller]
    pub fn bincount_weighted(&self, weights: &Tensor, minlength: usize) -> Tensor {
        bincount_weighted(self, weights, minlength).or_panic_in("bincount")
    }

    /// For each element, how many of the ascending 1-d `boundaries` are below it, as an `i64`.
    ///
    /// ```
    /// # use railgrad::Tensor;
    /// let edges = Tensor::from([1.0, 2.0]);
    /// assert_eq!(Tensor::from([0.5, 2.0, 9.0]).bucketize(&edges).to_vec::<i64>(), [0, 1, 2]);
    /// ```
    #[track_caller]
    pub fn bucketize(&self, boundaries: &Tensor) -> Tensor {
        bucketize(self, boundaries, false).or_panic_in("bucketize")
    }

    /// As [`bucketize`](Self::bucketize), but boundaries that equal the element count too.
    #[track_caller]
    pub fn bucketize_right(&self, boundaries: &Tensor) -> Tensor {
        bucketize(self, boundaries, true).or_panic_in("bucketize_right")
    }

    /// Whether each element equals one of `test_elements`, which are sorted and bisected. NaN equals
    /// nothing. PyTorch's `invert=True` is `!x.isin(..)`.
    ///
    /// ```
    /// # use railgrad::Tensor;
    /// assert_eq!(Tensor::from([1, 2]).isin(&Tensor::from([2, 5])).to_vec::<bool>(), [false, true]);
    /// ```
    #[track_caller]
    pub fn isin(&self, test_elements: &Tensor) -> Tensor {
        isin(self, test_elements).or_panic_in("isin")
    }
}
