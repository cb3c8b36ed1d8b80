//! The memory behind a buffer: from the cache, from a user's allocator, or adopted from a `Vec`.

use super::block::{ALIGN, Block, size_class};
use super::cache::CACHE;
use super::sanitizer;
use super::shards::Shard;
use super::usage::USAGE;
use std::alloc::{self, GlobalAlloc, Layout};
use std::cell::Cell;
use std::ptr::NonNull;

pub(crate) type Allocator = &'static (dyn GlobalAlloc + Sync);

thread_local! {
    static ALLOCATOR: Cell<Option<Allocator>> = const { Cell::new(None) };
    static SIZE_LIMIT: Cell<usize> = const { Cell::new(usize::MAX) };
}

/// Runs `body` so that on this thread a tensor of over `bytes` cannot be allocated, as if the memory
/// were full. That guards against sizes from outside, which the system might grant and then fail to
/// back. Tensors of a few kilobytes are always granted. Where calls nest, the lowest limit holds.
pub fn with_size_limit<R>(bytes: usize, body: impl FnOnce() -> R) -> R {
    struct Restore(usize);
    impl Drop for Restore {
        fn drop(&mut self) {
            SIZE_LIMIT.set(self.0);
        }
    }
    let _restore = Restore(SIZE_LIMIT.replace(bytes.min(SIZE_LIMIT.get())));
    body()
}

/// Runs `body` so that the tensors it allocates on this thread live in `allocator`.
///
/// They bypass the cache, and go back to `allocator` whenever and wherever they are dropped.
/// A `Vec` that a tensor adopts stays where it is. Calls may nest.
pub fn with_allocator<R>(
    allocator: &'static (dyn GlobalAlloc + Sync),
    body: impl FnOnce() -> R,
) -> R {
    struct Restore(Option<Allocator>);
    impl Drop for Restore {
        fn drop(&mut self) {
            ALLOCATOR.set(self.0);
        }
    }
    let _restore = Restore(ALLOCATOR.replace(Some(allocator)));
    body()
}

#[inline]
pub(crate) fn user_allocator() -> Option<Allocator> {
    ALLOCATOR.get()
}

/// Uninitialised memory, which goes back to where it came from when dropped.
pub(crate) struct Allocation {
    pub(crate) start: NonNull<u8>,
    layout: Layout,
    source: Source,
}

enum Source {
    /// The shard is the allocating thread's, which is the likeliest to want the block again.
    Cache(Shard),
    Global,
    User(Allocator),
}

impl Allocation {
    /// At least `bytes` aligned bytes, from the thread's allocator if it has one.
    pub(crate) fn new(bytes: usize) -> Option<Self> {
        if bytes > SIZE_LIMIT.get() {
            return None;
        }
        if let Some(allocator) = user_allocator() {
            let layout = Layout::from_size_align(bytes.max(1), ALIGN).ok()?;
            // SAFETY: the size is not zero.
            let start = NonNull::new(unsafe { allocator.alloc(layout) })?;
            return Some(Self { start, layout, source: Source::User(allocator) });
        }
        let layout = size_class(bytes)?;
        let shard = Shard::current();
        let reused = CACHE.take(shard, layout.size(), USAGE.peak());
        let block = reused.or_else(|| Block::new(layout)).or_else(|| {
            CACHE.clear();
            Block::new(layout)
        })?;
        let start = block.into_raw();
        sanitizer::confine(start.as_ptr(), layout.size(), 0..bytes);
        Some(Self { start, layout, source: Source::Cache(shard) })
    }

    /// Takes over the memory of a `Vec`, with its contents.
    pub(crate) fn from_vec<T: Copy>(values: Vec<T>) -> Self {
        let mut values = std::mem::ManuallyDrop::new(values);
        let layout = Layout::array::<T>(values.capacity()).expect("a Vec's capacity has a layout");
        let start = NonNull::new(values.as_mut_ptr()).expect("a Vec's pointer is not null").cast();
        Self { start, layout, source: Source::Global }
    }

    /// Gives the memory up as a `Vec`, if it came from one of `T`.
    ///
    /// # Safety
    /// The first `len` elements are initialised. On success, `self` holds no memory any more.
    pub(crate) unsafe fn take_vec<T>(&mut self, len: usize) -> Option<Vec<T>> {
        if !matches!(self.source, Source::Global) || self.layout.align() != align_of::<T>() {
            return None;
        }
        let bytes = std::mem::replace(&mut self.layout, Layout::new::<()>()).size();
        // SAFETY: pointer and capacity are those of the adopted `Vec`, and the empty layout keeps
        // `drop` from freeing them again.
        Some(unsafe {
            Vec::from_raw_parts(self.start.as_ptr().cast(), len, bytes / size_of::<T>())
        })
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: each source gets back its own pointer, once, with the layout that it was made for.
        unsafe {
            match self.source {
                Source::Cache(shard) => {
                    sanitizer::confine(self.start.as_ptr(), self.layout.size(), 0..0);
                    CACHE.keep(shard, Block::from_raw(self.start, self.layout));
                }
                Source::Global if self.layout.size() == 0 => {}
                Source::Global => alloc::dealloc(self.start.as_ptr(), self.layout),
                Source::User(allocator) => allocator.dealloc(self.start.as_ptr(), self.layout),
            }
        }
    }
}
