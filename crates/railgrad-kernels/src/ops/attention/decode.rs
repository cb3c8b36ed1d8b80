//! Attention of one query for each head, as in decoding, which is bound by reading keys and values.
//!
//! It is flash-decoding (Dao and others, 2023). The keys of each head are cut into chunks, by their
//! number alone, so that a few heads are work for many threads. A chunk is read once for the whole
//! group of queries that share it, and gives each a partial softmax. Those are merged in order.

use super::chunk::{self, CHUNK, Chunk, LINE, STATISTICS};
use super::heads::matrix;
use crate::array::Array;
use crate::dtype::DType::{F16, F32};
use crate::layout::Layout;
use crate::strided::lines::{Room, build};
use crate::threads::ranges::part;
use crate::threads::{Disjoint, for_each_range};
use crate::{error::Result, math, vectorize};
use smallvec::SmallVec;

/// The elements of keys and values that are worth a task. They seldom come from a near cache.
const MIN_TASK_READS: usize = 1 << 11;

/// The elements of partial results that are worth a task of merging.
const MIN_TASK_MERGES: usize = 1 << 14;

/// The keys and the values of some rows of the batch.
struct Past<'a> {
    k: &'a Array,
    v: &'a Array,
    /// How many of the last keys are seen.
    seen: usize,
    /// The chunks of each head.
    chunks: usize,
    /// The heads of keys in all earlier rows.
    earlier_heads: usize,
    /// The chunks of those.
    earlier_chunks: usize,
}

/// One step of decoding, whose rows may have different numbers of keys.
pub struct Decoding<'a> {
    q: &'a Array,
    pasts: SmallVec<[Past<'a>; 16]>,
    scale: f32,
    /// The heads of queries for each head of keys.
    group: usize,
    head_dim: usize,
    value_dim: usize,
    chunks: usize,
}

impl<'a> Decoding<'a> {
    /// Attention of queries `[rows, heads, 1, E]` to the last `window` of their keys. Each of the
    /// `pasts` has the keys `[some rows, shared heads, S, E]` and the values `[.., S, F]` of the next rows.
    ///
    /// It is `None` unless all has such shapes, the queries are `f32`, the others `f32` or `f16`,
    /// and the features lie side by side and fill whole vectors.
    pub fn new(
        q: &'a Array,
        pasts: impl Iterator<Item = [&'a Array; 2]>,
        scale: f64,
        window: usize,
    ) -> Option<Self> {
        let is_readable = |x: &Array| x.numel() > 0 && x.layout().strides()[3] == 1;
        let &[rows, heads, 1, head_dim] = q.dims() else { return None };
        if q.dtype() != F32 || !is_readable(q) || !head_dim.is_multiple_of(LINE) || window == 0 {
            return None;
        }
        let mut pasts = pasts.peekable();
        let &[_, shared, _, value_dim] = pasts.peek()?[1].dims() else { return None };
        let mut taken = SmallVec::new();
        let mut earlier_heads = 0usize;
        let mut earlier_chunks = 0usize;
        for [k, v] in pasts {
            let &[rows, _, keys, _] = k.dims() else { return None };
            let fits = k.dims() == [rows, shared, keys, head_dim]
                && v.dims() == [rows, shared, keys, value_dim]
                && matches!([k.dtype(), v.dtype()], [F32, F32] | [F16, F16]);
            if !(fits && is_readable(k) && is_readable(v)) {
                return None;
            }
            let seen = keys.min(window);
            let chunks = seen.div_ceil(CHUNK);
            taken.push(Past { k, v, seen, chunks, earlier_heads, earlier_chunks });
            earlier_heads = earlier_heads.checked_add(rows * shared)?;
            earlier_chunks = earlier_chunks.checked_add(rows * shared * chunks)?;
        }
        let fits = heads.is_multiple_of(shared) && earlier_heads == rows * shared;
        (fits && value_dim >= LINE).then(|| Self {
            q,
            pasts: taken,
            scale: scale as f32,
            group: heads / shared,
            head_dim,
            value_dim,
            chunks: earlier_chunks,
        })
    }

    /// The output `[rows, heads, 1, F]`.
    pub fn run(&self) -> Result<Array> {
        let partial_len = self.group.saturating_mul(self.value_dim + STATISTICS);
        // As the keys grow, the same size is asked for again and again, and so is found in the cache.
        let room = Layout::contiguous(&[self.chunks.next_power_of_two(), partial_len])?;
        // SAFETY: each chunk writes its row, and no other row is read.
        let memory = unsafe { Array::uninit(F32, room)? };
        // SAFETY: the new array has that room, and nothing else uses it.
        let partials: &mut Room<f32> = unsafe {
            std::slice::from_raw_parts_mut(memory.first().cast(), self.chunks * partial_len)
        };
        let slots = Disjoint::new(partials);
        let reads = self.pasts[0].seen.min(CHUNK).saturating_mul(self.head_dim + self.value_dim);
        for_each_range(self.chunks, MIN_TASK_READS.div_ceil(reads), |chunks| {
            for nth in chunks {
                // SAFETY: `new` has checked what the chunk refers to, and the row is this task's.
                unsafe {
                    let slot = slots.slice(nth * partial_len..(nth + 1) * partial_len);
                    chunk::attend(&self.chunk(nth), slot);
                }
            }
        });
        // SAFETY: every chunk has written its row.
        self.merge(unsafe { partials.assume_init_ref() })
    }

    /// The `nth` chunk, counted along the keys of one head after another.
    fn chunk(&self, nth: usize) -> Chunk {
        let locate = |nth: usize| {
            let past = &self.pasts[self.pasts.partition_point(|of| of.earlier_chunks <= nth) - 1];
            let own = nth - past.earlier_chunks;
            let keys = part(past.seen, 1, past.chunks, own % past.chunks);
            let unseen = past.k.dims()[2] - past.seen;
            (past, own / past.chunks, unseen + keys.start..unseen + keys.end)
        };
        let (next, head, keys) = locate((nth + 1).min(self.chunks - 1));
        let next_k = matrix(next.k, head, &keys);
        let (past, head, keys) = locate(nth);
        let mut q = matrix(self.q, (past.earlier_heads + head) * self.group, &(0..1));
        q.row_stride = self.q.layout().strides()[1];
        Chunk {
            q,
            k: matrix(past.k, head, &keys),
            v: matrix(past.v, head, &keys),
            next_k,
            queries: self.group,
            keys: keys.len(),
            head_dim: self.head_dim,
            value_dim: self.value_dim,
            scale: self.scale,
        }
    }

    /// Brings the partial results of each query to its largest score, and adds them up.
    fn merge(&self, partials: &[f32]) -> Result<Array> {
        let Self { group, value_dim, .. } = *self;
        let len = value_dim + STATISTICS;
        let layout = Layout::contiguous(&[self.q.dims()[0], self.q.dims()[1], 1, value_dim])?;
        let per_task = MIN_TASK_MERGES.div_ceil(self.pasts[0].chunks * len);
        build::<f32>(F32, layout, per_task * value_dim, &|start, out| {
            for (query, out) in (start / value_dim..).zip(out.chunks_mut(value_dim)) {
                let head = query / group;
                let past =
                    &self.pasts[self.pasts.partition_point(|of| of.earlier_heads <= head) - 1];
                let first = past.earlier_chunks + (head - past.earlier_heads) * past.chunks;
                let own = partials[(first * group + query % group) * len..].chunks(group * len);
                let own = own.take(past.chunks).map(|partial| partial[..len].split_at(STATISTICS));
                let largest =
                    own.clone().fold(f32::MIN, |max, (statistics, _)| max.max(statistics[0]));
                vectorize!(isa => {
                    let mut total = 0.0;
                    for (statistics, sums) in own {
                        let factor = math::exp_weight(isa, statistics[0] - largest);
                        total += factor * statistics[1];
                        out.iter_mut().zip(sums).for_each(|(out, sum)| *out += factor * sum);
                    }
                    let normalizer = if total == 0.0 { total } else { total.recip() };
                    out.iter_mut().for_each(|out| *out *= normalizer);
                });
            }
            Ok(())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{Rng, at_every_level, at_every_thread_count, values};

    /// A random array, with room after each line and after the last position.
    fn padded(rng: &mut Rng, dtype: crate::dtype::DType, dims: [usize; 4]) -> Array {
        let [rows, heads, len, features] = dims;
        let room = [rows, heads, len + rng.below(2), features + rng.below(2)];
        let all = rng.contiguous(dtype, &room, 2.0);
        all.with_layout(all.layout().narrow(2, 0, len).narrow(3, 0, features))
    }

    fn naive(q: &Array, pasts: &[[Array; 2]], window: usize) -> Vec<f64> {
        let queries = values::<f64>(q);
        let mut queries = queries.chunks(q.dims()[3]);
        let mut output = Vec::new();
        for [k, v] in pasts {
            let &[_, shared, len, features] = v.dims() else { unreachable!() };
            let all_keys = values::<f64>(k);
            let all_values = values::<f64>(v);
            for (k, v) in all_keys.chunks(len * q.dims()[3]).zip(all_values.chunks(len * features))
            {
                for q in queries.by_ref().take(q.dims()[1] / shared) {
                    let dot = |key: &[f64]| q.iter().zip(key).map(|(a, b)| a * b).sum::<f64>();
                    let odds =
                        k.chunks(q.len()).rev().take(window).map(|key| (dot(key) / 4.0).exp());
                    let odds = Vec::from_iter(odds);
                    output.extend((0..features).map(|feature| {
                        let terms = odds.iter().zip(v.chunks(features).rev());
                        terms.map(|(odds, v)| odds * v[feature]).sum::<f64>()
                            / odds.iter().sum::<f64>()
                    }));
                }
            }
        }
        output
    }

    #[test]
    fn rows_of_any_lengths_match_a_plain_loop_at_every_level_and_thread_count() {
        let mut rng = Rng::new(7);
        for group in 1..=9 {
            let shared = 1 + rng.below(2);
            let head_dim = rng.pick(&[16, 48, 64]);
            let value_dim = rng.pick(&[16, 21, 64, 80]);
            let window = rng.pick(&[usize::MAX, usize::MAX, 130]);
            let pasts = [1, 2, 1].map(|rows| {
                let len = rng.pick(&[1, 3, 17, CHUNK, CHUNK + 1, 300]);
                let dtype = rng.pick(&[F32, F16]);
                [head_dim, value_dim].map(|size| padded(&mut rng, dtype, [rows, shared, len, size]))
            });
            let q = padded(&mut rng, F32, [4, shared * group, 1, head_dim]);
            let run = || {
                let step =
                    Decoding::new(&q, pasts.iter().map(|past| past.each_ref()), 0.25, window);
                values::<f64>(&step.unwrap().run().unwrap())
            };
            let expected = naive(&q, &pasts, window);
            at_every_level(|| {
                let got = run();
                assert_eq!(got.len(), expected.len());
                assert!(got.iter().zip(&expected).all(|(a, b)| (a - b).abs() < 2e-5), "{group}");
            });
            at_every_thread_count(run);
        }
    }
}
