//! Scans of halves, which are widened and rounded a piece at a time. One by one, that would take
//! several times as long as the steps themselves.

use super::packed::{Packed, SIDE_BY_SIDE};
use crate::array::Array;
use crate::convert::converter;
use crate::dtype::DType;
use crate::error::Result;
use crate::strided::GRAIN;
use crate::threads::{self, ranges::spans};
use std::hint::black_box;

/// The running totals along `dim`. A piece is whole rows, or a part of one long row.
pub fn scan(
    x: &Array,
    dim: usize,
    backwards: bool,
    start: f64,
    combine: impl Fn(f64, f64) -> f64 + Copy + Sync,
) -> Result<Array> {
    let dtype = x.dtype();
    let Packed { arrays, layout, len, width } = Packed::new(&[x], dim, dtype)?;
    // SAFETY: the tasks below cover every line, and write each of its elements.
    let result = unsafe { Array::uninit(dtype, layout) }?;
    if result.numel() == 0 {
        return Ok(result);
    }
    let widen = converter(dtype, DType::F32);
    let round = converter(DType::F32, dtype);
    let block = SIDE_BY_SIDE.min(width);
    let blocks = width.div_ceil(block);
    let matrices = result.numel() / (len * width);
    threads::for_each_range(matrices * blocks, GRAIN / (len * block), |tasks| {
        let mut floats = [0.0f32; SIDE_BY_SIDE];
        let mut totals = vec![start; block];
        // Matrices of short rows follow each other, so a piece may reach over several.
        let together = if blocks == 1 { tasks.len() } else { 1 };
        for task in tasks.step_by(together) {
            let column = task % blocks * block;
            let totals = &mut totals[..block.min(width - column)];
            let rows = together * len;
            let mut rows_left = 0;
            for span in spans(rows, SIDE_BY_SIDE / block) {
                let row =
                    task / blocks * len + if backwards { rows - span.end } else { span.start };
                let offset = (row * width + column) * dtype.size();
                let piece = &mut floats[..span.len() * totals.len()];
                // SAFETY: the piece is contiguous in the packed input.
                unsafe {
                    widen(arrays[0].as_ptr().add(offset), piece.as_mut_ptr().cast(), piece.len())
                };
                if backwards {
                    piece.reverse();
                }
                rows_left = advance(piece, totals, rows_left, len, start, combine);
                if backwards {
                    piece.reverse();
                }
                // SAFETY: and in the result, where it is this task's alone.
                unsafe { round(piece.as_ptr().cast(), result.first().add(offset), piece.len()) };
            }
        }
    });
    Ok(result)
}

/// Replaces rows by the running `totals` of their columns. These begin again at `start` after
/// `rows_left` rows, and after each `len` more. Gives the rows that are then left.
#[inline(always)]
fn advance(
    piece: &mut [f32],
    totals: &mut [f64],
    mut rows_left: usize,
    len: usize,
    start: f64,
    combine: impl Fn(f64, f64) -> f64,
) -> usize {
    // A single total stays in a register.
    if let [kept] = totals {
        let mut total = *kept;
        for x in piece {
            if rows_left == 0 {
                // As a select, it would lengthen the chain from each total to the next.
                total = black_box(start);
                rows_left = len;
            }
            total = combine(total, f64::from(*x));
            *x = total as f32;
            rows_left -= 1;
        }
        *kept = total;
        return rows_left;
    }
    for row in piece.chunks_exact_mut(totals.len()) {
        if rows_left == 0 {
            totals.fill(start);
            rows_left = len;
        }
        for (x, total) in row.iter_mut().zip(&mut *totals) {
            *total = combine(*total, f64::from(*x));
            *x = *total as f32;
        }
        rows_left -= 1;
    }
    rows_left
}
