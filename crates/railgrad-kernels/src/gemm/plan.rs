//! A strategy with the kernels that carry it out: what computes a block of C on one thread.

#[cfg(target_arch = "x86_64")]
use super::amx;
use super::blocking::{Blocking, Registers, matrices_per_call};
use super::integer;
use super::kernels::{self, Kernels};
use super::loops::{Loops, Order};
use super::microkernel::MR;
use super::panel_gemv::MAX_PANELS;
use super::partition::{Axes, Axis};
use super::product::{Format, Matrix, Product};
use super::store::Store;
use super::strategy::{Bf16Unit, Cpu, GEMV_M, Strategy, choose};
use crate::error::Result;
use crate::memory::scratch::Scratch;
use crate::number::Float;
use crate::simd::prefetch::Prefetcher;
use crate::threads::ranges::spans;

/// The most rows and columns of C that wait in `f32` to be rounded to halves. More rows share a
/// packed B, and more columns a packed A. The columns are a multiple of every NR.
const UNROUNDED_M: usize = 528;
const UNROUNDED_N: usize = 512;

/// How products of one shape and layout are computed, with sums in `T` if they are floats.
///
/// The plan alone fixes the order of each sum. So a block of C gets the same bits from it as the
/// whole does, however the whole is cut up.
#[derive(Clone, Copy)]
pub(crate) struct Plan<T: 'static> {
    pub(super) kernels: &'static dyn Kernels<T>,
    pub(super) registers: Registers,
    pub(super) strategy: Strategy,
}

impl<T: Float> Plan<T> {
    /// The plan for products with the sizes, strides and dtypes of this one. It widens halves.
    #[inline]
    pub(crate) fn new(product: &Product) -> Self {
        Self::on(product, kernels::current(), Bf16Unit::None)
    }

    #[inline]
    pub(super) fn on(product: &Product, kernels: &'static dyn Kernels<T>, bf16: Bf16Unit) -> Self {
        let registers = kernels.registers();
        let fits = product.b_format == Format::Strided || product.b.row_stride == registers.nr;
        assert!(fits, "the matrix was packed for another instruction set");
        Self { kernels, registers, strategy: choose::<T>(product, Cpu { registers, bf16 }) }
    }

    /// What it takes to cut the product that was planned for along M and N.
    #[inline]
    pub(super) fn axes(&self, product: &Product) -> Axes {
        let nr = self.registers.nr;
        let oriented = |blocking: Blocking, m: Axis, n: Axis| match blocking.transposed {
            true => Axes { m: n, n: m },
            false => Axes { m, n },
        };
        let tiled_m = |blocking: Blocking| Axis::new(MR, blocking.pack_a || blocking.prefetch_a);
        let is_prepacked = product.b_format == Format::Panels;
        match self.strategy {
            Strategy::Integer => integer::AXES,
            #[cfg(target_arch = "x86_64")]
            Strategy::Amx => amx::AXES,
            Strategy::Gemv(blocking) => {
                let grain = if is_prepacked { MAX_PANELS * nr } else { GEMV_M };
                oriented(blocking, Axis::new(GEMV_M, blocking.pack_a), Axis::new(grain, true))
            }
            Strategy::Streamed(blocking) => oriented(
                blocking,
                tiled_m(blocking),
                Axis { stays_long: true, ..Axis::new(nr, true) },
            ),
            Strategy::Packed(blocking) if is_prepacked && !(blocking.pack_a || blocking.pack_b) => {
                oriented(blocking, Axis::prefetched(MR), Axis::prefetched(nr))
            }
            Strategy::Packed(blocking) => oriented(
                blocking,
                tiled_m(blocking),
                Axis::new(nr, blocking.pack_b || is_prepacked),
            ),
            _ => Axes { m: Axis::new(MR, false), n: Axis::new(nr, false) },
        }
    }

    /// Computes a product on this thread.
    ///
    /// # Safety
    /// It is valid, has the strides and dtypes that were planned for, and no larger sizes. Each
    /// matrix holds `T` or, for `f32`, halves, or else all hold the same integers. The rows of C
    /// are contiguous.
    #[inline]
    pub(crate) unsafe fn multiply(&self, product: &Product) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.multiply_with(product, &Store::default()) }
    }

    /// As [`Plan::multiply`], with an epilogue, which integers do not have.
    ///
    /// # Safety
    /// As for that, and C is a part of the array that the `store` is for.
    #[inline]
    pub(super) unsafe fn multiply_with(&self, product: &Product, store: &Store) -> Result<()> {
        let writes_c = match self.strategy {
            Strategy::Integer => true,
            Strategy::Amx => store.is_plain(),
            _ => product.c.dtype == T::DTYPE,
        };
        // SAFETY: the caller's promise.
        unsafe {
            if writes_c { self.run(product, store) } else { self.run_rounded(product, store) }
        }
    }

    /// # Safety
    /// As for [`Plan::multiply_with`], and the strategy can write the dtype of C.
    #[inline]
    unsafe fn run(&self, product: &Product, store: &Store) -> Result<()> {
        let Self { kernels, registers, .. } = *self;
        let loops = |blocking| Loops { kernels, registers, blocking, store };
        // SAFETY: the caller's promise, and the strategy was chosen for such a product.
        unsafe {
            let unblocked = |block: &Product| {
                kernels.gemm(block, &mut Prefetcher::default());
                if !store.is_plain() {
                    store.block::<T>(block.c, block);
                }
            };
            match &self.strategy {
                Strategy::Integer => integer::multiply(product)?,
                #[cfg(target_arch = "x86_64")]
                Strategy::Amx => amx::multiply(product)?,
                #[cfg(not(target_arch = "x86_64"))]
                Strategy::Amx => unreachable!("only x86-64 has it"),
                Strategy::Bf16Pairs => {
                    unreachable!("the product of the pairs has a plan of its own")
                }
                Strategy::Gemv(blocking) => loops(blocking).gemv(product)?,
                Strategy::Small => unblocked(product),
                Strategy::TinyBatched { per_call } => spans(product.batch, *per_call)
                    .for_each(|batch| unblocked(&product.block(batch, 0..product.m, 0..product.n))),
                Strategy::Streamed(blocking) => loops(blocking).gemm(product, Order::AlongN)?,
                Strategy::Packed(blocking) => loops(blocking).gemm(product, Order::AlongK)?,
            }
        }
        Ok(())
    }

    /// Works through blocks of C whose sums wait in `T`.
    ///
    /// # Safety
    /// As for [`Plan::multiply_with`].
    unsafe fn run_rounded(&self, product: &Product, store: &Store) -> Result<()> {
        let n = product.n.min(UNROUNDED_N * (UNROUNDED_M / product.m).max(1));
        let m = product.m.min(UNROUNDED_M * (UNROUNDED_N / n).max(1));
        let batch = matrices_per_call::<T>(product);
        let mut scratch = Scratch::new::<T>(batch * m * n)?;
        for batch in spans(product.batch, batch) {
            for m in spans(product.m, m) {
                for n in spans(product.n, n) {
                    let block = product.block(batch.clone(), m.clone(), n);
                    let sums = Matrix::row_major(scratch.start::<T>(), block.m, block.n);
                    // SAFETY: a block of a valid product, and the scratch has room for its sums.
                    unsafe {
                        self.run(&Product { c: sums, ..block }, &Store::default())?;
                        store.block::<T>(sums, &block);
                    }
                }
            }
        }
        Ok(())
    }
}
