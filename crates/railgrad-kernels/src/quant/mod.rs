//! Quantised weights: the block formats of GGUF files, and integer products with them and with
//! plain matrices of bytes.

#[cfg(feature = "quant")]
mod block;
pub mod format;
#[cfg(feature = "quant")]
pub mod int8;
#[cfg(feature = "quant")]
mod output;
#[cfg(feature = "quant")]
mod tasks;
#[cfg(all(test, feature = "quant"))]
mod tests;

#[cfg(feature = "quant")]
pub use block::{
    BlockMatrix, Parts, matmul_dequantized, matmul_gated, matmul_many, matmul_transposed,
    matmul_with,
};
pub use format::Format;
#[cfg(feature = "quant")]
pub use int8::Int8Matrix;
