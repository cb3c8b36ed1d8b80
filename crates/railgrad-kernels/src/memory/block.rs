//! Aligned blocks from the global allocator, in size classes.

use std::alloc::{self, Layout};
use std::ptr::NonNull;

/// The alignment of tensor memory: a cache line, and the widest register.
pub(crate) const ALIGN: usize = 64;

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
pub(super) struct Block {
    start: NonNull<u8>,
    layout: Layout,
}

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
        Some(Self { start, layout })
    }

    pub(super) fn size(&self) -> usize {
        self.layout.size()
    }

    pub(super) fn into_raw(self) -> NonNull<u8> {
        std::mem::ManuallyDrop::new(self).start
    }

    /// # Safety
    /// `start` came from [`Block::into_raw`] of a block of this layout, and is not used again.
    pub(super) unsafe fn from_raw(start: NonNull<u8>, layout: Layout) -> Self {
        Self { start, layout }
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: allocated in `new` with this layout.
        unsafe { alloc::dealloc(self.start.as_ptr(), self.layout) }
    }
}

#[cfg(test)]
mod tests {
    use super::size_class;

    #[test]
    fn a_class_wastes_at_most_an_eighth() {
        for bytes in (1 << 14..1 << 24).step_by(9973) {
            assert!((bytes..=bytes + bytes / 8).contains(&size_class(bytes).unwrap().size()));
        }
        assert!(size_class(usize::MAX).is_none() && size_class(isize::MAX as usize).is_none());
    }
}
