//! Convolutions with filters of one pixel, as plain matrix products of the images where they lie.

use super::{Convolution, Operands};
use crate::array::Array;
use crate::error::Result;
use crate::gemm::matmul;
use crate::layout::Layout;
use crate::ops::planes::CHANNELS_LAST;
use crate::ops::window::Window;

/// The fewest pixels in a row-major image that repay a product of its own.
const MIN_PIXELS: usize = 256;

/// Whether each result is a mix of all channels of the same pixel.
pub(super) fn applies(convolution: &Convolution) -> bool {
    let is_plain = |window: Window| (window.taps, window.stride, window.padding) == (1, 1, 0);
    convolution.groups == 1
        && convolution
            .slides
            .iter()
            .all(|slide| is_plain(slide.window) && slide.input == slide.output)
}

/// Channels-last images as a matrix with a row for each pixel.
fn pixel_rows(images: &Array) -> Option<Array> {
    let (dims, ordered) = (images.dims(), images.layout().permute(&CHANNELS_LAST));
    let matrix = ordered.reshape(&[dims[0] * dims[2] * dims[3], dims[1]]);
    matrix.filter(Layout::is_contiguous).map(|matrix| images.with_layout(matrix))
}

/// The layout of a contiguous array under another shape.
fn reshaped(array: &Array, dims: &[usize]) -> Layout {
    array.layout().reshape(dims).expect("it is contiguous")
}

/// The convolution or its transpose, lying as the source does, unless that lies badly for it.
pub(super) fn apply(
    Operands { source, weight, bias, transposed }: Operands,
) -> Result<Option<Array>> {
    let mix = weight.layout().permute(if transposed { &[1, 0] } else { &[0, 1] });
    let (&[images, channels, rows, cols], filters) = (source.dims(), mix.dims()[0]) else {
        return Ok(None);
    };
    if let Some(pixels) = pixel_rows(source) {
        let product = matmul(&pixels, &weight.with_layout(mix.transpose(0, 1)), bias)?;
        return Ok(Some(product.with_layout(
            reshaped(&product, &[images, rows, cols, filters]).permute(&[0, 3, 1, 2]),
        )));
    }
    if !source.layout().is_contiguous() || rows * cols < MIN_PIXELS {
        return Ok(None);
    }
    let planes = source.with_layout(reshaped(source, &[images, channels, rows * cols]));
    let column = bias.map(|bias| bias.with_layout(bias.layout().unsqueeze(1)));
    let product = matmul(&weight.with_layout(mix), &planes, column.as_ref())?;
    Ok(Some(product.with_layout(reshaped(&product, &[images, filters, rows, cols]))))
}

/// The gradient of the weights, if both lie channels-last.
pub(super) fn weight_gradient(input: &Array, grad: &Array) -> Result<Option<Array>> {
    let Some((input, grad)) = pixel_rows(input).zip(pixel_rows(grad)) else { return Ok(None) };
    let product = matmul(&grad.with_layout(grad.layout().transpose(0, 1)), &input, None)?;
    Ok(Some(product.with_layout(product.layout().unsqueeze(2).unsqueeze(3))))
}
