//! Layer, RMS, group and batch normalisation, with their gradients.
//!
//! All four see their input as `[samples, channels, positions]`, with a weight and a bias for each
//! channel, and differ in which elements share their *moments*: a mean and a variance. Those are
//! kept in `f64` and found from deviations, so that nothing cancels.

mod channels;
mod rows;

use super::copy;
use super::fold::sum_of;
use crate::array::Array;
use crate::dtype::DType;
use crate::number::Float;
use crate::{error::Result, with_float};
use std::borrow::Cow;

/// The variances, `eps` included, at which no square or product in `f32` leaves its range.
const TAME: std::ops::Range<f64> = 1e-24..1e24;

/// Which elements share their moments.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Span {
    /// Those of one sample, in each of this many groups of neighbouring channels.
    Groups(usize),
    /// Those of one sample, which has one position. The mean counts as 0.
    Uncentred,
    /// Those of one channel.
    Batch,
    /// Those of one channel, and the moments are given.
    Given,
}

/// One normalisation of an array that is not empty.
#[derive(Clone, Copy, Debug)]
pub struct Norm {
    /// The samples, channels and positions that the array is reshaped to.
    pub dims: [usize; 3],
    /// Which elements share their moments.
    pub span: Span,
    /// What is added to each variance.
    pub eps: f64,
}

/// A weight and a bias of one float for each channel, in any shape.
pub type Affine<'a> = [Option<&'a Array>; 2];

/// The gradient of the input, and those of the weight and the bias as the rows of one array.
pub type Gradients = (Array, Array);

impl Norm {
    /// The result, and the moments as pairs of `f64`. It is `None` if a variance is so extreme, or
    /// NaN, that the loops would get it wrong. Channels that lie innermost stay there.
    pub fn forward(&self, x: &Array, affine: Affine) -> Result<Option<(Array, Array)>> {
        let folded = reshaped(x, &self.dims)?;
        let (y, moments) = with_float!(x.dtype(), T => match self.is_of_rows() {
            true => rows::forward::<T>(self, &folded, affine)?,
            false => {
                let moments = channels::moments::<T>(self, &folded)?;
                (channels::forward::<T>(self, &folded, affine, pairs(&moments))?, moments)
            }
        });
        let is_tame = pairs(&moments).iter().all(|[_, var]| TAME.contains(&(var + self.eps)));
        Ok(is_tame.then_some((reshaped(&y, x.dims())?, moments)))
    }

    /// The result for [`Span::Given`], from contiguous `moments` like those of [`Norm::forward`].
    pub fn forward_given(&self, x: &Array, affine: Affine, moments: &Array) -> Result<Array> {
        let (folded, moments) = (reshaped(x, &self.dims)?, pairs(moments));
        let y = with_float!(x.dtype(), T => channels::forward::<T>(self, &folded, affine, moments));
        reshaped(&y?, x.dims())
    }

    /// The gradients, from that of the result.
    pub fn backward(
        &self,
        grad: &Array,
        x: &Array,
        weight: Option<&Array>,
        moments: &Array,
    ) -> Result<Gradients> {
        let folded = [&reshaped(x, &self.dims)?, &reshaped(grad, &self.dims)?];
        let (of_x, of_affine) = with_float!(x.dtype(), T => {
            let weight = self.per_channel::<T>(weight, 1.0)?;
            let backward = if self.is_of_rows() { rows::backward } else { channels::backward };
            backward(self, folded, &weight, pairs(moments))?
        });
        Ok((reshaped(&of_x, x.dims())?, of_affine))
    }

    fn is_of_rows(&self) -> bool {
        matches!((self.span, self.dims[2]), (Span::Uncentred, _) | (Span::Groups(1), 1))
    }

    /// A value for each channel, which is `absent` if there is no array.
    fn per_channel<'a, T: Float>(
        &self,
        values: Option<&'a Array>,
        absent: f64,
    ) -> Result<Cow<'a, [T]>> {
        Ok(match (values, values.and_then(Array::as_slice)) {
            (_, Some(slice)) => slice.into(),
            (Some(array), _) => copy::to_vec(array)?.into(),
            _ => filled(self.dims[1], T::of(absent))?.into(),
        })
    }
}

/// How one span is standardised: `(x - centre - rest) * scale`.
#[derive(Clone, Copy)]
struct Standard<T> {
    centre: T,
    /// What the mean lost when it was rounded to `centre`.
    rest: f64,
    scale: f64,
}

impl<T: Float> Standard<T> {
    #[inline(always)]
    fn new([mean, var]: [f64; 2], eps: f64) -> Self {
        let centre = T::of(mean);
        Self { centre, rest: mean - centre.cast::<f64>(), scale: (var + eps).sqrt().recip() }
    }
}

/// The moments of `count` values, from the sums of their deviations from a `guess` of their mean
/// and of the squares of those.
#[inline(always)]
fn moments_around<T: Float>(guess: T, sums: [T; 2], count: usize) -> [f64; 2] {
    let share = (count as f64).recip();
    let (offset, square) = (sums[0].cast::<f64>() * share, sums[1].cast::<f64>() * share);
    let var = square - offset * offset;
    [guess.cast::<f64>() + offset, if var < 0.0 { 0.0 } else { var }]
}

#[inline(always)]
fn moments_of_line<T: Float>(line: &[T]) -> [f64; 2] {
    let guess = sum_of([line], |[x]| x) * T::of((line.len() as f64).recip());
    let squares = sum_of([line], move |[x]| (x - guess) * (x - guess));
    moments_around(guess, [sum_of([line], move |[x]| x - guess), squares], line.len())
}

/// A view under the shape `dims`, or a copy if there is none.
fn reshaped(x: &Array, dims: &[usize]) -> Result<Array> {
    match x.layout().reshape(dims) {
        Some(layout) => Ok(x.with_layout(layout)),
        None => reshaped(&copy::contiguous(x, x.dtype())?, dims),
    }
}

fn pairs(moments: &Array) -> &[[f64; 2]] {
    moments.as_slice().expect("contiguous f64 moments").as_chunks().0
}

fn zeros(dims: &[usize], dtype: DType) -> Result<Array> {
    copy::full(dims, 0.into(), dtype)
}

fn filled<T: Clone>(len: usize, value: T) -> Result<Vec<T>> {
    let mut values = Vec::new();
    crate::strided::lines::reserve(&mut values, len)?;
    values.resize(len, value);
    Ok(values)
}
