//! The matrix that an array has for each head, and working memory for blocks of it.

use crate::array::Array;
use crate::error::Result;
use crate::gemm::kernels;
use crate::gemm::product::{Extent, Matrix};
use crate::layout::Layout;
use crate::memory::scratch::Scratch;
use crate::number::Float;
use std::ops::Range;

/// The queries in a block: the NR of the widest micro-kernel.
pub const QUERIES: usize = 64;

/// The dense layout of `dims` that follows `x` in memory, but has contiguous rows.
pub fn layout_like(x: &Array, dims: &[usize]) -> Result<Layout> {
    let order = x.layout().memory_order();
    let last = dims.len() - 1;
    Layout::dense(dims, order.iter().copied().filter(|&dim| dim != last).chain([last]))
}

/// The position in the storage at which the matrix of a head starts.
pub fn position(x: &Array, mut head: usize) -> usize {
    let axes = x.layout().axes().rev().skip(2);
    axes.fold(x.layout().offset(), |position, (size, stride)| {
        let step = head % size;
        head /= size;
        position + step * stride
    })
}

/// The matrix of one head, from the first of `rows` on.
pub fn matrix(x: &Array, head: usize, rows: &Range<usize>) -> Matrix {
    let &[.., row_stride, col_stride] = x.layout().strides() else { unreachable!("two dims") };
    let start = x.buffer().start();
    let storage = Matrix { start, dtype: x.dtype(), batch_stride: 0, row_stride, col_stride };
    storage.shifted(position(x, head) + rows.start * row_stride)
}

/// The part of a matrix from the first of `rows` on.
pub fn below(x: Matrix, rows: &Range<usize>) -> Matrix {
    x.starting_at(0, rows.start, 0)
}

/// Row-major working memory as a matrix.
pub fn rows_of<T: Float>(values: &mut [T], row_stride: usize) -> Matrix {
    Matrix::row_major(values.as_mut_ptr(), 0, row_stride)
}

/// Copies `rows` by `cols` elements into rows of `to` that are `stride` apart.
///
/// # Safety
/// `from` has that many, of `T` or, for `f32`, halves.
pub unsafe fn pack<T: Float>(rows: usize, cols: usize, from: Matrix, to: &mut [T], stride: usize) {
    assert!(cols <= stride && rows * stride <= to.len());
    let extent = Extent { batch: 1, rows, cols };
    // SAFETY: the caller's promise, and `to` has room.
    unsafe { kernels::current::<T>().pack(extent, &from, &rows_of(to, stride)) }
}

/// Scratch memory, cut into slices of the given lengths, each aligned. It is not cleared between
/// blocks, so lanes that belong to no query may hold anything.
pub fn with_scratch<T: Float, const N: usize>(
    lens: [usize; N],
    work: impl FnOnce([&mut [T]; N]) -> Result<()>,
) -> Result<()> {
    let lens = lens.map(|len| len.next_multiple_of(QUERIES));
    let total = lens.iter().sum();
    let mut scratch = Scratch::new::<T>(total)?;
    // SAFETY: the scratch has room for `total`, and zero bytes are a float.
    let mut rest = unsafe {
        scratch.start::<T>().write_bytes(0, total);
        std::slice::from_raw_parts_mut(scratch.start::<T>(), total)
    };
    work(lens.map(|len| rest.split_off_mut(..len).expect("the sum of the lengths")))
}
