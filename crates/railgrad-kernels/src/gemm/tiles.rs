//! The micro-kernel: a tile of `c` stays in registers while outer products are added to it.
//!
//! Elements of `a` are broadcast one by one, so `a` may have any strides and is seldom packed.

use super::kernels::{load, store};
use super::lookahead::{Lookahead, prefetch};
use super::product::{Matrix, Product};
use crate::memory::ALIGN;
use crate::number::Float;
use crate::simd::{Isa, Vector};

/// The rows of a full tile. Its sums take three quarters of the registers, and operands the rest.
pub(crate) const TILE_ROWS: usize = 6;

/// The terms between two steps of the lookahead. Fewer spread it better, but cost more branches.
pub(crate) const STEP_DEPTH: usize = 32;

/// How many rows of a panel ahead its lines are asked for: enough to hide the second-level cache.
const ROWS_AHEAD: usize = 12;

/// The same in panels, for a `b` that is not packed and is read along its rows.
const PANELS_AHEAD: usize = 2;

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
pub(super) unsafe fn multiply<I: Isa, T: Float>(
    isa: I,
    product: &Product,
    panel_stride: usize,
    next: &mut Lookahead,
) {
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
            unsafe { kernel(isa, &part, panel_stride, next) };
        }
    }
}

#[inline(always)]
fn of_height<I: Isa, T: Float, const VECTORS: usize, const PARTIAL: bool>(
    rows: usize,
) -> unsafe fn(I, &Product, usize, &mut Lookahead) {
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
    next: &mut Lookahead,
) {
    isa.run(
        #[inline(always)]
        move || {
            let Product { items, rows, cols, depth, a, b, addend, c } = *product;
            let width = VECTORS * T::Vector::<I>::LANES;
            let (panels, len) = if PARTIAL { (1, Some(cols)) } else { (cols / width, None) };
            let streams = depth <= STEP_DEPTH && b.row_stride > width;
            let ahead = if streams { PANELS_AHEAD * width } else { ROWS_AHEAD * b.row_stride };
            for item in 0..items {
                for strip in 0..rows / ROWS {
                    for panel in 0..panels {
                        let rows = |x: Matrix, row, col| {
                            Rows(x.at::<T>(item, row, 0).wrapping_add(col), x.row_stride)
                        };
                        let tile = Tile {
                            depth,
                            len,
                            ahead,
                            a: rows(a, strip * ROWS, 0),
                            a_step: a.col_stride,
                            b: rows(b, 0, panel * panel_stride),
                            addend: addend.map(|addend| rows(addend, strip * ROWS, panel * width)),
                            c: rows(c, strip * ROWS, panel * width),
                        };
                        // SAFETY: the tile lies inside the product.
                        unsafe { tile.compute::<I, ROWS, VECTORS>(isa, next) };
                    }
                }
            }
        },
    );
}

/// The address of a first row, and the stride to the next.
#[derive(Clone, Copy)]
struct Rows<T>(*mut T, usize);

impl<T> Rows<T> {
    #[inline(always)]
    fn at(self, row: usize, col: usize) -> *mut T {
        self.0.wrapping_add(row * self.1).wrapping_add(col)
    }
}

struct Tile<T> {
    depth: usize,
    /// The columns, if they are less than one vector.
    len: Option<usize>,
    /// How many elements ahead `b` is prefetched.
    ahead: usize,
    a: Rows<T>,
    /// The stride from one term of `a` to the next.
    a_step: usize,
    b: Rows<T>,
    addend: Option<Rows<T>>,
    c: Rows<T>,
}

impl<T: Float> Tile<T> {
    /// # Safety
    /// It is part of a valid product, with that many `ROWS` and `VECTORS`.
    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "plain ranges unroll, and compile soonest")]
    unsafe fn compute<I: Isa, const ROWS: usize, const VECTORS: usize>(
        &self,
        isa: I,
        next: &mut Lookahead,
    ) {
        let Self { mut depth, len, ahead, mut a, a_step, mut b, addend, c } = *self;
        let (lanes, zero) = (T::Vector::<I>::LANES, T::Vector::<I>::splat(isa, T::ZERO));
        let mut sums = [[zero; VECTORS]; ROWS];
        for i in 0..ROWS {
            self.prefetch_row::<I, VECTORS>(c.at(i, 0));
        }
        // SAFETY: every access is to an element of the tile's rows, columns and terms.
        unsafe {
            while depth > 0 {
                next.step();
                for _ in 0..depth.min(STEP_DEPTH) {
                    self.prefetch_row::<I, VECTORS>(b.at(0, ahead));
                    let mut factors = [zero; VECTORS];
                    for j in 0..VECTORS {
                        factors[j] = load::<I, T, T>(isa, b.at(0, j * lanes), len);
                    }
                    for i in 0..ROWS {
                        let scale = T::Vector::<I>::splat(isa, *a.at(i, 0));
                        for j in 0..VECTORS {
                            sums[i][j] = scale.mul_add(factors[j], sums[i][j]);
                        }
                    }
                    (a.0, b.0) = (a.at(0, a_step), b.at(1, 0));
                }
                depth = depth.saturating_sub(STEP_DEPTH);
            }
            if let Some(addend) = addend {
                for i in 0..ROWS {
                    for j in 0..VECTORS {
                        sums[i][j] =
                            sums[i][j] + load::<I, T, T>(isa, addend.at(i, j * lanes), len);
                    }
                }
            }
            for i in 0..ROWS {
                for j in 0..VECTORS {
                    store::<I, T>(sums[i][j], c.at(i, j * lanes), len);
                }
            }
        }
    }

    /// Asks for a row of the tile's width, if that is whole cache lines.
    #[inline(always)]
    fn prefetch_row<I: Isa, const VECTORS: usize>(&self, start: *const T) {
        if self.len.is_none() {
            for line in 0..size_of::<[T::Vector<I>; VECTORS]>() / ALIGN {
                prefetch::<1>(start.wrapping_byte_add(line * ALIGN).cast());
            }
        }
    }
}
