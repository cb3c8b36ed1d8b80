//! The one way from any layout and dtype to contiguous runs.
//!
//! Element-wise work goes through `map!`, on top of the type-erased `driver`. Work on whole lines,
//! such as reductions and softmax, reads through `lines`. Both move their data with `tile`.

mod driver;
mod formula;
pub mod fused;
mod group;
pub(crate) mod lines;
mod map;
pub(crate) mod non_temporal;
mod operand;
mod plan;
mod run;
pub(crate) mod tile;
pub(crate) mod walk;

pub use map::Input;
pub(crate) use non_temporal::is_streamed;
pub(crate) use plan::{COSTLY_GRAIN, GRAIN};
pub(crate) use {driver::*, formula::*, group::*, map::*, operand::*, run::*};

#[cfg(test)]
mod tests;
