//! Working matrices and scratch memory, whose allocation fails where faer's would panic.

use crate::{ensure, error, error::Result};
use faer::dyn_stack::{MemBuffer, MemStack, StackReq};
use faer::linalg::matmul::matmul;
use faer::{Accum, Mat, MatRef, Par::Seq};

/// A matrix with the elements that `element` gives for each row and column.
#[inline]
pub fn matrix(
    rows: usize,
    cols: usize,
    element: impl FnMut(usize, usize) -> f64,
) -> Result<Mat<f64>> {
    let mut matrix = Mat::new();
    let room = matrix.try_reserve(rows, cols);
    ensure!(room.is_ok(), Memory, "cannot allocate a working matrix of {rows} by {cols}");
    matrix.resize_with(rows, cols, element);
    Ok(matrix)
}

pub fn full(rows: usize, cols: usize, value: f64) -> Result<Mat<f64>> {
    matrix(rows, cols, |_, _| value)
}

pub fn identity(rows: usize, cols: usize) -> Result<Mat<f64>> {
    matrix(rows, cols, |i, j| f64::from(i == j))
}

pub fn copied(a: MatRef<f64>) -> Result<Mat<f64>> {
    scaled(a, 1.0)
}

pub fn scaled(a: MatRef<f64>, factor: f64) -> Result<Mat<f64>> {
    matrix(a.nrows(), a.ncols(), |i, j| a[(i, j)] * factor)
}

pub fn indices(len: usize) -> Result<Vec<usize>> {
    let mut indices = Vec::new();
    ensure!(indices.try_reserve_exact(len).is_ok(), Memory, "cannot allocate {len} pivots");
    indices.resize(len, 0);
    Ok(indices)
}

pub fn with_scratch<T>(size: StackReq, work: impl FnOnce(&mut MemStack) -> T) -> Result<T> {
    let mut scratch = MemBuffer::try_new(size)
        .map_err(|_| error!(Memory, "cannot allocate the working memory of a factorisation"))?;
    Ok(work(MemStack::new(&mut scratch)))
}

pub fn product(a: MatRef<f64>, b: MatRef<f64>) -> Result<Mat<f64>> {
    let mut product = full(a.nrows(), b.ncols(), 0.0)?;
    matmul(product.as_mut(), Accum::Replace, a, b, 1.0, Seq);
    Ok(product)
}

/// `a @ diag(weight) @ bᵀ`.
pub fn weighted_product(
    a: &Mat<f64>,
    weight: impl Fn(usize) -> f64,
    b: &Mat<f64>,
) -> Result<Mat<f64>> {
    let weights = matrix(a.ncols(), 1, |j, _| weight(j))?;
    let weighted = matrix(a.nrows(), a.ncols(), |i, j| a[(i, j)] * weights[(j, 0)])?;
    product(weighted.as_ref(), b.transpose())
}

/// Writes the elements of `a` in row-major order, and gives the rest of `out`.
pub fn write_rows<'a>(a: MatRef<f64>, out: &'a mut [f64]) -> &'a mut [f64] {
    let (own, rest) = out.split_at_mut(a.nrows() * a.ncols());
    for (i, row) in own.chunks_exact_mut(a.ncols().max(1)).enumerate() {
        row.iter_mut().enumerate().for_each(|(j, slot)| *slot = a[(i, j)]);
    }
    rest
}

/// A power of two near `largest`. Over that, a matrix has squares that stay in range.
#[inline]
pub fn scale_of(largest: f64) -> f64 {
    const EXPONENT: u64 = 0x7ff << 52;
    f64::from_bits(largest.to_bits() & EXPONENT).clamp(f64::MIN_POSITIVE, 1.0 / f64::MIN_POSITIVE)
}
