//! Each thread's free lists of small blocks: the headers of buffers, small elements, and views' layouts.
//!
//! A loop of small ops, such as a step of decoding, frees what it will next ask for. So in a steady
//! state it never calls the global allocator. A block stays with the thread that freed it.

use super::cache::{CACHE, CACHED_FROM};
use std::alloc::{self, Layout};
use std::cell::Cell;
use std::ops::Deref;
use std::ptr::NonNull;

/// The alignment of every block.
pub(crate) const ALIGN: usize = 8;

/// The most bytes that a thread keeps in one size class.
const MAX_KEPT: usize = 128 << 10;

/// There is room for a header beside the largest elements that the shared cache does not take.
const CLASSES: usize = class(2 * CACHED_FROM).index + 1;

struct Class {
    index: usize,
    bytes: usize,
}

/// The smallest class that holds so many `bytes`: steps of 64 at first, and then eight to a doubling.
#[inline(always)]
const fn class(bytes: usize) -> Class {
    let octave = ((bytes - 1) | 512).ilog2() as usize - 9;
    let steps = (bytes - 1) >> (octave + 6);
    // AddressSanitizer should see the true bounds, and every use of what was freed.
    let bytes = if cfg!(address_sanitizer) { bytes } else { (steps + 1) << (octave + 6) };
    Class { index: 8 * octave + steps, bytes }
}

impl Class {
    #[inline(always)]
    fn layout(&self) -> Layout {
        Layout::from_size_align(self.bytes, ALIGN).expect("a small block")
    }
}

/// A free block, whose first word is the link to the next.
type Link = Option<NonNull<u8>>;

struct FreeList {
    first: Cell<Link>,
    /// Those of one block, and of all.
    each: Cell<usize>,
    bytes: Cell<usize>,
}

impl FreeList {
    #[inline(always)]
    fn pop(&self) -> Link {
        let block = self.first.get()?;
        // SAFETY: the list owns the block, and `give` wrote its link.
        self.first.set(unsafe { block.cast::<Link>().read() });
        self.bytes.set(self.bytes.get() - self.each.get());
        Some(block)
    }

    fn clear(&self) {
        while let Some(block) = self.pop() {
            // SAFETY: `take` allocated it with the layout of this class.
            unsafe { alloc::dealloc(block.as_ptr(), class(self.each.get()).layout()) };
        }
    }
}

impl Drop for FreeList {
    fn drop(&mut self) {
        self.clear();
    }
}

thread_local! {
    static FREE: [FreeList; CLASSES] = const {
        [const { FreeList { first: Cell::new(None), each: Cell::new(0), bytes: Cell::new(0) } }; CLASSES]
    };
}

/// Uninitialised memory for so many `bytes`, from 1 to twice [`CACHED_FROM`].
#[inline]
pub(crate) fn take(bytes: usize) -> Option<NonNull<u8>> {
    let class = class(bytes);
    let kept = FREE.try_with(|free| free[class.index].pop()).ok().flatten();
    // SAFETY: no class is empty.
    kept.or_else(|| NonNull::new(unsafe { alloc::alloc(class.layout()) }))
}

/// # Safety
/// [`take`] gave the block for so many `bytes`, on any thread, and it is not used again.
#[inline]
pub(crate) unsafe fn give(block: NonNull<u8>, bytes: usize) {
    let class = class(bytes);
    let keep = |list: &FreeList| {
        let bytes = list.bytes.get() + class.bytes;
        let has_room = bytes <= MAX_KEPT.min(CACHE.limit()) && !cfg!(address_sanitizer);
        if has_room {
            // SAFETY: every block has room for a link, and this one is now the list's.
            unsafe { block.cast::<Link>().write(list.first.replace(Some(block))) };
            list.each.set(class.bytes);
            list.bytes.set(bytes);
        }
        has_room
    };
    // A thread that is ending has no lists any more.
    if FREE.try_with(|free| keep(&free[class.index])) != Ok(true) {
        // SAFETY: the caller's promise.
        unsafe { alloc::dealloc(block.as_ptr(), class.layout()) };
    }
}

/// Frees what this thread keeps.
pub(super) fn clear() {
    let _ = FREE.try_with(|free| free.iter().for_each(FreeList::clear));
}

/// A `Box` in a small block.
pub(crate) struct SmallBox<T>(NonNull<T>);

// SAFETY: it owns its value, as a `Box` does, and any thread may free the block.
unsafe impl<T: Send> Send for SmallBox<T> {}
// SAFETY: a shared box only lends its value.
unsafe impl<T: Sync> Sync for SmallBox<T> {}

impl<T> SmallBox<T> {
    #[inline]
    pub(crate) fn new(value: T) -> Self {
        const { assert!(align_of::<T>() <= ALIGN && matches!(size_of::<T>(), 1..CACHED_FROM)) };
        let block = take(size_of::<T>());
        let place = block.unwrap_or_else(|| alloc::handle_alloc_error(Layout::new::<T>())).cast();
        // SAFETY: the block has the size and the alignment.
        unsafe { place.write(value) };
        Self(place)
    }
}

impl<T> Deref for SmallBox<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: the value lives as long as the box.
        unsafe { self.0.as_ref() }
    }
}

impl<T: Clone> Clone for SmallBox<T> {
    #[inline(never)] // Or every clone of an array would hold a copy.
    fn clone(&self) -> Self {
        Self::new(T::clone(self))
    }
}

impl<T> Drop for SmallBox<T> {
    #[inline(never)] // Likewise.
    fn drop(&mut self) {
        // SAFETY: the box owns the value and the block, and this is their last use.
        unsafe {
            self.0.drop_in_place();
            give(self.0.cast(), size_of::<T>());
        }
    }
}

#[cfg(all(test, not(address_sanitizer)))]
mod tests {
    use super::*;

    #[test]
    fn each_index_has_one_size_that_holds_all_its_requests() {
        let mut sizes = [0; CLASSES];
        for request in (1..=2 * CACHED_FROM).rev() {
            let Class { index, bytes } = class(request);
            sizes[index] = sizes[index].max(request);
            assert!(bytes == sizes[index] && bytes < request + (request / 8).max(64));
        }
    }

    #[test]
    fn a_thread_reuses_what_it_freed_and_keeps_a_bounded_amount() {
        let boxes = Vec::from_iter((0..500).map(|nth| SmallBox::new([nth; 100])));
        let kept = || FREE.with(|free| free[class(size_of::<[u64; 100]>()).index].bytes.get());
        let free_elsewhere = move || {
            assert!(boxes.iter().zip(0u64..).all(|(own, nth)| *own.clone() == [nth; 100]));
            drop(boxes);
            let full = kept();
            assert!((MAX_KEPT / 2..=MAX_KEPT).contains(&full));
            let _reused = SmallBox::new([0u64; 100]);
            assert!(kept() < full);
            clear();
            assert_eq!(kept(), 0);
        };
        std::thread::scope(|scope| scope.spawn(free_elsewhere).join().unwrap());
    }
}
