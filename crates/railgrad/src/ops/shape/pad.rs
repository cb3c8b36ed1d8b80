//! Growing and cropping a tensor at its edges.

use crate::args::admit;
use crate::autograd::{part, record};
use crate::backend::border::{Border, Growth, extend};
use crate::backend::{Layout, Result, Scalar, Sizes, copy, ensure, error};
use crate::failure::Outcome;
use crate::ops::widen::widen;
use crate::{Dims, Tensor};

/// What [`Tensor::pad_with`] puts beyond the edges.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum PadMode {
    /// One value.
    #[default]
    Constant,
    /// The mirror image, without the edge itself: `3 2 | 1 2 3 | 2 1`.
    Reflect,
    /// The element at the edge: `1 1 | 1 2 3 | 3 3`.
    Replicate,
    /// The elements at the other end: `2 3 | 1 2 3 | 1 2`. It wraps around at most once.
    Circular,
}

/// The options of [`Tensor::pad_with`].
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
#[non_exhaustive]
pub struct PadOptions {
    mode: PadMode,
    value: Option<Scalar>,
}

impl PadOptions {
    /// Pads with zeros.
    pub fn new() -> Self {
        Self::default()
    }

    /// Where the new elements come from.
    pub fn mode(self, mode: PadMode) -> Self {
        Self { mode, ..self }
    }

    /// The value of [`PadMode::Constant`]. It must fit the tensor's dtype.
    pub fn value(self, value: impl Into<Scalar>) -> Self {
        Self { value: Some(value.into()), ..self }
    }
}

/// A tensor of the shape `dims` that holds `x` in the region that `pick` derives, and `value` around it.
#[track_caller]
pub(crate) fn surround(
    name: &'static str,
    x: &Tensor,
    dims: &[usize],
    value: Scalar,
    pick: impl Fn(&Layout) -> Layout + Send + Sync + 'static,
) -> Result<Tensor> {
    let filled = copy::full(dims, value, x.dtype())?;
    let region = pick(filled.layout());
    let output = copy::assign(filled, &region, x.array().into())?;
    Ok(record(name, x, output, [], move |grad, []| part(name, &grad, &pick)))
}

/// One dim, and the steps that it gains at its two ends.
#[derive(Clone, Copy)]
struct Margins {
    dim: usize,
    before: i64,
    after: i64,
}

impl Margins {
    fn padded_size(self, x: &Tensor) -> Result<usize> {
        let Self { dim, before, after } = self;
        usize::try_from(x.dims()[dim] as i128 + i128::from(before) + i128::from(after))
            .map_err(|_| self.misfit(x, "no size is left"))
    }

    /// `x` without the steps that negative margins take off.
    #[track_caller]
    fn crop(self, x: &Tensor) -> Result<Tensor> {
        let Self { dim, before, after } = self;
        let len = Self { dim, before: before.min(0), after: after.min(0) }.padded_size(x);
        let len = len.map_err(|_| self.misfit(x, "that crops more than there is"))?;
        Ok(if len < x.dims()[dim] { x.narrow(dim, -before.min(0), len) } else { x.clone() })
    }

    fn misfit(self, x: &Tensor, reason: &str) -> crate::Error {
        let Self { dim, before, after } = self;
        error!(
            Shape,
            "cannot pad dim {dim} of shape {} by ({before}, {after}): {reason}",
            x.shape()
        )
    }
}

#[track_caller]
fn constant(x: &Tensor, margins: &[Margins], value: Scalar) -> Result<Tensor> {
    let mut kept = x.clone();
    let mut dims = Sizes::from(x.dims());
    let mut places = Vec::new();
    for &margin @ Margins { dim, before, .. } in margins {
        kept = margin.crop(&kept)?;
        dims[dim] = margin.padded_size(x)?;
        places.push((dim, before.max(0) as usize, kept.dims()[dim]));
    }
    if dims == kept.dims() {
        return Ok(kept);
    }
    surround("pad", &kept, &dims, value, move |whole| {
        places.iter().fold(whole.clone(), |inner, &(dim, start, len)| inner.narrow(dim, start, len))
    })
}

/// `x` with the margins that are not negative, filled with its own elements.
#[track_caller]
fn extended(x: &Tensor, margins: &[Margins], border: Border) -> Result<Tensor> {
    let mut growths =
        Vec::from_iter(x.dims().iter().map(|&size| Growth { front: 0, size, back: 0 }));
    for &Margins { dim, before, after } in margins {
        growths[dim].front = before.max(0) as usize;
        growths[dim].back = after.max(0) as usize;
    }
    let output = extend(x.array(), &growths, border)?;
    Ok(record("pad", x, output, [], move |grad, []| {
        let fold = |grad, (dim, &growth)| fold_margins(grad, dim, growth, border);
        growths.iter().enumerate().fold(widen(grad), fold)
    }))
}

/// `grad` without its margins along `dim`, each step of which is added to the one that it copies.
fn fold_margins(grad: Tensor, dim: usize, growth: Growth, border: Border) -> Tensor {
    let Growth { front, size, back } = growth;
    if front + back == 0 {
        return grad;
    }
    let sources = Vec::from_iter(growth.margins().map(|at| growth.source(border, at) as i64));
    let sources = Tensor::from_data(sources, [front + back]).or_panic_in("pad");
    let margins =
        Tensor::cat(&[grad.narrow(dim, 0, front), grad.narrow(dim, front + size, back)], dim);
    grad.narrow(dim, front, size).index_add(dim, &sources, &margins)
}

/// As in PyTorch, it crops first and wraps what is left.
#[track_caller]
fn circular(x: &Tensor, margins: &[Margins]) -> Result<Tensor> {
    let mut kept = x.clone();
    for &margin @ Margins { dim, before, after } in margins {
        kept = margin.crop(&kept)?;
        if before.max(after) > kept.dims()[dim] as i64 {
            return Err(margin.misfit(x, "that wraps around more than once"));
        }
    }
    extended(&kept, margins, Border::Circular)
}

/// As in PyTorch, it crops last.
#[track_caller]
fn from_edges(x: &Tensor, margins: &[Margins], mode: PadMode) -> Result<Tensor> {
    for &margin @ Margins { dim, before, after } in margins {
        let size = x.dims()[dim];
        if margin.padded_size(x)? == 0 || size == 0 {
            return Err(margin.misfit(x, "it is empty before or after"));
        } else if mode == PadMode::Reflect && before.max(after) >= size as i64 {
            return Err(margin.misfit(x, "a reflection must be shorter than the dim"));
        }
    }
    let border = if mode == PadMode::Reflect { Border::Reflect } else { Border::Replicate };
    let mut padded = extended(x, margins, border)?;
    for margin in margins {
        padded = margin.crop(&padded)?;
    }
    Ok(padded)
}

#[track_caller]
pub(crate) fn pad(
    x: &Tensor,
    list: &[i64],
    PadOptions { mode, value }: PadOptions,
) -> Result<Tensor> {
    let (pairs, odd) = list.as_chunks();
    let fits = odd.is_empty() && pairs.len() <= x.rank();
    ensure!(fits, Shape, "{list:?} must be pairs, at most one for each dim of shape {}", x.shape());
    let margin = |(&[before, after], dim): (&[i64; 2], usize)| Margins { dim, before, after };
    let margins: Vec<Margins> = pairs.iter().zip((0..x.rank()).rev()).map(margin).collect();
    let value = value.unwrap_or(0.into());
    if mode == PadMode::Constant {
        admit(value, x.dtype())?;
        return constant(x, &margins, value);
    }
    ensure!(!value.to::<bool>(), Value, "{mode:?} takes no value, but got {value}");
    ensure!(
        matches!((margins.len(), x.rank() - margins.len()), (1..=3, 1..=2)),
        Shape,
        "{mode:?} pads one to three dims that follow one or two others, not {} of shape {}",
        margins.len(),
        x.shape()
    );
    if mode == PadMode::Circular { circular(x, &margins) } else { from_edges(x, &margins, mode) }
}

#[cfg_attr(feature = "tracing", crate::trace::ops)]
impl Tensor {
    /// With zeros added at the edges. `pad` holds the steps before and after each dim, from the last
    /// dim backwards; a negative number crops.
    ///
    /// ```
    /// # use railgrad::Tensor;
    /// assert_eq!(Tensor::from([1.0, 2.0, 3.0]).pad([2, -1]).data(), [0.0, 0.0, 1.0, 2.0]);
    /// ```
    #[track_caller]
    pub fn pad(&self, pad: impl Dims) -> Tensor {
        self.pad_with(pad, PadOptions::new())
    }

    /// As [`pad`](Self::pad), with another value or mode. As in PyTorch, the modes that copy elements
    /// pad up to three dims, which follow the channels and perhaps a batch dim.
    ///
    /// ```
    /// # use railgrad::{PadMode, PadOptions, Tensor};
    /// let mirrored = PadOptions::new().mode(PadMode::Reflect);
    /// let padded = Tensor::from([[1.0, 2.0, 3.0]]).pad_with([2, 0], mirrored);
    /// assert_eq!(padded.data(), [3.0, 2.0, 1.0, 2.0, 3.0]);
    /// ```
    #[track_caller]
    pub fn pad_with(&self, pad: impl Dims, options: PadOptions) -> Tensor {
        self::pad(self, &pad.list(), options).or_panic_in("pad")
    }
}
