//! The block sizes MC, NC and KC, which keep the operands in cache, and which operands are packed.

use super::gemv::ONE_PASS_M;
use super::microkernel::{MAX_KC, MR};
use super::panel_gemv::{MAX_PANELS, TALL_M};
use super::product::{Format, Product};
use crate::memory::ALIGN as LINE;
use crate::number::Float;

/// What may be counted on to stay in L1.
const L1_BYTES: usize = 32 << 10;

/// Lines that are this far apart share a set of L1.
const L1_WAY_BYTES: usize = 4 << 10;

/// The vectors in a KC × NC block of B, which stays in L2: CPUs with wider vectors have larger
/// caches. Larger blocks mean fewer passes over A and C.
const L2_VECTORS: usize = 8 << 10;

/// The rows of A that are packed, or multiplied, at once. A multiple of every tile and vector.
const MC: usize = 48;

/// The last rows that meet a block of B, during which the next is prefetched. A product with no
/// more is always prefetching, and gets blocks of half the size to make room.
pub(super) const PREFETCH_M: usize = 3 * MC;

/// Up to this M, a large row-major B is streamed.
const STREAMED_M: usize = 64;

/// The rows of a streamed B that are read side by side, which the hardware's prefetcher must follow.
const STREAMED_KC: usize = 16;

/// The same two where all the lines of a panel compete for one set of L1.
const ALIASED_M: usize = 2 * MR;
const ALIASED_KC: usize = 8;

/// Up to this M, halves of B are widened in registers, once for each row.
const WIDENED_M: usize = 3;

/// A B whose rows are at most this far apart spreads over enough cache sets and few enough pages
/// to be read in place.
const UNPACKED_STRIDE_BYTES: usize = 2048;

/// From this M on, such a B is packed all the same if a panel is only one cache line wide, since its
/// lines then crowd into a few sets.
const NARROW_PACKED_M: usize = 96;

/// The most products that one lane of a dot product adds up in one go.
const GEMV_KC_PER_LANE: usize = 256;

/// The most K of panels that are read once. More keep the streams long, but a packed A leaves L1.
const PANEL_GEMV_KC: usize = 8 * MAX_KC;

/// The sizes that an instruction set gives the micro-kernel.
#[derive(Clone, Copy)]
pub(crate) struct Registers {
    /// The elements in a vector.
    pub(crate) lanes: usize,
    /// The columns of a tile, and of a panel of B.
    pub(crate) nr: usize,
}

impl Registers {
    /// Whether a panel is no wider than a cache line. Smaller caches go with that.
    fn is_narrow<T>(self) -> bool {
        self.nr * size_of::<T>() <= LINE
    }

    /// The elements in a block of B.
    fn l2_block(self) -> usize {
        L2_VECTORS * self.lanes
    }
}

/// The loops around a kernel. All but `transposed` speaks of the product after that is applied.
///
/// The order of each sum follows from `transposed` and `kc`, so those never depend on an address.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Blocking {
    /// Whether the loops compute Cᵀ.
    pub(super) transposed: bool,
    /// The matrices of the batch in a block.
    pub(super) batch: usize,
    pub(super) mc: usize,
    pub(super) nc: usize,
    pub(super) kc: usize,
    pub(super) pack_a: bool,
    pub(super) pack_b: bool,
    /// Whether the next block is prefetched into L2 while one is multiplied.
    pub(super) prefetch_a: bool,
    pub(super) prefetch_b: bool,
}

impl Blocking {
    #[inline]
    pub(super) fn gemv<T: Float>(product: &Product, registers: Registers) -> Self {
        let Product { m, n, k, a, .. } = *product;
        let kc = match product.b_format {
            Format::Strided => k.min(GEMV_KC_PER_LANE * registers.lanes),
            Format::Panels => k.min(PANEL_GEMV_KC),
        };
        // Rows that one pass does not cover must find B still in cache.
        let room = registers.l2_block() / 2;
        let nc = match product.b_format {
            _ if m <= ONE_PASS_M || n * kc <= room => n,
            Format::Panels if m.is_multiple_of(TALL_M) => n,
            Format::Strided => (room / kc).next_power_of_two(),
            Format::Panels => room.div_ceil(kc).next_multiple_of(MAX_PANELS * registers.nr),
        };
        let batch = matrices_per_call::<T>(product);
        Self { batch, mc: m, nc, kc, pack_a: !a.has_rows_of::<T>(k), ..Self::default() }
    }

    #[inline]
    pub(super) fn packed<T: Float>(product: &Product, registers: Registers) -> Self {
        let Product { m, n, a, b, .. } = *product;
        let kc = packed_kc::<T>(product, registers);
        let pack_b = match product.b_format {
            Format::Panels => b.dtype != T::DTYPE,
            Format::Strided => {
                let offsets = (b.start.addr() / size_of::<T>()) | b.row_stride | b.batch_stride;
                let is_aligned = offsets.is_multiple_of(registers.lanes);
                let stays_cached = is_compact::<T>(product, kc, registers)
                    || is_spread::<T>(product, registers) && (is_aligned || m <= MC);
                !(stays_cached && is_readable::<T>(product))
            }
        };
        let pack_a = a.dtype != T::DTYPE || !(fits_l1::<T>(kc, a.col_stride) || n <= registers.nr);
        let room = registers.l2_block() / if m <= PREFETCH_M && !pack_a { 2 } else { 1 };
        Self { kc, pack_a, pack_b, ..Self::default() }.with_room::<T>(room, product, registers)
    }

    #[inline]
    pub(super) fn streamed<T: Float>(product: &Product, registers: Registers) -> Self {
        let kc = if is_aliased::<T>(product, registers) { ALIASED_KC } else { STREAMED_KC };
        // With more rows, the passes over C cost more than the longer wait for B.
        let kc = product.k.min(if product.m > 4 * MR { 2 * kc } else { kc });
        let pack_a = product.a.dtype != T::DTYPE;
        let pack_b = !is_readable::<T>(product);
        let room = match pack_b {
            true => L1_BYTES / size_of::<T>() / 2,
            false => registers.l2_block() / if pack_a { 1 } else { 2 },
        };
        Self { kc, pack_a, pack_b, ..Self::default() }.with_room::<T>(room, product, registers)
    }

    /// Fills in what follows from KC and the packing, given `room` for so many elements of B.
    #[inline]
    fn with_room<T: Float>(self, room: usize, product: &Product, registers: Registers) -> Self {
        let Product { m, n, k, .. } = *product;
        let Self { kc, pack_a, .. } = self;
        let nr = registers.nr;
        let l1 = L1_BYTES / size_of::<T>();
        let l2 = registers.l2_block() * if registers.is_narrow::<T>() { 1 } else { 2 };
        let panels = || even_step(n.div_ceil(nr), (room / kc / nr).max(1), 1);
        // Few columns make little work, so more rows go at a time.
        let is_thin = !pack_a && m > MC && n <= nr;
        Self {
            batch: matrices_per_call::<T>(product),
            mc: if is_thin { MC * (l1 / MC / (kc + n)).max(1) } else { MC },
            nc: if n.saturating_mul(kc) <= room { n } else { panels() * nr },
            prefetch_a: n > nr && m.saturating_mul(k) > l2,
            prefetch_b: m > MR && product.footprint() > l1,
            ..self
        }
    }

    /// The same loops for the product that is the transpose of this one's.
    pub(super) fn of_transpose(self) -> Self {
        Self { transposed: true, ..self }
    }

    /// Whether the loops would only hand the product to the micro-kernel as it is.
    #[inline]
    pub(super) fn is_trivial<T: Float>(&self, product: &Product) -> bool {
        !(self.transposed || self.pack_a || self.pack_b || self.prefetch_b)
            && product.n <= self.nc
            && product.k <= self.kc
            && product.addend.is_none_or(|addend| addend.has_rows_of::<T>(product.n))
    }
}

/// Small matrices go many at a time, which spreads the cost of a call.
#[inline]
pub(super) fn matrices_per_call<T>(product: &Product) -> usize {
    if product.batch == 1 || product.b_format == Format::Panels {
        return 1;
    }
    (L1_BYTES / size_of::<T>() / 2 / product.footprint()).clamp(1, product.batch)
}

/// Whether a strided B is row-major and large, and too few rows use it to repay a deep block.
#[inline]
pub(super) fn streams_b<T>(product: &Product, registers: Registers) -> bool {
    let most = match is_aliased::<T>(product, registers) {
        _ if is_spread::<T>(product, registers) => MR,
        true => ALIASED_M,
        false => STREAMED_M,
    };
    product.b.col_stride == 1
        && product.m <= most
        && !is_compact::<T>(product, packed_kc::<T>(product, registers), registers)
}

/// A transposed A gets half the KC if B has several blocks, as each packs it anew. So does a wide B
/// that is read in place, to bound the pages that it spans.
#[inline]
fn packed_kc<T>(product: &Product, registers: Registers) -> usize {
    let Product { n, k, a, b, .. } = *product;
    let is_wide = is_spread::<T>(product, registers)
        && b.row_stride > UNPACKED_STRIDE_BYTES / size_of::<T>() / 2;
    let repacks_a = a.col_stride > 1 && n > registers.l2_block() / MAX_KC;
    let mut most = if repacks_a || is_wide { MAX_KC / 2 } else { MAX_KC };
    if a.col_stride > 1 && k > most {
        // An even number of blocks, so that split-K halves them.
        most = k.div_ceil(k.div_ceil(most).next_multiple_of(2));
    }
    even_step(k, most, 16)
}

fn fits_l1<T>(kc: usize, stride: usize) -> bool {
    kc.saturating_mul(stride) <= L1_BYTES / size_of::<T>()
}

/// Whether `kc` rows of B lie as close together as packing would bring them.
fn is_compact<T>(product: &Product, kc: usize, registers: Registers) -> bool {
    fits_l1::<T>(kc, product.b.row_stride) || product.b.row_stride <= registers.nr
}

/// Whether B is row-major, and the rows of a panel spread over the cache well enough for this M.
fn is_spread<T>(&Product { m, b, .. }: &Product, registers: Registers) -> bool {
    (m < NARROW_PACKED_M || !registers.is_narrow::<T>())
        && b.col_stride == 1
        && b.row_stride <= UNPACKED_STRIDE_BYTES / size_of::<T>()
}

/// Whether all the lines of a panel of B fall into one set of L1.
fn is_aliased<T>(&Product { b, .. }: &Product, registers: Registers) -> bool {
    registers.is_narrow::<T>()
        && b.row_stride.wrapping_mul(b.dtype.size()).is_multiple_of(L1_WAY_BYTES)
}

/// Whether the micro-kernel can read a strided B where it lies.
fn is_readable<T: Float>(&Product { m, n, b, .. }: &Product) -> bool {
    b.has_rows_of::<T>(n) || b.col_stride == 1 && m <= WIDENED_M
}

/// A multiple of `grain` that covers `len` in as few steps as `most` does, with no tiny last one.
#[inline]
pub(super) fn even_step(len: usize, most: usize, grain: usize) -> usize {
    if len <= most { len } else { len.div_ceil(len.div_ceil(most)).next_multiple_of(grain) }
}
