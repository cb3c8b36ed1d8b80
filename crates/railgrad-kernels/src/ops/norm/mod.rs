//! Layer, RMS, group and batch normalisation, with their gradients.
//!
//! All four see their input as `[samples, channels, positions]`, with a weight and a bias for each
//! channel, and differ in which elements share their *moments*: a mean and a variance. Those are
//! kept in `f64`, and found from deviations wherever they would cancel.

mod channels;
mod groups;
mod rms;
mod sweep;

use super::copy;
use crate::array::Array;
use crate::dtype::DType;
use crate::number::Float;
use crate::simd::Isa;
use crate::strided::lines::filled;
use crate::{error::Result, with_float};
use std::borrow::Cow;
use sweep::{Sums, splat, sums};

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
        let (y, moments) = with_float!(x.dtype(), T => match self.is_of_lines(&folded) {
            true => groups::forward::<T>(self, &folded, affine)?,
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
        let folded = reshaped(x, &self.dims)?;
        let moments = pairs(moments);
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
            let backward = if self.is_of_lines(folded[0]) { groups::backward } else { channels::backward };
            backward(self, folded, &weight, pairs(moments))?
        });
        Ok((reshaped(&of_x, x.dims())?, of_affine))
    }

    /// Whether each span of `x` is best read as one line.
    fn is_of_lines(&self, x: &Array) -> bool {
        matches!(self.span, Span::Uncentred | Span::Groups(_)) && !is_channels_last(x)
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

/// Whether the channels of `[samples, channels, positions]` lie closer together than the positions.
fn is_channels_last(x: &Array) -> bool {
    let dims = x.dims();
    let strides = x.layout().strides();
    dims[1] > 1 && dims[2] > 1 && strides[1] < strides[2]
}

/// How one span is standardised: `(x - centre - rest) * scale`.
#[derive(Clone, Copy)]
struct Standard {
    /// The mean, rounded to the type that the loops compute in.
    centre: f64,
    /// What it lost by that.
    rest: f64,
    scale: f64,
}

impl Standard {
    #[inline(always)]
    fn new<T: Float>([mean, var]: [f64; 2], eps: f64) -> Self {
        let centre = T::of(mean).cast();
        Self { centre, rest: mean - centre, scale: (var + eps).sqrt().recip() }
    }
}

/// The mean and the variance of some elements. An array holds them as a pair of `f64`.
#[derive(Clone, Copy, Default)]
struct Moments {
    mean: f64,
    var: f64,
}

impl Moments {
    /// Of values that each count for `share`, from the sums of their squared and plain deviations
    /// from a `guess` of their mean.
    #[inline(always)]
    fn around(guess: f64, deviations: Sums, share: f64) -> Self {
        let offset = deviations.plain * share;
        let var = deviations.products * share - offset * offset;
        Self { mean: guess + offset, var: if var < 0.0 { 0.0 } else { var } }
    }

    /// Whether, found around 0, they have lost less than two bits. If not, it takes a second pass,
    /// around their mean.
    #[inline(always)]
    fn is_near(self) -> bool {
        self.mean * self.mean <= 2.0 * self.var
    }

    /// Unless they are `centred`, they are 0 and the mean square.
    #[inline(always)]
    fn of_line<I: Isa, T: Float>(isa: I, line: &[T], centred: bool) -> Self {
        let share = (line.len() as f64).recip();
        let Sums { products, plain } = sums::<I, T>(
            isa,
            line.len(),
            #[inline(always)]
            move |at| [at.of(line); 2],
        );
        let moments =
            Self::around(0.0, Sums { products, plain: if centred { plain } else { 0.0 } }, share);
        if !centred || moments.is_near() {
            return moments;
        }
        let guess: f64 = T::of(moments.mean).cast();
        let shift = splat::<I, T>(isa, -guess);
        let deviations = sums::<I, T>(
            isa,
            line.len(),
            #[inline(always)]
            move |at| [at.masked::<T>(at.of(line) + shift); 2],
        );
        Self::around(guess, deviations, share)
    }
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{Rng, at_every_tuning, values};

    /// Only rows of whole cache lines get non-temporal stores.
    #[test]
    fn layer_norm_matches_a_plain_loop_under_every_tuning() {
        let mut rng = Rng::new(60);
        at_every_tuning(|| {
            for len in [64, 100] {
                let x = rng.contiguous(DType::F32, &[200, len], 3.0);
                let norm = Norm { dims: [200, len, 1], span: Span::Groups(1), eps: 0.0 };
                let (y, _) = norm.forward(&x, [None; 2]).unwrap().unwrap();
                for (x, y) in values::<f64>(&x).chunks(len).zip(values::<f64>(&y).chunks(len)) {
                    let mean = x.iter().sum::<f64>() / len as f64;
                    let var = x.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / len as f64;
                    assert!(
                        x.iter().zip(y).all(|(x, y)| ((x - mean) / var.sqrt() - y).abs() < 1e-5)
                    );
                }
            }
        });
    }
}
