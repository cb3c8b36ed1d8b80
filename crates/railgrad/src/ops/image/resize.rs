//! Signals, images and volumes at another size.

use super::form::both_axes;
use super::nearest::nearest;
use crate::args::Axes;
use crate::autograd::record;
use crate::backend::resample::{self as kernels, Filter, Sampling};
use crate::backend::{DType, Result, copy, dtype, ensure, error};
use crate::failure::Outcome;
use crate::ops::shape::view::reshape;
use crate::{PerAxis, Tensor};

const NAME: &str = "interpolate";

/// How [`Tensor::interpolate_with`] and [`Tensor::grid_sample_with`] find a value between the
/// input's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Interpolation {
    /// That of the input in which the output's position starts. For a grid, that of the nearest.
    #[default]
    Nearest,
    /// For signals: a blend of the two nearest.
    Linear,
    /// For images: a blend of the four nearest.
    Bilinear,
    /// That of the input in which the output's centre lies, as in Pillow.
    NearestExact,
    /// For images: a cubic through the sixteen nearest, which may overshoot them.
    Bicubic,
    /// For volumes: a blend of the eight nearest.
    Trilinear,
    /// The mean of all that the output touches, as in [`Tensor::adaptive_avg_pool2d`].
    Area,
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
    antialias: bool,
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

    /// For [`Bilinear`](Interpolation::Bilinear) and [`Bicubic`](Interpolation::Bicubic): whether
    /// the filter widens as the image shrinks, so that every pixel counts. Pillow and torchvision
    /// resize so. The cubic is then Pillow's, which is a little softer.
    pub fn antialias(self, antialias: bool) -> Self {
        Self { antialias, ..self }
    }

    /// The blend along one axis.
    fn sampling(self, Stretch { input, output, scale }: Stretch) -> Result<Sampling> {
        let is_cubic = self.mode == Interpolation::Bicubic;
        let (scale, offset) = match output {
            _ if !self.align_corners => (scale, (scale - 1.0) / 2.0),
            1 => (0.0, 0.0),
            _ => ((input - 1) as f64 / (output - 1) as f64, 0.0),
        };
        // In PyTorch only the plain cubic heeds a factor that leaves the size as it is.
        if input == output && (scale == 1.0 || !is_cubic || self.antialias) {
            Sampling::identity(input)
        } else if self.mode == Interpolation::Area {
            Sampling::adaptive(input, output)
        } else if self.antialias {
            let filter = if is_cubic { Filter::CatmullRom } else { Filter::Triangle };
            Sampling::antialiased(input, output, scale, filter)
        } else if is_cubic {
            Sampling::cubic(input, output, scale, offset)
        } else {
            Sampling::linear(input, output, scale, offset)
        }
    }

    fn check(self, x: &Tensor) -> Result<()> {
        use Interpolation::*;
        let mode = self.mode;
        let dtype = x.dtype();
        let shape = x.shape();
        let (ranks, needed) = match mode {
            Nearest | NearestExact | Area => {
                (3..=5, "[batch, channels] and one to three more dims")
            }
            Linear => (3..=3, "[batch, channels, length]"),
            Bilinear | Bicubic => (4..=4, "[batch, channels, rows, columns]"),
            Trilinear => (5..=5, "[batch, channels, layers, rows, columns]"),
        };
        ensure!(
            ranks.contains(&x.rank()),
            Shape,
            "{mode:?} needs {needed}, but the shape is {shape}"
        );
        let is_filled = !x.dims()[1..].contains(&0);
        ensure!(is_filled, Shape, "only the batch may be empty, but the shape is {shape}");
        let can_align = !matches!(mode, Nearest | NearestExact | Area);
        ensure!(can_align || !self.align_corners, Value, "{mode:?} cannot align corners");
        let can_antialias = matches!(mode, Bilinear | Bicubic);
        ensure!(can_antialias || !self.antialias, Value, "{mode:?} cannot antialias");
        let is_taken = dtype.is_float() || dtype == DType::U8;
        ensure!(is_taken, DType, "needs floats or u8, but the dtype is {dtype}");
        Ok(())
    }

    /// What happens to each dim of `x` after the channels.
    fn stretches(self, x: &Tensor) -> Result<Vec<Stretch>> {
        let inputs = &x.dims()[2..];
        let by_size = |(&input, &output): (&usize, &usize)| Stretch {
            input,
            output,
            scale: input as f64 / output as f64,
        };
        let by_factor = |(&input, &factor): (&usize, &f64)| Stretch {
            input,
            output: (input as f64 * factor) as usize,
            scale: factor.recip(),
        };
        let axes = inputs.len();
        match (self.size, self.scale_factor) {
            (Some(size), None) => {
                Ok(inputs.iter().zip(&size.triple(axes, 1)?[3 - axes..]).map(by_size).collect())
            }
            (None, Some(factors)) => Ok(inputs
                .iter()
                .zip(&factors.triple(axes, 1.0)?[3 - axes..])
                .map(by_factor)
                .collect()),
            _ => Err(error!(Value, "needs exactly one of a size and a scale factor")),
        }
    }
}

/// The length of an axis before and after a resize.
#[derive(Clone, Copy)]
pub(super) struct Stretch {
    pub input: usize,
    pub output: usize,
    /// The inputs that one output covers.
    pub scale: f64,
}

impl Stretch {
    fn none(len: usize) -> Self {
        Self { input: len, output: len, scale: 1.0 }
    }
}

/// `images` of four dims, mapped down and across.
#[track_caller]
pub(crate) fn resample(name: &'static str, images: &Tensor, maps: [Sampling; 2]) -> Result<Tensor> {
    Ok(record(name, images, kernels::resample(images.array(), &maps)?, [], move |grad, []| {
        let transposed = both_axes(|axis| maps[axis].transposed());
        transposed.and_then(|maps| resample(name, &grad, maps)).or_panic_in(name)
    }))
}

/// The last two dims of `x` blended, when all of it is seen as `[outer[0], outer[1], rows, columns]`.
#[track_caller]
fn blend_planes(
    x: &Tensor,
    outer: [usize; 2],
    stretches: [Stretch; 2],
    options: InterpolateOptions,
) -> Result<Tensor> {
    let images = reshape(NAME, x, [outer, stretches.map(|stretch| stretch.input)].as_flattened())?;
    let maps = both_axes(|axis| options.sampling(stretches[axis]))?;
    if x.dtype() == DType::U8 {
        return kernels::blend(images.array(), &maps).map(Tensor::from_array);
    }
    resample(NAME, &images, maps)
}

/// Volumes with their depth blended.
#[track_caller]
fn blend_depth(x: &Tensor, stretch: Stretch, options: InterpolateOptions) -> Result<Tensor> {
    let &[batch, channels, _, rows, cols] = x.dims() else { unreachable!("volumes") };
    let blended =
        blend_planes(x, [batch, channels], [stretch, Stretch::none(rows * cols)], options)?;
    reshape(NAME, &blended, &[batch, channels, stretch.output, rows, cols])
}

/// Volumes with each slice blended as an image.
#[track_caller]
fn blend_slices(
    x: &Tensor,
    stretches: [Stretch; 2],
    options: InterpolateOptions,
) -> Result<Tensor> {
    // The depth joins whichever of the batch and the channels it follows in memory.
    let depth_dim = if x.dims()[1] > 1 && x.strides()[1] == 1 { 1 } else { 2 };
    let x = x.transpose(2, depth_dim);
    let &[batch, outer, inner, ..] = x.dims() else { unreachable!("volumes") };
    let blended = blend_planes(&x, [batch * outer, inner], stretches, options)?;
    let dims = [batch, outer, inner, stretches[0].output, stretches[1].output];
    Ok(reshape(NAME, &blended, &dims)?.transpose(2, depth_dim))
}

#[track_caller]
fn blend(x: &Tensor, stretches: &[Stretch], options: InterpolateOptions) -> Result<Tensor> {
    let outer = [x.dims()[0], x.dims()[1]];
    match *stretches {
        [across] => {
            Ok(blend_planes(x, outer, [Stretch::none(1), across], options)?.squeeze_dims(2))
        }
        [down, across] => blend_planes(x, outer, [down, across], options),
        [deep, down, across] => {
            // The order that leaves less between the two steps.
            let growth = |stretch: Stretch| stretch.output as f64 / stretch.input as f64;
            if growth(deep) <= growth(down) * growth(across) {
                blend_slices(&blend_depth(x, deep, options)?, [down, across], options)
            } else {
                blend_depth(&blend_slices(x, [down, across], options)?, deep, options)
            }
        }
        _ => unreachable!("the rank was checked"),
    }
}

#[track_caller]
fn interpolate(x: &Tensor, options: InterpolateOptions) -> Result<Tensor> {
    options.check(x)?;
    let dtype = x.dtype();
    let stretches = options.stretches(x)?;
    let size = Vec::from_iter(stretches.iter().map(|stretch| stretch.output));
    ensure!(!size.contains(&0), Value, "shape {} cannot be resized to {size:?}", x.shape());
    let dims = [&x.dims()[..2], &size].concat();
    copy::check_room(&dims, dtype)?;
    if x.numel() == 0 {
        // An empty batch may have sides so long that no table of their weights would fit.
        return reshape(NAME, x, &dims);
    }
    match options.mode {
        Interpolation::Nearest => nearest(NAME, x, &stretches, 0.0),
        Interpolation::NearestExact => nearest(NAME, x, &stretches, 0.5),
        // Narrow dtypes are rounded once: after both steps of a volume, or the division of a mean.
        mode if x.rank() == 5 || (mode == Interpolation::Area && dtype == DType::U8) => {
            let wide = if dtype == DType::U8 { DType::F32 } else { dtype::computing(dtype)? };
            let blended = blend(&x.to_dtype(wide), &stretches, options)?;
            Ok(if dtype == DType::U8 { blended + 0.5 } else { blended }.to_dtype(dtype))
        }
        _ => blend(x, &stretches, options),
    }
}

#[cfg_attr(feature = "tracing", crate::trace::ops)]
impl Tensor {
    /// Signals, images or volumes, of `[batch, channels]` and one to three more dims, at another
    /// `size`, with their elements repeated or left out. It takes floats and `u8`.
    #[doc(alias("resize", "upsample", "upsample_nearest"))]
    #[track_caller]
    pub fn interpolate(&self, size: impl PerAxis<usize>) -> Tensor {
        self.interpolate_with(InterpolateOptions::new().size(size))
    }

    /// [`interpolate`](Self::interpolate) by a factor, or with blending. Blends of `u8` are rounded
    /// once, and saturate.
    ///
    /// ```
    /// # use railgrad::{Tensor, nn::{InterpolateOptions, Interpolation}};
    /// let twice = InterpolateOptions::new().scale_factor(2.0).mode(Interpolation::Linear);
    /// assert_eq!(Tensor::from([[[0.0, 4.0]]]).interpolate_with(twice).data(), [0.0, 1.0, 3.0, 4.0]);
    /// ```
    #[doc(alias("upsample_bilinear", "Upsample"))]
    #[track_caller]
    pub fn interpolate_with(&self, options: InterpolateOptions) -> Tensor {
        interpolate(self, options).or_panic_in(NAME)
    }
}
