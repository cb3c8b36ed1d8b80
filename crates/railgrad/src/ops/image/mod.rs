//! Ops on the spatial dims of signals, images and volumes.

pub(crate) mod conv;
mod form;
pub(crate) mod grid;
mod nearest;
pub(crate) mod pool;
pub(crate) mod resize;
mod shuffle;
