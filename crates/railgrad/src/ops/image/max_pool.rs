//! The largest element of each window, and where it lies.

use super::form::Form;
use super::pool::MaxPoolOptions;
use crate::args::Axes;
use crate::autograd::Save::Value;
use crate::autograd::record;
use crate::backend::max_pool::{self as kernels, Pooling};
use crate::backend::{Array, Result};
use crate::failure::Outcome;
use crate::ops::shape::view::reshape;
use crate::{PerAxis, Tensor};

/// An input, and the windows over it.
struct MaxPool<'a> {
    name: &'static str,
    x: &'a Tensor,
    form: Form,
    windows: [Pooling; 3],
}

#[track_caller]
fn sliding<'a>(
    op @ (name, _): (&'static str, usize),
    x: &'a Tensor,
    kernel: Axes<usize>,
    options: MaxPoolOptions,
) -> MaxPool<'a> {
    let (form, slides) = options.0.over(op, x, kernel).or_panic_in(name);
    MaxPool { name, x, form, windows: slides.map(Pooling::Sliding) }
}

#[track_caller]
fn adaptive<'a>(
    (name, axes): (&'static str, usize),
    x: &'a Tensor,
    size: Axes<usize>,
) -> MaxPool<'a> {
    let form = Form::of(name, x, axes).or_panic_in(name);
    let input = form.sizes(x);
    let output = size.triple(axes, 1).or_panic_in(name);
    let windows =
        [0, 1, 2].map(|axis| Pooling::Adaptive { input: input[axis], output: output[axis] });
    MaxPool { name, x, form, windows }
}

impl MaxPool<'_> {
    #[track_caller]
    fn values(self) -> Tensor {
        self.pool(self.x.is_recorded()).or_panic_in(self.name).0
    }

    #[track_caller]
    fn with_indices(self) -> (Tensor, Tensor) {
        let (values, choices) = self.pool(true).or_panic_in(self.name);
        let indices = kernels::indices(&choices.expect("it chooses"), &self.windows);
        let indices = Tensor::from_array(indices.or_panic_in(self.name));
        (values, self.restore(&indices).or_panic_in(self.name))
    }

    /// The values, and the kernel's choices if it `chooses`.
    #[track_caller]
    fn pool(&self, chooses: bool) -> Result<(Tensor, Option<Array>)> {
        let Self { name, x, form, windows } = *self;
        let mut images = form.complete(x)?;
        if let &[batch, channels, layers, rows, cols] = images.dims() {
            images = reshape(name, &images, &[batch, channels, layers * rows, cols])?;
        }
        let (largest, choices) = kernels::max_pool(images.array(), &windows, chooses)?;
        let values = match &choices {
            Some(choices) => record_choices((name, windows), &images, largest, choices, true),
            None => Tensor::from_array(largest),
        };
        Ok((self.restore(&values)?, choices))
    }

    /// A result of the kernels in the form of the input.
    #[track_caller]
    fn restore(&self, result: &Tensor) -> Result<Tensor> {
        self.form.resized(result, self.windows.map(Pooling::output))
    }
}

/// Records that `output` was `picked` from `x` at the `choices`, or else spread to them. The two are
/// each other's derivatives.
#[track_caller]
fn record_choices(
    op @ (name, windows): (&'static str, [Pooling; 3]),
    x: &Tensor,
    output: Array,
    choices: &Array,
    picked: bool,
) -> Tensor {
    record(name, x, output, [Value(choices)], move |grad, [choices]| {
        let transposed = if picked { kernels::spread } else { kernels::pick };
        let output = transposed(grad.array(), choices.array(), &windows).or_panic_in(name);
        record_choices(op, &grad, output, choices.array(), !picked)
    })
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
        sliding(("max_pool1d", 1), self, Axes::All(kernel_size), options).values()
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
        sliding(("max_pool2d", 2), self, kernel_size.axes(), options).values()
    }

    /// As [`max_pool2d`](Self::max_pool2d), for volumes of `[batch, channels, layers, rows, columns]`.
    #[track_caller]
    pub fn max_pool3d(&self, kernel_size: impl PerAxis<usize>) -> Tensor {
        self.max_pool3d_with(kernel_size, MaxPoolOptions::new())
    }

    /// [`max_pool3d`](Self::max_pool3d) with options.
    #[track_caller]
    pub fn max_pool3d_with(
        &self,
        kernel_size: impl PerAxis<usize>,
        options: MaxPoolOptions,
    ) -> Tensor {
        sliding(("max_pool3d", 3), self, kernel_size.axes(), options).values()
    }

    /// As [`max_pool2d_with_indices`](Self::max_pool2d_with_indices), for signals.
    #[track_caller]
    pub fn max_pool1d_with_indices(
        &self,
        kernel_size: usize,
        options: MaxPoolOptions,
    ) -> (Tensor, Tensor) {
        sliding(("max_pool1d_with_indices", 1), self, Axes::All(kernel_size), options)
            .with_indices()
    }

    /// [`max_pool2d_with`](Self::max_pool2d_with), and the `i64` position of each result among the
    /// pixels of its channel, in row-major order. [`max_unpool2d`](Self::max_unpool2d) takes those.
    ///
    /// ```
    /// # use railgrad::prelude::*;
    /// let image = Tensor::from([[[1.0, 2.0, 4.0, 3.0], [0.0, 5.0, 1.0, 1.0]]]);
    /// let (_, indices) = image.max_pool2d_with_indices(2, nn::MaxPoolOptions::new());
    /// assert_eq!(indices.data(), [5.0, 2.0]);
    /// ```
    #[doc(alias = "return_indices")]
    #[track_caller]
    pub fn max_pool2d_with_indices(
        &self,
        kernel_size: impl PerAxis<usize>,
        options: MaxPoolOptions,
    ) -> (Tensor, Tensor) {
        sliding(("max_pool2d_with_indices", 2), self, kernel_size.axes(), options).with_indices()
    }

    /// As [`max_pool2d_with_indices`](Self::max_pool2d_with_indices), for volumes.
    #[track_caller]
    pub fn max_pool3d_with_indices(
        &self,
        kernel_size: impl PerAxis<usize>,
        options: MaxPoolOptions,
    ) -> (Tensor, Tensor) {
        sliding(("max_pool3d_with_indices", 3), self, kernel_size.axes(), options).with_indices()
    }

    /// As [`adaptive_max_pool2d`](Self::adaptive_max_pool2d), for signals.
    #[track_caller]
    pub fn adaptive_max_pool1d(&self, output_size: usize) -> Tensor {
        adaptive(("adaptive_max_pool1d", 1), self, Axes::All(output_size)).values()
    }

    /// [`adaptive_max_pool1d`](Self::adaptive_max_pool1d), and indices like those of
    /// [`max_pool1d_with_indices`](Self::max_pool1d_with_indices).
    #[track_caller]
    pub fn adaptive_max_pool1d_with_indices(&self, output_size: usize) -> (Tensor, Tensor) {
        adaptive(("adaptive_max_pool1d_with_indices", 1), self, Axes::All(output_size))
            .with_indices()
    }

    /// Divides images into `output_size` equal parts, and gives the largest of the pixels that each
    /// touches, as [`max_pool2d`](Self::max_pool2d) would.
    #[track_caller]
    pub fn adaptive_max_pool2d(&self, output_size: impl PerAxis<usize>) -> Tensor {
        adaptive(("adaptive_max_pool2d", 2), self, output_size.axes()).values()
    }

    /// [`adaptive_max_pool2d`](Self::adaptive_max_pool2d), and indices like those of
    /// [`max_pool2d_with_indices`](Self::max_pool2d_with_indices).
    #[track_caller]
    pub fn adaptive_max_pool2d_with_indices(
        &self,
        output_size: impl PerAxis<usize>,
    ) -> (Tensor, Tensor) {
        adaptive(("adaptive_max_pool2d_with_indices", 2), self, output_size.axes()).with_indices()
    }

    /// As [`adaptive_max_pool2d`](Self::adaptive_max_pool2d), for volumes.
    #[track_caller]
    pub fn adaptive_max_pool3d(&self, output_size: impl PerAxis<usize>) -> Tensor {
        adaptive(("adaptive_max_pool3d", 3), self, output_size.axes()).values()
    }

    /// [`adaptive_max_pool3d`](Self::adaptive_max_pool3d), and indices like those of
    /// [`max_pool3d_with_indices`](Self::max_pool3d_with_indices).
    #[track_caller]
    pub fn adaptive_max_pool3d_with_indices(
        &self,
        output_size: impl PerAxis<usize>,
    ) -> (Tensor, Tensor) {
        adaptive(("adaptive_max_pool3d_with_indices", 3), self, output_size.axes()).with_indices()
    }
}
