//! The forward pass: an online softmax. Each block of queries goes through its tiles alone.

use super::heads::{QUERIES, below, layout_like, matrix, rows_of, with_scratch};
use super::problem::Attention;
use super::span::Dim::{Features, Keys, Queries};
use super::span::{Gemm, Update};
use super::tile::{Lanes, Statistics, Tile, scale_rows};
use crate::array::Array;
use crate::number::Float;
use crate::ops::copy;
use crate::threads::{Disjoint, try_for_each};
use crate::{error::Result, math, vectorize, with_float};

impl Attention {
    /// The output, which lies in memory like the queries, and the softmax's *statistics*: the largest
    /// score of each query, and the reciprocal of the sum that its weights were divided by. For
    /// halves both are `f32`, since the gradient would magnify their rounding errors.
    pub fn forward(&self) -> Result<(Array, Array)> {
        with_float!(self.q.dtype(), T => run::<T>(self))
    }
}

fn run<T: Float>(attention: &Attention) -> Result<(Array, Array)> {
    let Attention { heads, queries, value_dim, .. } = *attention;
    let layout = layout_like(&attention.q, &attention.shape(queries, value_dim))?;
    // SAFETY: each row is written by its block, and an array that failed is dropped.
    let output = unsafe { Array::uninit(T::DTYPE, layout)? };
    let mut statistics = copy::full(&[heads, queries, 2], 0.into(), T::DTYPE)?;
    let slots = statistics.as_mut_slice::<T>().expect("a new array").as_chunks_mut().0;
    let slots = Disjoint::new(slots);
    let blocks = attention.blocks();
    let per_task = attention.per_task(heads * blocks);
    let sums_len = queries.min(QUERIES) * value_dim;
    let lens = [attention.packed_queries_len(), attention.scores_len(), sums_len];

    try_for_each((heads * blocks).div_ceil(per_task), |task| {
        with_scratch(lens, |[packed_queries, scores, sums]| {
            for piece in (task * per_task..heads * blocks).take(per_task) {
                let head = piece / blocks;
                let block = attention.block(piece % blocks);
                let out = matrix(&output, head, &block);
                let first = head * queries;
                let tile = Tile::new(attention, head, block.clone(), packed_queries, scores);
                // SAFETY: the block's rows of the output and its statistics are this task's alone.
                unsafe {
                    attend(tile, sums, slots.slice(first + block.start..first + block.end))?;
                    for (row, sums) in sums.chunks(value_dim).take(block.len()).enumerate() {
                        out.at::<T>(0, row, 0).copy_from_nonoverlapping(sums.as_ptr(), value_dim);
                    }
                }
            }
            Ok(())
        })
    })?;
    Ok((output, statistics))
}

/// Writes the output of the tile's queries to the rows of `sums`, and their `statistics`.
fn attend<T: Float>(mut tile: Tile<T>, sums: &mut [T], statistics: &mut [[T; 2]]) -> Result<()> {
    let attention = tile.attention;
    let value_dim = attention.value_dim;
    let count = tile.span.queries.len();
    assert!(count * value_dim <= sums.len());
    let v = matrix(&attention.v, tile.head, &(0..attention.keys));
    let mut update = Update::Overwrite;
    let mut maxima = [T::LOWEST; QUERIES];
    let mut denominators = [T::ZERO; QUERIES];
    for keys in attention.tiles(&tile.span.queries) {
        if !tile.score(keys.clone())? {
            continue;
        }
        // What has been summed so far is rescaled to the new maxima.
        let mut corrections = maxima;
        tile.raise(&mut maxima);
        let shifts = shifts(&maxima);
        let added = tile.exponentiate(&shifts);
        let factors = &mut corrections;
        let totals = &mut denominators;
        vectorize!(isa => for i in 0..QUERIES {
            factors[i] = math::exp_weight(isa, factors[i] - shifts[i]);
            totals[i] = totals[i] * factors[i] + added[i];
        });
        if update == Update::Accumulate {
            scale_rows(sums, value_dim, &corrections[..count]);
        }
        tile.draw_dropout();
        tile.drop_out(None);
        let weighted_values = Gemm {
            m: Queries,
            n: Features(value_dim),
            k: Keys,
            a: tile.matrix().transposed(),
            b: below(v, &keys),
            c: rows_of(sums, value_dim),
            update,
        };
        // SAFETY: `score` has checked the keys, and `sums` has a row for each query.
        unsafe { tile.span.multiply::<T>(weighted_values)? };
        update = Update::Accumulate;
    }
    if update == Update::Overwrite {
        sums.fill(T::ZERO);
    }
    let normalizers = denominators.map(|sum| if sum == T::ZERO { sum } else { T::ONE / sum });
    scale_rows(sums, value_dim, &normalizers[..count]);
    for ((slot, shift), normalizer) in statistics.iter_mut().zip(shifts(&maxima)).zip(normalizers) {
        *slot = Statistics { shift, normalizer }.stored();
    }
    Ok(())
}

/// What is taken off the scores: the maximum, unless all are hidden and that would give NaN.
#[inline]
fn shifts<T: Float>(maxima: &Lanes<T>) -> Lanes<T> {
    maxima.map(|max| if max == T::LOWEST { T::ZERO } else { max })
}
