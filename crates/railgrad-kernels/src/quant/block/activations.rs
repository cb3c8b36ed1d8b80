//! Activations quantised to bytes, by spans of 32.
//!
//! The scale bounds each code and also the sum of each pair of neighbours, to 127. `vpmaddubsw` adds
//! just such pairs, so it cannot saturate whatever the weights' bytes are, and codes of `b` bits can
//! be summed in `i16` for `256 >> b` steps. That costs a third of a bit where values are Gaussian,
//! and next to nothing beside an outlier.

use super::SPAN;
use crate::vectorize;
use std::mem::MaybeUninit;

/// What the largest value or sum of a pair is scaled to. Rounding adds at most 1 to a sum, and an
/// even number keeps equal values exact.
const LIMIT: f32 = 126.0;

/// Adding it rounds a small number to an integer, half to even, in the lowest bits.
pub(in crate::quant) const ROUNDER: f32 = 1.5 * (1 << 23) as f32;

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

impl Span {
    #[inline(always)]
    pub(in crate::quant) fn new(values: &[f32; SPAN]) -> Self {
        // Sizes order as their bits do, and NaN comes last. Halves cannot overflow in a sum.
        let size = |half: f32| half.abs().to_bits();
        let mut largest = 0;
        for index in 0..SPAN {
            let half = 0.5 * values[index];
            largest = largest.max(size(half)).max(size(half + 0.5 * values[index ^ 1]));
        }
        let largest = f32::from_bits(largest);
        let scale = largest * (2.0 / LIMIT);
        let inverse = if largest > TINY { LIMIT / 2.0 / largest } else { 0.0 };
        let mut codes = [0; SPAN];
        let mut sums = [0; 2];
        for (half, sum) in sums.iter_mut().enumerate() {
            for index in half * SPAN / 2..(half + 1) * SPAN / 2 {
                codes[index] = (values[index] * inverse + ROUNDER).to_bits() as i8;
                *sum += i32::from(codes[index]);
            }
        }
        let sum = scale * (sums[0] + sums[1]) as f32;
        Self { codes, scale, sum, half_sums: [scale * sums[0] as f32, scale * sums[1] as f32] }
    }
}

/// Quantises the `rows` of `inputs` values into a tile of `height` rows, which has one span of each
/// row after another. Missing rows and inputs are zeros.
pub(super) fn quantize_tile(
    rows: &[f32],
    inputs: usize,
    height: usize,
    tile: &mut [MaybeUninit<Span>],
) {
    vectorize!(for row in 0..height {
        let values = rows.get(row * inputs..(row + 1) * inputs).unwrap_or_default();
        let (whole, rest) = values.as_chunks();
        let mut last = [0.0; SPAN];
        for index in 0..inputs.div_ceil(SPAN) {
            let values = match whole.get(index) {
                Some(values) => values,
                None => {
                    last[..rest.len()].copy_from_slice(rest);
                    &last
                }
            };
            tile[index * height + row].write(Span::new(values));
        }
    });
}
