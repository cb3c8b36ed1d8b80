//! The keys and queries of a tile, and its products, which skip what a causal mask hides.

use super::heads::QUERIES;
use super::problem::Band;
use crate::gemm::plan::Plan;
use crate::gemm::product::{Format, Matrix, Product};
use crate::number::Float;
use crate::{error::Result, vectorize};
use std::ops::Range;

/// The queries that causal products spare the later keys. Finer steps make the products too small.
pub const EARLY: usize = QUERIES / 2;

/// What a dim of a product counts.
#[derive(Clone, Copy)]
pub enum Dim {
    Keys,
    Queries,
    Features(usize),
}

/// What a product does with the elements of C.
#[derive(Clone, Copy, PartialEq)]
pub enum Update {
    Overwrite,
    Accumulate,
}

/// `C = A · B` or `C += A · B`, over the keys and queries of a tile.
#[derive(Clone, Copy)]
pub struct Gemm {
    pub m: Dim,
    pub n: Dim,
    pub k: Dim,
    pub a: Matrix,
    pub b: Matrix,
    pub c: Matrix,
    pub update: Update,
}

/// If it is `causal`, no key comes after the last query's own.
pub struct Span {
    pub keys: Range<usize>,
    pub queries: Range<usize>,
    pub causal: Option<Band>,
}

impl Span {
    /// How many of the keys any of the [`EARLY`] queries can see, or more if that is all.
    pub fn seen_early(&self) -> usize {
        match self.causal {
            Some(band) => (band.past + self.queries.start + EARLY).saturating_sub(self.keys.start),
            None => usize::MAX,
        }
    }

    /// Whether all keys have left the window of every query.
    pub fn is_out_of_sight(&self) -> bool {
        self.causal.is_some_and(|Band { past, window }| {
            (self.keys.end - 1).saturating_add(window) <= past + self.queries.start
        })
    }

    /// Computes a product. It may leave out pairs of a key and a query that [`Span::hide`] covers.
    /// If those are elements of C, they stay as they were.
    ///
    /// # Safety
    /// It is a valid [`Product`], and C has contiguous rows of `T`.
    pub unsafe fn multiply<T: Float>(&self, gemm: Gemm) -> Result<()> {
        let Gemm { a, b, c, update, .. } = gemm;
        let addend = (update == Update::Accumulate).then_some(c);
        let corner =
            Product { batch: 1, m: 0, n: 0, k: 0, a, b, b_format: Format::Strided, addend, c };
        let multiply = |keys: Range<usize>, queries: Range<usize>| {
            let range = |dim| match dim {
                Dim::Keys => keys.clone(),
                Dim::Queries => queries.clone(),
                Dim::Features(len) => 0..len,
            };
            let block = corner.block(0..1, range(gemm.m), range(gemm.n));
            // Only along the keys do both parts add to the same sums.
            let earlier = if matches!(gemm.k, Dim::Keys) { Some(block.c) } else { block.addend };
            let part = block.k_block(range(gemm.k), earlier);
            // SAFETY: a part of a valid product.
            unsafe { Plan::<T>::new(&part).multiply(&part) }
        };
        let keys = self.keys.len();
        let queries = self.queries.len();
        let seen = self.seen_early();
        if !(1..keys).contains(&seen) {
            return multiply(0..keys, 0..queries);
        }
        multiply(0..seen, 0..queries)?;
        multiply(seen..keys, EARLY..queries)
    }

    /// In the row of `width` for each key, gives `value` to the queries that are too early to see it,
    /// or too late.
    pub fn hide<T: Float>(&self, rows: &mut [T], width: usize, value: T) {
        let Some(Band { past, window }) = self.causal else { return };
        let first = past + self.queries.start;
        if self.keys.start.saturating_add(window) < past + self.queries.end {
            for (key, row) in self.keys.clone().zip(rows.chunks_mut(width)) {
                row[(key + window).saturating_sub(first).min(width)..].fill(value);
            }
        }
        if self.keys.end > first {
            let rows = self.keys.clone().zip(rows.chunks_mut(width));
            vectorize!(for (key, row) in rows {
                row[..key.saturating_sub(first)].fill(value);
            });
        }
    }
}
