//! Byte products for any target, as short loops that the compiler may vectorise.

use super::ByteIsa;
use crate::element::f16;
use std::array::from_fn;

const LANES: usize = 16;

type Words = [i32; LANES];
type Floats = [f32; LANES];

/// No particular instruction set. Its operations stay calls, since a copy of each in every kernel
/// would take longer to compile than all the other instruction sets together.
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

    lanewise! {
        splat(word: i32) -> Words = |_lane| word;
        and(a: Words, b: Words) -> Words = |lane| a[lane] & b[lane];
        or(a: Words, b: Words) -> Words = |lane| a[lane] | b[lane];
        xor(a: Words, b: Words) -> Words = |lane| a[lane] ^ b[lane];
        add(a: Words, b: Words) -> Words = |lane| a[lane].wrapping_add(b[lane]);
        shift_left(words: Words, bits: usize) -> Words = |lane| words[lane] << bits;
        shift_right(words: Words, bits: usize) -> Words = |lane| (words[lane] as u32 >> bits) as i32;
        look_up(table: [u8; 16], bytes: Words) -> Words =
            |lane| i32::from_le_bytes(bytes[lane].to_le_bytes().map(|byte| table[usize::from(byte & 15)]));
        to_floats(words: Words) -> Floats = |lane| words[lane] as f32;
        floats_from_bits(words: Words) -> Floats = |lane| f32::from_bits(words[lane] as u32);
        floats_to_bits(floats: Floats) -> Words = |lane| floats[lane].to_bits() as i32;
        mul(a: Floats, b: Floats) -> Floats = |lane| a[lane] * b[lane];
        mul_add(a: Floats, b: Floats, addend: Floats) -> Floats = |lane| a[lane] * b[lane] + addend[lane];
    }

    /// Each product fits an `i16`, and every vector unit multiplies those.
    #[inline(never)]
    fn dot(self, sums: Words, offset: Words, signed: Words) -> Words {
        // SAFETY: both are plain bytes of one size.
        let halves = |words| unsafe { std::mem::transmute::<Words, [i16; 2 * LANES]>(words) };
        let offset = halves(offset);
        let signed = halves(signed);
        let mut even = [0; 2 * LANES];
        let mut odd = [0; 2 * LANES];
        for half in 0..2 * LANES {
            even[half] = (offset[half] & 0xff).wrapping_mul(signed[half] << 8 >> 8);
            odd[half] = (offset[half] >> 8 & 0xff).wrapping_mul(signed[half] >> 8);
        }
        // SAFETY: likewise.
        let words = |halves| unsafe { std::mem::transmute::<[i16; 2 * LANES], Words>(halves) };
        let even = words(even);
        let odd = words(odd);
        let both = |word: i32| (word << 16 >> 16) + (word >> 16);
        from_fn(|lane| sums[lane].wrapping_add(both(even[lane]) + both(odd[lane])))
    }
}
