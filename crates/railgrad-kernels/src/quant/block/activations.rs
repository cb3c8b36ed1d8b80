//! Activations quantised to bytes, by spans of 32.
//!
//! The scale bounds each code and also the sum of each pair of neighbours, to 127. `vpmaddubsw` adds
//! just such pairs, so it cannot saturate whatever the weights' bytes are, and codes of `b` bits can
//! be summed in `i16` for `256 >> b` steps. That costs a third of a bit where values are Gaussian,
//! and next to nothing beside an outlier.

use super::SPAN;
use crate::simd::bytes::{ByteIsa, with_byte_isa};
use std::mem::MaybeUninit;

/// What the largest value or sum of a pair is scaled to. Rounding adds at most 1 to a sum, and an
/// even number keeps equal values exact.
const LIMIT: f32 = 126.0;

/// The spans whose scales are found before their codes. One span alone would wait for each step.
const BATCH: usize = 8;

/// Below this a span counts as zeros, since the inverse of its scale could overflow.
const TINY: f32 = 1e-36;

/// A span of one row.
#[derive(Clone, Copy)]
#[repr(C)]
pub(in crate::quant) struct Span {
    pub(in crate::quant) codes: [i8; SPAN],
    /// Not finite if a value is not.
    pub(in crate::quant) scale: f32,
    /// The scale times the sum of the codes, for the weights' minimums.
    pub(super) sum: f32,
    /// The same for each half.
    pub(super) half_sums: [f32; 2],
}

/// Half of the largest size of a value or of the sum of a pair. Halves cannot overflow in a sum.
#[inline(always)]
fn half_range(values: &[f32; SPAN]) -> f32 {
    // Sizes order as their bits do, and NaN comes last.
    let size = |half: f32| half.abs().to_bits();
    let mut largest = 0;
    for index in 0..SPAN {
        let half = 0.5 * values[index];
        largest = largest.max(size(half)).max(size(half + 0.5 * values[index ^ 1]));
    }
    f32::from_bits(largest)
}

/// Quantises `values` into every `stride`-th of `spans`.
fn quantize_spans<I: ByteIsa>(
    isa: I,
    values: &[[f32; SPAN]],
    spans: &mut [MaybeUninit<Span>],
    stride: usize,
) {
    isa.run(
        #[inline(always)]
        move || {
            for (nth, batch) in values.chunks(BATCH).enumerate() {
                let mut ranges = [0.0; BATCH];
                for (range, values) in ranges.iter_mut().zip(batch) {
                    *range = half_range(values);
                }
                for (index, (values, &range)) in batch.iter().zip(&ranges).enumerate() {
                    let scale = range * (2.0 / LIMIT);
                    let inverse = if range > TINY { LIMIT / 2.0 / range } else { 0.0 };
                    let (codes, [first, second]) = isa.round_to_bytes(values, inverse);
                    let sum = scale * (first + second) as f32;
                    let half_sums = [scale * first as f32, scale * second as f32];
                    spans[(nth * BATCH + index) * stride].write(Span {
                        codes,
                        scale,
                        sum,
                        half_sums,
                    });
                }
            }
        },
    );
}

/// Quantises the `rows` of `inputs` values into a tile of `height` rows, which has one span of each
/// row after another. Missing rows and inputs are zeros.
pub(in crate::quant) fn quantize_tile(
    rows: &[f32],
    inputs: usize,
    height: usize,
    tile: &mut [MaybeUninit<Span>],
) {
    let quantize = |values: &[[f32; SPAN]], spans: &mut [MaybeUninit<Span>]| {
        with_byte_isa!(isa => quantize_spans(isa.base(), values, spans, height));
    };
    for row in 0..height {
        let values = rows.get(row * inputs..(row + 1) * inputs).unwrap_or_default();
        let (whole, rest) = values.as_chunks();
        quantize(whole, &mut tile[row..]);
        for index in whole.len()..inputs.div_ceil(SPAN) {
            let mut padded = [0.0; SPAN];
            padded[..rest.len()].copy_from_slice(rest);
            quantize(&[padded], &mut tile[index * height + row..]);
        }
    }
}
