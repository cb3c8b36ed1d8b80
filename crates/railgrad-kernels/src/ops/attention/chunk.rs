//! The inner loops of decoding: a few queries against one chunk of keys and values.
//!
//! Memory stays busy throughout. While the keys are multiplied the values are prefetched, and while
//! those are summed, the keys of the next chunk. Each is fetched as several streams, which memory
//! serves sooner than one.

use crate::dtype::DType;
use crate::element::{Element, f16};
use crate::gemm::gemv::add_lanes;
use crate::gemm::product::Matrix;
use crate::simd::access::{load, prefetch};
use crate::simd::{Isa, Vector};
use crate::strided::lines::Room;
use crate::{dispatch, math, vectorize};

/// The most keys in a chunk. More leave fewer partial results to merge, but threads less to share.
pub const CHUNK: usize = 128;

/// The lanes of the widest vector.
pub const LINE: usize = 16;

/// A query's partial result is its largest score, the sum of its weights, and the weighted values.
pub const STATISTICS: usize = 2;

/// The most queries that share the loads of a key. The others of a group find it in the cache.
const MAX_QUERIES: usize = 4;

/// Some neighbouring keys of one head, their values, and the queries that attend to them.
#[derive(Clone, Copy)]
pub struct Chunk {
    pub q: Matrix,
    pub k: Matrix,
    pub v: Matrix,
    /// The keys that are likely to be read next.
    pub next_k: Matrix,
    pub queries: usize,
    /// From 1 to [`CHUNK`].
    pub keys: usize,
    /// A multiple of [`LINE`].
    pub head_dim: usize,
    /// At least [`LINE`].
    pub value_dim: usize,
    pub scale: f32,
}

/// Prefetches contiguous memory into L2, cut into so many equal `STREAMS`.
struct Streams<const STREAMS: usize> {
    next: *const u8,
    gap: usize,
}

impl<const STREAMS: usize> Streams<STREAMS> {
    #[inline(always)]
    fn of(rows: Matrix, bytes: usize) -> Self {
        Self { next: rows.start, gap: bytes / STREAMS }
    }

    /// Goes so many `bytes` further in each.
    #[inline(always)]
    fn step(&mut self, bytes: usize) {
        for stream in 0..STREAMS {
            prefetch::<2>(self.next.wrapping_add(stream * self.gap));
        }
        self.next = self.next.wrapping_add(bytes);
    }
}

/// Writes the partial result of each query, one after the other, which fills `partials`.
///
/// # Safety
/// The matrices have the contiguous rows that the sizes say. The queries are `f32`, and the keys and
/// values are both that or both `f16`.
pub unsafe fn attend(chunk: &Chunk, partials: &mut Room<f32>) {
    assert_eq!(partials.len(), chunk.queries * (chunk.value_dim + STATISTICS));
    // SAFETY: the caller's promise.
    dispatch!(isa => unsafe {
        match chunk.k.dtype == DType::F16 {
            true => in_groups::<_, f16>(isa, chunk, partials),
            false => in_groups::<_, f32>(isa, chunk, partials),
        }
    });
}

/// # Safety
/// As for [`attend`], with keys and values of `S`.
unsafe fn in_groups<I: Isa, S: Element>(isa: I, chunk: &Chunk, partials: &mut Room<f32>) {
    let len = chunk.value_dim + STATISTICS;
    // Older instruction sets do not repay the time that more kernels take to compile.
    let most = if I::FMA { MAX_QUERIES } else { 1 };
    for (nth, partials) in partials.chunks_mut(most * len).enumerate() {
        let queries = partials.len() / len;
        let kernel = match queries {
            2 if const { I::FMA } => together::<I, S, 2, 4>,
            3 if const { I::FMA } => together::<I, S, 3, 4>,
            4 if const { I::FMA } => together::<I, S, 4, 2>,
            _ => together::<I, S, 1, 4>,
        };
        let q = chunk.q.starting_at(0, nth * most, 0);
        // SAFETY: some of the chunk's queries, as many as the kernel takes.
        unsafe { kernel(isa, &Chunk { q, queries, ..*chunk }, partials) };
    }
}

/// Each query keeps `SUMS` vectors of sums in registers.
///
/// # Safety
/// As for [`in_groups`], with so many `QUERIES`.
unsafe fn together<I: Isa, S: Element, const QUERIES: usize, const SUMS: usize>(
    isa: I,
    chunk: &Chunk,
    partials: &mut Room<f32>,
) {
    let len = chunk.value_dim + STATISTICS;
    let mut weights = [[0.0; CHUNK]; QUERIES];
    let scores = &mut weights;
    // SAFETY: the caller's promise.
    isa.run(
        #[inline(always)]
        move || unsafe { score::<I, S, QUERIES, SUMS>(isa, *chunk, scores) },
    );
    for (weights, partial) in weights.iter_mut().zip(partials.chunks_mut(len)) {
        partial[..STATISTICS].write_copy_of_slice(&exponentiate(weights, chunk.keys));
    }
    let weights = &weights;
    let sums = partials[STATISTICS..].as_mut_ptr().cast();
    // SAFETY: likewise, and the partial results have room.
    isa.run(
        #[inline(always)]
        move || unsafe { weigh::<I, S, QUERIES, SUMS>(isa, *chunk, weights, sums) },
    );
}

/// The scaled dot product of each query and key, for `KEYS` at a time.
///
/// # Safety
/// As for [`together`].
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "plain ranges unroll, and compile soonest")]
unsafe fn score<I: Isa, S: Element, const QUERIES: usize, const KEYS: usize>(
    isa: I,
    Chunk { q, k, v, keys, head_dim, scale, .. }: Chunk,
    scores: &mut [[f32; CHUNK]; QUERIES],
) {
    let mut ahead = Streams::<KEYS>::of(v, keys * head_dim * size_of::<S>());
    for first in (0..keys).step_by(KEYS) {
        let mut sums = [[I::F32::splat(isa, 0.0); KEYS]; QUERIES];
        let mut rows = [std::ptr::null::<S>(); KEYS];
        for j in 0..KEYS {
            // Past the edge the last key is scored again.
            rows[j] = k.at(0, (first + j).min(keys - 1), 0);
        }
        for step in 0..head_dim / I::F32::LANES {
            let at = step * I::F32::LANES;
            ahead.step(I::F32::LANES * size_of::<S>());
            for j in 0..KEYS {
                // SAFETY: whole vectors within a key and within each query.
                unsafe {
                    let key = load::<I, f32, S>(isa, rows[j].add(at), None);
                    for i in 0..QUERIES {
                        let query = I::F32::load(isa, q.at::<f32>(0, i, 0).add(at));
                        sums[i][j] = query.mul_add(key, sums[i][j]);
                    }
                }
            }
        }
        let totals = add_lanes::<I, f32>(sums.as_flattened());
        for i in 0..QUERIES {
            let scores = &mut scores[i][first..first + KEYS];
            for j in 0..KEYS {
                scores[j] = totals[i * KEYS + j] * scale;
            }
        }
    }
}

/// Turns the first so many `scores` into weights relative to the largest that is not NaN, and gives
/// that and their sum.
fn exponentiate(scores: &mut [f32; CHUNK], keys: usize) -> [f32; STATISTICS] {
    let scores = &mut scores[..keys.next_multiple_of(LINE)];
    scores[keys..].fill(f32::NEG_INFINITY);
    let lines = scores.as_chunks_mut::<LINE>().0;
    let larger = |a: f32, b: f32| if b > a { b } else { a };
    vectorize!(isa => {
        // Finite, so that a score of minus infinity has no weight even if all are that.
        let mut maxima = [f32::MIN; LINE];
        for line in &*lines {
            (0..LINE).for_each(|i| maxima[i] = larger(maxima[i], line[i]));
        }
        let largest = maxima.into_iter().fold(f32::MIN, larger);
        for score in lines.as_flattened_mut() {
            *score = math::exp_weight(isa, *score - largest);
        }
        let mut sums = [0.0; LINE];
        for line in &*lines {
            (0..LINE).for_each(|i| sums[i] += line[i]);
        }
        [largest, sums.iter().sum()]
    })
}

/// The weighted sum of the values for each query, for `VECTORS` of features at a time.
///
/// # Safety
/// As for [`together`], and `to` is where the first query's sums lie in the partial results.
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "plain ranges unroll, and compile soonest")]
unsafe fn weigh<I: Isa, S: Element, const QUERIES: usize, const VECTORS: usize>(
    isa: I,
    Chunk { v, next_k, keys, value_dim, .. }: Chunk,
    weights: &[[f32; CHUNK]; QUERIES],
    to: *mut f32,
) {
    let lanes = I::F32::LANES;
    let mut ahead = Streams::<VECTORS>::of(next_k, keys * value_dim * size_of::<S>());
    for first in (0..value_dim).step_by(VECTORS * lanes) {
        let mut sums = [[I::F32::splat(isa, 0.0); VECTORS]; QUERIES];
        let mut cols = [0; VECTORS];
        for j in 0..VECTORS {
            // Past the edge the last features are summed again, to the same bits.
            cols[j] = (first + j * lanes).min(value_dim - lanes);
        }
        // SAFETY: whole vectors within each value, and within each query's sums.
        unsafe {
            for key in 0..keys.min(CHUNK) {
                ahead.step(lanes * size_of::<S>());
                for j in 0..VECTORS {
                    let from = v.at::<S>(0, key, 0).add(cols[j]);
                    let value = load::<I, f32, S>(isa, from, None);
                    for i in 0..QUERIES {
                        sums[i][j] = I::F32::splat(isa, weights[i][key]).mul_add(value, sums[i][j]);
                    }
                }
            }
            for i in 0..QUERIES {
                for j in 0..VECTORS {
                    sums[i][j].store(to.add(i * (value_dim + STATISTICS) + cols[j]));
                }
            }
        }
    }
}
