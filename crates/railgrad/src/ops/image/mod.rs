//! Ops on the spatial dims of signals, images and volumes.

pub(crate) mod conv;
pub(crate) mod filters;
mod form;
pub(crate) mod grid;
mod nearest;
pub(crate) mod pool;
pub(crate) mod resize;
mod shuffle;
mod max_pool;
pub(crate) mod patches;
pub(crate) mod pool;
pub(crate) mod resize;
pub(crate) mod unpool;
