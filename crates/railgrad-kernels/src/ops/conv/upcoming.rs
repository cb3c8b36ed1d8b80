//! Fetches the memory of the next patch into the cache while this one is computed.

use super::band::{Patch, Sweep};
use crate::array::Array;
use crate::gemm::product::Matrix;
use crate::ops::window::steps_inside;
use crate::simd::prefetch::Prefetcher;

/// The multiplications that are reckoned for a step. It errs high, so that the fetching ends early.
const STEP_WORK: usize = 1 << 15;

/// The lines that are yet to be asked for, of two arrays.
pub(super) struct Upcoming([Prefetcher; 2]);

impl Upcoming {
    /// Those of the `regions` that are given, spread over `work` multiplications.
    pub fn new(regions: [Option<Region>; 2], work: usize) -> Self {
        Self(regions.map(|region| {
            region.map_or_else(Prefetcher::default, |Region(matrix, [runs, len])| {
                matrix.prefetcher(runs, len, work / STEP_WORK)
            })
        }))
    }

    #[inline(always)]
    pub fn step(&mut self) {
        self.0.iter_mut().for_each(Prefetcher::step);
    }
}

/// Runs of memory: where they lie, how many there are, and their length.
pub(super) struct Region(Matrix, [usize; 2]);

/// What the sweeps read in a patch, if that is as wide as the images and they are dense.
pub(super) fn region(images: &Array, [down, across]: [Sweep; 2], patch: &Patch) -> Option<Region> {
    let (&[_, channels, height, width], &[image, channel, row, col]) =
        (images.dims(), images.layout().strides())
    else {
        return None;
    };
    let rows = down.only(&patch[1]);
    let read = steps_inside(rows.origin, 1, rows.span(), height);
    let (runs, row_stride) = match col {
        _ if patch[2].len() < across.windows || read.is_empty() || row != width * col => {
            return None;
        }
        _ if col == channels => (patch[0].len(), image),
        1 => (patch[0].len() * channels, channel),
        _ => return None,
    };
    let first = Matrix {
        start: images.first(),
        dtype: images.dtype(),
        batch_stride: image,
        row_stride,
        col_stride: 1,
    };
    Some(Region(
        first.starting_at(patch[0].start, 0, rows.origin.max(0) as usize * row),
        [runs, read.len() * row],
    ))
}
