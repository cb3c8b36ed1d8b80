//! Flash attention: scaled dot-product attention a tile of scores at a time, so that memory is linear
//! in the length.
//!
//! The forward pass is an online softmax, with a running maximum and sum for each query (Milakov and
//! Gimelshein, 2018). The backward pass recomputes each tile from the final two (Dao and others, 2022).

mod backward;
mod forward;
mod heads;
mod problem;
mod span;
mod tile;

pub use problem::{Attention, Settings};
