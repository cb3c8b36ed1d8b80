//! Weights in blocks of a few bits each, in the formats of GGUF files. All but [`Format`] needs the
//! feature `quant`, which is on by default.
//!
//! ```
//! use railgrad::Tensor;
//! use railgrad::quant::{Format, QuantizedMatrix};
//!
//! let weight = QuantizedMatrix::quantize(&Tensor::randn([256, 64]), Format::Q4_0);
//! assert_eq!(weight.nbytes(), 256 * 36);
//! assert_eq!(Tensor::randn([3, 64]).linear(&weight, None).dims(), [3, 256]);
//! assert_eq!(Tensor::from([7, 0]).embedding(&weight).dims(), [2, 64]);
//! ```
//!
//! [`Module::quantize`](crate::nn::Module::quantize) converts a whole network.
//!
//! [`Affine`] is the quantisation of PyTorch and ONNX, by scales and zero points. The layers for its
//! codes are [`Int8Linear`](crate::nn::Int8Linear), [`Int8Conv`](crate::nn::Int8Conv) and
//! [`BlockLinear`](crate::nn::BlockLinear).

#[cfg(feature = "quant")]
mod affine;
#[cfg(feature = "quant")]
mod matrix;
#[cfg(feature = "quant")]
mod ops;

pub use crate::backend::quant::Format;
#[cfg(feature = "quant")]
pub use affine::Affine;
#[cfg(feature = "quant")]
pub use matrix::QuantizedMatrix;
#[cfg(feature = "quant")]
pub(crate) use {affine::floats, ops::float_product};
