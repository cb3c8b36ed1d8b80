//! Products of integers, which wrap: dot products, or rows of B scaled and added to those of C.

use super::partition::{Axes, Axis};
use super::product::{Matrix, Product};
use crate::element::{Cast, Element};
use crate::memory::scratch::Scratch;
use crate::threads::ranges::spans;
use crate::{error::Result, vectorize};

/// The block of B that is copied to stay in cache.
const KC: usize = 64;
const NC: usize = 256;

/// Up to this M or N, dot products beat copying B and adding its rows.
const DOT_SIDE: usize = 16;

/// M can be cut anywhere, and N at whole cache lines.
pub(super) const AXES: Axes = Axes { m: Axis::new(1, false), n: Axis::new(64, false) };

/// Computes a product on this thread.
///
/// # Safety
/// It is valid, all of it holds the same integers, and the rows of C are contiguous.
pub(super) unsafe fn multiply(product: &Product) -> Result<()> {
    // The sign makes no difference to the bits that are kept.
    let multiply = match product.c.dtype.size() {
        1 => multiply_as::<u8>,
        2 => multiply_as::<i16>,
        4 => multiply_as::<i32>,
        8 => multiply_as::<i64>,
        size => unreachable!("no integer has {size} bytes"),
    };
    // SAFETY: the caller's promise.
    unsafe { multiply(product) }
}

/// # Safety
/// As for [`multiply`], and the integers have the size of `T`.
unsafe fn multiply_as<T: Element>(product: &Product) -> Result<()> {
    let Product { batch, m, n, k, a, b, .. } = *product;
    if a.col_stride == 1 && b.row_stride == 1 && m.min(n) <= DOT_SIDE {
        // SAFETY: the caller's promise, and the strides have just been checked.
        vectorize!(unsafe { dots::<T>(product) });
        return Ok(());
    }
    let mut scratch = Scratch::new::<T>(KC * NC)?;
    for nth in 0..batch {
        for n in spans(n, NC) {
            let columns = product.block(nth..nth + 1, 0..m, n);
            for k in spans(k, KC) {
                let mut block = columns.k_block(k, Some(columns.c));
                let packed = Matrix::row_major(scratch.start::<T>(), block.k, block.n);
                // SAFETY: a block of a valid product, and the scratch has room for its B.
                unsafe {
                    if !block.b.has_rows_of::<T>(block.n) || block.m > KC {
                        (0..block.k).for_each(|row| copy_row::<T>(&block.b, &packed, row, block.n));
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
/// As for [`multiply_as`], with one matrix, and the rows of B are contiguous.
#[inline(always)]
unsafe fn add_rows<T: Element>(block: &Product) {
    let Product { m, n, k, a, b, addend, c, .. } = *block;
    for row in 0..m {
        // SAFETY: every access is to an element of the block, and `sums` is filled before it is made.
        unsafe {
            match addend {
                None => c.at::<T>(0, row, 0).write_bytes(0, n),
                Some(addend) if addend.start != c.start => copy_row::<T>(&addend, &c, row, n),
                Some(_) => {}
            }
            let sums = std::slice::from_raw_parts_mut(c.at::<T>(0, row, 0), n);
            for step in 0..k {
                let scale = *a.at::<T>(0, row, step);
                let factors = std::slice::from_raw_parts(b.at::<T>(0, step, 0), n);
                for (sum, &factor) in sums.iter_mut().zip(factors) {
                    *sum = mul_add(scale, factor, *sum);
                }
            }
        }
    }
}

/// # Safety
/// As for [`multiply_as`], and the rows of A and the columns of B are contiguous.
#[inline(always)]
unsafe fn dots<T: Element>(product: &Product) {
    let Product { batch, m, n, k, a, b, addend, c, .. } = *product;
    for nth in 0..batch {
        // The operand with few vectors is the one that is read again and again.
        for at in 0..m * n {
            let row = if m < n { at % m } else { at / n };
            let col = if m < n { at / m } else { at % n };
            // SAFETY: every access is to an element of the product.
            unsafe {
                let mut sum = addend.map_or(T::default(), |addend| *addend.at(nth, row, col));
                let a = a.at::<T>(nth, row, 0);
                let b = b.at::<T>(nth, 0, col);
                for step in 0..k {
                    sum = mul_add(*a.add(step), *b.add(step), sum);
                }
                c.at::<T>(nth, row, col).write(sum);
            }
        }
    }
}

/// `x * y + z`. The low bits are all that is kept, so the compiler works in the width of `T`.
#[inline(always)]
fn mul_add<T: Element>(x: T, y: T, z: T) -> T {
    x.cast::<i64>().wrapping_mul(y.cast()).wrapping_add(z.cast()).cast()
}
