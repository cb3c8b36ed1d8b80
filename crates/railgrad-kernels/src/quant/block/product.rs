//! Products of floats with block matrices, in integers: one fork quantises, and one multiplies.
//!
//! A row's result depends on nothing but that row, so a prompt, a batch and decoding agree bit for bit.

use super::activations::{Span, quantize_tile};
use super::matrix::BlockMatrix;
use super::microkernel::{self, STREAMS, Tiles, multiply_row};
use super::strip::{Strip, Unpacked};
use crate::array::Array;
use crate::dtype::DType;
use crate::epilogue::Epilogue;
use crate::memory::scratch::Scratch;
use crate::quant::output::{Finish, Output, contiguous, floats, result_dims};
use crate::quant::tasks::{Area, Grid, PANEL, QUANTIZE_GRAIN, slabs};
use crate::simd::prefetch::Prefetcher;
use crate::threads::ranges::spans;
use crate::threads::{for_each_chunk, try_for_each};
use crate::{ensure, error::Result, vectorize};
use smallvec::SmallVec;
use std::mem::MaybeUninit;
use std::ops::Range;

/// The largest task of several rows, whose activations and sums stay in L2. More rows share an
/// unpacked panel, and more panels share the activations.
const TASK: Area<usize> = Area { rows: 192, panels: 8 };

/// The most spans of a panel that are unpacked at a time, into L1.
const STRIP_SPANS: usize = 24;

/// Up to so many rows, each reads a task's weights by itself, which is sooner than unpacking them.
const FEW_ROWS: usize = 2;

/// The bytes of weights in a task of one row. More restart the streams less often, and fewer let a
/// thread that is ahead take over more.
const ROW_TASK_BYTES: usize = 512 << 10;

/// The most panels in such a task, whose sums stay in L1.
const ROW_TASK_PANELS: usize = 128;

/// `x · matrixᵀ` with an `epilogue`, for `x` of `f32` in `[.., inputs]` and any layout.
///
/// `x` is quantised to bytes, by 32 values. A row with a NaN or an infinity gives nothing finite.
pub fn matmul_with(x: &Array, matrix: &BlockMatrix, epilogue: Epilogue) -> Result<Array> {
    let target = Target::new(x, (matrix, epilogue), None)?;
    multiply(x, std::slice::from_ref(&target))?;
    // SAFETY: the tasks have covered it.
    Ok(unsafe { target.output.finish() })
}

/// [`matmul_with`] for each of the `products`, with `x` quantised once and all of them in one fork.
pub fn matmul_many(
    x: &Array,
    products: &[(&BlockMatrix, Epilogue)],
) -> Result<impl ExactSizeIterator<Item = Array> + use<>> {
    let mut targets = SmallVec::<[Target; 4]>::new();
    for &product in products {
        targets.push(Target::new(x, product, None)?);
    }
    multiply(x, &targets)?;
    // SAFETY: the tasks have covered them.
    let results = targets.into_iter().map(|target| unsafe { target.output.finish() });
    Ok(results.collect::<SmallVec<[Array; 4]>>().into_iter())
}

/// The element-wise product of two results of [`matmul_with`], in one fork and without storing either.
/// With an activation in the epilogue of the `gate`, it is a gated linear unit.
pub fn matmul_gated(
    x: &Array,
    gate: (&BlockMatrix, Epilogue),
    up: (&BlockMatrix, Epilogue),
) -> Result<Array> {
    let target = Target::new(x, gate, Some(up))?;
    multiply(x, std::slice::from_ref(&target))?;
    // SAFETY: the tasks have covered it.
    Ok(unsafe { target.output.finish() })
}

pub(super) fn check_floats(x: &Array) -> Result<()> {
    let dtype = x.dtype();
    ensure!(dtype == DType::F32, DType, "a quantised matrix multiplies f32, not {dtype}");
    Ok(())
}

/// A result, and the one or two products that are its factors.
struct Target<'a> {
    output: Output,
    factors: [Option<(&'a BlockMatrix, Finish<'a>)>; 2],
}

impl<'a> Target<'a> {
    fn new(
        x: &Array,
        first: (&'a BlockMatrix, Epilogue<'a>),
        second: Option<(&'a BlockMatrix, Epilogue<'a>)>,
    ) -> Result<Self> {
        check_floats(x)?;
        let shape = |matrix: &BlockMatrix| [matrix.outputs(), matrix.inputs()];
        let expected = shape(first.0);
        let dims = result_dims(x, first.0.inputs(), first.0.outputs())?;
        let factor = |(matrix, epilogue): (&'a BlockMatrix, Epilogue<'a>)| {
            let given = shape(matrix);
            ensure!(given == expected, Shape, "a gate of {expected:?} does not fit {given:?}");
            Ok((matrix, Finish::new(epilogue, &dims)?))
        };
        let factors = [Some(factor(first)?), second.map(factor).transpose()?];
        Ok(Self { output: Output::new(DType::F32, &dims)?, factors })
    }
}

/// Quantised rows, in tiles of `height`.
struct Slab<'a> {
    kernels: &'static dyn Tiles,
    tiles: &'a [Span],
    height: usize,
    first_row: usize,
}

/// Fills the `targets`, all of which fit `x`.
fn multiply(x: &Array, targets: &[Target]) -> Result<()> {
    let Some(rows @ 1..) = targets.iter().map(|target| target.output.rows()).max() else {
        return Ok(());
    };
    let x = contiguous(x)?;
    let x = floats(&x);
    let inputs = x.len() / rows;
    let row_spans = inputs.div_ceil(super::SPAN);
    let kernels = microkernel::tiles();
    let height = if rows <= FEW_ROWS { 1 } else { kernels.height() };

    let panels = targets.iter().map(|target| target.output.panels()).sum();
    let factors = || targets[0].factors.iter().flatten();
    let terms = inputs * factors().count();
    let largest = if height == 1 {
        let panel_bytes = factors().map(|(matrix, _)| matrix.panel_bytes()).max().unwrap_or(0);
        let panels = (ROW_TASK_BYTES / (rows * panel_bytes).max(1)).clamp(STREAMS, ROW_TASK_PANELS);
        Area { rows, panels }
    } else {
        TASK
    };

    for rows in slabs(rows, height, row_spans * size_of::<Span>()) {
        let x = &x[rows.start * inputs..rows.end * inputs];
        let tile_len = height * row_spans;
        let len = rows.len().div_ceil(height) * tile_len;
        let mut scratch = Scratch::new::<Span>(len)?;
        // SAFETY: the scratch has room for them.
        let room = unsafe { std::slice::from_raw_parts_mut(scratch.start(), len) };
        let grain = QUANTIZE_GRAIN.div_ceil((height * inputs).max(1)) * tile_len;
        for_each_chunk(room, grain, |start, room| {
            for (tile, nth) in room.chunks_exact_mut(tile_len).zip(start / tile_len..) {
                quantize_tile(&x[nth * height * inputs..], inputs, height, tile);
            }
        });
        // SAFETY: every tile has been written.
        let tiles = unsafe { std::slice::from_raw_parts(scratch.start(), len) };
        let slab = Slab { kernels, tiles, height, first_row: rows.start };

        let grid = Grid::new(Area { rows: rows.len(), panels }, Area { ..largest }, height, terms);
        try_for_each(grid.tasks(), |task| {
            let Area { rows, mut panels } = grid.block(task);
            // The panels of all targets are counted in one run.
            for target in targets {
                let count = target.output.panels();
                if panels.start < count.min(panels.end) {
                    // SAFETY: the grid's blocks do not overlap.
                    unsafe {
                        slab.fill(target, rows.clone(), panels.start..count.min(panels.end))?
                    };
                }
                panels = panels.start.saturating_sub(count)..panels.end.saturating_sub(count);
            }
            Ok(())
        })?;
    }
    Ok(())
}

impl Slab<'_> {
    /// # Safety
    /// Nothing else uses that block of the `target`.
    unsafe fn fill(&self, target: &Target, rows: Range<usize>, panels: Range<usize>) -> Result<()> {
        // An odd number of cache lines, so that the rows of a panel spread over L1.
        let stride = (panels.len() | 1) * PANEL;
        let len = rows.len().next_multiple_of(self.height) * stride;
        let count = target.factors.iter().flatten().count();
        let mut scratch = Scratch::new::<f32>(count * len)?;
        // SAFETY: the scratch has room for them, and is filled first.
        let sums = unsafe {
            scratch.start::<f32>().write_bytes(0, count * len);
            std::slice::from_raw_parts_mut(scratch.start::<f32>(), count * len)
        };
        for ((matrix, _), sums) in target.factors.iter().flatten().zip(sums.chunks_mut(len)) {
            match self.height {
                1 => {
                    for (row, sums) in rows.clone().zip(sums.chunks_mut(stride)) {
                        let x = &self.tiles[row * matrix.spans()..][..matrix.spans()];
                        multiply_row(x, matrix, panels.clone(), sums);
                    }
                }
                _ => self.multiply_tiles(matrix, &rows, &panels, sums, stride)?,
            }
        }
        let columns = target.output.columns_of(&panels);
        let first_row = self.first_row + rows.start;
        vectorize!(for nth in 0..rows.len() {
            let row = first_row + nth;
            let first = sums[nth * stride..][..columns.len()].iter().copied();
            // SAFETY: the caller's promise.
            let results = unsafe { target.output.write(row, columns.start, first) };
            if let Some((_, finish)) = &target.factors[0] {
                finish.apply(row, columns.start, results);
            }
            if let Some((_, finish)) = &target.factors[1] {
                let second = &mut sums[len + nth * stride..][..columns.len()];
                finish.apply(row, columns.start, second);
                results.iter_mut().zip(second).for_each(|(result, second)| *result *= *second);
            }
        });
        Ok(())
    }

    fn multiply_tiles(
        &self,
        matrix: &BlockMatrix,
        rows: &Range<usize>,
        panels: &Range<usize>,
        sums: &mut [f32],
        stride: usize,
    ) -> Result<()> {
        let Self { kernels, height, .. } = *self;
        let row_spans = matrix.spans();
        let strip_len = row_spans.div_ceil(row_spans.div_ceil(STRIP_SPANS).max(1));
        let mut scratch = Scratch::new::<Unpacked>(strip_len)?;
        // SAFETY: the scratch has room for them, and is aligned as they are.
        let room: &mut [MaybeUninit<Unpacked>] =
            unsafe { std::slice::from_raw_parts_mut(scratch.start(), strip_len) };
        let tiles = rows.len().div_ceil(height);
        let weights = matrix.bytes_of(panels.clone()).as_ptr();
        let span_bytes = matrix.encoding.geometry().span_bytes();
        for spans in spans(row_spans, strip_len) {
            for nth in 0..panels.len() {
                let strip = Strip::new(matrix, panels.start + nth, spans.clone(), room);
                let next = if nth + 1 < panels.len() {
                    (nth + 1) * matrix.panel_bytes() + spans.start * span_bytes
                } else if spans.end < row_spans {
                    spans.end * span_bytes
                } else {
                    panels.len() * matrix.panel_bytes()
                };
                let next = weights.wrapping_add(next);
                let mut ahead =
                    Prefetcher::new(next, 1, strip_len * span_bytes, 0, tiles * spans.len());
                for row in (0..rows.len()).step_by(height) {
                    let tile = &self.tiles[(rows.start + row) * row_spans + spans.start * height..];
                    let sums = &mut sums[row * stride + nth * PANEL..];
                    kernels.multiply(tile, strip, sums, stride, &mut ahead);
                }
            }
        }
        Ok(())
    }
}
