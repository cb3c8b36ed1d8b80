//! Puts the results of a max pooling back where they came from.

use super::form::{Form, all_axes, windows};
use crate::args::{Axes, arg};
use crate::backend::index::{self, Combine};
use crate::backend::window::Window;
use crate::backend::{Result, copy, ensure, error, shape};
use crate::failure::Outcome;
use crate::ops::index::gather::put;
use crate::ops::shape::view::reshape;
use crate::{PerAxis, Tensor};

/// The pooling that [`Tensor::max_unpool2d_with`] undoes. Each size is one for all axes, or one for each.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
#[non_exhaustive]
pub struct MaxUnpoolOptions {
    stride: Option<Axes<usize>>,
    padding: Option<Axes<usize>>,
    output_size: Option<Axes<usize>>,
}

impl MaxUnpoolOptions {
    /// Windows side by side, without padding.
    pub fn new() -> Self {
        Self::default()
    }

    /// The distance from one window to the next; by default their size.
    pub fn stride(self, stride: impl PerAxis<usize>) -> Self {
        Self { stride: Some(stride.axes()), ..self }
    }

    /// How far the windows reached past each side of the pooling's input.
    pub fn padding(self, padding: impl PerAxis<usize>) -> Self {
        Self { padding: Some(padding.axes()), ..self }
    }

    /// The size of the pooling's input. By default it is what the windows cover, and it must be
    /// less than a stride from that.
    pub fn output_size(self, output_size: impl PerAxis<usize>) -> Self {
        Self { output_size: Some(output_size.axes()), ..self }
    }
}

/// The size along an axis that had so many windows, which is `given` or else what those cover.
fn unpooled_size(window: Window, windows: usize, given: Option<usize>) -> Result<usize> {
    window.check(false)?;
    let [taps, stride, padding] =
        [window.taps, window.stride, window.padding].map(|size| size as i128);
    let covered = (windows as i128 - 1) * stride + taps - 2 * padding;
    let size = given.map_or(covered, |given| given as i128);
    ensure!(
        (size - covered).abs() < stride,
        Shape,
        "an output size of {size} is a stride or more from the {covered} that the windows cover"
    );
    usize::try_from(size).map_err(|_| error!(Shape, "the windows leave an output size of {size}"))
}

#[track_caller]
fn max_unpool(
    (name, axes): (&'static str, usize),
    x: &Tensor,
    indices: &Tensor,
    kernel: Axes<usize>,
    options: MaxUnpoolOptions,
) -> Result<Tensor> {
    let form = Form::of(name, x, axes)?;
    ensure!(
        indices.dims() == x.dims(),
        Shape,
        "needs indices of the shape {}, not {}",
        x.shape(),
        indices.shape()
    );
    let settings =
        [options.stride.unwrap_or(kernel), options.padding.unwrap_or(Axes::All(0)), Axes::All(1)];
    let windows = windows(axes, kernel.triple(axes, 1)?, settings)?;
    let given = options.output_size.map(|size| size.triple(axes, 1)).transpose()?;
    let pooled = form.sizes(x);
    let sizes =
        all_axes(|axis| unpooled_size(windows[axis], pooled[axis], given.map(|all| all[axis])))?;

    let images = form.complete(x)?;
    let planes = |pixels| [images.dims()[0], images.dims()[1], pixels];
    let values = reshape(name, &images, &planes(pooled.iter().product()))?;
    let indices = index::widened(reshape(name, indices, values.dims())?.array())?;
    let zeros =
        Tensor::from_array(copy::full(&planes(shape::count(&sizes)?), 0.into(), x.dtype())?);
    form.resized(&put(name, zeros, 2, &indices, arg(values), Combine::Replace)?, sizes)
}

#[cfg_attr(feature = "tracing", crate::trace::ops)]
impl Tensor {
    /// As [`max_unpool2d`](Self::max_unpool2d), for signals.
    #[track_caller]
    pub fn max_unpool1d(&self, indices: &Tensor, kernel_size: usize) -> Tensor {
        self.max_unpool1d_with(indices, kernel_size, MaxUnpoolOptions::new())
    }

    /// [`max_unpool1d`](Self::max_unpool1d) with options.
    #[track_caller]
    pub fn max_unpool1d_with(
        &self,
        indices: &Tensor,
        kernel_size: usize,
        options: MaxUnpoolOptions,
    ) -> Tensor {
        let name = "max_unpool1d";
        max_unpool((name, 1), self, indices, Axes::All(kernel_size), options).or_panic_in(name)
    }

    /// Puts each pixel back at the position that [`max_pool2d_with_indices`](Self::max_pool2d_with_indices)
    /// gave for it, among zeros. Of pixels that name the same position, the last stays.
    ///
    /// ```
    /// # use railgrad::prelude::*;
    /// let image = Tensor::from([[[1.0, 2.0], [5.0, 3.0]]]);
    /// let (largest, indices) = image.max_pool2d_with_indices(2, nn::MaxPoolOptions::new());
    /// assert_eq!(largest.max_unpool2d(&indices, 2).data(), [0.0, 0.0, 5.0, 0.0]);
    /// ```
    #[track_caller]
    pub fn max_unpool2d(&self, indices: &Tensor, kernel_size: impl PerAxis<usize>) -> Tensor {
        self.max_unpool2d_with(indices, kernel_size, MaxUnpoolOptions::new())
    }

    /// [`max_unpool2d`](Self::max_unpool2d) with options.
    #[track_caller]
    pub fn max_unpool2d_with(
        &self,
        indices: &Tensor,
        kernel_size: impl PerAxis<usize>,
        options: MaxUnpoolOptions,
    ) -> Tensor {
        let name = "max_unpool2d";
        max_unpool((name, 2), self, indices, kernel_size.axes(), options).or_panic_in(name)
    }

    /// As [`max_unpool2d`](Self::max_unpool2d), for volumes.
    #[track_caller]
    pub fn max_unpool3d(&self, indices: &Tensor, kernel_size: impl PerAxis<usize>) -> Tensor {
        self.max_unpool3d_with(indices, kernel_size, MaxUnpoolOptions::new())
    }

    /// [`max_unpool3d`](Self::max_unpool3d) with options.
    #[track_caller]
    pub fn max_unpool3d_with(
        &self,
        indices: &Tensor,
        kernel_size: impl PerAxis<usize>,
        options: MaxUnpoolOptions,
    ) -> Tensor {
        let name = "max_unpool3d";
        max_unpool((name, 3), self, indices, kernel_size.axes(), options).or_panic_in(name)
    }
}
