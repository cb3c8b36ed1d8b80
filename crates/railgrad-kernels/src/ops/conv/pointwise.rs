//! Pointwise (1×1) convolutions as plain GEMM, on the images where they lie.

use super::geometry::channels_last;
use crate::array::Array;
use crate::epilogue::Epilogue;
use crate::error::Result;
use crate::gemm::{Rhs, matmul, matmul_with};
use crate::layout::Layout;
use crate::ops::copy;
use crate::shape::{self, Sizes};

/// The fewest pixels in an NCHW image that repay a product of its own.
const MIN_PIXELS: usize = 256;

/// The pixels of one of `images`.
fn pixels_of(images: &Array) -> usize {
    images.dims()[2..].iter().product()
}

/// Whether each of `images` is a matrix with a row for each channel, and worth a product.
pub(super) fn is_large_nchw(images: &Array) -> bool {
    images.is_contiguous() && pixels_of(images) >= MIN_PIXELS
}

/// Whether `images` are NHWC without gaps, and so a matrix with a row for each pixel.
pub(super) fn is_dense_nhwc(images: &Array) -> bool {
    images.layout().permute(&channels_last(images.rank())).is_contiguous()
}

/// `images` with their dims in `order`, under another shape. They are copied if no view will do.
pub(super) fn arranged(images: &Array, order: &[usize], dims: &[usize]) -> Result<Array> {
    let ordered = images.with_layout(images.layout().permute(order));
    if let Some(layout) = ordered.layout().reshape(dims) {
        return Ok(images.with_layout(layout));
    }
    Ok(copy::contiguous(&ordered, images.dtype())?.with_layout(Layout::contiguous(dims)?))
}

/// `images` as a matrix with a row for each pixel.
pub(super) fn pixel_rows(images: &Array) -> Result<Array> {
    let dims = images.dims();
    arranged(images, &channels_last(dims.len()), &[dims[0] * pixels_of(images), dims[1]])
}

/// Pixels by channels, times `weights` of channels by filters. The result is NHWC.
pub(super) fn nhwc(source: &Array, weights: Rhs, epilogue: Epilogue) -> Result<Array> {
    let images = source.dims()[0];
    let order = channels_last(source.rank());
    let by_image = is_large_nchw(source) && !is_dense_nhwc(source);
    let pixels = |all: &Array| match by_image {
        true => arranged(all, &order, &[images, pixels_of(source), all.dims()[1]]),
        false => pixel_rows(all),
    };
    let residual = epilogue.residual.map(pixels).transpose()?;
    let epilogue = Epilogue { residual: residual.as_ref(), ..epilogue };
    let product = matmul_with(&pixels(source)?, weights, epilogue)?;
    let dims = shape::replaced(source.dims(), 1, product.dims()[product.rank() - 1]);
    Ok(product.with_layout(Layout::dense(&dims, order.iter().copied())?))
}

/// `weights` of filters by channels, times the channels by pixels of each image. The result is NCHW.
pub(super) fn nchw(source: &Array, weights: &Array, epilogue: Epilogue) -> Result<Array> {
    let images = source.dims()[0];
    let order: Sizes = (0..source.rank()).collect();
    let planes = |all: &Array| arranged(all, &order, &[images, all.dims()[1], pixels_of(source)]);
    let bias = epilogue.bias.map(|bias| bias.with_layout(bias.layout().unsqueeze(1)));
    let residual = epilogue.residual.map(planes).transpose()?;
    let epilogue = Epilogue { bias: bias.as_ref(), residual: residual.as_ref(), ..epilogue };
    let product = matmul_with(weights, Rhs::Strided(&planes(source)?), epilogue)?;
    Ok(product.with_layout(Layout::contiguous(&shape::replaced(
        source.dims(),
        1,
        weights.dims()[0],
    ))?))
}

/// The gradient of the weights: filters by pixels, times pixels by channels.
pub(super) fn weight_gradient(input: &Array, grad: &Array) -> Result<Array> {
    let grad = pixel_rows(grad)?;
    let by_filters = grad.with_layout(grad.layout().transpose(0, 1));
    let product = matmul(&by_filters, &pixel_rows(input)?, None)?;
    let layout =
        (2..input.rank()).fold(product.layout().clone(), |layout, dim| layout.unsqueeze(dim));
    Ok(product.with_layout(layout))
}
