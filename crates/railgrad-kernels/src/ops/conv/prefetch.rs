//! Prefetches the next patch and the next block of filters into L2 while this one is computed.

use super::geometry::{Axes, Grid, Patch, Sweep};
use crate::array::Array;
use crate::ops::window::steps_inside;
use crate::simd::prefetch::Prefetcher;

/// The multiplications that are reckoned for a step. It errs high, so that prefetching ends early.
pub(super) const STEP_WORK: usize = 1 << 15;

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

/// What `sweeps` read in a patch, spread over `work` multiplications. It is nothing unless that is
/// evenly spaced runs of whole rows.
pub(super) fn patch(images: &Array, sweeps: Axes<Sweep>, patch: &Patch, work: usize) -> Prefetcher {
    let sizes = Grid::sizes_of(images);
    let strides = Grid::strides_of(images);
    let channels = images.dims()[1];
    let Axes { deep, down, .. } = sweeps.only(patch);
    let layers = steps_inside(deep.origin, 1, deep.span(), sizes.layers).len();
    let rows = steps_inside(down.origin, 1, down.span(), sizes.rows).len();
    let is_nhwc = strides.cols == channels;
    let is_dense = strides.rows == sizes.cols * strides.cols && (is_nhwc || strides.cols == 1);
    let is_even = layers == 1 || (is_nhwc && patch.images.len() == 1);
    if !is_dense || !is_even || layers * rows == 0 || patch.cols.len() < sweeps.across.windows {
        return Prefetcher::default();
    }
    let size = images.dtype().size();
    let corner =
        Axes { deep: deep.origin, down: down.origin, across: 0 }.map(|at| at.max(0) as usize);
    let first = patch.images.start * strides.images + strides.offset_of(corner);
    let runs = patch.images.len() * if is_nhwc { layers } else { channels };
    let run_stride = match (is_nhwc, layers) {
        (true, 1) => strides.images,
        (true, _) => strides.layers,
        (false, _) => images.layout().strides()[1],
    };
    let start = images.as_ptr().wrapping_add(first * size);
    Prefetcher::new(start, runs, rows * strides.rows * size, run_stride * size, work / STEP_WORK)
}
