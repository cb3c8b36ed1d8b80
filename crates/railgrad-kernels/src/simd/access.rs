//! Moving elements between memory and vectors: partly, widened, transposed, or ahead of time.

use super::vector::MAX_LANES;
use super::{Isa, Vector};
use crate::dtype::{DType, is_half};
use crate::element::Element;
use crate::number::Float;

/// Loads a vector, or `len` elements and then zeros, widened to `T`.
///
/// # Safety
/// As for [`Vector::load_first`]. `S` is `T` or a half.
#[inline(always)]
pub(crate) unsafe fn load<I: Isa, T: Float, S: Element>(
    isa: I,
    from: *const S,
    len: Option<usize>,
) -> T::Vector<I> {
    // SAFETY: the caller's promise.
    unsafe {
        if const { is_half(S::DTYPE) } {
            let mut padded = [S::default(); MAX_LANES];
            let mut from = from;
            if let Some(len) = len {
                padded.as_mut_ptr().copy_from_nonoverlapping(from, len);
                from = padded.as_ptr();
            }
            return if S::DTYPE == DType::F16 {
                Vector::load_f16(isa, from.cast())
            } else {
                Vector::load_bf16(isa, from.cast())
            };
        }
        match len {
            None => Vector::load(isa, from.cast()),
            Some(len) => Vector::load_first(isa, from.cast(), len),
        }
    }
}

/// Stores the first `len` lanes, or all.
///
/// # Safety
/// As for [`Vector::store_first`].
#[inline(always)]
pub(crate) unsafe fn store<I: Isa, T: Float>(vector: T::Vector<I>, to: *mut T, len: Option<usize>) {
    // SAFETY: the caller's promise.
    unsafe {
        match len {
            None => vector.store(to),
            Some(len) => vector.store_first(to, len),
        }
    }
}

/// Turns contiguous columns into contiguous rows: a full square, or the `[rows, cols]` of an edge.
/// Each address comes with its stride.
///
/// # Safety
/// Both have that many elements. `S` is `T` or a half.
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "plain ranges unroll, and compile soonest")]
pub(crate) unsafe fn transpose_square<I: Isa, T: Float, S: Element>(
    isa: I,
    (mut from, col_stride): (*const S, usize),
    (mut to, row_stride): (*mut T, usize),
    edge: Option<[usize; 2]>,
) {
    let lanes = T::Vector::<I>::LANES;
    let [rows, cols] = edge.unwrap_or([lanes; 2]);
    let mut vectors = [T::Vector::<I>::splat(isa, T::ZERO); _];
    // Loops of a fixed length keep the vectors in registers. Halves would make that too much code.
    let loads = if size_of::<S>() == size_of::<T>() { lanes } else { cols };
    // SAFETY: the caller's promise.
    unsafe {
        for col in 0..loads {
            if col < cols {
                vectors[col] = load::<I, T, S>(isa, from, edge.and(Some(rows)));
            }
            from = from.wrapping_add(col_stride);
        }
        Vector::transpose(&mut vectors);
        for row in 0..lanes {
            if row < rows {
                store::<I, T>(vectors[row], to, edge.and(Some(cols)));
            }
            to = to.wrapping_add(row_stride);
        }
    }
}

/// Asks for the line at an address, which need not be valid, to be in the cache of that `LEVEL`.
#[inline(always)]
pub(crate) fn prefetch<const LEVEL: u8>(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 CPU has the instruction, and it never faults.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _MM_HINT_T1, _mm_prefetch};
        match LEVEL {
            1 => _mm_prefetch(address.cast(), _MM_HINT_T0),
            _ => _mm_prefetch(address.cast(), _MM_HINT_T1),
        }
    }
    #[cfg(all(target_arch = "aarch64", not(miri)))]
    // SAFETY: a hint, which never faults.
    unsafe {
        use std::arch::asm;
        match LEVEL {
            1 => {
                asm!("prfm pldl1keep, [{}]", in(reg) address, options(readonly, nostack, preserves_flags))
            }
            _ => {
                asm!("prfm pldl2keep, [{}]", in(reg) address, options(readonly, nostack, preserves_flags))
            }
        }
    }
    let _ = address;
}
