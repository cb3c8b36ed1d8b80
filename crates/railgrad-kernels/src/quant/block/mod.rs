//! Products with block-quantised weights.
//!
//! A `matrix` keeps a file's bytes with the `fields` of 16 rows interleaved, so that a lane is an output
//! and no sum crosses lanes. `schemes` says where each format has its bits, and a `strip` is a piece
//! that has been unpacked. `activations` quantises the other factor, `microkernel` multiplies, and
//! `product` shares the work among threads. `dequantized` has the products that stay in `f32`.

pub(super) mod activations;
mod dequantized;
mod fields;
mod matrix;
mod microkernel;
mod parts;
mod product;
mod schemes;
mod strip;

pub use dequantized::{matmul_dequantized, matmul_transposed};
pub use matrix::BlockMatrix;
pub use parts::Parts;
pub use product::{matmul_gated, matmul_many, matmul_with};

/// The inputs that kernels take at a time, a *span*. They share the scale of their activations.
pub(super) const SPAN: usize = 32;

/// The steps in a span.
const STEPS: usize = SPAN / 4;
