//! Views, and copies that only move elements.

mod arrange;
mod grids;
pub(crate) mod join;
pub(crate) mod pad;
mod rearrange;
pub(crate) mod slice;
mod split;
pub(crate) mod view;
mod window;
