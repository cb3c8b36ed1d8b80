//! Borrowed strided matrices, and the product of two that is to be written into a third.

use crate::dtype::DType;
use crate::element::Element;
use crate::simd::prefetch::Prefetcher;
use std::ops::Range;

/// Where a stack of matrices lies. Its sizes are those of the [`Product`] that it is part of.
#[derive(Clone, Copy)]
pub(crate) struct Matrix {
    pub(crate) start: *mut u8,
    pub(crate) dtype: DType,
    /// The distance in elements from one matrix of the stack to the next.
    pub(crate) item_stride: usize,
    pub(crate) row_stride: usize,
    pub(crate) col_stride: usize,
}

// SAFETY: a matrix is only an address; all that reads or writes through it is `unsafe`.
unsafe impl Sync for Matrix {}

impl Matrix {
    /// A stack of row-major matrices of `rows`, whose rows are `row_stride` apart.
    #[inline]
    pub(crate) fn row_major<T: Element>(start: *mut T, rows: usize, row_stride: usize) -> Self {
        let item_stride = rows * row_stride;
        Self { start: start.cast(), dtype: T::DTYPE, item_stride, row_stride, col_stride: 1 }
    }

    /// The address of an element, if the elements are `T`s.
    #[inline(always)]
    pub(crate) fn at<T>(&self, item: usize, row: usize, col: usize) -> *mut T {
        self.start.cast::<T>().wrapping_add(self.position(item, row, col))
    }

    #[inline(always)]
    fn position(&self, item: usize, row: usize, col: usize) -> usize {
        item * self.item_stride + row * self.row_stride + col * self.col_stride
    }

    /// The part that starts at an element.
    #[inline(always)]
    pub(crate) fn starting_at(self, item: usize, row: usize, col: usize) -> Self {
        self.shifted(self.position(item, row, col))
    }

    /// The same strides, `elements` further on.
    #[inline(always)]
    pub(crate) fn shifted(self, elements: usize) -> Self {
        Self { start: self.start.wrapping_add(elements * self.dtype.size()), ..self }
    }

    #[inline(always)]
    pub(crate) fn transposed(self) -> Self {
        Self { row_stride: self.col_stride, col_stride: self.row_stride, ..self }
    }

    /// What prefetches the first `[rows, cols]` over so many `steps`.
    pub(crate) fn prefetcher(&self, [rows, cols]: [usize; 2], steps: usize) -> Prefetcher {
        let (runs, len, stride) = match (self.row_stride, self.col_stride) {
            (stride, 1) if stride == cols => (1, rows * cols, 0),
            (stride, 1) => (rows, cols, stride),
            (1, stride) => (cols, rows, stride),
            _ => return Prefetcher::default(),
        };
        let size = self.dtype.size();
        Prefetcher::new(self.start, runs, len * size, stride * size, steps)
    }

    /// Whether vectors of `T` can be loaded along the rows, which have `cols` elements.
    #[inline]
    pub(crate) fn has_rows_of<T: Element>(&self, cols: usize) -> bool {
        self.dtype == T::DTYPE && (self.col_stride == 1 || cols == 1)
    }
}

/// `c = a · b + addend`, for each of a stack of `items`. No size is 0, except perhaps `depth`.
///
/// A product is *valid* if `a` (`rows` by `depth`), `b` (`depth` by `cols`) and `addend` can be
/// read, and `c` can be written and overlaps nothing, not even itself. The exception is that
/// `addend` may be `c`, which makes it `c += a · b`.
#[derive(Clone, Copy)]
pub(crate) struct Product {
    pub(crate) items: usize,
    pub(crate) rows: usize,
    pub(crate) cols: usize,
    pub(crate) depth: usize,
    pub(crate) a: Matrix,
    pub(crate) b: Matrix,
    pub(crate) addend: Option<Matrix>,
    pub(crate) c: Matrix,
}

impl Product {
    /// The elements in one item of `a`, `b` and `c`.
    #[inline]
    pub(crate) fn footprint(&self) -> usize {
        (self.rows + self.cols).saturating_mul(self.depth).saturating_add(self.rows * self.cols)
    }

    /// The product that gives one block of `c`.
    #[inline(always)]
    pub(crate) fn block(
        &self,
        items: Range<usize>,
        rows: Range<usize>,
        cols: Range<usize>,
    ) -> Self {
        let (item, row, col) = (items.start, rows.start, cols.start);
        Self {
            items: items.len(),
            rows: rows.len(),
            cols: cols.len(),
            depth: self.depth,
            a: self.a.starting_at(item, row, 0),
            b: self.b.starting_at(item, 0, col),
            addend: self.addend.map(|addend| addend.starting_at(item, row, col)),
            c: self.c.starting_at(item, row, col),
        }
    }

    /// The product of some of the `terms` of each sum, with `later` as the addend unless they are
    /// the first.
    #[inline(always)]
    pub(crate) fn terms(&self, terms: Range<usize>, later: Option<Matrix>) -> Self {
        Self {
            depth: terms.len(),
            a: self.a.starting_at(0, 0, terms.start),
            b: self.b.starting_at(0, terms.start, 0),
            addend: if terms.start == 0 { self.addend } else { later },
            ..*self
        }
    }

    /// The same sums as `cᵀ = bᵀ · aᵀ + addendᵀ`.
    #[inline(always)]
    pub(crate) fn transposed(&self) -> Self {
        Self {
            rows: self.cols,
            cols: self.rows,
            a: self.b.transposed(),
            b: self.a.transposed(),
            addend: self.addend.map(Matrix::transposed),
            c: self.c.transposed(),
            ..*self
        }
    }
}
