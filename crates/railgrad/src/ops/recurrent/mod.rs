//! Recurrent layers, and batches of sequences that differ in length.

pub(crate) mod packing;
pub(crate) mod padding;
pub(crate) mod sweep;
