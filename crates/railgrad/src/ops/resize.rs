//! Images and signals at another size.

use super::image::{Form, both_axes};
use crate::args::Axes;
use crate::autograd::record;
use crate::backend::resample::{self as kernels, Sampling};
use crate::backend::{DType, Result, ensure, error, shape};
use crate::failure::Outcome;
use crate::{PerAxis, Tensor};

/// How [`Tensor::interpolate_with`] finds the value between the input's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Interpolation {
    /// That of the input in which the output's position starts.
    #[default]
    Nearest,
    /// For signals: a blend of the two nearest.
    Linear,
    /// For images: a blend of the four nearest.
    Bilinear,
}

/// The new size for [`Tensor::interpolate_with`], and how to get there. Exactly one of
/// [`size`](Self::size) and [`scale_factor`](Self::scale_factor) must be given.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
#[non_exhaustive]
pub struct InterpolateOptions {
    size: Option<Axes<usize>>,
    scale_factor: Option<Axes<f64>>,
    mode: Interpolation,
    align_corners: bool,
}

impl InterpolateOptions {
    /// [`Interpolation::Nearest`], and no size yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// The size of the result.
    pub fn size(self, size: impl PerAxis<usize>) -> Self {
        Self { size: Some(size.axes()), ..self }
    }

    /// How many times larger the result is. Its size is rounded down, but positions are not.
    pub fn scale_factor(self, factor: impl PerAxis<f64>) -> Self {
        Self { scale_factor: Some(factor.axes()), ..self }
    }

    /// How values between the input's are found.
    pub fn mode(self, mode: Interpolation) -> Self {
        Self { mode, ..self }
    }

    /// For the blending modes: whether the centres of the corner pixels of input and result
    /// coincide, and not their outer edges.
    pub fn align_corners(self, align_corners: bool) -> Self {
        Self { align_corners, ..self }
    }

    /// The map from `input` to `output` positions, of which there are `factor` times as many.
    fn sampling(self, input: usize, output: usize, factor: Option<f64>) -> Result<Sampling> {
        let scale = factor.map_or(input as f64 / output as f64, f64::recip);
        match (self.mode, self.align_corners) {
            (Interpolation::Nearest, _) => Sampling::nearest(input, output, scale),
            _ if input == output => Sampling::nearest(input, output, 1.0),
            (_, false) => Sampling::linear(input, output, scale, (scale - 1.0) / 2.0),
            (_, true) => Sampling::linear(
                input,
                output,
                (input - 1) as f64 / (output - 1).max(1) as f64,
                0.0,
            ),
        }
    }
}

/// `images` of four dims, mapped down and across.
#[track_caller]
pub(super) fn resample(name: &'static str, images: &Tensor, maps: [Sampling; 2]) -> Result<Tensor> {
    Ok(record(name, images, kernels::resample(images.array(), &maps)?, [], move |grad, []| {
        let transposed = both_axes(|axis| maps[axis].transposed());
        transposed.and_then(|maps| resample(name, &grad, maps)).or_panic_in(name)
    }))
}

#[track_caller]
fn interpolate(x: &Tensor, options: InterpolateOptions) -> Result<Tensor> {
    let (name, mode, dtype) = ("interpolate", options.mode, x.dtype());
    let (ranks, needed) = match mode {
        Interpolation::Nearest => (3..=4, "[batch, channels] and one or two more dims"),
        Interpolation::Linear => (3..=3, "[batch, channels, length]"),
        Interpolation::Bilinear => (4..=4, "[batch, channels, rows, columns]"),
    };
    let fits = ranks.contains(&x.rank()) && x.dims()[1] > 0;
    ensure!(fits, Shape, "{mode:?} needs {needed}, with a channel, but the shape is {}", x.shape());
    let blends = mode != Interpolation::Nearest;
    ensure!(blends || !options.align_corners, Value, "{mode:?} cannot align corners");
    ensure!(
        dtype.is_float() || dtype == DType::U8,
        DType,
        "needs floats or u8, but the dtype is {dtype}"
    );
    if blends && dtype == DType::U8 {
        return Ok((interpolate(&x.to_dtype(DType::F32), options)? + 0.5).to_dtype(dtype));
    }
    let (form, axes) = (Form::of(name, x, x.rank() - 2)?, x.rank() - 2);
    let images = form.complete(x)?;
    let input = &images.dims()[2..];
    let factors = options.scale_factor.map(|factor| factor.pair(axes, 1.0)).transpose()?;
    let size = match (options.size, factors) {
        (Some(size), None) => size.pair(axes, 1)?,
        (None, Some(factors)) => [0, 1].map(|axis| (input[axis] as f64 * factors[axis]) as usize),
        _ => return Err(error!(Value, "needs exactly one of a size and a scale factor")),
    };
    ensure!(
        !size.contains(&0),
        Value,
        "shape {} cannot be resized to {:?}",
        x.shape(),
        &size[2 - axes..]
    );
    shape::count(&[&images.dims()[..2], &size].concat())?;
    let maps = both_axes(|axis| {
        options.sampling(input[axis], size[axis], factors.map(|factors| factors[axis]))
    })?;
    form.restore(&resample(name, &images, maps)?)
}

#[cfg_attr(feature = "tracing", crate::trace::ops)]
impl Tensor {
    /// Images of `[batch, channels, rows, columns]`, or signals of `[batch, channels, length]`, at
    /// another `size`, with their elements repeated or left out. It takes floats and `u8`.
    #[track_caller]
    pub fn interpolate(&self, size: impl PerAxis<usize>) -> Tensor {
        self.interpolate_with(InterpolateOptions::new().size(size))
    }

    /// [`interpolate`](Self::interpolate) by a factor, or with blending. Blends of `u8` are rounded.
    ///
    /// ```
    /// # use railgrad::{Tensor, nn::{InterpolateOptions, Interpolation}};
    /// let twice = InterpolateOptions::new().scale_factor(2.0).mode(Interpolation::Linear);
    /// assert_eq!(Tensor::from([[[0.0, 4.0]]]).interpolate_with(twice).data(), [0.0, 1.0, 3.0, 4.0]);
    /// ```
    #[track_caller]
    pub fn interpolate_with(&self, options: InterpolateOptions) -> Tensor {
        interpolate(self, options).or_panic_in("interpolate")
    }
}
