//! The inner loops of one instruction set behind one pointer, so that all above is compiled once.

use super::product::{Matrix, Product};
use super::{dots, pack, sparse, tiles};
use crate::dispatch;
use crate::dtype::DType;
use crate::element::{Element, bf16, f16};
use crate::number::Float;
use crate::simd::prefetch::Prefetcher;
use crate::simd::{Isa, Vector};

/// The inner loops for sums in `T`. What one set has packed, only the same set can read.
///
/// A matrix *in panels* has its columns in groups of [`Kernels::panel_cols`], each of which starts
/// `panel_stride` elements after the last. With that equal to the width, it is plain row-major.
pub(crate) trait Kernels<T>: Sync {
    /// The elements in a vector.
    fn lanes(&self) -> usize;

    /// The columns of a panel, and of the widest tile.
    fn panel_cols(&self) -> usize;

    /// Copies `[items, rows, cols]` elements of any strides into panels of `T`.
    ///
    /// # Safety
    /// Both have that many elements and do not overlap. `from` holds `T` or, for `f32`, halves.
    unsafe fn pack(&self, sizes: [usize; 3], from: &Matrix, to: &Matrix, panel_stride: usize);

    /// Computes a product as sums of outer products. Meanwhile it
    /// fetches the `next` block, a step for every [`tiles::STEP_VECTORS`] of `b` in every tile.
    ///
    /// # Safety
    /// It is valid and all in `T`, except that `b` is as `from` of [`Kernels::pack`]. `b` is in
    /// panels, and `c` and the addend have contiguous rows.
    unsafe fn tiles(&self, product: &Product, panel_stride: usize, next: &mut Prefetcher);

    /// Computes a product as dot products, with vectors along the terms.
    ///
    /// # Safety
    /// It is valid and all in `T`, except that `b` is as `from` of [`Kernels::pack`]. The rows of
    /// `a` and the columns of `b` are contiguous.
    unsafe fn dots(&self, product: &Product);

    /// Whether [`Kernels::sparse`] may be called.
    fn has_sparse(&self) -> bool {
        false
    }

    /// As [`Kernels::tiles`], for an `a` with many zeros.
    ///
    /// # Safety
    /// As for [`Kernels::tiles`], with a packed `b`. The rows of `a` are contiguous.
    unsafe fn sparse(&self, _product: &Product, _panel_stride: usize, _next: &mut Prefetcher) {
        unreachable!("these kernels skip no zeros")
    }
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
        match $dtype {
            DType::F16 if const { size_of::<T>() == 4 } => $module::$kernel::<I, T, f16>,
            DType::BF16 if const { size_of::<T>() == 4 } => $module::$kernel::<I, T, bf16>,
            _ => $module::$kernel::<I, T, T>,
        }
    };
}

impl<I: Isa, T: Float> Kernels<T> for I {
    fn lanes(&self) -> usize {
        T::Vector::<I>::LANES
    }

    fn panel_cols(&self) -> usize {
        tiles::panel_cols::<I, T>()
    }

    unsafe fn pack(&self, sizes: [usize; 3], from: &Matrix, to: &Matrix, panel_stride: usize) {
        // SAFETY: the caller's promise.
        unsafe { reading!(from.dtype, pack::pack)(*self, sizes, from, to, panel_stride) }
    }

    unsafe fn tiles(&self, product: &Product, panel_stride: usize, next: &mut Prefetcher) {
        // SAFETY: the caller's promise.
        unsafe { reading!(product.b.dtype, tiles::multiply)(*self, product, panel_stride, next) }
    }

    unsafe fn dots(&self, product: &Product) {
        // SAFETY: the caller's promise.
        unsafe { reading!(product.b.dtype, dots::multiply)(*self, product) }
    }

    fn has_sparse(&self) -> bool {
        sparse::exists::<I, T>()
    }

    unsafe fn sparse(&self, product: &Product, panel_stride: usize, next: &mut Prefetcher) {
        if const { !sparse::exists::<I, T>() } {
            unreachable!("these kernels skip no zeros")
        }
        // SAFETY: the caller's promise.
        unsafe { sparse::multiply::<I, T>(*self, product, panel_stride, next) }
    }
}

/// `a * b + sums`, where `b` was loaded from `S`s. If that is `u32`, both hold pairs of `bf16`.
///
/// # Safety
/// For pairs, as for [`Vector::mul_add_pairs`].
#[inline(always)]
pub(super) unsafe fn multiply_add<I: Isa, T: Float, S: Element>(
    a: T::Vector<I>,
    b: T::Vector<I>,
    sums: T::Vector<I>,
) -> T::Vector<I> {
    if const { matches!(S::DTYPE, DType::U32) } {
        // SAFETY: the caller's promise.
        unsafe { a.mul_add_pairs(b, sums) }
    } else {
        a.mul_add(b, sums)
    }
}
