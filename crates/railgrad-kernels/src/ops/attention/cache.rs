//! Writing new keys or values `[.., positions, features]` into a store that has room for them.

use super::heads::matrix;
use crate::array::Array;
use crate::convert::converter;
use crate::dtype::DType::{F16, F32};
use crate::element::f16;
use crate::strided::GRAIN;
use crate::strided::lines::Lines;
use crate::threads::for_each_range;
use crate::{error::Result, vectorize};

/// Copies `new` to the positions of `store` from `start` on, and says whether it did. That needs a
/// store that nothing shares, of the same dtype or of `f16` for `f32`, and features that lie side by side.
///
/// # Panics
/// If the shapes do not fit.
pub fn write_positions(store: &mut Array, start: usize, new: &Array) -> bool {
    let (batch, &[count, features]) = new.dims().split_last_chunk().expect("two dims");
    let (own, &[capacity, width]) = store.dims().split_last_chunk().expect("two dims");
    assert!(batch == own && features == width && count <= capacity && start <= capacity - count);
    let is_direct = (store.dtype() == new.dtype() && new.dtype().is_float())
        || [store.dtype(), new.dtype()] == [F16, F32];
    let has_lines = |x: &Array| x.numel() > 0 && x.layout().strides().last() == Some(&1);
    if !(is_direct && has_lines(new) && has_lines(store) && store.is_writable()) {
        return false;
    }
    let convert = converter(new.dtype(), store.dtype());
    for_each_range(batch.iter().product(), GRAIN / (count * features), |heads| {
        for head in heads {
            let from = matrix(new, head, &(0..count));
            let to = matrix(store, head, &(start..start + count));
            for row in 0..count {
                let [from, to] = [from, to].map(|rows| rows.starting_at(0, row, 0).start);
                // SAFETY: both have that row. The store is exclusive, and each head has one task.
                unsafe { convert(from, to, features) };
            }
        }
    });
    true
}

/// Whether rounding the `f32`s `x` to `f16` moves none by more than half a step of the largest: that
/// one is zero, or normal as an `f16`.
pub fn fits_f16(x: &Array) -> Result<bool> {
    if x.numel() == 0 {
        return Ok(true);
    }
    let lines = Lines::row_major(x);
    let mut scratch = Vec::new();
    // Magnitudes are ordered like their bits, with NaN above all.
    let mut largest = 0;
    for start in (0..x.numel()).step_by(GRAIN) {
        let values = lines.read_span::<f32>(start..x.numel().min(start + GRAIN), &mut scratch)?;
        largest = vectorize!(values.iter().fold(largest, |max, x| x.abs().to_bits().max(max)));
    }
    let normal = f16::MIN_POSITIVE.to_f32()..=f16::MAX.to_f32();
    Ok(largest == 0 || normal.contains(&f32::from_bits(largest)))
}
