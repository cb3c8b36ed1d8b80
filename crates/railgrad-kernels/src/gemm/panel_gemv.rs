//! GEMV on a prepacked B: a few rows times several panels side by side, each read once.
//!
//! With up to three rows, one panel alone would give too few sums to hide the latency of an addition,
//! and memory too few streams. Halves are widened in registers, and a row's sums of them have the same
//! order whatever rows are beside it.

use super::gemv::ONE_PASS_M;
use super::microkernel::{MAX_KC, nr, tile_vectors};
use super::product::Product;
use crate::element::Element;
use crate::memory::ALIGN as LINE;
use crate::number::Float;
use crate::simd::access::{load, prefetch, store};
use crate::simd::{Isa, Vector, opaque};
use crate::threads::ranges::spans;
use std::ops::Range;

/// The panels that a lone row reads side by side. Several rows have the registers for half as many.
pub(super) const MAX_PANELS: usize = 4;

/// The most vectors in a row of a panel, with any instruction set.
const MAX_VECTORS: usize = 4;

/// How far ahead each panel is prefetched into L1.
const PREFETCH_BYTES: usize = 512;

/// The same for a panel that is read alone, which must keep as many lines in flight as several do.
const LONE_PREFETCH_BYTES: usize = MAX_PANELS * PREFETCH_BYTES;

/// The rows that one pass over halves serves, a panel at a time. They share the widening.
pub(super) const TALL_M: usize = 4;

/// The parts of K that are read side by side, so that fewer `panels` still make enough streams.
/// Halves are not bound by memory.
const fn k_parts<T, S>(panels: usize) -> usize {
    if size_of::<S>() < size_of::<T>() { 1 } else { MAX_PANELS / panels }
}

/// # Safety
/// As for [`Kernels::gemv`](super::kernels::Kernels::gemv), and B holds `S` in whole panels.
pub(super) unsafe fn multiply<I: Isa, T: Float, S: Element>(isa: I, product: &Product) {
    let Product { batch, m, n, .. } = *product;
    let full = m - m % if size_of::<S>() < size_of::<T>() { TALL_M } else { ONE_PASS_M };
    for rows in [0..full, full..m].into_iter().filter(|rows| !rows.is_empty()) {
        let kernel = match rows.len() {
            1 => cover::<I, T, S, 1, MAX_PANELS>,
            2 if const { I::FMA } => cover::<I, T, S, 2, { MAX_PANELS / 2 }>,
            2 => cover::<I, T, S, 1, MAX_PANELS>,
            TALL_M.. if const { size_of::<S>() < size_of::<T>() } => cover::<I, T, S, TALL_M, 1>,
            _ => cover::<I, T, S, ONE_PASS_M, { MAX_PANELS / 2 }>,
        };
        // SAFETY: a part of a valid product, whose rows are a multiple of the kernel's.
        unsafe { kernel(isa, &product.block(0..batch, rows, 0..n)) };
    }
}

/// # Safety
/// As for [`multiply`], and `ROWS` divides M.
unsafe fn cover<I: Isa, T: Float, S: Element, const ROWS: usize, const PANELS: usize>(
    isa: I,
    product: &Product,
) {
    isa.run(
        #[inline(always)]
        move || {
            let Product { batch, m, n, k, .. } = *product;
            // Panels that are read side by side lie far apart, so that each stream is long.
            let gap = n.div_ceil(PANELS * nr::<I, T>()) * nr::<I, T>();
            let parts = const { k_parts::<T, S>(PANELS) };
            for nth in 0..batch {
                for col in (0..gap).step_by(nr::<I, T>()) {
                    for steps in spans(k.div_ceil(parts), MAX_KC / parts) {
                        for row in (0..m).step_by(ROWS) {
                            let rows = product.block(nth..nth + 1, row..row + ROWS, col..n);
                            // SAFETY: a block of the product, which starts at a panel.
                            unsafe {
                                tile::<I, T, S, ROWS, PANELS>(isa, &rows, gap, steps.clone())
                            };
                        }
                    }
                }
            }
        },
    );
}

/// Adds those `steps` of each part of K, for the first panel of a product and for those that are a
/// multiple of `gap` columns further. Unless the steps are the first, C has the sums so far.
///
/// # Safety
/// As for [`multiply`], with one matrix of `ROWS` rows, and `gap` is a multiple of NR. The steps
/// lie within the first part.
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "plain ranges unroll, and compile soonest")]
unsafe fn tile<I: Isa, T: Float, S: Element, const ROWS: usize, const PANELS: usize>(
    isa: I,
    product: &Product,
    gap: usize,
    steps: Range<usize>,
) {
    let Product { n, k, a, b, addend, c, .. } = *product;
    let addend = if steps.start == 0 { addend } else { Some(c) };
    let parts = const { k_parts::<T, S>(PANELS) };
    let part_k = k.div_ceil(parts);
    let ahead = if PANELS == 1 { LONE_PREFETCH_BYTES } else { PREFETCH_BYTES };
    let lanes = T::Vector::<I>::LANES;
    let zero = T::Vector::<I>::splat(isa, T::ZERO);
    let mut sums = [[[zero; MAX_VECTORS]; PANELS]; ROWS];
    let mut panels = [std::ptr::null::<S>(); PANELS];
    for p in 0..PANELS {
        // Past the edge the first panel is summed again, and dropped.
        panels[p] = b.at(0, 0, if p * gap < n { p * gap } else { 0 });
    }
    // SAFETY: every read is of a whole panel or of the rows of A, and C is masked past column N.
    unsafe {
        for first in steps {
            for part in 0..parts {
                let step = first + part * part_k;
                if part > 0 && step >= k {
                    break;
                }
                for p in 0..PANELS {
                    let row = panels[p].add(step * nr::<I, T>());
                    for line in 0..(nr::<I, T>() * size_of::<S>()).div_ceil(LINE) {
                        prefetch::<1>(row.wrapping_byte_add(ahead + line * LINE).cast());
                    }
                    let mut factors = [zero; MAX_VECTORS];
                    for j in 0..tile_vectors::<I>() {
                        factors[j] = load::<I, T, S>(isa, row.add(j * lanes), None);
                    }
                    // Three rows would spill a sum if their elements stayed for the next panel.
                    let at = if ROWS == ONE_PASS_M && p > 0 { opaque(step) } else { step };
                    for i in 0..ROWS {
                        let scale = T::Vector::<I>::splat(isa, *a.at::<T>(0, i, 0).add(at));
                        for j in 0..tile_vectors::<I>() {
                            sums[i][p][j] = scale.mul_add(factors[j], sums[i][p][j]);
                        }
                    }
                }
            }
        }
        // The loops below need not unroll, so they index a copy, and the sums stay in registers.
        let mut totals = [[[zero; MAX_VECTORS]; PANELS]; ROWS];
        for i in 0..ROWS {
            for p in 0..PANELS {
                for j in 0..tile_vectors::<I>() {
                    totals[i][p][j] = sums[i][p][j];
                }
            }
        }
        for i in 0..ROWS {
            for p in 0..PANELS {
                for j in 0..tile_vectors::<I>() {
                    let col = p * gap + j * lanes;
                    if col < n {
                        let len = (n - col < lanes).then_some(n - col);
                        let mut total = totals[i][p][j];
                        if let Some(addend) = addend {
                            total = total + load::<I, T, T>(isa, addend.at(0, i, col), len);
                        }
                        store::<I, T>(total, c.at(0, i, col), len);
                    }
                }
            }
        }
    }
}
