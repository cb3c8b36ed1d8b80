//! A small product with many terms, which threads share by its slabs: the terms that a tile adds up
//! in one go.
//!
//! That is the gradient of a layer's weights, whose terms are the batch. Each thread then reads only
//! the samples that it had in the ops before, and packs nothing that another packs too. The sums of
//! the slabs are added in the order of a single thread, so no bit depends on this.

use super::plan::Plan;
use super::product::{Matrix, Product};
use super::tasks::{self};
use crate::buffer::Buffer;
use crate::number::Float;
use crate::strided::GRAIN;
use crate::threads::ranges::spans;
use crate::threads::{ranges::part, try_for_each};
use crate::{error::Result, threads};

/// The most elements of the sums that wait to be added. More would leave the cache.
const MAX_WAITING: usize = 1 << 19;

/// The most rows or columns. With more, what threads pack twice costs less than adding the sums.
const MAX_SIDE: usize = 1024;

/// Into how many equal groups its slabs are dealt for so many `shares`. With 1, nothing is gained.
pub(super) fn groups<T: Float>(plan: &Plan<T>, product: &Product, shares: usize) -> usize {
    let Product { rows, cols, depth, a, b, c, .. } = *product;
    let suits = shares > 1
        && (a.row_stride, b.col_stride, c.dtype) == (1, 1, T::DTYPE)
        && rows.max(cols) <= MAX_SIDE;
    let Some(slabs) = plan.slab_depth().filter(|_| suits).map(|step| depth.div_ceil(step.max(1)))
    else {
        return 1;
    };
    let fits = |&groups: &usize| {
        slabs.is_multiple_of(groups)
            && shares.is_multiple_of(groups)
            && (slabs - slabs / groups).saturating_mul(rows * cols) <= MAX_WAITING
    };
    (2..=shares.min(slabs)).rfind(fits).unwrap_or(1)
}

/// Computes a product in so many `groups` of slabs, each of which is cut into `parts`.
///
/// # Safety
/// It is what was planned for, with one item and a contiguous `c`, and has that many [`groups`].
pub(super) unsafe fn multiply<T: Float>(
    plan: &Plan<T>,
    product: &Product,
    groups: usize,
    parts: usize,
) -> Result<()> {
    let (Product { rows, cols, depth, c, .. }, edges) = (*product, plan.edges());
    let (step, len) = (plan.slab_depth().expect("it has groups"), rows * cols);
    // The first group adds to `c` itself. Each later slab has sums of its own.
    let lead = depth.div_ceil(step) / groups * step;
    let waiting = (depth - lead).div_ceil(step);
    // SAFETY: each slab writes its sums before they are added.
    let buffer = unsafe { Buffer::uninit(T::DTYPE, waiting * len)? };
    let sums = Matrix::row_major(buffer.start().cast::<T>(), rows, cols);

    let [row_parts, col_parts] = tasks::grid([rows, cols], edges, parts);
    try_for_each(groups * row_parts * col_parts, |task| {
        let rows = part(rows, edges[0].grain, row_parts, task / col_parts % row_parts);
        let cols = part(cols, edges[1].grain, col_parts, task % col_parts);
        let first = task / (row_parts * col_parts) * lead;
        spans(lead.min(depth - first), if first == 0 { lead } else { step }).try_for_each(|terms| {
            let mut slab = product.terms(first + terms.start..first + terms.end, None);
            if first > 0 {
                slab.c = sums.starting_at((first + terms.start - lead) / step, 0, 0);
            }
            // SAFETY: a part of the product, whose block of `c` or of the sums no other task has.
            unsafe { plan.multiply(&slab.block(0..1, rows.clone(), cols.clone())) }
        })
    })?;
    threads::for_each_range(len, GRAIN / 2, |range| {
        for slab in 0..waiting {
            let (to, from) = (c.at::<T>(0, 0, 0), sums.at::<T>(slab, 0, 0));
            // SAFETY: both have been written, and this range is this task's alone.
            range.clone().for_each(|i| unsafe { *to.add(i) += *from.add(i) });
        }
    });
    Ok(())
}
