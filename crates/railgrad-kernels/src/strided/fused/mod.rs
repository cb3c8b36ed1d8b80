//! The run time of `fuse!`: a formula of many operands and results, in one pass over memory.
//!
//! A [`Program`] is a list of loops, which run one after the other on a tile that stays in L1. The
//! arithmetic between the elementary functions is compiled in the user's crate, as [`Segment`]s. The
//! [`functions`] are compiled once, here. So a formula adds little code, and its chains of steps are
//! short enough for the CPU to overlap.

pub mod functions;
mod loops;
mod pass;
mod program;
mod streams;
mod task;
#[cfg(test)]
mod tests;

pub use crate::number::Float;
pub use loops::{Loop, Segment};
pub use pass::Wanted;
pub use program::{Program, Stage};
