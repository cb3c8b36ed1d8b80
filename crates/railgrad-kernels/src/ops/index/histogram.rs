//! Counting floats in bins of equal width.

use crate::array::Array;
use crate::dtype::DType;
use crate::element::Cast;
use crate::number::Float;
use crate::ops::copy;
use crate::strided::GRAIN;
use crate::strided::lines::Lines;
use crate::threads::ranges::spans;
use crate::{error::Result, with_float};

/// Scales any range down so far that its width times any number of bins is finite.
const SHRINK: f64 = 1.0 / (1u128 << 66) as f64;

/// How many elements of `x` lie in each of `bins`, of which there is at least one, as `i64`. They
/// span `low` to `high`, which are finite and both included.
pub fn histogram(x: &Array, bins: usize, low: f64, high: f64) -> Result<Array> {
    let mut counts = copy::full(&[bins], 0.into(), DType::I64)?;
    if x.numel() > 0 {
        let slots = counts.as_mut_slice::<i64>().expect("a new array");
        let suits_f32 = bins <= 1 << f32::MANTISSA_DIGITS && (high as f32 - low as f32).is_normal();
        with_float!(if suits_f32 { x.dtype() } else { DType::F64 }, T => {
            count::<T>(x, slots, low.cast(), high.cast())?
        });
    }
    Ok(counts)
}

/// The steps are PyTorch's and in its type, so that an element at an edge goes to the same side.
fn count<T: Float>(x: &Array, counts: &mut [i64], low: T, high: T) -> Result<()> {
    let bins = T::of(counts.len() as f64);
    let scale = T::of(if (high - low) * bins < T::HIGHEST { 1.0 } else { SHRINK });
    let width = high * scale - low * scale;
    let last = counts.len() - 1;
    let lines = Lines::row_major(x);
    let mut scratch = Vec::new();
    for piece in spans(x.numel(), GRAIN) {
        for &x in lines.read_span::<T>(piece, &mut scratch)? {
            let place = ((x * scale - low * scale) * bins / width).cast::<f64>() as i64;
            counts[last.min(place as usize)] += i64::from((low <= x) & (x <= high));
        }
    }
    Ok(())
}
