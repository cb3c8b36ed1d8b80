//! The transpose of sampling, which is the gradient of the input: each point adds to its corners.
//!
//! A task owns a part of the result and walks all points of the samples that reach it, so no sum
//! depends on the threads.

use super::corners::{BLOCK, Block, Corner};
use super::{Sampler, arranged, memory_order, suits_channels_last};
use crate::array::Array;
use crate::layout::Layout;
use crate::number::Float;
use crate::ops::planes::SHORT_RUN;
use crate::strided::GRAIN;
use crate::strided::lines::build;
use crate::{error::Result, vectorize};

/// A smaller batch is cut into about so many tasks. Each part of a sample locates all its points.
const LEAST_TASKS: usize = 4;

pub(super) fn spread<T: Float>(
    sampler: Sampler,
    values: &Array,
    grid: &Array,
    dims: &[usize],
) -> Result<Array> {
    let axes = dims.len() - 2;
    let batch = dims[0];
    let channels = dims[1];
    let is_channels_last = suits_channels_last(dims);
    let layout = &Layout::dense(dims, memory_order(dims.len(), is_channels_last).iter().copied())?;
    let values = arranged(values, is_channels_last)?;
    let values = values.as_slice::<T>().expect("arranged");
    let coordinates = grid.as_slice::<T>().expect("arranged");
    let points = values.len() / batch / channels;
    let sample_len = layout.numel() / batch;

    // A task takes whole pixels or whole planes.
    let unit = if is_channels_last { channels } else { sample_len / channels };
    let work = sample_len + points * channels;
    let chunk = match GRAIN / work {
        0 => (sample_len / unit).div_ceil(LEAST_TASKS.div_ceil(batch)) * unit,
        samples => samples * sample_len,
    };
    build(T::DTYPE, layout.clone(), chunk, &|start, out: &mut [T]| {
        let mut block = Block::new(sampler, layout);
        let end = start + out.len();
        for sample in start / sample_len..end.div_ceil(sample_len) {
            let origin = sample * sample_len;
            let part = &mut out[origin.max(start) - start..end.min(origin + sample_len) - start];
            let skipped = start.saturating_sub(origin);
            let values = &values[sample * points * channels..][..points * channels];
            let coordinates = &coordinates[sample * points * axes..][..points * axes];
            for (nth, coordinates) in coordinates.chunks(BLOCK * axes).enumerate() {
                let first = nth * BLOCK;
                let len = coordinates.len() / axes;
                block.locate(coordinates);
                block.weigh(sampler.orders);
                if is_channels_last {
                    let values = &values[first * channels..][..len * channels];
                    add_to_pixels(block.corners(), values, channels, skipped, part);
                    continue;
                }
                for (plane, channel) in part.chunks_exact_mut(unit).zip(skipped / unit..) {
                    add_to_plane(
                        block.corners(),
                        &values[channel * points + first..][..len],
                        plane,
                    );
                }
            }
        }
        Ok(())
    })
}

#[inline(never)]
fn add_to_plane<T: Float>(corners: &[Corner<T>], values: &[T], plane: &mut [T]) {
    for corner in corners {
        for (point, &value) in values.iter().take(BLOCK).enumerate() {
            if let Some(offset) = corner.offset(point) {
                plane[offset] += corner.weights[point] * value;
            }
        }
    }
}

/// Adds to those corners that lie in `part`, which has `skipped` elements of its sample before it.
#[inline(never)]
fn add_to_pixels<T: Float>(
    corners: &[Corner<T>],
    values: &[T],
    channels: usize,
    skipped: usize,
    part: &mut [T],
) {
    vectorize!(for (point, values) in values.chunks_exact(channels).take(BLOCK).enumerate() {
        let (runs, rest) = values.as_chunks::<SHORT_RUN>();
        for corner in corners {
            let offset = corner.offset(point).map(|offset| offset.wrapping_sub(skipped));
            let Some(offset) = offset.filter(|&offset| offset < part.len()) else { continue };
            let weight = corner.weights[point];
            let (sums, rest_sums) = part[offset..offset + channels].as_chunks_mut::<SHORT_RUN>();
            for (sums, &run) in sums.iter_mut().zip(runs) {
                for lane in 0..SHORT_RUN {
                    sums[lane] += weight * run[lane];
                }
            }
            for (sum, &value) in rest_sums.iter_mut().zip(rest) {
                *sum += weight * value;
            }
        }
    })
}
