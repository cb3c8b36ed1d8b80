//! GEMV by dot products: a few rows times a column-major B, which is read once and in place.
//!
//! Its speed is that of memory, which serves a few long streams twice as fast as many short ones. So
//! the columns that are read side by side lie far apart, and each is followed by its neighbour.

use super::microkernel::multiply_add;
use super::product::Product;
use crate::cpu::tuning;
use crate::element::Element;
use crate::number::Float;
use crate::simd::access::{load, prefetch};
use crate::simd::{Isa, Vector};

/// The columns of B that are read side by side: enough sums to hide the latency of an addition.
const DOT_COLS: usize = 4;

/// The same for a single row, where the tuning says that more streams are quicker.
const LONE_ROW_COLS: usize = 8;

/// How far ahead one of a few streams is prefetched, to cross pages early. It goes to L2, which can
/// wait for more lines at once than L1.
const PREFETCH_BYTES: usize = 4096;

/// The same for a lone row's many streams, which go straight to L1, and where the tuning asks for it.
const SHORT_PREFETCH_BYTES: usize = 512;

/// Up to this many rows, one pass over B serves all, with any instruction set.
pub(super) const ONE_PASS_M: usize = 3;

/// The most sums that are worked on at once.
const MAX_SUMS: usize = 16;

/// # Safety
/// As for [`Kernels::gemv`](super::kernels::Kernels::gemv), and B holds `S`.
pub(super) unsafe fn multiply<I: Isa, T: Float, S: Element>(isa: I, product: &Product) {
    let Product { batch, m, n, .. } = *product;
    // With few registers, four rows leave room for half the columns. That pays if it spares halves a pass.
    let is_tall = const { I::FMA && size_of::<S>() < size_of::<T>() } && m.is_multiple_of(4);
    let height = if I::REGISTERS > MAX_SUMS || is_tall { 4 } else { ONE_PASS_M };
    let is_wide = n >= LONE_ROW_COLS * LONE_ROW_COLS && tuning().wide_gemv;
    let full = m - m % height;
    for rows in [0..full, full..m].into_iter().filter(|rows| !rows.is_empty()) {
        let kernel = match rows.len() {
            1 if const { I::FMA } && is_wide => cover::<I, T, S, 1, LONE_ROW_COLS>,
            1 => cover::<I, T, S, 1, DOT_COLS>,
            2 if const { I::FMA } => cover::<I, T, S, 2, DOT_COLS>,
            2 => cover::<I, T, S, 1, DOT_COLS>,
            4.. if const { I::REGISTERS > MAX_SUMS } => cover::<I, T, S, 4, DOT_COLS>,
            4.. if const { I::FMA && I::REGISTERS <= MAX_SUMS && size_of::<S>() < size_of::<T>() }
                && is_tall =>
            {
                cover::<I, T, S, 4, { DOT_COLS / 2 }>
            }
            _ => cover::<I, T, S, 3, DOT_COLS>,
        };
        // SAFETY: a part of a valid product, whose rows are a multiple of the kernel's.
        unsafe { kernel(isa, &product.block(0..batch, rows, 0..n)) };
    }
}

/// # Safety
/// As for [`multiply`], and `ROWS` divides the rows.
unsafe fn cover<I: Isa, T: Float, S: Element, const ROWS: usize, const COLS: usize>(
    isa: I,
    product: &Product,
) {
    let gap = product.n.div_ceil(COLS);
    let column = product.k * size_of::<S>();
    let is_short = COLS == LONE_ROW_COLS
        || COLS == DOT_COLS && I::REGISTERS <= MAX_SUMS && tuning().near_gemv_prefetch;
    let mut ahead = if is_short { SHORT_PREFETCH_BYTES } else { PREFETCH_BYTES };
    if (1..ahead).contains(&column) {
        ahead = ahead.div_ceil(column).wrapping_mul(product.b.col_stride * size_of::<S>());
    }
    isa.run(
        #[inline(always)]
        move || {
            for nth in 0..product.batch {
                for col in 0..gap {
                    for strip in 0..product.m / ROWS {
                        let corner = Corner { nth, row: strip * ROWS, col };
                        // SAFETY: the corner and its rows lie inside the product.
                        unsafe { tile::<I, T, S, ROWS, COLS>(isa, product, corner, gap, ahead) };
                    }
                }
            }
        },
    );
}

/// Where a tile starts in C.
struct Corner {
    nth: usize,
    row: usize,
    col: usize,
}

/// Computes columns that are a `gap` apart, and prefetches B so many bytes `ahead`.
///
/// # Safety
/// As for [`multiply`], and the corner and its `ROWS` lie inside the product.
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "plain ranges unroll, and compile soonest")]
unsafe fn tile<I: Isa, T: Float, S: Element, const ROWS: usize, const COLS: usize>(
    isa: I,
    product: &Product,
    Corner { nth, row, col }: Corner,
    gap: usize,
    ahead: usize,
) {
    let lanes = T::Vector::<I>::LANES;
    let mut cols = 0;
    for j in 0..COLS {
        cols += usize::from(col + j * gap < product.n);
    }
    let mut sums = [[T::Vector::<I>::splat(isa, T::ZERO); COLS]; ROWS];
    let mut a = [std::ptr::null(); ROWS];
    let mut b = [std::ptr::null(); COLS];
    for i in 0..ROWS {
        a[i] = product.a.at::<T>(nth, row + i, 0);
    }
    for j in 0..COLS {
        // Past the edge the last column is summed again, and dropped.
        b[j] = product.b.at::<S>(nth, 0, col + j.min(cols - 1) * gap);
    }
    let whole = product.k / lanes;
    let rest = product.k % lanes;
    // SAFETY: every access is to an element of the tile's rows, columns and K.
    unsafe {
        for step in 0..whole {
            for j in 0..COLS {
                let later = b[j].add(step * lanes).wrapping_byte_add(ahead).cast();
                if COLS == DOT_COLS { prefetch::<2>(later) } else { prefetch::<1>(later) }
            }
            accumulate::<I, T, S, ROWS, COLS>(isa, &mut sums, a, b, step * lanes, None);
        }
        if rest > 0 {
            accumulate::<I, T, S, ROWS, COLS>(isa, &mut sums, a, b, whole * lanes, Some(rest));
        }
        let totals = add_lanes::<I, T>(sums.as_flattened());
        for i in 0..ROWS {
            for j in 0..cols {
                let mut total = totals[i * COLS + j];
                if let Some(addend) = &product.addend {
                    total += *addend.at::<T>(nth, row + i, col + j * gap);
                }
                product.c.at::<T>(nth, row + i, col + j * gap).write(total);
            }
        }
    }
}

/// # Safety
/// Each pointer has a vector's elements, or `len`, from `k` on.
#[inline(always)]
unsafe fn accumulate<I: Isa, T: Float, S: Element, const ROWS: usize, const COLS: usize>(
    isa: I,
    sums: &mut [[T::Vector<I>; COLS]; ROWS],
    a: [*const T; ROWS],
    b: [*const S; COLS],
    k: usize,
    len: Option<usize>,
) {
    for j in 0..COLS {
        // SAFETY: the caller's promise.
        unsafe {
            let factor = load::<I, T, S>(isa, b[j].add(k), len);
            for i in 0..ROWS {
                let row = load::<I, T, T>(isa, a[i].add(k), len);
                sums[i][j] = multiply_add::<I, T, S>(row, factor, sums[i][j]);
            }
        }
    }
}

/// The sum of the lanes of each vector, by halving: a transposition that adds as it goes.
#[inline(always)]
pub(crate) fn add_lanes<I: Isa, T: Float>(vectors: &[T::Vector<I>]) -> [T; MAX_SUMS] {
    let lanes = T::Vector::<I>::LANES;
    let mut totals = [T::ZERO; MAX_SUMS];
    for square in 0..vectors.len().div_ceil(lanes) {
        let mut rows = [vectors[0]; MAX_SUMS];
        for i in 0..lanes {
            rows[i] = vectors[(square * lanes + i) % vectors.len()];
        }
        for round in 1..lanes.ilog2() + 1 {
            for i in 0..lanes / 2 {
                if i < lanes >> round {
                    let (lower, upper) = rows[i].interleave(rows[i + (lanes >> round)]);
                    rows[i] = lower + upper;
                }
            }
        }
        // SAFETY: the slice has a vector's elements.
        unsafe { rows[0].store(totals[square * lanes..][..lanes].as_mut_ptr()) };
    }
    totals
}
