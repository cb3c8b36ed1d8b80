//! The distances, a block of the matrix to a task.

use super::points::{Matrices, PANEL_BYTES};
use super::tile::{ROWS, Tile};
use super::{Metric, Pairs, condensed_position};
use crate::array::Array;
use crate::layout::Layout;
use crate::number::Float;
use crate::ops::copy;
use crate::shape::{self, Sizes};
use crate::simd::lanewise;
use crate::strided::GRAIN;
use crate::threads::{self, Disjoint};
use crate::{error::Result, with_float};
use std::mem::MaybeUninit;
use std::ops::Range;

/// The most rows of a block. More share the packing of its panels, and fewer make more tasks.
const BLOCK_ROWS: usize = 256;

/// The bytes of a block's panels, which stay in L2.
const PACKED_BYTES: usize = 128 << 10;

/// The distances from the rows of `a` to those of `b`, in the type that they compute in. The two
/// differ only in their number of rows. For condensed pairs they are one matrix.
pub fn distances(a: &Array, b: &Array, metric: Metric, pairs: Pairs) -> Result<Array> {
    let last = a.rank() - 1;
    let rows = a.dims()[last - 1];
    let cols = b.dims()[last - 1];
    assert!(shape::replaced(b.dims(), last - 1, rows) == a.dims());
    let dims = match pairs {
        Pairs::All => shape::replaced(a.dims(), last, cols),
        Pairs::Condensed => {
            assert!(a.rank() == 2 && rows == cols);
            Sizes::from(&[shape::count(&[rows, rows.saturating_sub(1)])? / 2][..])
        }
    };
    with_float!(a.dtype(), T => match a.numel() == 0 || dims.contains(&0) {
        true => copy::full(&dims, 0.into(), <T as crate::element::Element>::DTYPE),
        false => {
            let problem = Problem { a: Matrices::new(a), b: Matrices::new(b), metric, pairs };
            problem.run::<T, { PANEL_BYTES / size_of::<T>() }>(&dims)
        }
    })
}

struct Problem<'a> {
    a: Matrices<'a>,
    b: Matrices<'a>,
    metric: Metric,
    pairs: Pairs,
}

/// Some rows and columns of the `nth` matrix of distances.
struct Block {
    nth: usize,
    rows: Range<usize>,
    cols: Range<usize>,
}

impl Problem<'_> {
    fn run<T: Float, const L: usize>(&self, dims: &[usize]) -> Result<Array> {
        // SAFETY: the blocks below cover every pair, and an array that failed is dropped.
        let result = unsafe { Array::uninit(T::DTYPE, Layout::contiguous(dims)?) }?;
        // SAFETY: the new array has room for this many, and nothing else uses it.
        let out = Disjoint::new(unsafe {
            std::slice::from_raw_parts_mut(result.first().cast::<MaybeUninit<T>>(), result.numel())
        });
        let rows = self.a.rows.len;
        let cols = self.b.rows.len;
        let width = self.a.cols.len;
        // No distance depends on the blocks, so they may depend on the threads.
        let tall = rows.div_ceil(threads::num_threads()).next_multiple_of(ROWS).min(BLOCK_ROWS);
        let wide = ((PACKED_BYTES / PANEL_BYTES / width).max(1) * L).min(cols);
        let down = rows.div_ceil(tall);
        let across = cols.div_ceil(wide);
        let blocks = self.a.batch() * down * across;
        let per_task = (GRAIN / width / tall / wide.div_ceil(L)).max(1);
        threads::try_for_each(blocks.div_ceil(per_task), |task| {
            let mut scratch = Vec::new();
            let mut panels = Vec::new();
            for number in task * per_task..blocks.min((task + 1) * per_task) {
                let top = number / across % down * tall;
                let left = number % across * wide;
                let block = Block {
                    nth: number / across / down,
                    rows: top..rows.min(top + tall),
                    cols: left..cols.min(left + wide),
                };
                if self.first_col(top) < block.cols.end {
                    self.b.pack::<T, L>(
                        block.nth,
                        block.cols.clone(),
                        &mut scratch,
                        &mut panels,
                    )?;
                    let points = self.a.read_rows(block.nth, block.rows.clone(), &mut scratch)?;
                    // SAFETY: each block is filled once.
                    unsafe { self.fill(&block, points, &panels, &out) };
                }
            }
            Ok(())
        })?;
        Ok(result)
    }

    /// The first column that a row has.
    fn first_col(&self, row: usize) -> usize {
        match self.pairs {
            Pairs::All => 0,
            Pairs::Condensed => row + 1,
        }
    }

    /// The place in the result of a pair that it has.
    fn position(&self, nth: usize, row: usize, col: usize) -> usize {
        match self.pairs {
            Pairs::All => (nth * self.a.rows.len + row) * self.b.rows.len + col,
            Pairs::Condensed => condensed_position(row, col, self.a.rows.len),
        }
    }

    /// # Safety
    /// Nothing else uses the block's part of `out`.
    unsafe fn fill<T: Float, const L: usize>(
        &self,
        block: &Block,
        points: &[T],
        panels: &[[T; L]],
        out: &Disjoint<MaybeUninit<T>>,
    ) {
        let width = self.a.cols.len;
        let mut grid = [[T::ZERO; L]; ROWS];
        for (top, points) in block.rows.clone().step_by(ROWS).zip(points.chunks(ROWS * width)) {
            let count = ROWS.min(block.rows.end - top);
            let points = lanewise(points, |row| &points[row.min(count - 1) * width..][..width]);
            for (left, panel) in block.cols.clone().step_by(L).zip(panels.chunks_exact(width)) {
                let right = block.cols.end.min(left + L);
                if self.first_col(top) >= right {
                    continue;
                }
                Tile { points, panel }.distances(self.metric, &mut grid);
                for (row, distances) in (top..top + count).zip(&grid) {
                    let first = self.first_col(row).max(left);
                    if first < right {
                        let start = self.position(block.nth, row, first);
                        // SAFETY: the caller's promise.
                        let room = unsafe { out.slice(start..start + (right - first)) };
                        // A copy of a known length is no call.
                        match room.first_chunk_mut::<L>() {
                            Some(whole) => whole.write_copy_of_slice(distances),
                            None => {
                                room.write_copy_of_slice(&distances[first - left..right - left])
                            }
                        };
                    }
                }
            }
        }
    }
}
