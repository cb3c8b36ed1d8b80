//! The vectors of x86-64, and its instructions that have no portable form.

use super::vector::vector;
use super::{Active, Isa};
use crate::convert::Convert;
use crate::cpu::tuning;
use crate::dtype::DType;
use std::arch::x86_64::*;

/// SSE2, which every x86-64 CPU has.
#[derive(Clone, Copy)]
pub struct Sse2;

impl Isa for Sse2 {
    const FMA: bool = false;
    const REGISTERS: usize = 16;
    type F32 = F32x4;
    type F64 = F64x2;
}

/// Defines an instruction set that must be detected, from the one list of its features.
macro_rules! detected {
    ($name:ident in $module:ident, $registers:literal, $f32:ty, $f64:ty, $($feature:tt)+) => {
        #[doc = concat!("The proof that the CPU has:" $(, " ", $feature)+)]
        #[derive(Clone, Copy)]
        pub struct $name(pub(super) ());

        impl $name {
            pub(super) fn is_supported() -> bool {
                $(is_x86_feature_detected!($feature))&&+
            }
        }

        /// Every loop at this level is compiled as part of this module; two can be compiled at once.
        mod $module {
            use super::*;

            impl Isa for $name {
                const FMA: bool = true;
                const REGISTERS: usize = $registers;
                type F32 = $f32;
                type F64 = $f64;

                #[inline(always)]
                fn run<R>(self, body: impl FnOnce() -> R) -> R {
                    $(#[target_feature(enable = $feature)])+
                    fn enabled<R>(body: impl FnOnce() -> R) -> R {
                        body()
                    }
                    // SAFETY: `self` exists only once the features have been detected.
                    unsafe { enabled(body) }
                }

                #[inline(always)]
                fn run_on<T>(self, out: &mut [T], body: impl FnOnce(&mut [T])) {
                    #[inline(never)]
                    $(#[target_feature(enable = $feature)])+
                    fn enabled<T>(out: &mut [T], body: impl FnOnce(&mut [T])) {
                        body(out)
                    }
                    // SAFETY: as for `run`.
                    unsafe { enabled(out, body) }
                }
            }
        }
    };
}

detected!(Avx2 in avx2, 16, F32x8, F64x4, "avx2" "fma" "f16c");
detected!(Avx512 in avx512, 32, F32x16, F64x8, "avx512f" "avx512bw" "avx512dq" "avx512vl" "avx2" "fma" "f16c");

impl Avx2 {
    /// As [`Isa::run`], but compiled for AVX-512 if that is the level.
    #[inline(always)]
    pub fn run_widest<R>(self, body: impl FnOnce() -> R) -> R {
        match Active::get() {
            Active::Avx512(isa) => isa.run(body),
            _ => self.run(body),
        }
    }
}

vector! {
    F32x4(__m128): [f32; 4] in Sse2;
    splat: _mm_set1_ps, load: _mm_loadu_ps, store: _mm_storeu_ps, add: _mm_add_ps, mul: _mm_mul_ps,
    mul_add: |x, y, z| _mm_add_ps(_mm_mul_ps(x, y), z),
    interleave: |a, b| (_mm_unpacklo_ps(a, b), _mm_unpackhi_ps(a, b)),
    stream: _mm_stream_ps,
}

vector! {
    F64x2(__m128d): [f64; 2] in Sse2;
    splat: _mm_set1_pd, load: _mm_loadu_pd, store: _mm_storeu_pd, add: _mm_add_pd, mul: _mm_mul_pd,
    mul_add: |x, y, z| _mm_add_pd(_mm_mul_pd(x, y), z),
    interleave: |a, b| (_mm_unpacklo_pd(a, b), _mm_unpackhi_pd(a, b)),
}

vector! {
    F32x8(__m256): [f32; 8] in Avx2;
    splat: _mm256_set1_ps, load: _mm256_loadu_ps, store: _mm256_storeu_ps,
    add: _mm256_add_ps, mul: _mm256_mul_ps,
    mul_add: |x, y, z| _mm256_fmadd_ps(x, y, z),
    interleave: |a, b| {
        let low = _mm256_unpacklo_ps(a, b);
        let high = _mm256_unpackhi_ps(a, b);
        (_mm256_permute2f128_ps(low, high, 0x20), _mm256_permute2f128_ps(low, high, 0x31))
    },
    transpose: transpose_eight,
    stream: _mm256_stream_ps,
    load_lanes: |from, start, end| _mm256_maskload_ps(from, words(start, end)),
    store_first: |to, len, x| store_words(to, len, x),
    widen:
    load_f16(f16) = |from| _mm256_cvtph_ps(_mm_loadu_si128(from.cast())),
    load_bf16(bf16) = |from| {
        let words = _mm256_cvtepu16_epi32(_mm_loadu_si128(from.cast()));
        _mm256_castsi256_ps(_mm256_slli_epi32(words, 16))
    },
}

vector! {
    F64x4(__m256d): [f64; 4] in Avx2;
    splat: _mm256_set1_pd, load: _mm256_loadu_pd, store: _mm256_storeu_pd,
    add: _mm256_add_pd, mul: _mm256_mul_pd,
    mul_add: |x, y, z| _mm256_fmadd_pd(x, y, z),
    interleave: |a, b| {
        let low = _mm256_unpacklo_pd(a, b);
        let high = _mm256_unpackhi_pd(a, b);
        (_mm256_permute2f128_pd(low, high, 0x20), _mm256_permute2f128_pd(low, high, 0x31))
    },
    load_lanes: |from, start, end| _mm256_maskload_pd(from, words(2 * start, 2 * end)),
    store_first: |to, len, x| store_words(to.cast(), 2 * len, _mm256_castpd_ps(x)),
}

vector! {
    F32x16(__m512): [f32; 16] in Avx512;
    splat: _mm512_set1_ps, load: _mm512_loadu_ps, store: _mm512_storeu_ps,
    add: _mm512_add_ps, mul: _mm512_mul_ps,
    mul_add: |x, y, z| _mm512_fmadd_ps(x, y, z),
    interleave: |a, b| {
        let low = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
        let high = _mm512_add_epi32(low, _mm512_set1_epi32(8));
        (_mm512_permutex2var_ps(a, low, b), _mm512_permutex2var_ps(a, high, b))
    },
    mul_add_pairs: mul_add_pairs,
    stream: _mm512_stream_ps,
    load_lanes: |from, start, end| _mm512_maskz_loadu_ps(bits(start, end), from),
    store_first: |to, len, x| _mm512_mask_storeu_ps(to, bits(0, len), x),
    widen:
    load_f16(f16) = |from| _mm512_cvtph_ps(_mm256_loadu_si256(from.cast())),
    load_bf16(bf16) = |from| {
        let words = _mm512_cvtepu16_epi32(_mm256_loadu_si256(from.cast()));
        _mm512_castsi512_ps(_mm512_slli_epi32(words, 16))
    },
}

vector! {
    F64x8(__m512d): [f64; 8] in Avx512;
    splat: _mm512_set1_pd, load: _mm512_loadu_pd, store: _mm512_storeu_pd,
    add: _mm512_add_pd, mul: _mm512_mul_pd,
    mul_add: |x, y, z| _mm512_fmadd_pd(x, y, z),
    interleave: |a, b| {
        let low = _mm512_setr_epi64(0, 8, 1, 9, 2, 10, 3, 11);
        let high = _mm512_add_epi64(low, _mm512_set1_epi64(4));
        (_mm512_permutex2var_pd(a, low, b), _mm512_permutex2var_pd(a, high, b))
    },
    load_lanes: |from, start, end| _mm512_maskz_loadu_pd(bits(start, end) as u8, from),
    store_first: |to, len, x| _mm512_mask_storeu_pd(to, bits(0, len) as u8, x),
}

/// The proof that the level is AVX-512, and that the CPU multiplies pairs of `bf16`.
#[derive(Clone, Copy)]
pub(crate) struct Bf16Pairs(Avx512);

impl Bf16Pairs {
    /// Only where a pair costs what one `f32` does. Elsewhere nothing is gained.
    pub(crate) fn get() -> Option<Self> {
        let is_quick = is_x86_feature_detected!("avx512bf16") && tuning().quick_bf16_pairs;
        match Active::get() {
            Active::Avx512(isa) if is_quick => Some(Self(isa)),
            _ => None,
        }
    }

    pub(crate) fn isa(self) -> Avx512 {
        self.0
    }
}

/// In assembly, since the intrinsic would need an instruction set, and all its vectors, of its own.
///
/// # Safety
/// The CPU has `avx512bf16`.
#[inline]
#[target_feature(enable = "avx512f")]
unsafe fn mul_add_pairs(a: __m512, b: __m512, mut sums: __m512) -> __m512 {
    // SAFETY: the caller's promise; it only touches these registers.
    unsafe {
        std::arch::asm!(
            "vdpbf16ps {}, {}, {}",
            inout(zmm_reg) sums, in(zmm_reg) a, in(zmm_reg) b,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    sums
}

/// Crosses the halves of the registers in one round only, since that is the slow kind of shuffle.
#[inline]
#[target_feature(enable = "avx2")]
fn transpose_eight(rows: &mut [__m256; 8]) {
    for row in 0..4 {
        let a = rows[row];
        let b = rows[row + 4];
        rows[row] = _mm256_permute2f128_ps(a, b, 0x20);
        rows[row + 4] = _mm256_permute2f128_ps(a, b, 0x31);
    }
    for _ in 0..2 {
        let before = *rows;
        for (to, from) in [(0, 0), (2, 1), (4, 4), (6, 5)] {
            let a = before[from];
            let b = before[from + 2];
            rows[to] = _mm256_unpacklo_ps(a, b);
            rows[to + 1] = _mm256_unpackhi_ps(a, b);
        }
    }
}

/// A mask of the bits from `start` to before `end`.
#[inline(always)]
fn bits(start: usize, end: usize) -> u16 {
    ((1u32 << end) - (1u32 << start)) as u16
}

/// The same of words of 32 bits.
#[inline]
#[target_feature(enable = "avx2")]
fn words(start: usize, end: usize) -> __m256i {
    let index = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
    let below = |limit: usize| _mm256_cmpgt_epi32(_mm256_set1_epi32(limit as i32), index);
    _mm256_andnot_si256(below(start), below(end))
}

/// Stores the first `len` words in pieces, which on AMD's CPUs is far quicker than a masked store.
///
/// # Safety
/// `to` has room for them, and `len <= 8`.
#[inline]
#[target_feature(enable = "avx2")]
unsafe fn store_words(mut to: *mut f32, len: usize, x: __m256) {
    let mut rest = _mm256_castps256_ps128(x);
    // SAFETY: the pieces add up to `len`.
    unsafe {
        if len == 8 {
            return _mm256_storeu_ps(to, x);
        }
        if len & 4 > 0 {
            _mm_storeu_ps(to, rest);
            to = to.add(4);
            rest = _mm256_extractf128_ps(x, 1);
        }
        if len & 2 > 0 {
            _mm_storeu_si64(to.cast(), _mm_castps_si128(rest));
            to = to.add(2);
            rest = _mm_movehl_ps(rest, rest);
        }
        if len & 1 > 0 {
            _mm_storeu_si32(to.cast(), _mm_castps_si128(rest));
        }
    }
}

/// The F16C instructions, if they serve this cast and the level has them.
pub(crate) fn f16_converter(from: DType, to: DType) -> Option<Convert> {
    let convert = match (from, to) {
        (DType::F16, DType::F32) => convert_f16::<2, 4>,
        (DType::F32, DType::F16) => convert_f16::<4, 2>,
        _ => return None,
    };
    matches!(Active::get(), Active::Avx2(_) | Active::Avx512(_)).then_some(convert)
}

/// Casts between floats of `FROM` and of `TO` bytes.
///
/// # Safety
/// As for [`Convert`], and the CPU has F16C.
#[target_feature(enable = "avx2,f16c")]
unsafe fn convert_f16<const FROM: usize, const TO: usize>(
    from: *const u8,
    to: *mut u8,
    len: usize,
) {
    // SAFETY: whole groups of eight lie inside the runs, and the rest goes through `padded`.
    unsafe {
        let eight = |from: *const u8, to: *mut u8| match FROM {
            2 => _mm256_storeu_ps(to.cast(), _mm256_cvtph_ps(_mm_loadu_si128(from.cast()))),
            _ => _mm_storeu_si128(to.cast(), _mm256_cvtps_ph(_mm256_loadu_ps(from.cast()), 0)),
        };
        let whole = len - len % 8;
        let rest = len % 8;
        for i in 0..whole / 8 {
            eight(from.add(8 * i * FROM), to.add(8 * i * TO));
        }
        if rest > 0 {
            let mut padded = [0u8; 32];
            let padded = padded.as_mut_ptr();
            padded.copy_from_nonoverlapping(from.add(whole * FROM), rest * FROM);
            eight(padded, padded);
            to.add(whole * TO).copy_from_nonoverlapping(padded, rest * TO);
        }
    }
}
