//! The backward pass, which recomputes each tile of weights.
//!
//! A tile adds to the gradients of its queries and of its keys. Where there are too few heads for
//! the threads, the blocks of queries and the tiles of keys are both dealt round-robin into *groups*.
//! In each of as many rounds, every group of queries meets another group of keys. So no two tasks
//! write the same row, nothing is kept twice, and the shape alone fixes the order of each sum.

use super::heads::{QUERIES, below, layout_like, matrix, pack, rows_of, with_scratch};
use super::problem::{Attention, tile_width};
use super::span::Dim::{Features, Keys, Queries};
use super::span::{Gemm, Update};
use super::tile::{Lanes, Statistics, Tile, scale, scale_rows};
use crate::array::Array;
use crate::element::Element;
use crate::gemm::product::Matrix;
use crate::layout::Layout;
use crate::number::Float;
use crate::ops::copy;
use crate::threads::try_for_each;
use crate::{error::Result, vectorize, with_float};
use std::ops::Range;

/// The tasks that groups should make of a round. More suit more threads, but each round packs the
/// queries again.
const TASKS_PER_ROUND: usize = 16;

/// The fewest tiles of keys in a group.
const MIN_GROUP_TILES: usize = 2;

impl Attention {
    /// The gradients of the queries, keys and values, each for all heads, from that of the output.
    /// If `mask_rows` is given, which is 1 or the number of queries, also that of such a mask.
    pub fn backward(
        &self,
        grad: &Array,
        [output, statistics]: [&Array; 2],
        mask_rows: Option<usize>,
    ) -> Result<([Array; 3], Option<Array>)> {
        let dims = self.shape(self.queries, self.value_dim);
        assert!(dims == grad.dims() && dims == output.dims() && grad.dtype() == self.q.dtype());
        assert!(mask_rows.is_none_or(|rows| rows == 1 || rows == self.queries));
        with_float!(self.q.dtype(), T => {
            assert!(output.dtype() == T::DTYPE);
            let statistics = statistics.as_slice::<T>().expect("those of the forward pass");
            let pass = Backward::new(self, grad, output, statistics.as_chunks().0, mask_rows)?;
            pass.run()?;
            Ok(([pass.grad_q, pass.grad_k, pass.grad_v], pass.grad_mask))
        })
    }
}

struct Backward<'a, T> {
    attention: &'a Attention,
    grad: &'a Array,
    output: &'a Array,
    statistics: &'a [[T; 2]],
    // The gradients so far, in `T`, which tasks write through shared references.
    grad_q: Array,
    grad_k: Array,
    grad_v: Array,
    grad_mask: Option<Array>,
    /// If there is one, a task has all of a head, and its first visit to each row of the first three
    /// gradients overwrites that. Otherwise they start as zeros.
    groups: usize,
}

/// A task's scratch memory, besides that of its tile. All but the first are for one block of queries.
struct Workspace<'a, T> {
    /// The gradient of a tile's scores.
    grad_scores: &'a mut [T],
    q_rows: &'a mut [T],
    /// The gradient of the output, times the softmax's normalizers.
    grad_rows: &'a mut [T],
    /// The same, with a column for each query.
    grad_columns: &'a mut [T],
    output_columns: &'a mut [T],
}

impl<'a, T: Float> Backward<'a, T> {
    fn new(
        attention: &'a Attention,
        grad: &'a Array,
        output: &'a Array,
        statistics: &'a [[T; 2]],
        mask_rows: Option<usize>,
    ) -> Result<Self> {
        let Attention { heads, keys, tile_keys, .. } = *attention;
        let most = attention.blocks().min(keys.div_ceil(MIN_GROUP_TILES * tile_keys));
        let groups = 1 << TASKS_PER_ROUND.div_ceil(heads).min(most).ilog2();
        let zeros = |layout: Layout| -> Result<Array> {
            Ok(copy::full(layout.dims(), 0.into(), T::DTYPE)?.with_layout(layout))
        };
        // SAFETY: the pass overwrites each row before it reads it, or fails and is dropped.
        let blank = |layout| unsafe { Array::uninit(T::DTYPE, layout) };
        let [grad_q, grad_k, grad_v] =
            gradients(attention, if groups == 1 { &blank } else { &zeros })?;
        let grad_mask = mask_rows
            .map(|rows| zeros(Layout::contiguous(&attention.shape(rows, keys))?))
            .transpose()?;
        Ok(Self { attention, grad, output, statistics, grad_q, grad_k, grad_v, grad_mask, groups })
    }

    fn run(&self) -> Result<()> {
        let attention = self.attention;
        let Attention { heads, queries, head_dim, value_dim, .. } = *attention;
        let groups = self.groups;
        let per_task = attention.per_task(heads * groups);
        let tile = attention.scores_len();
        let narrow = tile_width(queries) * head_dim;
        let wide = tile_width(queries) * value_dim;
        let lens = [narrow, tile, tile, narrow, wide, wide, wide];
        for round in 0..groups {
            try_for_each((heads * groups).div_ceil(per_task), |task| {
                with_scratch(lens, |[packed_queries, scores, rest @ ..]| {
                    let [grad_scores, q_rows, grad_rows, grad_columns, output_columns] = rest;
                    let mut workspace =
                        Workspace { grad_scores, q_rows, grad_rows, grad_columns, output_columns };
                    for piece in (task * per_task..heads * groups).take(per_task) {
                        let head = piece / groups;
                        let group = piece % groups;
                        for block in (group..attention.blocks()).step_by(groups) {
                            let block = attention.block(block);
                            let tiles = attention.tiles(&block).skip((group + round) % groups);
                            let tile = Tile::new(attention, head, block, packed_queries, scores);
                            // SAFETY: in this round, no other task has this head and either group.
                            unsafe { self.add(tile, tiles.step_by(groups), &mut workspace)? };
                        }
                    }
                    Ok(())
                })
            })?;
        }
        Ok(())
    }

    /// Adds what the given tiles of one block of queries contribute to each gradient.
    ///
    /// # Safety
    /// Nothing else uses the gradients of these queries and keys meanwhile. The workspace has the
    /// lengths that [`Backward::run`] gives it.
    unsafe fn add(
        &self,
        mut tile: Tile<T>,
        tiles: impl Iterator<Item = Range<usize>>,
        workspace: &mut Workspace<T>,
    ) -> Result<()> {
        let Attention { settings, queries, head_dim, value_dim, .. } = *self.attention;
        let Workspace { grad_scores, q_rows, grad_rows, grad_columns, output_columns } = workspace;
        let Tile { head, width, .. } = tile;
        let block = tile.span.queries.clone();
        let count = block.len();
        let of_block = |x: &Array| matrix(x, head, &block);
        let of_keys = |x: &Array| matrix(x, head, &(0..self.attention.keys));
        let k = of_keys(&self.attention.k);
        let v = of_keys(&self.attention.v);
        let grad_q = of_block(&self.grad_q);
        let grad_k = of_keys(&self.grad_k);
        let grad_v = of_keys(&self.grad_v);

        let statistics = &self.statistics[head * queries..][block.clone()];
        let of_lane = |lane: usize| {
            Statistics::read(statistics.get(lane & (width - 1)).copied().unwrap_or([T::ZERO; 2]))
        };
        let shifts: Lanes<T> = std::array::from_fn(|lane| of_lane(lane).shift);
        let normalizers: Lanes<T> = std::array::from_fn(|lane| of_lane(lane).normalizer);
        // SAFETY: all three have a row for each query.
        unsafe {
            pack(count, head_dim, of_block(&self.attention.q), q_rows, head_dim);
            pack(count, value_dim, of_block(self.grad), grad_rows, value_dim);
            // The weights stay unnormalised, and the gradient that multiplies them makes up for it.
            scale_rows(grad_rows, value_dim, &normalizers[..count]);
            pack(value_dim, count, rows_of(grad_rows, value_dim).transposed(), grad_columns, width);
            pack(value_dim, count, of_block(self.output).transposed(), output_columns, width);
        }
        // The paper's D: each query's output times its gradient.
        let deltas = column_dots(&grad_columns[..value_dim * width], output_columns, width);

        let factor = T::of(settings.scale);
        let first_if = |is_first| if is_first { Update::Overwrite } else { Update::Accumulate };
        let mut update_q = first_if(self.groups == 1);
        let update_keys = first_if(self.groups == 1 && block.start == 0);
        let clear_keys = |keys: Range<usize>| {
            if update_keys == Update::Overwrite {
                // SAFETY: those keys are there, and the caller's promise.
                unsafe {
                    clear::<T>(grad_k, keys.clone(), head_dim);
                    clear::<T>(grad_v, keys, value_dim);
                }
            }
        };
        let mut reached = 0;
        for keys in tiles {
            reached = keys.end;
            if !tile.score(keys.clone())? {
                clear_keys(keys);
                continue;
            }
            tile.exponentiate(&shifts);
            let to_weights = Gemm {
                m: Keys,
                n: Queries,
                k: Features(value_dim),
                a: below(v, &keys),
                b: rows_of(grad_columns, width),
                c: rows_of(grad_scores, width),
                update: Update::Overwrite,
            };
            // SAFETY: `score` has checked the keys, and `grad_scores` is as large as the tile.
            unsafe { tile.span.multiply::<T>(to_weights)? };
            tile.draw_dropout();
            tile.drop_out(Some(grad_scores));
            // The gradient of the mask is that of the scores before they are scaled.
            let early = if self.grad_mask.is_some() { T::ONE } else { factor };
            let lines = grad_scores.as_chunks_mut::<QUERIES>().0.iter_mut().zip(tile.lines());
            vectorize!(for (grads, weights) in lines {
                *grads = std::array::from_fn(|i| weights[i] * (grads[i] - deltas[i]) * early);
            });
            if let Some(grad_mask) = &self.grad_mask {
                // Nothing else reads the corner that the product left as it was.
                tile.span.hide(grad_scores, width, T::ZERO);
                // SAFETY: the caller's promise.
                unsafe { add_to_mask(&tile, grad_scores, grad_mask) };
                scale(&mut grad_scores[..keys.len() * width], factor);
            }
            tile.drop_out(None);

            let grad_scores = rows_of(grad_scores, width);
            let to_v = Gemm {
                m: Keys,
                n: Features(value_dim),
                k: Queries,
                a: tile.matrix(),
                b: rows_of(grad_rows, value_dim),
                c: below(grad_v, &keys),
                update: update_keys,
            };
            let to_k = Gemm {
                n: Features(head_dim),
                a: grad_scores,
                b: rows_of(q_rows, head_dim),
                c: below(grad_k, &keys),
                ..to_v
            };
            let to_q = Gemm {
                m: Queries,
                n: Features(head_dim),
                k: Keys,
                a: grad_scores.transposed(),
                b: below(k, &keys),
                c: grad_q,
                update: update_q,
            };
            for gemm in [to_v, to_k, to_q] {
                // SAFETY: as for the product above, and the caller's promise.
                unsafe { tile.span.multiply::<T>(gemm)? };
            }
            update_q = Update::Accumulate;
        }
        clear_keys(reached..self.attention.keys);
        if update_q == Update::Overwrite {
            // SAFETY: those queries are there, and the caller's promise.
            unsafe { clear::<T>(grad_q, 0..count, head_dim) };
        }
        Ok(())
    }
}

/// # Safety
/// The matrix has those contiguous `rows` of `len` `T`s, which nothing else uses.
unsafe fn clear<T>(matrix: Matrix, rows: Range<usize>, len: usize) {
    // SAFETY: the caller's promise, and zero bytes are a float.
    rows.for_each(|row| unsafe { matrix.at::<T>(0, row, 0).write_bytes(0, len) });
}

/// Arrays from `new` that lie like the queries, keys and values. Where those are the thirds of one
/// projection, so are these, and the gradient of that needs no copy.
fn gradients(attention: &Attention, new: &dyn Fn(Layout) -> Result<Array>) -> Result<[Array; 3]> {
    let q = attention.q.layout();
    let k = attention.k.layout();
    let v = attention.v.layout();
    let gap = k.offset().saturating_sub(q.offset());
    let follows = |a: &Layout, b: &Layout| a.axes().eq(b.axes()) && a.offset() + gap == b.offset();
    if q.strides().last() == Some(&1) && follows(q, k) && follows(k, v) {
        let before = |first, rest: &[usize]| [first].into_iter().chain(rest.to_vec()).collect();
        let stacked = Layout::new(before(3, q.dims()), before(gap, q.strides()), 0)?;
        if stacked.is_dense() {
            let all = new(stacked)?;
            return Ok([0, 1, 2].map(|third| all.with_layout(all.layout().select(0, third))));
        }
    }
    let like = |x: &Array| new(layout_like(x, x.dims())?);
    Ok([like(&attention.q)?, like(&attention.k)?, like(&attention.v)?])
}

/// The dot product of each column of `a` with that of `b`, in the lanes of its query.
fn column_dots<T: Float>(a: &[T], b: &[T], width: usize) -> Lanes<T> {
    let mut dots = [T::ZERO; QUERIES];
    let sums = &mut dots[..width];
    vectorize!(isa => for (a, b) in a.chunks(width).zip(b.chunks(width)) {
        sums.iter_mut().zip(a).zip(b).for_each(|((sum, &a), &b)| *sum = a.fma(isa, b, *sum));
    });
    std::array::from_fn(|lane| dots[lane & (width - 1)])
}

/// Adds the gradient of a tile's scores to that of the mask, which may have one row for all queries.
///
/// # Safety
/// `grad_mask` holds `T` for each head and key, and nothing else uses the tile's part of it.
unsafe fn add_to_mask<T: Float>(tile: &Tile<T>, grad_scores: &[T], grad_mask: &Array) {
    let mut to = matrix(grad_mask, tile.head, &(0..1));
    if grad_mask.dims()[grad_mask.rank() - 2] == 1 {
        to.row_stride = 0;
    }
    for (lane, query) in tile.span.queries.clone().enumerate() {
        for (row, key) in tile.span.keys.clone().enumerate() {
            // SAFETY: the caller's promise.
            unsafe { *to.at::<T>(0, query, key) += grad_scores[row * tile.width + lane] };
        }
    }
}
