//! The keys and queries of a tile, and the work that is saved where one cannot see the other.

use super::tile::QUERIES;
use crate::gemm::plan::Plan;
use crate::gemm::product::{Matrix, Product};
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

/// If it is `causal`, no key comes after the last query.
pub struct Span {
    pub keys: Range<usize>,
    pub queries: Range<usize>,
    pub causal: bool,
}

impl Span {
    /// How many of the keys any of the [`EARLY`] queries can see, or more if that is all.
    pub fn seen_early(&self) -> usize {
        match self.causal {
            true => (self.queries.start + EARLY).saturating_sub(self.keys.start),
            false => usize::MAX,
        }
    }

    /// `c = a · b`, or `c += a · b` if it `adds`, whose rows, terms and columns are those `dims`.
    ///
    /// It may leave out pairs of a key and a query that [`Span::hide`] covers. If those are elements
    /// of `c`, they stay as they were.
    ///
    /// # Safety
    /// That is a valid [`Product`], and `c` has contiguous rows of `T`.
    pub unsafe fn multiply<T: Float>(
        &self,
        dims: [Dim; 3],
        [a, b, c]: [Matrix; 3],
        adds: bool,
    ) -> Result<()> {
        let (keys, queries) = (self.keys.len(), self.queries.len());
        let seen = self.seen_early();
        let parts: &[_] = match (1..keys).contains(&seen) {
            true => &[(0..seen, 0..queries), (seen..keys, EARLY..queries)],
            false => &[(0..keys, 0..queries)],
        };
        let addend = adds.then_some(c);
        let corner = Product { items: 1, rows: 0, cols: 0, depth: 0, a, b, addend, c };
        for (keys, queries) in parts {
            let [rows, terms, cols] = dims.map(|dim| match dim {
                Dim::Keys => keys.clone(),
                Dim::Queries => queries.clone(),
                Dim::Features(len) => 0..len,
            });
            let block = corner.block(0..1, rows, cols);
            // Only along the keys do both parts add to the same sums.
            let later = if matches!(dims[1], Dim::Keys) { Some(block.c) } else { block.addend };
            let part = block.terms(terms, later);
            // SAFETY: a part of a valid product.
            unsafe { Plan::<T>::new(&part).multiply(&part)? };
        }
        Ok(())
    }

    /// In the row of `width` for each key, gives `value` to the queries that are too early to see it.
    pub fn hide<T: Float>(&self, rows: &mut [T], width: usize, value: T) {
        let first = self.queries.start;
        if self.causal && self.keys.end > first {
            let rows = self.keys.clone().zip(rows.chunks_mut(width));
            vectorize!(for (key, row) in rows {
                row[..key.saturating_sub(first)].fill(value);
            });
        }
    }
}
