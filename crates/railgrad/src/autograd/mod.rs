//! Reverse-mode automatic differentiation.
//!
//! An op on a tracked tensor gives a tracked result, which holds the graph that led to it. There is
//! no tape: a graph may be built on many threads, run from any, and is freed with its last tensor.
//!
//! | to | use |
//! |---|---|
//! | get gradients | [`Tensor::backward`], [`grad`], [`jacobian`], [`hessian`] |
//! | multiply a derivative by a vector | [`vjp`], [`jvp`], [`hvp`] |
//! | differentiate a gradient | [`BackwardOptions::create_graph`] |
//! | see or change one on its way | [`Tensor::retain_grad`], [`Tensor::register_hook`] |
//! | write a derivative, and test it | [`Function`], [`gradcheck`] |
//! | trade time for memory | [`checkpoint`] |
//! | find where a NaN comes from | [`detect_anomaly`] |
//!
//! [`Tensor::backward`]: crate::Tensor::backward
//! [`Tensor::retain_grad`]: crate::Tensor::retain_grad
//! [`Tensor::register_hook`]: crate::Tensor::register_hook

mod anomaly;
mod engine;
mod flow;
mod function;
mod held;
mod hooks;
mod mode;
mod node;
mod precision;
mod record;
mod replay;
mod saved;
mod snapshots;
mod tracking;
mod twinned;
mod unnest;
mod unrecorded;

// These are written in ops. All the others lie below `ops`, and never call it.
mod check;
mod functional;
mod products;

pub use anomaly::detect_anomaly;
pub use check::{GradcheckOptions, gradcheck, gradcheck_with};
pub use engine::BackwardOptions;
pub use function::{Context, Function};
pub use functional::{hessian, hessian_with, jacobian, jacobian_with};
pub(crate) use held::{Held, RowSum};
pub use hooks::HookHandle;
pub(crate) use mode::with_grad_mode;
pub use mode::{NoGradTrack, enable_grad, is_grad_enabled, no_grad};
pub use precision::{autocast, no_autocast};
pub(crate) use precision::{autocast_gain, full_precision, with_gain};
pub use products::{hvp, hvp_with, jvp, jvp_with, vjp, vjp_with};
pub use replay::checkpoint;
pub(crate) use snapshots::{current_cell, substitute_cells};
pub use tracking::{grad, grad_with};
pub(crate) use twinned::{Twinned, record_twinned};
pub(crate) use {flow::*, node::*, record::*};
