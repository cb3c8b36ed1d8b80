//! Borrowed strided matrices, and the product of two that is to be written into a third.

use crate::dtype::DType;
use crate::element::Element;
use crate::simd::prefetch::Prefetcher;
use std::ops::Range;

/// Where a batch of matrices lies. Its sizes are those of the [`Product`] that it is part of.
#[derive(Clone, Copy)]
pub(crate) struct Matrix {
    pub(crate) start: *mut u8,
    pub(crate) dtype: DType,
    /// The distance in elements from one matrix of the batch to the next.
    pub(crate) batch_stride: usize,
    pub(crate) row_stride: usize,
    pub(crate) col_stride: usize,
}

// SAFETY: a matrix is only an address; all that reads or writes through it is `unsafe`.
unsafe impl Sync for Matrix {}

/// The sizes of a batch of matrices.
#[derive(Clone, Copy)]
pub(crate) struct Extent {
    pub(crate) batch: usize,
    pub(crate) rows: usize,
    pub(crate) cols: usize,
}

impl Matrix {
    /// A batch of row-major matrices of `rows`, whose rows are `row_stride` apart.
    #[inline]
    pub(crate) fn row_major<T: Element>(start: *mut T, rows: usize, row_stride: usize) -> Self {
        let batch_stride = rows * row_stride;
        Self { start: start.cast(), dtype: T::DTYPE, batch_stride, row_stride, col_stride: 1 }
    }

    /// A batch of K × N matrices in [`Format::Panels`] of `nr` columns.
    #[inline]
    pub(crate) fn panels<T: Element>(start: *mut T, k: usize, n: usize, nr: usize) -> Self {
        let batch_stride = k * n.next_multiple_of(nr);
        Self { start: start.cast(), dtype: T::DTYPE, batch_stride, row_stride: nr, col_stride: k }
    }

    /// The address of an element of the `nth` matrix, if the elements are `T`s.
    #[inline(always)]
    pub(crate) fn at<T>(&self, nth: usize, row: usize, col: usize) -> *mut T {
        self.start.cast::<T>().wrapping_add(self.position(nth, row, col))
    }

    #[inline(always)]
    fn position(&self, nth: usize, row: usize, col: usize) -> usize {
        nth * self.batch_stride + row * self.row_stride + col * self.col_stride
    }

    /// The part that starts at an element of the `nth` matrix.
    #[inline(always)]
    pub(crate) fn starting_at(self, nth: usize, row: usize, col: usize) -> Self {
        self.shifted(self.position(nth, row, col))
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

    /// What prefetches the first `rows` by `cols` over so many `steps`.
    pub(crate) fn prefetcher(&self, rows: usize, cols: usize, steps: usize) -> Prefetcher {
        let size = self.dtype.size();
        let runs = |count: usize, len: usize, stride: usize| {
            Prefetcher::new(self.start, count, len * size, stride * size, steps)
        };
        match (self.row_stride, self.col_stride) {
            (stride, 1) if stride == cols => runs(1, rows * cols, 0),
            (stride, 1) => runs(rows, cols, stride),
            (1, stride) => runs(cols, rows, stride),
            _ => Prefetcher::default(),
        }
    }

    /// Whether vectors of `T` can be loaded along the rows, which have `cols` elements.
    #[inline]
    pub(crate) fn has_rows_of<T: Element>(&self, cols: usize) -> bool {
        self.dtype == T::DTYPE && (self.col_stride == 1 || cols == 1)
    }
}

/// How the right operand, B, lies in memory.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Format {
    /// As its strides say.
    Strided,
    /// In row-major panels of NR columns. The row stride is NR, and the column stride holds only from
    /// the first column of one panel to that of another, so blocks start at multiples of NR.
    Panels,
}

/// `C = A · B + addend`, for each of a `batch`. No size is 0, except perhaps K.
///
/// A product is *valid* if A (M × K), B (K × N) and the addend (M × N) can be read, and C can be
/// written and overlaps nothing, not even itself. The exception is that the addend may be C, which
/// makes it `C += A · B`.
#[derive(Clone, Copy)]
pub(crate) struct Product {
    pub(crate) batch: usize,
    pub(crate) m: usize,
    pub(crate) n: usize,
    pub(crate) k: usize,
    pub(crate) a: Matrix,
    pub(crate) b: Matrix,
    pub(crate) b_format: Format,
    pub(crate) addend: Option<Matrix>,
    pub(crate) c: Matrix,
}

impl Product {
    /// The elements in one matrix each of A, B and C.
    #[inline]
    pub(crate) fn footprint(&self) -> usize {
        (self.m + self.n).saturating_mul(self.k).saturating_add(self.m * self.n)
    }

    /// The product that gives one block of C.
    #[inline(always)]
    pub(crate) fn block(&self, batch: Range<usize>, m: Range<usize>, n: Range<usize>) -> Self {
        Self {
            batch: batch.len(),
            m: m.len(),
            n: n.len(),
            a: self.a.starting_at(batch.start, m.start, 0),
            b: self.b.starting_at(batch.start, 0, n.start),
            addend: self.addend.map(|addend| addend.starting_at(batch.start, m.start, n.start)),
            c: self.c.starting_at(batch.start, m.start, n.start),
            ..*self
        }
    }

    /// The product over a range of K. Unless that is the first, its addend is `earlier`.
    #[inline(always)]
    pub(crate) fn k_block(&self, k: Range<usize>, earlier: Option<Matrix>) -> Self {
        Self {
            k: k.len(),
            a: self.a.starting_at(0, 0, k.start),
            b: self.b.starting_at(0, k.start, 0),
            addend: if k.start == 0 { self.addend } else { earlier },
            ..*self
        }
    }

    /// The same sums as `Cᵀ = Bᵀ · Aᵀ + addendᵀ`, for a strided B.
    #[inline(always)]
    pub(crate) fn transposed(&self) -> Self {
        debug_assert_eq!(self.b_format, Format::Strided);
        Self {
            m: self.n,
            n: self.m,
            a: self.b.transposed(),
            b: self.a.transposed(),
            addend: self.addend.map(Matrix::transposed),
            c: self.c.transposed(),
            ..*self
        }
    }
}
