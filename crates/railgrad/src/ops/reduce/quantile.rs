//! Quantiles: a sort finds the positions, and two elements for each quantile are gathered.

use super::ranks::sorted_positions;
use super::statistics::over_floats;
use crate::args::{Arg, arg};
use crate::backend::dtype::computing;
use crate::backend::{DType, Result, Sizes, ensure, index};
use crate::failure::Outcome;
use crate::ops::index::gather::take;
use crate::ops::shape::view::reshape;
use crate::ops::widen::widen;
use crate::{Dim, Operand, Tensor};

/// What a quantile is, where it falls between two elements.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum QuantileInterpolation {
    /// The point that far along the line between them.
    #[default]
    Linear,
    /// The smaller one.
    Lower,
    /// The larger one.
    Higher,
    /// The nearer one; from halfway, the one of even rank.
    Nearest,
    /// Their mean.
    Midpoint,
}

/// The options of [`Tensor::quantile_with`] and [`Tensor::nanquantile_with`].
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
#[non_exhaustive]
pub struct QuantileOptions {
    dim: Option<i64>,
    keepdim: bool,
    interpolation: QuantileInterpolation,
}

impl QuantileOptions {
    /// PyTorch's defaults: of all elements, with linear interpolation.
    pub fn new() -> Self {
        Self::default()
    }

    /// The dim to reduce.
    pub fn dim(self, dim: impl Dim) -> Self {
        Self { dim: Some(dim.signed()), ..self }
    }

    /// Whether what is reduced stays, with size 1.
    pub fn keepdim(self, keepdim: bool) -> Self {
        Self { keepdim, ..self }
    }

    /// What a quantile between two elements is.
    pub fn interpolation(self, interpolation: QuantileInterpolation) -> Self {
        Self { interpolation, ..self }
    }
}

/// What NaN does to the quantiles of its line.
#[derive(Clone, Copy)]
enum Nan {
    Spoils,
    IsSkipped,
}

/// The fractions `q`, in the dtype in which ranks among `len` elements of `dtype` are computed.
#[track_caller]
fn fractions(q: Arg, len: usize, dtype: DType) -> Result<Tensor> {
    ensure!(q.dims().len() <= 1, Shape, "q must be 0-d or 1-d, but its shape is {:?}", q.dims());
    // In `f32`, as in PyTorch, 0.1 of 10 gaps is rank 1 exactly. But it cannot count far.
    let fits = len <= 1 << f32::MANTISSA_DIGITS;
    let dtype = if fits { computing(dtype)? } else { DType::F64 };
    let q = q.into_tensor(dtype)?.to_dtype(dtype);
    for fraction in q.iter_values_as::<f64>() {
        ensure!((0.0..=1.0).contains(&fraction), Value, "q must be from 0 to 1, but is {fraction}");
    }
    Ok(q)
}

#[track_caller]
fn quantile(
    name: &'static str,
    x: &Tensor,
    q: Arg,
    options: QuantileOptions,
    nan: Nan,
) -> Result<Tensor> {
    let QuantileOptions { dim, keepdim, interpolation } = options;
    let over = over_floats(x, dim.as_slice(), keepdim)?;
    over.check_not_empty()?;
    let len = over.count();
    let q = fractions(q, len, x.dtype())?;
    let turned = match dim {
        Some(dim) if x.rank() > 0 => x.movedim(dim, -1),
        _ => x.clone(),
    };
    let lines = reshape(name, &turned, &[x.numel() / len, len])?;
    let order = sorted_positions(lines.array(), 1)?;

    let numbers = lines.eq(&lines).count_nonzero_dims(1, true);
    let ranks = q.flatten() * (&numbers - 1).clamp_min(0);
    let ranks = match nan {
        // NaN is sorted last.
        Nan::Spoils => ranks.masked_fill(&numbers.lt(len), len - 1),
        Nan::IsSkipped => ranks,
    };
    let at = |ranks: &Tensor| {
        let positions = index::gather(&order, 1, ranks.detach().to_dtype(DType::I64).array())?;
        take(name, &lines, 1, &positions).map(widen)
    };
    let below = ranks.detach().floor();
    let above = ranks.detach().ceil();
    let picked = match interpolation {
        QuantileInterpolation::Lower => at(&below)?,
        QuantileInterpolation::Higher => at(&above)?,
        QuantileInterpolation::Nearest => at(&ranks.round())?,
        QuantileInterpolation::Linear => between(at(&below)?, at(&above)?, ranks - below),
        QuantileInterpolation::Midpoint => between(at(&below)?, at(&above)?, (above - &below) / 2),
    };
    let size =
        |dim| if over.dims.contains(&dim) { keepdim.then_some(1) } else { Some(x.dims()[dim]) };
    let dims: Sizes = q.dims().iter().copied().chain((0..x.rank()).filter_map(size)).collect();
    reshape(name, &picked.to_dtype(x.dtype()).t(), &dims)
}

/// The point at `weight` of the way from `low` to `high`.
#[track_caller]
fn between(low: Tensor, high: Tensor, weight: Tensor) -> Tensor {
    // `lerp` would make NaN of the difference to an infinite end.
    let is_unbounded = low.isinf() | high.isinf();
    let ends = weight.eq(0).where_cond(&low, &low / 2 + &high / 2);
    let low = is_unbounded.where_cond(0, low);
    is_unbounded.where_cond(ends, low.lerp(is_unbounded.where_cond(0, high), weight))
}

#[cfg_attr(feature = "tracing", crate::trace::ops)]
impl Tensor {
    /// The value that the fraction `q` of all elements, which are floats, lie below. It is NaN if any
    /// of them is. There is no limit to their number.
    ///
    /// `q` is a number from 0 to 1, or a 0-d or 1-d tensor of them, whose shape comes first in the
    /// result's.
    ///
    /// ```
    /// # use railgrad::Tensor;
    /// let x = Tensor::from([4.0, 1.0, 3.0, 2.0]);
    /// assert_eq!(x.quantile(0.5).value(), 2.5);
    /// assert_eq!(x.quantile(Tensor::from([0.0, 1.0])).data(), [1.0, 4.0]);
    /// ```
    ///
    /// # Panics
    /// If there are no elements.
    #[doc(alias("percentile"))]
    #[track_caller]
    pub fn quantile(&self, q: impl Operand) -> Tensor {
        self.quantile_with(q, QuantileOptions::new())
    }

    /// The [`quantile`](Self::quantile) along `dim`.
    #[track_caller]
    pub fn quantile_dim(&self, q: impl Operand, dim: impl Dim, keepdim: bool) -> Tensor {
        self.quantile_with(q, QuantileOptions::new().dim(dim).keepdim(keepdim))
    }

    /// The [`quantile`](Self::quantile), with a dim or another interpolation.
    #[track_caller]
    pub fn quantile_with(&self, q: impl Operand, options: QuantileOptions) -> Tensor {
        quantile("quantile", self, arg(q), options, Nan::Spoils).or_panic_in("quantile")
    }

    /// The [`quantile`](Self::quantile) of the elements that are not NaN. That of none is NaN.
    #[track_caller]
    pub fn nanquantile(&self, q: impl Operand) -> Tensor {
        self.nanquantile_with(q, QuantileOptions::new())
    }

    /// The [`nanquantile`](Self::nanquantile) along `dim`.
    #[track_caller]
    pub fn nanquantile_dim(&self, q: impl Operand, dim: impl Dim, keepdim: bool) -> Tensor {
        self.nanquantile_with(q, QuantileOptions::new().dim(dim).keepdim(keepdim))
    }

    /// The [`nanquantile`](Self::nanquantile), with a dim or another interpolation.
    #[track_caller]
    pub fn nanquantile_with(&self, q: impl Operand, options: QuantileOptions) -> Tensor {
        quantile("nanquantile", self, arg(q), options, Nan::IsSkipped).or_panic_in("nanquantile")
    }
}
