//! Reading and writing at indices and masks, and finding those.

mod advanced;
pub(crate) mod embedding;
pub(crate) mod embedding_bag;
pub(crate) mod gather;
mod mask;
mod search;
mod segments;
