//! What the library does beyond giving the right values: errors, sharing, limits and modes.

mod graph;
mod iterators;
#[cfg(feature = "linalg")]
mod linalg;
mod support;
mod tensors;
