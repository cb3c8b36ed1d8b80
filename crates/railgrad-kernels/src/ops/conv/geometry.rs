//! Where windows lie.

use crate::array::Array;
use crate::ops::window::{Slide, Window, steps_inside};
use crate::shape::Sizes;
use std::ops::Range;

/// The order in memory of NHWC or NDHWC, outermost first.
pub(super) fn channels_last(rank: usize) -> Sizes {
    [0].into_iter().chain(2..rank).chain([1]).collect()
}

/// A value for each axis of a volume.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Axes<T> {
    pub deep: T,
    pub down: T,
    pub across: T,
}

impl<T: Copy> Axes<T> {
    /// From the `values` of a volume, or from those of an image, which is `flat` along the depth.
    #[inline(always)]
    pub fn of(values: &[T], flat: T) -> Self {
        match *values {
            [down, across] => Self { deep: flat, down, across },
            [deep, down, across] => Self { deep, down, across },
            _ => unreachable!("two or three axes"),
        }
    }

    #[inline(always)]
    pub fn map<U>(self, change: impl Fn(T) -> U) -> Axes<U> {
        Axes { deep: change(self.deep), down: change(self.down), across: change(self.across) }
    }

    pub fn zip<U, V>(self, other: Axes<U>, join: impl Fn(T, U) -> V) -> Axes<V> {
        Axes {
            deep: join(self.deep, other.deep),
            down: join(self.down, other.down),
            across: join(self.across, other.across),
        }
    }

    pub fn all(self, holds: impl Fn(T) -> bool) -> bool {
        holds(self.deep) && holds(self.down) && holds(self.across)
    }
}

impl<T> From<[T; 3]> for Axes<T> {
    fn from([deep, down, across]: [T; 3]) -> Self {
        Self { deep, down, across }
    }
}

impl Axes<usize> {
    pub const ZEROS: Self = Self { deep: 0, down: 0, across: 0 };
    pub const ONES: Self = Self { deep: 1, down: 1, across: 1 };

    /// The product of the sizes in one layer.
    pub fn area(self) -> usize {
        self.down * self.across
    }

    pub fn volume(self) -> usize {
        self.deep * self.area()
    }

    /// The dims of an array of that `rank`, in which these sizes follow the `outer` two.
    pub fn dims(self, outer: [usize; 2], rank: usize) -> Sizes {
        assert!(rank == 5 || self.deep == 1);
        let sizes = [self.deep, self.down, self.across];
        outer.iter().chain(&sizes[5 - rank..]).copied().collect()
    }
}

impl Axes<Sweep> {
    /// Each `cell` of so many windows as one.
    pub fn tiled(self, cell: Axes<usize>) -> Self {
        self.zip(cell, Sweep::tiled)
    }

    /// Just the windows of a patch.
    pub fn only(self, patch: &Patch) -> Self {
        Self {
            deep: self.deep.only(&patch.layers),
            down: self.down.only(&patch.rows),
            across: self.across.only(&patch.cols),
        }
    }
}

/// A size, a stride or a range for each of N, D, H and W.
#[derive(Clone, Copy)]
pub(super) struct Grid<T> {
    pub images: T,
    pub layers: T,
    pub rows: T,
    pub cols: T,
}

impl Grid<usize> {
    #[inline(always)]
    pub fn new(images: usize, Axes { deep, down, across }: Axes<usize>) -> Self {
        Self { images, layers: deep, rows: down, cols: across }
    }

    /// The windows of so many `images`.
    pub fn of(images: usize, sweeps: Axes<Sweep>) -> Self {
        Self::new(images, sweeps.map(|sweep| sweep.windows))
    }

    #[inline(always)]
    pub fn sizes_of(images: &Array) -> Self {
        Self::new(images.dims()[0], Axes::of(&images.dims()[2..], 1))
    }

    #[inline(always)]
    pub fn strides_of(images: &Array) -> Self {
        let strides = images.layout().strides();
        Self::new(strides[0], Axes::of(&strides[2..], 0))
    }

    /// The strides of a grid of this size without gaps, whose points are `stride` apart.
    pub fn dense_strides(self, stride: usize) -> Self {
        let rows = self.cols * stride;
        let layers = self.rows * rows;
        Self { images: self.layers * layers, layers, rows, cols: stride }
    }

    /// These strides, for so many steps at a time along each axis.
    pub fn times(self, steps: Axes<usize>) -> Self {
        Self::new(self.images, self.along(steps))
    }

    /// How far so many steps along each axis go with these strides. Only a distance that nothing
    /// is read at can wrap.
    pub fn along(self, steps: Axes<usize>) -> Axes<usize> {
        Axes {
            deep: steps.deep.wrapping_mul(self.layers),
            down: steps.down.wrapping_mul(self.rows),
            across: steps.across.wrapping_mul(self.cols),
        }
    }

    /// The offset of a `position` in the first image, with these strides.
    pub fn offset_of(self, position: Axes<usize>) -> usize {
        let Axes { deep, down, across } = self.along(position);
        deep + down + across
    }

    pub fn count(self) -> usize {
        self.images * self.layers * self.rows * self.cols
    }

    /// The offset of each point of a grid of this size, in row-major order.
    pub fn offsets(self, strides: Self) -> Vec<usize> {
        let mut offsets = Vec::with_capacity(self.count());
        for image in 0..self.images {
            for layer in 0..self.layers {
                for row in 0..self.rows {
                    let first =
                        image * strides.images + layer * strides.layers + row * strides.rows;
                    offsets.extend((0..self.cols).map(|col| first + col * strides.cols));
                }
            }
        }
        offsets
    }
}

/// So many offsets, `stride` apart.
pub(super) fn multiples(count: usize, stride: usize) -> Vec<usize> {
    (0..count).map(|nth| nth * stride).collect()
}

/// For each of `offsets`, `count` that start there and are `stride` apart.
pub(super) fn spread(offsets: &[usize], count: usize, stride: usize) -> Vec<usize> {
    let mut all = Vec::with_capacity(offsets.len() * count);
    for first in offsets {
        all.extend((0..count).map(|nth| first + nth * stride));
    }
    all
}

/// The windows that one task computes at a time.
pub(super) type Patch = Grid<Range<usize>>;

impl Patch {
    pub fn sizes(&self) -> Grid<usize> {
        Grid {
            images: self.images.len(),
            layers: self.layers.len(),
            rows: self.rows.len(),
            cols: self.cols.len(),
        }
    }

    /// The offset of its first window.
    pub fn offset(&self, strides: Grid<usize>) -> usize {
        self.images.start * strides.images
            + self.layers.start * strides.layers
            + self.rows.start * strides.rows
            + self.cols.start * strides.cols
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

    /// Each so many neighbouring windows as one, which has a tap at every position that they span.
    fn tiled(self, side: usize) -> Self {
        if side == 1 {
            return self;
        }
        Self {
            windows: self.windows.div_ceil(side),
            taps: Self { windows: side, ..self }.span(),
            origin: self.origin,
            stride: self.stride * side,
            dilation: 1,
        }
    }

    /// Just some of its windows.
    pub fn only(self, windows: &Range<usize>) -> Self {
        Self { windows: windows.len(), origin: self.start(windows.start), ..self }
    }

    /// How many of the next windows overlap one, were it not dilated.
    pub fn halo(self) -> usize {
        self.taps.div_ceil(self.stride).saturating_sub(1)
    }

    /// Whether the windows are neighbours, and so are their taps.
    pub fn is_plain(self) -> bool {
        self.stride == 1 && self.dilation == 1
    }

    /// Where a window starts.
    #[inline(always)]
    pub fn start(self, window: usize) -> i64 {
        self.origin + window as i64 * self.stride as i64
    }

    /// The taps of a window that lie in `0..size`.
    #[inline(always)]
    pub fn taps_inside(self, window: usize, size: usize) -> Range<usize> {
        steps_inside(self.start(window), self.dilation, self.taps, size)
    }

    /// The first position that is read, if all lie in `0..size`.
    pub fn origin_inside(self, size: usize) -> Option<usize> {
        usize::try_from(self.origin).ok().filter(|&at| self.span() <= size.saturating_sub(at))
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

    /// The phases of each pass.
    pub fn combinations(
        slides: Axes<Slide>,
        direction: Direction,
    ) -> impl Iterator<Item = Axes<Self>> {
        Self::all(slides.deep, direction).flat_map(move |deep| {
            Self::all(slides.down, direction).flat_map(move |down| {
                Self::all(slides.across, direction).map(move |across| Axes { deep, down, across })
            })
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
