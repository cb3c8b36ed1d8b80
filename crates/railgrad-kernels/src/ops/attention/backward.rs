//! The backward pass.
//!
//! A tile adds to the gradients of its queries and of its keys. Where there are too few heads for
//! the threads, the blocks of queries and the tiles of keys are both dealt into *bands*. In each of
//! as many rounds, every band of queries meets another band of keys. So no two tasks write the same
//! row, nothing is kept twice, and the shape alone fixes the order of each sum.

use super::span::Dim::{Features, Keys, Queries};
use super::tile::{Lanes, QUERIES, Tile, scale, scale_rows, with_room};
use super::{Attention, below, gather, lying_like, matrix, rows_of};
use crate::array::Array;
use crate::gemm::product::Matrix;
use crate::layout::Layout;
use crate::number::Float;
use crate::ops::copy;
use crate::threads::try_for_each;
use crate::{error::Result, vectorize};
use std::ops::Range;

/// The tasks that bands should make of a round. More suit more threads, but each round prepares
/// the queries again.
const TASKS: usize = 16;

/// The fewest tiles of keys in a band.
const BAND_TILES: usize = 2;

struct Backward<'a, T> {
    attention: &'a Attention,
    grad: &'a Array,
    result: &'a Array,
    totals: &'a [[T; 2]],
    /// The gradients so far, in `T`, which tasks write through shared references.
    of_inputs: [Array; 3],
    of_mask: Option<Array>,
    /// Whether those of the inputs start as zeros. If not, one block meets each key exactly once.
    adds: bool,
}

pub fn run<T: Float>(
    attention: &Attention,
    [grad, result]: [&Array; 2],
    totals: &[[T; 2]],
    mask_rows: Option<usize>,
) -> Result<([Array; 3], Option<Array>)> {
    let Attention { heads, queries, keys, depth, features, .. } = attention;
    let is_short = attention.blocks() == 1
        && attention.mask.is_none()
        && !(attention.settings.causal && keys > queries);
    let zeros = |layout: Layout| -> Result<Array> {
        Ok(copy::full(layout.dims(), 0.into(), T::DTYPE)?.with_layout(layout))
    };
    // SAFETY: a short pass writes each row before it reads it, and an array that failed is dropped.
    let blank = |layout| unsafe { Array::uninit(T::DTYPE, layout) };
    let of_inputs = gradients(&attention.inputs, if is_short { &blank } else { &zeros })?;
    let of_mask = mask_rows.map(|rows| zeros(Layout::contiguous(&attention.shape(rows, *keys))?));
    let (of_mask, adds) = (of_mask.transpose()?, !is_short);
    let pass = Backward { attention, grad, result, totals, of_inputs, of_mask, adds };

    let most = attention.blocks().min(keys.div_ceil(BAND_TILES * attention.tile_keys));
    let bands = 1 << TASKS.div_ceil(*heads).min(most).ilog2();
    let (per_task, rows) =
        (attention.per_task(heads * bands), Tile::<T>::width(QUERIES.min(*queries)));
    let [columns, scores] = Tile::<T>::room(attention);
    let (narrow, wide) = (rows * depth, rows * features);
    let lens = [columns, scores, scores, narrow, wide, wide, wide];
    for round in 0..bands {
        try_for_each((heads * bands).div_ceil(per_task), |task| {
            with_room(lens, |mut room| {
                for piece in (task * per_task..heads * bands).take(per_task) {
                    let (head, band) = (piece / bands, piece % bands);
                    for block in (band..attention.blocks()).step_by(bands) {
                        let block = attention.block(block);
                        let tiles = attention.tiles(&block).skip((band + round) % bands);
                        let room = room.each_mut().map(|part| &mut **part);
                        // SAFETY: in this round, no other task has this head and either band.
                        unsafe { pass.add(head, block, tiles.step_by(bands), room)? };
                    }
                }
                Ok(())
            })
        })?;
    }
    Ok((pass.of_inputs, pass.of_mask))
}

/// Arrays from `new` that lie like the inputs. Where those are the thirds of one projection, so are
/// these, and the gradient of that needs no copy.
fn gradients(inputs: &[Array; 3], new: &dyn Fn(Layout) -> Result<Array>) -> Result<[Array; 3]> {
    let [q, k, v] = inputs.each_ref().map(Array::layout);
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
    let [q, k, v] = inputs.each_ref().map(|x| new(lying_like(x, x.dims())?));
    Ok([q?, k?, v?])
}

impl<T: Float> Backward<'_, T> {
    /// Adds what the given tiles of one block contribute to each gradient.
    ///
    /// # Safety
    /// Nothing else uses the gradients of these queries and keys meanwhile. `room` has the lengths
    /// that [`run`] gives it.
    unsafe fn add(
        &self,
        head: usize,
        block: Range<usize>,
        tiles: impl Iterator<Item = Range<usize>>,
        [columns, scores, slopes, q_rows, grad_rows, grad_columns, results]: [&mut [T]; 7],
    ) -> Result<()> {
        let Attention { ref inputs, settings, queries, depth, features, .. } = *self.attention;
        let [q, k, v] = inputs.each_ref().map(|x| matrix(x, head));
        let [of_q, of_k, of_v] = self.of_inputs.each_ref().map(|x| matrix(x, head));
        let [grad, result] = [self.grad, self.result].map(|x| below(matrix(x, head), &block));
        let mut tile = Tile::new(self.attention, head, block.clone(), [columns, scores]);
        let (count, width, factor) = (block.len(), tile.width, T::of(settings.scale));
        let totals = &self.totals[head * queries..][block.clone()];
        let [shifts, shares]: [Lanes<T>; 2] = [0, 1].map(|i| {
            std::array::from_fn(|lane| totals.get(lane & (width - 1)).map_or(T::ZERO, |of| of[i]))
        });

        // SAFETY: all three have a row for each query.
        unsafe {
            gather([count, depth], below(q, &block), q_rows, depth);
            gather([count, features], grad, grad_rows, features);
            // The weights stay undivided, and the gradient that multiplies them takes their share.
            scale_rows(grad_rows, features, &shares[..count]);
            let shared = rows_of(grad_rows, features).transposed();
            gather([features, count], shared, grad_columns, width);
            gather([features, count], result.transposed(), results, width);
        }
        let means = column_dots(&grad_columns[..features * width], results, width);

        let mut has_sums = self.adds;
        for keys in tiles {
            if !tile.score(keys.clone())? {
                continue;
            }
            tile.exponentiate(&shifts);
            let (len, of_scores) = (keys.len(), rows_of(slopes, width));
            let factors = [below(v, &keys), rows_of(grad_columns, width), of_scores];
            // SAFETY: `score` has checked the keys, and `slopes` is as large as the tile.
            unsafe {
                tile.span.multiply::<T>([Keys, Features(features), Queries], factors, false)?
            };
            tile.drop_out(Some(slopes));
            // The gradient of the mask is that of the scores before they are scaled.
            let early = if self.of_mask.is_some() { T::ONE } else { factor };
            let lines = slopes.as_chunks_mut::<QUERIES>().0.iter_mut().zip(tile.lines());
            vectorize!(for (slopes, weights) in lines {
                *slopes = std::array::from_fn(|i| weights[i] * (slopes[i] - means[i]) * early);
            });
            if let Some(of_mask) = &self.of_mask {
                // Nothing else reads the corner that the product left as it was.
                tile.span.hide(slopes, width, T::ZERO);
                let is_shared = of_mask.dims()[of_mask.rank() - 2] == 1;
                let mut to = matrix(of_mask, head);
                to.row_stride *= usize::from(!is_shared);
                let to = to.starting_at(0, block.start, keys.start);
                // SAFETY: both have these queries and keys, and the caller's promise.
                unsafe { add_to::<T>([count, len], rows_of(slopes, width).transposed(), to) };
                scale(&mut slopes[..len * width], factor);
            }
            tile.drop_out(None);

            let of_scores = rows_of(slopes, width);
            let to_v = [tile.matrix(), rows_of(grad_rows, features), below(of_v, &keys)];
            let to_k = [of_scores, rows_of(q_rows, depth), below(of_k, &keys)];
            let to_q = [of_scores.transposed(), below(k, &keys), below(of_q, &block)];
            // SAFETY: likewise, and the caller's promise.
            unsafe {
                tile.span.multiply::<T>([Keys, Queries, Features(features)], to_v, self.adds)?;
                tile.span.multiply::<T>([Keys, Queries, Features(depth)], to_k, self.adds)?;
                tile.span.multiply::<T>([Queries, Keys, Features(depth)], to_q, has_sums)?;
            }
            has_sums = true;
        }
        Ok(())
    }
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

/// `to += from`
///
/// # Safety
/// Both have `[rows, cols]` of `T`, and nothing else uses those of `to`.
unsafe fn add_to<T: Float>([rows, cols]: [usize; 2], from: Matrix, to: Matrix) {
    for row in 0..rows {
        // SAFETY: the caller's promise.
        (0..cols).for_each(|col| unsafe { *to.at::<T>(0, row, col) += *from.at::<T>(0, row, col) });
    }
}
