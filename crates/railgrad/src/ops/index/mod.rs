//! Reading and writing at indices and masks, and finding those.

mod advanced;
pub(crate) mod bins;
pub(crate) mod embedding;
pub(crate) mod embedding_bag;
pub(crate) mod gather;
mod mask;
mod place;
pub(crate) mod scatter_reduce;
mod search;
pub(crate) mod segments;
