//! Ops on the spatial dims of signals, images and volumes.

pub(crate) mod conv;
pub(crate) mod filters;
mod form;
pub(crate) mod grid;
mod max_pool;
mod nearest;
pub(crate) mod patches;
pub(crate) mod pool;
pub(crate) mod resize;
mod shuffle;
pub(crate) mod unpool;
