//! A transposed convolution as one GEMM and col2im: each pixel of the source is multiplied into a
//! whole window, and the windows are added up where they overlap.
//!
//! The taps lie along N, so a few channels still fill vectors, and no padding is multiplied.

use super::geometry::{Axes, channels_last};
use super::pass::{apply_epilogue, lying_in};
use super::pointwise::{arranged, pixel_rows};
use crate::array::Array;
use crate::epilogue::Epilogue;
use crate::error::Result;
use crate::gemm::matmul;
use crate::layout::Layout;
use crate::number::Float;
use crate::ops::copy::{self, into_dtype};
use crate::ops::window::{Slide, steps_inside};
use crate::strided::lines::build;

/// The additions in a task.
const TASK: usize = 1 << 14;

/// The transpose of a convolution of images in one group, as NHWC of these `dims`. No operand is empty.
pub(super) fn run<T: Float>(
    Axes { down, across, .. }: Axes<Slide>,
    source: &Array,
    weight: &Array,
    Epilogue { bias, residual, activation }: Epilogue,
    dims: &[usize],
) -> Result<Array> {
    let channels = dims[1];
    let taps = down.window.taps * across.window.taps;
    let window_len = channels * taps;
    let weight = into_dtype(weight.clone(), T::DTYPE)?;
    let matrix = arranged(&weight, &[0, 1, 2, 3], &[weight.dims()[0], window_len])?;
    let windows = matmul(&pixel_rows(&into_dtype(source.clone(), T::DTYPE)?)?, &matrix, None)?;
    let windows = match windows.is_contiguous() {
        true => windows,
        false => copy::contiguous(&windows, T::DTYPE)?,
    };
    let windows = windows.as_slice::<T>().expect("it is contiguous");
    let bias = bias.map(copy::to_vec::<T>).transpose()?;
    let line_len = across.input * channels;
    let lines_per_task = TASK.div_ceil(windows.len().div_ceil(dims[0] * down.input));
    let order = channels_last(4);
    let layout = Layout::dense(dims, order.iter().copied())?;
    let residual = residual.map(|all| lying_in::<T>(all, &order)).transpose()?;
    let residual = residual.map(|all| all.with_layout(all.layout().permute(&order)));
    let residual = residual.as_ref().map(|all| all.as_slice::<T>().expect("it is dense"));
    build(T::DTYPE, layout, lines_per_task * line_len, &|start, out: &mut [T]| {
        for (nth, line) in (start / line_len..).zip(out.chunks_mut(line_len)) {
            if let Some(bias) = &bias {
                line.chunks_mut(channels).for_each(|pixel| pixel.copy_from_slice(bias));
            }
            for tap in 0..down.window.taps {
                if let Some(row) = window_reaching(down, nth % down.input, tap) {
                    let first = (nth / down.input * down.output + row) * across.output;
                    let windows = &windows[first * window_len + tap * across.window.taps..];
                    add_row(across, windows, taps, line);
                }
            }
        }
        apply_epilogue(out, residual.map(|all| &all[start..]), activation);
        Ok(())
    })
}

/// The window that has this `tap` at a `position`.
fn window_reaching(slide: Slide, position: usize, tap: usize) -> Option<usize> {
    let distance = position as i64 - slide.start(0) - tap as i64 * slide.window.dilation as i64;
    let distance = usize::try_from(distance).ok()?;
    let window = distance / slide.window.stride;
    (distance.is_multiple_of(slide.window.stride) && window < slide.output).then_some(window)
}

/// Adds one row of taps of a row of `windows`, whose channels are `taps` apart, to a `line` of pixels.
fn add_row<T: Float>(across: Slide, windows: &[T], taps: usize, line: &mut [T]) {
    let channels = line.len() / across.input;
    let stride = across.window.stride;
    for tap in 0..across.window.taps {
        let start = across.start(0) + tap as i64 * across.window.dilation as i64;
        let inside = steps_inside(start, stride, across.output, across.input);
        for channel in 0..if inside.is_empty() { 0 } else { channels } {
            let first = (start + inside.start as i64 * stride as i64) as usize;
            let sums = &mut line[first * channels + channel..];
            let terms = &windows[(inside.start * channels + channel) * taps + tap..];
            for nth in 0..inside.len() {
                sums[nth * stride * channels] += terms[nth * channels * taps];
            }
        }
    }
}
