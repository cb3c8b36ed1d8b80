//! A tile of scores, and the passes over it that turn them into weights.
//!
//! A tile has a row for each key and a column for each query. So keys are read where they lie, and
//! each query keeps to its own lane, with no sums across a vector. A few queries make narrow rows,
//! which go several to a *line* of [`QUERIES`] lanes: lane `i` then belongs to query `i % width`.

use super::span::Dim::{Features, Keys, Queries};
use super::span::{EARLY, Span};
use super::{Attention, TILE, below, gather, matrix, position, rows_of};
use crate::dtype::DType;
use crate::gemm::product::Matrix;
use crate::memory::scratch::Scratch;
use crate::number::Float;
use crate::simd::Isa;
use crate::strided::lines::Rectangle;
use crate::{error::Result, math, vectorize};
use std::ops::Range;

/// The queries in a block: the columns of the widest tile of a matrix product.
pub const QUERIES: usize = 64;

/// A value for each lane of a line.
pub type Lanes<T> = [T; QUERIES];

/// Working memory, cut into slices of the given lengths, each aligned. It is not cleared between
/// blocks, so lanes that belong to no query may hold anything.
pub fn with_room<T: Float, const N: usize>(
    lens: [usize; N],
    work: impl FnOnce([&mut [T]; N]) -> Result<()>,
) -> Result<()> {
    let lens = lens.map(|len| len.next_multiple_of(QUERIES));
    let total = lens.iter().sum();
    let mut scratch = Scratch::new::<T>(total)?;
    // SAFETY: the scratch has room for `total`, and zero bytes are a float.
    let mut room = unsafe {
        scratch.start::<T>().write_bytes(0, total);
        std::slice::from_raw_parts_mut(scratch.start::<T>(), total)
    };
    work(lens.map(|len| room.split_off_mut(..len).expect("the sum of the lengths")))
}

/// The scores of one block of queries, for some keys at a time.
pub struct Tile<'a, T> {
    attention: &'a Attention,
    head: usize,
    pub span: Span,
    /// The length of a row.
    pub width: usize,
    /// The scaled queries, one in each column.
    columns: &'a mut [T],
    scores: &'a mut [T],
    mask: Vec<T>,
}

impl<'a, T: Float> Tile<'a, T> {
    /// The length of a row for this many queries.
    pub fn width(queries: usize) -> usize {
        queries.next_power_of_two()
    }

    /// The lengths of the two slices that a tile works in.
    pub fn room(attention: &Attention) -> [usize; 2] {
        let width = Self::width(attention.queries.min(QUERIES));
        [attention.depth * width, TILE.min(attention.keys.saturating_mul(width))]
    }

    /// A tile for a block of one head, both of which exist.
    pub fn new(
        attention: &'a Attention,
        head: usize,
        queries: Range<usize>,
        [columns, scores]: [&'a mut [T]; 2],
    ) -> Self {
        assert!(head < attention.heads && queries.end <= attention.queries);
        let (width, depth) = (Self::width(queries.len()), attention.depth);
        let q = below(matrix(&attention.inputs[0], head), &queries);
        // SAFETY: those queries are there.
        unsafe { gather([depth, queries.len()], q.transposed(), columns, width) };
        scale(&mut columns[..depth * width], T::of(attention.settings.scale));
        let span = Span { keys: 0..0, queries, causal: attention.settings.causal };
        Self { attention, head, span, width, columns, scores, mask: Vec::new() }
    }

    /// The scores or weights, with a row for each key.
    pub fn matrix(&mut self) -> Matrix {
        rows_of(self.scores, self.width)
    }

    /// The same as whole lines. The rows that fill up the last have no weight.
    pub fn lines(&mut self) -> &mut [Lanes<T>] {
        &mut self.scores.as_chunks_mut().0[..(self.span.keys.len() * self.width).div_ceil(QUERIES)]
    }

    /// Computes the masked scores of `keys`, unless a mask of bools hides all. Says whether it did.
    pub fn score(&mut self, keys: Range<usize>) -> Result<bool> {
        let (Attention { inputs, mask, depth, .. }, width) = (self.attention, self.width);
        let (first, count, len) =
            (self.span.queries.start, self.span.queries.len(), keys.len() * width);
        assert!(keys.end <= self.attention.keys && len <= self.scores.len());
        self.span.keys = keys.clone();
        let is_bool = mask.as_ref().is_some_and(|mask| mask.dtype() == DType::Bool);
        let mut terms = &[][..];
        if let Some(mask) = mask {
            let &[.., down, across] = mask.layout().strides() else { unreachable!("two dims") };
            let position = position(mask, self.head) + first * down + keys.start * across;
            let part = Rectangle { position, rows: (keys.len(), across), cols: (count, down) };
            terms = part.read(mask, &mut self.mask)?;
            if is_bool && terms.iter().all(|&term| term == T::ZERO) {
                return Ok(false);
            }
        }
        let k = below(matrix(&inputs[1], self.head), &keys);
        let factors = [k, rows_of(self.columns, width), rows_of(self.scores, width)];
        // SAFETY: those keys are there, `new` filled the columns, and the scores have room.
        unsafe { self.span.multiply::<T>([Keys, Features(*depth), Queries], factors, false)? };

        let (scores, filling) = self.scores[..len.next_multiple_of(QUERIES)].split_at_mut(len);
        filling.fill(T::LOWEST);
        if mask.is_some() {
            // Full rows follow each other in both.
            let (step, run) = if count == width { (len, len) } else { (width, count) };
            let rows = scores.chunks_mut(step).zip(terms.chunks(run));
            vectorize!(for (scores, terms) in rows {
                for (score, &term) in scores.iter_mut().zip(terms) {
                    let hidden = if term == T::ZERO { T::LOWEST } else { T::ZERO };
                    *score += if is_bool { hidden } else { term };
                }
            });
        }
        self.span.hide(self.scores, width, T::LOWEST);
        Ok(true)
    }

    /// Raises `maxima` to the largest score of each query that is not NaN.
    pub fn raise(&mut self, maxima: &mut Lanes<T>) {
        let larger = |a: T, b: T| if b > a { b } else { a };
        let (width, lines) = (self.width, self.lines());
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
        let (width, lines, shifts) = (self.width, self.lines(), *shifts);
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

    /// Multiplies `values`, which lie like the scores, or else the scores, by dropout's factors.
    pub fn drop_out(&mut self, values: Option<&mut [T]>) {
        let Attention { settings, queries, keys: all_keys, .. } = *self.attention;
        let Some((p, stream)) = settings.dropout else { return };
        let (factor, width, keys) =
            (stream.dropout_factors::<T>(p), self.width, self.span.keys.clone());
        let first =
            ((self.head * queries + self.span.queries.start) as u64).wrapping_mul(all_keys as u64);
        let values = &mut values.unwrap_or(self.scores)[..keys.len() * width];
        let (shift, first) = (width.ilog2(), first.wrapping_add(keys.start as u64));
        vectorize!(for (i, value) in values.iter_mut().enumerate() {
            let (key, query) = ((i >> shift) as u64, (i & (width - 1)) as u64);
            *value *= factor(first.wrapping_add(query.wrapping_mul(all_keys as u64) + key));
        });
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
