//! How a model is loaded, and the limits that it is held to.

/// How deep subgraphs and calls of local functions may nest.
pub(crate) const MAX_NESTING: usize = 24;

/// The options of [`Model::load_with`](crate::Model::load_with).
///
/// Two limits are fixed: subgraphs and local functions nest at most 24 deep, and the calls of local
/// functions expand to at most 64 MiB of nodes.
#[derive(Clone, Debug)]
#[must_use]
pub struct LoadOptions {
    pub(crate) passes: bool,
    pub(crate) max_loop_trips: u64,
    pub(crate) max_tensor_bytes: usize,
    pub(crate) max_folded_bytes: Option<usize>,
}

impl Default for LoadOptions {
    fn default() -> Self {
        Self {
            passes: true,
            max_loop_trips: 100_000,
            max_tensor_bytes: usize::try_from(4_u64 << 30).unwrap_or(usize::MAX),
            max_folded_bytes: None,
        }
    }
}

impl LoadOptions {
    /// All passes, and the default limits.
    pub fn new() -> Self {
        Self::default()
    }

    /// Whether the graph is rewritten for speed. Without that, each node runs as the file has it.
    pub fn passes(self, passes: bool) -> Self {
        Self { passes, ..self }
    }

    /// The most trips that all `Loop`s and `Scan`s of one run may make together. It is 100,000.
    pub fn max_loop_trips(self, trips: u64) -> Self {
        Self { max_loop_trips: trips, ..self }
    }

    /// The size of the largest tensor that a node may make. It is 4 GiB.
    pub fn max_tensor_bytes(self, bytes: usize) -> Self {
        Self { max_tensor_bytes: bytes, ..self }
    }

    /// The size of all the tensors that constant folding may make. It is 256 MiB, and 16 times the
    /// size of those in the file.
    pub fn max_folded_bytes(self, bytes: usize) -> Self {
        Self { max_folded_bytes: Some(bytes), ..self }
    }

    /// The limit on constant folding, for a file with tensors of that size.
    pub(crate) fn folding_budget(&self, stored_bytes: usize) -> usize {
        let default = stored_bytes.saturating_mul(16).saturating_add(256 << 20);
        self.max_folded_bytes.unwrap_or(default)
    }
}
