//! What is done to one cell of a [`Nest`](super::nest::Nest): a copy of its bytes, or a loop.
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

    /// Whether a cell may be a row that is long enough for one task to own. The loops of the others
    /// do not ask whose a cell is.
    const MAY_BE_OWNED: bool = Self::EXACTLY.is_none();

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

/// Runs a loop from a cell of `T`s to one of `O`s. If it `IS_SINGLE`, the compiler knows that they
/// have one element each.
pub(super) struct Update<'a, T, O, F, const IS_SINGLE: bool> {
    len: usize,
    body: &'a F,
    types: PhantomData<fn(T, O)>,
}

impl<'a, T, O, F, const IS_SINGLE: bool> Update<'a, T, O, F, IS_SINGLE> {
    /// For cells of `len` elements. `body` is `#[inline(always)]`.
    pub fn new(len: usize, body: &'a F) -> Self {
        Self { len, body, types: PhantomData }
    }
}

impl<T, O, F, const IS_SINGLE: bool> Copy for Update<'_, T, O, F, IS_SINGLE> {}

impl<T, O, F, const IS_SINGLE: bool> Clone for Update<'_, T, O, F, IS_SINGLE> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T, O, F, const IS_SINGLE: bool> Transfer for Update<'_, T, O, F, IS_SINGLE>
where
    F: Fn(&[T], &mut [O]) + Sync,
{
    const MAY_BE_OWNED: bool = !IS_SINGLE;

    #[inline(always)]
    unsafe fn apply(self, from: *const u8, to: *mut u8) {
        let len = if IS_SINGLE { 1 } else { self.len };
        // SAFETY: the caller's promise.
        let from = unsafe { std::slice::from_raw_parts(from.cast::<T>(), len) };
        // SAFETY: the caller's promise.
        let to = unsafe { std::slice::from_raw_parts_mut(to.cast::<O>(), len) };
        let body = self.body;
        if IS_SINGLE || len < VECTOR_ROW { body(from, to) } else { vectorize!(body(from, to)) }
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
