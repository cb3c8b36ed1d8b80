//! Images and signals at another size.

use super::form::{Form, both_axes};
use crate::args::{Axes, arg, inverse_order};
use crate::autograd::record;
use crate::backend::index::{self, Combine};
use crate::backend::resample::{self as kernels, Sampling};
use crate::backend::{Array, DType, Result, Sizes, copy, dtype, ensure, error};
use crate::failure::Outcome;
use crate::ops::index::gather::{put, spread};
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

    /// The blend from `input` to `output` positions, which are `scale` inputs long.
    fn sampling(self, input: usize, output: usize, scale: f64) -> Result<Sampling> {
        if input == output {
            Sampling::identity(input)
        } else if self.align_corners {
            Sampling::linear(input, output, (input - 1) as f64 / (output - 1).max(1) as f64, 0.0)
        } else {
            Sampling::linear(input, output, scale, (scale - 1.0) / 2.0)
        }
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

/// One of the two gathers that make up a nearest resize.
struct Selection {
    dim: usize,
    steps: Array,
    /// The shape that it reads from.
    from: Sizes,
}

/// `images` at `size`, where each output is the input at which it starts: a gather along each axis.
#[track_caller]
fn nearest(
    name: &'static str,
    images: &Tensor,
    size: [usize; 2],
    scales: [f64; 2],
) -> Result<Tensor> {
    // Gathers give row-major results, so they see the dims in the order that those lie in.
    let is_channels_last = images.dims()[1] > 1 && images.layout().strides()[1] == 1;
    let order = if is_channels_last { [0, 2, 3, 1] } else { [0, 1, 2, 3] };
    let images = images.permute(order);
    let rows_dim = if is_channels_last { 1 } else { 2 };
    // Columns move one by one and rows as a whole, so columns go while there are the fewest rows.
    let axes = if size[0] < images.dims()[rows_dim] { [0, 1] } else { [1, 0] };

    let mut output = images.array().clone();
    let mut selections = Vec::new();
    for axis in axes {
        let dim = rows_dim + axis;
        let input = output.dims()[dim];
        if size[axis] == input && scales[axis] == 1.0 {
            continue;
        }
        // PyTorch works this out in `f32`.
        let start =
            |nth: usize| ((nth as f32 * scales[axis] as f32) as usize).min(input - 1) as i64;
        let steps = spread(&copy::from_fn(size[axis], DType::I64, start)?, dim, output.dims())?;
        let from = output.dims().into();
        output = index::gather(&output, dim, &steps)?;
        selections.push(Selection { dim, steps, from });
    }
    // One node for both, so that a gradient of halves is rounded once.
    let resized = record(name, &images, output, [], move |mut grad, []| {
        let wide = dtype::computing(grad.dtype()).or_panic_in(name);
        for Selection { dim, steps, from } in selections.iter().rev() {
            let zeros = Tensor::zeros_with(from, wide);
            grad = put(name, zeros, *dim, steps, arg(grad), Combine::Add).or_panic_in(name);
        }
        grad
    });
    Ok(resized.permute(inverse_order(&order)))
}

#[track_caller]
fn interpolate(x: &Tensor, options: InterpolateOptions) -> Result<Tensor> {
    let name = "interpolate";
    let mode = options.mode;
    let dtype = x.dtype();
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
    let form = Form::of(name, x, x.rank() - 2)?;
    let axes = x.rank() - 2;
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
    copy::check_room(&[&images.dims()[..2], &size].concat(), dtype)?;
    let scales = [0, 1].map(|axis| match factors {
        Some(factors) => factors[axis].recip(),
        None => input[axis] as f64 / size[axis] as f64,
    });
    if !blends {
        return form.restore(&nearest(name, &images, size, scales)?);
    }
    let maps = both_axes(|axis| options.sampling(input[axis], size[axis], scales[axis]))?;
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
