//! The micro-kernel: a tile of `c` stays in registers while outer products are added to it.
//!
//! Elements of `a` are broadcast one by one, so `a` may have any strides and is seldom packed.

use super::kernels::multiply_add;
use super::product::{Matrix, Product};
use crate::dtype::DType;
use crate::element::Element;
use crate::memory::ALIGN;
use crate::number::Float;
use crate::simd::access::{load, prefetch, store};
use crate::simd::prefetch::Prefetcher;
use crate::simd::{Isa, Vector, opaque};
use std::ops::Range;

/// The rows of a full tile. Its sums take three quarters of the registers, and operands the rest.
pub(crate) const TILE_ROWS: usize = 6;

/// The vectors of a full panel between two steps of the lookahead. Fewer spread it better, but cost
/// more branches. With more, the CPU mispredicts the end of their loop.
pub(super) const STEP_VECTORS: usize = 128;

/// The most terms in a block of a `b` that is read along its rows.
const SHALLOW: usize = 32;

/// How many rows of a panel ahead its lines are asked for: enough to hide the second-level cache.
const ROWS_AHEAD: usize = 8;

/// The same in panels, for a `b` that is not packed and is read along its rows.
const PANELS_AHEAD: usize = 2;

/// The vectors in a row of a full tile.
const fn tile_vectors<I: Isa>() -> usize {
    I::REGISTERS / 8
}

pub(super) const fn panel_cols<I: Isa, T: Float>() -> usize {
    tile_vectors::<I>() * T::Vector::<I>::LANES
}

/// Only the busiest kernels are worth the time that it takes to compile a tile for every number of
/// rows that can be left over. The others take those rows in pairs.
const fn has_every_height<I: Isa, T: Float, S: Element>() -> bool {
    I::FMA && matches!((T::DTYPE, S::DTYPE), (DType::F32, DType::F32))
}

/// Covers the product with full tiles, and its edges with smaller ones.
///
/// # Safety
/// As for [`Kernels::tiles`](super::kernels::Kernels::tiles), and `b` holds `S`.
pub(super) unsafe fn multiply<I: Isa, T: Float, S: Element>(
    isa: I,
    product: &Product,
    panel_stride: usize,
    next: &mut Prefetcher,
) {
    let Product { items, rows, cols, .. } = *product;
    let (lanes, width) = (T::Vector::<I>::LANES, panel_cols::<I, T>());
    let row_cuts = row_cuts::<I, T, S>(rows);
    let col_cuts = [0, cols - cols % width, cols];
    for cols in col_cuts.array_windows().filter(|[start, end]| start < end) {
        for (rows, height) in row_cuts.iter().filter(|(rows, _)| !rows.is_empty()).cloned() {
            let mut part = product.block(0..items, rows, cols[0]..cols[1]);
            part.b = product.b.shifted(cols[0] / width * panel_stride);
            let is_exact = part.cols.is_multiple_of(lanes);
            let kernel = match (part.cols.div_ceil(lanes), is_exact) {
                (1, _) => of_height::<I, T, S, 1, true>(height),
                (3, _) if const { tile_vectors::<I>() > 2 } => {
                    of_height::<I, T, S, 3, true>(height)
                }
                (4.., true) if const { tile_vectors::<I>() > 2 } => {
                    of_height::<I, T, S, 4, false>(height)
                }
                (4.., false) if const { tile_vectors::<I>() > 2 } => {
                    of_height::<I, T, S, 4, true>(height)
                }
                (_, true) if const { tile_vectors::<I>() == 2 } => {
                    of_height::<I, T, S, 2, false>(height)
                }
                _ if const { T::Vector::<I>::LANES > 1 } => of_height::<I, T, S, 2, true>(height),
                _ => unreachable!("single lanes are always full"),
            };
            // SAFETY: a part of a valid product, which the kernel's tiles cover exactly.
            unsafe { kernel(isa, &part, panel_stride, next) };
        }
    }
}

/// The rows that get tiles of one height, and that height.
#[inline(always)]
fn row_cuts<I: Isa, T: Float, S: Element>(rows: usize) -> [(Range<usize>, usize); 3] {
    let (full, rest) = (rows - rows % TILE_ROWS, rows % TILE_ROWS);
    let (full, height, last) = match has_every_height::<I, T, S>() {
        false => (full, 2, rest % 2),
        // One or two narrow rows would wait for their own sums. With a full tile they make 4 + 3 or 4 + 4.
        true if tile_vectors::<I>() == 2 && full > 0 && matches!(rest, 1 | 2) => {
            (full - TILE_ROWS, 4, (TILE_ROWS + rest) % 4)
        }
        true => (full, rest, 0),
    };
    [(0..full, TILE_ROWS), (full..rows - last, height), (rows - last..rows, last)]
}

#[inline(always)]
fn of_height<I: Isa, T: Float, S: Element, const VECTORS: usize, const MASKED: bool>(
    rows: usize,
) -> unsafe fn(I, &Product, usize, &mut Prefetcher) {
    // Halves are read in place for a few rows only, and those go one by one.
    if const { size_of::<S>() < size_of::<T>() } {
        cover::<I, T, S, 1, VECTORS, MASKED>
    } else if const { !has_every_height::<I, T, S>() } {
        match rows {
            1 => cover::<I, T, S, 1, VECTORS, MASKED>,
            ..TILE_ROWS => cover::<I, T, S, 2, VECTORS, MASKED>,
            _ => cover::<I, T, S, TILE_ROWS, VECTORS, MASKED>,
        }
    } else {
        match rows {
            1 => cover::<I, T, S, 1, VECTORS, MASKED>,
            2 => cover::<I, T, S, 2, VECTORS, MASKED>,
            3 => cover::<I, T, S, 3, VECTORS, MASKED>,
            4 => cover::<I, T, S, 4, VECTORS, MASKED>,
            5 => cover::<I, T, S, 5, VECTORS, MASKED>,
            _ => cover::<I, T, S, TILE_ROWS, VECTORS, MASKED>,
        }
    }
}

/// Computes a product with tiles of one size, strip by strip so that the rows of `a` stay near.
///
/// # Safety
/// As for [`multiply`], and the tiles fit exactly. If `MASKED`, there is one across, whose last
/// vector need not be full.
unsafe fn cover<
    I: Isa,
    T: Float,
    S: Element,
    const ROWS: usize,
    const VECTORS: usize,
    const MASKED: bool,
>(
    isa: I,
    product: &Product,
    panel_stride: usize,
    next: &mut Prefetcher,
) {
    isa.run(
        #[inline(always)]
        move || {
            let Product { items, rows, cols, depth, a, b, addend, c } = *product;
            let width = VECTORS * T::Vector::<I>::LANES;
            let last = cols + T::Vector::<I>::LANES - width;
            let (panels, last_len) = if MASKED { (1, Some(last)) } else { (cols / width, None) };
            let streams = depth <= SHALLOW && b.row_stride > width;
            let ahead = if streams { PANELS_AHEAD * width } else { ROWS_AHEAD * b.row_stride };
            for item in 0..items {
                for strip in 0..rows / ROWS {
                    for panel in 0..panels {
                        let (row, col) = (strip * ROWS, panel * width);
                        let tile = Tile::<T, S> {
                            depth,
                            last_len,
                            ahead,
                            a: Rows::of(a, item, row, 0),
                            a_step: a.col_stride,
                            b: Rows::of(b, item, 0, panel * panel_stride),
                            addend: addend.map(|addend| Rows::of(addend, item, row, col)),
                            c: Rows::of(c, item, row, col),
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
    /// Those that start `offset` elements into a row of a matrix.
    #[inline(always)]
    fn of(matrix: Matrix, item: usize, row: usize, offset: usize) -> Self {
        Self(matrix.at::<T>(item, row, 0).wrapping_add(offset), matrix.row_stride)
    }

    #[inline(always)]
    fn at(self, row: usize, col: usize) -> *mut T {
        self.0.wrapping_add(row * self.1).wrapping_add(col)
    }
}

struct Tile<T, S> {
    depth: usize,
    /// The columns in the last vector of a row, if it is masked.
    last_len: Option<usize>,
    /// How many elements ahead `b` is prefetched.
    ahead: usize,
    a: Rows<T>,
    /// The stride from one term of `a` to the next.
    a_step: usize,
    b: Rows<S>,
    addend: Option<Rows<T>>,
    c: Rows<T>,
}

impl<T: Float, S: Element> Tile<T, S> {
    /// # Safety
    /// It is part of a valid product, with that many `ROWS` and `VECTORS`.
    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "plain ranges unroll, and compile soonest")]
    unsafe fn compute<I: Isa, const ROWS: usize, const VECTORS: usize>(
        &self,
        isa: I,
        next: &mut Prefetcher,
    ) {
        let Self { mut depth, last_len, ahead, a, a_step, mut b, addend, c } = *self;
        let (lanes, zero) = (T::Vector::<I>::LANES, T::Vector::<I>::splat(isa, T::ZERO));
        let step = STEP_VECTORS / tile_vectors::<I>();
        let mut lens = [None; VECTORS];
        lens[VECTORS - 1] = last_len;
        let (mut sums, mut a_col) = ([[zero; VECTORS]; ROWS], 0);
        for i in 0..ROWS {
            self.prefetch_row::<I, _, VECTORS>(c.at(i, 0));
        }
        // SAFETY: every access is to an element of the tile's rows, columns and terms.
        unsafe {
            while depth > 0 {
                next.step();
                for _ in 0..depth.min(step) {
                    self.prefetch_row::<I, _, VECTORS>(b.at(0, ahead));
                    let mut factors = [zero; VECTORS];
                    for j in 0..VECTORS {
                        factors[j] = load::<I, T, S>(isa, b.at(0, j * lanes), lens[j]);
                    }
                    for i in 0..ROWS {
                        let scale = T::Vector::<I>::splat(isa, *a.at(i, a_col));
                        for j in 0..VECTORS {
                            sums[i][j] = multiply_add::<I, T, S>(scale, factors[j], sums[i][j]);
                        }
                    }
                    // Or each row would get an address of its own, and an addition for every term.
                    (a_col, b.0) = (opaque(a_col + a_step), b.at(1, 0));
                }
                depth = depth.saturating_sub(step);
            }
            if let Some(addend) = addend {
                for i in 0..ROWS {
                    for j in 0..VECTORS {
                        sums[i][j] =
                            sums[i][j] + load::<I, T, T>(isa, addend.at(i, j * lanes), lens[j]);
                    }
                }
            }
            for i in 0..ROWS {
                for j in 0..VECTORS {
                    store::<I, T>(sums[i][j], c.at(i, j * lanes), lens[j]);
                }
            }
        }
    }

    /// Asks for a row of the tile's width. Single vectors are left to the CPU.
    #[inline(always)]
    fn prefetch_row<I: Isa, E, const VECTORS: usize>(&self, start: *mut E) {
        if VECTORS > 1 {
            for line in 0..VECTORS * T::Vector::<I>::LANES * size_of::<E>() / ALIGN {
                prefetch::<1>(start.wrapping_byte_add(line * ALIGN).cast());
            }
        }
    }
}
