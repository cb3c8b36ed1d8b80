//! A matrix from separate codes, scales and zero points, as ONNX's `MatMulNBits` has them.

use super::SPAN;
use super::matrix::BlockMatrix;
use super::schemes::{Encoding, Geometry};
use crate::{ensure, error::Result};

/// Weights of `(code - zero_point) * scale`, in blocks along the inputs. A row's last block is padded.
#[derive(Clone, Copy)]
pub struct Parts<'a> {
    /// The number of rows.
    pub outputs: usize,
    /// The weights in a row, without padding.
    pub inputs: usize,
    /// The bits of a code: 4 or 8.
    pub bits: usize,
    /// The weights in a block: a power of two from 16 on.
    pub block_len: usize,
    /// The unsigned codes, row by row. Of two in a byte, the first is the low nibble.
    pub codes: &'a [u8],
    /// One for each block, row by row.
    pub scales: &'a [f32],
    /// One for each block, row by row. Without them, all are the middle code.
    pub zero_points: Option<&'a [f32]>,
}

/// How [`Parts`] are stored. A block has whole spans: its scales, its zero points unless all are
/// one, and then codes that lie as those of Q4_0 or Q8_0.
#[derive(Clone, Copy)]
pub(super) struct Plain {
    pub(super) bits: usize,
    spans: usize,
    /// The given blocks in a stored one: 2 if they are half a span each.
    pub(super) groups: usize,
    pub(super) zero: Option<f32>,
}

impl Plain {
    #[inline(always)]
    pub(super) fn header_bytes(self) -> usize {
        self.groups * if self.zero.is_some() { 4 } else { 8 }
    }

    #[inline(always)]
    pub(super) fn geometry(self) -> Geometry {
        Geometry { spans: self.spans, bytes: self.header_bytes() + self.spans * 4 * self.bits }
    }

    /// Writes the `nth` stored block of a row with those parts.
    fn encode(self, row: &Parts, nth: usize, block: &mut [u8]) {
        let (header, codes) = block.split_at_mut(self.header_bytes());
        for (index, field) in header.as_chunks_mut().0.iter_mut().enumerate() {
            let values = if index < self.groups { Some(row.scales) } else { row.zero_points };
            let value =
                values.and_then(|values| values.get(nth * self.groups + index % self.groups));
            *field = value.unwrap_or(&0.0).to_le_bytes();
        }
        let given = &row.codes[nth * codes.len()..];
        let len = given.len().min(codes.len());
        codes[..len].copy_from_slice(&given[..len]);
        codes[len..].fill(0);
        if self.bits == 8 {
            return codes.iter_mut().for_each(|code| *code ^= 128);
        }
        for span in codes.as_chunks_mut::<{ SPAN / 2 }>().0 {
            let given = *span;
            for pair in 0..SPAN / 4 {
                let first = given[pair];
                let second = given[pair + SPAN / 4];
                span[2 * pair] = first & 15 | second << 4;
                span[2 * pair + 1] = first >> 4 | second & 0xf0;
            }
        }
    }

    /// Writes the first `weights` of a stored row.
    pub(super) fn dequantize(self, row: &[u8], weights: &mut [f32]) {
        let blocks = row.chunks_exact(self.geometry().bytes);
        for (block, weights) in blocks.zip(weights.chunks_mut(self.spans * SPAN)) {
            let (header, codes) = block.split_at(self.header_bytes());
            let field = |index: usize| f32::from_le_bytes(header.as_chunks().0[index]);
            for (index, weight) in weights.iter_mut().enumerate() {
                let half = index % SPAN / 16;
                let code = match self.bits {
                    4 => codes[index / SPAN * 16 + index % 16] >> (4 * half) & 15,
                    _ => codes[index] ^ 128,
                };
                let group = half.min(self.groups - 1);
                let zero = self.zero.unwrap_or_else(|| field(self.groups + group));
                *weight = (f32::from(code) - zero) * field(group);
            }
        }
    }
}

impl BlockMatrix {
    /// The matrix of those `parts`. It has no [`format`](Self::format).
    pub fn from_parts(parts: Parts) -> Result<Self> {
        let Parts { outputs, inputs, bits, block_len, codes, scales, zero_points } = parts;
        ensure!(matches!(bits, 4 | 8), Unsupported, "codes must have 4 or 8 bits, not {bits}");
        let is_sound = block_len >= 16 && block_len.is_power_of_two();
        ensure!(is_sound, Value, "a block must hold a power of two from 16 on, not {block_len}");
        let blocks = inputs.div_ceil(block_len);
        let row_bytes = blocks.saturating_mul(block_len / 8 * bits);
        let zeros = zero_points.unwrap_or(scales);
        for (what, given, in_row) in [
            ("bytes of codes", codes.len(), row_bytes),
            ("scales", scales.len(), blocks),
            ("zero points", zeros.len(), blocks),
        ] {
            let needed = outputs as u128 * in_row as u128;
            ensure!(
                given as u128 == needed,
                Shape,
                "{outputs} rows of {inputs} in blocks of {block_len} take {needed} {what}, not {given}"
            );
        }
        let zero = match zero_points {
            Some([first, rest @ ..]) => rest.iter().all(|zero| zero == first).then_some(*first),
            _ => Some(f32::from(1u8 << (bits - 1))),
        };
        // Without codes, nothing bounds the length of a block.
        let spans = if codes.is_empty() { 1 } else { block_len.div_ceil(SPAN) };
        let plain = Plain { bits, spans, groups: SPAN.div_ceil(block_len), zero };
        let block_bytes = plain.geometry().bytes;
        let stored_row = blocks.div_ceil(plain.groups) * block_bytes;
        Self::repack(Encoding::Plain(plain), outputs, inputs, &|offset, rows| {
            for (stored, row) in rows.chunks_exact_mut(stored_row).zip(offset / stored_row..) {
                let row = Parts {
                    codes: &codes[row * row_bytes..][..row_bytes],
                    scales: &scales[row * blocks..][..blocks],
                    zero_points: zero_points.map(|zeros| &zeros[row * blocks..][..blocks]),
                    ..parts
                };
                for (nth, block) in stored.chunks_exact_mut(block_bytes).enumerate() {
                    plain.encode(&row, nth, block);
                }
            }
            Ok(())
        })
    }
}
