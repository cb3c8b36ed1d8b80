//! Byte products for any target, as short loops that the compiler may vectorise.

use super::ByteIsa;
use crate::element::f16;
use std::array::from_fn;
use std::mem::transmute;

const LANES: usize = 16;

type Words = [i32; LANES];
type Floats = [f32; LANES];

/// No particular instruction set. But for products, its operations stay calls: a copy of each in every
/// kernel would take longer to compile than all the other instruction sets together.
#[derive(Clone, Copy)]
pub(crate) struct Portable;

/// Defines methods from the value of one `lane` each.
macro_rules! lanewise {
    ($($name:ident($($argument:ident: $type:ty),+) -> $result:ty = |$lane:ident| $value:expr;)+) => {$(
        #[inline(never)]
        fn $name(self, $($argument: $type),+) -> $result {
            from_fn(|$lane| $value)
        }
    )+};
}

impl ByteIsa for Portable {
    const LANES: usize = LANES;
    const ROWS: usize = 4;
    const OFFSET: u8 = 128;

    type Words = Words;
    type Floats = Floats;
    type Base = Self;

    #[inline(always)]
    fn base(self) -> Self {
        self
    }

    #[inline(always)]
    fn unrolled(count: usize) -> usize {
        std::hint::black_box(count)
    }

    #[inline(always)]
    fn run<R>(self, body: impl FnOnce() -> R) -> R {
        body()
    }

    unsafe fn load(self, from: *const u8) -> Words {
        // SAFETY: the caller's promise.
        unsafe { from.cast::<Words>().read_unaligned() }
    }

    #[inline(never)]
    unsafe fn load_u16(self, from: *const u8) -> Words {
        // SAFETY: the caller's promise.
        unsafe { from.cast::<[u16; LANES]>().read_unaligned() }.map(i32::from)
    }

    #[inline(never)]
    unsafe fn load_f16(self, from: *const u8) -> Floats {
        // SAFETY: the caller's promise.
        unsafe { from.cast::<[f16; LANES]>().read_unaligned() }.map(f16::to_f32)
    }

    unsafe fn store(self, words: Words, to: *mut u8) {
        // SAFETY: the caller's promise.
        unsafe { to.cast::<Words>().write_unaligned(words) }
    }

    #[inline(always)]
    fn splat(self, word: i32) -> Words {
        [word; LANES]
    }

    #[inline(always)]
    fn floats_from_bits(self, words: Words) -> Floats {
        // SAFETY: any word is an `f32`.
        unsafe { transmute::<Words, Floats>(words) }
    }

    #[inline(always)]
    fn floats_to_bits(self, floats: Floats) -> Words {
        // SAFETY: any `f32` is a word.
        unsafe { transmute::<Floats, Words>(floats) }
    }

    lanewise! {
        and(a: Words, b: Words) -> Words = |lane| a[lane] & b[lane];
        or(a: Words, b: Words) -> Words = |lane| a[lane] | b[lane];
        xor(a: Words, b: Words) -> Words = |lane| a[lane] ^ b[lane];
        add(a: Words, b: Words) -> Words = |lane| a[lane].wrapping_add(b[lane]);
        shift_left(words: Words, bits: usize) -> Words = |lane| words[lane] << bits;
        shift_right(words: Words, bits: usize) -> Words = |lane| (words[lane] as u32 >> bits) as i32;
        look_up(table: [u8; 16], bytes: Words) -> Words =
            |lane| i32::from_le_bytes(bytes[lane].to_le_bytes().map(|byte| table[usize::from(byte & 15)]));
        to_floats(words: Words) -> Floats = |lane| words[lane] as f32;

        mul(a: Floats, b: Floats) -> Floats = |lane| a[lane] * b[lane];
        mul_add(a: Floats, b: Floats, addend: Floats) -> Floats = |lane| a[lane] * b[lane] + addend[lane];
    }

    #[inline(always)]
    fn dot(self, mut sums: Words, offset: Words, signed: Words) -> Words {
        for (nth, sums) in sums.as_chunks_mut().0.iter_mut().enumerate() {
            *sums = dot_four(*sums, offset.as_chunks().0[nth], signed.as_chunks().0[nth]);
        }
        sums
    }
}

/// Four lanes of a product, with the bytes widened to `i16`. Compilers do not find these instructions.
#[cfg(target_arch = "x86_64")]
#[inline]
fn dot_four(sums: [i32; 4], offset: [i32; 4], signed: [i32; 4]) -> [i32; 4] {
    use std::arch::x86_64::*;
    // SAFETY: every x86-64 CPU has SSE2, and a register is four plain words.
    unsafe {
        let [sums, offset, signed] =
            transmute::<[[i32; 4]; 3], [__m128i; 3]>([sums, offset, signed]);
        let even = _mm_srai_epi16(_mm_slli_epi16(signed, 8), 8);
        let even = _mm_madd_epi16(_mm_and_si128(offset, _mm_set1_epi16(0xff)), even);
        let odd = _mm_madd_epi16(_mm_srli_epi16(offset, 8), _mm_srai_epi16(signed, 8));
        transmute::<__m128i, [i32; 4]>(_mm_add_epi32(sums, _mm_add_epi32(even, odd)))
    }
}

/// The same on Arm, where each product of an unsigned and a signed byte fits an `i16`.
#[cfg(target_arch = "aarch64")]
#[inline]
fn dot_four(sums: [i32; 4], offset: [i32; 4], signed: [i32; 4]) -> [i32; 4] {
    use std::arch::aarch64::*;
    // SAFETY: every 64-bit Arm CPU has NEON, and a register is four plain words.
    unsafe {
        let [offset, signed] = transmute::<[[i32; 4]; 2], [int16x8_t; 2]>([offset, signed]);
        let low = |halves| vandq_s16(halves, vdupq_n_s16(0xff));
        let even = vmulq_s16(low(offset), vshrq_n_s16(vshlq_n_s16(signed, 8), 8));
        let odd = vmulq_s16(low(vshrq_n_s16(offset, 8)), vshrq_n_s16(signed, 8));
        transmute::<int32x4_t, [i32; 4]>(vpadalq_s16(
            vpadalq_s16(vld1q_s32(sums.as_ptr()), even),
            odd,
        ))
    }
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
#[inline(never)]
fn dot_four(sums: [i32; 4], offset: [i32; 4], signed: [i32; 4]) -> [i32; 4] {
    from_fn(|lane| {
        let terms = offset[lane].to_le_bytes().into_iter().zip(signed[lane].to_le_bytes());
        terms.fold(sums[lane], |sum, (a, b)| sum.wrapping_add(i32::from(a) * i32::from(b as i8)))
    })
}
