//! How an integer product is cut up: into panels, into slabs of rows, and into tasks.

use crate::threads::num_threads;
use crate::threads::ranges::{part, spans};
use std::ops::Range;

/// The outputs whose weights are interleaved, at every level. Four bytes of each fill a cache line.
pub(super) const PANEL: usize = 16;

/// The bytes of a step: four inputs of a panel.
pub(super) const STEP: usize = 4 * PANEL;

/// The most rows, and the most registers in a row, of a micro-kernel's tile.
pub(super) const MAX_ROWS: usize = 8;
pub(super) const MAX_PARTS: usize = 4;

/// The most bytes of quantised activations at a time. More read the weights less often, but every
/// calling thread keeps them.
const SLAB_BYTES: usize = 4 << 20;

/// The fewest multiplications that repay waking a thread.
const MIN_WORK: usize = 1 << 18;

/// Reading a weight takes about as long as multiplying it with so many rows.
const ROWS_PER_READ: usize = 8;

/// The values that a task quantises: enough to hide a fork.
pub(super) const QUANTIZE_GRAIN: usize = 1 << 13;

/// Nearly equal ranges of whole tiles that cover the `rows`, each of which takes `row_bytes`.
pub(super) fn slabs(
    rows: usize,
    tile: usize,
    row_bytes: usize,
) -> impl Iterator<Item = Range<usize>> {
    let most = (SLAB_BYTES / row_bytes.max(1)).max(1);
    spans(rows, rows.div_ceil(rows.div_ceil(most).max(1)).next_multiple_of(tile))
}

/// A block of the result, or its size.
pub(super) struct Area<T> {
    pub(super) rows: T,
    pub(super) panels: T,
}

/// The blocks of a result, by rows first. No sum depends on them.
pub(super) struct Grid {
    whole: Area<usize>,
    parts: Area<usize>,
    tile: usize,
}

impl Grid {
    /// Cuts a `whole` that is not empty into blocks of about the `largest` size at most, and as many
    /// for each thread. Rows come in tiles, and each sum has `terms`.
    pub(super) fn new(whole: Area<usize>, largest: Area<usize>, tile: usize, terms: usize) -> Self {
        let work = (whole.rows + ROWS_PER_READ).saturating_mul(whole.panels * PANEL);
        let threads = (work.saturating_mul(terms) / MIN_WORK).clamp(1, num_threads());
        let mut rows = whole.rows.div_ceil(largest.rows);
        let mut panels = whole.panels.div_ceil(largest.panels);
        while !(rows * panels).is_multiple_of(threads) && panels < whole.panels {
            panels += 1;
        }
        if rows * panels < threads {
            rows = threads.div_ceil(panels);
        }
        let parts = Area { rows: rows.min(whole.rows.div_ceil(tile)), panels };
        Self { whole, parts, tile }
    }

    pub(super) fn tasks(&self) -> usize {
        self.parts.rows * self.parts.panels
    }

    pub(super) fn block(&self, task: usize) -> Area<Range<usize>> {
        let Self { whole, parts, tile } = self;
        Area {
            rows: part(whole.rows, *tile, parts.rows, task / parts.panels),
            panels: part(whole.panels, 1, parts.panels, task % parts.panels),
        }
    }
}
