//! Every differentiable op as a row of one table, which `harness` puts through the same checks.

mod composed;
mod core;
mod harness;
mod image;
mod index;
#[cfg(feature = "linalg")]
mod linalg;
mod math;
mod nn;
mod placement;
mod products;
mod reduce;
mod sample;
