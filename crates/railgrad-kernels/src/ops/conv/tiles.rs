//! The one inner loop of all convolutions: a matrix product whose left factor is read by tables.
//!
//! With pixels as rows and taps as terms it convolves; with the two swapped it gives the gradient
//! of the weights.

use crate::dispatch;
use crate::gemm::lookahead::prefetch;
use crate::memory::ALIGN;
use crate::number::{Float, Number};
use crate::simd::{Isa, Vector};

/// The rows of a tile. Its sums take up to three quarters of the registers.
pub(super) const TILE_ROWS: usize = 6;

/// How many terms ahead `b` is asked for: enough to hide the second-level cache.
const TERMS_AHEAD: usize = 8;

/// What the sums are added to.
#[derive(Clone, Copy)]
pub(super) enum Addend<T> {
    Nothing,
    /// One row for all.
    Bias(*const T),
    /// What `c` holds.
    Earlier,
}

/// `c[c_rows[i] + j] = addend + Σₖ a[rows[i] + terms[k]] · b[k * b_stride + j]`, for `j < cols`.
///
/// It is *valid* if all that can be read, `a` and `b` in whole vectors along `j`, and `c` can be written and
/// overlaps nothing. `rows` is not empty, and as long as `c_rows`.
#[derive(Clone, Copy)]
pub(super) struct Block<'a, T> {
    pub a: *const T,
    pub rows: &'a [usize],
    pub terms: &'a [usize],
    /// Whether each column has its own element of `a`, at `j` further on.
    pub depthwise: bool,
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

    /// # Safety
    /// The block is valid.
    unsafe fn multiply(&self, block: &Block<T>);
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

    unsafe fn multiply(&self, block: &Block<T>) {
        let lanes = T::Vector::<I>::LANES;
        let widest = if block.depthwise { 2 } else { I::REGISTERS / 8 };
        let whole = block.cols - block.cols % (widest * lanes);
        for cols in [0..whole, whole..block.cols].into_iter().filter(|cols| !cols.is_empty()) {
            let cover = match (block.depthwise, cols.len().div_ceil(lanes).min(widest)) {
                (true, 1) => cover::<I, T, 1, true>,
                (true, _) => cover::<I, T, 2, true>,
                (false, 1) => cover::<I, T, 1, false>,
                (false, 3) if const { I::REGISTERS > 16 } => cover::<I, T, 3, false>,
                (false, 4) if const { I::REGISTERS > 16 } => cover::<I, T, 4, false>,
                (false, _) => cover::<I, T, 2, false>,
            };
            // SAFETY: the tiles end within the last vector of the block's columns.
            unsafe { cover(*self, block, cols.start, cols.end) };
        }
    }
}

/// Computes the columns `start..end` with tiles of one width.
///
/// # Safety
/// The block is valid, and those columns lack less than a vector to fill the tiles.
unsafe fn cover<I: Isa, T: Float, const VECTORS: usize, const DEPTHWISE: bool>(
    isa: I,
    block: &Block<T>,
    start: usize,
    end: usize,
) {
    isa.run(
        #[inline(always)]
        move || {
            let (block, lanes) = (*block, T::Vector::<I>::LANES);
            for first in (0..block.rows.len()).step_by(TILE_ROWS) {
                // A short last strip repeats its last row.
                let row = |i: usize| (first + i).min(block.rows.len() - 1);
                let a = std::array::from_fn(|i| block.a.wrapping_add(block.rows[row(i)]));
                let c = std::array::from_fn(|i| block.c.wrapping_add(block.c_rows[row(i)]));
                let mut col = start;
                while col < end {
                    let last_len = (end - col - (VECTORS - 1) * lanes).min(lanes);
                    // SAFETY: the tile lies inside the block.
                    unsafe { tile::<I, T, VECTORS, DEPTHWISE>(isa, &block, a, c, col, last_len) };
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
unsafe fn tile<I: Isa, T: Float, const VECTORS: usize, const DEPTHWISE: bool>(
    isa: I,
    block: &Block<T>,
    a: [*const T; TILE_ROWS],
    c: [*mut T; TILE_ROWS],
    col: usize,
    last_len: usize,
) {
    let (lanes, zero) = (T::Vector::<I>::LANES, T::Vector::<I>::splat(isa, T::ZERO));
    let is_cut = |j: usize| j == VECTORS - 1 && last_len < lanes;
    let lines = VECTORS * lanes * size_of::<T>() / ALIGN;
    let (mut sums, mut b) = ([[zero; VECTORS]; TILE_ROWS], block.b.wrapping_add(col));
    for i in 0..TILE_ROWS {
        for line in 0..lines {
            prefetch::<1>(c[i].wrapping_add(col).wrapping_byte_add(line * ALIGN).cast());
        }
    }
    // SAFETY: every access is to the tile's rows, columns and terms.
    unsafe {
        for &term in block.terms {
            for line in 0..if DEPTHWISE { 0 } else { lines } {
                let ahead = b.wrapping_add(TERMS_AHEAD * block.b_stride);
                prefetch::<1>(ahead.wrapping_byte_add(line * ALIGN).cast());
            }
            let mut factors = [zero; VECTORS];
            for j in 0..VECTORS {
                factors[j] = Vector::load(isa, b.add(j * lanes));
            }
            for i in 0..TILE_ROWS {
                for j in 0..VECTORS {
                    let scale: T::Vector<I> = match DEPTHWISE {
                        true => Vector::load(isa, a[i].add(term + col + j * lanes)),
                        false => Vector::splat(isa, *a[i].add(term)),
                    };
                    sums[i][j] = scale.mul_add(factors[j], sums[i][j]);
                }
            }
            b = b.wrapping_add(block.b_stride);
        }
        if !matches!(block.addend, Addend::Nothing) {
            for i in 0..TILE_ROWS {
                let row = if let Addend::Bias(bias) = block.addend { bias } else { c[i] };
                for j in 0..VECTORS {
                    let from = row.add(col + j * lanes);
                    sums[i][j] = sums[i][j]
                        + match is_cut(j) {
                            true => Vector::load_first(isa, from, last_len),
                            false => Vector::load(isa, from),
                        };
                }
            }
        }
        for i in 0..TILE_ROWS {
            for j in 0..VECTORS {
                match is_cut(j) {
                    true => sums[i][j].store_first(c[i].add(col + j * lanes), last_len),
                    false => sums[i][j].store(c[i].add(col + j * lanes)),
                }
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

    unsafe fn multiply(&self, block: &Block<i64>) {
        let Block { a, terms, depthwise, b, b_stride, c, .. } = *block;
        for (&row, &c_row) in block.rows.iter().zip(block.c_rows) {
            for col in 0..block.cols {
                // SAFETY: every access is to an element of the valid block.
                unsafe {
                    let mut sum = match block.addend {
                        Addend::Nothing => 0,
                        Addend::Bias(bias) => *bias.add(col),
                        Addend::Earlier => *c.add(c_row + col),
                    };
                    let a = a.wrapping_add(row + if depthwise { col } else { 0 });
                    for (k, &term) in terms.iter().enumerate() {
                        sum = sum.plus((*a.add(term)).times(*b.add(k * b_stride + col)));
                    }
                    c.add(c_row + col).write(sum);
                }
            }
        }
    }
}
