//! Convolution over two or three axes, its transpose, and the gradient of its weights.
//!
//! The three are each other's derivatives. Images are `[batch, channels, rows, columns]` and weights
//! `[filters, channels of a group, rows, columns]`, in any layout. Resulting images are NHWC, unless
//! the input is not and an algorithm for NCHW computes them. Volumes and their weights have a
//! dim of layers before the rows, and all code takes an image for a volume of one layer.
//!
//! `algorithm` chooses once among `pointwise`, `col2im`, `direct`, `depthwise`, `winograd` and
//! `implicit_gemm`. The last three share their parts: `tasks` cuts a `pass` into patches of pixels, `nhwc` lays out the
//! input of a patch, `panels` packs the filters, and the `microkernel` multiplies the two.

mod algorithm;
mod col2im;
mod convolution;
mod depthwise;
mod direct;
mod filters;
mod geometry;
mod implicit_gemm;
mod microkernel;
mod mixed;
mod nhwc;
mod packed;
mod panels;
mod pass;
mod patches;
mod pointwise;
mod prefetch;
mod tasks;
#[cfg(test)]
mod tests;
mod weight_gradient;
mod winograd;

pub use convolution::Convolution;
pub use packed::PackedFilters;
