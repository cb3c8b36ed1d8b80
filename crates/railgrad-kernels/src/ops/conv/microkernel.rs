//! The micro-kernel of implicit GEMM. It keeps an MR × NR tile of C in registers, and reads A through
//! a table of offsets for M and another for K, so that no im2col matrix is ever built.
//!
//! With pixels along M and taps along K it convolves; with the two swapped it gives the gradient of
//! the weights.

use super::prefetch::Prefetch;
use crate::dispatch;
use crate::memory::ALIGN;
use crate::number::{Float, Number};
use crate::simd::access::{load, prefetch, store};
use crate::simd::prefetch::Prefetcher;
use crate::simd::{Isa, Vector, lanewise};
use std::hint::black_box;
use std::ops::Range;

/// The rows of a tile. Its sums take up to three quarters of the registers.
pub(super) const MR: usize = 6;

/// How many rows of B ahead it is prefetched into L1: enough to hide L2.
const B_AHEAD: usize = 8;

/// How far along K a tile gets between two steps of a [`Prefetch`]. Less spreads those better, but
/// costs more branches.
const PREFETCH_EVERY: usize = 32;

/// Which element of A a column multiplies its own of B by.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    /// The same as all others: columns are filters.
    Dense,
    /// Its own: columns are channels.
    Depthwise,
}

/// What the sums are added to.
#[derive(Clone, Copy)]
pub(super) enum Addend<T> {
    Nothing,
    /// One row for all.
    Bias(*const T),
    /// What C holds.
    C,
}

/// `c[c_rows[i] + j] = addend + Σₖ a[a_rows[i] + a_cols[k]] · b[k * b_stride + j]` for `j < n`. A
/// depthwise one adds `j` to the index of `a` too.
///
/// It is *valid* if all that can be read, `a` and `b` in whole vectors along `j`, and `c` can be
/// written and overlaps nothing. `a_rows` is not empty, and as long as `c_rows`.
#[derive(Clone, Copy)]
pub(super) struct Product<'a, T> {
    pub kind: Kind,
    pub a: *const T,
    pub a_rows: &'a [usize],
    pub a_cols: &'a [usize],
    pub b: *const T,
    pub b_stride: usize,
    pub n: usize,
    pub addend: Addend<T>,
    pub c: *mut T,
    pub c_rows: &'a [usize],
}

impl<T> Product<'_, T> {
    /// Spreads the `len` elements from `start` on over this product, as a kernel of that `nr` runs it.
    pub fn prefetcher(&self, nr: usize, start: *const T, len: usize) -> Prefetcher {
        let tiles = self.a_rows.len().div_ceil(MR) * self.n.div_ceil(nr);
        let steps = tiles * self.a_cols.len().div_ceil(PREFETCH_EVERY);
        Prefetcher::new(start.cast(), 1, len * size_of::<T>(), 0, steps)
    }
}

/// The micro-kernel of one instruction set, so that all above it is compiled once.
pub(super) trait Microkernel<T>: Sync {
    /// The elements in a vector.
    fn lanes(&self) -> usize;

    /// The columns of the widest tile.
    fn nr(&self) -> usize;

    /// Computes a product, and meanwhile prefetches what is `next`.
    ///
    /// # Safety
    /// The product is valid.
    unsafe fn multiply(&self, product: &Product<T>, next: &mut Prefetch);
}

/// The micro-kernel of the current level.
pub(super) fn current<T: Float>() -> &'static dyn Microkernel<T> {
    // The proof of an instruction set has no size, so nothing is allocated or leaked.
    dispatch!(isa => Box::leak(Box::new(isa)) as &dyn Microkernel<T>)
}

impl<I: Isa, T: Float> Microkernel<T> for I {
    fn lanes(&self) -> usize {
        T::Vector::<I>::LANES
    }

    fn nr(&self) -> usize {
        I::REGISTERS / 8 * T::Vector::<I>::LANES
    }

    unsafe fn multiply(&self, product: &Product<T>, next: &mut Prefetch) {
        let lanes = T::Vector::<I>::LANES;
        let widest = if product.kind == Kind::Dense { I::REGISTERS / 8 } else { 2 };
        let m = product.a_rows.len();
        let whole = product.n - product.n % (widest * lanes);
        for cols in [0..whole, whole..product.n].into_iter().filter(|cols| !cols.is_empty()) {
            let loops = match (product.kind, cols.len().div_ceil(lanes).min(widest)) {
                (Kind::Depthwise, 1) => Loops::<I, T>::of::<1, true>(),
                (Kind::Depthwise, _) => Loops::of::<2, true>(),
                (Kind::Dense, 1) => Loops::of::<1, false>(),
                (Kind::Dense, 3) if const { I::REGISTERS > 16 } => Loops::of::<3, false>(),
                (Kind::Dense, 4) if const { I::REGISTERS > 16 } => Loops::of::<4, false>(),
                (Kind::Dense, _) => Loops::of::<2, false>(),
            };
            let tall = match m % MR {
                rest if rest > loops.short_rows => m,
                rest if rest > 0 && m > MR && rest + MR <= 2 * loops.short_rows => m - rest - MR,
                rest => m - rest,
            };
            // SAFETY: the tiles end within the last vector of the product's columns.
            unsafe {
                (loops.full)(*self, product, 0..tall, cols.clone(), next);
                (loops.short)(*self, product, tall..m, cols, next);
            }
        }
    }
}

type Cover<I, T> = unsafe fn(I, &Product<T>, Range<usize>, Range<usize>, &mut Prefetch);

/// The loops over tiles of one width.
struct Loops<I, T> {
    full: Cover<I, T>,
    /// For the last rows. Its tiles have just enough sums to hide the latency of an FMA.
    short: Cover<I, T>,
    short_rows: usize,
}

impl<I: Isa, T: Float> Loops<I, T> {
    #[inline(always)]
    fn of<const VECTORS: usize, const DEPTHWISE: bool>() -> Self {
        let full = cover::<I, T, MR, VECTORS, DEPTHWISE>;
        // Only the busiest loops are worth the time that it takes to compile them twice.
        if const { DEPTHWISE || VECTORS == 1 || !I::FMA || size_of::<T>() != 4 } {
            Self { full, short: full, short_rows: 0 }
        } else if const { VECTORS == 2 } {
            Self { full, short: cover::<I, T, 4, VECTORS, DEPTHWISE>, short_rows: 4 }
        } else {
            Self { full, short: cover::<I, T, 2, VECTORS, DEPTHWISE>, short_rows: 2 }
        }
    }
}

/// Where a tile lies.
struct Tile<T, const ROWS: usize> {
    a: [*const T; ROWS],
    c: [*mut T; ROWS],
    col: usize,
    /// The columns in its last vector.
    last_len: usize,
}

/// Computes some rows and columns with tiles of one size.
///
/// # Safety
/// The product is valid and of that kind, and the columns lack less than a vector to fill the tiles.
unsafe fn cover<
    I: Isa,
    T: Float,
    const ROWS: usize,
    const VECTORS: usize,
    const DEPTHWISE: bool,
>(
    isa: I,
    product: &Product<T>,
    rows: Range<usize>,
    cols: Range<usize>,
    next: &mut Prefetch,
) {
    isa.run(
        #[inline(always)]
        move || {
            let product = *product;
            let lanes = T::Vector::<I>::LANES;
            for first in rows.clone().step_by(ROWS) {
                // A short last tile repeats its last row.
                let row = |i: usize| (first + i).min(rows.end - 1);
                let a = lanewise(product.a, |i| product.a.wrapping_add(product.a_rows[row(i)]));
                let c = lanewise(product.c, |i| product.c.wrapping_add(product.c_rows[row(i)]));
                let mut col = cols.start;
                while col < cols.end {
                    let last_len = (cols.end - col - (VECTORS - 1) * lanes).min(lanes);
                    let at = Tile { a, c, col, last_len };
                    // SAFETY: the tile lies inside the product.
                    unsafe { tile::<I, T, ROWS, VECTORS, DEPTHWISE>(isa, &product, at, next) };
                    col += VECTORS * lanes;
                }
            }
        },
    );
}

/// # Safety
/// The tile lies inside the valid product.
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "plain ranges unroll, and compile soonest")]
unsafe fn tile<I: Isa, T: Float, const ROWS: usize, const VECTORS: usize, const DEPTHWISE: bool>(
    isa: I,
    product: &Product<T>,
    Tile { a, c, col, last_len }: Tile<T, ROWS>,
    next: &mut Prefetch,
) {
    let lanes = T::Vector::<I>::LANES;
    let zero = T::Vector::<I>::splat(isa, T::ZERO);
    let len = |j: usize| (j == VECTORS - 1 && last_len < lanes).then_some(last_len);
    let lines = if DEPTHWISE { 0 } else { VECTORS * lanes * size_of::<T>() / ALIGN };
    let mut sums = [[zero; VECTORS]; ROWS];
    let mut b = product.b.wrapping_add(col);
    for i in 0..ROWS {
        for line in 0..lines {
            prefetch::<1>(c[i].wrapping_add(col).wrapping_byte_add(line * ALIGN).cast());
        }
    }
    // The loop along K needs nearly all integer registers. What it does not use is kept in memory, or
    // the compiler spills the rows of A in its place.
    let c = black_box(&c);
    // SAFETY: every access is to the tile's rows and columns.
    unsafe {
        for a_cols in product.a_cols.chunks(PREFETCH_EVERY) {
            black_box(&mut *next).step();
            for &a_col in a_cols {
                for line in 0..lines {
                    let ahead = b.wrapping_add(B_AHEAD * product.b_stride);
                    prefetch::<1>(ahead.wrapping_byte_add(line * ALIGN).cast());
                }
                let mut factors = [zero; VECTORS];
                for j in 0..VECTORS {
                    factors[j] = Vector::load(isa, b.add(j * lanes));
                }
                for i in 0..ROWS {
                    for j in 0..VECTORS {
                        let scale: T::Vector<I> = match DEPTHWISE {
                            true => Vector::load(isa, a[i].add(a_col + col + j * lanes)),
                            false => Vector::splat(isa, *a[i].add(a_col)),
                        };
                        sums[i][j] = scale.mul_add(factors[j], sums[i][j]);
                    }
                }
                b = b.wrapping_add(product.b_stride);
            }
        }
        if !matches!(product.addend, Addend::Nothing) {
            for i in 0..ROWS {
                let row = if let Addend::Bias(bias) = product.addend { bias } else { c[i] };
                for j in 0..VECTORS {
                    let from = row.wrapping_add(col + j * lanes);
                    sums[i][j] = sums[i][j] + load::<I, T, T>(isa, from, len(j));
                }
            }
        }
        for i in 0..ROWS {
            for j in 0..VECTORS {
                store::<I, T>(sums[i][j], c[i].add(col + j * lanes), len(j));
            }
        }
    }
}

/// The same sums in integers, which wrap, one at a time.
pub(super) struct Integers;

impl Microkernel<i64> for Integers {
    fn lanes(&self) -> usize {
        1
    }

    fn nr(&self) -> usize {
        ALIGN / size_of::<i64>()
    }

    unsafe fn multiply(&self, product: &Product<i64>, _: &mut Prefetch) {
        let Product { kind, a, a_cols, b, b_stride, c, .. } = *product;
        for (&a_row, &c_row) in product.a_rows.iter().zip(product.c_rows) {
            for col in 0..product.n {
                let a_row = a_row + if kind == Kind::Dense { 0 } else { col };
                // SAFETY: every access is to an element of the valid product.
                unsafe {
                    let mut sum = match product.addend {
                        Addend::Nothing => 0,
                        Addend::Bias(bias) => *bias.add(col),
                        Addend::C => *c.add(c_row + col),
                    };
                    for (k, &a_col) in a_cols.iter().enumerate() {
                        sum = sum.plus((*a.add(a_row + a_col)).times(*b.add(k * b_stride + col)));
                    }
                    c.add(c_row + col).write(sum);
                }
            }
        }
    }
}
