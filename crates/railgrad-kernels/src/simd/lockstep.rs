//! A [`Vector`] of four AVX2 registers of `f32`, which go through a formula together, step by step.
//!
//! A polynomial is one long chain of steps. With only 16 registers, the compiler finishes one
//! vector's chain before it starts the next, and the CPU sees too few at once to stay busy.

use super::x86::{Avx2, F32x8};
use super::{Isa, Vector};
use crate::number::Real;
use std::arch::x86_64::*;
use std::mem::transmute;
use std::ops::{Add, BitAnd, Div, Mul, Neg, Shl, Sub};

/// Each lane gets the bits that a lone `f32` would.
///
/// Its methods need AVX2. [`Real::of`] makes one without the proof of that, so it is only for
/// formulas, whose arguments are that proof.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Lockstep([__m256; 4]);

/// The bit patterns of a [`Lockstep`].
#[derive(Clone, Copy)]
pub(crate) struct Words([__m256i; 4]);

/// The four values of an expression of intrinsics.
#[rustfmt::skip]
macro_rules! each {
    (|$i:pat_param| $value:expr) => {
        // SAFETY: these types are only used where the CPU has AVX2 and FMA.
        unsafe {[
            { let $i = 0; $value },
            { let $i = 1; $value },
            { let $i = 2; $value },
            { let $i = 3; $value },
        ]}
    };
}

macro_rules! operators {
    ($type:ty: $($trait:ident $method:ident $intrinsic:ident),+) => {$(
        impl $trait for $type {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                Self(each!(|i| $intrinsic(self.0[i], other.0[i])))
            }
        }
    )+};
}

operators!(Lockstep: Add add _mm256_add_ps, Sub sub _mm256_sub_ps, Mul mul _mm256_mul_ps, Div div _mm256_div_ps);
operators!(Words: Add add _mm256_add_epi32, Sub sub _mm256_sub_epi32, BitAnd bitand _mm256_and_si256);

impl Neg for Lockstep {
    type Output = Self;

    #[inline(always)]
    fn neg(self) -> Self {
        Self(each!(|i| _mm256_xor_ps(self.0[i], _mm256_set1_ps(-0.0))))
    }
}

impl Shl<usize> for Words {
    type Output = Self;

    #[inline(always)]
    fn shl(self, bits: usize) -> Self {
        Self(each!(|i| _mm256_sll_epi32(self.0[i], _mm_cvtsi32_si128(bits as i32))))
    }
}

impl Vector<Avx2, f32> for Lockstep {
    const LANES: usize = 4 * F32x8::LANES;

    #[inline(always)]
    fn splat(_: Avx2, x: f32) -> Self {
        Self(each!(|_| _mm256_set1_ps(x)))
    }

    #[inline(always)]
    fn mul_add(self, factor: Self, addend: Self) -> Self {
        let sums = each!(|i| _mm256_fmadd_ps(self.0[i], factor.0[i], addend.0[i]));
        // SAFETY: as in `each`.
        Self(unsafe { together(sums) })
    }

    #[inline(always)]
    fn interleave(self, other: Self) -> (Self, Self) {
        let part = |x: Self, i: usize| {
            // SAFETY: an `F32x8` is one register, and `x` proves its instruction set.
            unsafe { transmute::<__m256, F32x8>(x.0[i]) }
        };
        let pairs =
            [0, 1, 2, 3].map(|i| <[F32x8; 2]>::from(part(self, i).interleave(part(other, i))));
        // SAFETY: both are eight registers in a row.
        unsafe { transmute::<[[F32x8; 2]; 4], [Self; 2]>(pairs) }.into()
    }

    #[inline(always)]
    unsafe fn load(_: Avx2, from: *const f32) -> Self {
        // SAFETY: the caller's promise.
        unsafe { from.cast::<Self>().read_unaligned() }
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut f32) {
        // SAFETY: the caller's promise.
        unsafe { to.cast::<Self>().write_unaligned(self) }
    }
}

impl Real for Lockstep {
    type Word = Words;

    const FRACTION_BITS: usize = f32::FRACTION_BITS;
    const BIAS: i32 = f32::BIAS;

    #[inline(always)]
    fn word(x: u64) -> Words {
        Words(each!(|_| _mm256_set1_epi32(x as i32)))
    }

    #[inline(always)]
    fn to_word(self) -> Words {
        Words(each!(|i| _mm256_castps_si256(self.0[i])))
    }

    #[inline(always)]
    fn from_word(words: Words) -> Self {
        Self(each!(|i| _mm256_castsi256_ps(words.0[i])))
    }

    #[inline(always)]
    fn of(x: f64) -> Self {
        Self(each!(|_| _mm256_set1_ps(x as f32)))
    }

    #[inline(always)]
    fn fma(self, _: impl Isa, factor: Self, addend: Self) -> Self {
        self.mul_add(factor, addend)
    }

    #[inline(always)]
    fn magnitude(self) -> Self {
        Self::from_word(self.to_word() & Self::word(i32::MAX as u64))
    }

    #[inline(always)]
    fn at_most(self, limit: Self) -> Self {
        Self(each!(|i| _mm256_min_ps(limit.0[i], self.0[i])))
    }

    #[inline(always)]
    fn at_least(self, limit: Self) -> Self {
        Self(each!(|i| _mm256_max_ps(limit.0[i], self.0[i])))
    }

    #[inline(always)]
    fn if_below(self, limit: Self, yes: Self, no: Self) -> Self {
        let below = each!(|i| _mm256_cmp_ps(self.0[i], limit.0[i], _CMP_LT_OQ));
        Self(each!(|i| _mm256_blendv_ps(no.0[i], yes.0[i], below[i])))
    }

    #[inline(always)]
    fn reaches(self, limit: Self) -> bool {
        let [a, b, c, d] = each!(|i| _mm256_cmp_ps(self.0[i], limit.0[i], _CMP_NGE_UQ));
        // SAFETY: as in `each`.
        unsafe { _mm256_movemask_ps(_mm256_or_ps(_mm256_or_ps(a, b), _mm256_or_ps(c, d))) == 0 }
    }
}

/// The registers unchanged, but the compiler must compute all four before it uses any.
#[inline]
#[target_feature(enable = "avx2")]
fn together([mut a, mut b, mut c, mut d]: [__m256; 4]) -> [__m256; 4] {
    // SAFETY: there is no instruction.
    unsafe {
        std::arch::asm!(
            "/* {} {} {} {} */",
            inout(ymm_reg) a, inout(ymm_reg) b, inout(ymm_reg) c, inout(ymm_reg) d,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    [a, b, c, d]
}
