//! Reductions, scans and order statistics.

pub(crate) mod order;
mod scan;
mod softmax;
pub(crate) mod statistics;
pub(crate) mod sums;
