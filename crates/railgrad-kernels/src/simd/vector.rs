//! The operations on explicit vectors, for the loops that the compiler cannot find by itself.

use crate::element::{Element, bf16, f16};
use std::ops::{Add, Mul};

/// The most lanes that a register has.
pub(crate) const MAX_LANES: usize = 16;

/// Zeros in memory for a vector of so many lanes. A longer one than a register does not compile.
macro_rules! spilled {
    ($lanes:expr) => {{
        const { assert!($lanes <= MAX_LANES) };
        [T::default(); MAX_LANES]
    }};
}

/// A register of `T`s, or several, in the instruction set `I`. Pointers need no alignment.
pub trait Vector<I: Copy, T: Element + Add<Output = T>>:
    Copy + Add<Output = Self> + Mul<Output = Self>
{
    /// The number of elements, a power of two.
    const LANES: usize;

    /// `x` in every lane.
    fn splat(isa: I, x: T) -> Self;

    /// `self * factor + addend`, rounded once where the instruction set can.
    fn mul_add(self, factor: Self, addend: Self) -> Self;

    /// As `mul_add`, where each lane of both factors is two `bf16`, and both products are added.
    /// Subnormal numbers count as zero.
    ///
    /// # Safety
    /// It is the widest vector of `f32` on x86-64, and the CPU has `avx512bf16`.
    unsafe fn mul_add_pairs(self, _factor: Self, _addend: Self) -> Self {
        unreachable!("this vector has no products of pairs")
    }

    /// The lanes of the two in turns: first those of the lower halves, then those of the upper.
    fn interleave(self, other: Self) -> (Self, Self);

    /// # Safety
    /// `from` has `LANES` elements.
    unsafe fn load(isa: I, from: *const T) -> Self;

    /// # Safety
    /// `to` has room for `LANES` elements.
    unsafe fn store(self, to: *mut T);

    /// A non-temporal store, where the instruction set has one.
    ///
    /// # Safety
    /// As for `store`, and `to` is aligned to the vector. A store fence comes before the next access.
    #[inline(always)]
    unsafe fn stream(self, to: *mut T) {
        // SAFETY: the caller's promise.
        unsafe { self.store(to) }
    }

    /// Loads `len` elements, and zeros into the other lanes.
    ///
    /// # Safety
    /// `from` has `len` elements, and `len <= LANES`.
    #[inline(always)]
    unsafe fn load_first(isa: I, from: *const T, len: usize) -> Self {
        // SAFETY: the caller's promise.
        unsafe { Self::load_lanes(isa, from, [0, len]) }
    }

    /// Loads the lanes from `start` to before `end`, and zeros into the others.
    ///
    /// # Safety
    /// `from` has elements at those indices, and `start <= end <= LANES`.
    #[inline(always)]
    unsafe fn load_lanes(isa: I, from: *const T, [start, end]: [usize; 2]) -> Self {
        if end - start == Self::LANES {
            // SAFETY: the caller's promise.
            return unsafe { Self::load(isa, from) };
        }
        let mut lanes = spilled!(Self::LANES);
        // SAFETY: only those lanes are read, and `lanes` holds any vector.
        unsafe {
            for lane in (0..Self::LANES).filter(|lane| (start..end).contains(lane)) {
                lanes[lane] = from.wrapping_add(lane).read_unaligned();
            }
            Self::load(isa, lanes.as_ptr())
        }
    }

    /// Stores the first `len` lanes.
    ///
    /// # Safety
    /// `to` has room for `len` elements, and `len <= LANES`.
    #[inline(always)]
    unsafe fn store_first(self, to: *mut T, len: usize) {
        let mut lanes = spilled!(Self::LANES);
        // SAFETY: `lanes` holds any vector, and only lanes below `len` are written.
        unsafe {
            self.store(lanes.as_mut_ptr());
            for lane in (0..Self::LANES).filter(|&lane| lane < len) {
                to.add(lane).write_unaligned(lanes[lane]);
            }
        }
    }

    /// Loads `LANES` elements of `f16`, widened.
    ///
    /// # Safety
    /// As for [`Vector::load`].
    #[inline(never)] // Without an instruction for it, it is long.
    unsafe fn load_f16(isa: I, from: *const f16) -> Self {
        // SAFETY: the caller's promise.
        unsafe { Self::load_cast(isa, from) }
    }

    /// Loads `LANES` elements of `bf16`, widened.
    ///
    /// # Safety
    /// As for [`Vector::load`].
    #[inline(always)]
    unsafe fn load_bf16(isa: I, from: *const bf16) -> Self {
        // SAFETY: the caller's promise.
        unsafe { Self::load_cast(isa, from) }
    }

    /// As [`Vector::load`], casting the elements one by one.
    ///
    /// # Safety
    /// As for [`Vector::load`].
    #[inline(always)]
    unsafe fn load_cast<S: Element>(isa: I, from: *const S) -> Self {
        let mut lanes = spilled!(Self::LANES);
        // SAFETY: the caller's promise, and `lanes` holds any vector.
        unsafe {
            for (index, lane) in lanes[..Self::LANES].iter_mut().enumerate() {
                *lane = from.add(index).read_unaligned().cast();
            }
            Self::load(isa, lanes.as_ptr())
        }
    }

    /// The sum of the lanes, by halving.
    #[inline(always)]
    fn sum(self) -> T {
        let mut lanes = spilled!(Self::LANES);
        let mut half = Self::LANES / 2;
        // SAFETY: `lanes` holds any vector.
        unsafe { self.store(lanes.as_mut_ptr()) };
        while half > 0 {
            (0..half).for_each(|lane| lanes[lane] = lanes[lane] + lanes[lane + half]);
            half /= 2;
        }
        lanes[0]
    }

    /// Transposes the square that the first `LANES` of `rows` form. No bit of a lane changes.
    #[inline(always)]
    fn transpose(rows: &mut [Self; MAX_LANES]) {
        // Each round of perfect shuffles moves one bit from the row's index to the lane's.
        for _ in 0..Self::LANES.ilog2() {
            let before = *rows;
            for row in 0..Self::LANES / 2 {
                (rows[2 * row], rows[2 * row + 1]) =
                    before[row].interleave(before[row + Self::LANES / 2]);
            }
        }
    }
}

/// Defines a vector type from one expression for each operation.
///
/// A vector can only be made from the proof of its instruction set, so its existence makes the
/// intrinsics safe to call.
macro_rules! vector {
    (
        $name:ident($register:ty): [$element:ty; $lanes:literal] in $isa:ty;
        splat: $splat:expr, load: $load:expr, store: $store:expr, add: $add:expr, mul: $mul:expr,
        mul_add: |$x:ident, $y:ident, $z:ident| $mul_add:expr,
        interleave: |$a:ident, $b:ident| $interleave:expr,
        $(transpose: $transpose:expr,)?
        $(mul_add_pairs: $pairs:expr,)?
        $(stream: $stream:expr,)?
        $(load_lanes: |$from:ident, $start:ident, $end:ident| $load_lanes:expr,
          store_first: |$to:ident, $stored:ident, $value:ident| $store_first:expr,)?
        $(widen: $($widen:ident($half:ident) = |$halves:ident| $widened:expr,)+)?
    ) => {
        #[doc = concat!($lanes, " lanes of `", stringify!($element), "`.")]
        #[derive(Clone, Copy)]
        #[repr(transparent)]
        pub struct $name($register);

        $crate::simd::vector::vector!(@operator $name, Add, add, $add);
        $crate::simd::vector::vector!(@operator $name, Mul, mul, $mul);

        #[allow(unused_unsafe, reason = "the portable vectors need none")]
        impl $crate::simd::Vector<$isa, $element> for $name {
            const LANES: usize = $lanes;

            #[inline(always)]
            fn splat(_: $isa, x: $element) -> Self {
                // SAFETY: the argument proves the instruction set.
                Self(unsafe { $splat(x) })
            }

            #[inline(always)]
            fn mul_add(self, factor: Self, addend: Self) -> Self {
                let $x = self.0;
                let $y = factor.0;
                let $z = addend.0;
                // SAFETY: `self` proves the instruction set.
                Self(unsafe { $mul_add })
            }

            #[inline(always)]
            fn interleave(self, other: Self) -> (Self, Self) {
                let $a = self.0;
                let $b = other.0;
                // SAFETY: `self` proves the instruction set.
                let (lower, upper) = unsafe { $interleave };
                (Self(lower), Self(upper))
            }

            #[inline(always)]
            unsafe fn load(_: $isa, from: *const $element) -> Self {
                // SAFETY: the argument proves the instruction set, and the caller the memory.
                Self(unsafe { $load(from) })
            }

            #[inline(always)]
            unsafe fn store(self, to: *mut $element) {
                // SAFETY: `self` proves the instruction set, and the caller the memory.
                unsafe { $store(to, self.0) }
            }

            $(
                #[inline(always)]
                fn transpose(rows: &mut [Self; $crate::simd::vector::MAX_LANES]) {
                    // SAFETY: the rows prove the instruction set, and each is just a register.
                    unsafe { $transpose(&mut *rows.as_mut_ptr().cast::<[$register; $lanes]>()) }
                }
            )?

            $(
                #[inline(always)]
                unsafe fn mul_add_pairs(self, factor: Self, addend: Self) -> Self {
                    // SAFETY: the caller's promise.
                    Self(unsafe { $pairs(self.0, factor.0, addend.0) })
                }
            )?

            $(
                #[inline(always)]
                unsafe fn stream(self, to: *mut $element) {
                    // SAFETY: as for `store`.
                    unsafe { $stream(to, self.0) }
                }
            )?

            $(
                #[inline(always)]
                unsafe fn load_lanes(_: $isa, $from: *const $element, [$start, $end]: [usize; 2]) -> Self {
                    // SAFETY: as for `load`; lanes that are masked off touch no memory.
                    Self(unsafe { $load_lanes })
                }

                #[inline(always)]
                unsafe fn store_first(self, $to: *mut $element, $stored: usize) {
                    let $value = self.0;
                    // SAFETY: as for `store`; lanes that are masked off touch no memory.
                    unsafe { $store_first }
                }
            )?

            $($(
                #[inline(always)]
                unsafe fn $widen(_: $isa, $halves: *const $crate::element::$half) -> Self {
                    // SAFETY: as for `load`.
                    Self(unsafe { $widened })
                }
            )+)?
        }
    };
    (@operator $name:ident, $trait:ident, $method:ident, $function:expr) => {
        impl std::ops::$trait for $name {
            type Output = Self;

            #[inline(always)]
            #[allow(unused_unsafe, reason = "the portable vectors need none")]
            fn $method(self, other: Self) -> Self {
                // SAFETY: `self` proves the instruction set.
                Self(unsafe { $function(self.0, other.0) })
            }
        }
    };
}

pub(super) use vector;

#[cfg(test)]
mod tests {
    use super::*;
    use crate::number::Float;
    use crate::simd::Isa;
    use crate::{dispatch, testing::at_every_level};

    fn check<I: Isa, T: Float>(isa: I) {
        let lanes = T::Vector::<I>::LANES;
        let values: Vec<T> = (0..lanes * lanes).map(|i| T::of(i as f64 + 1.0)).collect();
        let read = |vector: T::Vector<I>, len: usize| {
            let mut out = vec![T::ZERO; len];
            // SAFETY: `out` has `len` elements, which no caller sets above the lanes.
            unsafe { vector.store_first(out.as_mut_ptr(), len) };
            out
        };
        // SAFETY: `values` has `lanes` rows of `lanes`.
        let load = |row: usize, len| unsafe {
            T::Vector::load_first(isa, &raw const values[row * lanes..][..lanes] as _, len)
        };
        for len in 0..=lanes {
            assert_eq!(read(load(0, len), len), values[..len]);
            assert_eq!(load(0, len).sum(), T::of((len * (len + 1) / 2) as f64));
        }
        for (start, end) in (0..=lanes).flat_map(|end| (0..=end).map(move |start| (start, end))) {
            let inside = values[start..end].to_vec();
            // SAFETY: those lanes are just the elements of `inside`.
            let vector = unsafe {
                Vector::load_lanes(isa, inside.as_ptr().wrapping_sub(start), [start, end])
            };
            let expected = [&vec![T::ZERO; start], &inside, &vec![T::ZERO; lanes - end]];
            assert!(read(vector, lanes).iter().eq(expected.into_iter().flatten()));
        }
        let row = load(0, lanes);
        let two = T::Vector::splat(isa, T::of(2.0));
        assert_eq!(read(row.mul_add(two, row), lanes), read(row * two + row, lanes));
        let mut rows = std::array::from_fn(|row| load(row % lanes, lanes));
        Vector::transpose(&mut rows);
        for (column, &vector) in rows[..lanes].iter().enumerate() {
            assert!(read(vector, lanes).iter().eq(values[column..].iter().step_by(lanes)));
        }
    }

    #[test]
    fn vectors_load_store_sum_and_transpose() {
        at_every_level(|| dispatch!(isa => (check::<_, f32>(isa), check::<_, f64>(isa))).0);
    }
}
