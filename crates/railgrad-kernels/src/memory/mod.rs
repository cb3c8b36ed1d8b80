//! Where tensor memory comes from, and how much of it is in use.

mod allocation;
mod block;
mod cache;
mod padded;
pub(crate) mod sanitizer;
pub(crate) mod scratch;
mod shards;
pub(crate) mod small;
mod usage;

pub(crate) use allocation::{Allocation, user_allocator};
pub use allocation::{with_allocator, with_size_limit};
pub(crate) use block::ALIGN;
pub(crate) use cache::CACHED_FROM;
pub(crate) use padded::Padded;
pub(crate) use usage::USAGE;

use cache::CACHE;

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

/// How much tensor memory the whole process holds. What other threads allocate or free during the
/// call may be counted in part.
pub fn stats() -> Stats {
    let allocated = USAGE.allocated();
    let peak = USAGE.peak().max(allocated);
    let cache_limit = CACHE.limit();
    Stats { allocated, peak, cached: CACHE.bytes().min(cache_limit), cache_limit }
}

/// Lowers [`Stats::peak`] to what is allocated now.
pub fn reset_peak() {
    USAGE.reset_peak();
}

/// Bounds the freed memory that is kept for reuse, in bytes. The default is 1 GiB, and 0 turns the
/// cache off. Fresh memory costs page faults, which take longer than most ops. Each thread also keeps
/// up to 7 MiB of small blocks, which this frees for the calling one.
pub fn set_cache_limit(bytes: usize) {
    small::clear();
    CACHE.set_limit(bytes);
}

/// Hands all cached memory back to the system, and the small blocks that this thread keeps.
pub fn empty_cache() {
    small::clear();
    CACHE.clear();
}
