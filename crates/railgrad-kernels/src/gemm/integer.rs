//! Products of integers, which wrap.

use super::product::{Matrix, Product};
use super::tasks::Edge;
use crate::element::{Cast, Element};
use crate::memory::scratch::Scratch;
use crate::threads::ranges::spans;
use crate::{error::Result, vectorize};

/// The terms and columns of the block of `b` that is copied to stay in cache.
const BLOCK: [usize; 2] = [64, 256];

/// Up to this many rows or columns, dot products beat copying `b` and adding its rows.
const DOT_SIDE: usize = 16;

/// Rows can be cut anywhere, and columns at whole cache lines.
pub(super) const EDGES: [Edge; 2] = [Edge::new(1, false), Edge::new(64, false)];

/// Computes a product on this thread.
///
/// # Safety
/// It is valid, all its integers have the size of `T`, and the rows of `c` are contiguous.
pub(super) unsafe fn multiply<T: Element>(product: &Product) -> Result<()> {
    let Product { rows, cols, a, b, .. } = *product;
    if a.col_stride == 1 && b.row_stride == 1 && rows.min(cols) <= DOT_SIDE {
        // SAFETY: the caller's promise, and the strides have just been checked.
        vectorize!(unsafe { dots::<T>(product) });
        return Ok(());
    }
    let mut scratch = Scratch::new::<T>(BLOCK[0] * BLOCK[1])?;
    for item in 0..product.items {
        for cols in spans(product.cols, BLOCK[1]) {
            let columns = product.block(item..item + 1, 0..product.rows, cols);
            for terms in spans(product.depth, BLOCK[0]) {
                let mut block = columns.terms(terms, Some(columns.c));
                let packed = Matrix::row_major(scratch.start::<T>(), block.depth, block.cols);
                // SAFETY: a block of a valid product, and the scratch has room for its `b`.
                unsafe {
                    if !block.b.has_rows_of::<T>(block.cols) || block.rows > BLOCK[0] {
                        (0..block.depth)
                            .for_each(|term| copy_row::<T>(&block.b, &packed, term, block.cols));
                        block.b = packed;
                    }
                    vectorize!(add_rows::<T>(&block));
                }
            }
        }
    }
    Ok(())
}

/// # Safety
/// Both have that row, with `cols` elements of the size of `T`.
#[inline(always)]
unsafe fn copy_row<T: Element>(from: &Matrix, to: &Matrix, row: usize, cols: usize) {
    for col in 0..cols {
        // SAFETY: the caller's promise.
        unsafe { to.at::<T>(0, row, col).write(*from.at(0, row, col)) };
    }
}

/// # Safety
/// As for [`multiply`], with one item, and the rows of `b` are contiguous.
#[inline(always)]
unsafe fn add_rows<T: Element>(block: &Product) {
    let Product { rows, cols, depth, a, b, addend, c, .. } = *block;
    for row in 0..rows {
        // SAFETY: every access is to an element of the block, and `sums` is filled before it is made.
        unsafe {
            match addend {
                None => c.at::<T>(0, row, 0).write_bytes(0, cols),
                Some(addend) if addend.start != c.start => copy_row::<T>(&addend, &c, row, cols),
                Some(_) => {}
            }
            let sums = std::slice::from_raw_parts_mut(c.at::<T>(0, row, 0), cols);
            for term in 0..depth {
                let scale = *a.at::<T>(0, row, term);
                let factors = std::slice::from_raw_parts(b.at::<T>(0, term, 0), cols);
                for (sum, &factor) in sums.iter_mut().zip(factors) {
                    *sum = mul_add(scale, factor, *sum);
                }
            }
        }
    }
}

/// # Safety
/// As for [`multiply`], and the rows of `a` and the columns of `b` are contiguous.
#[inline(always)]
unsafe fn dots<T: Element>(product: &Product) {
    let Product { items, rows, cols, depth, a, b, addend, c } = *product;
    for item in 0..items {
        // The operand with few vectors is the one that is read again and again.
        for nth in 0..rows * cols {
            let (row, col) =
                if rows < cols { (nth % rows, nth / rows) } else { (nth / cols, nth % cols) };
            // SAFETY: every access is to an element of the product.
            unsafe {
                let mut sum = addend.map_or(T::default(), |addend| *addend.at(item, row, col));
                let (a, b) = (a.at::<T>(item, row, 0), b.at::<T>(item, 0, col));
                for term in 0..depth {
                    sum = mul_add(*a.add(term), *b.add(term), sum);
                }
                c.at::<T>(item, row, col).write(sum);
            }
        }
    }
}

/// `x * y + z`. The low bits are all that is kept, so the compiler works in the width of `T`.
#[inline(always)]
fn mul_add<T: Element>(x: T, y: T, z: T) -> T {
    x.cast::<i64>().wrapping_mul(y.cast()).wrapping_add(z.cast()).cast()
}
