//! Python's binary pickles, read as plain data for the tensors in them. Nothing is imported or called.
//!
//! [`machine`] turns the instructions into a [`Pickle`], a graph in which a call is a note of what
//! would be called. [`walk`] names the notes that [`torch`] and [`numpy`] know for tensors, and
//! [`Wanted`] reads their elements.

mod graph;
mod keys;
mod machine;
mod modules;
mod numpy;
mod payload;
pub(super) mod torch;
mod walk;
mod wanted;

pub(super) use graph::Pickle;
pub(super) use walk::{Name, find};
pub(super) use wanted::Wanted;

use crate::backend::{Result, ensure};

/// Bytes that a graph, or the names in it, may take. That is room for over 100,000 tensors.
const MAX_MEMORY: usize = 256 << 20;

/// The names may take this many bytes, and `NAMES_PER_GRAPH_BYTE` for each that the graph took. More
/// lets a container be shared more often; less refuses sooner a pickle that unfolds without end.
const MIN_NAMES: usize = 16 << 20;
const NAMES_PER_GRAPH_BYTE: usize = 8;

/// The memory that is left. Every step costs some, so it bounds the time too.
#[derive(Clone, Copy)]
pub(super) struct Budget(usize);

impl Budget {
    pub fn for_graph() -> Self {
        Self(MAX_MEMORY)
    }

    pub fn for_names() -> Self {
        Self(MIN_NAMES)
    }

    fn allow_names_of(&mut self, pickle: &Pickle) {
        self.0 = MAX_MEMORY.min(self.0 + NAMES_PER_GRAPH_BYTE * pickle.cost);
    }

    /// Pays for a value, and for `bytes` more.
    pub fn spend(&mut self, bytes: usize) -> Result<()> {
        let cost = size_of::<graph::Value>() + bytes;
        ensure!(
            cost <= self.0,
            Unsupported,
            "the pickle is too large: its objects, or the names made from them, are over the limit"
        );
        self.0 -= cost;
        Ok(())
    }
}
