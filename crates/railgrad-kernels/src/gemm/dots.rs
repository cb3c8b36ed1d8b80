//! The kernel for a few rows times a transposed matrix, which it reads once and in place.
//!
//! Its speed is that of memory, which serves a few long streams twice as fast as many short ones. So
//! the columns that are read side by side lie far apart, and each is followed by its neighbour.

use super::kernels::multiply_add;
use super::product::Product;
use crate::cpu::tuning;
use crate::element::Element;
use crate::number::Float;
use crate::simd::access::{load, prefetch};
use crate::simd::{Isa, Vector};

/// The columns of `b` that are read side by side: enough sums to hide the latency of an addition.
const DOT_COLS: usize = 4;

/// The same for a single row, except on AMD's CPUs. Intel's read eight streams a tenth faster than four.
const LONE_ROW_COLS: usize = 8;

/// How far ahead one of a few streams is asked for, to cross pages early. It goes to the second-level
/// cache, which can wait for more lines at once than the first.
const BYTES_AHEAD: usize = 4096;

/// The same for streams that go straight to the first cache: a lone row's many, and any on AMD's
/// CPUs before AVX-512.
const NEAR_BYTES_AHEAD: usize = 512;

/// Up to this many rows, one pass over `b` serves all, with any instruction set.
pub(super) const ONE_PASS_ROWS: usize = 3;

/// The most sums that are worked on at once.
const MAX_SUMS: usize = 16;

/// # Safety
/// As for [`Kernels::dots`](super::kernels::Kernels::dots), and `b` holds `S`.
pub(super) unsafe fn multiply<I: Isa, T: Float, S: Element>(isa: I, product: &Product) {
    let Product { items, rows, cols, .. } = *product;
    let height = if I::REGISTERS > MAX_SUMS { 4 } else { ONE_PASS_ROWS };
    let is_wide = cols >= LONE_ROW_COLS * LONE_ROW_COLS && tuning().wide_gemv;
    let cuts = [0, rows - rows % height, rows];
    for &[start, end] in cuts.array_windows().filter(|[start, end]| start < end) {
        let kernel = match end - start {
            1 if const { I::FMA } && is_wide => cover::<I, T, S, 1, LONE_ROW_COLS>,
            1 => cover::<I, T, S, 1, DOT_COLS>,
            2 if const { I::FMA } => cover::<I, T, S, 2, DOT_COLS>,
            2 => cover::<I, T, S, 1, DOT_COLS>,
            4.. if const { I::REGISTERS > MAX_SUMS } => cover::<I, T, S, 4, DOT_COLS>,
            _ => cover::<I, T, S, 3, DOT_COLS>,
        };
        // SAFETY: a part of a valid product, whose rows are a multiple of the kernel's.
        unsafe { kernel(isa, &product.block(0..items, start..end, 0..cols)) };
    }
}

/// # Safety
/// As for [`multiply`], and `ROWS` divides the rows.
unsafe fn cover<I: Isa, T: Float, S: Element, const ROWS: usize, const COLS: usize>(
    isa: I,
    product: &Product,
) {
    let (gap, column) = (product.cols.div_ceil(COLS), product.depth * size_of::<S>());
    let is_near = COLS == LONE_ROW_COLS || I::REGISTERS <= MAX_SUMS && tuning().near_gemv_prefetch;
    let mut ahead = if is_near { NEAR_BYTES_AHEAD } else { BYTES_AHEAD };
    if (1..ahead).contains(&column) {
        ahead = ahead.div_ceil(column).wrapping_mul(product.b.col_stride * size_of::<S>());
    }
    isa.run(
        #[inline(always)]
        move || {
            for item in 0..product.items {
                for col in 0..gap {
                    for strip in 0..product.rows / ROWS {
                        let corner = [item, strip * ROWS, col];
                        // SAFETY: the corner and its rows lie inside the product.
                        unsafe { tile::<I, T, S, ROWS, COLS>(isa, product, corner, gap, ahead) };
                    }
                }
            }
        },
    );
}

/// Computes columns that are a `gap` apart, and asks for `b` so many bytes `ahead`.
///
/// # Safety
/// As for [`multiply`], and the corner and its `ROWS` lie inside the product.
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "plain ranges unroll, and compile soonest")]
unsafe fn tile<I: Isa, T: Float, S: Element, const ROWS: usize, const COLS: usize>(
    isa: I,
    product: &Product,
    [item, row, col]: [usize; 3],
    gap: usize,
    ahead: usize,
) {
    let lanes = T::Vector::<I>::LANES;
    let mut cols = 0;
    for j in 0..COLS {
        cols += usize::from(col + j * gap < product.cols);
    }
    let mut sums = [[T::Vector::<I>::splat(isa, T::ZERO); COLS]; ROWS];
    let (mut a, mut b) = ([std::ptr::null(); ROWS], [std::ptr::null(); COLS]);
    for i in 0..ROWS {
        a[i] = product.a.at::<T>(item, row + i, 0);
    }
    for j in 0..COLS {
        // Past the edge the last column is summed again, and dropped.
        b[j] = product.b.at::<S>(item, 0, col + j.min(cols - 1) * gap);
    }
    let (whole, rest) = (product.depth / lanes, product.depth % lanes);
    // SAFETY: every access is to an element of the tile's rows, columns and terms.
    unsafe {
        for step in 0..whole {
            for j in 0..COLS {
                let later = b[j].add(step * lanes).wrapping_byte_add(ahead).cast();
                if COLS == DOT_COLS { prefetch::<2>(later) } else { prefetch::<1>(later) }
            }
            add_terms::<I, T, S, ROWS, COLS>(isa, &mut sums, a, b, step * lanes, None);
        }
        if rest > 0 {
            add_terms::<I, T, S, ROWS, COLS>(isa, &mut sums, a, b, whole * lanes, Some(rest));
        }
        let totals = add_lanes::<I, T>(sums.as_flattened());
        for i in 0..ROWS {
            for j in 0..cols {
                let mut total = totals[i * COLS + j];
                if let Some(addend) = &product.addend {
                    total += *addend.at::<T>(item, row + i, col + j * gap);
                }
                product.c.at::<T>(item, row + i, col + j * gap).write(total);
            }
        }
    }
}

/// # Safety
/// Each pointer has a vector's elements, or `len`, from `term` on.
#[inline(always)]
unsafe fn add_terms<I: Isa, T: Float, S: Element, const ROWS: usize, const COLS: usize>(
    isa: I,
    sums: &mut [[T::Vector<I>; COLS]; ROWS],
    a: [*const T; ROWS],
    b: [*const S; COLS],
    term: usize,
    len: Option<usize>,
) {
    for j in 0..COLS {
        // SAFETY: the caller's promise.
        unsafe {
            let factor = load::<I, T, S>(isa, b[j].add(term), len);
            for i in 0..ROWS {
                let terms = load::<I, T, T>(isa, a[i].add(term), len);
                sums[i][j] = multiply_add::<I, T, S>(terms, factor, sums[i][j]);
            }
        }
    }
}

/// The sum of the lanes of each vector, by halving: a transposition that adds as it goes.
#[inline(always)]
fn add_lanes<I: Isa, T: Float>(vectors: &[T::Vector<I>]) -> [T; MAX_SUMS] {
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
