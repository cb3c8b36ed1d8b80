//! MPNet's relative positions, after T5: each head learns a bias for each bucket of distances.

use crate::networks::transformer::look_up;
use railgrad::prelude::*;

/// Half are for the keys up to the query, and half for those after it.
pub(super) const BUCKETS: usize = 32;

/// Distances under 8 have a bucket each. From there two buckets span a doubling, up to the last.
fn bucket(query: usize, key: usize) -> i64 {
    let half = BUCKETS as u64 / 2;
    let distance = query.abs_diff(key) as u64;
    let within = match distance {
        ..8 => distance,
        _ => (2 + u64::from(distance.pow(2).ilog2())).min(half - 1),
    };
    (within + if key > query { half } else { 0 }) as i64
}

/// The bias `[heads, tokens, tokens]` on the scores of attention, from a `table` `[BUCKETS, heads]`.
pub(super) fn bias(table: &nn::Embedding, tokens: usize, dtype: DType) -> Tensor {
    let buckets = (0..tokens).flat_map(|query| (0..tokens).map(move |key| bucket(query, key)));
    let buckets = Tensor::from_vec(buckets.collect(), [tokens; 2]).expect("one for each pair");
    look_up(table, &buckets, dtype).permute([2, 0, 1]).contiguous()
}
