//! The inner loop of channels-last convolutions: a matrix product whose left factor is read by tables.
//!
//! With pixels as rows and taps as terms it convolves; with the two swapped it gives the gradient
//! of the weights.

use super::upcoming::Upcoming;
use crate::dispatch;
use crate::memory::ALIGN;
use crate::number::{Float, Number};
use crate::simd::access::{load, prefetch, store};
use crate::simd::{Isa, Vector, lanewise};
use std::ops::Range;

/// The rows of a tile. Its sums take up to three quarters of the registers.
pub(super) const TILE_ROWS: usize = 6;

/// The rows of the tiles that finish a block, where they waste less than a full one.
const SHORT_ROWS: usize = 2;

/// How many terms ahead `b` is asked for: enough to hide the second-level cache.
const TERMS_AHEAD: usize = 8;

/// The terms between two steps of fetching what is upcoming. Fewer spread it better, but cost more
/// branches.
const STEP_DEPTH: usize = 32;

/// Which element of `a` a column `j` multiplies its own of `b` by.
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
    /// What `c` holds.
    Earlier,
}

/// `c[c_rows[i] + j] = addend + Σₖ a[rows[i] + terms[k]] · b[k * b_stride]` for `j < cols`, with `j`
/// added to the indices as its `kind` says.
///
/// It is *valid* if all that can be read, `a` and `b` in whole vectors along `j`, and `c` can be written and
/// overlaps nothing. `rows` is not empty, and as long as `c_rows`.
#[derive(Clone, Copy)]
pub(super) struct Block<'a, T> {
    pub a: *const T,
    pub rows: &'a [usize],
    pub terms: &'a [usize],
    pub kind: Kind,
    pub b: *const T,
    pub b_stride: usize,
    pub cols: usize,
    pub addend: Addend<T>,
    pub c: *mut T,
    pub c_rows: &'a [usize],
}

/// The inner loop of one instruction set, so that all above it is compiled once.
pub(super) trait Tiles<T>: Sync {
    /// The elements in a vector.
    fn lanes(&self) -> usize;

    /// The columns of the widest tile.
    fn width(&self) -> usize;

    /// Computes a block, and meanwhile fetches what is `next`.
    ///
    /// # Safety
    /// The block is valid.
    unsafe fn multiply(&self, block: &Block<T>, next: &mut Upcoming);
}

/// The inner loop of the current level.
pub(super) fn current<T: Float>() -> &'static dyn Tiles<T> {
    // The proof of an instruction set has no size, so nothing is allocated or leaked.
    dispatch!(isa => Box::leak(Box::new(isa)) as &dyn Tiles<T>)
}

impl<I: Isa, T: Float> Tiles<T> for I {
    fn lanes(&self) -> usize {
        T::Vector::<I>::LANES
    }

    fn width(&self) -> usize {
        I::REGISTERS / 8 * T::Vector::<I>::LANES
    }

    unsafe fn multiply(&self, block: &Block<T>, next: &mut Upcoming) {
        let lanes = T::Vector::<I>::LANES;
        let widest = if block.kind == Kind::Dense { I::REGISTERS / 8 } else { 2 };
        let whole = block.cols - block.cols % (widest * lanes);
        for cols in [0..whole, whole..block.cols].into_iter().filter(|cols| !cols.is_empty()) {
            let covers = match (block.kind, cols.len().div_ceil(lanes).min(widest)) {
                (Kind::Depthwise, 1) => covers::<I, T, 1, true>(),
                (Kind::Depthwise, _) => covers::<I, T, 2, true>(),
                (Kind::Dense, 1) => covers::<I, T, 1, false>(),
                (Kind::Dense, 3) if const { I::REGISTERS > 16 } => covers::<I, T, 3, false>(),
                (Kind::Dense, 4) if const { I::REGISTERS > 16 } => covers::<I, T, 4, false>(),
                (Kind::Dense, _) => covers::<I, T, 2, false>(),
            };
            let (rows, rest) = (block.rows.len(), block.rows.len() % TILE_ROWS);
            let tall = if rest > SHORT_ROWS { rows } else { rows - rest };
            for (cover, rows) in covers.into_iter().zip([0..tall, tall..rows]) {
                // SAFETY: the tiles end within the last vector of the block's columns.
                unsafe { cover(*self, block, [rows, cols.clone()], next) };
            }
        }
    }
}

type Cover<I, T> = unsafe fn(I, &Block<T>, [Range<usize>; 2], &mut Upcoming);

/// The loops with full and with short tiles. The flag says whether each column has its own element
/// of `a`.
#[inline(always)]
fn covers<I: Isa, T: Float, const VECTORS: usize, const OWN_A: bool>() -> [Cover<I, T>; 2] {
    let full = cover::<I, T, TILE_ROWS, VECTORS, OWN_A>;
    // Only the busiest loops are worth the time that it takes to compile them twice.
    [
        full,
        if const { !OWN_A && VECTORS > 1 && I::FMA && size_of::<T>() == 4 } {
            cover::<I, T, SHORT_ROWS, VECTORS, OWN_A>
        } else {
            full
        },
    ]
}

/// Computes some rows and columns with tiles of one size.
///
/// # Safety
/// The block is valid and of the flag's kind, and the columns lack less than a vector to fill the tiles.
unsafe fn cover<I: Isa, T: Float, const ROWS: usize, const VECTORS: usize, const OWN_A: bool>(
    isa: I,
    block: &Block<T>,
    [rows, cols]: [Range<usize>; 2],
    next: &mut Upcoming,
) {
    isa.run(
        #[inline(always)]
        move || {
            let (block, lanes) = (*block, T::Vector::<I>::LANES);
            for first in rows.clone().step_by(ROWS) {
                // A short last strip repeats its last row.
                let row = |i: usize| (first + i).min(rows.end - 1);
                let a = lanewise(block.a, |i| block.a.wrapping_add(block.rows[row(i)]));
                let c = lanewise(block.c, |i| block.c.wrapping_add(block.c_rows[row(i)]));
                let mut col = cols.start;
                while col < cols.end {
                    let last_len = (cols.end - col - (VECTORS - 1) * lanes).min(lanes);
                    // SAFETY: the tile lies inside the block.
                    unsafe {
                        tile::<I, T, ROWS, VECTORS, OWN_A>(
                            isa,
                            &block,
                            (a, c),
                            (col, last_len),
                            next,
                        )
                    };
                    col += VECTORS * lanes;
                }
            }
        },
    );
}

/// # Safety
/// `a` and `c` are rows of the valid block, whose columns from `col` on fill `VECTORS`, the last
/// with `last_len` lanes.
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "plain ranges unroll, and compile soonest")]
unsafe fn tile<I: Isa, T: Float, const ROWS: usize, const VECTORS: usize, const OWN_A: bool>(
    isa: I,
    block: &Block<T>,
    (a, c): ([*const T; ROWS], [*mut T; ROWS]),
    (col, last_len): (usize, usize),
    next: &mut Upcoming,
) {
    let (lanes, zero) = (T::Vector::<I>::LANES, T::Vector::<I>::splat(isa, T::ZERO));
    let is_cut = |j: usize| j == VECTORS - 1 && last_len < lanes;
    let lines = VECTORS * lanes * size_of::<T>() / ALIGN;
    let (mut sums, mut b) = ([[zero; VECTORS]; ROWS], block.b.wrapping_add(col));
    for i in 0..ROWS {
        for line in 0..if OWN_A { 0 } else { lines } {
            prefetch::<1>(c[i].wrapping_add(col).wrapping_byte_add(line * ALIGN).cast());
        }
    }
    // SAFETY: every access is to the tile's rows, columns and terms.
    unsafe {
        for terms in block.terms.chunks(STEP_DEPTH) {
            next.step();
            for &term in terms {
                for line in 0..if OWN_A { 0 } else { lines } {
                    let ahead = b.wrapping_add(TERMS_AHEAD * block.b_stride);
                    prefetch::<1>(ahead.wrapping_byte_add(line * ALIGN).cast());
                }
                let mut factors = [zero; VECTORS];
                for j in 0..VECTORS {
                    factors[j] = Vector::load(isa, b.add(j * lanes));
                }
                for i in 0..ROWS {
                    for j in 0..VECTORS {
                        let scale: T::Vector<I> = match OWN_A {
                            true => Vector::load(isa, a[i].add(term + col + j * lanes)),
                            false => Vector::splat(isa, *a[i].add(term)),
                        };
                        sums[i][j] = scale.mul_add(factors[j], sums[i][j]);
                    }
                }
                b = b.wrapping_add(block.b_stride);
            }
        }
        if !matches!(block.addend, Addend::Nothing) {
            for i in 0..ROWS {
                let row = if let Addend::Bias(bias) = block.addend { bias } else { c[i] };
                for j in 0..VECTORS {
                    let from = row.wrapping_add(col + j * lanes);
                    sums[i][j] =
                        sums[i][j] + load::<I, T, T>(isa, from, is_cut(j).then_some(last_len));
                }
            }
        }
        for i in 0..ROWS {
            for j in 0..VECTORS {
                store::<I, T>(sums[i][j], c[i].add(col + j * lanes), is_cut(j).then_some(last_len));
            }
        }
    }
}

/// The same sums in integers, which wrap, one at a time.
pub(super) struct Integers;

impl Tiles<i64> for Integers {
    fn lanes(&self) -> usize {
        1
    }

    fn width(&self) -> usize {
        ALIGN / size_of::<i64>()
    }

    unsafe fn multiply(&self, block: &Block<i64>, _: &mut Upcoming) {
        let Block { a, terms, kind, b, b_stride, c, .. } = *block;
        for (&row, &c_row) in block.rows.iter().zip(block.c_rows) {
            for col in 0..block.cols {
                let in_a = if kind == Kind::Dense { 0 } else { col };
                // SAFETY: every access is to an element of the valid block.
                unsafe {
                    let mut sum = match block.addend {
                        Addend::Nothing => 0,
                        Addend::Bias(bias) => *bias.add(col),
                        Addend::Earlier => *c.add(c_row + col),
                    };

                    for (k, &term) in terms.iter().enumerate() {
                        sum =
                            sum.plus((*a.add(row + in_a + term)).times(*b.add(k * b_stride + col)));
                    }
                    c.add(c_row + col).write(sum);
                }
            }
        }
    }
}
