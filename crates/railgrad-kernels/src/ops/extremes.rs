//! The positions of the largest and smallest elements along a dim.

use super::fold::BLOCK;
use super::reduce::loops::Loops;
use crate::array::Array;
use crate::dtype::DType;
use crate::layout::Layout;
use crate::number::Number;
use crate::strided::GRAIN;
use crate::strided::lines::{Lines, PIECE, build};
use crate::{error::Result, shape, vectorize, with_number};
use std::hint::select_unpredictable;
use std::ops::Range;

/// Lines shorter than this are searched one element at a time.
const SHORT: usize = 32;

/// The most elements of a line that are read twice.
const SEARCHED: usize = 512;

/// The position along `dim`, which is dropped, of the first largest or smallest element. NaN beats
/// every number. `dim` is not empty.
pub fn arg_extreme(array: &Array, dim: usize, largest: bool) -> Result<Array> {
    let layout = Layout::contiguous(&shape::without(array.dims(), dim))?;
    let lines = Lines::new(array, dim);
    with_number!(array.dtype(), T => search::<T>(array, &lines, array.dims()[dim], layout, largest))
}

/// The same among all elements, in row-major order.
pub fn flat_arg_extreme(array: &Array, largest: bool) -> Result<Array> {
    let layout = Layout::contiguous(&[])?;
    let lines = Lines::row_major(array);
    with_number!(array.dtype(), T => search::<T>(array, &lines, array.numel(), layout, largest))
}

/// One position for each `len` elements of `lines`. A long line is searched in pieces, on all
/// threads, and the winners of those are compared.
fn search<T: Number>(
    array: &Array,
    lines: &Lines,
    len: usize,
    layout: Layout,
    largest: bool,
) -> Result<Array> {
    let search_each = |elements: Range<usize>, out: &mut [i64]| {
        let each = elements.len() / out.len();
        let mut scratch = Vec::new();
        let values = lines.read_span::<T>(elements, &mut scratch)?;
        if each < SHORT {
            for (out, line) in out.iter_mut().zip(values.chunks(each)) {
                *out = first_extreme(line, largest) as i64;
            }
        } else {
            search_blocks(values, each, largest, out);
        }
        Ok(())
    };
    if len <= PIECE {
        return build(DType::I64, layout, 2 * GRAIN / len, &|start, out: &mut [i64]| {
            search_each(start * len..(start + out.len()) * len, out)
        });
    }
    let pieces = len.div_ceil(PIECE);
    let of_pieces = Layout::contiguous(&[layout.numel(), pieces])?;
    let winners = build(DType::I64, of_pieces, 1, &|nth, out: &mut [i64]| {
        let line_start = nth / pieces * len;
        let first = nth % pieces * PIECE;
        search_each(line_start + first..line_start + len.min(first + PIECE), out)?;
        out[0] += first as i64;
        Ok(())
    })?;
    let winners: &[i64] = winners.as_slice().expect("a new array");
    build(DType::I64, layout, GRAIN / pieces, &|start, out: &mut [i64]| {
        for (out, line) in out.iter_mut().zip(start..) {
            let value = |at: i64| array.read::<T>(lines.nth_position(line * len + at as usize));
            let better = |best, at| [best, at][first_extreme(&[value(best), value(at)], largest)];
            let winners = winners[line * pieces..][..pieces].iter().copied();
            *out = winners.reduce(better).expect("a line has a piece");
        }
        Ok(())
    })
}

/// Finds the extreme of each block of a line with vectors, and then looks for it in the best block.
fn search_blocks<T: Number>(values: &[T], len: usize, largest: bool, out: &mut [i64]) {
    let loops = if largest { Loops::<T>::largest() } else { Loops::smallest() };
    let blocks = len.div_ceil(SEARCHED);
    // Lines of one block are taken together, as many as stay in L1.
    let together = if blocks == 1 { BLOCK / len } else { 1 };
    let extremes = &mut vec![loops.identity; together * blocks][..];
    for (lines, out) in values.chunks(together * len).zip(out.chunks_mut(together)) {
        loops.along(lines, len.min(SEARCHED), extremes);
        let best = first_extreme(&extremes[..blocks], largest);
        let extremes = &*extremes;
        let start = best * SEARCHED;
        let end = len.min((best + 1) * SEARCHED);
        vectorize!(for (line, out) in out.iter_mut().enumerate() {
            let block = &lines[line * len..][start..end];
            *out = (start + position(block, extremes[line + best])) as i64;
        });
    }
}

#[inline(always)]
fn first_extreme<T: Number>(line: &[T], largest: bool) -> usize {
    let mut best = line[0];
    let mut position = 0;
    for (i, &x) in line.iter().enumerate() {
        let beats = if largest { x > best } else { x < best };
        let replaces = (beats | x.is_nan()) & !best.is_nan();
        (best, position) = select_unpredictable(replaces, (x, i), (best, position));
    }
    position
}

/// Where `extreme` or a NaN first stands in `block`.
#[inline(always)]
fn position<T: Number>(block: &[T], extreme: T) -> usize {
    let mut first = u32::MAX;
    for (i, &x) in (0u32..).zip(block) {
        first = first.min(if (x == extreme) | x.is_nan() { i } else { u32::MAX });
    }
    first as usize
}
