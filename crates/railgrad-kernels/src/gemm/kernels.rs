//! The inner loops of one instruction set behind one pointer, so that all above is compiled once.

use super::blocking::Registers;
use super::product::{Extent, Format, Matrix, Product};
use super::{gemv, microkernel, pack, panel_gemv};
use crate::dispatch;
use crate::dtype::{self, Kind, kind};
use crate::element::{bf16, f16};
use crate::number::Float;
use crate::simd::prefetch::Prefetcher;
use crate::simd::{Isa, Vector};

/// The inner loops for sums in `T`. What one set has packed, only the same set can read.
pub(crate) trait Kernels<T>: Sync {
    fn registers(&self) -> Registers;

    /// Copies elements of any strides into `T`s that are row-major or in [`Format::Panels`].
    ///
    /// # Safety
    /// Both have that extent and do not overlap. `from` holds `T` or, for `f32`, halves.
    unsafe fn pack(&self, extent: Extent, from: &Matrix, to: &Matrix);

    /// Covers a product with the micro-kernel's tiles. Each steps the `prefetcher` once for every
    /// [`microkernel::VECTORS_PER_PREFETCH`] of B.
    ///
    /// # Safety
    /// It is valid and all in `T`, except that B is as `from` of [`Kernels::pack`]. B is row-major or
    /// in panels, and C and the addend have contiguous rows.
    unsafe fn gemm(&self, product: &Product, prefetcher: &mut Prefetcher);

    /// Computes a product of a few rows.
    ///
    /// # Safety
    /// It is valid and all in `T`, except that B is as `from` of [`Kernels::pack`]. The rows of A are
    /// contiguous, and so are the columns of a strided B. Or else B is in whole panels, and C and the
    /// addend have contiguous rows.
    unsafe fn gemv(&self, product: &Product);
}

/// The kernels of the current level.
#[inline]
pub(crate) fn current<T: Float>() -> &'static dyn Kernels<T> {
    // The proof of an instruction set has no size, so nothing is allocated or leaked.
    dispatch!(isa => Box::leak(Box::new(isa)) as &dyn Kernels<T>)
}

/// The instance of a kernel for an operand of `dtype`, which is `T` or, for `f32`, a half.
macro_rules! reading {
    ($dtype:expr, $module:ident::$kernel:ident) => {
        match kind($dtype) {
            Kind::Float(dtype::Format::F16) if const { size_of::<T>() == 4 } => {
                $module::$kernel::<I, T, f16>
            }
            Kind::Float(dtype::Format::BF16) if const { size_of::<T>() == 4 } => {
                $module::$kernel::<I, T, bf16>
            }
            Kind::Float(dtype::Format::F32 | dtype::Format::F64) => $module::$kernel::<I, T, T>,
            Kind::Float(dtype::Format::F16 | dtype::Format::BF16)
            | Kind::Complex(_)
            | Kind::Bool
            | Kind::Unsigned
            | Kind::Signed => unreachable!("these kernels read their own type, or widen halves"),
        }
    };
}

impl<I: Isa, T: Float> Kernels<T> for I {
    fn registers(&self) -> Registers {
        Registers { lanes: T::Vector::<I>::LANES, nr: microkernel::nr::<I, T>() }
    }

    unsafe fn pack(&self, extent: Extent, from: &Matrix, to: &Matrix) {
        // SAFETY: the caller's promise.
        unsafe { reading!(from.dtype, pack::pack)(*self, extent, from, to) }
    }

    unsafe fn gemm(&self, product: &Product, prefetcher: &mut Prefetcher) {
        // SAFETY: the caller's promise.
        unsafe { reading!(product.b.dtype, microkernel::multiply)(*self, product, prefetcher) }
    }

    unsafe fn gemv(&self, product: &Product) {
        let kernel = match product.b_format {
            Format::Strided => reading!(product.b.dtype, gemv::multiply),
            Format::Panels => reading!(product.b.dtype, panel_gemv::multiply),
        };
        // SAFETY: the caller's promise.
        unsafe { kernel(*self, product) }
    }
}
