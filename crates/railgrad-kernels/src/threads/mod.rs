//! The thread pool, and the ranges that work is cut into.

mod pool;
pub(crate) mod ranges;

pub(crate) use pool::Disjoint;
pub use pool::{for_each, for_each_chunk, for_each_range, num_threads, set_num_threads};

use crate::error::Result;
use std::sync::OnceLock;

/// As [`for_each`], for work that can fail.
pub(crate) fn try_for_each(tasks: usize, work: impl Fn(usize) -> Result<()> + Sync) -> Result<()> {
    let failure = OnceLock::new();
    for_each(tasks, |task| _ = work(task).map_err(|error| failure.set(error)));
    failure.into_inner().map_or(Ok(()), Err)
}
