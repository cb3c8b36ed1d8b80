//! Prefetches the next patch and the next block of filters into L2 while this one is computed.

use super::geometry::{Axes, Patch, Sweep};
use crate::array::Array;
use crate::ops::window::steps_inside;
use crate::simd::prefetch::Prefetcher;

/// The multiplications that are reckoned for a step. It errs high, so that prefetching ends early.
const STEP_WORK: usize = 1 << 15;

/// The cache lines that are yet to be prefetched.
#[derive(Default)]
pub(super) struct Prefetch {
    pub input: Prefetcher,
    pub output: Prefetcher,
    pub filters: Prefetcher,
}

impl Prefetch {
    #[inline(always)]
    pub fn step(&mut self) {
        self.input.step();
        self.output.step();
        self.filters.step();
    }
}

/// What `sweeps` read in a patch, spread over `work` multiplications. It is nothing unless the patch
/// is as wide as the images, and those are dense.
pub(super) fn patch(images: &Array, sweeps: Axes<Sweep>, patch: &Patch, work: usize) -> Prefetcher {
    let &[_, channels, height, width] = images.dims() else { unreachable!("four dims") };
    let &[image, channel, row, col] = images.layout().strides() else { unreachable!("four dims") };
    let down = sweeps.down.only(&patch.rows);
    let rows = steps_inside(down.origin, 1, down.span(), height).len();
    let is_nhwc = col == channels;
    let is_dense = row == width * col && (is_nhwc || col == 1);
    if !is_dense || rows == 0 || patch.cols.len() < sweeps.across.windows {
        return Prefetcher::default();
    }
    let size = images.dtype().size();
    let first = patch.images.start * image + down.origin.max(0) as usize * row;
    let runs = patch.images.len() * if is_nhwc { 1 } else { channels };
    let run_stride = if is_nhwc { image } else { channel };
    let start = images.as_ptr().wrapping_add(first * size);
    Prefetcher::new(start, runs, rows * row * size, run_stride * size, work / STEP_WORK)
}
