//! One parallel loop: a static partition of its blocks, balanced by work stealing.

use super::team::TEAM_SIZE;
use crate::memory::Padded;
use std::any::Any;
use std::ops::{ControlFlow, Range};
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicUsize};
use std::sync::{Mutex, PoisonError};

/// The most threads that work on one job. Each team has a bit in [`Job::drained`].
pub(super) const MAX_THREADS: usize = 256;
const _: () = assert!(MAX_THREADS <= TEAM_SIZE * u32::BITS as usize);

/// The blocks that one thread starts on, and that the others steal from.
pub(super) struct Share {
    next: AtomicUsize,
    end: usize,
}

impl Share {
    fn claim(&self) -> Option<usize> {
        // Looking first keeps the cache line of an empty share from moving between thieves.
        if self.next.load(Relaxed) >= self.end {
            return None;
        }
        Some(self.next.fetch_add(1, Relaxed)).filter(|&block| block < self.end)
    }
}

pub(super) struct Job<'a> {
    work: &'a (dyn Fn(usize) + Sync),
    shares: &'a [Padded<Share>],
    /// A bit for each team whose shares are all claimed, so that thieves need not look at them.
    drained: AtomicU32,
    /// All are kept until the job is over, since dropping one runs code that may panic too.
    panics: Mutex<Vec<Box<dyn Any + Send>>>,
}

impl<'a> Job<'a> {
    /// Cuts `blocks` into equal shares for `threads`, and keeps those in `shares`.
    pub(super) fn new(
        work: &'a (dyn Fn(usize) + Sync),
        blocks: usize,
        threads: usize,
        shares: &'a mut Vec<Padded<Share>>,
    ) -> Self {
        let start =
            |thread: usize| (blocks as u64 * thread as u64).div_ceil(threads as u64) as usize;
        let share =
            |thread| Share { next: AtomicUsize::new(start(thread)), end: start(thread + 1) };
        shares.clear();
        shares.extend((0..threads).map(share).map(Padded));
        Self { work, shares, drained: AtomicU32::new(0), panics: Mutex::new(Vec::new()) }
    }

    fn teams(&self) -> usize {
        self.shares.len().div_ceil(TEAM_SIZE)
    }

    /// Whether it is known that no block is left to claim.
    pub(super) fn is_drained(&self) -> bool {
        self.drained.load(Relaxed).count_ones() as usize == self.teams()
    }

    /// Runs blocks as `thread` until none is left to claim, or breaks off after one if `must_go`.
    /// A panic is kept for [`finish`](Self::finish), and cancels the blocks that have not begun.
    pub(super) fn help(&self, thread: usize, must_go: impl Fn() -> bool) -> ControlFlow<()> {
        let run = AssertUnwindSafe(|| self.run_blocks(thread % self.shares.len(), must_go));
        panic::catch_unwind(run).unwrap_or_else(|payload| {
            self.shares.iter().for_each(|share| _ = share.next.swap(share.end, Relaxed));
            self.panics.lock().unwrap_or_else(PoisonError::into_inner).push(payload);
            ControlFlow::Continue(())
        })
    }

    /// Works off the share `own`, then the rest of its team's, and then those of the other teams.
    fn run_blocks(&self, own: usize, must_go: impl Fn() -> bool) -> ControlFlow<()> {
        let teams = self.teams();
        for team in rotated(0..teams, own / TEAM_SIZE) {
            // A lone team has nobody to tell.
            if teams > 1 && self.drained.load(Relaxed) & 1 << team != 0 {
                continue;
            }
            let members = team * TEAM_SIZE..self.shares.len().min((team + 1) * TEAM_SIZE);
            for victim in rotated(members, own % TEAM_SIZE) {
                while let Some(block) = self.shares[victim].claim() {
                    (self.work)(block);
                    if must_go() {
                        return ControlFlow::Break(());
                    }
                }
            }
            if teams > 1 && self.drained.load(Relaxed) & 1 << team == 0 {
                self.drained.fetch_or(1 << team, Relaxed);
            }
        }
        ControlFlow::Continue(())
    }

    /// Goes on with the first panic, if there was one.
    pub(super) fn finish(self) {
        let panics = self.panics.into_inner().unwrap_or_else(PoisonError::into_inner);
        let first = panics.into_iter().next();
        if let Some(payload) = first {
            panic::resume_unwind(payload);
        }
    }
}

/// All of `range`, beginning `offset` after its start and wrapping around.
fn rotated(range: Range<usize>, offset: usize) -> impl Iterator<Item = usize> {
    let first = range.end.min(range.start + offset);
    (first..range.end).chain(range.start..first)
}
