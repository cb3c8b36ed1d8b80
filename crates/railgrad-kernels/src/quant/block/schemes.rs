//! Where each format has its bits, as operations on a register of rows.
//!
//! Offsets are those in a block of the file. A weight is `scale * code + min`, so a zero point is a
//! minimum too.

use super::parts::Plain;
use crate::quant::format::{Format, IQ4_LEVELS, spec};
use crate::quant::tasks::PANEL;
use crate::simd::bytes::ByteIsa;
use crate::simd::prefetch::prefetch_bytes;

/// The bytes by which a panel is prefetched. More would be evicted before their use.
const PREFETCH_DISTANCE: usize = 1024;

/// One span of a register's rows.
#[derive(Clone, Copy)]
pub(super) struct Lanes<I> {
    isa: I,
    block: *const u8,
    block_bytes: usize,
    row: usize,
    /// The position of the span in its block.
    span: usize,
}

/// The scale and the minimum of a group of weights.
pub(super) struct Factors<I: ByteIsa> {
    pub(super) scale: I::Floats,
    pub(super) min: I::Floats,
}

/// The size of a block.
#[derive(Clone, Copy)]
pub(super) struct Geometry {
    /// A power of two.
    pub(super) spans: usize,
    /// In one row.
    pub(super) bytes: usize,
}

impl Geometry {
    pub(super) const fn of(format: Format) -> Self {
        Self { spans: format.block_len() / super::SPAN, bytes: format.block_bytes() }
    }

    /// The bytes of a panel for each span, on average.
    #[inline(always)]
    pub(super) fn span_bytes(self) -> usize {
        (self.bytes * PANEL) >> self.spans.trailing_zeros()
    }

    /// Prefetches what comes some way after a `span` of a `panel`. The first span of a block may
    /// read its last bytes, so the way is counted from there.
    #[inline(always)]
    pub(super) fn prefetch(self, panel: *const u8, span: usize) {
        let ahead = (span + self.spans - 1) * self.span_bytes() + PREFETCH_DISTANCE;
        prefetch_bytes(panel.wrapping_add(ahead), self.span_bytes());
    }
}

impl<I: ByteIsa> Lanes<I> {
    /// # Safety
    /// `panel` has that `span` in blocks of that `geometry`, and a register's rows from `row` on.
    #[inline(always)]
    pub(super) unsafe fn new(
        isa: I,
        geometry: Geometry,
        panel: *const u8,
        span: usize,
        row: usize,
    ) -> Self {
        let Geometry { spans, bytes } = geometry;
        let block = panel.wrapping_add((span >> spans.trailing_zeros()) * bytes * PANEL);
        Self { isa, block, block_bytes: bytes, row, span: span & (spans - 1) }
    }

    /// The address of a field. For a file's format, the compiler proves the bound.
    #[inline(always)]
    fn field(self, offset: usize, width: usize) -> *const u8 {
        assert!(offset + width <= self.block_bytes);
        self.block.wrapping_add(offset * PANEL + self.row * width)
    }

    #[inline(always)]
    fn word(self, offset: usize) -> I::Words {
        // SAFETY: a field of the block, for rows that it has.
        unsafe { self.isa.load(self.field(offset, 4)) }
    }

    #[inline(always)]
    fn u16(self, offset: usize) -> I::Words {
        // SAFETY: likewise.
        unsafe { self.isa.load_u16(self.field(offset, 2)) }
    }

    #[inline(always)]
    fn f16(self, offset: usize) -> I::Floats {
        // SAFETY: likewise.
        unsafe { self.isa.load_f16(self.field(offset, 2)) }
    }

    /// `count` bits from bit `first` on, of each byte of a word.
    #[inline(always)]
    fn codes(self, offset: usize, first: usize, count: usize) -> I::Words {
        let mask = self.isa.splat(((1 << count) - 1) * 0x0101_0101);
        self.isa.and(self.isa.shift_right(self.word(offset), first), mask)
    }

    /// `count` bits from bit `first` on, of one byte in a block whose words are aligned.
    #[inline(always)]
    fn bits(self, offset: usize, first: usize, count: usize) -> I::Words {
        let shifted = self.isa.shift_right(self.word(offset & !3), offset % 4 * 8 + first);
        self.isa.and(shifted, self.isa.splat((1 << count) - 1))
    }

    /// `high` above so many `bits` of `low`.
    #[inline(always)]
    fn join(self, low: I::Words, bits: usize, high: I::Words) -> I::Words {
        self.isa.or(low, self.isa.shift_left(high, bits))
    }

    /// A step of 16 bytes that have the first half of a span in their low nibbles.
    #[inline(always)]
    fn nibbles(self, offset: usize, step: usize) -> I::Words {
        self.codes(offset + step % 4 * 4, step / 4 * 4, 4)
    }

    /// A step of signed bytes, with the instruction set's offset.
    #[inline(always)]
    fn signed(self, offset: usize, step: usize) -> I::Words {
        let flip = self.isa.splat(i32::from_le_bytes([I::OFFSET; 4]));
        self.isa.xor(self.word(offset + 4 * step), flip)
    }

    /// The IQ4 levels of `codes`, with the instruction set's offset.
    #[inline(always)]
    fn levels(self, codes: I::Words) -> I::Words {
        let table = const {
            let mut table = [0; 16];
            let mut code = 0;
            while code < 16 {
                table[code] = IQ4_LEVELS[code] as u8 ^ I::OFFSET;
                code += 1;
            }
            table
        };
        self.isa.look_up(table, codes)
    }

    /// The `f16` at `offset`, times `integer - zero`.
    #[inline(always)]
    fn scaled(self, offset: usize, integer: I::Words, zero: i32) -> I::Floats {
        let isa = self.isa;
        isa.mul(self.f16(offset), isa.to_floats(isa.add(integer, isa.splat(-zero))))
    }

    /// For weights of `scale * (code - zero)`.
    #[inline(always)]
    fn centred(self, scale: I::Floats, zero: u8) -> Factors<I> {
        Factors { scale, min: self.isa.mul(scale, self.isa.splat_float(-f32::from(zero))) }
    }

    /// For weights of `scale * code - min`.
    #[inline(always)]
    fn lowered(self, scale: I::Floats, min: I::Floats) -> Factors<I> {
        Factors { scale, min: self.isa.mul(min, self.isa.splat_float(-1.0)) }
    }

    /// The six-bit scale and minimum of Q4_K and Q5_K.
    #[inline(always)]
    fn k_factors(self) -> Factors<I> {
        let span = self.span;
        let scale;
        let min;
        if span < 4 {
            scale = self.bits(4 + span, 0, 6);
            min = self.bits(8 + span, 0, 6);
        } else {
            scale = self.join(self.bits(8 + span, 0, 4), 4, self.bits(span, 6, 2));
            min = self.join(self.bits(8 + span, 4, 4), 4, self.bits(4 + span, 6, 2));
        }
        self.lowered(self.scaled(0, scale, 0), self.scaled(2, min, 0))
    }
}

/// How the spans of a kind of block are read.
pub(super) trait Scheme: Copy {
    /// The groups of weights in a span, each with its factors: 1 or 2.
    const GROUPS: usize;
    /// Whether the codes are so small that a group's products can be summed in `i16`.
    const IS_NARROW: bool;

    fn geometry(self) -> Geometry;

    /// Four codes of each row, as the offset factor of a product.
    fn codes<I: ByteIsa>(self, at: Lanes<I>, step: usize) -> I::Words;

    fn factors<I: ByteIsa>(self, at: Lanes<I>, group: usize) -> Factors<I>;
}

macro_rules! schemes {
    ($($name:ident: $bits:literal, |$at:ident, $step:ident| $codes:expr, |$group:tt| $factors:expr;)+) => {
        $(
            #[derive(Clone, Copy)]
            #[allow(non_camel_case_types, reason = "as the format is named")]
            pub(super) struct $name;

            impl Scheme for $name {
                const GROUPS: usize = super::SPAN / spec(Format::$name).sub_block_len;
                const IS_NARROW: bool = super::STEPS / Self::GROUPS <= 256 >> $bits;

                #[inline(always)]
                fn geometry(self) -> Geometry {
                    const { Geometry::of(Format::$name) }
                }

                #[inline(always)]
                fn codes<I: ByteIsa>(self, $at: Lanes<I>, $step: usize) -> I::Words {
                    $codes
                }

                #[inline(always)]
                fn factors<I: ByteIsa>(self, $at: Lanes<I>, $group: usize) -> Factors<I> {
                    $factors
                }
            }
        )+

        impl Encoding {
            /// Runs `kernel` for this encoding's scheme.
            #[inline(always)]
            pub(super) fn with_scheme<K: ForScheme>(self, kernel: K) -> K::Output {
                match self {
                    $(Self::Format(Format::$name) => kernel.run($name),)+
                    Self::Plain(plain) => match (plain.bits, plain.groups) {
                        (4, 1) => kernel.run(PlainScheme::<4, 1>(plain)),
                        (4, _) => kernel.run(PlainScheme::<4, 2>(plain)),
                        (_, 1) => kernel.run(PlainScheme::<8, 1>(plain)),
                        (_, _) => kernel.run(PlainScheme::<8, 2>(plain)),
                    },
                }
            }
        }
    };
}

// A format, the bits of what `codes` gives, its codes, and its factors.
schemes! {
    Q8_0: 8, |at, step| at.signed(2, step), |_| at.centred(at.f16(0), I::OFFSET);
    Q4_0: 4, |at, step| at.nibbles(2, step), |_| at.centred(at.f16(0), 8);
    Q4_1: 4, |at, step| at.nibbles(4, step), |_| Factors { scale: at.f16(0), min: at.f16(2) };
    // Repacking has moved the fifth bits of a step into the four bytes of their word.
    Q5_0: 5,
        |at, step| at.join(at.nibbles(6, step), 4, at.codes(2, step, 1)),
        |_| at.centred(at.f16(0), 16);
    Q5_1: 5,
        |at, step| at.join(at.nibbles(8, step), 4, at.codes(4, step, 1)),
        |_| Factors { scale: at.f16(0), min: at.f16(2) };
    Q2_K: 2,
        |at, step| at.codes(16 + at.span / 4 * 32 + 4 * step, at.span % 4 * 2, 2),
        |group| {
            let nth = 2 * at.span + group;
            at.lowered(at.scaled(80, at.bits(nth, 0, 4), 0), at.scaled(82, at.bits(nth, 4, 4), 0))
        };
    Q3_K: 3,
        |at, step| {
            let low = at.codes(32 + at.span / 4 * 32 + 4 * step, at.span % 4 * 2, 2);
            at.join(low, 2, at.codes(4 * step, at.span, 1))
        },
        |group| {
            let nth = 2 * at.span + group;
            let low = at.bits(96 + nth % 8, nth / 8 * 4, 4);
            let scale = at.join(low, 4, at.bits(104 + nth % 4, nth / 4 * 2, 2));
            at.centred(at.scaled(108, scale, 32), 4)
        };
    Q4_K: 4,
        |at, step| at.codes(16 + at.span / 2 * 32 + 4 * step, at.span % 2 * 4, 4),
        |_| at.k_factors();
    Q5_K: 5,
        |at, step| {
            let low = at.codes(48 + at.span / 2 * 32 + 4 * step, at.span % 2 * 4, 4);
            at.join(low, 4, at.codes(16 + 4 * step, at.span, 1))
        },
        |_| at.k_factors();
    // Repacking has put a span's last two steps into the top bits of its first six.
    Q6_K: 6,
        |at, step| {
            let offset = 24 * at.span;
            if step < 6 {
                at.codes(offset + 4 * step, 0, 6)
            } else {
                let offset = offset + step % 2 * 4;
                let low = at.join(at.codes(offset, 6, 2), 2, at.codes(offset + 8, 6, 2));
                at.join(low, 4, at.codes(offset + 16, 6, 2))
            }
        },
        |group| {
            let scale = at.isa.xor(at.bits(192 + 2 * at.span + group, 0, 8), at.isa.splat(128));
            at.centred(at.scaled(208, scale, 128), 32)
        };
    IQ4_NL: 8, |at, step| at.levels(at.nibbles(2, step)), |_| at.centred(at.f16(0), I::OFFSET);
    IQ4_XS: 8,
        |at, step| at.levels(at.nibbles(8 + 16 * at.span, step)),
        |_| {
            let high = at.isa.and(at.isa.shift_right(at.u16(2), 2 * at.span), at.isa.splat(3));
            let scale = at.join(at.bits(4, 4 * at.span, 4), 4, high);
            at.centred(at.scaled(0, scale, 32), I::OFFSET)
        };
}

#[derive(Clone, Copy)]
struct PlainScheme<const BITS: usize, const GROUPS: usize>(Plain);

impl<const BITS: usize, const GROUPS: usize> Scheme for PlainScheme<BITS, GROUPS> {
    const GROUPS: usize = GROUPS;
    const IS_NARROW: bool = BITS == 4;

    #[inline(always)]
    fn geometry(self) -> Geometry {
        self.0.geometry()
    }

    #[inline(always)]
    fn codes<I: ByteIsa>(self, at: Lanes<I>, step: usize) -> I::Words {
        let offset = self.0.header_bytes() + at.span * 4 * BITS;
        if const { BITS == 4 } { at.nibbles(offset, step) } else { at.signed(offset, step) }
    }

    #[inline(always)]
    fn factors<I: ByteIsa>(self, at: Lanes<I>, group: usize) -> Factors<I> {
        let isa = at.isa;
        let scale = isa.floats_from_bits(at.word(4 * group));
        let zero = match self.0.zero {
            Some(zero) => isa.splat_float(zero),
            None => isa.floats_from_bits(at.word(4 * (GROUPS + group))),
        };
        // Bytes were stored less 128.
        let shift = if BITS == 8 { f32::from(128 - I::OFFSET) } else { 0.0 };
        let below = isa.mul_add(zero, isa.splat_float(-1.0), isa.splat_float(shift));
        Factors { scale, min: isa.mul(scale, below) }
    }
}

/// The kind of a matrix's blocks.
#[derive(Clone, Copy)]
pub(super) enum Encoding {
    Format(Format),
    Plain(Plain),
}

impl Encoding {
    pub(super) fn geometry(self) -> Geometry {
        match self {
            Self::Format(format) => Geometry::of(format),
            Self::Plain(plain) => plain.geometry(),
        }
    }
}

/// A closure that is generic over the scheme.
pub(super) trait ForScheme {
    type Output;

    fn run<S: Scheme>(self, scheme: S) -> Self::Output;
}
