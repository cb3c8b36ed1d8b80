//! The one way from any layout and dtype to contiguous runs.
//!
//! Element-wise work goes through `map!`, on top of the type-erased `driver`. Work on whole lines,
//! such as reductions and softmax, reads through `lines`. Both move their data with `tile`.

mod driver;
mod group;
pub(crate) mod lines;
mod map;
mod plan;
pub(crate) mod stream;
pub(crate) mod tile;
pub(crate) mod walk;

pub use map::Input;
pub(crate) use {driver::*, group::*, map::*};

/// The elements in one task of a loop that is bound by memory. Less work than two tasks, a few
/// microseconds, stays on the calling thread.
pub(crate) const GRAIN: usize = 1 << 14;

/// As [`GRAIN`], for a loop that spends several cycles on each vector.
pub(crate) const COSTLY_GRAIN: usize = 1 << 13;

#[cfg(test)]
mod tests;
