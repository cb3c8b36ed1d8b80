//! Vectors of bytes, for integer dot products. A lane is a word of four bytes, or their `i32` sum.

#[cfg(target_arch = "aarch64")]
pub(crate) mod neon;
pub(crate) mod portable;
#[cfg(target_arch = "x86_64")]
pub(crate) mod x86;

/// Adding it rounds a small number to an integer, half to even, in the lowest bits.
pub(crate) const ROUNDER: f32 = 1.5 * (1 << 23) as f32;

/// An instruction set that multiplies bytes. A value is the proof that the running CPU has it.
///
/// A product has an *offset* factor, whose bytes stand for `0..=255` if [`ByteIsa::OFFSET`] is 128 and
/// for `-128..=127` if it is 0, and a *signed* one. Pointers need no alignment, and sums wrap.
pub(crate) trait ByteIsa: Copy + Sync + 'static {
    /// The words in a register.
    const LANES: usize;
    /// The rows of 16 sums that a micro-kernel can keep in registers.
    const ROWS: usize;
    /// What is added to a signed byte to make it an offset factor.
    const OFFSET: u8;
    /// Whether products are summed in `i32` at once. If not, they pass through `i16`.
    const HAS_DOT: bool = true;

    type Words: Copy;
    type Floats: Copy;
    /// What runs the loops that are not bound by their products, so that several sets share one copy.
    /// It has the same offset, and rounds floats alike.
    type Base: ByteIsa;

    fn base(self) -> Self::Base;

    /// The `count` of a short loop, which the compiler unrolls unless this hides it.
    #[inline(always)]
    fn unrolled(count: usize) -> usize {
        count
    }

    /// Runs `body`, and all that is inlined into it, compiled for this instruction set.
    fn run<R>(self, body: impl FnOnce() -> R) -> R;

    /// # Safety
    /// `from` has a register's bytes.
    unsafe fn load(self, from: *const u8) -> Self::Words;
    /// A `u16` into each lane.
    ///
    /// # Safety
    /// `from` has half a register's bytes.
    unsafe fn load_u16(self, from: *const u8) -> Self::Words;
    /// An `f16` into each lane.
    ///
    /// # Safety
    /// `from` has half a register's bytes.
    unsafe fn load_f16(self, from: *const u8) -> Self::Floats;
    /// # Safety
    /// `to` has room for a register.
    unsafe fn store(self, words: Self::Words, to: *mut u8);

    fn splat(self, word: i32) -> Self::Words;
    fn and(self, a: Self::Words, b: Self::Words) -> Self::Words;
    fn or(self, a: Self::Words, b: Self::Words) -> Self::Words;
    fn xor(self, a: Self::Words, b: Self::Words) -> Self::Words;
    fn add(self, a: Self::Words, b: Self::Words) -> Self::Words;
    /// `bits` is below 32.
    fn shift_left(self, words: Self::Words, bits: usize) -> Self::Words;
    /// Shifts zeros in. `bits` is below 32.
    fn shift_right(self, words: Self::Words, bits: usize) -> Self::Words;
    /// The entry of `table` for each byte, all of which are below 16.
    fn look_up(self, table: [u8; 16], bytes: Self::Words) -> Self::Words;

    /// What the `nth` byte of each lane of an offset factor stands for.
    #[inline(always)]
    fn byte(self, offset: Self::Words, nth: usize) -> Self::Words {
        self.and(self.shift_right(offset, 8 * nth), self.splat(0xff))
    }

    /// Adds the four products of each lane to `sums`. Without [`ByteIsa::HAS_DOT`], the first two
    /// must sum to an `i16`, and so must the last two.
    fn dot(self, sums: Self::Words, offset: Self::Words, signed: Self::Words) -> Self::Words;

    /// As [`ByteIsa::dot`], into partial sums that start at zero and end in [`ByteIsa::widen`].
    /// Without [`ByteIsa::HAS_DOT`], those are an `i16` for each half of a lane.
    #[inline(always)]
    fn dot_narrow(
        self,
        sums: Self::Words,
        offset: Self::Words,
        signed: Self::Words,
    ) -> Self::Words {
        self.dot(sums, offset, signed)
    }

    /// The `i32` that partial sums stand for.
    #[inline(always)]
    fn widen(self, partial: Self::Words) -> Self::Words {
        partial
    }

    /// Adds the products of two `i16` with the bytes `parity` and `parity + 2` of each lane. It is
    /// exact for all values, and there only without [`ByteIsa::HAS_DOT`].
    fn dot_wide(
        self,
        _: Self::Words,
        _: Self::Words,
        _: Self::Words,
        _parity: usize,
    ) -> Self::Words {
        unreachable!("`dot` is exact for all values")
    }

    /// `words`, with their origin hidden from the compiler. It would otherwise regroup a long sum, and
    /// spill the terms.
    #[inline(always)]
    fn pin(self, words: Self::Words) -> Self::Words {
        words
    }

    /// The `values` times `factor`, rounded half to even, and the sum of each half of those. They mean
    /// nothing unless all fit a byte.
    #[inline(always)]
    fn round_to_bytes(self, values: &[f32; 32], factor: f32) -> ([i8; 32], [i32; 2]) {
        let bytes = super::lanewise(0, |lane| (values[lane] * factor + ROUNDER).to_bits() as i8);
        let sum = |half: &[i8]| half.iter().map(|&byte| i32::from(byte)).sum();
        (bytes, [sum(&bytes[..16]), sum(&bytes[16..])])
    }

    /// Converts each `i32`.
    fn to_floats(self, words: Self::Words) -> Self::Floats;
    fn floats_from_bits(self, words: Self::Words) -> Self::Floats;
    fn floats_to_bits(self, floats: Self::Floats) -> Self::Words;
    fn mul(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    /// `a * b + addend`, rounded once where the instruction set can.
    fn mul_add(self, a: Self::Floats, b: Self::Floats, addend: Self::Floats) -> Self::Floats;

    #[inline(always)]
    fn splat_float(self, x: f32) -> Self::Floats {
        self.floats_from_bits(self.splat(x.to_bits() as i32))
    }

    /// # Safety
    /// As for [`ByteIsa::load`].
    #[inline(always)]
    unsafe fn load_floats(self, from: *const f32) -> Self::Floats {
        // SAFETY: the caller's promise.
        self.floats_from_bits(unsafe { self.load(from.cast()) })
    }

    /// # Safety
    /// As for [`ByteIsa::store`].
    #[inline(always)]
    unsafe fn store_floats(self, floats: Self::Floats, to: *mut f32) {
        // SAFETY: the caller's promise.
        unsafe { self.store(self.floats_to_bits(floats), to.cast()) }
    }
}

/// Defines methods of a [`ByteIsa`] from one expression of intrinsics each.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! intrinsics {
    ($($($word:ident)+ ($($argument:ident: $type:ty),+) -> $result:ty = $body:expr;)+) => {$(
        #[inline(always)]
        $($word)+(self, $($argument: $type),+) -> $result {
            // SAFETY: `self` proves the instruction set, and the caller any memory.
            unsafe { $body }
        }
    )+};
}
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
use intrinsics;

/// Evaluates `body` with the name before `=>` bound to the best [`ByteIsa`] of the current level.
macro_rules! with_byte_isa {
    ($isa:ident => $body:expr) => {{
        use $crate::simd::bytes::Active;
        match Active::get() {
            #[cfg(target_arch = "x86_64")]
            Active::Avx512Vnni($isa) => $body,
            #[cfg(target_arch = "x86_64")]
            Active::AvxVnni($isa) => $body,
            #[cfg(target_arch = "x86_64")]
            Active::Avx2($isa) => $body,
            #[cfg(target_arch = "aarch64")]
            Active::Dotprod($isa) => $body,
            Active::Portable($isa) => $body,
        }
    }};
}
pub(crate) use with_byte_isa;

/// The proof of the instruction set in use, for [`with_byte_isa!`] to match on.
pub(crate) enum Active {
    Portable(portable::Portable),
    #[cfg(target_arch = "x86_64")]
    Avx2(x86::Avx2<false>),
    #[cfg(target_arch = "x86_64")]
    AvxVnni(x86::Avx2<true>),
    #[cfg(target_arch = "x86_64")]
    Avx512Vnni(x86::Avx512Vnni),
    #[cfg(target_arch = "aarch64")]
    Dotprod(neon::Dotprod),
}

impl Active {
    #[inline]
    pub(crate) fn get() -> Self {
        #[cfg(target_arch = "x86_64")]
        let best = x86::best();
        #[cfg(target_arch = "aarch64")]
        let best = neon::best();
        #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
        let best = None;
        best.unwrap_or(Self::Portable(portable::Portable))
    }
}

/// Tests set it, so that a CPU with VNNI also takes the path of one without.
#[cfg(test)]
pub(crate) static IGNORES_VNNI: std::sync::atomic::AtomicBool =
    std::sync::atomic::AtomicBool::new(false);
