//! Reverse-mode automatic differentiation.
//!
//! An op on a tracked tensor gives a tracked result, which holds the graph that led to it. There is
//! no tape: a graph may be built on many threads, run from any, and is freed with its last tensor.

mod engine;
mod flow;
mod mode;
mod node;
mod record;
mod tracking;

pub use engine::BackwardOptions;
pub use mode::{NoGradTrack, is_grad_enabled, no_grad};
pub use tracking::{grad, grad_with};
pub(crate) use {flow::*, node::*, record::*};
