//! The largest element, or the mean, of each window.

use super::form::{Form, both_axes};
use super::resize::resample;
use crate::args::Axes;
use crate::autograd::Save::Value;
use crate::autograd::{is_grad_enabled, record};
use crate::backend::resample::Sampling;
use crate::backend::window::Slide;
use crate::backend::{Array, DType, Result, ensure, max_pool as kernels, shape};
use crate::failure::Outcome;
use crate::ops::floats::check_floats;
use crate::{PerAxis, Tensor};

/// How the windows of [`Tensor::max_pool2d_with`] slide. Each size is one for both axes, or a pair.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
#[non_exhaustive]
pub struct MaxPoolOptions(Placement);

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
struct Placement {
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
    /// The form of `x`, `x` with all four dims, and the windows of size `kernel` over it.
    #[track_caller]
    fn over(
        self,
        (name, axes): (&'static str, usize),
        x: &Tensor,
        kernel: Axes<usize>,
    ) -> Result<(Form, Tensor, [Slide; 2])> {
        let form = Form::of(name, x, axes)?;
        let images = form.complete(x)?;
        ensure!(images.dims()[1] > 0, Shape, "needs a channel, but the shape is {}", x.shape());
        let settings =
            [(self.stride, kernel), (self.padding, Axes::All(0)), (self.dilation, Axes::All(1))];
        let windows = form.windows(
            kernel.pair(axes, 1)?,
            settings.map(|(given, default)| given.unwrap_or(default)),
        )?;
        let slides = both_axes(|axis| {
            let padding = windows[axis].padding;
            let taps = windows[axis].taps;
            ensure!(
                padding <= taps / 2,
                Value,
                "a padding of {padding} is more than half the kernel size of {taps}"
            );
            windows[axis].over(images.dims()[axis + 2], self.ceil_mode)
        })?;
        Ok((form, images, slides))
    }
}

#[track_caller]
fn max_pool(
    op @ (name, _): (&'static str, usize),
    x: &Tensor,
    kernel: Axes<usize>,
    options: MaxPoolOptions,
) -> Result<Tensor> {
    let (form, images, slides) = options.0.over(op, x, kernel)?;
    form.restore(&match kernels::max_pool(
        images.array(),
        &slides,
        x.requires_grad() && is_grad_enabled(),
    )? {
        (largest, Some(choices)) => {
            record_choices((name, slides), &images, largest, &choices, true)
        }
        (largest, None) => Tensor::from_array(largest),
    })
}

/// Records that `output` was `picked` from `x` at the `choices`, or else spread to them. The two are
/// each other's derivatives.
#[track_caller]
fn record_choices(
    op @ (name, slides): (&'static str, [Slide; 2]),
    x: &Tensor,
    output: Array,
    choices: &Array,
    picked: bool,
) -> Tensor {
    record(name, x, output, [Value(choices)], move |grad, [choices]| {
        let transposed = if picked { kernels::spread } else { kernels::pick };
        let output = transposed(grad.array(), choices.array(), &slides).or_panic_in(name);
        record_choices(op, &grad, output, choices.array(), !picked)
    })
}

#[track_caller]
fn avg_pool(
    op @ (name, _): (&'static str, usize),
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
    let (form, images, slides) = options.placement.over(op, x, kernel)?;
    let divisors = [options.divisor, options.divisor.and(Some(1))];
    let maps =
        both_axes(|axis| Sampling::average(&slides[axis], !options.skips_padding, divisors[axis]))?;
    form.restore(&resample(name, &images, maps)?)
}

#[track_caller]
fn adaptive_avg_pool(
    (name, axes): (&'static str, usize),
    x: &Tensor,
    size: Axes<usize>,
) -> Result<Tensor> {
    check_floats([x])?;
    let form = Form::of(name, x, axes)?;
    let size = size.pair(axes, 1)?;
    if size == [1, 1] {
        return Ok(x.mean_dims(&[-1, -2][..axes], true));
    }
    let images = form.complete(x)?;
    shape::count(&[&images.dims()[..2], &size].concat())?;
    let maps = both_axes(|axis| Sampling::adaptive(images.dims()[axis + 2], size[axis]))?;
    form.restore(&resample(name, &images, maps)?)
}

#[cfg_attr(feature = "tracing", crate::trace::ops)]
impl Tensor {
    /// As [`max_pool2d`](Self::max_pool2d), for signals of `[batch, channels, length]`.
    #[track_caller]
    pub fn max_pool1d(&self, kernel_size: usize) -> Tensor {
        self.max_pool1d_with(kernel_size, MaxPoolOptions::new())
    }

    /// [`max_pool1d`](Self::max_pool1d) with options, which take one size, not a pair.
    #[track_caller]
    pub fn max_pool1d_with(&self, kernel_size: usize, options: MaxPoolOptions) -> Tensor {
        max_pool(("max_pool1d", 1), self, Axes::All(kernel_size), options).or_panic_in("max_pool1d")
    }

    /// The largest element of each window, with the windows side by side, of images of
    /// `[batch, channels, rows, columns]` or of one image without the batch dim.
    ///
    /// NaN beats every number, and the first of equal elements takes the gradient. Images that lie
    /// in memory with their channels innermost give a result that does too.
    ///
    /// ```
    /// # use railgrad::Tensor;
    /// let image = Tensor::from([[[1.0, 2.0, 4.0, 3.0], [0.0, 5.0, 1.0, 1.0]]]);
    /// assert_eq!(image.max_pool2d(2).data(), [5.0, 4.0]);
    /// ```
    #[track_caller]
    pub fn max_pool2d(&self, kernel_size: impl PerAxis<usize>) -> Tensor {
        self.max_pool2d_with(kernel_size, MaxPoolOptions::new())
    }

    /// [`max_pool2d`](Self::max_pool2d) with options.
    #[track_caller]
    pub fn max_pool2d_with(
        &self,
        kernel_size: impl PerAxis<usize>,
        options: MaxPoolOptions,
    ) -> Tensor {
        max_pool(("max_pool2d", 2), self, kernel_size.axes(), options).or_panic_in("max_pool2d")
    }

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
}
