//! Where windows lie, and how all of them are cut into patches.

use crate::ops::window::{Slide, Window};
use crate::threads::ranges::part;
use std::ops::Range;

/// The most columns of a patch that could have more rows instead. Square ones overlap least.
const PATCH_COLS: usize = 64;

/// A value for each axis of an image.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Axes<T> {
    pub down: T,
    pub across: T,
}

impl<T> Axes<T> {
    #[inline(always)]
    pub fn map<U>(self, change: impl Fn(T) -> U) -> Axes<U> {
        Axes { down: change(self.down), across: change(self.across) }
    }

    pub fn both(self, holds: impl Fn(T) -> bool) -> bool {
        holds(self.down) && holds(self.across)
    }
}

impl<T> From<[T; 2]> for Axes<T> {
    fn from([down, across]: [T; 2]) -> Self {
        Self { down, across }
    }
}

impl Axes<usize> {
    pub fn area(self) -> usize {
        self.down * self.across
    }
}

/// A size, a stride or a range for each of N, H and W.
#[derive(Clone, Copy)]
pub(super) struct Grid<T> {
    pub images: T,
    pub rows: T,
    pub cols: T,
}

impl Grid<usize> {
    /// The windows of so many `images`.
    pub fn of(images: usize, sweeps: Axes<Sweep>) -> Self {
        Self { images, rows: sweeps.down.windows, cols: sweeps.across.windows }
    }

    pub fn count(self) -> usize {
        self.images * self.rows * self.cols
    }

    /// The offset of each point of a grid of this size, in row-major order.
    pub fn offsets(self, strides: Self) -> Vec<usize> {
        let mut offsets = Vec::with_capacity(self.count());
        for image in 0..self.images {
            for row in 0..self.rows {
                let first = image * strides.images + row * strides.rows;
                offsets.extend((0..self.cols).map(|col| first + col * strides.cols));
            }
        }
        offsets
    }
}

/// The offset of each tap of so many contiguous `channels`: by channel, then down, then across.
pub(super) fn tap_offsets(channels: usize, taps: Axes<usize>, strides: Axes<usize>) -> Vec<usize> {
    let sizes = Grid { images: channels, rows: taps.down, cols: taps.across };
    sizes.offsets(Grid { images: 1, rows: strides.down, cols: strides.across })
}

/// So many offsets, `stride` apart.
pub(super) fn multiples(count: usize, stride: usize) -> Vec<usize> {
    (0..count).map(|nth| nth * stride).collect()
}

/// The windows that one task computes at a time.
pub(super) type Patch = Grid<Range<usize>>;

impl Patch {
    pub fn sizes(&self) -> Grid<usize> {
        Grid { images: self.images.len(), rows: self.rows.len(), cols: self.cols.len() }
    }

    /// The offset of its first window.
    pub fn offset(&self, strides: Grid<usize>) -> usize {
        self.images.start * strides.images
            + self.rows.start * strides.rows
            + self.cols.start * strides.cols
    }
}

/// A division of all windows into nearly equal patches.
#[derive(Clone, Copy)]
pub(super) struct Patches {
    sizes: Grid<usize>,
    parts: Grid<usize>,
}

impl Patches {
    /// Of at `most` so many windows each. No size is 0.
    pub fn new(sizes: Grid<usize>, most: usize) -> Self {
        let images = sizes.images.div_ceil((most / (sizes.rows * sizes.cols)).max(1));
        let cols = sizes.cols.div_ceil(PATCH_COLS.max(most / sizes.rows).min(most));
        let rows = sizes.rows.div_ceil(most / sizes.cols.div_ceil(cols));
        Self { sizes, parts: Grid { images, rows, cols } }
    }

    pub fn len(&self) -> usize {
        self.parts.count()
    }

    pub fn get(&self, nth: usize) -> Patch {
        let Self { sizes, parts } = self;
        Patch {
            images: part(sizes.images, 1, parts.images, nth / parts.cols / parts.rows),
            rows: part(sizes.rows, 1, parts.rows, nth / parts.cols % parts.rows),
            cols: part(sizes.cols, 1, parts.cols, nth % parts.cols),
        }
    }
}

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
    /// The windows of a convolution.
    pub fn of(slide: Slide) -> Self {
        let Window { taps, stride, dilation, .. } = slide.window;
        Self { windows: slide.output, taps, origin: slide.start(0), stride, dilation }
    }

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
}

/// Whether a convolution is applied, or its transpose.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Direction {
    Forward,
    Transposed,
}

/// One axis of a pass: its windows, and which taps of the weights and which results it has.
///
/// A convolution has one phase. Its transpose has one for each remainder of the result's position
/// by the stride, with just the taps that reach there, so that no zero is multiplied.
#[derive(Clone, Copy)]
pub(super) struct Phase {
    pub sweep: Sweep,
    pub first_tap: usize,
    pub tap_step: usize,
    pub first_result: usize,
    pub result_step: usize,
}

impl Phase {
    pub fn all(slide: Slide, direction: Direction) -> impl Iterator<Item = Self> {
        let is_forward = direction == Direction::Forward;
        let count = if is_forward { 1 } else { slide.window.stride.min(slide.input) };
        (0..count).map(move |nth| match direction {
            Direction::Forward => Self::forward(slide),
            Direction::Transposed => Self::transposed(slide, nth),
        })
    }

    fn forward(slide: Slide) -> Self {
        Self { sweep: Sweep::of(slide), first_tap: 0, tap_step: 1, first_result: 0, result_step: 1 }
    }

    /// Its filters are flipped.
    fn transposed(slide: Slide, first_result: usize) -> Self {
        let Window { taps, stride, padding, dilation } = slide.window;
        let common = greatest_common_divisor(stride, dilation);
        // Tap `t` of window `w` reaches the first result if `w * stride` is this.
        let distance = |t: usize| (first_result + padding) as i64 - t as i64 * dilation as i64;
        let tap_step = stride / common;
        let first = (0..taps.min(tap_step)).find(|&t| distance(t) % stride as i64 == 0);
        let taps = first.map_or(0, |first| (taps - first).div_ceil(tap_step));
        let last = first.map(|first| first + (taps - 1) * tap_step);
        let sweep = Sweep {
            windows: (slide.input - first_result).div_ceil(stride),
            taps,
            origin: last.map_or(0, |last| distance(last) / stride as i64),
            stride: 1,
            dilation: dilation / common,
        };
        Self { sweep, first_tap: first.unwrap_or(0), tap_step, first_result, result_step: stride }
    }
}

fn greatest_common_divisor(a: usize, b: usize) -> usize {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}
