//! Freed large blocks, kept by size class so that their pages need not fault again.

use super::ALIGN;
use std::alloc::{self, Layout};
use std::collections::{BTreeMap, VecDeque};
use std::ptr::NonNull;

/// Size classes between one power of two and the next. More waste less, and are reused less.
const CLASSES_PER_DOUBLING: usize = 8;

/// Blocks of at least this size are aligned to it and ask for huge pages, which fault 512 times
/// less often.
const HUGE_PAGE: usize = 2 << 20;

const PAGE: usize = 4 << 10;

/// Blocks of at least this size start on a page. The system would put each a line or two further
/// into its page than the last, and a CPU then mistakes loads from one for recent stores to another.
const PAGE_ALIGNED_FROM: usize = 16 * PAGE;

/// The layout of the smallest class that holds `bytes`.
pub(super) fn size_class(bytes: usize) -> Option<Layout> {
    let step = (bytes.checked_next_power_of_two()? / (2 * CLASSES_PER_DOUBLING)).max(ALIGN);
    let size = bytes.max(1).next_multiple_of(step);
    let align = match size {
        HUGE_PAGE.. => HUGE_PAGE,
        PAGE_ALIGNED_FROM.. => PAGE,
        _ => ALIGN,
    };
    Layout::from_size_align(size, align).ok()
}

/// Memory of one size class, from the global allocator.
pub(super) struct Block(NonNull<u8>, Layout);

// SAFETY: a block owns its memory, and any thread may free it.
unsafe impl Send for Block {}

impl Block {
    /// `layout` comes from [`size_class`].
    pub(super) fn new(layout: Layout) -> Option<Self> {
        // SAFETY: no size class is zero.
        let start = NonNull::new(unsafe { alloc::alloc(layout) })?;
        #[cfg(target_os = "linux")]
        if layout.size() >= HUGE_PAGE {
            // SAFETY: the range is ours and starts on a page. Advice changes no contents, and it
            // does no harm if it is refused.
            unsafe { libc::madvise(start.as_ptr().cast(), layout.size(), libc::MADV_HUGEPAGE) };
        }
        Some(Self(start, layout))
    }

    pub(super) fn into_raw(self) -> NonNull<u8> {
        std::mem::ManuallyDrop::new(self).0
    }

    /// # Safety
    /// `start` came from [`Block::into_raw`] of a block of this layout, and is not used again.
    pub(super) unsafe fn from_raw(start: NonNull<u8>, layout: Layout) -> Self {
        Self(start, layout)
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: allocated in `new` with this layout.
        unsafe { alloc::dealloc(self.0.as_ptr(), self.1) }
    }
}

/// Hands out the newest block of a class, which is the likeliest to be in the CPU's cache, and
/// evicts the oldest of all classes.
pub(super) struct Cache {
    classes: BTreeMap<usize, VecDeque<(u64, Block)>>,
    clock: u64,
    bytes: usize,
    limit: usize,
}

impl Cache {
    pub(super) const fn new(limit: usize) -> Self {
        Self { classes: BTreeMap::new(), clock: 0, bytes: 0, limit }
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn limit(&self) -> usize {
        self.limit
    }

    pub(super) fn set_limit(&mut self, limit: usize) {
        self.limit = limit;
        self.shrink_to(limit);
    }

    /// A block of this class. If there is none the process is about to grow, so the cache first
    /// shrinks to `peak`, the most that tensors have held: ever new shapes cannot fill it up.
    pub(super) fn take(&mut self, layout: Layout, peak: usize) -> Option<Block> {
        let found = self.classes.get_mut(&layout.size()).and_then(VecDeque::pop_back);
        match found {
            Some(_) => self.bytes -= layout.size(),
            None => self.shrink_to(peak),
        }
        found.map(|(_, block)| block)
    }

    pub(super) fn keep(&mut self, block: Block) {
        let size = block.1.size();
        if let Some(room) = self.limit.checked_sub(size) {
            self.shrink_to(room);
            self.clock += 1;
            self.bytes += size;
            self.classes.entry(size).or_default().push_back((self.clock, block));
        }
    }

    pub(super) fn shrink_to(&mut self, bytes: usize) {
        while self.bytes > bytes {
            let filled = self.classes.iter_mut().filter(|(_, blocks)| !blocks.is_empty());
            let (size, blocks) = filled.min_by_key(|(_, blocks)| blocks[0].0).expect("bytes > 0");
            blocks.pop_front();
            self.bytes -= size;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn block(bytes: usize) -> Block {
        Block::new(size_class(bytes).unwrap()).unwrap()
    }

    #[test]
    fn a_class_wastes_at_most_an_eighth() {
        for bytes in (1 << 14..1 << 24).step_by(9973) {
            assert!((bytes..=bytes + bytes / 8).contains(&size_class(bytes).unwrap().size()));
        }
        assert!(size_class(usize::MAX).is_none() && size_class(isize::MAX as usize).is_none());
    }

    #[test]
    fn the_newest_block_is_reused_and_the_oldest_evicted() {
        let mut cache = Cache::new(100_000);
        let (oldest, older, newest) = (block(16_384), block(32_768), block(32_768));
        let address = newest.0;
        for block in [oldest, older, newest, block(20_480), block(200_000)] {
            cache.keep(block);
        }
        assert_eq!(cache.bytes(), 2 * 32_768 + 20_480);
        assert_eq!(cache.take(size_class(32_000).unwrap(), usize::MAX).unwrap().0, address);
    }

    #[test]
    fn a_miss_shrinks_the_cache_to_the_peak() {
        let mut cache = Cache::new(usize::MAX);
        (1..9).for_each(|k| cache.keep(block(k << 14)));
        assert!(cache.take(size_class(1 << 20).unwrap(), 8 << 14).is_none());
        assert_eq!(cache.bytes(), 8 << 14);
    }
}
