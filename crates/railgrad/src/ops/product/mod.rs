//! Matrix products and contractions.

mod bilinear;
pub(crate) mod derived;
mod distance;
mod einsum;
pub(crate) mod matmul;
mod structured;
