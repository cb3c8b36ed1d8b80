//! Lays out the input that a patch's windows read: NHWC, with zeros for the padding.

use super::geometry::{Axes, Grid, Patch, Sweep};
use crate::array::Array;
use crate::memory::ALIGN;
use crate::memory::scratch::Scratch;
use crate::number::Number;
use crate::ops::window::steps_inside;
use crate::strided::tile::{self, Place};
use crate::{error::Result, shape};
use std::ops::Range;

/// Runs that lie a multiple of this many bytes apart compete for a few sets of the cache.
const CONFLICTING_BYTES: usize = 512;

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
        let whole_row = windows.cols * strides.cols;
        (windows.rows == 1 || strides.rows == whole_row)
            && (windows.images == 1 || strides.images == windows.rows * whole_row)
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
        let dims = self.images.dims();
        let strides = self.images.layout().strides();
        let down = self.sweeps.down.only(&self.patch.rows);
        let across = self.sweeps.across.only(&self.patch.cols);
        let top = origin_inside(down, dims[2])?;
        let left = origin_inside(across, dims[3])?;
        let is_whole = self.channels.len() == dims[1] && dims[1].is_multiple_of(self.lanes);
        (is_whole && (strides[1] == 1 || dims[1] == 1)).then(|| Nhwc {
            start: self.corner::<T>().wrapping_add(top * strides[2] + left * strides[3]),
            window_strides: Grid {
                images: strides[0],
                rows: down.stride * strides[2],
                cols: across.stride * strides[3],
            },
            tap_strides: Axes {
                down: down.dilation * strides[2],
                across: across.dilation * strides[3],
            },
            windows: self.patch.sizes(),
            _copy: None,
        })
    }

    fn copied<T: Number>(&self) -> Result<Nhwc<T>> {
        let dims = self.images.dims();
        let strides = self.images.layout().strides();
        let source = self.corner::<T>();
        let down = Runs::of(self.sweeps.down.only(&self.patch.rows));
        let across = Runs::of(self.sweeps.across.only(&self.patch.cols));
        let images = self.patch.images.len();
        let rows = down.count * down.len;
        let cols = across.count * across.len;
        let pixel = spaced::<T>(self.channels.len());
        let len = shape::count(&[images, rows, cols, pixel])? + self.lanes;
        let row = cols * pixel;
        let row_step = down.step * strides[2];
        let col_step = across.step * strides[3];
        let mut copy = Scratch::new::<T>(len)?;
        let start = copy.start::<T>();
        // SAFETY: only positions inside the images are read. The copy is written from front to back,
        // with zeros up to each run; its gaps between pixels are past every whole vector.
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
            for image in 0..images {
                for (lines, top) in down.inside(dims[2]) {
                    for nth in 0..if pixel == 1 { 1 } else { lines.len() } {
                        let line = image * strides[0] + top * strides[2] + nth * row_step;
                        for (run, left) in across.inside(dims[3]) {
                            let at = (image * rows + lines.start + nth) * row + run.start * pixel;
                            let from = source.wrapping_add(line + left * strides[3]);
                            if pixel == 1 {
                                let from = place(from, row_step, col_step);
                                let to = place(start.add(at), row, 1);
                                tile::copy(from, to, lines.len(), run.len());
                            } else {
                                zero_up_to(at..at + run.len() * pixel);
                                let from = place(from, col_step, strides[1]);
                                let to = place(start.add(at), pixel, 1);
                                tile::copy(from, to, run.len(), self.channels.len());
                            }
                        }
                    }
                }
            }
            zero_up_to(len..len);
        }
        Ok(Nhwc {
            start,
            window_strides: Grid {
                images: rows * row,
                rows: down.window * row,
                cols: across.window * pixel,
            },
            tap_strides: Axes { down: down.tap * row, across: across.tap * pixel },
            windows: self.patch.sizes(),
            _copy: Some(copy),
        })
    }
}

/// The first position that `sweep` reads, if all lie in `0..size`.
fn origin_inside(sweep: Sweep, size: usize) -> Option<usize> {
    usize::try_from(sweep.origin).ok().filter(|&at| sweep.span() <= size.saturating_sub(at))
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
