//! A product with the transpose of a prepacked matrix, as the gradient of a layer's input needs it.
//!
//! Each panel is a strided block of the transpose. So a task packs its KC × NC block of B straight
//! from the panels, as GEMM does from any other operand, and the matrix is never unpacked.

use super::plan::Plan;
use super::prepacked::PackedMatrix;
use super::product::{Extent, Format, Matrix, Product};
use super::{check_dtypes, kernels, matmul, result_dims};
use crate::array::Array;
use crate::layout::Layout;
use crate::memory::scratch::Scratch;
use crate::number::Float;
use crate::ops::copy;
use crate::threads::ranges::spans;
use crate::threads::try_for_each;
use crate::{error::Result, with_float};

/// The rows and columns of a block of B, which stays in L2. Both are multiples of every NR. More rows
/// mean fewer passes over C, and more columns fewer over A but also fewer tasks.
const KC: usize = 256;
const NC: usize = 128;

/// The most rows of a task. Each task packs its columns of B anew.
const TASK_M: usize = 528;

/// `a · packedᵀ`, contiguous and in the dtype of `a`, which is a batch of matrices as for [`matmul`].
pub fn matmul_transposed(a: &Array, packed: &PackedMatrix) -> Result<Array> {
    if packed.format == Format::Strided {
        return matmul(a, &packed.unpack_transposed()?, None);
    }
    check_dtypes(a.dtype(), packed.dtype())?;
    let dims = result_dims(a.dims(), &[packed.n(), packed.k()])?;
    let c = with_float!(a.dtype(), T => multiply::<T>(a, packed, &dims)?);
    if c.dtype() == a.dtype() { Ok(c) } else { copy::cast(&c, a.dtype()) }
}

/// The product in `T`, for a matrix in panels that fits `a`, and a result of those `dims`.
fn multiply<T: Float>(a: &Array, packed: &PackedMatrix, dims: &[usize]) -> Result<Array> {
    let is_ready = a.dtype() == T::DTYPE && a.is_contiguous();
    let a = if is_ready { a.clone() } else { copy::contiguous(a, T::DTYPE)? };
    // SAFETY: the tasks write all of the new array, since panels are not empty, or else it is dropped.
    let c = unsafe { Array::uninit(T::DTYPE, Layout::contiguous(dims)?)? };
    let k = packed.n();
    let n = packed.k();
    let m = c.numel() / n;
    let kernels = kernels::current::<T>();
    let nr = kernels.registers().nr;
    let width = packed.elements.dims()[1];
    // B as a batch of column-major matrices, one for each panel, of `width` rows each.
    let source = Matrix {
        start: packed.elements.first(),
        dtype: packed.dtype(),
        batch_stride: n * width,
        row_stride: 1,
        col_stride: width,
    };
    let whole = Product {
        batch: 1,
        m,
        n,
        k,
        a: Matrix::row_major(a.first().cast::<T>(), m, k),
        b: Matrix::panels(std::ptr::null_mut::<T>(), KC, NC, nr),
        b_format: Format::Panels,
        addend: None,
        c: Matrix::row_major(c.first().cast::<T>(), m, n),
    };
    let across = n.div_ceil(NC);
    try_for_each(m.div_ceil(TASK_M) * across, |task| {
        let row = task / across * TASK_M;
        let col = task % across * NC;
        let columns = whole.block(0..1, row..m.min(row + TASK_M), col..n.min(col + NC));
        let mut scratch = Scratch::new::<T>(KC * NC)?;
        let b = Matrix::panels(scratch.start::<T>(), KC, NC, nr);
        for steps in spans(k, KC) {
            for first in steps.clone().step_by(width) {
                let rows = width.min(steps.end - first);
                let from = source.starting_at(first / width, 0, col);
                let to = b.starting_at(0, first - steps.start, 0);
                // SAFETY: a part of one panel, since `width` divides KC, and its place in the scratch.
                unsafe { kernels.pack(Extent { batch: 1, rows, cols: columns.n }, &from, &to) };
            }
            // A kernel for few rows reads whole panels, whose lanes past the edge it drops.
            let rest = columns.n % nr;
            for step in (0..steps.len()).filter(|_| rest > 0) {
                let edge = b.at::<T>(0, step, columns.n - rest).wrapping_add(rest);
                // SAFETY: the rest of a row of the last panel, which is in the scratch.
                unsafe { edge.write_bytes(0, nr - rest) };
            }
            let block = Product { b, ..columns.k_block(steps, Some(columns.c)) };
            // SAFETY: a block of C that is this task's alone, with its B where that has just been packed.
            unsafe { Plan::<T>::new(&block).multiply(&block)? };
        }
        Ok(())
    })?;
    Ok(c)
}
