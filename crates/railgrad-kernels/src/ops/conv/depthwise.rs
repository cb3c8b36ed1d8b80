//! Depthwise convolution on NHWC for the usual filters, with vectors across the channels.
//!
//! A tile is some neighbouring results of one row. Each pixel that it reads is loaded once for all
//! the taps across that meet it. The images are read in place, and the padding is skipped.

use super::geometry::{Axes, Grid, Sweep};
use super::implicit_gemm;
use super::pass::Pass;
use super::tasks::{self, Task, Tiling};
use crate::dispatch;
use crate::error::Result;
use crate::simd::prefetch::prefetch_bytes;
use crate::simd::{Isa, Vector, lanewise};

/// The results in a tile. Their sums, a row of the widest filter and a pixel fit 16 registers.
const COLS: usize = 7;

/// The results in a patch, which get their epilogue before they leave L2.
const PATCH_ELEMENTS: usize = 1 << 14;

/// Computes a pass of merged filters, by implicit GEMM unless a loop here fits it.
///
/// # Safety
/// As for [`implicit_gemm::run`].
pub(super) unsafe fn run(pass: &Pass<f32>) -> Result<()> {
    let channels = pass.filters.shape.outputs;
    let Sweep { taps, stride, dilation, .. } = pass.sweeps.across;
    let fits = pass.source.rank() == 4
        && pass.source.layout().strides()[1] == 1
        && channels >= pass.kernel.lanes()
        && dilation == 1;
    let sweep: unsafe fn(&Row) = match (taps, stride) {
        (3, 1) if fits => sweep::<3, 1>,
        (3, 2) if fits => sweep::<3, 2>,
        (5, 1) if fits => sweep::<5, 1>,
        (5, 2) if fits => sweep::<5, 2>,
        (7, 1) if fits => sweep::<7, 1>,
        // SAFETY: the caller's promise.
        _ => return unsafe { implicit_gemm::run(pass) },
    };
    let panels = implicit_gemm::panels(pass.filters, pass.kernel);
    let weight_stride = panels.blocking.panel(0).stride;
    let windows = PATCH_ELEMENTS.div_ceil(COLS * channels);
    let tiling = Tiling { cell: Axes { across: COLS, ..Axes::ONES }, windows };
    // SAFETY: the caller's promise, and each task writes all of its own results.
    unsafe { tasks::run(pass, &panels, tiling, &|task| compute(pass, weight_stride, sweep, task)) }
}

/// Neighbouring results in one row of the target, and the rows of the source that they read.
#[derive(Clone, Copy)]
struct Row {
    /// The first of those `rows`, each of which has `width` pixels.
    source: *const f32,
    rows: usize,
    width: usize,
    row_step: usize,
    pixel_stride: usize,
    /// From those rows to the ones that the next row of results reads.
    next_step: usize,
    /// The column under the first tap of the first result.
    left: i64,
    /// The tap that meets it, and the step to the next, which wraps if the filters are flipped.
    weights: *const f32,
    tap_step: usize,
    bias: Option<*const f32>,
    channels: usize,
    target: *mut f32,
    target_stride: usize,
    len: usize,
}

/// # Safety
/// The task is one of that pass, which `sweep` fits, and nothing else uses its results.
unsafe fn compute(
    pass: &Pass<f32>,
    weight_stride: usize,
    sweep: unsafe fn(&Row),
    task: &mut Task<f32>,
) -> Result<()> {
    let Axes { down, across, .. } = pass.sweeps;
    let sizes = Grid::sizes_of(pass.source);
    let strides = Grid::strides_of(pass.source);
    let cols = task.patch.cols.start * COLS..across.windows.min(task.patch.cols.end * COLS);
    let (first_tap, tap_step) = match pass.filters.flipped {
        true => ((down.taps * across.taps).saturating_sub(1), weight_stride.wrapping_neg()),
        false => (0, weight_stride),
    };
    let weights = task.block(0, 0)?.wrapping_add(first_tap * weight_stride);
    let to = pass.target.strides;
    for image in task.patch.images.clone() {
        for nth in task.patch.rows.clone() {
            let taps = down.taps_inside(nth, sizes.rows);
            let top = (down.start(nth) + taps.start as i64 * down.dilation as i64) as usize;
            let first = (image * strides.images).wrapping_add(top.wrapping_mul(strides.rows));
            let corner = image * to.images + nth * to.rows + cols.start * to.cols;
            let row = Row {
                source: pass.source.as_ptr().cast::<f32>().wrapping_add(first),
                rows: taps.len(),
                width: sizes.cols,
                row_step: down.dilation.wrapping_mul(strides.rows),
                pixel_stride: strides.cols,
                next_step: down.stride.wrapping_mul(strides.rows),
                left: across.start(cols.start),
                weights: weights.wrapping_add((taps.start * across.taps).wrapping_mul(tap_step)),
                tap_step,
                bias: pass.bias.map(<[f32]>::as_ptr),
                channels: pass.filters.shape.outputs,
                target: pass.target.start.wrapping_add(corner),
                target_stride: to.cols,
                len: cols.len(),
            };
            // SAFETY: those rows and taps exist, and the results are inside the patch.
            unsafe { sweep(&row) };
        }
    }
    Ok(())
}

/// # Safety
/// All that the `row` describes exists, for filters of so many `TAPS` across at that `STRIDE`. It has
/// a vector of channels at least.
unsafe fn sweep<const TAPS: usize, const STRIDE: usize>(row: &Row) {
    // SAFETY: the caller's promise.
    dispatch!(isa => unsafe { tiles::<_, TAPS, STRIDE>(isa, *row) });
}

/// # Safety
/// As for [`sweep`].
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "plain ranges unroll, and compile soonest")]
unsafe fn tiles<I: Isa, const TAPS: usize, const STRIDE: usize>(isa: I, row: Row) {
    let Row { rows, width, pixel_stride, tap_step, channels, .. } = row;
    let lanes = I::F32::LANES;
    let zero = I::F32::splat(isa, 0.0);
    for first in (0..row.len).step_by(COLS) {
        let left = row.left + (first * STRIDE) as i64;
        // A bit for each column of the tile that the source has.
        let before = |col: i64| (1_u32 << (col - left).clamp(0, 31)) - 1;
        let inside = before(width as i64) & !before(0);
        let corner = row.source.wrapping_add((left as usize).wrapping_mul(pixel_stride));
        let lowest = corner
            .wrapping_add(rows.wrapping_sub(1).wrapping_mul(row.row_step))
            .wrapping_add(row.next_step);
        let target = row.target.wrapping_add(first * row.target_stride);
        for vector in 0..channels.div_ceil(lanes) {
            // The last overlaps the one before it.
            let channel = (vector * lanes).min(channels - lanes);
            // Each vector asks for its share of the pixels below the tile, and of the next tile's results.
            for up in 0..STRIDE {
                let below =
                    lowest.wrapping_sub(up * row.row_step).wrapping_add(channel * COLS * STRIDE);
                prefetch_bytes(below.cast(), COLS * STRIDE * size_of::<I::F32>());
            }
            let beside = target.wrapping_add(COLS * (channels + channel));
            prefetch_bytes(beside.cast(), COLS * size_of::<I::F32>());
            // SAFETY: the caller's promise, and only columns inside the source are read.
            unsafe {
                let mut sums = [zero; COLS];
                let mut line = corner.wrapping_add(channel);
                let mut weights = row.weights.wrapping_add(channel);
                for _ in 0..rows {
                    let factors: [I::F32; TAPS] = lanewise(
                        zero,
                        #[inline(always)]
                        |tap| Vector::load(isa, weights.wrapping_add(tap.wrapping_mul(tap_step))),
                    );
                    let mut from = line;
                    // The compiler would leave a loop this long rolled, with the sums in memory.
                    macro_rules! columns {
                        ($($col:literal)+) => {$(
                            if const { $col < (COLS - 1) * STRIDE + TAPS } && inside & 1 << $col != 0 {
                                let pixel: I::F32 = Vector::load(isa, from);
                                for i in 0..COLS {
                                    let tap = usize::wrapping_sub($col, i * STRIDE);
                                    if tap < TAPS {
                                        sums[i] = pixel.mul_add(factors[tap], sums[i]);
                                    }
                                }
                            }
                            from = from.wrapping_add(pixel_stride);
                        )+};
                    }
                    const { assert!((COLS - 1) * STRIDE + TAPS <= 17) };
                    columns!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16);
                    let _ = from;
                    line = line.wrapping_add(row.row_step);
                    weights = weights.wrapping_add(TAPS.wrapping_mul(tap_step));
                }
                let bias = match row.bias {
                    Some(bias) => Vector::load(isa, bias.add(channel)),
                    None => zero,
                };
                for i in 0..COLS {
                    if first + i < row.len {
                        (sums[i] + bias).store(target.add(i * row.target_stride + channel));
                    }
                }
            }
        }
    }
}
