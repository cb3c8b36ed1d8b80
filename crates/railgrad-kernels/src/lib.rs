//! The CPU kernels behind [railgrad](https://docs.rs/railgrad): memory, layouts, threads and loops.
//!
//! Every `unsafe` line of the project is here, behind safe functions. Nothing here knows of
//! gradients. Only what `railgrad` re-exports is stable; depend on that crate instead.

pub mod array;
pub mod buffer;
pub mod dtype;
pub mod element;
pub mod epilogue;
pub mod error;
#[cfg(feature = "fft")]
pub mod fft;
pub mod gemm;
pub mod layout;
#[cfg(feature = "linalg")]
pub mod linalg;
pub mod math;
pub mod memory;
pub mod number;
pub mod ops;
pub mod quant;
pub mod rnn;
pub mod scalar;
pub mod shape;
pub mod simd;
pub mod sparse;
pub mod strided;
pub mod threads;
pub mod view;

mod convert;
mod cpu;
#[cfg(test)]
mod testing;
