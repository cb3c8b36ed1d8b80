//! How the steps of a sweep are shared among threads.
//!
//! No sum is ever cut, so the choice changes no bit.

use super::Steps;
use crate::error::Result;
use crate::threads::ranges::part;
use crate::threads::try_for_each;
use std::ops::Range;

/// The units of a block, whose gates are computed while their sums are in cache. A multiple of
/// every NR. Fewer let more threads share a step, but mean more passes over the state.
const BLOCK_UNITS: usize = 64;

/// The fewest rows that keep the micro-kernel busy. Fewer take about as long, and have sums of
/// their own order.
const MIN_GROUP: usize = 4;

/// From so many rows on, the weights arrive from L3 as quickly as they are multiplied.
const STREAMING_GROUP: usize = 8;

/// The weights that stay in L2 from one step to the next.
const CACHED_BYTES: usize = 256 << 10;

/// The multiply-adds that repay a fork and a join.
const FORK_WORK: usize = 1 << 18;

/// The fewest rows that repay packing the weights, if they are in more than one step.
const PACKED_ROWS: usize = 32;

/// The work on one block at one step.
pub(super) struct Task {
    pub(super) direction: usize,
    /// How many steps this pass has taken before.
    pub(super) turn: usize,
    pub(super) sequences: Range<usize>,
    pub(super) units: Range<usize>,
}

/// What threads work on side by side, besides the directions.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Split {
    /// Nothing, not even those.
    Serial,
    /// So many groups of sequences, each through all the steps: there is one fork.
    Sequences(usize),
    /// So many parts of the units, with a fork for each step: each core reads only its own weights.
    Units(usize),
}

/// The sizes of a sweep.
#[derive(Clone, Copy)]
pub(super) struct Schedule<'a> {
    pub(super) steps: &'a Steps,
    pub(super) directions: usize,
    pub(super) gates: usize,
    pub(super) units: usize,
    pub(super) element_bytes: usize,
}

impl Schedule<'_> {
    /// Whether the weights are packed first. That sets the order of the sums, so it follows from
    /// the shapes alone.
    pub(super) fn packs(&self) -> bool {
        self.steps.count() > 1 && self.steps.rows() >= PACKED_ROWS
    }

    pub(super) fn split(&self, threads: usize) -> Split {
        let batch = self.steps.batch();
        let weights = self.gates * self.units * self.units;
        let step_work = (self.directions * weights).saturating_mul(batch.max(MIN_GROUP));
        if threads == 1 || step_work.saturating_mul(self.steps.count()) < FORK_WORK {
            return Split::Serial;
        }
        let wanted = threads.div_ceil(self.directions);
        let groups = if self.packs() { wanted.min(batch / MIN_GROUP).max(1) } else { 1 };
        let parts = wanted.min(self.units.div_ceil(BLOCK_UNITS)).min(step_work / FORK_WORK);
        let waits = weights * self.element_bytes > CACHED_BYTES && batch / groups < STREAMING_GROUP;
        if parts > groups || waits && parts == groups && parts > 1 {
            Split::Units(parts)
        } else {
            Split::Sequences(groups)
        }
    }

    /// Calls `work` for each block at each of so many `turns`. A task starts only when those of the
    /// turn before are done for its direction and its sequences.
    pub(super) fn run(
        &self,
        split: Split,
        turns: usize,
        work: &(dyn Fn(Task) -> Result<()> + Sync),
    ) -> Result<()> {
        let Self { steps, directions, units, .. } = *self;
        let blocks = units.div_ceil(BLOCK_UNITS);
        let take_turn = |direction, turn, sequences: &Range<usize>, mut blocks: Range<usize>| {
            blocks.try_for_each(|block| {
                let units = block * BLOCK_UNITS..units.min((block + 1) * BLOCK_UNITS);
                work(Task { direction, turn, sequences: sequences.clone(), units })
            })
        };
        let take_all = |direction, sequences: Range<usize>| {
            (0..turns).try_for_each(|turn| take_turn(direction, turn, &sequences, 0..blocks))
        };
        let all = 0..steps.batch();
        match split {
            Split::Serial => (0..directions).try_for_each(|nth| take_all(nth, all.clone())),
            Split::Sequences(groups) => try_for_each(directions * groups, |task| {
                take_all(task / groups, steps.group(groups, task % groups))
            }),
            Split::Units(parts) => (0..turns).try_for_each(|turn| {
                try_for_each(directions * parts, |task| {
                    take_turn(task / parts, turn, &all, part(blocks, 1, parts, task % parts))
                })
            }),
        }
    }
}
