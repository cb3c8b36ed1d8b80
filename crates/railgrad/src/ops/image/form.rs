//! Signals, images and volumes, batched or not, in the form that the kernels take.

use crate::Tensor;
use crate::args::Axes;
use crate::backend::window::Window;
use crate::backend::{Result, Sizes, ensure};
use crate::ops::shape::view::reshape;

/// How a tensor differs from `[batch, channels, rows, columns]`, or from a batch of volumes.
#[derive(Clone, Copy)]
pub(crate) struct Form {
    name: &'static str,
    /// 1 for signals, 2 for images and 3 for volumes.
    axes: usize,
    batched: bool,
}

impl Form {
    /// The form of `x`, as the input of the op `name` over so many `axes`, none of which is empty.
    pub fn of(name: &'static str, x: &Tensor, axes: usize) -> Result<Self> {
        let shape = x.shape();
        let sizes = ["length", "rows, columns", "layers, rows, columns"][axes - 1];
        ensure!(
            x.rank() == axes + 1 || x.rank() == axes + 2,
            Shape,
            "needs [batch, channels, {sizes}] or [channels, {sizes}], but the shape is {shape}"
        );
        let is_filled = !x.dims()[x.rank() - axes..].contains(&0);
        ensure!(is_filled, Shape, "needs {sizes} above 0, but the shape is {shape}");
        Ok(Self { name, axes, batched: x.rank() == axes + 2 })
    }

    /// The layers, rows and columns of `x`.
    pub fn sizes(self, x: &Tensor) -> [usize; 3] {
        let mut sizes = [1; 3];
        sizes[3 - self.axes..].copy_from_slice(&x.dims()[x.rank() - self.axes..]);
        sizes
    }

    /// `x` with all four dims, or with five if it holds volumes.
    #[track_caller]
    pub fn complete(self, x: &Tensor) -> Result<Tensor> {
        let outer = &x.dims()[..x.rank() - self.axes];
        let outer = [if outer.len() == 2 { outer[0] } else { 1 }, outer[outer.len() - 1]];
        let sizes = self.sizes(x).into_iter().skip(usize::from(self.axes < 3));
        reshape(self.name, x, &outer.into_iter().chain(sizes).collect::<Sizes>())
    }

    /// A [complete](Self::complete) result in this form.
    #[track_caller]
    pub fn restore(self, result: &Tensor) -> Result<Tensor> {
        self.resized(result, self.sizes(result))
    }

    /// A `result` that has a batch and channels, in this form and with these `sizes`.
    #[track_caller]
    pub fn resized(self, result: &Tensor, sizes: [usize; 3]) -> Result<Tensor> {
        let outer = &result.dims()[usize::from(!self.batched)..2];
        let dims: Sizes = outer.iter().chain(&sizes[3 - self.axes..]).copied().collect();
        reshape(self.name, result, &dims)
    }
}

/// The windows along the layers, rows and columns of an input of so many `axes`.
pub(crate) fn windows(
    axes: usize,
    taps: [usize; 3],
    [stride, padding, dilation]: [Axes<usize>; 3],
) -> Result<[Window; 3]> {
    let stride = stride.triple(axes, 1)?;
    let dilation = dilation.triple(axes, 1)?;
    let padding = padding.triple(axes, 0)?;
    Ok([0, 1, 2].map(|axis| Window {
        taps: taps[axis],
        stride: stride[axis],
        padding: padding[axis],
        dilation: dilation[axis],
    }))
}

/// What `make` gives for the layers, for the rows and for the columns.
pub(crate) fn all_axes<T>(make: impl Fn(usize) -> Result<T>) -> Result<[T; 3]> {
    Ok([make(0)?, make(1)?, make(2)?])
}

/// What `make` gives for the rows and for the columns.
pub(crate) fn both_axes<T>(make: impl Fn(usize) -> Result<T>) -> Result<[T; 2]> {
    Ok([make(0)?, make(1)?])
}
