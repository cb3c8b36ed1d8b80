//! Cuts images into patches, and lays out what a patch's windows read: padded, channels innermost.

use crate::array::Array;
use crate::memory::ALIGN;
use crate::memory::scratch::Scratch;
use crate::number::Number;
use crate::ops::window::steps_inside;
use crate::strided::tile::{self, Place};
use crate::threads::ranges::part;
use crate::{error::Result, shape};
use std::ops::Range;

/// The most columns of a patch that could have more rows instead. Square ones overlap least.
const PATCH_COLS: usize = 64;

/// Runs that lie a multiple of this many bytes apart compete for a few sets of the cache.
const CONFLICTING_BYTES: usize = 512;

/// Windows along one axis. Tap `t` of window `w` reads `origin + w * stride + t * dilation`.
#[derive(Clone, Copy)]
pub(super) struct Sweep {
    pub windows: usize,
    pub taps: usize,
    pub origin: i64,
    pub stride: usize,
    pub dilation: usize,
}

impl Sweep {
    /// Each of so many positions by itself.
    pub fn pointwise(windows: usize) -> Self {
        Self { windows, taps: 1, origin: 0, stride: 1, dilation: 1 }
    }

    /// Each so many neighbouring windows as one. With more than one, the stride and dilation are 1.
    pub fn tiled(self, side: usize) -> Self {
        Self {
            windows: self.windows.div_ceil(side),
            taps: self.taps + side - 1,
            stride: self.stride * side,
            ..self
        }
    }

    /// Just some of its windows.
    pub fn only(self, windows: &Range<usize>) -> Self {
        let origin = self.origin + windows.start as i64 * self.stride as i64;
        Self { windows: windows.len(), origin, ..self }
    }

    /// The positions from the first that is read to the last.
    pub fn span(self) -> usize {
        let taps = self.taps.saturating_sub(1).saturating_mul(self.dilation);
        ((self.windows - 1).saturating_mul(self.stride)).saturating_add(taps).saturating_add(1)
    }

    /// The first position, if all lie in `0..size`.
    fn origin_inside(self, size: usize) -> Option<usize> {
        usize::try_from(self.origin).ok().filter(|&at| self.span() <= size.saturating_sub(at))
    }

    /// Its whole span, or a run for each tap if that is shorter, as it is with wide gaps.
    fn runs(self) -> Runs {
        let Self { windows, taps, origin, stride, dilation } = self;
        match self.span() {
            len if len <= windows.saturating_mul(taps) => {
                Runs { count: 1, len, origin, gap: 0, step: 1, window: stride, tap: dilation }
            }
            _ => {
                let (len, gap) = (windows, dilation);
                Runs { count: taps, len, origin, gap, step: stride, window: 1, tap: windows }
            }
        }
    }
}

/// The positions that a band holds along one axis: `count` runs, `gap` apart, of `len` positions
/// that are `step` apart. In the band, windows and taps are `window` and `tap` apart.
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
    /// For each run: the part of the band that lies in `0..size`, and the position where that starts.
    fn inside(self, size: usize) -> impl Iterator<Item = (Range<usize>, usize)> + Clone {
        (0..self.count).map(move |run| {
            let start = self.origin + run as i64 * self.gap as i64;
            let steps = steps_inside(start, self.step, self.len, size);
            let first = start + steps.start as i64 * self.step as i64;
            (run * self.len + steps.start..run * self.len + steps.end, first as usize)
        })
    }
}

/// The distance at which to lay runs of `len` elements, so that they spread over the cache's sets.
pub(super) fn spaced<T>(len: usize) -> usize {
    let conflicts = (len * size_of::<T>()).is_multiple_of(CONFLICTING_BYTES);
    len + if conflicts { ALIGN / size_of::<T>() } else { 0 }
}

/// Ranges of images, rows and columns of windows.
pub(super) type Patch = [Range<usize>; 3];

/// The sweeps down and across, with just the windows of a patch.
fn within([down, across]: [Sweep; 2], [_, rows, cols]: &Patch) -> [Sweep; 2] {
    [down.only(rows), across.only(cols)]
}

/// A division of all windows into nearly equal patches.
#[derive(Clone, Copy)]
pub(super) struct Patches {
    sizes: [usize; 3],
    parts: [usize; 3],
}

impl Patches {
    /// Of at most `pixels` windows each. No size is 0.
    pub fn new(sizes @ [images, rows, cols]: [usize; 3], pixels: usize) -> Self {
        let across = cols.div_ceil(PATCH_COLS.max(pixels / rows).min(pixels));
        let down = rows.div_ceil(pixels / cols.div_ceil(across));
        Self { sizes, parts: [images.div_ceil((pixels / (rows * cols)).max(1)), down, across] }
    }

    pub fn len(&self) -> usize {
        self.parts.iter().product()
    }

    pub fn get(&self, nth: usize) -> Patch {
        let [_, down, across] = self.parts;
        let at = [nth / across / down, nth / across % down, nth % across];
        [0, 1, 2].map(|dim| part(self.sizes[dim], 1, self.parts[dim], at[dim]))
    }
}

/// The offsets of all points of a grid, in row-major order.
pub(super) fn offsets(sizes: [usize; 3], steps: [usize; 3]) -> Vec<usize> {
    let mut offsets = Vec::with_capacity(sizes.iter().product());
    for outer in 0..sizes[0] {
        for middle in 0..sizes[1] {
            let first = outer * steps[0] + middle * steps[1];
            offsets.extend((0..sizes[2]).map(|inner| first + inner * steps[2]));
        }
    }
    offsets
}

/// So many offsets, `step` apart.
pub(super) fn steps(count: usize, step: usize) -> Vec<usize> {
    (0..count).map(|nth| nth * step).collect()
}

/// What the windows of one patch read, with contiguous channels and zeros for the padding.
pub(super) struct Band<T> {
    pub start: *const T,
    /// The distances from one window to the next: along images, rows and columns.
    pub window_steps: [usize; 3],
    /// The distances from one tap to the next, along rows and columns.
    pub tap_steps: [usize; 2],
    _copy: Option<Scratch>,
}

impl<T: Number> Band<T> {
    /// Some `channels` of `images`, which holds `T`s and must outlive the band. They can be read in
    /// whole vectors of `lanes`. Images that already lie as they should are not copied.
    pub fn new(
        images: &Array,
        sweeps: [Sweep; 2],
        patch: &Patch,
        channels: Range<usize>,
        lanes: usize,
    ) -> Result<Self> {
        let in_place = Self::in_place(images, sweeps, patch, &channels, lanes);
        in_place.map_or_else(|| Self::copied(images, sweeps, patch, channels, lanes), Ok)
    }

    /// As [`Band::new`], for just the pixels of the patch, all of which are one step apart.
    pub fn evenly_spaced(
        images: &Array,
        patch: &Patch,
        channels: Range<usize>,
        lanes: usize,
    ) -> Result<Self> {
        let sweeps = [Sweep::pointwise(images.dims()[2]), Sweep::pointwise(images.dims()[3])];
        let is_even = |Self { window_steps: [image, row, col], .. }: &Self| {
            let whole_row = patch[2].len() * col;
            (patch[1].len() == 1 || *row == whole_row)
                && (patch[0].len() == 1 || *image == patch[1].len() * whole_row)
        };
        let in_place = Self::in_place(images, sweeps, patch, &channels, lanes).filter(is_even);
        in_place.map_or_else(|| Self::copied(images, sweeps, patch, channels, lanes), Ok)
    }

    /// The address of the first of those channels, in the first image of the patch.
    fn corner(images: &Array, patch: &Patch, channels: &Range<usize>) -> *const T {
        let (dims, strides) = (images.dims(), images.layout().strides());
        assert!(images.dtype() == T::DTYPE && patch[0].end <= dims[0] && channels.end <= dims[1]);
        let first = patch[0].start * strides[0] + channels.start * strides[1];
        images.as_ptr().cast::<T>().wrapping_add(first)
    }

    fn in_place(
        images: &Array,
        sweeps: [Sweep; 2],
        patch: &Patch,
        channels: &Range<usize>,
        lanes: usize,
    ) -> Option<Self> {
        let (dims, strides) = (images.dims(), images.layout().strides());
        let [down, across] = within(sweeps, patch);
        let (top, left) = (down.origin_inside(dims[2])?, across.origin_inside(dims[3])?);
        let is_whole = channels.len() == dims[1] && dims[1].is_multiple_of(lanes);
        (is_whole && (strides[1] == 1 || dims[1] == 1)).then(|| Self {
            start: Self::corner(images, patch, channels)
                .wrapping_add(top * strides[2] + left * strides[3]),
            window_steps: [strides[0], down.stride * strides[2], across.stride * strides[3]],
            tap_steps: [down.dilation * strides[2], across.dilation * strides[3]],
            _copy: None,
        })
    }

    /// As [`Band::new`], but always a copy.
    pub fn copied(
        images: &Array,
        sweeps: [Sweep; 2],
        patch: &Patch,
        channels: Range<usize>,
        lanes: usize,
    ) -> Result<Self> {
        let (dims, strides) = (images.dims(), images.layout().strides());
        let (source, channels) = (Self::corner(images, patch, &channels), channels.len());
        let sweeps = within(sweeps, patch);
        let (down, across) = (sweeps[0].runs(), sweeps[1].runs());
        let pixel = spaced::<T>(channels);
        let (rows, cols) = (down.count * down.len, across.count * across.len);
        let len = shape::count(&[patch[0].len(), rows, cols, pixel])?;
        let (mut copy, row) = (Scratch::new::<T>(len + lanes)?, cols * pixel);
        let start = copy.start::<T>();
        let place = |start: *const T, row, col| Place {
            start: start.cast_mut().cast(),
            row,
            col,
            size: size_of::<T>(),
        };
        // SAFETY: only positions inside the images are read. The band is written from front to back,
        // with zeros up to each run; its gaps between pixels are past every whole vector.
        unsafe {
            let mut filled = 0;
            let mut fill = |at: usize, end: usize| {
                start.add(filled).write_bytes(0, at.saturating_sub(filled));
                filled = filled.max(end);
            };
            if pixel == 1 {
                fill(len, len);
            }
            for image in 0..patch[0].len() {
                for (band_rows, top) in down.inside(dims[2]).filter(|run| !run.0.is_empty()) {
                    // Pixels of one channel are copied many rows at a time, over zeros.
                    for nth in 0..if pixel == 1 { 1 } else { band_rows.len() } {
                        let line = image * strides[0] + (top + nth * down.step) * strides[2];
                        for (run, left) in across.inside(dims[3]).filter(|run| !run.0.is_empty()) {
                            let at =
                                (image * rows + band_rows.start + nth) * row + run.start * pixel;
                            let (from, to) =
                                (source.wrapping_add(line + left * strides[3]), start.add(at));
                            let steps = [down.step * strides[2], across.step * strides[3]];
                            if pixel == 1 {
                                tile::copy(
                                    place(from, steps[0], steps[1]),
                                    place(to, row, 1),
                                    band_rows.len(),
                                    run.len(),
                                );
                            } else {
                                fill(at, at + run.len() * pixel);
                                tile::copy(
                                    place(from, steps[1], strides[1]),
                                    place(to, pixel, 1),
                                    run.len(),
                                    channels,
                                );
                            }
                        }
                    }
                }
            }
            fill(len + lanes, len + lanes);
        }
        Ok(Self {
            start,
            window_steps: [rows * row, down.window * row, across.window * pixel],
            tap_steps: [down.tap * row, across.tap * pixel],
            _copy: Some(copy),
        })
    }

    /// The offset of each window of the band's patch.
    pub fn windows(&self, patch: &Patch) -> Vec<usize> {
        offsets(patch.each_ref().map(Range::len), self.window_steps)
    }
}
