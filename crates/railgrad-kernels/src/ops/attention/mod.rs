//! Scaled dot-product attention, a tile of scores at a time, so that memory is linear in the length.
//!
//! The forward pass keeps a running maximum and sum for each query (Milakov and Gimelshein, 2018).
//! The backward pass computes each tile again from the final two (Dao and others, 2022).

mod backward;
mod forward;
mod span;
mod tile;

use super::random::Stream;
use crate::array::Array;
use crate::dtype::DType;
use crate::element::Element;
use crate::gemm::kernels;
use crate::gemm::product::Matrix;
use crate::layout::Layout;
use crate::number::Float;
use crate::threads::num_threads;
use crate::{ensure, error::Result, shape, with_float};
use std::ops::Range;
use tile::{QUERIES, Tile};

/// The scores in a tile. More spread the cost of rescaling the result, but leave the first cache.
const TILE: usize = 96 * QUERIES;

/// The multiplications that are worth a task of their own, and those beside which it costs nothing
/// that a task clears its working memory.
const TASK_WORK: [usize; 2] = [1 << 17, 1 << 20];

/// Between those two, the tasks that each thread should get.
const TASKS_PER_THREAD: usize = 8;

/// How scores become weights.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// The factor of each product of a query and a key.
    pub scale: f64,
    /// Whether query `i` sees only the keys up to `i`.
    pub causal: bool,
    /// A probability, and the stream with which [`Stream::dropout`] would drop the same weights.
    pub dropout: Option<(f64, Stream)>,
}

/// One call. Each combination of the batch dims is a *head*.
pub struct Attention {
    /// The queries, keys and values, broadcast to the same batch dims.
    inputs: [Array; 3],
    /// Broadcast to the shape of the scores.
    mask: Option<Array>,
    settings: Settings,
    heads: usize,
    queries: usize,
    keys: usize,
    /// The size of a query or key, and that of a value.
    depth: usize,
    features: usize,
    /// The keys in a tile. Both passes cut alike, so that they get the same bits for each score.
    tile_keys: usize,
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
        let (&[.., queries, depth], &[.., keys, features]) = (q.dims(), v.dims()) else {
            panic!("queries and values have two dims or more")
        };
        let stack = |x: &Array, rows: usize, cols: usize| -> Result<Array> {
            let layout = x.layout().broadcast_to(&[batch, &[rows, cols]].concat())?;
            ensure!(layout.numel() > 0, Shape, "shape {} is empty", layout.shape());
            Ok(x.with_layout(layout))
        };
        assert!(q.dtype().is_float() && q.dtype() == k.dtype() && q.dtype() == v.dtype());
        Ok(Self {
            inputs: [stack(q, queries, depth)?, stack(k, keys, depth)?, stack(v, keys, features)?],
            mask: mask.map(|mask| stack(mask, queries, keys)).transpose()?,
            settings,
            heads: shape::count(batch)?,
            queries,
            keys,
            depth,
            features,
            tile_keys: TILE / Tile::<f32>::width(queries.min(QUERIES)),
        })
    }

    /// The result, which lies in memory like the queries, and the *totals*: the largest score of
    /// each query, and the reciprocal of the sum that its weights were divided by. For halves both
    /// are `f32`, since the gradient would magnify their rounding errors.
    pub fn forward(&self) -> Result<(Array, Array)> {
        with_float!(self.dtype(), T => forward::run::<T>(self))
    }

    /// The gradients of the queries, keys and values, each for all heads, from that of the result.
    /// If `mask_rows` is given, which is 1 or the number of queries, also that of such a mask.
    pub fn backward(
        &self,
        grad: &Array,
        [result, totals]: [&Array; 2],
        mask_rows: Option<usize>,
    ) -> Result<([Array; 3], Option<Array>)> {
        let dims = self.shape(self.queries, self.features);
        assert!(dims == grad.dims() && dims == result.dims() && grad.dtype() == self.dtype());
        assert!(mask_rows.is_none_or(|rows| rows == 1 || rows == self.queries));
        with_float!(self.dtype(), T => {
            assert!(result.dtype() == T::DTYPE);
            let totals = totals.as_slice::<T>().expect("the totals of the forward pass");
            backward::run::<T>(self, [grad, result], totals.as_chunks().0, mask_rows)
        })
    }

    fn dtype(&self) -> DType {
        self.inputs[0].dtype()
    }

    /// The shape of a matrix for each head.
    fn shape(&self, rows: usize, cols: usize) -> Vec<usize> {
        let dims = self.inputs[0].dims();
        [&dims[..dims.len() - 2], &[rows, cols]].concat()
    }

    fn blocks(&self) -> usize {
        self.queries.div_ceil(QUERIES)
    }

    /// The queries of a block.
    fn block(&self, nth: usize) -> Range<usize> {
        nth * QUERIES..self.queries.min((nth + 1) * QUERIES)
    }

    /// The keys of each tile that some of `queries` can see.
    fn tiles(&self, queries: &Range<usize>) -> impl Iterator<Item = Range<usize>> + use<> {
        let end = if self.settings.causal { self.keys.min(queries.end) } else { self.keys };
        let len = self.tile_keys;
        (0..end).step_by(len).map(move |start| start..end.min(start + len))
    }

    /// How many of so many `pieces` of work, each a block of queries, make a task.
    fn per_task(&self, pieces: usize) -> usize {
        let per_key = self.queries.min(QUERIES).saturating_mul(self.depth + self.features);
        let [least, most] = TASK_WORK.map(|work| work.div_ceil(per_key.saturating_mul(self.keys)));
        (pieces / (TASKS_PER_THREAD * num_threads())).clamp(least, most)
    }
}

/// The dense layout of `dims` that follows `x` in memory, but has contiguous rows.
fn lying_like(x: &Array, dims: &[usize]) -> Result<Layout> {
    let (order, last) = (x.layout().memory_order(), dims.len() - 1);
    Layout::dense(dims, order.iter().copied().filter(|&dim| dim != last).chain([last]))
}

/// The position in the storage at which the matrix of a head starts.
fn position(x: &Array, mut head: usize) -> usize {
    let axes = x.layout().axes().rev().skip(2);
    axes.fold(x.layout().offset(), |position, (size, stride)| {
        let step = head % size;
        head /= size;
        position + step * stride
    })
}

/// The matrix of one head.
fn matrix(x: &Array, head: usize) -> Matrix {
    let &[.., row_stride, col_stride] = x.layout().strides() else { unreachable!("two dims") };
    let (start, dtype) = (x.buffer().start(), x.dtype());
    Matrix { start, dtype, item_stride: 0, row_stride, col_stride }.shifted(position(x, head))
}

/// The part of a matrix from the first of `rows` on.
fn below(x: Matrix, rows: &Range<usize>) -> Matrix {
    x.starting_at(0, rows.start, 0)
}

/// Row-major working memory as a matrix.
fn rows_of<T: Float>(values: &mut [T], row_stride: usize) -> Matrix {
    Matrix::row_major(values.as_mut_ptr(), 0, row_stride)
}

/// Copies `[rows, cols]` elements into rows of `to` that are `stride` apart.
///
/// # Safety
/// `from` has that many, of `T` or, for `f32`, halves.
unsafe fn gather<T: Float>([rows, cols]: [usize; 2], from: Matrix, to: &mut [T], stride: usize) {
    assert!(cols <= stride && rows * stride <= to.len());
    let kernels = kernels::current::<T>();
    // SAFETY: the caller's promise, and `to` has room.
    unsafe { kernels.pack([1, rows, cols], &from, &rows_of(to, stride), kernels.panel_cols()) }
}
