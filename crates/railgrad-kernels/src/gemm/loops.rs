//! The loops around the kernels: they cut one thread's product into blocks, and pack those.

use super::blocking::{Blocking, PREFETCH_M, Registers};
use super::kernels::Kernels;
use super::microkernel::{MR, VECTORS_PER_PREFETCH};
use super::product::{Extent, Format, Matrix, Product};
use super::store::Store;
use crate::convert::converter;
use crate::error::Result;
use crate::memory::scratch::Scratch;
use crate::number::Float;
use crate::simd::prefetch::Prefetcher;
use crate::threads::ranges::spans;

/// The dim along which one block of B follows another.
#[derive(Clone, Copy)]
pub(super) enum Order {
    /// Down the columns, so that a block of C is finished while it is in cache.
    AlongK,
    /// Along the rows, as a row-major B lies in memory.
    AlongN,
}

/// Where a block of B starts.
#[derive(Clone, Copy, Default)]
struct Origin {
    batch: usize,
    n: usize,
    k: usize,
}

pub(super) struct Loops<'a, T: 'static> {
    pub(super) kernels: &'static dyn Kernels<T>,
    pub(super) registers: Registers,
    pub(super) blocking: &'a Blocking,
    pub(super) store: &'a Store<'a>,
}

impl<T: Float> Loops<'_, T> {
    /// Runs the GEMV kernel over blocks that have all of M.
    ///
    /// # Safety
    /// As for [`Loops::gemm`].
    pub(super) unsafe fn gemv(&self, product: &Product) -> Result<()> {
        let Blocking { transposed, batch, nc, kc, .. } = *self.blocking;
        let product = if transposed { &product.transposed() } else { product };
        let mut packed_a = Scratch::new::<T>(self.packed_a_len(product))?;
        for batch in spans(product.batch, batch) {
            for n in spans(product.n, nc) {
                let columns = product.block(batch.clone(), 0..product.m, n);
                // Dot products read the addend one element at a time.
                let addend_run = if product.b_format == Format::Panels { columns.n } else { 1 };
                // SAFETY: blocks of a valid product, brought into the form that the kernel takes.
                unsafe {
                    for k in spans(product.k, kc) {
                        let mut block = columns.k_block(k, Some(columns.c));
                        self.pack_a(&mut block, packed_a.start());
                        self.pack_addend(&mut block, addend_run);
                        self.kernels.gemv(&block);
                    }
                    self.finish(&columns);
                }
            }
        }
        Ok(())
    }

    /// Runs the micro-kernel over each KC × NC block of B, with each MC × KC block of A in turn.
    ///
    /// # Safety
    /// The product is valid, and is a block of the one that the blocking and the store are for. C
    /// holds `T` in contiguous rows.
    pub(super) unsafe fn gemm(&self, product: &Product, order: Order) -> Result<()> {
        let Blocking { transposed, batch, mc, nc, kc, pack_b, .. } = *self.blocking;
        let product = if transposed { &product.transposed() } else { product };
        let b_len = if pack_b { batch * kc * nc.next_multiple_of(self.registers.nr) } else { 0 };
        let mut scratch = Scratch::new::<T>(b_len + self.packed_a_len(product))?;
        let packed_b = scratch.start::<T>();
        let packed_a = packed_b.wrapping_add(b_len);

        let mut next = Some(Origin::default());
        while let Some(origin) = next {
            next = self.after(origin, product, order);
            let mut columns = self.block_at(origin, product);
            // SAFETY: a part of a valid product, and `b_len` covers the panels of each matrix.
            unsafe { self.pack_b(&mut columns, packed_b) };
            let mut prefetcher = Prefetcher::default();
            let last_rows = columns.m.saturating_sub(PREFETCH_M);
            for m in spans(columns.m, mc) {
                match next.filter(|_| self.blocking.prefetch_b && m.end > last_rows) {
                    Some(next) if m.contains(&last_rows) => {
                        let steps = self.prefetch_steps(&columns, columns.m - m.start);
                        prefetcher = b_prefetcher(&self.block_at(next, product), steps);
                    }
                    None if self.blocking.prefetch_a => {
                        let steps = self.prefetch_steps(&columns, m.len());
                        let rows = m.len().min(columns.m - m.end);
                        let a = columns.a.starting_at(0, m.end, 0);
                        prefetcher = a.prefetcher(rows, columns.k, steps);
                    }
                    _ => {}
                }
                let mut block = columns.block(0..columns.batch, m, 0..columns.n);
                // SAFETY: a block of a valid product, brought into the form that the kernel takes.
                unsafe {
                    self.pack_a(&mut block, packed_a);
                    self.pack_addend(&mut block, columns.n);
                    self.kernels.gemm(&block, &mut prefetcher);
                    if origin.k + kc >= product.k {
                        self.finish(&block);
                    }
                }
            }
        }
        Ok(())
    }

    /// All of A's rows times the block of B at `origin`.
    #[inline(always)]
    fn block_at(&self, origin: Origin, product: &Product) -> Product {
        let batch = origin.batch..product.batch.min(origin.batch + self.blocking.batch);
        let n = origin.n..product.n.min(origin.n + self.blocking.nc);
        let k = origin.k..product.k.min(origin.k + self.blocking.kc);
        let columns = product.block(batch, 0..product.m, n);
        columns.k_block(k, Some(columns.c))
    }

    /// Where the next block of B starts, if any does.
    #[inline(always)]
    fn after(&self, origin: Origin, product: &Product, order: Order) -> Option<Origin> {
        let batch = origin.batch + self.blocking.batch;
        let n = origin.n + self.blocking.nc;
        let k = origin.k + self.blocking.kc;
        match order {
            Order::AlongK if k < product.k => Some(Origin { k, ..origin }),
            Order::AlongK if n < product.n => Some(Origin { n, k: 0, ..origin }),
            Order::AlongN if n < product.n => Some(Origin { n, ..origin }),
            Order::AlongN if k < product.k => Some(Origin { k, n: 0, ..origin }),
            _ => (batch < product.batch).then_some(Origin { batch, n: 0, k: 0 }),
        }
    }

    /// How often the micro-kernel steps its prefetcher in so many `rows` of a block.
    fn prefetch_steps(&self, block: &Product, rows: usize) -> usize {
        let Registers { lanes, nr } = self.registers;
        let tiles = rows.div_ceil(MR) * block.n.div_ceil(nr);
        tiles * block.k.div_ceil(VECTORS_PER_PREFETCH * lanes / nr)
    }

    /// An odd number of vectors, so that the rows spread over the sets of L1.
    fn packed_a_stride(&self, k: usize) -> usize {
        k.next_multiple_of(self.registers.lanes) | self.registers.lanes
    }

    fn packed_a_len(&self, product: &Product) -> usize {
        let Blocking { batch, mc, kc, pack_a, .. } = *self.blocking;
        if pack_a { batch * product.m.min(mc) * self.packed_a_stride(kc) } else { 0 }
    }

    /// Moves A into rows of `T`, if the blocking says so.
    ///
    /// # Safety
    /// The block is valid, and `packed` has [`Loops::packed_a_len`] elements.
    #[inline(always)]
    unsafe fn pack_a(&self, block: &mut Product, packed: *mut T) {
        if self.blocking.pack_a {
            let Product { batch, m, k, a, .. } = *block;
            block.a = Matrix::row_major(packed, m, self.packed_a_stride(k));
            // SAFETY: the caller's promise.
            unsafe { self.kernels.pack(Extent { batch, rows: m, cols: k }, &a, &block.a) };
        }
    }

    /// Moves B into panels of `T`, if the blocking says so.
    ///
    /// # Safety
    /// The block is valid, and `packed` has room for its panels.
    #[inline(always)]
    unsafe fn pack_b(&self, block: &mut Product, packed: *mut T) {
        if !self.blocking.pack_b {
            return;
        }
        let Product { batch, n, k, b, .. } = *block;
        let Registers { lanes, nr } = self.registers;
        match std::mem::replace(&mut block.b_format, Format::Panels) {
            Format::Strided => {
                // A lone panel need not be wider than its vectors.
                block.b = Matrix::panels(packed, k, n, nr.min(n.next_multiple_of(lanes)));
                // SAFETY: the caller's promise.
                unsafe { self.kernels.pack(Extent { batch, rows: k, cols: n }, &b, &block.b) };
            }
            Format::Panels => {
                block.b = Matrix::panels(packed, k, n, nr);
                let widen = converter(b.dtype, T::DTYPE);
                for col in (0..n).step_by(nr) {
                    let from = b.starting_at(0, 0, col).start;
                    // SAFETY: likewise. Prepacked panels are whole, and go one matrix at a time.
                    unsafe { widen(from, block.b.starting_at(0, 0, col).start, k * nr) };
                }
            }
        }
    }

    /// Copies the addend into C, unless the kernel can read it in runs of that length.
    ///
    /// # Safety
    /// The block is valid.
    #[inline(always)]
    unsafe fn pack_addend(&self, block: &mut Product, run: usize) {
        if block.addend.is_some_and(|addend| !addend.has_rows_of::<T>(run)) {
            let Product { batch, m, n, addend, c, .. } = self.untransposed(block);
            let addend = addend.expect("it has one");
            // SAFETY: both have that extent, and an addend that is C needs no copy.
            unsafe { self.kernels.pack(Extent { batch, rows: m, cols: n }, &addend, &c) };
            block.addend = Some(block.c);
        }
    }

    /// Applies the epilogue to a block whose sums are complete.
    ///
    /// # Safety
    /// The block is valid, and its C has been written.
    #[inline(always)]
    unsafe fn finish(&self, block: &Product) {
        if !self.store.is_plain() {
            let block = self.untransposed(block);
            // SAFETY: the caller's promise.
            unsafe { self.store.block::<T>(block.c, &block) };
        }
    }

    /// The block as the caller sees it, with contiguous rows of C. Only C and the addend are of use.
    fn untransposed(&self, block: &Product) -> Product {
        match self.blocking.transposed {
            true => Product { b_format: Format::Strided, ..*block }.transposed(),
            false => *block,
        }
    }
}

/// What prefetches the B of a block over so many `steps`.
fn b_prefetcher(&Product { n, k, b, b_format, .. }: &Product, steps: usize) -> Prefetcher {
    match b_format {
        Format::Strided => b.prefetcher(k, n, steps),
        Format::Panels => {
            let nr = b.row_stride;
            let panel_rows = Matrix { row_stride: nr * b.col_stride, col_stride: 1, ..b };
            panel_rows.prefetcher(n.div_ceil(nr), k * nr, steps)
        }
    }
}
