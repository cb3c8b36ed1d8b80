//! Finds the images on which the rounding errors of bright pixels would swamp dark ones nearby.

use crate::array::Array;
use crate::error::Result;
use crate::strided::GRAIN;
use crate::strided::lines::Lines;
use crate::threads::{Disjoint, try_for_each};
use crate::vectorize;
use std::ops::Range;

/// How many times brighter than another a pixel may be. More would admit more images to the wide
/// tiles, and cost their darkest results more bits.
const MAX_CONTRAST: f32 = 256.0;

/// The fewest pixels that a task reads from each plane of NCHW. Fewer defeat the prefetcher.
const MIN_RUN: usize = 1024;

/// The least and the greatest of some magnitudes, as bits. Those order them, with NaN last.
#[derive(Clone, Copy)]
struct Extremes {
    least: u32,
    greatest: u32,
}

impl Extremes {
    const NONE: Self = Self { least: u32::MAX, greatest: 0 };

    #[inline(always)]
    fn with(self, bits: u32) -> Self {
        self.join(Self { least: bits, greatest: bits })
    }

    #[inline(always)]
    fn join(self, other: Self) -> Self {
        Self { least: self.least.min(other.least), greatest: self.greatest.max(other.greatest) }
    }
}

/// Whether the pixels of each of `images` are of like brightness, which is the largest magnitude
/// among a pixel's channels. There is at least one element.
pub(in crate::ops::conv) fn has_low_contrast(images: &Array) -> Result<bool> {
    let images = &images.with_layout(images.layout().without_repeats());
    let channels = images.dims()[1];
    let pixels: usize = images.dims()[2..].iter().product();
    let planes = images.as_slice::<f32>().filter(|_| pixels > 1);
    let per_task = GRAIN.div_ceil(channels).max(if planes.is_some() { MIN_RUN } else { 1 });
    let tasks_per_image = pixels.div_ceil(per_task);
    let lines = Lines::new(images, 1);
    let mut parts = vec![Extremes::NONE; images.dims()[0] * tasks_per_image];
    let tasks = parts.len();
    let slots = Disjoint::new(&mut parts);
    try_for_each(tasks, |task| {
        let image = task / tasks_per_image * pixels;
        let first = task % tasks_per_image * per_task;
        let own = first..pixels.min(first + per_task);
        let mut scratch = Vec::new();
        let extremes = match planes {
            Some(planes) => {
                of_planes(&planes[image * channels..][..channels * pixels], pixels, own)
            }
            None => {
                of_pixels(lines.read(image + own.start..image + own.end, &mut scratch)?, channels)
            }
        };
        // SAFETY: each task has a part of its own.
        (unsafe { slots.slice(task..task + 1) })[0] = extremes;
        Ok(())
    })?;
    Ok(parts.chunks(tasks_per_image).all(|parts| {
        let Extremes { least, greatest } = parts.iter().copied().fold(parts[0], Extremes::join);
        f32::from_bits(greatest) <= MAX_CONTRAST * f32::from_bits(least)
    }))
}

/// Of a `part` of an image whose `planes` have `len` pixels.
fn of_planes(planes: &[f32], len: usize, part: Range<usize>) -> Extremes {
    let mut brightness = vec![0; part.len()];
    let so_far = &mut brightness[..];
    vectorize!(for plane in planes.chunks_exact(len) {
        for (largest, value) in so_far.iter_mut().zip(&plane[part.clone()]) {
            *largest = value.abs().to_bits().max(*largest);
        }
    });
    brightness.into_iter().fold(Extremes::NONE, Extremes::with)
}

fn of_pixels(pixels: &[f32], channels: usize) -> Extremes {
    vectorize!({
        let mut extremes = Extremes::NONE;
        for pixel in pixels.chunks_exact(channels) {
            let mut largest = 0;
            for value in pixel {
                largest = largest.max(value.abs().to_bits());
            }
            extremes = extremes.with(largest);
        }
        extremes
    })
}
