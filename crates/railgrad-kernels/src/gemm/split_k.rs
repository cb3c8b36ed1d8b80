//! Split-K, for a small C with a long K: each part of K gets partial sums of its own, and those are
//! added pairwise.
//!
//! That gives threads work where C has too few tiles, and keeps a long sum of `f32` from drifting.
//! The parts depend on the product alone, so the bits are the same for any number of threads.

use super::batch::Batch;
use super::parallel::{self, shared_b_blocking};
use super::partition::{Grid, useful_threads};
use super::plan::Plan;
use super::product::{Matrix, Product};
use super::store::{Store, add};
use super::strategy::Strategy;
use crate::buffer::Buffer;
use crate::error::Result;
use crate::number::Float;
use crate::threads::ranges::{part, spans};
use crate::threads::{for_each_range, try_for_each};
use std::slice;

/// The least K in a part. Shorter ones drift less, but cost more passes over the sums.
const MIN_PART_K: usize = 4096;

/// The most parts.
const MAX_PARTS: usize = 256;

/// The most partial sums of all parts together. More would leave the cache.
const MAX_PARTIAL_SUMS: usize = 1 << 19;

/// The elements of C whose partial sums are added up at a time, which stay in L1 meanwhile.
const REDUCE_CHUNK: usize = 2048;

/// The partial sums that are worth a task.
const REDUCE_TASK: usize = 1 << 15;

/// Into how many parts K is split, which is a power of two.
#[inline]
pub(super) fn parts(batch: &Batch, strategy: &Strategy) -> usize {
    let product @ Product { m, n, k, a, b, .. } = &batch.first;
    let least = match strategy {
        Strategy::Integer => return 1,
        // The gradient of a layer's weights, whose K counts samples. Halved, each core reads the
        // samples that it had in the ops before, and packs nothing that another packs too.
        Strategy::Packed(blocking)
            if a.row_stride == 1 && b.col_stride == 1 && *k > blocking.kc =>
        {
            useful_threads(product, 1, 2)
        }
        _ => 1,
    };
    match (k / MIN_PART_K).clamp(least, MAX_PARTS) {
        1 => 1,
        wanted => 1 << wanted.min(MAX_PARTIAL_SUMS / (batch.count() * m * n)).max(1).ilog2(),
    }
}

/// Computes a batch in so many [`parts`], on up to so many `threads`.
///
/// # Safety
/// Its products suit [`Plan::multiply_with`] and hold floats, and C is contiguous as a whole.
pub(super) unsafe fn multiply<T: Float>(
    plan: &Plan<T>,
    batch: &Batch,
    parts: usize,
    store: &Store,
    threads: usize,
) -> Result<()> {
    let Product { m, n, k, c, .. } = batch.first;
    let count = batch.count();
    let len = count * m * n;
    // SAFETY: each part writes its row of the partial sums before they are added.
    let buffer = unsafe { Buffer::uninit(T::DTYPE, parts * len)? };
    let partials = Matrix::row_major(buffer.start().cast::<T>(), parts, len);
    let nth_part = |nth: usize| {
        let mut batch = batch.clone();
        batch.first = batch.first.k_block(part(k, 16, parts, nth), None);
        batch.first.c = Matrix { start: partials.at::<T>(0, nth, 0).cast(), dtype: T::DTYPE, ..c };
        batch
    };

    // Each part is cut further until the tasks come out even among the threads, or are many.
    let threads = useful_threads(&batch.first, count, threads);
    let common = parts.min(1 << threads.trailing_zeros());
    let per_part = if parts >= 4 * threads { 1 } else { threads / common };
    let first = nth_part(0);
    if threads == 1 || shared_b_blocking(plan, &first, per_part).is_some() {
        for nth in 0..parts {
            // SAFETY: a part of the product, with a row of the partial sums for its C.
            unsafe { parallel::multiply(plan, &nth_part(nth), &Store::default(), threads)? };
        }
    } else {
        let axes = plan.axes(&first.first);
        let grid = Grid::new(&first.first, count, axes, per_part);
        try_for_each(parts * grid.tasks(), |nth| {
            let task = grid.task(nth % grid.tasks(), &first.first, count, axes);
            // SAFETY: likewise, and the tasks' blocks are disjoint.
            nth_part(nth / grid.tasks()).for_each_in(task, |block| unsafe { plan.multiply(block) })
        })?;
    }

    for_each_range(len, (REDUCE_TASK / parts).next_multiple_of(16), |range| {
        for chunk in spans(range.len(), REDUCE_CHUNK) {
            let start = range.start + chunk.start;
            let row = |nth: usize| partials.at::<T>(0, nth, start);
            // SAFETY: all rows have been written, and this range of them and of C is this task's.
            unsafe {
                for gap in (0..parts.ilog2()).map(|level| 1 << level) {
                    for nth in (0..parts).step_by(2 * gap) {
                        let later = slice::from_raw_parts(row(nth + gap), chunk.len());
                        add(slice::from_raw_parts_mut(row(nth), chunk.len()), later);
                    }
                }
                store.run(row(0), c.shifted(start), chunk.len());
            }
        }
    });
    Ok(())
}
