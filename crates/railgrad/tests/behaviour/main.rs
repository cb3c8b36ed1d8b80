//! What the library does beyond giving the right values: errors, sharing, limits and modes.

mod graph;
mod iterators;
mod support;
mod tensors;
