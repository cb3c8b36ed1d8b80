//! The micro-kernel: a tile of `c` stays in registers while outer products are added to it.
//!
//! Elements of `a` are broadcast one by one, so `a` may have any strides and is seldom packed.

use super::kernels::{load, prefetch, store};
use super::product::Product;
use crate::memory::ALIGN;
use crate::number::Float;
use crate::simd::{Isa, Vector};

/// The rows of a full tile. Its sums take three quarters of the registers, and operands the rest.
pub(crate) const TILE_ROWS: usize = 6;

/// The vectors in a row of a full tile.
const fn tile_vectors<I: Isa>() -> usize {
    I::REGISTERS / 8
}

pub(super) const fn panel_cols<I: Isa, T: Float>() -> usize {
    tile_vectors::<I>() * T::Vector::<I>::LANES
}

/// Covers the product with full tiles, and its edges with smaller ones.
///
/// # Safety
/// As for [`Kernels::tiles`](super::kernels::Kernels::tiles).
pub(super) unsafe fn multiply<I: Isa, T: Float>(isa: I, product: &Product, panel_stride: usize) {
    let Product { items, rows, cols, .. } = *product;
    let (lanes, width) = (T::Vector::<I>::LANES, panel_cols::<I, T>());
    let row_cuts = [0, rows - rows % TILE_ROWS, rows];
    let col_cuts = [0, cols - cols % width, cols - cols % lanes, cols];
    for cols in col_cuts.array_windows().filter(|[start, end]| start < end) {
        for rows in row_cuts.array_windows().filter(|[start, end]| start < end) {
            let mut part = product.block(0..items, rows[0]..rows[1], cols[0]..cols[1]);
            part.b = product.b.shifted(cols[0] / width * panel_stride + cols[0] % width);
            let kernel = match part.cols / lanes {
                0 => of_height::<I, T, 1, true>(part.rows),
                1 => of_height::<I, T, 1, false>(part.rows),
                3 if const { tile_vectors::<I>() > 2 } => of_height::<I, T, 3, false>(part.rows),
                4.. if const { tile_vectors::<I>() > 2 } => of_height::<I, T, 4, false>(part.rows),
                _ => of_height::<I, T, 2, false>(part.rows),
            };
            // SAFETY: a part of a valid product, which the kernel's tiles cover exactly.
            unsafe { kernel(isa, &part, panel_stride) };
        }
    }
}

#[inline(always)]
fn of_height<I: Isa, T: Float, const VECTORS: usize, const PARTIAL: bool>(
    rows: usize,
) -> unsafe fn(I, &Product, usize) {
    match rows {
        1 => cover::<I, T, 1, VECTORS, PARTIAL>,
        2 => cover::<I, T, 2, VECTORS, PARTIAL>,
        3 => cover::<I, T, 3, VECTORS, PARTIAL>,
        4 => cover::<I, T, 4, VECTORS, PARTIAL>,
        5 => cover::<I, T, 5, VECTORS, PARTIAL>,
        _ => cover::<I, T, TILE_ROWS, VECTORS, PARTIAL>,
    }
}

/// Computes a product with tiles of one size, strip by strip so that the rows of `a` stay near.
///
/// # Safety
/// As for [`multiply`], and the tiles fit exactly. If `PARTIAL`, a row is less than one vector.
unsafe fn cover<I: Isa, T: Float, const ROWS: usize, const VECTORS: usize, const PARTIAL: bool>(
    isa: I,
    product: &Product,
    panel_stride: usize,
) {
    let width = VECTORS * T::Vector::<I>::LANES;
    let panels = if PARTIAL { 1 } else { product.cols / width };
    isa.run(
        #[inline(always)]
        || {
            for item in 0..product.items {
                for strip in 0..product.rows / ROWS {
                    for panel in 0..panels {
                        let b = product.b.at::<T>(item, 0, 0).wrapping_add(panel * panel_stride);
                        let corner = [item, strip * ROWS, panel * width];
                        // SAFETY: the tile lies inside the product.
                        unsafe { tile::<I, T, ROWS, VECTORS, PARTIAL>(isa, product, b, corner) };
                    }
                }
            }
        },
    );
}

/// # Safety
/// As for [`cover`]. The tile lies inside the product, and `b` is its panel.
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "plain ranges unroll, and compile soonest")]
unsafe fn tile<I: Isa, T: Float, const ROWS: usize, const VECTORS: usize, const PARTIAL: bool>(
    isa: I,
    product: &Product,
    mut b: *const T,
    [item, row, col]: [usize; 3],
) {
    let lanes = T::Vector::<I>::LANES;
    let len = if PARTIAL { Some(product.cols) } else { None };
    let zero = T::Vector::<I>::splat(isa, T::ZERO);
    let mut sums = [[zero; VECTORS]; ROWS];
    let (mut a, a_stride) = (product.a.at::<T>(item, row, 0), product.a.row_stride);
    let (c, c_stride) = (product.c.at::<T>(item, row, 0).wrapping_add(col), product.c.row_stride);
    // SAFETY: every access is to an element of the tile's rows, columns and terms.
    unsafe {
        if !PARTIAL {
            for i in 0..ROWS {
                for line in 0..size_of::<[T::Vector<I>; VECTORS]>() / ALIGN {
                    prefetch(c.add(i * c_stride).byte_add(line * ALIGN));
                }
            }
        }
        for _ in 0..product.depth {
            let mut factors = [zero; VECTORS];
            for j in 0..VECTORS {
                factors[j] = load::<I, T, T>(isa, b.add(j * lanes), len);
            }
            for i in 0..ROWS {
                let scale = T::Vector::<I>::splat(isa, *a.add(i * a_stride));
                for j in 0..VECTORS {
                    sums[i][j] = scale.mul_add(factors[j], sums[i][j]);
                }
            }
            (a, b) = (a.wrapping_add(product.a.col_stride), b.wrapping_add(product.b.row_stride));
        }
        if let Some(addend) = &product.addend {
            for i in 0..ROWS {
                let addend = addend.at::<T>(item, row + i, 0).add(col);
                for j in 0..VECTORS {
                    sums[i][j] = sums[i][j] + load::<I, T, T>(isa, addend.add(j * lanes), len);
                }
            }
        }
        for i in 0..ROWS {
            for j in 0..VECTORS {
                store::<I, T>(sums[i][j], c.add(i * c_stride + j * lanes), len);
            }
        }
    }
}
