//! What is done to one cell of a [`Nest`](super::nest::Nest): a copy of its bytes, or a sum.
//!
//! The copies are the size classes of `memcpy`, chosen once for a whole op instead of for each call.

use crate::element::Complex;
use crate::number::Number;
use crate::simd::memcpy::copy_bytes;
use crate::vectorize;
use std::marker::PhantomData;

/// Rows of this many elements repay a vector loop.
const VECTOR_ROW: usize = 16;

/// A way to bring one cell to another.
pub(super) trait Transfer: Copy + Sync {
    /// The bytes of a cell, if the compiler knows them.
    const EXACTLY: Option<usize> = None;

    /// # Safety
    /// Both cells are valid and aligned for their elements, and nothing else uses `to`.
    unsafe fn apply(self, from: *const u8, to: *mut u8);

    /// As [`apply`](Self::apply), but it may spoil the cell that follows `to`, if that is quicker.
    ///
    /// # Safety
    /// As for that, and the same holds of the cells that follow the two.
    #[inline(always)]
    unsafe fn apply_spilling(self, from: *const u8, to: *mut u8) {
        // SAFETY: the caller's promise.
        unsafe { self.apply(from, to) }
    }
}

/// Copies exactly `N` bytes.
#[derive(Clone, Copy)]
pub(super) struct Exact<const N: usize>;

impl<const N: usize> Transfer for Exact<N> {
    const EXACTLY: Option<usize> = Some(N);

    #[inline(always)]
    unsafe fn apply(self, from: *const u8, to: *mut u8) {
        // SAFETY: the caller's promise.
        unsafe { to.copy_from_nonoverlapping(from, N) }
    }
}

/// Copies from `N` to `2 * N` bytes, as the first `N` and the last `N`.
#[derive(Clone, Copy)]
pub(super) struct Ends<const N: usize>(pub usize);

impl<const N: usize> Transfer for Ends<N> {
    #[inline(always)]
    unsafe fn apply(self, from: *const u8, to: *mut u8) {
        // SAFETY: the caller's promise; both parts lie inside the cell.
        unsafe {
            Exact::<N>.apply(from, to);
            Exact::<N>.apply(from.add(self.0 - N), to.add(self.0 - N));
        }
    }

    #[inline(always)]
    unsafe fn apply_spilling(self, from: *const u8, to: *mut u8) {
        // SAFETY: the caller's promise; two cells have at least this many bytes.
        unsafe { to.copy_from_nonoverlapping(from, 2 * N) }
    }
}

/// Copies any number of bytes.
#[derive(Clone, Copy)]
pub(super) struct Long(pub usize);

impl Transfer for Long {
    #[inline(always)]
    unsafe fn apply(self, from: *const u8, to: *mut u8) {
        // SAFETY: the caller's promise.
        unsafe { copy_bytes(from, to, self.0) }
    }
}

/// Evaluates an expression with a name for the [`Transfer`] that copies so many bytes.
macro_rules! with_copy {
    ($bytes:expr, $copy:ident => $body:expr) => {
        $crate::ops::index::cell::with_copy!(@rows $bytes, bytes, $copy, $body;
            1 => Exact::<1>,
            2 => Exact::<2>,
            3 => Ends::<2>(bytes),
            4 => Exact::<4>,
            5..8 => Ends::<4>(bytes),
            8 => Exact::<8>,
            9..=16 => Ends::<8>(bytes),
            17..=32 => Ends::<16>(bytes),
            _ => Long(bytes),
        )
    };
    (@rows $count:expr, $bytes:ident, $copy:ident, $body:expr; $($size:pat => $class:expr,)+) => {{
        use $crate::ops::index::cell::{Ends, Exact, Long};
        let $bytes: usize = $count;
        match $bytes {
            $($size => {
                let $copy = $class;
                $body
            })+
        }
    }};
}

pub(super) use with_copy;

/// Adds a single element.
#[derive(Clone, Copy)]
pub(super) struct Add<T>(pub PhantomData<T>);

impl<T: Term> Transfer for Add<T> {
    #[inline(always)]
    unsafe fn apply(self, from: *const u8, to: *mut u8) {
        let to = to.cast::<T>();
        // SAFETY: the caller's promise.
        unsafe { *to = (*to).add(*from.cast()) }
    }
}

/// Adds so many elements.
#[derive(Clone, Copy)]
pub(super) struct AddRow<T>(pub usize, pub PhantomData<T>);

impl<T: Term> Transfer for AddRow<T> {
    #[inline(always)]
    unsafe fn apply(self, from: *const u8, to: *mut u8) {
        // SAFETY: the caller's promise.
        let terms = unsafe { std::slice::from_raw_parts(from.cast::<T>(), self.0) };
        // SAFETY: the caller's promise.
        let sums = unsafe { std::slice::from_raw_parts_mut(to.cast::<T>(), self.0) };
        if self.0 < VECTOR_ROW { add_row(sums, terms) } else { vectorize!(add_row(sums, terms)) }
    }
}

#[inline(always)]
fn add_row<T: Term>(sums: &mut [T], terms: &[T]) {
    for (sum, &term) in sums.iter_mut().zip(terms) {
        *sum = sum.add(term);
    }
}

/// An element that can be added. A sum of bools says whether any holds.
pub(super) trait Term: Copy + Sync {
    fn add(self, other: Self) -> Self;
}

impl<T: Number> Term for T {
    #[inline(always)]
    fn add(self, other: Self) -> Self {
        self.plus(other)
    }
}

impl<T: Number> Term for Complex<T> {
    #[inline(always)]
    fn add(self, other: Self) -> Self {
        Self::new(self.re.plus(other.re), self.im.plus(other.im))
    }
}

impl Term for bool {
    #[inline(always)]
    fn add(self, other: Self) -> Self {
        self | other
    }
}
