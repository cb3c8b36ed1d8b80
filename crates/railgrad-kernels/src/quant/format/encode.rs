//! Rounding weights to Q8_0 and Q4_0, with the same bytes as llama.cpp's quantiser gives.

use super::{Format, GRAIN, byte_count};
use crate::element::f16;
use crate::error::Result;
use crate::{error, threads};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

const BLOCK_LEN: usize = 32;

/// Writes the codes of a block whose weight of the greatest magnitude is given, and returns the scale.
type Encoder = fn(&[f32; BLOCK_LEN], f32, &mut [u8]) -> f32;

fn encoder(format: Format) -> Result<Encoder> {
    match format {
        Format::Q8_0 => Ok(q8_0),
        Format::Q4_0 => Ok(q4_0),
        _ => Err(error!(
            Unsupported,
            "weights can be quantised to Q8_0 or Q4_0; {format} can only be read"
        )),
    }
}

/// Refuses a format that [`quantize`] cannot write.
pub fn check_quantizer(format: Format) -> Result<()> {
    encoder(format).map(drop)
}

/// Writes the blocks of `weights`, unless one is not finite or needs a scale beyond `f16`.
///
/// # Panics
/// Unless both are the same number of whole blocks.
pub fn quantize(format: Format, weights: &[f32], bytes: &mut [u8]) -> Result<()> {
    let encode = encoder(format)?;
    assert_eq!(byte_count(format, &[weights.len()]).ok(), Some(bytes.len()));
    let block_bytes = format.block_bytes();
    let blocks = weights.as_chunks::<BLOCK_LEN>().0;
    let first_refused = AtomicUsize::new(usize::MAX);
    threads::for_each_chunk(bytes, GRAIN / BLOCK_LEN * block_bytes, |start, bytes| {
        for (index, bytes) in (start / block_bytes..).zip(bytes.chunks_exact_mut(block_bytes)) {
            let weights = &blocks[index];
            let scale = f16::from_f32(encode(weights, extreme(weights), &mut bytes[2..]));
            bytes[..2].copy_from_slice(&scale.to_le_bytes());
            if !scale.is_finite() {
                first_refused.fetch_min(index, Relaxed);
                return;
            }
        }
    });
    match blocks.get(first_refused.into_inner()).map(extreme) {
        None => Ok(()),
        Some(weight) if weight.is_finite() => Err(error!(
            Value,
            "the weight {weight:e} is too large for {format}, whose scales are f16"
        )),
        Some(weight) => Err(error!(Value, "{format} cannot hold the weight {weight}")),
    }
}

/// The first weight of the greatest magnitude. A NaN counts as greater than any number.
#[inline]
fn extreme(weights: &[f32; BLOCK_LEN]) -> f32 {
    let magnitude = |weight: &f32| weight.abs().to_bits() as i32;
    let greatest = weights.iter().map(magnitude).fold(0, i32::max);
    *weights.iter().find(|weight| magnitude(weight) == greatest).expect("one is the greatest")
}

fn reciprocal(scale: f32) -> f32 {
    if scale == 0.0 { 0.0 } else { 1.0 / scale }
}

fn q8_0(weights: &[f32; BLOCK_LEN], extreme: f32, codes: &mut [u8]) -> f32 {
    let scale = extreme.abs() / 127.0;
    let factor = reciprocal(scale);
    for (code, weight) in codes.iter_mut().zip(weights) {
        // This rounds halves away from zero, as `round` does by a call where there is no SSE4.
        let level = weight * factor;
        *code = (level + 0.5f32.next_down().copysign(level)) as i8 as u8;
    }
    scale
}

/// The scale's sign gives the extreme weight the level -8, which has no positive twin.
fn q4_0(weights: &[f32; BLOCK_LEN], extreme: f32, codes: &mut [u8]) -> f32 {
    let scale = extreme / -8.0;
    let factor = reciprocal(scale);
    let code = |weight: &f32| ((weight * factor + 8.5) as u8).min(15);
    let (low, high) = weights.split_at(BLOCK_LEN / 2);
    for ((byte, low), high) in codes.iter_mut().zip(low).zip(high) {
        *byte = code(low) | (code(high) << 4);
    }
    scale
}
