//! Sums, maxima and dot products of the rows that segments name. No kernel stores those rows.
//!
//! A task owns a part of the result, and takes its entries in their order. So nothing is shared, and
//! no result depends on the thread count.

use super::Segments;
use crate::array::Array;
use crate::dtype::{DType, computing};
use crate::layout::Layout;
use crate::number::Float;
use crate::ops::copy;
use crate::ops::fold::sum_of;
use crate::simd::prefetch::prefetch_bytes;
use crate::strided::lines::{Rectangle, build, filled};
use crate::threads::ranges::spans;
use crate::{error::Result, vectorize, with_float};
use std::ops::Range;

/// The elements that a task reads and writes. Fewer spread better, and more cost less to hand out.
const GRAIN: usize = 1 << 15;
/// The entries by which a row is prefetched. Fewer leave memory idle, and more wait for each other.
const ENTRIES_AHEAD: usize = 8;
/// How much of a row is prefetched. The CPU follows a longer one by itself.
const BYTES_AHEAD: usize = 512;
/// The rows of one partial sum. More drift further, and fewer take more additions.
const BLOCK: usize = 1 << 7;

/// Reads the rows of a matrix of any layout and dtype as `T`s, in place if they lie so.
struct Table<'a, T> {
    array: &'a Array,
    /// The storage, if its rows can be read in place.
    memory: Option<&'a [T]>,
    first_row: Rectangle,
    stride: usize,
    scratch: Vec<T>,
}

impl<'a, T: Float> Table<'a, T> {
    fn new(array: &'a Array) -> Self {
        let layout = array.layout();
        let first_row = Rectangle::row(layout.offset(), layout.dims()[1], layout.strides()[1]);
        let memory = array
            .buffer()
            .as_slice()
            .filter(|_| first_row.cols.stride == 1 || first_row.cols.len == 1);
        Self { array, memory, first_row, stride: layout.strides()[0], scratch: Vec::new() }
    }

    #[inline(always)]
    fn row(&mut self, row: usize) -> Result<&[T]> {
        let position = self.first_row.position + row * self.stride;
        match self.memory {
            Some(memory) => Ok(&memory[position..][..self.first_row.cols.len]),
            None => Rectangle { position, ..self.first_row }.read(self.array, &mut self.scratch),
        }
    }

    /// The row of one of the `named`. It also prefetches that of a later one.
    #[inline(always)]
    fn entry(&mut self, named: &[i64], entry: usize) -> Result<&[T]> {
        if let Some(&later) = named.get(entry + ENTRIES_AHEAD) {
            let size = self.array.dtype().size();
            let start = self.array.as_ptr().wrapping_add(later as usize * self.stride * size);
            prefetch_bytes(start, (self.first_row.cols.len * size).min(BYTES_AHEAD));
        }
        self.row(named[entry] as usize)
    }
}

/// The width of `table`, which must be the one that `segments` is for.
fn width_of(segments: &Segments, table: &Array) -> usize {
    assert!(table.rank() == 2 && table.dims()[0] == segments.row_count());
    table.dims()[1]
}

/// The elements of a task's part of a result that has a row for each segment.
fn chunk_of(segments: &Segments, width: usize) -> usize {
    let rows = segments.named().len() / segments.count().max(1) + 1;
    (GRAIN / rows.saturating_mul(width).max(1)).max(1) * width
}

/// For each segment, the sum of its rows of `table`, each times its entry's weight if there are any.
/// The sums are found in the type that the float `dtype` computes in.
pub fn weighted_sums(
    segments: &Segments,
    weights: Option<&Array>,
    table: &Array,
    dtype: DType,
) -> Result<Array> {
    let width = width_of(segments, table);
    let layout = Layout::contiguous(&[segments.count(), width])?;
    let wide = computing(dtype)?;
    let weights = weights.map(|weights| copy::contiguous(weights, wide)).transpose()?;
    with_float!(dtype, T => build::<T>(dtype, layout, chunk_of(segments, width), &|start, out| {
        let weights = weights.as_ref().map(|weights| weights.as_slice().expect("a new array"));
        let mut table = Table::new(table);
        for (sum, entries) in out.chunks_exact_mut(width).zip(segments.entries_from(start / width)) {
            if entries.len() > BLOCK {
                add_blocks(sum, segments.named(), entries, weights, &mut table)?;
            } else if !entries.is_empty() {
                add_rows(sum, segments.named(), entries, weights, &mut table)?;
            }
        }
        Ok(())
    }))
}

#[inline(never)]
fn add_rows<T: Float>(
    sum: &mut [T],
    named: &[i64],
    entries: Range<usize>,
    weights: Option<&[T]>,
    table: &mut Table<T>,
) -> Result<()> {
    vectorize!({
        for entry in entries {
            let weight = weights.map_or(T::ONE, |weights| weights[entry]);
            for (sum, &x) in sum.iter_mut().zip(table.entry(named, entry)?) {
                *sum += weight * x;
            }
        }
        Ok(())
    })
}

/// As [`add_rows`], by partial sums.
fn add_blocks<T: Float>(
    sum: &mut [T],
    named: &[i64],
    entries: Range<usize>,
    weights: Option<&[T]>,
    table: &mut Table<T>,
) -> Result<()> {
    let mut partial = filled(sum.len(), T::ZERO)?;
    for block in spans(entries.len(), BLOCK) {
        let block = entries.start + block.start..entries.start + block.end;
        add_rows(&mut partial, named, block, weights, table)?;
        sum.iter_mut().zip(&mut partial).for_each(|(sum, part)| *sum += std::mem::take(part));
    }
    Ok(())
}

/// For each entry, the dot product of its row of `table` with its segment's row of `left` (SDDMM), as
/// floats of `dtype`.
pub fn row_products(
    segments: &Segments,
    left: &Array,
    table: &Array,
    dtype: DType,
) -> Result<Array> {
    let width = width_of(segments, table);
    assert!(left.dims() == [segments.count(), width]);
    let named = segments.named();
    if width == 0 {
        return copy::full(&[named.len()], 0.into(), dtype);
    }
    let layout = Layout::contiguous(&[named.len()])?;
    with_float!(dtype, T => build::<T>(dtype, layout, GRAIN.div_ceil(width), &|start, out| {
        let mut left = Table::<T>::new(left);
        let mut table = Table::new(table);
        let first = segments.segment_of(start);
        let end = start + out.len();
        let own = segments.entries_from(first).take_while(|entries| entries.start < end);
        vectorize!({
            for (segment, entries) in (first..).zip(own) {
                let shared = left.row(segment)?;
                for entry in entries.start.max(start)..entries.end.min(end) {
                    out[entry - start] = sum_of([shared, table.entry(named, entry)?], |[a, b]| a * b);
                }
            }
            Ok(())
        })
    }))
}

/// For each segment and each column, the row with the largest float there, as `i64`. The first of a
/// tie wins, and NaN is the largest. An empty segment gives 0.
pub fn largest_rows(segments: &Segments, table: &Array) -> Result<Array> {
    let width = width_of(segments, table);
    let layout = Layout::contiguous(&[segments.count(), width])?;
    build(
        DType::I64,
        layout,
        chunk_of(segments, width),
        &|start, out| with_float!(table.dtype(), T => find_largest::<T>(out, segments, start / width, table)),
    )
}

/// The part of [`largest_rows`] that starts with the segment `first`.
fn find_largest<T: Float>(
    out: &mut [i64],
    segments: &Segments,
    first: usize,
    table: &Array,
) -> Result<()> {
    let width = table.dims()[1];
    let named = segments.named();
    let mut table = Table::<T>::new(table);
    let mut largest = filled(width, T::ZERO)?;
    vectorize!({
        for (winners, mut entries) in out.chunks_exact_mut(width).zip(segments.entries_from(first))
        {
            let Some(entry) = entries.next() else { continue };
            winners.fill(named[entry]);
            largest.copy_from_slice(table.entry(named, entry)?);
            for entry in entries {
                let row = named[entry];
                let best = winners.iter_mut().zip(&mut largest);
                for ((winner, largest), &x) in best.zip(table.entry(named, entry)?) {
                    let wins = (x > *largest) | (x.is_nan() & !largest.is_nan());
                    *winner = if wins { row } else { *winner };
                    *largest = if wins { x } else { *largest };
                }
            }
        }
        Ok(())
    })
}
