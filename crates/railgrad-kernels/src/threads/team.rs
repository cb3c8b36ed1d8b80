//! The words through which a team of threads joins jobs, sleeps and is woken.
//!
//! Threads are numbered, with a job's caller as 0, and consecutive ones form a team. Each team has
//! its own cache lines, so the contention on a word does not grow with the pool.

use crate::memory::Padded;
use std::array;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU32, fence};
use std::thread::{self, Thread};

/// Larger teams contend more for their words. Smaller ones give a caller more gates to open.
pub(super) const TEAM_SIZE: usize = 8;

/// The jobs that a pool can have open at once. A team's gates to them fill one cache line.
pub(super) const MAX_JOBS: usize = 16;

/// A team's way into one job. The upper half of the word admits the threads that are numbered below
/// it, and the lower half counts those inside.
pub(super) struct Gate(AtomicU32);

impl Gate {
    const INSIDE_BITS: u32 = 16;
    const INSIDE: u32 = (1 << Self::INSIDE_BITS) - 1;

    fn invited(state: u32) -> usize {
        (state >> Self::INSIDE_BITS) as usize
    }

    /// Admits the threads below `invited` to a gate that is idle, and publishes the job to them.
    pub(super) fn open(&self, invited: usize) {
        self.0.store((invited as u32) << Self::INSIDE_BITS, Release);
    }

    pub(super) fn close(&self) {
        self.0.fetch_and(Self::INSIDE, Relaxed);
    }

    fn is_open_to(&self, thread: usize) -> bool {
        thread < Self::invited(self.0.load(Relaxed))
    }

    /// The count of invited threads if `thread` got in, which then has to [`leave`](Self::leave).
    pub(super) fn enter(&self, thread: usize) -> Option<usize> {
        let enter = |state| (thread < Self::invited(state)).then_some(state + 1);
        self.0.fetch_update(Acquire, Relaxed, enter).ok().map(Self::invited)
    }

    pub(super) fn leave(&self) {
        self.0.fetch_sub(1, Release);
    }

    /// Whether it is closed and empty. If so, all that was done inside is visible.
    pub(super) fn is_idle(&self) -> bool {
        self.0.load(Acquire) == 0
    }
}

pub(super) struct Team {
    /// One for each slot of the scheduler. Idle workers spin on these.
    pub(super) gates: Padded<[Gate; MAX_JOBS]>,
    /// A bit for each member that is parked, or about to be. Whoever clears another's unparks it.
    sleepers: Padded<AtomicU32>,
    members: [OnceLock<Thread>; TEAM_SIZE],
}

impl Team {
    pub(super) fn new() -> Self {
        Self {
            gates: Padded(array::from_fn(|_| Gate(AtomicU32::new(0)))),
            sleepers: Padded(AtomicU32::new(0)),
            members: array::from_fn(|_| OnceLock::new()),
        }
    }

    /// Whether a job is open to `thread`, in any slot but `except`.
    pub(super) fn has_job_for(&self, thread: usize, except: Option<usize>) -> bool {
        (0..MAX_JOBS).any(|slot| Some(slot) != except && self.gates[slot].is_open_to(thread))
    }

    /// Parks `thread`, which is the calling one, unless a job is open to it.
    pub(super) fn sleep(&self, thread: usize) {
        let member = thread % TEAM_SIZE;
        self.members[member].get_or_init(thread::current);
        self.sleepers.fetch_or(1 << member, Release);
        // With the fence that follows the opening of a job: either this sees the job, or its caller
        // and all whom that wakes see the bit.
        fence(SeqCst);
        if !self.has_job_for(thread, None) {
            thread::park();
        }
        self.sleepers.fetch_and(!(1 << member), Acquire);
    }

    /// Wakes one sleeper among the first `members`, and says whether there was one.
    pub(super) fn wake_one(&self, members: usize) -> bool {
        let first = |sleepers: u32| sleepers.trailing_zeros() as usize;
        let members = members.min(TEAM_SIZE);
        let claim = |sleepers| (first(sleepers) < members).then(|| sleepers & (sleepers - 1));
        let Ok(sleepers) = self.sleepers.fetch_update(AcqRel, Relaxed, claim) else { return false };
        self.members[first(sleepers)].get().inspect(|sleeper| sleeper.unpark());
        true
    }
}
