//! Floats to bytes by a scale and a zero point, as ONNX's `QuantizeLinear` and `DynamicQuantizeLinear`.

use super::offset_of;
use crate::array::Array;
use crate::dtype::DType;
use crate::layout::Layout;
use crate::quant::output::{contiguous, floats};
use crate::simd::bytes::ROUNDER;
use crate::threads::{for_each_chunk, for_each_range};
use crate::{ensure, error::Result, vectorize};
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// The values in a task: enough to hide a fork.
const GRAIN: usize = 1 << 15;

/// The values whose least and greatest are sought side by side, to fill the vectors' pipelines.
const SIDE_BY_SIDE: usize = 32;

/// A code stands for `(code - zero_point) * scale`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Affine {
    /// The distance between two codes.
    pub scale: f32,
    /// The code of 0, which is a value of `dtype`.
    pub zero_point: i32,
    /// `U8` or `I8`.
    pub dtype: DType,
}

impl Affine {
    /// What spreads the values of `x`, and 0, over all of `u8`. NaN is passed over, and if all are 0
    /// the scale is 1.
    pub fn covering(x: &Array) -> Result<Self> {
        check_floats(x)?;
        let x = contiguous(x)?;
        let x = floats(&x);
        // The bits of numbers of one sign order as their sizes do.
        let least = AtomicU32::new(0);
        let greatest = AtomicU32::new(0);
        for_each_range(x.len(), GRAIN, |range| {
            let [low, high] = extremes(&x[range]);
            least.fetch_max(low.abs().to_bits(), Relaxed);
            greatest.fetch_max(high.to_bits(), Relaxed);
        });
        let below = f32::from_bits(least.into_inner());
        let range = f32::from_bits(greatest.into_inner()) + below;
        let scale = if range == 0.0 { 1.0 } else { range / 255.0 };
        let zero_point = (below / scale).clamp(0.0, 255.0).round_ties_even() as i32;
        Ok(Self { scale, zero_point, dtype: DType::U8 })
    }

    /// The zero point of the codes once they are made unsigned.
    pub(super) fn unsigned_zero(self) -> Result<u8> {
        let Self { zero_point, dtype, .. } = self;
        let zero = u8::try_from(i64::from(zero_point) + i64::from(offset_of(dtype)?));
        zero.map_err(|_| crate::error!(Value, "the zero point {zero_point} is no value of {dtype}"))
    }
}

/// The least and the greatest of the `values` and 0.
fn extremes(values: &[f32]) -> [f32; 2] {
    let min = |low: f32, value: f32| if value < low { value } else { low };
    let max = |high: f32, value: f32| if value > high { value } else { high };
    vectorize!({
        let mut low = [0.0; SIDE_BY_SIDE];
        let mut high = [0.0; SIDE_BY_SIDE];
        let (whole, rest) = values.as_chunks::<SIDE_BY_SIDE>();
        for values in whole {
            for lane in 0..SIDE_BY_SIDE {
                low[lane] = min(low[lane], values[lane]);
                high[lane] = max(high[lane], values[lane]);
            }
        }
        [
            low.iter().chain(rest).copied().fold(0.0, min),
            high.iter().chain(rest).copied().fold(0.0, max),
        ]
    })
}

pub(super) fn check_floats(x: &Array) -> Result<()> {
    let dtype = x.dtype();
    ensure!(dtype == DType::F32, DType, "only f32 is quantised, not {dtype}");
    Ok(())
}

/// The contiguous codes of `x`: `x / scale`, rounded half to even, plus the zero point, and saturated.
/// NaN gets the least code.
pub fn quantize(x: &Array, affine: Affine) -> Result<Array> {
    check_floats(x)?;
    let zero = affine.unsigned_zero()?;
    let flip = offset_of(affine.dtype)?;
    let x = contiguous(x)?;
    let values = floats(&x);
    // SAFETY: the chunks cover the new array of bytes.
    unsafe {
        let codes = Array::uninit(affine.dtype, Layout::contiguous(x.dims())?)?;
        let room = std::slice::from_raw_parts_mut(codes.first().cast(), values.len());
        for_each_chunk(room, GRAIN, |start, room| {
            quantize_run(&values[start..][..room.len()], affine.scale, zero, flip, room);
        });
        Ok(codes)
    }
}

/// Writes the unsigned codes of `values`, with the bits of `flip` flipped.
pub(super) fn quantize_run(
    values: &[f32],
    scale: f32,
    zero: u8,
    flip: u8,
    codes: &mut [MaybeUninit<u8>],
) {
    let low = -f32::from(zero);
    let high = 255.0 + low;
    let shift = zero.wrapping_add(flip);
    vectorize!(for (code, &value) in codes.iter_mut().zip(values) {
        let level = value / scale;
        let level = if level > low { level } else { low };
        let level = if level < high { level } else { high };
        code.write(((level + ROUNDER).to_bits() as u8).wrapping_add(shift));
    });
}
