//! Lays out the input that a patch's windows read: NHWC, with zeros for the padding.

use super::geometry::{Axes, Grid, Patch, Sweep};
use crate::array::Array;
use crate::memory::ALIGN;
use crate::memory::scratch::Scratch;
use crate::number::Number;
use crate::ops::window::steps_inside;
use crate::strided::tile::{self, Place};
use crate::threads::ranges::spans;
use crate::{error::Result, shape};
use std::ops::Range;

/// Runs that lie a multiple of this many bytes apart compete for a few sets of the cache.
const CONFLICTING_BYTES: usize = 512;

/// The channels of NCHW that are turned in one sweep over a patch. So many streams can still be
/// prefetched, and fill a cache line of each pixel.
const TURNED_AT_ONCE: usize = 16;

/// The stride at which to lay runs of `len` elements, so that they spread over the cache's sets.
pub(super) fn spaced<T>(len: usize) -> usize {
    let conflicts = (len * size_of::<T>()).is_multiple_of(CONFLICTING_BYTES);
    len + if conflicts { ALIGN / size_of::<T>() } else { 0 }
}

/// A matrix of `T`s with these strides.
pub(super) fn place<T>(start: *const T, row: usize, col: usize) -> Place {
    Place { start: start.cast_mut().cast(), row, col, size: size_of::<T>() }
}

/// What the windows of a patch read in some channels of the images.
pub(super) struct Region<'a> {
    pub images: &'a Array,
    pub sweeps: Axes<Sweep>,
    pub patch: &'a Patch,
    pub channels: Range<usize>,
    /// The channels are read in whole vectors of so many.
    pub lanes: usize,
}

/// A [`Region`] with contiguous channels. The images must outlive it.
pub(super) struct Nhwc<T> {
    pub start: *const T,
    pub window_strides: Grid<usize>,
    pub tap_strides: Axes<usize>,
    windows: Grid<usize>,
    _copy: Option<Scratch>,
}

impl<T> Nhwc<T> {
    /// The offset of each window.
    pub fn windows(&self) -> Vec<usize> {
        self.windows.offsets(self.window_strides)
    }

    fn is_evenly_spaced(&self) -> bool {
        let Self { windows, window_strides: strides, .. } = self;
        let even = windows.dense_strides(strides.cols);
        (windows.rows == 1 || strides.rows == even.rows)
            && (windows.layers == 1 || strides.layers == even.layers)
            && (windows.images == 1 || strides.images == even.images)
    }
}

impl Region<'_> {
    /// Images that already lie as they should are not copied.
    pub fn nhwc<T: Number>(&self) -> Result<Nhwc<T>> {
        self.in_place().map_or_else(|| self.copied(), Ok)
    }

    /// The same for windows of one pixel, with one stride from each to the next.
    pub fn evenly_spaced<T: Number>(&self) -> Result<Nhwc<T>> {
        self.in_place().filter(Nhwc::is_evenly_spaced).map_or_else(|| self.copied(), Ok)
    }

    /// The address of the first channel, in the first image of the patch.
    fn corner<T: Number>(&self) -> *const T {
        let Self { images, patch, channels, .. } = self;
        let dims = images.dims();
        let strides = images.layout().strides();
        assert!(images.dtype() == T::DTYPE);
        assert!(patch.images.end <= dims[0] && channels.end <= dims[1]);
        let first = patch.images.start * strides[0] + channels.start * strides[1];
        images.as_ptr().cast::<T>().wrapping_add(first)
    }

    fn in_place<T: Number>(&self) -> Option<Nhwc<T>> {
        let sizes = Grid::sizes_of(self.images);
        let strides = Grid::strides_of(self.images);
        let sweeps = self.sweeps.only(self.patch);
        let origin = Axes {
            deep: sweeps.deep.origin_inside(sizes.layers)?,
            down: sweeps.down.origin_inside(sizes.rows)?,
            across: sweeps.across.origin_inside(sizes.cols)?,
        };
        let channels = self.images.dims()[1];
        let is_whole = self.channels.len() == channels && channels.is_multiple_of(self.lanes);
        (is_whole && (self.images.layout().strides()[1] == 1 || channels == 1)).then(|| Nhwc {
            start: self.corner::<T>().wrapping_add(strides.offset_of(origin)),
            window_strides: strides.times(sweeps.map(|sweep| sweep.stride)),
            tap_strides: strides.along(sweeps.map(|sweep| sweep.dilation)),
            windows: self.patch.sizes(),
            _copy: None,
        })
    }

    fn copied<T: Number>(&self) -> Result<Nhwc<T>> {
        let sizes = Grid::sizes_of(self.images);
        let strides = Grid::strides_of(self.images);
        let channel_stride = self.images.layout().strides()[1];
        let source = self.corner::<T>();
        let runs = self.sweeps.only(self.patch).map(Runs::of);
        let steps = strides.along(runs.map(|runs| runs.step));
        let held = Grid::new(self.patch.images.len(), runs.map(|runs| runs.count * runs.len));
        let pixel = spaced::<T>(self.channels.len());
        let len =
            shape::count(&[held.images, held.layers, held.rows, held.cols, pixel])? + self.lanes;
        let dense = held.dense_strides(pixel);
        let mut copy = Scratch::new::<T>(len)?;
        let start = copy.start::<T>();
        // SAFETY: only positions inside the images are read. The first channels are written from front
        // to back, with zeros up to each run, and the others between those zeros. The copy's
        // gaps between pixels are past every whole vector.
        unsafe {
            let mut filled = 0;
            let mut zero_up_to = |run: Range<usize>| {
                start.add(filled).write_bytes(0, run.start.saturating_sub(filled));
                filled = filled.max(run.end);
            };
            // Pixels of one channel are copied many rows at a time, over zeros.
            if pixel == 1 {
                zero_up_to(len..len);
            }
            let mut copy_layer = |from: *const T, to: usize, channels: &Range<usize>| {
                for (lines, top) in runs.down.inside(sizes.rows) {
                    for nth in 0..if pixel == 1 { 1 } else { lines.len() } {
                        let line = top * strides.rows + nth * steps.down;
                        for (run, left) in runs.across.inside(sizes.cols) {
                            let at = to + (lines.start + nth) * dense.rows + run.start * pixel;
                            let from = from.wrapping_add(line + left * strides.cols);
                            if pixel == 1 {
                                let from = place(from, steps.down, steps.across);
                                let to = place(start.add(at), dense.rows, 1);
                                tile::copy(from, to, lines.len(), run.len());
                            } else {
                                zero_up_to(at..at + run.len() * pixel);
                                let from = place(from, steps.across, channel_stride);
                                let to = place(start.add(at + channels.start), pixel, 1);
                                tile::copy(from, to, run.len(), channels.len());
                            }
                        }
                    }
                }
            };
            let at_once =
                if channel_stride == 1 { self.channels.len().max(1) } else { TURNED_AT_ONCE };
            for channels in spans(self.channels.len(), at_once) {
                let source = source.wrapping_add(channels.start * channel_stride);
                for image in 0..held.images {
                    for (layers, front) in runs.deep.inside(sizes.layers) {
                        let first = image * strides.images + front * strides.layers;
                        for (nth, layer) in layers.enumerate() {
                            let from = source.wrapping_add(first + nth * steps.deep);
                            copy_layer(
                                from,
                                image * dense.images + layer * dense.layers,
                                &channels,
                            );
                        }
                    }
                }
            }
            zero_up_to(len..len);
        }
        Ok(Nhwc {
            start,
            window_strides: dense.times(runs.map(|runs| runs.window)),
            tap_strides: dense.along(runs.map(|runs| runs.tap)),
            windows: self.patch.sizes(),
            _copy: Some(copy),
        })
    }
}

/// The positions that a copy holds along one axis: `count` runs, `gap` apart, of `len` positions
/// that are `step` apart. In the copy, windows and taps are `window` and `tap` apart.
#[derive(Clone, Copy)]
struct Runs {
    count: usize,
    len: usize,
    origin: i64,
    gap: usize,
    step: usize,
    window: usize,
    tap: usize,
}

impl Runs {
    /// The whole span of `sweep`, or a run for each tap if that is shorter, as it is with wide gaps.
    fn of(sweep: Sweep) -> Self {
        let Sweep { windows, taps, origin, stride, dilation } = sweep;
        let len = sweep.span();
        if len <= windows.saturating_mul(taps) {
            return Self { count: 1, len, origin, gap: 0, step: 1, window: stride, tap: dilation };
        }
        let len = windows;
        Self { count: taps, len, origin, gap: dilation, step: stride, window: 1, tap: len }
    }

    /// For each run that meets `0..size`: that part of the copy, and the position where it starts.
    fn inside(self, size: usize) -> impl Iterator<Item = (Range<usize>, usize)> {
        (0..self.count).filter_map(move |run| {
            let start = self.origin + run as i64 * self.gap as i64;
            let steps = steps_inside(start, self.step, self.len, size);
            let first = start + steps.start as i64 * self.step as i64;
            let part = run * self.len + steps.start..run * self.len + steps.end;
            (!part.is_empty()).then_some((part, first as usize))
        })
    }
}
