//! Fork-join loops on a thread pool, and the ranges that work is cut into.

mod cores;
mod disjoint;
mod job;
mod pool;
pub(crate) mod ranges;
mod scheduler;
mod team;

pub use cores::Cores;
pub(crate) use disjoint::Disjoint;
pub use pool::{ThreadPool, in_current_pool, num_threads, set_num_threads, suggest_num_threads};

use crate::error::Result;
use std::ops::Range;
use std::sync::OnceLock;

/// Calls `work` once with each number below `blocks`, on the current pool, and waits for all.
///
/// Each thread starts on its own share of the blocks and then steals from the others', so that
/// consecutive ops on the same data find it in the same core's cache. A panic reaches the caller.
/// A call from inside a block runs on that block's thread.
#[inline]
pub fn for_each(blocks: usize, work: impl Fn(usize) + Sync) {
    match blocks {
        0 => {}
        1 => work(0),
        _ => pool::fork(blocks, &work),
    }
}

/// As [`for_each`], for work that can fail.
pub(crate) fn try_for_each(tasks: usize, work: impl Fn(usize) -> Result<()> + Sync) -> Result<()> {
    let failure = OnceLock::new();
    for_each(tasks, |task| _ = work(task).map_err(|error| failure.set(error)));
    failure.into_inner().map_or(Ok(()), Err)
}

/// Calls `work` with consecutive ranges of at most `grain` that cover `0..len`, as [`for_each`].
#[inline]
pub fn for_each_range(len: usize, grain: usize, work: impl Fn(Range<usize>) + Sync) {
    let grain = grain.max(1);
    let blocks = if len <= grain { len.min(1) } else { len.div_ceil(grain) };
    for_each(blocks, |block| work(block * grain..len.min((block + 1) * grain)));
}

/// Calls `work` with the position and the contents of each chunk of `values`, as [`for_each`].
pub fn for_each_chunk<T: Send>(
    values: &mut [T],
    grain: usize,
    work: impl Fn(usize, &mut [T]) + Sync,
) {
    let len = values.len();
    let values = Disjoint::new(values);
    // SAFETY: the ranges do not overlap.
    for_each_range(len, grain, |range| work(range.start, unsafe { values.slice(range) }));
}

#[cfg(test)]
mod tests;
