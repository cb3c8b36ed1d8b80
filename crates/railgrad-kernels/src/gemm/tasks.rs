//! Into how many tasks a product is cut, and along which dims. No result depends on that.

use super::product::Product;
use crate::threads::ranges::part;

// Work and costs are counted in multiplications.

/// What it costs to read an element in place.
const READ_COST: usize = 2;

/// What it costs to pack an element, or to fetch it from afar.
const PACK_COST: usize = 10;

/// The least work that repays handing it to another thread.
const MIN_SHARE: usize = 1 << 18;

/// The least work in a task, where a thread's share is cut further so that others can help if its
/// core is slow.
const MIN_TASK: usize = 1 << 20;

/// The most tasks in a share.
const MAX_TASKS: usize = 8;

/// The further cuts may add one part in this many to the work.
const WASTE: usize = 64;

/// What it takes to cut up the rows, or the columns, of `c`.
#[derive(Clone, Copy)]
pub(super) struct Edge {
    /// Cuts are at multiples of this.
    pub(super) grain: usize,
    /// What a task pays for each element of its rows of `a`, or its columns of `b`.
    pub(super) cost: usize,
    /// Whether short parts are slow, as they are where memory is streamed along them.
    pub(super) stays_long: bool,
}

impl Edge {
    /// For an operand that is read in place, or else packed.
    pub(super) const fn new(grain: usize, packs: bool) -> Self {
        Self { grain, cost: if packs { PACK_COST } else { READ_COST }, stays_long: false }
    }
}

#[inline]
fn work(product: &Product, items: usize) -> usize {
    let Product { rows, cols, depth, .. } = *product;
    let accesses = product.footprint().saturating_mul(PACK_COST);
    (rows * cols).saturating_mul(depth).saturating_add(accesses).saturating_mul(items)
}

/// How many of the `threads` so many `items` of a product are worth.
#[inline]
pub(super) fn shares(product: &Product, items: usize, threads: usize) -> usize {
    threads.min(work(product, items) / MIN_SHARE)
}

/// Into how many parts to cut the items, the rows and the columns of so many `items` of a product.
#[inline]
pub(super) fn cuts(
    product: &Product,
    items: usize,
    edges: [Edge; 2],
    threads: usize,
) -> [usize; 3] {
    let (Product { rows, cols, .. }, shares) = (*product, shares(product, items, threads));
    if shares <= 1 {
        return [1; 3];
    }
    let into = |tasks: usize| match items.is_multiple_of(tasks) || items >= MAX_TASKS * shares {
        true => [tasks, 1, 1],
        false => {
            let [row_parts, col_parts] = grid([rows, cols], edges, tasks);
            [items, row_parts, col_parts]
        }
    };
    let overhead = |[_, row_parts, col_parts]: [usize; 3]| {
        edges[0].cost * rows * col_parts + edges[1].cost * cols * row_parts
    };
    let coarse = into(shares);
    if coarse[0] < shares && edges.iter().any(|edge| edge.stays_long) {
        return coarse;
    }
    let allowed = overhead(coarse) + rows * cols / WASTE;
    let finer = (2..=MAX_TASKS.min(work(product, items) / shares / MIN_TASK))
        .rev()
        .map(|tasks| into(shares * tasks));
    let is_even = |cuts: &[usize; 3]| cuts.iter().product::<usize>().is_multiple_of(shares);
    finer.filter(is_even).find(|&cuts| overhead(cuts) <= allowed).unwrap_or(coarse)
}

/// The cuts of rows and columns, for at most `parts` in all, whose largest part is done soonest.
pub(super) fn grid(sizes: [usize; 2], edges: [Edge; 2], parts: usize) -> [usize; 2] {
    let grains = [0, 1].map(|dim| sizes[dim].div_ceil(edges[dim].grain));
    let cost = |grid: &[usize; 2]| {
        let [rows, cols] = [0, 1].map(|dim| part(sizes[dim], edges[dim].grain, grid[dim], 0).len());
        rows * cols + edges[0].cost * rows + edges[1].cost * cols
    };
    let grids = (1..=parts.min(grains[1])).map(|cols| [(parts / cols).min(grains[0]), cols]);
    grids.min_by_key(cost).unwrap_or([1, 1])
}
