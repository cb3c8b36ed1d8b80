//! Trading channels for resolution, and back.

use crate::Tensor;
use crate::backend::{Result, ensure, error};
use crate::failure::Outcome;
use crate::ops::shape::view::reshape;

/// The channels, rows and columns of `x`, once `factor` is found to be usable.
fn image_dims(x: &Tensor, factor: usize) -> Result<[usize; 3]> {
    ensure!(factor > 0, Value, "needs a factor above 0");
    let dims = x.dims().last_chunk().copied();
    dims.ok_or_else(|| {
        error!(Shape, "needs [..., channels, rows, columns], but the shape is {}", x.shape())
    })
}

fn times(len: usize, factor: usize) -> Result<usize> {
    len.checked_mul(factor).ok_or_else(|| error!(Shape, "a factor of {factor} overflows a size"))
}

/// Each image of `x`, seen as `split`, with those dims in `order`, and then seen as `merged`. The
/// first `channel_dims` of `order` become the channels, which stay last in memory if they were.
#[track_caller]
fn regroup(
    name: &'static str,
    x: &Tensor,
    split: [usize; 5],
    mut order: [usize; 5],
    channel_dims: usize,
    mut merged: [usize; 3],
) -> Result<Tensor> {
    let (outer, image) = x.dims().split_at(x.rank() - 3);
    if x.numel() == 0 {
        return reshape(name, x, &[outer, &merged].concat());
    }
    let is_channels_last = image[0] > 1 && x.strides()[outer.len()] == 1;
    if is_channels_last {
        order.rotate_left(channel_dims);
        merged.rotate_left(1);
    }
    let order = Vec::from_iter((0..outer.len()).chain(order.map(|dim| outer.len() + dim)));
    let moved = reshape(name, x, &[outer, &split].concat())?.permute(order);
    let result = reshape(name, &moved, &[outer, &merged].concat())?;
    Ok(if is_channels_last { result.movedim(-1, -3) } else { result })
}

#[track_caller]
fn pixel_shuffle(x: &Tensor, factor: usize) -> Result<Tensor> {
    let [channels, rows, cols] = image_dims(x, factor)?;
    let group = times(factor, factor)?;
    let divides = channels.is_multiple_of(group);
    ensure!(divides, Shape, "the channels of shape {} are no multiple of {factor}²", x.shape());
    let split = [channels / group, factor, factor, rows, cols];
    let merged = [channels / group, times(rows, factor)?, times(cols, factor)?];
    regroup("pixel_shuffle", x, split, [0, 3, 1, 4, 2], 1, merged)
}

#[track_caller]
fn pixel_unshuffle(x: &Tensor, factor: usize) -> Result<Tensor> {
    let [channels, rows, cols] = image_dims(x, factor)?;
    let divides = rows.is_multiple_of(factor) && cols.is_multiple_of(factor);
    ensure!(divides, Shape, "the sides of shape {} are no multiples of {factor}", x.shape());
    let split = [channels, rows / factor, factor, cols / factor, factor];
    let merged = [times(times(channels, factor)?, factor)?, rows / factor, cols / factor];
    regroup("pixel_unshuffle", x, split, [0, 2, 4, 1, 3], 3, merged)
}

#[cfg_attr(feature = "tracing", crate::trace::ops)]
impl Tensor {
    /// Images of `[..., channels, rows, columns]` that are `factor` times as high and as wide: each
    /// `factor²` channels of a pixel become a square of pixels. A channels-last layout is kept.
    ///
    /// ```
    /// # use railgrad::Tensor;
    /// let pixel = Tensor::from([1.0, 2.0, 3.0, 4.0]).reshape([4, 1, 1]);
    /// assert!(pixel.pixel_shuffle(2).equal(&Tensor::from([[[1.0, 2.0], [3.0, 4.0]]])));
    /// ```
    #[doc(alias("PixelShuffle", "depth_to_space"))]
    #[track_caller]
    pub fn pixel_shuffle(&self, factor: usize) -> Tensor {
        pixel_shuffle(self, factor).or_panic_in("pixel_shuffle")
    }

    /// The inverse of [`pixel_shuffle`](Self::pixel_shuffle).
    #[doc(alias("PixelUnshuffle", "space_to_depth"))]
    #[track_caller]
    pub fn pixel_unshuffle(&self, factor: usize) -> Tensor {
        pixel_unshuffle(self, factor).or_panic_in("pixel_unshuffle")
    }
}
