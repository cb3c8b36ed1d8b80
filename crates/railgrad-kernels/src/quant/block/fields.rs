//! Repacking: from 16 rows of a file's blocks to a panel, and back.
//!
//! A panel is 16 rows, block by block. In a block, each field of two or four bytes is followed by the
//! same field of the other rows. So a panel takes just the bytes that its rows do in the file. Where a
//! format's bits would be slow to unpack, they are first rearranged within their block.

use super::schemes::Encoding;
use crate::quant::format::Format;
use crate::quant::tasks::PANEL;
use std::mem::MaybeUninit;
use std::ops::Range;

/// The fields of a block. They are words, except in `halves`.
pub(super) struct Fields {
    bytes: usize,
    halves: Range<usize>,
    /// The word that has a bit for each of 32 weights.
    fifth_bits: Option<usize>,
    is_q6: bool,
}

impl Fields {
    pub(super) fn of(encoding: Encoding) -> Self {
        use Format::*;
        let bytes = encoding.geometry().bytes;
        let Encoding::Format(format) = encoding else {
            return Self { bytes, halves: 0..0, fifth_bits: None, is_q6: false };
        };
        let halves = match format {
            Q8_0 | Q4_0 | Q5_0 | IQ4_NL => 0..2,
            Q4_1 | Q5_1 | Q4_K | Q5_K | IQ4_XS => 0..4,
            Q3_K | Q6_K => bytes - 2..bytes,
            Q2_K => bytes - 4..bytes,
        };
        let fifth_bits = matches!(format, Q5_0 | Q5_1).then_some(halves.end);
        Self { bytes, halves, fifth_bits, is_q6: format == Q6_K }
    }

    fn words(&self) -> Range<usize> {
        if self.halves.start == 0 { self.halves.end..self.bytes } else { 0..self.halves.start }
    }

    /// Writes all of a `panel` from its 16 `rows`, which it may change.
    pub(super) fn interleave(&self, rows: &mut [u8], panel: &mut [MaybeUninit<u8>]) {
        assert!(rows.len() == panel.len() && rows.len().is_multiple_of(self.bytes * PANEL));
        if self.is_q6 {
            rows.chunks_exact_mut(self.bytes).for_each(gather_q6);
        }
        let row_bytes = rows.len() / PANEL;
        for block in (0..row_bytes).step_by(self.bytes) {
            let from = rows[block..].as_ptr();
            let to = panel[block * PANEL..].as_mut_ptr().cast::<u8>();
            // SAFETY: both have the block for 16 rows, and the fields cover it.
            unsafe {
                interleave_fields::<2>(from, row_bytes, self.halves.clone(), to);
                interleave_fields::<4>(from, row_bytes, self.words(), to);
                if let Some(offset) = self.fifth_bits {
                    let words = &mut *to.add(offset * PANEL).cast::<[u8; 4 * PANEL]>();
                    for word in words.as_chunks_mut().0 {
                        let bits = u32::from_le_bytes(*word);
                        *word = BIT_SWAPS.into_iter().fold(bits, swap_bits).to_le_bytes();
                    }
                }
            }
        }
    }

    /// Writes one `row` of a `panel` as the file has it.
    pub(super) fn extract(&self, panel: &[u8], row: usize, bytes: &mut [u8]) {
        let blocks = panel.chunks_exact(self.bytes * PANEL);
        for (from, to) in blocks.zip(bytes.chunks_exact_mut(self.bytes)) {
            for offset in self.halves.clone().step_by(2) {
                to[offset..][..2].copy_from_slice(&from[offset * PANEL + 2 * row..][..2]);
            }
            for offset in self.words().step_by(4) {
                to[offset..][..4].copy_from_slice(&from[offset * PANEL + 4 * row..][..4]);
            }
            if let Some(word) = self.fifth_bits.and_then(|offset| to[offset..].first_chunk_mut()) {
                let bits = u32::from_le_bytes(*word);
                *word = BIT_SWAPS.into_iter().rfold(bits, swap_bits).to_le_bytes();
            }
            if self.is_q6 {
                scatter_q6(to);
            }
        }
    }
}

/// # Safety
/// 16 rows from `from` on, `row_bytes` apart, have the `fields`, and `to` has room for them.
#[inline(always)]
unsafe fn interleave_fields<const WIDTH: usize>(
    from: *const u8,
    row_bytes: usize,
    fields: Range<usize>,
    to: *mut u8,
) {
    for offset in fields.step_by(WIDTH) {
        for row in 0..PANEL {
            // SAFETY: the caller's promise.
            unsafe {
                let field = from.add(row * row_bytes + offset).cast::<[u8; WIDTH]>().read();
                to.add(offset * PANEL + row * WIDTH).cast::<[u8; WIDTH]>().write(field);
            }
        }
    }
}

/// Exchanges of bits, as a mask and a distance, that move bit `4 * step + byte` to `8 * byte + step`.
const BIT_SWAPS: [(u32, u32); 4] =
    [(0x2222_2222, 1), (0x0a0a_0a0a, 3), (0x00cc_00cc, 6), (0x0000_f0f0, 12)];

#[inline(always)]
fn swap_bits(word: u32, (mask, distance): (u32, u32)) -> u32 {
    let differing = (word ^ word >> distance) & mask;
    word ^ differing ^ differing << distance
}

/// A byte in each of eight.
const fn spread(byte: u8) -> u64 {
    u64::from_le_bytes([byte; 8])
}

/// Where the file has the low four and the high two bits of the `nth` eight codes of a `span` of
/// Q6_K: which eight bytes, and from which bit on.
#[inline(always)]
fn q6_places(span: usize, nth: usize) -> [(usize, usize); 2] {
    [(span / 4 * 8 + span % 2 * 4 + nth, span % 4 / 2 * 4), (16 + span / 4 * 4 + nth, span % 4 * 2)]
}

/// Gives each span of Q6_K 24 bytes of its own. They hold its first 24 codes, and in their top two
/// bits the last 8.
fn gather_q6(block: &mut [u8]) {
    let eights = &mut block.as_chunks_mut().0[..24];
    let given: [u64; 24] = std::array::from_fn(|nth| u64::from_le_bytes(eights[nth]));
    for span in 0..8 {
        let codes = |nth| {
            let [low, high] = q6_places(span, nth).map(|(at, bit)| given[at] >> bit);
            low & spread(15) | (high & spread(3)) << 4
        };
        let last = codes(3);
        for nth in 0..3 {
            eights[3 * span + nth] =
                (codes(nth) | (last >> (2 * nth) & spread(3)) << 6).to_le_bytes();
        }
    }
}

/// Undoes [`gather_q6`].
fn scatter_q6(block: &mut [u8]) {
    let eights = &mut block.as_chunks_mut().0[..24];
    let mut original = [0; 24];
    for span in 0..8 {
        let stored = |nth: usize| u64::from_le_bytes(eights[3 * span + nth]);
        let last = (0..3).fold(0, |last, nth| last | (stored(nth) >> 6 & spread(3)) << (2 * nth));
        for nth in 0..4 {
            let codes = if nth < 3 { stored(nth) } else { last };
            let [(low, low_bit), (high, high_bit)] = q6_places(span, nth);
            original[low] |= (codes & spread(15)) << low_bit;
            original[high] |= (codes >> 4 & spread(3)) << high_bit;
        }
    }
    eights.copy_from_slice(&original.map(u64::to_le_bytes));
}
