//! The micro-kernel: an MR × NR tile of C stays in registers while outer products are added to it.
//!
//! Elements of A are broadcast one by one, so A may have any strides and is seldom packed.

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
pub(crate) const MR: usize = 6;

/// The most products that a tile adds up in one go. More mean fewer passes over C, but narrower
/// blocks and more rounding error.
pub(super) const MAX_KC: usize = 512;

/// The vectors of a full panel between two steps of the prefetcher. Fewer spread it better, but cost
/// more branches. With more, the CPU mispredicts the end of their loop.
pub(super) const VECTORS_PER_PREFETCH: usize = 128;

/// The most K in a block of a B that is read along its rows.
const SHALLOW_K: usize = 32;

/// How many rows ahead a panel is prefetched into L1: enough to hide the latency of L2.
const PREFETCH_ROWS: usize = 8;

/// The same in panels, for a B that is not packed and is read along its rows.
const PREFETCH_PANELS: usize = 2;

/// The vectors in a row of a full tile.
pub(super) const fn tile_vectors<I: Isa>() -> usize {
    I::REGISTERS / 8
}

/// The columns of a full tile, and of a panel.
pub(super) const fn nr<I: Isa, T: Float>() -> usize {
    tile_vectors::<I>() * T::Vector::<I>::LANES
}

/// `a * b + sums`, where B was loaded from `S`s. If that is `u32`, both hold pairs of `bf16`.
///
/// # Safety
/// For pairs, as for [`Vector::mul_add_pairs`].
#[inline(always)]
pub(super) unsafe fn multiply_add<I: Isa, T: Float, S: Element>(
    a: T::Vector<I>,
    b: T::Vector<I>,
    sums: T::Vector<I>,
) -> T::Vector<I> {
    if const { matches!(S::DTYPE, DType::U32) } {
        // SAFETY: the caller's promise.
        unsafe { a.mul_add_pairs(b, sums) }
    } else {
        a.mul_add(b, sums)
    }
}

/// Only the busiest kernels are worth the time that it takes to compile a tile for every number of
/// rows that can be left over. The others take those rows in pairs.
const fn has_every_height<I: Isa, T: Float, S: Element>() -> bool {
    I::FMA && matches!((T::DTYPE, S::DTYPE), (DType::F32, DType::F32))
}

/// Covers the product with full tiles, and its edges with smaller ones.
///
/// # Safety
/// As for [`Kernels::gemm`](super::kernels::Kernels::gemm), and B holds `S`.
pub(super) unsafe fn multiply<I: Isa, T: Float, S: Element>(
    isa: I,
    product: &Product,
    prefetcher: &mut Prefetcher,
) {
    let Product { batch, m, n, .. } = *product;
    let lanes = T::Vector::<I>::LANES;
    let strips = strips::<I, T, S>(m);
    let full = n - n % nr::<I, T>();
    for cols in [0..full, full..n].into_iter().filter(|cols| !cols.is_empty()) {
        for Strips { rows, height } in strips.iter().filter(|of| !of.rows.is_empty()).cloned() {
            let part = product.block(0..batch, rows, cols.clone());
            let is_exact = part.n.is_multiple_of(lanes);
            let kernel = match (part.n.div_ceil(lanes), is_exact) {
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
            unsafe { kernel(isa, &part, prefetcher) };
        }
    }
}

/// Rows that get tiles of one height.
#[derive(Clone)]
struct Strips {
    rows: Range<usize>,
    height: usize,
}

/// The rows for full tiles, for lower ones, and for a last one that is lower still.
#[inline(always)]
fn strips<I: Isa, T: Float, S: Element>(m: usize) -> [Strips; 3] {
    let rest = m % MR;
    let cut = |full: usize, height: usize, last: usize| {
        [
            Strips { rows: 0..full, height: MR },
            Strips { rows: full..m - last, height },
            Strips { rows: m - last..m, height: last },
        ]
    };
    match has_every_height::<I, T, S>() {
        false => cut(m - rest, 2, rest % 2),
        // One or two narrow rows would wait for their own sums. With a full tile they make 4 + 3 or 4 + 4.
        true if tile_vectors::<I>() == 2 && m > MR && matches!(rest, 1 | 2) => {
            cut(m - rest - MR, 4, (MR + rest) % 4)
        }
        true => cut(m - rest, rest, 0),
    }
}

#[inline(always)]
fn of_height<I: Isa, T: Float, S: Element, const VECTORS: usize, const MASKED: bool>(
    rows: usize,
) -> unsafe fn(I, &Product, &mut Prefetcher) {
    // Halves are read in place for a few rows only, and those go one by one.
    if const { size_of::<S>() < size_of::<T>() } {
        cover::<I, T, S, 1, VECTORS, MASKED>
    } else if const { !has_every_height::<I, T, S>() } {
        match rows {
            1 => cover::<I, T, S, 1, VECTORS, MASKED>,
            ..MR => cover::<I, T, S, 2, VECTORS, MASKED>,
            _ => cover::<I, T, S, MR, VECTORS, MASKED>,
        }
    } else {
        match rows {
            1 => cover::<I, T, S, 1, VECTORS, MASKED>,
            2 => cover::<I, T, S, 2, VECTORS, MASKED>,
            3 => cover::<I, T, S, 3, VECTORS, MASKED>,
            4 => cover::<I, T, S, 4, VECTORS, MASKED>,
            5 => cover::<I, T, S, 5, VECTORS, MASKED>,
            _ => cover::<I, T, S, MR, VECTORS, MASKED>,
        }
    }
}

/// Computes a product with tiles of one size, strip by strip so that the rows of A stay in L1.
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
    prefetcher: &mut Prefetcher,
) {
    isa.run(
        #[inline(always)]
        move || {
            let Product { batch, m, n, k, a, b, addend, c, .. } = *product;
            let width = VECTORS * T::Vector::<I>::LANES;
            let panels = if MASKED { 1 } else { n / width };
            let last_len = MASKED.then_some(n + T::Vector::<I>::LANES - width);
            let streams = k <= SHALLOW_K && b.row_stride > width;
            let ahead =
                if streams { PREFETCH_PANELS * width } else { PREFETCH_ROWS * b.row_stride };
            for nth in 0..batch {
                for strip in 0..m / ROWS {
                    for panel in 0..panels {
                        let row = strip * ROWS;
                        let col = panel * width;
                        let tile = Tile::<T, S> {
                            k,
                            last_len,
                            ahead,
                            a: Rows::of(a, nth, row, 0),
                            a_step: a.col_stride,
                            b: Rows::of(b, nth, 0, col * b.col_stride),
                            addend: addend.map(|addend| Rows::of(addend, nth, row, col)),
                            c: Rows::of(c, nth, row, col),
                        };
                        // SAFETY: the tile lies inside the product.
                        unsafe { tile.compute::<I, ROWS, VECTORS>(isa, prefetcher) };
                    }
                }
            }
        },
    );
}

/// The address of a first row, and the stride to the next.
#[derive(Clone, Copy)]
struct Rows<T> {
    start: *mut T,
    stride: usize,
}

impl<T> Rows<T> {
    /// Those that start `offset` elements into a row of a matrix.
    #[inline(always)]
    fn of(matrix: Matrix, nth: usize, row: usize, offset: usize) -> Self {
        Self { start: matrix.at::<T>(nth, row, 0).wrapping_add(offset), stride: matrix.row_stride }
    }

    #[inline(always)]
    fn at(self, row: usize, col: usize) -> *mut T {
        self.start.wrapping_add(row * self.stride).wrapping_add(col)
    }
}

struct Tile<T, S> {
    k: usize,
    /// The columns in the last vector of a row, if it is masked.
    last_len: Option<usize>,
    /// How many elements ahead B is prefetched.
    ahead: usize,
    a: Rows<T>,
    /// The stride of A along K.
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
        prefetcher: &mut Prefetcher,
    ) {
        let Self { mut k, last_len, ahead, a, a_step, mut b, addend, c } = *self;
        let lanes = T::Vector::<I>::LANES;
        let zero = T::Vector::<I>::splat(isa, T::ZERO);
        let step = VECTORS_PER_PREFETCH / tile_vectors::<I>();
        let mut lens = [None; VECTORS];
        lens[VECTORS - 1] = last_len;
        let mut sums = [[zero; VECTORS]; ROWS];
        let mut a_col = 0;
        for i in 0..ROWS {
            self.prefetch_row::<I, _, VECTORS>(c.at(i, 0));
        }
        // SAFETY: every access is to an element of the tile's rows, columns and K.
        unsafe {
            while k > 0 {
                prefetcher.step();
                for _ in 0..k.min(step) {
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
                    // Or each row would get an address of its own, and an addition for every step of K.
                    a_col = opaque(a_col + a_step);
                    b.start = b.at(1, 0);
                }
                k = k.saturating_sub(step);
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

    /// Prefetches a row of the tile's width. Single vectors are left to the CPU.
    #[inline(always)]
    fn prefetch_row<I: Isa, E, const VECTORS: usize>(&self, start: *mut E) {
        if VECTORS > 1 {
            for line in 0..VECTORS * T::Vector::<I>::LANES * size_of::<E>() / ALIGN {
                prefetch::<1>(start.wrapping_byte_add(line * ALIGN).cast());
            }
        }
    }
}
