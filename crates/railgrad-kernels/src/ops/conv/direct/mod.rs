//! Direct convolution on NCHW, with vectors along the rows, for groups with too few filters to fill one.
//!
//! It reads the images where they lie, and masks off the lanes that fall into the padding.

mod sliding;

use super::filters::{FilterShape, Strided};
use super::geometry::{Axes, Grid, Sweep};
use super::pass::{Pass, Target};
use crate::error::Result;
use crate::number::Float;
use crate::ops::copy::contiguous;
use crate::simd::access::{prefetch, store};
use crate::simd::{Isa, Vector};
use crate::{dispatch, threads};

/// The rows of a tile, which is one vector wide: enough sums to hide the latency of an addition,
/// and few enough for 16 registers.
pub(super) const ROWS: usize = 7;

/// The taps down a column that share their loads, where one's row is the other's next.
const STACK: usize = 3;

/// The pixels in a strip that a filter slides down, all of which stay in L1.
const SLIDING_PIXELS: usize = 2048;

/// The multiplications in a task.
const TASK: usize = 1 << 17;

/// How many elements ahead the source and the target are prefetched, at least.
const AHEAD: usize = 512;

/// Computes a pass.
///
/// # Safety
/// Nothing else uses its target. Neighbours along a row are contiguous there, and so are their windows.
pub(super) unsafe fn run<T: Float>(pass: &Pass<T>) -> Result<()> {
    let source = pass.source;
    let sizes = Grid::sizes_of(source);
    let has_gaps = sizes.cols > 1 && Grid::strides_of(source).cols != 1 && source.numel() > 0;
    let copy = has_gaps.then(|| contiguous(source, T::DTYPE)).transpose()?;
    let pass = &Pass { source: copy.as_ref().unwrap_or(source), ..*pass };
    let windows = pass.windows();
    let shape = pass.filters.shape;
    let Axes { deep, down, across } = pass.sweeps;
    let meets_source = |window: usize| !deep.taps_inside(window, sizes.layers).is_empty();
    let all_meet = deep.dilation == 1 && meets_source(0) && meets_source(deep.windows - 1);
    let is_square =
        shape.inputs == 1 && all_meet && down.taps == across.taps && down.stride == down.dilation;
    let slides_large = has_large_slides::<T>() && deep.taps == 1 && matches!(down.taps, 5 | 7);
    let slides = is_square && (down.taps == 3 || slides_large);
    let height = match slides {
        true => (SLIDING_PIXELS / windows.cols.max(1)).clamp(ROWS, windows.rows.max(ROWS)),
        false => ROWS,
    };
    let strips = windows.rows.div_ceil(height);
    let work = (height * windows.cols * shape.outputs).saturating_mul(shape.k().max(1));
    let count = windows.images * shape.groups * windows.layers * strips;
    threads::for_each_range(count, TASK / work, |task| {
        let mut nth = task.start % strips;
        let mut layer = task.start / strips % windows.layers;
        let mut group = task.start / strips / windows.layers % shape.groups;
        let mut image = task.start / strips / windows.layers / shape.groups;
        dispatch!(isa => {
            let planes = Planes::of(pass);
            for _ in task {
                for output in 0..shape.outputs {
                    let strip = planes.strip(image, group, output, layer, nth * height, height);
                    // SAFETY: the strip is inside the target, and this task's alone.
                    unsafe {
                        match down.taps {
                            _ if !slides => planes.tile(isa, strip),
                            _ if deep.taps > 1 => planes.slide_layers(isa, strip),
                            5 if const { has_large_slides::<T>() } => planes.slide::<_, 5>(isa, strip),
                            7 if const { has_large_slides::<T>() } => planes.slide::<_, 7>(isa, strip),
                            _ => planes.slide::<_, 3>(isa, strip),
                        }
                        if pass.has_epilogue() {
                            let step = pass.target.strides.rows;
                            let rows = if step == windows.cols { strip.rows } else { 1 };
                            for row in (0..strip.rows).step_by(rows) {
                                pass.finish_run(strip.target.add(row * step), rows * windows.cols);
                            }
                        }
                    }
                }
                nth += 1;
                if nth == strips {
                    nth = 0;
                    layer += 1;
                }
                if layer == windows.layers {
                    layer = 0;
                    group += 1;
                }
                if group == shape.groups {
                    group = 0;
                    image += 1;
                }
            }
        })
    });
    Ok(())
}

/// Whether filters larger than 3 by 3 repay compiling a loop of their own.
const fn has_large_slides<T>() -> bool {
    size_of::<T>() == size_of::<f32>()
}

/// A pass, with all that its loops need at hand.
struct Planes<'a, T> {
    source: *const T,
    /// The layers, rows and columns of the source.
    sizes: Axes<usize>,
    image_stride: usize,
    channel_stride: usize,
    layer_stride: usize,
    row_stride: usize,
    sweeps: Axes<Sweep>,
    shape: FilterShape,
    /// Unflipped, with wrapping strides if need be.
    weights: Strided<T>,
    bias: Option<&'a [T]>,
    target: Target<T>,
}

/// Some rows of one plane of the target.
#[derive(Clone, Copy)]
struct Strip<T> {
    /// The first of the planes of the source that they read, and the row that their first tap does.
    planes: *const T,
    first_row: i64,
    /// The first tap of the layers of the filter that meet the source, and how many those are.
    weights: *const T,
    layers: usize,
    bias: T,
    target: *mut T,
    rows: usize,
}

/// What one tap across reads in the first row of a plane: a vector, of which only the lanes from
/// `first_lane` to before `end_lane` exist.
#[derive(Clone, Copy)]
struct Column<T> {
    start: *const T,
    first_lane: usize,
    end_lane: usize,
}

impl<T: Float> Column<T> {
    /// # Safety
    /// A row of the source starts at that `offset`.
    #[inline(always)]
    unsafe fn load<I: Isa>(self, isa: I, offset: usize) -> T::Vector<I> {
        let from = self.start.wrapping_add(offset);
        // SAFETY: those lanes lie inside the row.
        unsafe { Vector::load_lanes(isa, from, [self.first_lane, self.end_lane]) }
    }
}

impl<'a, T: Float> Planes<'a, T> {
    #[inline(always)]
    fn of(pass: &Pass<'a, T>) -> Self {
        let strides = Grid::strides_of(pass.source);
        let shape = pass.filters.shape;
        let mut weights = pass.filters.strided;
        if pass.filters.flipped {
            let last = shape.taps.map(|taps| taps.saturating_sub(1));
            weights.start =
                weights.start.wrapping_add(Grid::new(0, weights.tap_strides).offset_of(last));
            weights.tap_strides = weights.tap_strides.map(usize::wrapping_neg);
        }
        Self {
            source: pass.source.as_ptr().cast(),
            sizes: Axes::of(&pass.source.dims()[2..], 1),
            image_stride: strides.images,
            channel_stride: pass.source.layout().strides()[1],
            layer_stride: strides.layers,
            row_stride: strides.rows,
            sweeps: pass.sweeps,
            shape,
            weights,
            bias: pass.bias,
            target: pass.target,
        }
    }

    /// Up to `height` rows from `top` on in a `layer`, of one filter of a group on an image.
    #[inline(always)]
    fn strip(
        &self,
        image: usize,
        group: usize,
        output: usize,
        layer: usize,
        top: usize,
        height: usize,
    ) -> Strip<T> {
        let Axes { deep, down, .. } = self.sweeps;
        let taps = deep.taps_inside(layer, self.sizes.deep);
        let front = (deep.start(layer) + taps.start as i64 * deep.dilation as i64) as usize;
        let first_tap = taps.start.wrapping_mul(self.weights.tap_strides.deep);
        let Target { start, strides, channel_stride } = self.target;
        let channel = group * self.shape.outputs + output;
        let first = image * self.image_stride + group * self.shape.inputs * self.channel_stride;
        let corner = image * strides.images
            + channel * channel_stride
            + layer * strides.layers
            + top * strides.rows;
        Strip {
            planes: self
                .source
                .wrapping_add(first)
                .wrapping_add(front.wrapping_mul(self.layer_stride)),
            first_row: down.start(top),
            weights: self.weights.at(group, output, 0).wrapping_add(first_tap),
            layers: taps.len(),
            bias: self.bias.map_or(T::ZERO, |bias| bias[channel]),
            target: start.wrapping_add(corner),
            rows: height.min(down.windows - top),
        }
    }

    /// The first column of each vector of a row of the target, and its length if that is short.
    /// The last overlaps the one before it, which is quicker than storing part of a vector.
    #[inline(always)]
    fn vectors(&self, lanes: usize) -> impl Iterator<Item = (usize, Option<usize>)> {
        let cols = self.sweeps.across.windows;
        let last = cols.saturating_sub(lanes);
        let len = Some(cols).filter(|&len| len < lanes);
        (0..cols.div_ceil(lanes)).map(move |vector| (last.min(vector * lanes), len))
    }

    /// What a tap across reads in a `plane` for the vector of results from `col` on.
    #[inline(always)]
    fn column(&self, plane: *const T, col: usize, tap: usize, lanes: usize) -> Column<T> {
        let across = &self.sweeps.across;
        let left = across.origin + col as i64 + tap as i64 * across.dilation as i64;
        let inside = |position: i64| (position - left).clamp(0, lanes as i64) as usize;
        Column {
            start: plane.wrapping_offset(left as isize),
            first_lane: inside(0),
            end_lane: inside(self.sizes.across as i64),
        }
    }

    /// Computes a strip of up to [`ROWS`] rows with any filter.
    ///
    /// # Safety
    /// As for [`run`], and the strip exists. The rows of the source are contiguous.
    #[inline(always)]
    unsafe fn tile<I: Isa>(&self, isa: I, strip: Strip<T>) {
        let Axes { deep, down, across } = self.sweeps;
        let layer_step = deep.dilation.wrapping_mul(self.layer_stride);
        let tap_strides = self.weights.tap_strides;
        let to_step = self.target.strides.rows;
        let lanes = T::Vector::<I>::LANES;
        let bias = T::Vector::<I>::splat(isa, strip.bias);
        let stacked = if down.stride == down.dilation { down.taps / STACK * STACK } else { 0 };
        for (col, len) in self.vectors(lanes) {
            let mut sums = [bias; ROWS];
            for (layer, input) in (0..strip.layers)
                .flat_map(|layer| (0..self.shape.inputs).map(move |input| (layer, input)))
            {
                let plane =
                    strip.planes.wrapping_add(layer * layer_step + input * self.channel_stride);
                let weights = strip.weights.wrapping_add(layer.wrapping_mul(tap_strides.deep));
                let mut weights = weights.wrapping_add(input * self.weights.input_stride);
                for tap_across in 0..across.taps {
                    let column = self.column(plane, col, tap_across, lanes);
                    let mut tap = 0;
                    while tap < down.taps {
                        let row = strip.first_row + tap as i64 * down.dilation as i64;
                        let weights = weights.wrapping_add(tap.wrapping_mul(tap_strides.down));
                        // SAFETY: the filter has these taps, and the lanes lie inside a row.
                        tap += unsafe {
                            match tap < stacked {
                                true => self.add::<I, STACK>(isa, column, row, weights, &mut sums),
                                false => self.add::<I, 1>(isa, column, row, weights, &mut sums),
                            }
                        };
                    }
                    weights = weights.wrapping_add(tap_strides.across);
                }
            }
            let first_row = (strip.first_row as usize).wrapping_mul(self.row_stride);
            let mut from = strip.planes.wrapping_add(first_row).wrapping_add(col);
            let mut to = strip.target.wrapping_add(col);
            for (row, &sum) in sums.iter().enumerate() {
                if row < strip.rows {
                    prefetch::<1>(from.wrapping_add(AHEAD.max(2 * ROWS * self.row_stride)).cast());
                    prefetch::<1>(to.wrapping_add(AHEAD.max(ROWS * to_step)).cast());
                    // SAFETY: these columns of this row are inside the target.
                    unsafe { store::<I, T>(sum, to, len) };
                }
                from = from.wrapping_add(self.row_stride);
                to = to.wrapping_add(to_step);
            }
        }
    }

    /// Adds `TAPS` taps down a column, the first of which reads `row` for the first sum. Gives `TAPS`.
    ///
    /// # Safety
    /// The filter has that many taps from `weights` on, and `column` is one of the source.
    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "plain ranges unroll, and compile soonest")]
    unsafe fn add<I: Isa, const TAPS: usize>(
        &self,
        isa: I,
        column: Column<T>,
        mut row: i64,
        weights: *const T,
        sums: &mut [T::Vector<I>; ROWS],
    ) -> usize {
        let step = self.sweeps.down.stride;
        let mut factors = [T::Vector::<I>::splat(isa, T::ZERO); TAPS];
        let mut offset = (row as usize).wrapping_mul(self.row_stride);
        // SAFETY: the caller's promise, and rows outside the source are not read.
        unsafe {
            for tap in 0..TAPS {
                let weight = weights.wrapping_add(tap.wrapping_mul(self.weights.tap_strides.down));
                factors[tap] = Vector::splat(isa, *weight);
            }
            for i in 0..ROWS + TAPS - 1 {
                if (row as u64) < self.sizes.down as u64 {
                    let pixels = column.load(isa, offset);
                    for tap in 0..TAPS {
                        if (tap..tap + ROWS).contains(&i) {
                            sums[i - tap] = pixels.mul_add(factors[tap], sums[i - tap]);
                        }
                    }
                }
                row += step as i64;
                offset = offset.wrapping_add(step.wrapping_mul(self.row_stride));
            }
        }
        TAPS
    }
}
