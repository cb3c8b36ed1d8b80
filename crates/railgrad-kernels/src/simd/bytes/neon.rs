//! Byte products on 64-bit Arm: `sdot`, both of whose factors are signed.

use super::{Active, ByteIsa, intrinsics};
use crate::simd::{SimdLevel, simd_level};
use std::arch::aarch64::*;
use std::arch::{asm, is_aarch64_feature_detected};

/// The proof that the level is NEON, and that the CPU has `dotprod`.
#[derive(Clone, Copy)]
pub(crate) struct Dotprod(());

#[inline]
pub(super) fn best() -> Option<Active> {
    let is_usable = simd_level() == SimdLevel::Neon && is_aarch64_feature_detected!("dotprod");
    is_usable.then_some(Active::Dotprod(Dotprod(())))
}

impl ByteIsa for Dotprod {
    const LANES: usize = 4;
    const ROWS: usize = 4;
    const OFFSET: u8 = 0;

    type Words = int32x4_t;
    type Floats = float32x4_t;
    type Base = Self;

    #[inline(always)]
    fn base(self) -> Self {
        self
    }

    #[inline(always)]
    fn run<R>(self, body: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "dotprod")]
        fn enabled<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        // SAFETY: `self` exists only once the feature has been detected.
        unsafe { enabled(body) }
    }

    intrinsics! {
        unsafe fn load(from: *const u8) -> int32x4_t = vreinterpretq_s32_u8(vld1q_u8(from));
        unsafe fn load_u16(from: *const u8) -> int32x4_t =
            vreinterpretq_s32_u32(vmovl_u16(vreinterpret_u16_u8(vld1_u8(from))));
        unsafe fn load_f16(from: *const u8) -> float32x4_t = vcvt_f32_f16(vreinterpret_f16_u8(vld1_u8(from)));
        unsafe fn store(words: int32x4_t, to: *mut u8) -> () = vst1q_u8(to, vreinterpretq_u8_s32(words));
        fn splat(word: i32) -> int32x4_t = vdupq_n_s32(word);
        fn and(a: int32x4_t, b: int32x4_t) -> int32x4_t = vandq_s32(a, b);
        fn or(a: int32x4_t, b: int32x4_t) -> int32x4_t = vorrq_s32(a, b);
        fn xor(a: int32x4_t, b: int32x4_t) -> int32x4_t = veorq_s32(a, b);
        fn add(a: int32x4_t, b: int32x4_t) -> int32x4_t = vaddq_s32(a, b);
        fn shift_left(words: int32x4_t, bits: usize) -> int32x4_t = vshlq_s32(words, vdupq_n_s32(bits as i32));
        fn shift_right(words: int32x4_t, bits: usize) -> int32x4_t =
            vreinterpretq_s32_u32(vshlq_u32(vreinterpretq_u32_s32(words), vdupq_n_s32(-(bits as i32))));
        fn look_up(table: [u8; 16], bytes: int32x4_t) -> int32x4_t =
            vreinterpretq_s32_u8(vqtbl1q_u8(vld1q_u8(table.as_ptr()), vreinterpretq_u8_s32(bytes)));
        fn byte(offset: int32x4_t, nth: usize) -> int32x4_t =
            vshrq_n_s32(vshlq_s32(offset, vdupq_n_s32(24 - 8 * nth as i32)), 24);
        fn dot(sums: int32x4_t, offset: int32x4_t, signed: int32x4_t) -> int32x4_t = sdot(sums, offset, signed);
        fn to_floats(words: int32x4_t) -> float32x4_t = vcvtq_f32_s32(words);
        fn floats_from_bits(words: int32x4_t) -> float32x4_t = vreinterpretq_f32_s32(words);
        fn floats_to_bits(floats: float32x4_t) -> int32x4_t = vreinterpretq_s32_f32(floats);
        fn mul(a: float32x4_t, b: float32x4_t) -> float32x4_t = vmulq_f32(a, b);
        fn mul_add(a: float32x4_t, b: float32x4_t, addend: float32x4_t) -> float32x4_t = vfmaq_f32(addend, a, b);
    }
}

/// In assembly, since the intrinsic is not stable.
#[inline]
#[target_feature(enable = "dotprod")]
fn sdot(mut sums: int32x4_t, a: int32x4_t, b: int32x4_t) -> int32x4_t {
    // SAFETY: it only touches these registers.
    unsafe {
        asm!(
            "sdot {:v}.4s, {:v}.16b, {:v}.16b",
            inout(vreg) sums, in(vreg) a, in(vreg) b,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    sums
}
