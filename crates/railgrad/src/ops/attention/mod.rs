//! Attention and position embeddings.

pub(crate) mod decoding;
pub(crate) mod rotary;
pub(crate) mod scaled_dot_product;
