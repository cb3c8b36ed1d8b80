//! A caching allocator: freed blocks are kept by size class, so that their pages need not fault again.
//!
//! Each shard has its own free lists and lock, and a hit touches no other. A miss looks through the
//! rest before the process grows. Eviction is least recently used first, over all shards.

use super::block::Block;
use super::padded::Padded;
use super::shards::{Budget, SHARDS, Shard};
use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// From this size on, freed memory is cached. The system allocator hands smaller blocks back
/// quickly by itself, but returns larger ones to the OS, and then every page faults again.
pub(crate) const CACHED_FROM: usize = 16 << 10;

pub(super) static CACHE: Cache = Cache::new(1 << 30);

/// When a block was freed.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Time {
    /// The misses so far: a clock that all shards share, and that a hit does not write.
    misses: usize,
    /// The order within the shard.
    tick: u64,
}

struct Entry {
    freed: Time,
    block: Block,
}

/// One shard's blocks, by size and then oldest first.
struct FreeLists {
    classes: BTreeMap<usize, VecDeque<Entry>>,
    ticks: u64,
}

impl FreeLists {
    fn push(&mut self, block: Block, misses: usize) {
        self.ticks += 1;
        let freed = Time { misses, tick: self.ticks };
        self.classes.entry(block.size()).or_default().push_back(Entry { freed, block });
    }

    /// The newest block of a class, which is the likeliest to be in the CPU's cache.
    fn pop_newest(&mut self, size: usize) -> Option<Block> {
        Some(self.classes.get_mut(&size)?.pop_back()?.block)
    }

    fn oldest(&self) -> Option<&Entry> {
        self.classes.values().filter_map(VecDeque::front).min_by_key(|entry| entry.freed)
    }

    fn pop_oldest(&mut self) -> Option<Block> {
        let size = self.oldest()?.block.size();
        Some(self.classes.get_mut(&size)?.pop_front()?.block)
    }
}

pub(super) struct Cache {
    shards: [Padded<Mutex<FreeLists>>; SHARDS],
    /// The limit, less the bytes that are cached.
    room: Budget,
    limit: AtomicUsize,
    /// Held while the limit changes.
    resizing: Mutex<()>,
    misses: AtomicUsize,
}

impl Cache {
    const fn new(limit: usize) -> Self {
        Self {
            shards: [const { Padded(Mutex::new(FreeLists { classes: BTreeMap::new(), ticks: 0 })) };
                SHARDS],
            room: Budget::new(limit),
            limit: AtomicUsize::new(limit),
            resizing: Mutex::new(()),
            misses: AtomicUsize::new(0),
        }
    }

    pub(super) fn bytes(&self) -> usize {
        self.limit().saturating_sub(self.room.total())
    }

    pub(super) fn limit(&self) -> usize {
        self.limit.load(Relaxed)
    }

    pub(super) fn set_limit(&self, limit: usize) {
        let _turn = self.resizing.lock().unwrap_or_else(PoisonError::into_inner);
        let shard = Shard::current();
        let old = self.limit.swap(limit, Relaxed);
        self.room.give(shard, limit.saturating_sub(old));
        let mut excess = self.make_room(shard, old.saturating_sub(limit));
        // The rest is with blocks that other threads are just putting in or taking out.
        while excess > 0 {
            std::thread::yield_now();
            excess = self.make_room(shard, excess);
        }
    }

    /// A block of the class `size`. If there is none the process is about to grow, so the cache first
    /// shrinks to `peak`, the most that tensors have held: ever new shapes cannot fill it up.
    pub(super) fn take(&self, shard: Shard, size: usize, peak: usize) -> Option<Block> {
        let pop = |shard| self.lock(shard).pop_newest(size);
        let found = pop(shard).or_else(|| shard.others().find_map(pop));
        if found.is_some() {
            self.room.give(shard, size);
        } else {
            self.misses.fetch_add(1, Relaxed);
            while self.bytes() > peak && self.evict(shard) {}
        }
        found
    }

    /// Keeps `block` in `shard`, or frees it if it cannot fit within the limit.
    pub(super) fn keep(&self, shard: Shard, block: Block) {
        let size = block.size();
        if size <= self.limit() {
            match self.make_room(shard, size) {
                0 => self.lock(shard).push(block, self.misses.load(Relaxed)),
                missing => self.room.give(shard, size - missing),
            }
        }
    }

    pub(super) fn clear(&self) {
        for shard in Shard::all() {
            let classes = std::mem::take(&mut self.lock(shard).classes);
            let bytes = classes.iter().map(|(size, entries)| size * entries.len()).sum();
            self.room.give(shard, bytes);
        }
    }

    /// Takes `bytes` of room, evicting as needed, and returns how many were missing even so.
    fn make_room(&self, shard: Shard, bytes: usize) -> usize {
        let mut missing = self.room.take(shard, bytes);
        while missing > 0 && self.evict(shard) {
            missing = self.room.take(shard, missing);
        }
        missing
    }

    /// Frees the oldest block and gives its room to `shard`. Says whether the cache had any.
    #[cold]
    fn evict(&self, shard: Shard) -> bool {
        let oldest_of = |victim| Some((self.lock(victim).oldest()?.freed, victim));
        let oldest = Shard::all().filter_map(oldest_of).min_by_key(|&(freed, _)| freed);
        let Some((_, victim)) = oldest else { return false };
        // The lock is released before the block goes back to the system.
        let block = self.lock(victim).pop_oldest();
        self.room.give(shard, block.map_or(0, |block| block.size()));
        true
    }

    fn lock(&self, shard: Shard) -> MutexGuard<'_, FreeLists> {
        self.shards[shard.index()].lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::super::block::size_class;
    use super::*;
    use crate::testing::Rng;

    fn block(bytes: usize) -> Block {
        Block::new(size_class(bytes).unwrap()).unwrap()
    }

    #[test]
    fn the_newest_block_is_reused_and_the_oldest_evicted() {
        let cache = Cache::new(100_000);
        let shard = Shard::assign();
        let layout = size_class(32_000).unwrap();
        let address = block(32_768).into_raw();
        // SAFETY: the block was just given up, and has this layout.
        let newest = unsafe { Block::from_raw(address, layout) };
        for block in [block(16_384), block(32_768), newest, block(20_480), block(200_000)] {
            cache.keep(shard, block);
        }
        assert_eq!(cache.bytes(), 2 * 32_768 + 20_480);
        let reused = cache.take(shard, layout.size(), usize::MAX).unwrap().into_raw();
        // SAFETY: as above.
        drop(unsafe { Block::from_raw(reused, layout) });
        assert_eq!(reused, address);
    }

    #[test]
    fn a_miss_shrinks_the_cache_to_the_peak() {
        let cache = Cache::new(usize::MAX);
        let shard = Shard::assign();
        (1..9).for_each(|k| cache.keep(shard, block(k << 14)));
        assert!(cache.take(shard, 1 << 20, 8 << 14).is_none());
        assert_eq!(cache.bytes(), 8 << 14);
    }

    #[test]
    fn the_blocks_of_another_shard_are_reused_and_evicted_in_their_turn() {
        let cache = Cache::new(5 << 14);
        let [ended, busy] = [(); 2].map(|()| Shard::assign());
        [1 << 14, 2 << 14].into_iter().for_each(|size| cache.keep(ended, block(size)));
        assert!(cache.take(busy, 1 << 20, usize::MAX).is_none());
        cache.keep(busy, block(3 << 14));
        let is_kept = [1, 2, 3].map(|k| cache.take(busy, k << 14, usize::MAX).is_some());
        assert_eq!(is_kept, [false, true, true]);
        assert_eq!(cache.bytes(), 0);
    }

    #[test]
    fn no_room_is_lost_or_made_up_when_threads_race() {
        let cache = Cache::new(20 << 14);
        let churn = |seed| {
            let mut rng = Rng::new(seed);
            for _ in 0..2000 {
                let size = (1 + rng.below(8)) << 14;
                let reused = cache.take(Shard::current(), size, 16 << 14);
                cache.keep(Shard::current(), reused.unwrap_or_else(|| block(size)));
                match rng.below(50) {
                    0 => cache.set_limit(rng.pick(&[0, 9 << 14, 30 << 14, usize::MAX])),
                    1 => cache.clear(),
                    _ => {}
                }
            }
        };
        std::thread::scope(|scope| (0..4).for_each(|seed| _ = scope.spawn(move || churn(seed))));
        cache.clear();
        assert_eq!(cache.room.total(), cache.limit());
    }
}
