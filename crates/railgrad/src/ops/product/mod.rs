//! Matrix products and contractions.

pub(crate) mod derived;
mod einsum;
pub(crate) mod matmul;
