//! Into how many tasks C is cut, and along which dims. No result depends on that.

use super::product::Product;
use crate::threads::ranges::part;
use std::ops::Range;

// Work and costs are counted in multiplications.

/// What it costs to read an element in place.
const READ_COST: usize = 2;

/// What it costs to pack an element, or to fetch it from beyond L2.
const PACK_COST: usize = 10;

/// What it costs to prefetch an element while the micro-kernel is busy.
const PREFETCH_COST: usize = 1;

/// The least work that repays handing it to another thread.
const MIN_THREAD_WORK: usize = 1 << 18;

/// The least work in a task, where a thread's share is cut further so that others can steal from it.
const MIN_TASK_WORK: usize = 1 << 20;

/// The most tasks for each thread.
const MAX_TASKS_PER_THREAD: usize = 8;

/// The further cuts may add one part in this many to the work.
const WASTE: usize = 64;

/// What it takes to cut C along M, or along N.
#[derive(Clone, Copy)]
pub(super) struct Axis {
    /// Cuts are at multiples of this.
    pub(super) grain: usize,
    /// What a task pays for each element of its rows of A, or its columns of B.
    pub(super) cost: usize,
    /// Whether short parts are slow, as they are where memory is streamed along them.
    pub(super) stays_long: bool,
}

impl Axis {
    /// For an operand that is read in place, or else packed.
    pub(super) const fn new(grain: usize, packs: bool) -> Self {
        Self { grain, cost: if packs { PACK_COST } else { READ_COST }, stays_long: false }
    }

    /// For an operand of loops that pack nothing, and so never wait for it.
    pub(super) const fn prefetched(grain: usize) -> Self {
        Self { grain, cost: PREFETCH_COST, stays_long: false }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Axes {
    pub(super) m: Axis,
    pub(super) n: Axis,
}

/// Into how many parts the batch, M and N are cut.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Grid {
    pub(super) batch: usize,
    pub(super) m: usize,
    pub(super) n: usize,
}

/// The block of C that a task computes.
pub(super) struct Task {
    pub(super) batch: Range<usize>,
    pub(super) m: Range<usize>,
    pub(super) n: Range<usize>,
}

#[inline]
fn work(product: &Product, batch: usize) -> usize {
    let Product { m, n, k, .. } = *product;
    let accesses = product.footprint().saturating_mul(PACK_COST);
    (m * n).saturating_mul(k).saturating_add(accesses).saturating_mul(batch)
}

/// How many of the `threads` a `batch` of such products is worth; at least one.
#[inline]
pub(super) fn useful_threads(product: &Product, batch: usize, threads: usize) -> usize {
    threads.min(work(product, batch) / MIN_THREAD_WORK).max(1)
}

impl Grid {
    const WHOLE: Self = Self { batch: 1, m: 1, n: 1 };

    /// The cuts of a `batch` of such products for up to so many `threads`.
    pub(super) fn new(product: &Product, batch: usize, axes: Axes, threads: usize) -> Self {
        let Product { m, n, .. } = *product;
        let threads = useful_threads(product, batch, threads);
        if threads == 1 {
            return Self::WHOLE;
        }
        let is_long = batch >= MAX_TASKS_PER_THREAD * threads;
        let into = |tasks: usize| match is_long || batch.is_multiple_of(tasks) {
            true => Self { batch: tasks, ..Self::WHOLE },
            false => Self { batch, ..Self::of_matrix(product, axes, tasks) },
        };
        let overhead = |grid: Self| axes.m.cost * m * grid.n + axes.n.cost * n * grid.m;
        let coarse = into(threads);
        if coarse.batch < threads && (axes.m.stays_long || axes.n.stays_long) {
            return coarse;
        }
        let allowed = overhead(coarse) + m * n / WASTE;
        let finest = MAX_TASKS_PER_THREAD.min(work(product, batch) / threads / MIN_TASK_WORK);
        (2..=finest)
            .rev()
            .map(|per_thread| into(threads * per_thread))
            .find(|&grid| grid.tasks().is_multiple_of(threads) && overhead(grid) <= allowed)
            .unwrap_or(coarse)
    }

    /// The cuts of one matrix, into at most so many `tasks`, whose largest is done soonest.
    fn of_matrix(product: &Product, axes: Axes, tasks: usize) -> Self {
        let cost = |grid: &Self| {
            let Task { m, n, .. } = grid.task(0, product, 1, axes);
            m.len() * n.len() + axes.m.cost * m.len() + axes.n.cost * n.len()
        };
        let most_m = product.m.div_ceil(axes.m.grain);
        let most_n = product.n.div_ceil(axes.n.grain);
        let grids = (1..=tasks.min(most_n)).map(|n| Self { batch: 1, m: most_m.min(tasks / n), n });
        grids.min_by_key(cost).unwrap_or(Self::WHOLE)
    }

    pub(super) fn tasks(self) -> usize {
        self.batch * self.m * self.n
    }

    /// The `nth` task of a `batch` of such products.
    pub(super) fn task(self, nth: usize, product: &Product, batch: usize, axes: Axes) -> Task {
        Task {
            batch: part(batch, 1, self.batch, nth / (self.m * self.n)),
            m: part(product.m, axes.m.grain, self.m, nth / self.n % self.m),
            n: part(product.n, axes.n.grain, self.n, nth % self.n),
        }
    }
}
