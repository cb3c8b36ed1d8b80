//! What the library does beyond giving the right values: errors, sharing, limits and modes.

mod graph;
mod iterators;
mod kernels;
#[cfg(feature = "linalg")]
mod linalg;
#[cfg(feature = "ndarray")]
mod ndarray;
mod math;
mod reductions;
mod support;
mod tensors;
mod views;
