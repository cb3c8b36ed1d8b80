//! What the library does beyond giving the right values: errors, sharing, limits and modes.

mod anomalies;
mod checkpoints;
mod functions;
mod graph;
mod higher_order;
mod hooks;
mod images;
mod iterators;
mod kernels;
#[cfg(feature = "linalg")]
mod linalg;
mod math;
#[cfg(feature = "ndarray")]
mod ndarray;
mod printing;
mod random;
mod reductions;
mod loaders;
mod modules;
mod optimizers;
mod support;
mod tensors;
mod views;
