//! A product on many threads. They share out blocks of C, and pack a B that many of them need together.

use super::batch::Batch;
use super::blocking::{Blocking, even_step};
use super::partition::{Grid, useful_threads};
use super::plan::Plan;
use super::product::{Extent, Format, Matrix, Product};
use super::store::Store;
use super::strategy::Strategy;
use crate::buffer::Buffer;
use crate::error::Result;
use crate::number::Float;
use crate::threads::ranges::spans;
use crate::threads::{for_each, try_for_each};

/// The most tasks that each pack the same columns of B for themselves. That costs them no more than
/// fetching the panels from another core would.
const MAX_PRIVATE_COPIES: usize = 2;

/// The fewest elements of a shared B. Fewer are packed sooner than the threads can meet.
const MIN_SHARED_B: usize = 1 << 15;

/// The most elements of B that are shared at a time. More mean fewer barriers, but leave L3.
const MAX_SHARED_B: usize = 1 << 22;

/// Computes a batch on up to so many `threads`.
///
/// # Safety
/// Its products suit [`Plan::multiply_with`].
#[inline]
pub(super) unsafe fn multiply<T: Float>(
    plan: &Plan<T>,
    batch: &Batch,
    store: &Store,
    threads: usize,
) -> Result<()> {
    let count = batch.count();
    // SAFETY: the caller's promise, which holds for each block. No two tasks have the same.
    unsafe {
        if count == batch.first.batch && useful_threads(&batch.first, count, threads) == 1 {
            return plan.multiply_with(&batch.first, store);
        }
        match shared_b_blocking(plan, batch, threads) {
            Some(blocking) => batch.for_each_in(batch.whole(), |product| {
                spans(product.batch, 1).try_for_each(|nth| {
                    let product = product.block(nth, 0..product.m, 0..product.n);
                    with_shared_b(plan, blocking, &product, store, threads)
                })
            }),
            None => by_grid(plan, batch, store, threads),
        }
    }
}

/// # Safety
/// As for [`multiply`].
unsafe fn by_grid<T: Float>(
    plan: &Plan<T>,
    batch: &Batch,
    store: &Store,
    threads: usize,
) -> Result<()> {
    let count = batch.count();
    let axes = plan.axes(&batch.first);
    let grid = Grid::new(&batch.first, count, axes, threads);
    try_for_each(grid.tasks(), |nth| {
        let task = grid.task(nth, &batch.first, count, axes);
        // SAFETY: the caller's promise, and the tasks' blocks are disjoint.
        batch.for_each_in(task, |block| unsafe { plan.multiply_with(block, store) })
    })
}

/// The plan's blocking, if so many `threads` should pack B together.
pub(super) fn shared_b_blocking<T: Float>(
    plan: &Plan<T>,
    batch: &Batch,
    threads: usize,
) -> Option<Blocking> {
    let Strategy::Packed(blocking) = plan.strategy else { return None };
    let product = &batch.first;
    let is_shared = blocking.pack_b
        && !blocking.transposed
        && product.b_format == Format::Strided
        && batch.count() < threads
        && product.k.saturating_mul(product.n) >= MIN_SHARED_B
        && product.k.saturating_mul(blocking.nc) <= MAX_SHARED_B
        && Grid::new(product, 1, plan.axes(product), threads).m > MAX_PRIVATE_COPIES;
    is_shared.then_some(blocking)
}

/// Packs as many columns of B as L3 may hold, and multiplies by them as by a prepacked B. KC stays,
/// and so do the bits.
///
/// # Safety
/// As for [`multiply`], with one matrix, and `blocking` is from [`shared_b_blocking`].
unsafe fn with_shared_b<T: Float>(
    plan: &Plan<T>,
    blocking: Blocking,
    product: &Product,
    store: &Store,
    threads: usize,
) -> Result<()> {
    let Product { m, n, k, .. } = *product;
    let nr = plan.registers.nr;
    let plan = Plan { strategy: Strategy::Packed(Blocking { pack_b: false, ..blocking }), ..*plan };
    let width = even_step(n, MAX_SHARED_B / k, nr);
    // SAFETY: each column is packed before it is read, and the kernel masks those past the last.
    let buffer = unsafe { Buffer::uninit(T::DTYPE, k * width.next_multiple_of(nr))? };
    let panels = Matrix::panels(buffer.start().cast::<T>(), k, width, nr);
    for n in spans(n, width) {
        let columns = product.block(0..1, 0..m, n);
        // Blocks of a few panels, so that there are enough for all threads.
        let nc = blocking.nc.min(columns.n.div_ceil(threads)).next_multiple_of(nr);
        let k_blocks = k.div_ceil(blocking.kc);
        for_each(columns.n.div_ceil(nc) * k_blocks, |task| {
            let row = task % k_blocks * blocking.kc;
            let col = task / k_blocks * nc;
            let extent =
                Extent { batch: 1, rows: blocking.kc.min(k - row), cols: nc.min(columns.n - col) };
            let from = columns.b.starting_at(0, row, col);
            // SAFETY: a block of B, and its own place in the panels.
            unsafe { plan.kernels.pack(extent, &from, &panels.starting_at(0, row, col)) };
        });
        let packed = Product { b: panels, b_format: Format::Panels, ..columns };
        // SAFETY: the same valid product, with B where it has just been packed.
        unsafe { by_grid(&plan, &packed.into(), store, threads)? };
    }
    Ok(())
}
