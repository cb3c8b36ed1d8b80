//! Every op as a row of one table, which `harness` puts through the same checks.

mod complex;
mod composed;
mod core;
mod coverage;
mod distributions;
#[cfg(feature = "fft")]
mod fft;
mod flat;
mod fused;
mod harness;
mod image;
mod index;
mod layers;
#[cfg(feature = "linalg")]
mod linalg;
mod losses;
mod math;
mod nn;
#[path = "../common/panics.rs"]
#[allow(dead_code, reason = "other targets use the rest")]
mod panics;
mod placement;
mod products;
mod recurrent;
mod reduce;
mod resampling;
mod sample;
mod special;
mod statistics;
mod variants;
mod volumes;
