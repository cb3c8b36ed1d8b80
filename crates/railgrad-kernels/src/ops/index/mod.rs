//! Kernels whose positions come from data: reading and writing by index, and finding indices.

mod cell;
mod find;
mod flip;
mod gather;
mod histogram;
mod indexed;
mod nest;
mod scatter;
mod scatter_reduce;
mod steps;

pub use find::{bincount, flat_nonzero, nonzero, repeated, searchsorted};
pub use flip::flip;
pub use gather::gather;
pub use histogram::histogram;
pub use scatter::{Combine, scatter};
pub use scatter_reduce::{Fold, count_ties, scatter_fold, share_among_ties};
pub use steps::{check, first_outside, out_of_range, widened, wrapped};

#[cfg(test)]
mod tests;
