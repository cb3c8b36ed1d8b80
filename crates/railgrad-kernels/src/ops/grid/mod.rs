//! Sampling images and volumes at the points of a grid, and its two gradients.
//!
//! Points go a block at a time. Vector loops first find each point's corners, the pixels that it
//! blends, and their weights. Then few channels are gathered plane by plane, with a lane for each
//! point, and many go pixel by pixel in NHWC, with a lane for each channel.
//!
//! An input is `[batch, channels, ...]` and a grid `[batch, ..., axes]`, with as many dims between
//! as there are axes. All arrays have one dtype, `f32` or `f64`.

mod axis;
mod corners;
mod gather;
mod scatter;

use crate::array::Array;
use crate::dtype::DType;
use crate::ops::copy;
use crate::ops::interpolant::{BICUBIC, LINEAR, NEAREST, Piece};
use crate::ops::planes::SHORT_RUN;
use crate::shape::Sizes;
use crate::{error::Result, with_float};

/// The most pixels in a plane: the largest `f32` that is an `i32`, as an index must be.
pub const MOST_PIXELS: usize = (1 << 31) - 128;

/// From so many channels on, vectors go across them.
const MANY_CHANNELS: usize = SHORT_RUN;

/// How the pixels around a point are blended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each is PyTorch's mode of that name")]
pub enum Mode {
    Nearest,
    Linear,
    Cubic,
}

impl Mode {
    /// The weight of each tap along an axis.
    fn pieces(self) -> &'static [Piece] {
        match self {
            Self::Nearest => &NEAREST,
            Self::Linear => &LINEAR,
            Self::Cubic => &BICUBIC,
        }
    }
}

/// What a grid finds outside the input.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum GridPadding {
    /// Zeros.
    #[default]
    Zeros,
    /// The nearest pixel of the border.
    Border,
    /// The input again, mirrored at the coordinates -1 and 1 as often as it takes.
    Reflection,
}

/// A way to sample, or one of its partial derivatives by the coordinates.
#[derive(Clone, Copy, Debug)]
pub struct Sampler {
    /// How pixels are blended.
    pub mode: Mode,
    /// What lies outside.
    pub padding: GridPadding,
    /// Whether -1 and 1 are the centres of the outermost pixels, and not their outer edges.
    pub align_corners: bool,
    /// How often it is differentiated by x, by y and by z.
    pub orders: [usize; 3],
}

impl Sampler {
    /// Its derivative by one coordinate.
    pub fn along(mut self, axis: usize) -> Self {
        self.orders[axis] += 1;
        self
    }

    /// The value of each channel of `input` at each point of `grid`.
    pub fn sample(self, input: &Array, grid: &Array) -> Result<Array> {
        let dims = sampled_dims(input.dims(), grid);
        if dims.contains(&0) {
            return copy::full(&dims, 0.into(), input.dtype());
        }
        with_float!(input.dtype(), T => gather::sample::<T>(self, input, &row_major(grid)?, &dims))
    }

    /// The gradient of the grid, if that of [`sample`](Self::sample)'s result is `grad`.
    pub fn grid_gradient(self, input: &Array, grid: &Array, grad: &Array) -> Result<Array> {
        assert!(*grad.dims() == *sampled_dims(input.dims(), grid));
        if grad.numel() == 0 || self.mode == Mode::Nearest {
            return copy::full(grid.dims(), 0.into(), grid.dtype());
        }
        with_float!(input.dtype(), T => gather::grid_gradient::<T>(self, input, &row_major(grid)?, grad))
    }

    /// The transpose of [`sample`](Self::sample): `values` spread over an input of `dims`.
    pub fn spread(self, values: &Array, grid: &Array, dims: &[usize]) -> Result<Array> {
        assert!(*values.dims() == *sampled_dims(dims, grid));
        if values.numel() == 0 {
            return copy::full(dims, 0.into(), values.dtype());
        }
        with_float!(values.dtype(), T => scatter::spread::<T>(self, values, &row_major(grid)?, dims))
    }

    /// The pixels that a point blends.
    fn corners(self, axes: usize) -> usize {
        self.mode.pieces().len().pow(axes as u32)
    }
}

/// The shape of the result, once an input of `dims` and `grid` are found to fit each other.
fn sampled_dims(dims: &[usize], grid: &Array) -> Sizes {
    let axes = dims.len() - 2;
    assert!((2..=3).contains(&axes) && grid.rank() == dims.len());
    assert!(grid.dims()[0] == dims[0] && grid.dims()[axes + 1] == axes);
    assert!(matches!(grid.dtype(), DType::F32 | DType::F64));
    dims[..2].iter().chain(&grid.dims()[1..=axes]).copied().collect()
}

/// Whether an input of `dims` has many channels, and offsets of 32 bits reach all of a sample.
fn suits_channels_last(dims: &[usize]) -> bool {
    dims[1] >= MANY_CHANNELS && u32::try_from(dims[1..].iter().product::<usize>()).is_ok()
}

/// The order in memory of the dims of `[batch, channels, ...]`, outermost first.
fn memory_order(rank: usize, is_channels_last: bool) -> Sizes {
    let mut order: Sizes = (0..rank).collect();
    if is_channels_last {
        order[1..].rotate_left(1);
    }
    order
}

/// `array` with its dims in that order, in a contiguous array.
fn arranged(array: &Array, is_channels_last: bool) -> Result<Array> {
    let order = memory_order(array.rank(), is_channels_last);
    row_major(&array.with_layout(array.layout().permute(&order)))
}

fn row_major(array: &Array) -> Result<Array> {
    if array.is_contiguous() { Ok(array.clone()) } else { copy::contiguous(array, array.dtype()) }
}

#[cfg(test)]
mod tests;
