//! Kernels on the rows of a table that lists of indices name.
//!
//! [`Segments`] is the pattern of a CSR matrix. So a weighted sum of each segment's rows is that
//! matrix times a dense one (SpMM), and is also a bag of embeddings.

mod rows;
mod segments;
mod sparse_rows;
#[cfg(test)]
mod tests;

pub use rows::{largest_rows, row_products, weighted_sums};
pub use segments::Segments;
pub use sparse_rows::SparseRows;
