//! One call of attention: its operands, and how it is cut into blocks of queries and tiles of keys.

use super::heads::QUERIES;
use crate::array::Array;
use crate::ops::random::Stream;
use crate::threads::num_threads;
use crate::{ensure, error::Result, shape};
use std::ops::Range;

/// The scores in a tile. More spread the cost of rescaling the output, but leave L1.
pub(super) const TILE: usize = 96 * QUERIES;

/// The multiplications that are worth a task of their own.
const MIN_TASK_WORK: usize = 1 << 17;

/// The multiplications beside which it costs nothing that a task clears its scratch memory.
const MAX_TASK_WORK: usize = 1 << 20;

/// Between those two, the tasks that each thread should get.
const TASKS_PER_THREAD: usize = 8;

/// The keys that causal attention shows each query: its own, and some before that.
#[derive(Clone, Copy, Debug)]
pub struct Band {
    /// The keys before the first query's own.
    pub past: usize,
    /// The most keys that a query sees.
    pub window: usize,
}

/// How scores become weights.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// The factor of each product of a query and a key.
    pub scale: f64,
    /// What a query sees, unless that is every key.
    pub causal: Option<Band>,
    /// A probability, and the stream with which [`Stream::dropout`] would drop the same weights.
    pub dropout: Option<(f64, Stream)>,
}

/// One call. Each combination of the batch dims is a *head*.
pub struct Attention {
    // All three are broadcast to the same batch dims.
    pub(super) q: Array,
    pub(super) k: Array,
    pub(super) v: Array,
    /// Broadcast to the shape of the scores.
    pub(super) mask: Option<Array>,
    pub(super) settings: Settings,
    pub(super) heads: usize,
    pub(super) queries: usize,
    pub(super) keys: usize,
    /// The size of a query or a key.
    pub(super) head_dim: usize,
    /// The size of a value.
    pub(super) value_dim: usize,
    /// The keys in a tile. Both passes cut alike, so that they get the same bits for each score.
    pub(super) tile_keys: usize,
}

/// The length of a tile's rows for a block of this many queries.
pub(super) fn tile_width(queries: usize) -> usize {
    queries.min(QUERIES).next_power_of_two()
}

impl Attention {
    /// Attention of floats of one dtype: queries `[batch.., L, E]`, keys `[batch.., S, E]` and values
    /// `[batch.., S, F]`, with a mask of bools or floats `[batch.., L, S]`. All broadcast to those
    /// shapes, in which no size is 0.
    pub fn new(
        batch: &[usize],
        [q, k, v]: [&Array; 3],
        mask: Option<&Array>,
        settings: Settings,
    ) -> Result<Self> {
        let &[.., queries, head_dim] = q.dims() else { panic!("queries have two dims or more") };
        let &[.., keys, value_dim] = v.dims() else { panic!("values have two dims or more") };
        let broadcast = |x: &Array, rows: usize, cols: usize| -> Result<Array> {
            let layout = x.layout().broadcast_to(&[batch, &[rows, cols]].concat())?;
            ensure!(layout.numel() > 0, Shape, "shape {} is empty", layout.shape());
            Ok(x.with_layout(layout))
        };
        assert!(q.dtype().is_float() && q.dtype() == k.dtype() && q.dtype() == v.dtype());
        assert!(settings.causal.is_none_or(|band| band.past < keys.max(1) && band.window > 0));
        Ok(Self {
            q: broadcast(q, queries, head_dim)?,
            k: broadcast(k, keys, head_dim)?,
            v: broadcast(v, keys, value_dim)?,
            mask: mask.map(|mask| broadcast(mask, queries, keys)).transpose()?,
            settings,
            heads: shape::count(batch)?,
            queries,
            keys,
            head_dim,
            value_dim,
            tile_keys: TILE / tile_width(queries),
        })
    }

    /// The shape of a matrix for each head.
    pub(super) fn shape(&self, rows: usize, cols: usize) -> Vec<usize> {
        let dims = self.q.dims();
        [&dims[..dims.len() - 2], &[rows, cols]].concat()
    }

    pub(super) fn blocks(&self) -> usize {
        self.queries.div_ceil(QUERIES)
    }

    /// The queries of a block.
    pub(super) fn block(&self, nth: usize) -> Range<usize> {
        nth * QUERIES..self.queries.min((nth + 1) * QUERIES)
    }

    /// The keys of each tile, up to the last that one of `queries` can see.
    pub(super) fn tiles(
        &self,
        queries: &Range<usize>,
    ) -> impl Iterator<Item = Range<usize>> + use<> {
        let reach = |band: Band| self.keys.min(band.past.saturating_add(queries.end));
        let end = self.settings.causal.map_or(self.keys, reach);
        let len = self.tile_keys;
        (0..end).step_by(len).map(move |start| start..end.min(start + len))
    }

    /// How many of so many `pieces` of work, each a block of queries, make a task.
    pub(super) fn per_task(&self, pieces: usize) -> usize {
        let per_key = self.queries.min(QUERIES).saturating_mul(self.head_dim + self.value_dim);
        let per_piece = per_key.saturating_mul(self.keys);
        let even = pieces / (TASKS_PER_THREAD * num_threads());
        even.clamp(MIN_TASK_WORK.div_ceil(per_piece), MAX_TASK_WORK.div_ceil(per_piece))
    }
}
