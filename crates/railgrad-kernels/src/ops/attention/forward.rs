//! The forward pass. Each block of queries goes through its tiles alone.

use super::span::Dim::{Features, Keys, Queries};
use super::tile::{Lanes, QUERIES, Tile, scale_rows, with_room};
use super::{Attention, below, lying_like, matrix, rows_of};
use crate::array::Array;
use crate::gemm::product::Matrix;
use crate::number::Float;
use crate::ops::copy;
use crate::threads::Disjoint;
use crate::threads::try_for_each;
use crate::{error::Result, math, vectorize};
use std::ops::Range;

pub fn run<T: Float>(attention: &Attention) -> Result<(Array, Array)> {
    let Attention { heads, queries, features, .. } = *attention;
    let layout = lying_like(&attention.inputs[0], &attention.shape(queries, features))?;
    // SAFETY: each row is written by its block, and an array that failed is dropped.
    let result = unsafe { Array::uninit(T::DTYPE, layout)? };
    let mut totals = copy::full(&[heads, queries, 2], 0.into(), T::DTYPE)?;
    let slots = Disjoint::new(totals.as_mut_slice::<T>().expect("a new array").as_chunks_mut().0);
    let blocks = attention.blocks();
    let per_task = attention.per_task(heads * blocks);
    let [columns, scores] = Tile::<T>::room(attention);

    try_for_each((heads * blocks).div_ceil(per_task), |task| {
        with_room([columns, scores, queries.min(QUERIES) * features], |[columns, scores, sums]| {
            for piece in (task * per_task..heads * blocks).take(per_task) {
                let (head, block) = (piece / blocks, attention.block(piece % blocks));
                let (out, first) = (below(matrix(&result, head), &block), head * queries);
                let v = matrix(&attention.inputs[2], head);
                let tile = Tile::new(attention, head, block.clone(), [columns, scores]);
                // SAFETY: the block's rows of the result and its totals are this task's alone, `v`
                // has all keys, and `sums` has a row for each query.
                unsafe {
                    let totals = slots.slice(first + block.start..first + block.end);
                    attend(attention, tile, attention.tiles(&block), v, sums, totals)?;
                    for (row, sums) in sums.chunks(features).take(block.len()).enumerate() {
                        out.at::<T>(0, row, 0).copy_from_nonoverlapping(sums.as_ptr(), features);
                    }
                }
            }
            Ok(())
        })
    })?;
    Ok((result, totals))
}

/// Writes the result and the totals of the tile's queries.
///
/// # Safety
/// `v` has a row for each key, and `sums` one for each of the tile's queries, as `totals` has.
unsafe fn attend<T: Float>(
    &Attention { features, .. }: &Attention,
    mut tile: Tile<T>,
    tiles: impl Iterator<Item = Range<usize>>,
    v: Matrix,
    sums: &mut [T],
    totals: &mut [[T; 2]],
) -> Result<()> {
    let (count, mut has_sums) = (totals.len(), false);
    let (mut maxima, mut weights) = ([T::LOWEST; QUERIES], [T::ZERO; QUERIES]);
    for keys in tiles {
        if !tile.score(keys.clone())? {
            continue;
        }
        let mut decays = maxima;
        tile.raise(&mut maxima);
        let shifts = shifts(&maxima);
        let added = tile.exponentiate(&shifts);
        let (decaying, weights) = (&mut decays, &mut weights);
        vectorize!(isa => for i in 0..QUERIES {
            decaying[i] = math::exp_weight(isa, decaying[i] - shifts[i]);
            weights[i] = weights[i] * decaying[i] + added[i];
        });
        if has_sums {
            scale_rows(sums, features, &decays[..count]);
        }
        tile.drop_out(None);
        let factors = [tile.matrix().transposed(), below(v, &keys), rows_of(sums, features)];
        // SAFETY: the caller's promise, and the tile has a weight for each of these keys.
        unsafe { tile.span.multiply::<T>([Queries, Keys, Features(features)], factors, has_sums)? };
        has_sums = true;
    }
    if !has_sums {
        sums.fill(T::ZERO);
    }
    let shares = weights.map(|sum| if sum == T::ZERO { sum } else { T::ONE / sum });
    scale_rows(sums, features, &shares[..count]);
    for ((total, shift), share) in totals.iter_mut().zip(shifts(&maxima)).zip(shares) {
        *total = [shift, share];
    }
    Ok(())
}

/// What is taken off the scores: the maximum, unless all are hidden and that would give NaN.
#[inline]
fn shifts<T: Float>(maxima: &Lanes<T>) -> Lanes<T> {
    maxima.map(|max| if max == T::LOWEST { T::ZERO } else { max })
}
