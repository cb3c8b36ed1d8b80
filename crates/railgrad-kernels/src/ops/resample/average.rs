//! Maps whose sums are divided last, so that the mean of equal numbers, or of integers, is exact.

use super::sampling::{Line, Sampling};
use crate::array::Array;
use crate::element::Cast;
use crate::number::Number;
use crate::ops::planes::{Planes, for_lanes, lanes, rows_in_task};
use crate::strided::lines::{build, filled};
use crate::{error::Result, vectorize};

pub(super) fn average<T: Number>(
    images: &Array,
    [down, across]: &[Sampling; 2],
    divide: impl Fn(T, T) -> T + Sync,
) -> Result<Array> {
    assert!(images.dims()[2..] == [down.input, across.input]);
    let planes = Planes::of(images);
    let height = down.lines.len();
    let layout = planes.resized(images, [height, across.lines.len()])?;
    let depth = planes.depth;
    let input_row = across.input * depth;
    let output_row = across.lines.len() * depth;
    let input = planes.arrange::<T>(images)?;
    let input = input.as_slice::<T>().expect("arranged");
    let weights: Vec<T> = across.weights.iter().map(|weight| weight.cast()).collect();
    let weights = &weights[..];
    let divide = &divide;
    let work = input_row.saturating_mul(down.weights.len() / height.max(1)) + weights.len() * depth;
    let headroom = down.largest_divisor().saturating_mul(across.largest_divisor());
    let headroom = headroom.checked_next_power_of_two().unwrap_or(1);
    build(images.dtype(), layout, rows_in_task(output_row, work), &|start, out: &mut [T]| {
        let mut blend = filled(input_row, T::ZERO)?;
        vectorize!(for (out, row) in out.chunks_mut(output_row).zip(start / output_row..) {
            let line = &down.lines[row % height];
            // A row whose sums overflow is done again, with terms that are too small to.
            for shrink in [1, headroom] {
                blend.fill(T::ZERO);
                for (weight, source) in down.weights[line.weights.clone()]
                    .iter()
                    .zip(row / height * down.input + line.first..)
                {
                    let weight = if shrink == 1 { *weight } else { weight / shrink as f64 };
                    add_scaled(&mut blend, weight.cast(), &input[source * input_row..]);
                }
                let unit: T = if shrink == 1 { T::ONE } else { (shrink as f64).recip().cast() };
                for (col, Line { first, weights: own, divisor }) in across.lines.iter().enumerate()
                {
                    let divisor = divisor.saturating_mul(line.divisor) as u64;
                    for_lanes!(depth, |channel, N| {
                        let mut sums = [T::ZERO; N];
                        for (&weight, source) in weights[own.clone()].iter().zip(*first..) {
                            add_scaled(
                                &mut sums,
                                weight,
                                &lanes::<T, N>(&blend, source * depth + channel),
                            );
                        }
                        if divisor != 1 || shrink != 1 {
                            let by = unit.times(divisor.cast());
                            sums.iter_mut().for_each(|sum| *sum = divide(*sum, by));
                        }
                        out[col * depth + channel..][..N].copy_from_slice(&sums);
                    });
                }
                if headroom == 1 || out.iter().fold(true, |all, &y| all & (y.minus(y) == T::ZERO)) {
                    break;
                }
            }
        });
        Ok(())
    })
}

#[inline(always)]
fn add_scaled<T: Number>(sums: &mut [T], weight: T, values: &[T]) {
    for (sum, &value) in sums.iter_mut().zip(values) {
        *sum = sum.plus(weight.times(value));
    }
}
