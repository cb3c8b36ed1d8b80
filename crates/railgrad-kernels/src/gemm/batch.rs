//! A product with any batch dims, and how threads share it.

use super::product::{Matrix, Product};
use crate::array::Array;
use crate::{error::Result, threads};
use smallvec::SmallVec;
use std::ops::Range;
use std::sync::OnceLock;

/// The least work, in multiplications, that repays handing it to another thread.
const MIN_TASK: usize = 1 << 18;

/// Tasks of more work than this are cut further, so that a slow thread holds up the others less.
const LARGE_TASK: usize = 1 << 26;

/// The most tasks for each thread. Each packs its own part of `b`.
const TASKS_PER_THREAD: usize = 4;

/// What reading or writing an element costs, in multiplications.
const ACCESS_COST: usize = 8;

/// A size, and the strides along it of `a`, `b`, the addend and `c`.
type Axis = (usize, [usize; 4]);

/// A stack of products, repeated along outer dims.
#[derive(Clone)]
pub(super) struct Batch {
    pub(super) first: Product,
    /// Innermost first.
    outer: SmallVec<[Axis; 2]>,
}

impl From<Product> for Batch {
    fn from(first: Product) -> Self {
        Self { first, outer: SmallVec::new() }
    }
}

impl Batch {
    /// `c = a · b + bias` in as few dims as can be. The shapes fit, and `c` is not empty.
    #[inline]
    pub(super) fn new(a: &Array, b: &Array, bias: Option<&Array>, c: &Array) -> Self {
        let arrays = [Some(a), Some(b), bias, Some(c)];
        let axis = |back: usize| -> Axis {
            (c.dims()[c.rank() - back], arrays.map(|x| x.map_or(0, |x| stride(x, back))))
        };
        let mut rows = axis(2);
        rows.1[1] = 0;
        let mut axes = SmallVec::<[Axis; 2]>::new();
        for (size, strides) in (3..=c.rank()).map(axis).filter(|&(size, _)| size > 1) {
            let last = axes.last_mut().unwrap_or(&mut rows);
            if last.0 == 1 && strides[1] == 0 {
                *last = (size, strides);
            } else if strides == last.1.map(|stride| stride * last.0) {
                last.0 *= size;
            } else {
                axes.push((size, strides));
            }
        }
        let items = if axes.is_empty() { (1, [0; 4]) } else { axes.remove(0) };
        let matrix = |array: &Array, role: usize| Matrix {
            start: array.first(),
            dtype: array.dtype(),
            item_stride: items.1[role],
            row_stride: if role == 1 { stride(array, 2) } else { rows.1[role] },
            col_stride: if role == 3 { 1 } else { stride(array, 1) },
        };
        let first = Product {
            items: items.0,
            rows: rows.0,
            cols: c.dims()[c.rank() - 1],
            depth: a.dims()[a.rank() - 1],
            a: matrix(a, 0),
            b: matrix(b, 1),
            addend: bias.map(|bias| matrix(bias, 2)),
            c: Matrix { row_stride: c.dims()[c.rank() - 1], ..matrix(c, 3) },
        };
        Self { first, outer: axes }
    }

    /// The number of matrices in `c`.
    fn items(&self) -> usize {
        self.outer.iter().map(|(size, _)| size).product::<usize>() * self.first.items
    }

    /// The `nth` stack along the outer dims.
    fn stack(&self, mut nth: usize) -> Product {
        let mut stack = self.first;
        for &(size, strides) in &self.outer {
            let [a, b, addend, c] = strides.map(|stride| nth % size * stride);
            (stack.a, stack.b, stack.c) =
                (stack.a.shifted(a), stack.b.shifted(b), stack.c.shifted(c));
            stack.addend = stack.addend.map(|matrix| matrix.shifted(addend));
            nth /= size;
        }
        stack
    }

    /// Calls `multiply`, on any threads, with blocks that cover `c` once. Their rows and columns
    /// start at multiples of `grain`.
    #[inline]
    pub(super) fn share(
        &self,
        grain: [usize; 2],
        multiply: &(dyn Fn(&Product) -> Result<()> + Sync),
    ) -> Result<()> {
        let Product { rows, cols, depth, .. } = self.first;
        let accesses = (rows + cols).saturating_mul(depth).saturating_add(rows * cols);
        let work = (rows * cols)
            .saturating_mul(depth)
            .saturating_add(accesses.saturating_mul(ACCESS_COST));
        let (items, threads) = (self.items(), threads::num_threads());
        let work = work.saturating_mul(items);
        let tasks = match threads.min(work / MIN_TASK) {
            0 | 1 if self.outer.is_empty() => return multiply(&self.first),
            0 | 1 => 1,
            threads => threads * (work / threads / LARGE_TASK).clamp(1, TASKS_PER_THREAD),
        };

        // Items are cut up only if there are too few to come out about even.
        let whole_items = items.is_multiple_of(tasks) || items >= TASKS_PER_THREAD * tasks;
        let (groups, parts) = if whole_items { (tasks, 1) } else { (items, tasks) };
        let [row_parts, col_parts] = grid([rows, cols], grain, parts);
        try_for_each(groups * row_parts * col_parts, |task| {
            let mut items = part(items, 1, groups, task / (row_parts * col_parts));
            let rows = part(rows, grain[0], row_parts, task / col_parts % row_parts);
            let cols = part(cols, grain[1], col_parts, task % col_parts);
            while !items.is_empty() {
                let (stack, start) =
                    (items.start / self.first.items, items.start % self.first.items);
                let run = start..self.first.items.min(start + items.len());
                items.start += run.len();
                multiply(&self.stack(stack).block(run, rows.clone(), cols.clone()))?;
            }
            Ok(())
        })
    }
}

/// As [`threads::for_each`], for work that can fail.
pub(super) fn try_for_each(tasks: usize, work: impl Fn(usize) -> Result<()> + Sync) -> Result<()> {
    let failure = OnceLock::new();
    threads::for_each(tasks, |task| _ = work(task).map_err(|error| failure.set(error)));
    failure.into_inner().map_or(Ok(()), Err)
}

/// The stride of the dim that is `back` from the end; 0 if it is missing or broadcasts.
#[inline(always)]
fn stride(array: &Array, back: usize) -> usize {
    let dim = array.rank().checked_sub(back).filter(|&dim| array.dims()[dim] > 1);
    dim.map_or(0, |dim| array.layout().strides()[dim])
}

/// Into how many parts to cut the rows and the columns, for at most `parts` in all, so that the
/// largest is done soonest.
fn grid(sizes: [usize; 2], grain: [usize; 2], parts: usize) -> [usize; 2] {
    let grains = [0, 1].map(|dim| sizes[dim].div_ceil(grain[dim]));
    let cost = |grid: &[usize; 2]| {
        let [rows, cols] =
            [0, 1].map(|dim| sizes[dim].min(grains[dim].div_ceil(grid[dim]) * grain[dim]));
        // Packing a column of `b` costs about twice as much as reading a row of `a`.
        rows * cols + ACCESS_COST * (rows + 2 * cols)
    };
    let grids = (1..=parts.min(grains[1])).map(|cols| [(parts / cols).min(grains[0]), cols]);
    grids.min_by_key(cost).unwrap_or([1, 1])
}

/// The `nth` of `parts` nearly equal ranges of `0..len` that start at multiples of `grain`.
pub(super) fn part(len: usize, grain: usize, parts: usize, nth: usize) -> Range<usize> {
    let grains = len.div_ceil(grain);
    let start = |nth: usize| len.min((grains / parts * nth + nth.min(grains % parts)) * grain);
    start(nth)..start(nth + 1)
}
