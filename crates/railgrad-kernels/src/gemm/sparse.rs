//! The kernel for an `a` with many zeros, such as ReLU and dropout leave, which it skips.
//!
//! Each row has its own zeros, so rows go one at a time, and each multiplication loads its own
//! vector of `b`. That keeps up with the tiles only from the first-level cache, so all rows go
//! through one small *chunk* of `b` before the next. The terms that remain are added in the order of
//! the tiles, so the sums are the same, but for the sign of one that underflows to zero.

use super::blocking::TILE_DEPTH;
use super::product::Product;
use super::tiles::{self, panel_cols};
use crate::dtype::DType;
use crate::number::Float;
use crate::simd::prefetch::Prefetcher;
use crate::simd::{Isa, Vector};
use crate::threads::ranges::spans;
use std::mem::MaybeUninit;

/// The vectors in a row of a chunk: enough sums to hide the latency of an addition.
pub(super) const VECTORS: usize = 8;

/// The terms in a chunk, each of which has a bit in a mask.
const CHUNK_DEPTH: usize = u64::BITS as usize;

/// The most rows in a block. More share a chunk, but crowd it with their sums.
pub(super) const BLOCK_ROWS: usize = 96;

/// The fewest rows and columns that repay fetching a chunk and finding a row's zeros.
const MIN_SIZES: [usize; 2] = [32, 128];

/// How many more elements of `a` each round looks at, and the least share of zeros to go on. The
/// kernel ties with the tiles at 0.35 to 0.4.
const SAMPLES: [(usize, f32); 3] = [(16, 0.1), (48, 0.25), (192, 0.42)];

/// Only for `f32` on AVX2, where it is known to be quicker. Wider vectors would need shallower chunks.
pub(super) const fn exists<I: Isa, T: Float>() -> bool {
    I::FMA && I::REGISTERS == 16 && matches!(T::DTYPE, DType::F32)
}

/// Whether the product is large enough and `a` has enough zeros, to judge from a sample.
///
/// # Safety
/// The product is valid.
pub(super) unsafe fn suits(product: &Product) -> bool {
    let Product { rows, cols, depth, a, .. } = *product;
    if a.dtype != DType::F32 || rows < MIN_SIZES[0] || cols < MIN_SIZES[1] || depth < CHUNK_DEPTH {
        return false;
    }
    let (mut seen, mut zeros) = (0, 0);
    SAMPLES.iter().all(|&(count, share)| {
        for nth in seen..seen + count {
            // Multiples of two irrational numbers spread evenly over a square.
            let [row, term] = [(rows, 0xC13F_A9A9), (depth, 0x91E1_0DA5)].map(|(len, step)| {
                ((u128::from((nth as u32).wrapping_mul(step)) * len as u128) >> u32::BITS) as usize
            });
            // SAFETY: both are in range.
            zeros += usize::from(unsafe { *a.at::<f32>(0, row, term) } == 0.0);
        }
        seen += count;
        zeros as f32 >= share * seen as f32
    })
}

/// Covers the product with chunks, and leaves the columns after the last to the tiles.
///
/// # Safety
/// As for [`Kernels::sparse`](super::kernels::Kernels::sparse).
pub(super) unsafe fn multiply<I: Isa, T: Float>(
    isa: I,
    product: &Product,
    panel_stride: usize,
    next: &mut Prefetcher,
) {
    let Product { items, rows, cols, .. } = *product;
    let whole = cols - cols % (VECTORS * T::Vector::<I>::LANES);
    for item in 0..items {
        let part = product.block(item..item + 1, 0..rows, 0..whole);
        let next = &mut *next;
        // SAFETY: a part of a valid product.
        isa.run(
            #[inline(always)]
            move || unsafe { cover::<I, T>(isa, part, panel_stride, next) },
        );
    }
    let mut rest = product.block(0..items, 0..rows, whole..cols);
    rest.b = product.b.shifted(whole / panel_cols::<I, T>() * panel_stride);
    // SAFETY: likewise, unless it has no columns, and then no tile.
    unsafe { tiles::multiply::<I, T, T>(isa, &rest, panel_stride, next) }
}

/// # Safety
/// As for [`multiply`]. There is one item, and its columns fill their chunks.
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "plain ranges unroll, and compile soonest")]
unsafe fn cover<I: Isa, T: Float>(
    isa: I,
    Product { rows, cols, depth, a, b, addend, c, .. }: Product,
    panel_stride: usize,
    next: &mut Prefetcher,
) {
    let (lanes, width) = (T::Vector::<I>::LANES, panel_cols::<I, T>());
    let zero = T::Vector::<I>::splat(isa, T::ZERO);
    let mut masks = [[MaybeUninit::uninit(); BLOCK_ROWS]; TILE_DEPTH / CHUNK_DEPTH];
    let mut unfinished = [MaybeUninit::uninit(); BLOCK_ROWS];
    // SAFETY: every access is to an element of the product, or to a mask or sums written before.
    unsafe {
        for (nth, terms) in spans(depth, CHUNK_DEPTH).enumerate() {
            for row in 0..rows {
                let factors =
                    std::slice::from_raw_parts(a.at::<T>(0, row, terms.start), terms.len());
                masks[nth][row].write(nonzero(isa, factors));
            }
        }
        for col in (0..cols).step_by(VECTORS * lanes) {
            for (nth, terms) in spans(depth, CHUNK_DEPTH).enumerate() {
                let start = b.at::<T>(0, terms.start, 0).add(col / width * panel_stride);
                let chunk = Chunk { start, panel_stride };
                let all = u64::MAX >> (CHUNK_DEPTH - terms.len());
                // Zero times an infinity is NaN, so nothing may be skipped in a chunk that has one.
                let probe =
                    chunk.add_terms(isa, [zero; VECTORS], [T::ZERO; CHUNK_DEPTH].as_ptr(), all);
                let is_finite = probe.into_iter().fold(zero, |x, y| x + y).sum() == T::ZERO;
                let needed = if is_finite { 0 } else { all };
                for row in 0..rows {
                    next.step();
                    let sums =
                        if nth == 0 { [zero; VECTORS] } else { unfinished[row].assume_init() };
                    let mask = masks[nth][row].assume_init() | needed;
                    let mut sums = chunk.add_terms(isa, sums, a.at(0, row, terms.start), mask);
                    if terms.end < depth {
                        unfinished[row].write(sums);
                        continue;
                    }
                    if let Some(addend) = addend {
                        for j in 0..VECTORS {
                            let from = addend.at::<T>(0, row, 0).add(col + j * lanes);
                            sums[j] = sums[j] + Vector::load(isa, from);
                        }
                    }
                    for j in 0..VECTORS {
                        sums[j].store(c.at::<T>(0, row, 0).add(col + j * lanes));
                    }
                }
            }
        }
    }
}

/// A bit for each of up to [`CHUNK_DEPTH`] factors that is not zero.
#[inline(always)]
fn nonzero<I: Isa, T: Float>(isa: I, factors: &[T]) -> u64 {
    let (lanes, mut bits) = (T::Vector::<I>::LANES, 0);
    if factors.len() < CHUNK_DEPTH {
        return factors.iter().rfold(0, |bits, &x| bits << 1 | u64::from(x != T::ZERO));
    }
    for (nth, part) in factors[..CHUNK_DEPTH].chunks_exact(lanes).enumerate() {
        // SAFETY: the part fills a vector.
        let vector = unsafe { T::Vector::<I>::load(isa, part.as_ptr()) };
        bits |= u64::from(vector.nonzero()) << (nth * lanes);
    }
    bits
}

/// Some rows of neighbouring panels of `b`.
struct Chunk<T> {
    start: *const T,
    panel_stride: usize,
}

impl<T: Float> Chunk<T> {
    /// Adds the rows that have a bit in `mask`, each times its factor.
    ///
    /// # Safety
    /// There are a row and a factor for each of those bits.
    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "plain ranges unroll, and compile soonest")]
    unsafe fn add_terms<I: Isa>(
        &self,
        isa: I,
        mut sums: [T::Vector<I>; VECTORS],
        factors: *const T,
        mut mask: u64,
    ) -> [T::Vector<I>; VECTORS] {
        let (lanes, width) = (T::Vector::<I>::LANES, panel_cols::<I, T>());
        while mask != 0 {
            let term = mask.trailing_zeros() as usize;
            mask &= mask - 1;
            // SAFETY: the caller's promise.
            unsafe {
                let scale = T::Vector::<I>::splat(isa, *factors.add(term));
                for j in 0..VECTORS {
                    let (panel, col) = (j * lanes / width, j * lanes % width);
                    let from = self.start.add(panel * self.panel_stride + col).add(term * width);
                    sums[j] = scale.mul_add(Vector::load(isa, from), sums[j]);
                }
            }
        }
        sums
    }
}
