//! Signals and images, batched or not, in the one form that the kernels take.

use crate::Tensor;
use crate::args::Axes;
use crate::backend::window::Window;
use crate::backend::{Result, Sizes, ensure};
use crate::ops::shape::view::reshape;

/// How a tensor differs from `[batch, channels, rows, columns]`.
#[derive(Clone, Copy)]
pub(crate) struct Form {
    name: &'static str,
    /// 1 for signals and 2 for images.
    axes: usize,
    batched: bool,
}

impl Form {
    /// The form of `x`, as the input of the op `name` over so many `axes`, none of which is empty.
    pub fn of(name: &'static str, x: &Tensor, axes: usize) -> Result<Self> {
        let shape = x.shape();
        let sizes = if axes == 1 { "length" } else { "rows, columns" };
        ensure!(
            x.rank() == axes + 1 || x.rank() == axes + 2,
            Shape,
            "needs [batch, channels, {sizes}] or [channels, {sizes}], but the shape is {shape}"
        );
        let is_filled = !x.dims()[x.rank() - axes..].contains(&0);
        ensure!(is_filled, Shape, "needs {sizes} above 0, but the shape is {shape}");
        Ok(Self { name, axes, batched: x.rank() == axes + 2 })
    }

    /// `x` with all four dims.
    #[track_caller]
    pub fn complete(self, x: &Tensor) -> Result<Tensor> {
        let (outer, sizes) = x.dims().split_at(x.rank() - self.axes);
        let padded =
            |dims: &[usize]| [if dims.len() == 2 { dims[0] } else { 1 }, dims[dims.len() - 1]];
        reshape(self.name, x, [padded(outer), padded(sizes)].as_flattened())
    }

    /// A result of four dims in this form.
    #[track_caller]
    pub fn restore(self, result: &Tensor) -> Result<Tensor> {
        let kept = [self.batched, true, self.axes == 2, true];
        let dims: Sizes = (0..4).filter(|&dim| kept[dim]).map(|dim| result.dims()[dim]).collect();
        reshape(self.name, result, &dims)
    }

    /// The windows down and across.
    pub fn windows(
        self,
        taps: [usize; 2],
        [stride, padding, dilation]: [Axes<usize>; 3],
    ) -> Result<[Window; 2]> {
        let stride = stride.pair(self.axes, 1)?;
        let dilation = dilation.pair(self.axes, 1)?;
        let padding = padding.pair(self.axes, 0)?;
        Ok([0, 1].map(|axis| Window {
            taps: taps[axis],
            stride: stride[axis],
            padding: padding[axis],
            dilation: dilation[axis],
        }))
    }
}

/// What `make` gives for the rows and for the columns.
pub(crate) fn both_axes<T>(make: impl Fn(usize) -> Result<T>) -> Result<[T; 2]> {
    Ok([make(0)?, make(1)?])
}
