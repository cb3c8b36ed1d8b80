//! Where the windows of a pooling lie, and the mean of each.

use super::form::{Form, all_axes, windows};
use super::resize::resample;
use crate::args::Axes;
use crate::backend::resample::Sampling;
use crate::backend::window::Slide;
use crate::backend::{DType, Result, ensure, shape};
use crate::failure::Outcome;
use crate::ops::floats::check_floats;
use crate::ops::shape::view::reshape;
use crate::ops::widen::widened;
use crate::{PerAxis, Tensor};

/// How the windows of [`Tensor::max_pool2d_with`] slide. Each size is one for all axes, or one for each.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
#[non_exhaustive]
pub struct MaxPoolOptions(pub(super) Placement);

/// How the windows of [`Tensor::avg_pool2d_with`] slide, and what their sums are divided by.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
#[non_exhaustive]
pub struct AvgPoolOptions {
    placement: Placement,
    skips_padding: bool,
    divisor: Option<usize>,
}

/// Where the windows lie. What is not given has its default.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Placement {
    stride: Option<Axes<usize>>,
    padding: Option<Axes<usize>>,
    dilation: Option<Axes<usize>>,
    ceil_mode: bool,
}

impl MaxPoolOptions {
    /// Windows side by side, without padding.
    pub fn new() -> Self {
        Self::default()
    }

    /// The distance from one window to the next; by default their size.
    pub fn stride(self, stride: impl PerAxis<usize>) -> Self {
        Self(Placement { stride: Some(stride.axes()), ..self.0 })
    }

    /// How far windows reach past each side of the input: at most half their size.
    pub fn padding(self, padding: impl PerAxis<usize>) -> Self {
        Self(Placement { padding: Some(padding.axes()), ..self.0 })
    }

    /// The distance between neighbouring elements of a window.
    pub fn dilation(self, dilation: impl PerAxis<usize>) -> Self {
        Self(Placement { dilation: Some(dilation.axes()), ..self.0 })
    }

    /// Whether a last window that overhangs the end counts too.
    pub fn ceil_mode(self, ceil_mode: bool) -> Self {
        Self(Placement { ceil_mode, ..self.0 })
    }
}

impl AvgPoolOptions {
    /// Windows side by side, without padding.
    pub fn new() -> Self {
        Self::default()
    }

    /// The distance from one window to the next; by default their size.
    pub fn stride(mut self, stride: impl PerAxis<usize>) -> Self {
        self.placement.stride = Some(stride.axes());
        self
    }

    /// The zeros on each side of the input: at most half the size of a window.
    pub fn padding(mut self, padding: impl PerAxis<usize>) -> Self {
        self.placement.padding = Some(padding.axes());
        self
    }

    /// Whether a last window that overhangs the end counts too.
    pub fn ceil_mode(mut self, ceil_mode: bool) -> Self {
        self.placement.ceil_mode = ceil_mode;
        self
    }

    /// Whether the padding counts in a window's mean, as it does by default.
    pub fn count_include_pad(self, counts: bool) -> Self {
        Self { skips_padding: !counts, ..self }
    }

    /// Divides each window's sum by this, and not by its size.
    pub fn divisor_override(self, divisor: usize) -> Self {
        Self { divisor: Some(divisor), ..self }
    }
}

impl Placement {
    /// The form of `x`, and the windows of size `kernel` over it.
    pub(super) fn over(
        self,
        (name, axes): (&'static str, usize),
        x: &Tensor,
        kernel: Axes<usize>,
    ) -> Result<(Form, [Slide; 3])> {
        let form = Form::of(name, x, axes)?;
        let channels = x.dims()[x.rank() - axes - 1];
        ensure!(channels > 0, Shape, "needs a channel, but the shape is {}", x.shape());
        let settings =
            [(self.stride, kernel), (self.padding, Axes::All(0)), (self.dilation, Axes::All(1))];
        let settings = settings.map(|(given, default)| given.unwrap_or(default));
        let windows = windows(axes, kernel.triple(axes, 1)?, settings)?;
        let slides = all_axes(|axis| {
            let padding = windows[axis].padding;
            let taps = windows[axis].taps;
            ensure!(
                padding <= taps / 2,
                Value,
                "a padding of {padding} is more than half the kernel size of {taps}"
            );
            windows[axis].over(form.sizes(x)[axis], self.ceil_mode)
        })?;
        Ok((form, slides))
    }
}

/// Complete images or volumes, mapped along each axis that they have.
#[track_caller]
fn averaged(name: &'static str, x: &Tensor, [deep, down, across]: [Sampling; 3]) -> Result<Tensor> {
    let &[batch, channels, layers, rows, cols] = x.dims() else {
        return resample(name, x, [down, across]);
    };
    let stacks = reshape(name, &widened(x), &[batch, channels, layers, rows * cols])?;
    let stacks = resample(name, &stacks, [deep, Sampling::identity(rows * cols)?])?;
    let layers = stacks.dims()[2];
    let images = reshape(name, &stacks.transpose(1, 2), &[batch * layers, channels, rows, cols])?;
    let images = resample(name, &images, [down, across])?;
    let volumes = reshape(name, &images, &[&[batch, layers], &images.dims()[1..]].concat())?;
    Ok(volumes.transpose(1, 2).to_dtype(x.dtype()))
}

#[track_caller]
fn avg_pool(
    op @ (name, axes): (&'static str, usize),
    x: &Tensor,
    kernel: Axes<usize>,
    options: AvgPoolOptions,
) -> Result<Tensor> {
    let dtype = x.dtype();
    ensure!(
        dtype.is_float() || dtype == DType::I64,
        DType,
        "needs floats or i64, but the dtype is {dtype}"
    );
    ensure!(options.divisor != Some(0), Value, "the divisor must not be 0");
    let (form, slides) = options.placement.over(op, x, kernel)?;
    let counts_padding = !options.skips_padding;
    // Only whole sums may be truncated, so the layers of integers divide last.
    let divides_last = axes == 3 && dtype == DType::I64 && options.divisor.is_none();
    let unit = options.divisor.and(Some(1));
    let divisors = [if divides_last { Some(1) } else { unit }, options.divisor, unit];
    let maps = all_axes(|axis| Sampling::average(&slides[axis], counts_padding, divisors[axis]))?;
    let mut means = averaged(name, &form.complete(x)?, maps)?;
    if divides_last {
        let layers = slides[0].windows();
        let counts = (0..layers).map(|layer| slides[0].counted(layer, counts_padding) as i64);
        means = means.trunc_divide(&Tensor::from_data(counts.collect(), [layers, 1, 1])?);
    }
    form.restore(&means)
}

#[track_caller]
fn adaptive_avg_pool(
    (name, axes): (&'static str, usize),
    x: &Tensor,
    size: Axes<usize>,
) -> Result<Tensor> {
    check_floats([x])?;
    let form = Form::of(name, x, axes)?;
    let size = size.triple(axes, 1)?;
    if size == [1; 3] {
        return Ok(x.mean_dims(&[-1, -2, -3][..axes], true));
    }
    let images = form.complete(x)?;
    shape::count(&[&images.dims()[..2], &size].concat())?;
    let maps = all_axes(|axis| Sampling::adaptive(form.sizes(x)[axis], size[axis]))?;
    form.restore(&averaged(name, &images, maps)?)
}

#[cfg_attr(feature = "tracing", crate::trace::ops)]
impl Tensor {
    /// As [`avg_pool2d`](Self::avg_pool2d), for signals of `[batch, channels, length]`.
    #[track_caller]
    pub fn avg_pool1d(&self, kernel_size: usize) -> Tensor {
        self.avg_pool1d_with(kernel_size, AvgPoolOptions::new())
    }

    /// [`avg_pool1d`](Self::avg_pool1d) with options, which take one size, not a pair.
    #[track_caller]
    pub fn avg_pool1d_with(&self, kernel_size: usize, options: AvgPoolOptions) -> Tensor {
        avg_pool(("avg_pool1d", 1), self, Axes::All(kernel_size), options).or_panic_in("avg_pool1d")
    }

    /// As [`max_pool2d`](Self::max_pool2d), but the mean of each window. It takes floats, and `i64`,
    /// whose means are truncated.
    #[track_caller]
    pub fn avg_pool2d(&self, kernel_size: impl PerAxis<usize>) -> Tensor {
        self.avg_pool2d_with(kernel_size, AvgPoolOptions::new())
    }

    /// [`avg_pool2d`](Self::avg_pool2d) with options.
    #[track_caller]
    pub fn avg_pool2d_with(
        &self,
        kernel_size: impl PerAxis<usize>,
        options: AvgPoolOptions,
    ) -> Tensor {
        avg_pool(("avg_pool2d", 2), self, kernel_size.axes(), options).or_panic_in("avg_pool2d")
    }

    /// As [`avg_pool2d`](Self::avg_pool2d), for volumes of `[batch, channels, layers, rows, columns]`.
    #[track_caller]
    pub fn avg_pool3d(&self, kernel_size: impl PerAxis<usize>) -> Tensor {
        self.avg_pool3d_with(kernel_size, AvgPoolOptions::new())
    }

    /// [`avg_pool3d`](Self::avg_pool3d) with options.
    #[track_caller]
    pub fn avg_pool3d_with(
        &self,
        kernel_size: impl PerAxis<usize>,
        options: AvgPoolOptions,
    ) -> Tensor {
        avg_pool(("avg_pool3d", 3), self, kernel_size.axes(), options).or_panic_in("avg_pool3d")
    }

    /// As [`adaptive_avg_pool2d`](Self::adaptive_avg_pool2d), for signals.
    #[track_caller]
    pub fn adaptive_avg_pool1d(&self, output_size: usize) -> Tensor {
        let name = "adaptive_avg_pool1d";
        adaptive_avg_pool((name, 1), self, Axes::All(output_size)).or_panic_in(name)
    }

    /// Divides float images into `output_size` equal parts, and gives the mean of the pixels that
    /// each touches. A size of 1 is the mean of each channel.
    #[track_caller]
    pub fn adaptive_avg_pool2d(&self, output_size: impl PerAxis<usize>) -> Tensor {
        adaptive_avg_pool(("adaptive_avg_pool2d", 2), self, output_size.axes())
            .or_panic_in("adaptive_avg_pool2d")
    }

    /// As [`adaptive_avg_pool2d`](Self::adaptive_avg_pool2d), for volumes.
    #[track_caller]
    pub fn adaptive_avg_pool3d(&self, output_size: impl PerAxis<usize>) -> Tensor {
        let name = "adaptive_avg_pool3d";
        adaptive_avg_pool((name, 3), self, output_size.axes()).or_panic_in(name)
    }
}
