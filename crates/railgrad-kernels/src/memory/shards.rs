//! Sharding by thread, so that threads that allocate at once touch no common cache line.
//!
//! Shards belong to the process, and any thread can reach all of them. So nothing is lost when a
//! thread ends, or frees what another allocated.

use super::padded::Padded;
use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// With more, fewer threads have to share a shard, and looking through all takes longer.
pub(super) const SHARDS: usize = 64;

/// The shards that a thread has been given, or at least the first.
static IN_USE: AtomicUsize = AtomicUsize::new(1);

#[derive(Clone, Copy)]
pub(super) struct Shard(u8);

impl Shard {
    /// The calling thread's.
    #[inline]
    pub(super) fn current() -> Self {
        thread_local!(static OWN: Cell<Option<Shard>> = const { Cell::new(None) });
        OWN.get().unwrap_or_else(|| {
            let shard = Self::assign();
            OWN.set(Some(shard));
            shard
        })
    }

    /// Each shard in turn.
    #[cold]
    pub(super) fn assign() -> Self {
        static ASSIGNED: AtomicUsize = AtomicUsize::new(0);
        let index = ASSIGNED.fetch_add(1, Relaxed) % SHARDS;
        IN_USE.fetch_max(index + 1, Relaxed);
        Self(index as u8)
    }

    pub(super) fn all() -> impl Iterator<Item = Self> {
        (0..IN_USE.load(Relaxed) as u8).map(Self)
    }

    /// All the others, from the next one on, so that threads do not all try the same one first.
    pub(super) fn others(self) -> impl Iterator<Item = Self> {
        (self.0 + 1..IN_USE.load(Relaxed) as u8).chain(0..self.0).map(Self)
    }

    #[inline]
    pub(super) fn index(self) -> usize {
        usize::from(self.0) % SHARDS
    }
}

/// A sharded count of spare bytes. A thread that takes about what it gives keeps to its own shard.
pub(super) struct Budget([Padded<AtomicUsize>; SHARDS]);

impl Budget {
    pub(super) const fn new(bytes: usize) -> Self {
        let mut shards = [const { Padded(AtomicUsize::new(0)) }; SHARDS];
        shards[0] = Padded(AtomicUsize::new(bytes));
        Self(shards)
    }

    #[inline]
    pub(super) fn give(&self, shard: Shard, bytes: usize) {
        self.0[shard.index()].fetch_add(bytes, Relaxed);
    }

    /// Takes up to `bytes`, from `shard` first, and returns how many were missing.
    #[inline]
    pub(super) fn take(&self, shard: Shard, bytes: usize) -> usize {
        match self.take_from(shard, bytes) {
            0 => 0,
            missing => self.steal(shard, missing),
        }
    }

    #[inline(never)]
    fn steal(&self, thief: Shard, mut missing: usize) -> usize {
        for victim in thief.others() {
            missing = self.take_from(victim, missing);
            if missing == 0 {
                break;
            }
        }
        missing
    }

    #[inline]
    fn take_from(&self, shard: Shard, bytes: usize) -> usize {
        let take = |spare: usize| (spare > 0).then(|| spare.saturating_sub(bytes));
        let spare = self.0[shard.index()].fetch_update(Relaxed, Relaxed, take).unwrap_or(0);
        bytes.saturating_sub(spare)
    }

    /// Empties every shard, and returns what they had.
    pub(super) fn take_all(&self) -> usize {
        Shard::all().map(|shard| self.0[shard.index()].swap(0, Relaxed)).sum()
    }

    /// Bytes that move between shards meanwhile may be missed, or counted twice.
    pub(super) fn total(&self) -> usize {
        Shard::all().map(|shard| self.0[shard.index()].load(Relaxed)).fold(0, usize::saturating_add)
    }
}
