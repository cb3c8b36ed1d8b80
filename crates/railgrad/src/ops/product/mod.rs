//! Matrix products and contractions.

pub(crate) mod derived;
mod distance;
mod einsum;
pub(crate) mod matmul;
mod structured;
