//! Where tensor memory comes from, and how much of it is in use.

mod cache;
pub(crate) mod sanitizer;
pub(crate) mod scratch;

use cache::{Block, Cache};
use std::alloc::{self, GlobalAlloc, Layout};
use std::cell::Cell;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// The alignment of tensor memory: a cache line, and the widest register.
pub(crate) const ALIGN: usize = 64;

/// From this size on, freed memory is cached. The system allocator hands smaller blocks back
/// quickly by itself, but returns larger ones to the OS, and then every page faults again.
pub(crate) const CACHED_FROM: usize = 16 << 10;

static LIVE: AtomicUsize = AtomicUsize::new(0);
static PEAK: AtomicUsize = AtomicUsize::new(0);
static CACHE: Mutex<Cache> = Mutex::new(Cache::new(1 << 30));

pub(crate) type Allocator = &'static (dyn GlobalAlloc + Sync);

thread_local! {
    static ALLOCATOR: Cell<Option<Allocator>> = const { Cell::new(None) };
}

/// How much tensor memory the whole process holds, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Held by tensors now.
    pub allocated: usize,
    /// The most that `allocated` has been since the start or [`reset_peak`].
    pub peak: usize,
    /// Freed by tensors and kept for the next ones.
    pub cached: usize,
    /// The bound on `cached`; see [`set_cache_limit`].
    pub cache_limit: usize,
}

/// How much tensor memory the whole process holds.
pub fn stats() -> Stats {
    let cache = cache();
    let (allocated, peak) = (LIVE.load(Relaxed), PEAK.load(Relaxed));
    Stats { allocated, peak, cached: cache.bytes(), cache_limit: cache.limit() }
}

/// Lowers [`Stats::peak`] to what is allocated now.
pub fn reset_peak() {
    PEAK.store(LIVE.load(Relaxed), Relaxed);
}

/// Bounds the freed memory that is kept for reuse, in bytes. The default is 1 GiB, and 0 turns the
/// cache off. Fresh memory costs page faults, which take longer than most ops.
pub fn set_cache_limit(bytes: usize) {
    cache().set_limit(bytes);
}

/// Hands all cached memory back to the system.
pub fn empty_cache() {
    cache().shrink_to(0);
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

#[inline]
pub(crate) fn count_allocated(bytes: usize) {
    let live = LIVE.fetch_add(bytes, Relaxed) + bytes;
    if live > PEAK.load(Relaxed) {
        PEAK.fetch_max(live, Relaxed);
    }
}

#[inline]
pub(crate) fn count_freed(bytes: usize) {
    LIVE.fetch_sub(bytes, Relaxed);
}

fn cache() -> MutexGuard<'static, Cache> {
    CACHE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Uninitialised memory, which goes back to where it came from when dropped.
pub(crate) struct Allocation {
    pub(crate) start: NonNull<u8>,
    layout: Layout,
    source: Source,
}

enum Source {
    Cache,
    Global,
    User(Allocator),
}

impl Allocation {
    /// At least `bytes` aligned bytes, from the thread's allocator if it has one.
    pub(crate) fn new(bytes: usize) -> Option<Self> {
        if let Some(allocator) = user_allocator() {
            let layout = Layout::from_size_align(bytes.max(1), ALIGN).ok()?;
            // SAFETY: the size is not zero.
            let start = NonNull::new(unsafe { allocator.alloc(layout) })?;
            return Some(Self { start, layout, source: Source::User(allocator) });
        }
        let layout = cache::size_class(bytes)?;
        let reused = cache().take(layout, PEAK.load(Relaxed));
        let block = reused.or_else(|| Block::new(layout)).or_else(|| {
            empty_cache();
            Block::new(layout)
        })?;
        let start = block.into_raw();
        sanitizer::confine(start.as_ptr(), layout.size(), 0..bytes);
        Some(Self { start, layout, source: Source::Cache })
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
                Source::Cache => {
                    sanitizer::confine(self.start.as_ptr(), self.layout.size(), 0..0);
                    cache().keep(Block::from_raw(self.start, self.layout));
                }
                Source::Global if self.layout.size() == 0 => {}
                Source::Global => alloc::dealloc(self.start.as_ptr(), self.layout),
                Source::User(allocator) => allocator.dealloc(self.start.as_ptr(), self.layout),
            }
        }
    }
}
