//! Byte products on x86-64: `vpmaddubsw` on AVX2, and `vpdpbusd` on AVX-VNNI and AVX-512 VNNI.

use super::{Active, ByteIsa, intrinsics};
use crate::simd::{SimdLevel, simd_level};
use std::arch::asm;
use std::arch::x86_64::*;
use std::mem::transmute;

/// The proof that the level is at least AVX2 and, if `VNNI`, that the CPU has `avxvnni`.
#[derive(Clone, Copy)]
pub(crate) struct Avx2<const VNNI: bool>(());

/// The proof that the level is AVX-512, and that the CPU has `avx512vnni`.
#[derive(Clone, Copy)]
pub(crate) struct Avx512Vnni(());

#[inline]
pub(super) fn best() -> Option<Active> {
    #[cfg(test)]
    let may_use_vnni = !super::IGNORES_VNNI.load(std::sync::atomic::Ordering::Relaxed);
    #[cfg(not(test))]
    let may_use_vnni = true;
    match simd_level() {
        SimdLevel::Avx512 if may_use_vnni && is_x86_feature_detected!("avx512vnni") => {
            Some(Active::Avx512Vnni(Avx512Vnni(())))
        }
        SimdLevel::Avx2 | SimdLevel::Avx512 => {
            let has_vnni = may_use_vnni && is_x86_feature_detected!("avxvnni");
            Some(if has_vnni { Active::AvxVnni(Avx2(())) } else { Active::Avx2(Avx2(())) })
        }
        _ => None,
    }
}

impl<const VNNI: bool> ByteIsa for Avx2<VNNI> {
    const LANES: usize = 8;
    /// `vpdpbusd` needs ten sums in flight. Without it, products take registers of their own.
    const ROWS: usize = if VNNI { 6 } else { 4 };
    const OFFSET: u8 = 128;
    const HAS_DOT: bool = VNNI;

    type Words = __m256i;
    type Floats = __m256;
    type Base = Avx2<false>;

    #[inline(always)]
    fn base(self) -> Avx2<false> {
        Avx2(())
    }

    #[inline(always)]
    fn run<R>(self, body: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx2,fma,f16c")]
        fn plain<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        #[target_feature(enable = "avx2,fma,f16c,avxvnni")]
        fn with_vnni<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        // SAFETY: `self` exists only once the features have been detected.
        unsafe { if const { VNNI } { with_vnni(body) } else { plain(body) } }
    }

    intrinsics! {
        unsafe fn load(from: *const u8) -> __m256i = _mm256_loadu_si256(from.cast());
        unsafe fn load_u16(from: *const u8) -> __m256i = _mm256_cvtepu16_epi32(_mm_loadu_si128(from.cast()));
        unsafe fn load_f16(from: *const u8) -> __m256 = _mm256_cvtph_ps(_mm_loadu_si128(from.cast()));
        unsafe fn store(words: __m256i, to: *mut u8) -> () = _mm256_storeu_si256(to.cast(), words);
        fn splat(word: i32) -> __m256i = _mm256_set1_epi32(word);
        fn and(a: __m256i, b: __m256i) -> __m256i = _mm256_and_si256(a, b);
        fn or(a: __m256i, b: __m256i) -> __m256i = _mm256_or_si256(a, b);
        fn xor(a: __m256i, b: __m256i) -> __m256i = _mm256_xor_si256(a, b);
        fn add(a: __m256i, b: __m256i) -> __m256i = _mm256_add_epi32(a, b);
        fn shift_left(words: __m256i, bits: usize) -> __m256i =
            _mm256_sllv_epi32(words, _mm256_set1_epi32(bits as i32));
        fn shift_right(words: __m256i, bits: usize) -> __m256i =
            _mm256_srlv_epi32(words, _mm256_set1_epi32(bits as i32));
        fn look_up(table: [u8; 16], bytes: __m256i) -> __m256i =
            _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(_mm_loadu_si128(table.as_ptr().cast())), bytes);
        fn dot(sums: __m256i, offset: __m256i, signed: __m256i) -> __m256i = if const { VNNI } {
            _mm256_dpbusd_avx_epi32(sums, offset, signed)
        } else {
            _mm256_add_epi32(sums, sum_halves(_mm256_maddubs_epi16(offset, signed)))
        };
        fn dot_narrow(sums: __m256i, offset: __m256i, signed: __m256i) -> __m256i = if const { VNNI } {
            _mm256_dpbusd_avx_epi32(sums, offset, signed)
        } else {
            _mm256_add_epi16(sums, _mm256_maddubs_epi16(offset, signed))
        };
        fn widen(partial: __m256i) -> __m256i = if const { VNNI } { partial } else { sum_halves(partial) };
        fn dot_wide(sums: __m256i, halves: __m256i, signed: __m256i, parity: usize) -> __m256i = {
            let on_top = if parity == 0 { _mm256_slli_epi16(signed, 8) } else { signed };
            _mm256_add_epi32(sums, _mm256_madd_epi16(halves, _mm256_srai_epi16(on_top, 8)))
        };
        fn round_to_bytes(values: &[f32; 32], factor: f32) -> ([i8; 32], [i32; 2]) = rounded(values, factor);
        fn pin(words: __m256i) -> __m256i = pinned(words);
        fn to_floats(words: __m256i) -> __m256 = _mm256_cvtepi32_ps(words);
        fn floats_from_bits(words: __m256i) -> __m256 = _mm256_castsi256_ps(words);
        fn floats_to_bits(floats: __m256) -> __m256i = _mm256_castps_si256(floats);
        fn mul(a: __m256, b: __m256) -> __m256 = _mm256_mul_ps(a, b);
        fn mul_add(a: __m256, b: __m256, addend: __m256) -> __m256 = _mm256_fmadd_ps(a, b, addend);
    }
}

#[inline]
#[target_feature(enable = "avx2")]
fn rounded(values: &[f32; 32], factor: f32) -> ([i8; 32], [i32; 2]) {
    // SAFETY: both are the same number of plain bytes.
    let values = unsafe { transmute::<[f32; 32], [__m256; 4]>(*values) };
    let words = |nth: usize| _mm256_cvtps_epi32(_mm256_mul_ps(values[nth], _mm256_set1_ps(factor)));
    let first = _mm256_packs_epi32(words(0), words(1));
    let second = _mm256_packs_epi32(words(2), words(3));
    // Packing works within each half of a register.
    let order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
    let bytes = _mm256_permutevar8x32_epi32(_mm256_packs_epi16(first, second), order);
    let unsigned = _mm256_xor_si256(bytes, _mm256_set1_epi8(i8::MIN));
    let quarters = _mm256_sad_epu8(unsigned, _mm256_setzero_si256());
    let halves = _mm256_add_epi32(quarters, _mm256_bsrli_epi128(quarters, 8));
    let sums =
        [_mm256_extract_epi32(halves, 0) - 16 * 128, _mm256_extract_epi32(halves, 4) - 16 * 128];
    // SAFETY: likewise.
    (unsafe { transmute::<__m256i, [i8; 32]>(bytes) }, sums)
}

/// The sum of the two `i16` in each lane.
#[inline]
#[target_feature(enable = "avx2")]
fn sum_halves(halves: __m256i) -> __m256i {
    _mm256_madd_epi16(halves, _mm256_set1_epi16(1))
}

#[inline]
#[target_feature(enable = "avx2")]
fn pinned(mut words: __m256i) -> __m256i {
    // SAFETY: there is no instruction.
    unsafe { asm!("/* {} */", inout(ymm_reg) words, options(nomem, nostack, preserves_flags)) };
    words
}

impl ByteIsa for Avx512Vnni {
    const LANES: usize = 16;
    const ROWS: usize = 8;
    const OFFSET: u8 = 128;

    type Words = __m512i;
    type Floats = __m512;
    type Base = Avx2<false>;

    #[inline(always)]
    fn base(self) -> Avx2<false> {
        Avx2(())
    }

    #[inline(always)]
    fn run<R>(self, body: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,avx512vnni,avx2,fma,f16c")]
        fn enabled<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        // SAFETY: `self` exists only once the features have been detected.
        unsafe { enabled(body) }
    }

    intrinsics! {
        unsafe fn load(from: *const u8) -> __m512i = _mm512_loadu_si512(from.cast());
        unsafe fn load_u16(from: *const u8) -> __m512i = _mm512_cvtepu16_epi32(_mm256_loadu_si256(from.cast()));
        unsafe fn load_f16(from: *const u8) -> __m512 = _mm512_cvtph_ps(_mm256_loadu_si256(from.cast()));
        unsafe fn store(words: __m512i, to: *mut u8) -> () = _mm512_storeu_si512(to.cast(), words);
        fn splat(word: i32) -> __m512i = _mm512_set1_epi32(word);
        fn and(a: __m512i, b: __m512i) -> __m512i = _mm512_and_si512(a, b);
        fn or(a: __m512i, b: __m512i) -> __m512i = _mm512_or_si512(a, b);
        fn xor(a: __m512i, b: __m512i) -> __m512i = _mm512_xor_si512(a, b);
        fn add(a: __m512i, b: __m512i) -> __m512i = _mm512_add_epi32(a, b);
        fn shift_left(words: __m512i, bits: usize) -> __m512i =
            _mm512_sllv_epi32(words, _mm512_set1_epi32(bits as i32));
        fn shift_right(words: __m512i, bits: usize) -> __m512i =
            _mm512_srlv_epi32(words, _mm512_set1_epi32(bits as i32));
        fn look_up(table: [u8; 16], bytes: __m512i) -> __m512i =
            _mm512_shuffle_epi8(_mm512_broadcast_i32x4(_mm_loadu_si128(table.as_ptr().cast())), bytes);
        fn dot(sums: __m512i, offset: __m512i, signed: __m512i) -> __m512i =
            _mm512_dpbusd_epi32(sums, offset, signed);
        fn to_floats(words: __m512i) -> __m512 = _mm512_cvtepi32_ps(words);
        fn floats_from_bits(words: __m512i) -> __m512 = _mm512_castsi512_ps(words);
        fn floats_to_bits(floats: __m512) -> __m512i = _mm512_castps_si512(floats);
        fn mul(a: __m512, b: __m512) -> __m512 = _mm512_mul_ps(a, b);
        fn mul_add(a: __m512, b: __m512, addend: __m512) -> __m512 = _mm512_fmadd_ps(a, b, addend);
    }
}
