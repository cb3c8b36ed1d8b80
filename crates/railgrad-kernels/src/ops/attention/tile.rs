//! A tile of scores, and the passes over it that turn them into weights.
//!
//! A tile has a row for each key and a column for each query. So keys are read where they lie, and
//! each query keeps to its own lane, with no sums across a vector. A few queries make narrow rows,
//! which go several to a *line* of [`QUERIES`] lanes: lane `i` then belongs to query `i % width`.

use super::heads::{QUERIES, matrix, pack, position, rows_of};
use super::problem::{Attention, TILE, tile_width};
use super::span::Dim::{Features, Keys, Queries};
use super::span::{EARLY, Gemm, Span, Update};
use crate::dtype::DType;
use crate::gemm::product::Matrix;
use crate::number::Float;
use crate::simd::Isa;
use crate::strided::lines::{Rectangle, Side};
use crate::{error::Result, math, vectorize};
use std::ops::Range;

/// A value for each lane of a line.
pub type Lanes<T> = [T; QUERIES];

/// What the backward pass needs of a query's softmax: a weight is `exp(score - shift) * normalizer`.
pub struct Statistics<T> {
    pub shift: T,
    pub normalizer: T,
}

impl<T> Statistics<T> {
    /// As the two lie in an array.
    pub fn stored(self) -> [T; 2] {
        [self.shift, self.normalizer]
    }

    pub fn read([shift, normalizer]: [T; 2]) -> Self {
        Self { shift, normalizer }
    }
}

impl Attention {
    /// The scratch memory for the queries of a [`Tile`].
    pub(super) fn packed_queries_len(&self) -> usize {
        self.head_dim * tile_width(self.queries)
    }

    /// The scratch memory for the scores of a [`Tile`].
    pub(super) fn scores_len(&self) -> usize {
        TILE.min(self.keys.saturating_mul(tile_width(self.queries)))
    }
}

/// The scores of one block of queries, for some keys at a time.
pub struct Tile<'a, T> {
    pub attention: &'a Attention,
    pub head: usize,
    pub span: Span,
    /// The length of a row.
    pub width: usize,
    /// The scaled queries, one in each column.
    packed_queries: &'a mut [T],
    scores: &'a mut [T],
    mask: Vec<T>,
    /// Dropout's factors, which lie like the scores.
    factors: Vec<T>,
}

impl<'a, T: Float> Tile<'a, T> {
    /// A tile for a block of one head, both of which exist.
    pub fn new(
        attention: &'a Attention,
        head: usize,
        queries: Range<usize>,
        packed_queries: &'a mut [T],
        scores: &'a mut [T],
    ) -> Self {
        assert!(head < attention.heads && queries.end <= attention.queries);
        let Attention { settings, head_dim, .. } = *attention;
        let width = tile_width(queries.len());
        let q = matrix(&attention.q, head, &queries);
        // SAFETY: those queries are there.
        unsafe { pack(head_dim, queries.len(), q.transposed(), packed_queries, width) };
        scale(&mut packed_queries[..head_dim * width], T::of(settings.scale));
        let span = Span { keys: 0..0, queries, causal: settings.causal };
        Self {
            attention,
            head,
            span,
            width,
            packed_queries,
            scores,
            mask: Vec::new(),
            factors: Vec::new(),
        }
    }

    /// The scores or weights, with a row for each key.
    pub fn matrix(&mut self) -> Matrix {
        rows_of(self.scores, self.width)
    }

    /// The same as whole lines. The rows that fill up the last have no weight.
    pub fn lines(&mut self) -> &mut [Lanes<T>] {
        &mut self.scores.as_chunks_mut().0[..(self.span.keys.len() * self.width).div_ceil(QUERIES)]
    }

    /// Computes the masked scores of `keys`, unless a window or a mask of bools hides all. Says whether
    /// it did.
    pub fn score(&mut self, keys: Range<usize>) -> Result<bool> {
        let Attention { k, mask, head_dim, .. } = self.attention;
        let width = self.width;
        let first = self.span.queries.start;
        let count = self.span.queries.len();
        let len = keys.len() * width;
        assert!(keys.end <= self.attention.keys && len <= self.scores.len());
        self.span.keys = keys.clone();
        if self.span.is_out_of_sight() {
            return Ok(false);
        }
        let is_bool = mask.as_ref().is_some_and(|mask| mask.dtype() == DType::Bool);
        let mut entries = &[][..];
        if let Some(mask) = mask {
            let &[.., down, across] = mask.layout().strides() else { unreachable!("two dims") };
            let position = position(mask, self.head) + first * down + keys.start * across;
            let part = Rectangle {
                position,
                rows: Side { len: keys.len(), stride: across },
                cols: Side { len: count, stride: down },
            };
            entries = part.read(mask, &mut self.mask)?;
            if is_bool && entries.iter().all(|&entry| entry == T::ZERO) {
                return Ok(false);
            }
        }
        let to_scores = Gemm {
            m: Keys,
            n: Queries,
            k: Features(*head_dim),
            a: matrix(k, self.head, &keys),
            b: rows_of(self.packed_queries, width),
            c: rows_of(self.scores, width),
            update: Update::Overwrite,
        };
        // SAFETY: those keys are there, `new` packed the queries, and the scores have room.
        unsafe { self.span.multiply::<T>(to_scores)? };

        let (scores, filling) = self.scores[..len.next_multiple_of(QUERIES)].split_at_mut(len);
        filling.fill(T::LOWEST);
        if mask.is_some() {
            // Full rows follow each other in both.
            let step = if count == width { len } else { width };
            let run = if count == width { len } else { count };
            let rows = scores.chunks_mut(step).zip(entries.chunks(run));
            vectorize!(for (scores, entries) in rows {
                for (score, &entry) in scores.iter_mut().zip(entries) {
                    let hidden = if entry == T::ZERO { T::LOWEST } else { T::ZERO };
                    *score += if is_bool { hidden } else { entry };
                }
            });
        }
        self.span.hide(self.scores, width, T::LOWEST);
        Ok(true)
    }

    /// Raises `maxima` to the largest score of each query that is not NaN.
    pub fn raise(&mut self, maxima: &mut Lanes<T>) {
        let larger = |a: T, b: T| if b > a { b } else { a };
        let width = self.width;
        let lines = self.lines();
        vectorize!({
            let mut lanes = *maxima;
            for line in lines {
                (0..QUERIES).for_each(|i| lanes[i] = larger(lanes[i], line[i]));
            }
            *maxima = across_lanes(lanes, width, larger);
        });
    }

    /// Replaces each score with `exp(score - shift)`, and gives their sum for each query.
    pub fn exponentiate(&mut self, shifts: &Lanes<T>) -> Lanes<T> {
        // Only in a tile of full width can there be more lines than that.
        let seen = self.span.seen_early();
        let width = self.width;
        let lines = self.lines();
        let shifts = *shifts;
        vectorize!(isa => {
            let mut sums = [T::ZERO; QUERIES];
            for (key, line) in lines.iter_mut().enumerate() {
                if key < seen {
                    exponentiate(isa, 0..EARLY, line, &shifts, &mut sums);
                } else {
                    line[..EARLY].fill(T::ZERO);
                }
                exponentiate(isa, EARLY..QUERIES, line, &shifts, &mut sums);
            }
            across_lanes(sums, width, T::plus)
        })
    }

    /// Draws dropout's factors for the present keys.
    pub fn draw_dropout(&mut self) {
        let Attention { settings, queries, keys: all_keys, .. } = *self.attention;
        let Some((p, stream)) = settings.dropout else { return };
        let pair = stream.dropout_pairs::<T>(p);
        let width = self.width;
        let all_keys = all_keys as u64;
        let first_query = (self.head * queries + self.span.queries.start) as u64;
        let first = first_query.wrapping_mul(all_keys).wrapping_add(self.span.keys.start as u64);
        self.factors.resize((self.span.keys.len() * width).next_multiple_of(2 * QUERIES), T::ZERO);
        let factors = &mut self.factors[..];
        if (first | all_keys).is_multiple_of(2) {
            // For every query, the same two keys share a word.
            return vectorize!(
                for (nth, rows) in factors.chunks_exact_mut(2 * width).enumerate() {
                    let (even, odd) = rows.split_at_mut(width);
                    let mut word = first / 2 + nth as u64;
                    for (even, odd) in even.iter_mut().zip(odd) {
                        [*even, *odd] = pair(word);
                        word = word.wrapping_add(all_keys / 2);
                    }
                }
            );
        }
        let shift = width.ilog2();
        vectorize!(for (i, factor) in factors.iter_mut().enumerate() {
            let key = (i >> shift) as u64;
            let query = (i & (width - 1)) as u64;
            let number = first.wrapping_add(query.wrapping_mul(all_keys) + key);
            let [even, odd] = pair(number / 2);
            *factor = if number.is_multiple_of(2) { even } else { odd };
        });
    }

    /// Multiplies `values`, which lie like the scores, or else the scores, by the factors that were
    /// drawn last, if any were.
    pub fn drop_out(&mut self, values: Option<&mut [T]>) {
        let len = self.factors.len().min(self.span.keys.len() * self.width);
        let values = &mut values.unwrap_or(self.scores)[..len];
        let factors = &self.factors[..len];
        vectorize!(values.iter_mut().zip(factors).for_each(|(value, &factor)| *value *= factor));
    }
}

#[inline(always)]
fn exponentiate<T: Float>(
    isa: impl Isa,
    lanes: Range<usize>,
    line: &mut Lanes<T>,
    shifts: &Lanes<T>,
    sums: &mut Lanes<T>,
) {
    for i in lanes {
        line[i] = math::exp_weight(isa, line[i] - shifts[i]);
        sums[i] += line[i];
    }
}

/// Combines the lanes that belong to the same query, and gives each of them the result.
#[inline(always)]
fn across_lanes<T: Copy>(
    mut lanes: Lanes<T>,
    width: usize,
    combine: impl Fn(T, T) -> T,
) -> Lanes<T> {
    if width == QUERIES {
        return lanes;
    }
    for lane in (width..QUERIES).rev() {
        lanes[lane - width] = combine(lanes[lane - width], lanes[lane]);
    }
    std::array::from_fn(|lane| lanes[lane & (width - 1)])
}

pub fn scale<T: Float>(values: &mut [T], factor: T) {
    vectorize!(values.iter_mut().for_each(|value| *value *= factor));
}

/// Multiplies each row of `len` by its factor.
pub fn scale_rows<T: Float>(rows: &mut [T], len: usize, factors: &[T]) {
    vectorize!(for (row, &factor) in rows.chunks_exact_mut(len).zip(factors) {
        // Once the largest scores have been seen, most rows stay as they are.
        if factor != T::ONE {
            row.iter_mut().for_each(|value| *value *= factor);
        }
    });
}
