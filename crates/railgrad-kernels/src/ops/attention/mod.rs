//! Flash attention: scaled dot-product attention a tile of scores at a time, so that memory is linear
//! in the length.
//!
//! The forward pass is an online softmax, with a running maximum and sum for each query (Milakov and
//! Gimelshein, 2018). The backward pass recomputes each tile from the final two (Dao and others, 2022).
//! Lone queries have a kernel of their own, in `decode`.

mod backward;
mod cache;
mod chunk;
mod decode;
mod forward;
mod heads;
mod problem;
mod span;
mod tile;

pub use cache::{fits_f16, write_positions};
pub use decode::Decoding;
pub use problem::{Attention, Band, Settings};
