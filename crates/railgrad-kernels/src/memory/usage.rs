//! The bytes that tensors hold and their peak, without a counter that every thread writes.
//!
//! What is counted is the headroom below the peak, in shards. Freeing adds to it and allocating
//! takes from it. Only when no shard has enough is there a new peak, so that stays exact.

use super::shards::{Budget, Shard};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

pub(crate) static USAGE: Usage = Usage::new();

pub(crate) struct Usage {
    peak: AtomicUsize,
    headroom: Budget,
}

impl Usage {
    const fn new() -> Self {
        Self { peak: AtomicUsize::new(0), headroom: Budget::new(0) }
    }

    #[inline]
    pub(crate) fn count_allocated(&self, bytes: usize) {
        let missing = self.headroom.take(Shard::current(), bytes);
        if missing > 0 {
            self.peak.fetch_add(missing, Relaxed);
        }
    }

    #[inline]
    pub(crate) fn count_freed(&self, bytes: usize) {
        self.headroom.give(Shard::current(), bytes);
    }

    pub(super) fn allocated(&self) -> usize {
        let headroom = self.headroom.total();
        self.peak().saturating_sub(headroom)
    }

    pub(super) fn peak(&self) -> usize {
        self.peak.load(Relaxed)
    }

    pub(super) fn reset_peak(&self) {
        self.peak.fetch_sub(self.headroom.take_all(), Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::Usage;
    use crate::testing::Rng;
    use std::thread;

    #[test]
    fn the_counts_are_exact_whichever_thread_allocates_or_frees() {
        let usage = Usage::new();
        let mut rng = Rng::new(1);
        let mut live = Vec::new();
        let mut peak = 0;
        for step in 0..150 {
            thread::scope(|scope| {
                scope.spawn(|| {
                    for _ in 0..rng.below(8) {
                        if live.is_empty() || rng.below(2) == 0 {
                            live.push(rng.below(1000));
                            usage.count_allocated(live[live.len() - 1]);
                        } else {
                            usage.count_freed(live.swap_remove(rng.below(live.len())));
                        }
                        peak = peak.max(live.iter().sum());
                    }
                });
            });
            assert_eq!(usage.allocated(), live.iter().sum());
            assert_eq!(usage.peak(), peak);
            if step % 40 == 0 {
                usage.reset_peak();
                peak = live.iter().sum();
            }
        }
    }
}
