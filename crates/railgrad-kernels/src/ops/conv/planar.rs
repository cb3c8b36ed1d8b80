//! Convolution with vectors along the rows of pixels, for groups with too few filters to fill one.
//!
//! It reads row-major images where they lie, and masks off the lanes that fall into the padding.

use super::Convolution;
use super::band::Sweep;
use super::pass::{Filters, Pass, Target};
use super::tiles::Tiles;
use crate::array::Array;
use crate::error::Result;
use crate::number::Float;
use crate::ops::copy::contiguous;
use crate::ops::planes::is_channels_last;
use crate::simd::access::{prefetch, store};
use crate::simd::{Isa, Vector, lanewise};
use crate::{dispatch, threads};

/// Vectors across filters must be at least this many times too wide.
const MIN_WASTE: usize = 4;

/// The rows of a tile, which is one vector wide: enough sums to hide the latency of an addition,
/// and few enough for 16 registers.
const ROWS: usize = 7;

/// The taps down a column that share their loads, where one's row is the other's next.
const STACK: usize = 3;

/// The pixels in a strip that a filter slides down, all of which stay in the first-level cache.
const SLIDING_PIXELS: usize = 2048;

/// The multiplications in a task.
const TASK: usize = 1 << 17;

/// How many elements ahead the source and the target are asked for, at least.
const AHEAD: usize = 512;

/// Whether this is the best method to get a result of the shape `to`, with vectors of `lanes`.
pub(super) fn suits(
    convolution: &Convolution,
    source: &Array,
    to: [usize; 4],
    lanes: usize,
) -> bool {
    let [_, filters, rows, cols] = to;
    // Channels-last images are worth taking apart only if all their filters together are few.
    let together = if is_channels_last(source) { filters } else { filters / convolution.groups };
    let fills_tiles = 4 * rows > 3 * ROWS && 4 * cols > 3 * lanes;
    convolution.slides[1].window.stride == 1 && together * MIN_WASTE <= lanes && fills_tiles
}

/// Computes a pass.
///
/// # Safety
/// Nothing else uses its target. Neighbours along a row are contiguous there, and so are their windows.
pub(super) unsafe fn run<T: Float>(pass: &Pass<T>, _: &dyn Tiles<T>) -> Result<()> {
    if pass.source.dims()[3] > 1
        && pass.source.layout().strides()[3] != 1
        && pass.source.numel() > 0
    {
        let source = &contiguous(pass.source, T::DTYPE)?;
        // SAFETY: the caller's promise.
        return unsafe { in_strips(&Pass { source, ..*pass }) };
    }
    // SAFETY: likewise.
    unsafe { in_strips(pass) }
}

/// # Safety
/// As for [`run`], and the rows of the source are contiguous.
unsafe fn in_strips<T: Float>(pass: &Pass<T>) -> Result<()> {
    let ([images, rows, cols], filters) = (pass.windows(), &pass.filters);
    let [down, across] = pass.sweeps;
    let is_square = filters.inputs == 1 && down.taps == across.taps && down.stride == down.dilation;
    let slides =
        is_square && (down.taps == 3 || has_large_slides::<T>() && matches!(down.taps, 5 | 7));
    let height =
        if slides { (SLIDING_PIXELS / cols.max(1)).clamp(ROWS, rows.max(ROWS)) } else { ROWS };
    let strips = rows.div_ceil(height);
    let work = (height * cols * filters.outputs).saturating_mul(pass.depth().max(1));
    threads::for_each_range(images * filters.groups * strips, TASK / work, |task| {
        let (plane, mut strip) = (task.start / strips, task.start % strips);
        let (mut image, mut group) = (plane / filters.groups, plane % filters.groups);
        dispatch!(isa => {
            let planes = Planes::of(pass);
            for _ in task {
                for output in 0..planes.filters.outputs {
                    let strip = planes.strip([image, group, output], strip * height);
                    // SAFETY: the strip is inside the target, and this task's alone.
                    unsafe {
                        match down.taps {
                            _ if !slides => planes.tile(isa, strip),
                            5 if const { has_large_slides::<T>() } => planes.slide::<_, 5>(isa, strip, height),
                            7 if const { has_large_slides::<T>() } => planes.slide::<_, 7>(isa, strip, height),
                            _ => planes.slide::<_, 3>(isa, strip, height),
                        }
                    }
                }
                (strip, group) = if strip + 1 < strips { (strip + 1, group) } else { (0, group + 1) };
                (group, image) = if group < planes.filters.groups { (group, image) } else { (0, image + 1) };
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
    /// The rows and columns of the source.
    sizes: [usize; 2],
    /// Its strides along images, channels and rows.
    strides: [usize; 3],
    sweeps: [Sweep; 2],
    /// Unflipped, with wrapping strides if need be.
    filters: Filters<T>,
    bias: Option<&'a [T]>,
    target: Target<T>,
}

impl<'a, T: Float> Planes<'a, T> {
    #[inline(always)]
    fn of(pass: &Pass<'a, T>) -> Self {
        let (dims, strides, mut filters) =
            (pass.source.dims(), pass.source.layout().strides(), pass.filters);
        if pass.flipped {
            for (stride, taps) in filters.tap_strides.iter_mut().zip(pass.taps()) {
                filters.start = filters.start.wrapping_add(taps.saturating_sub(1) * *stride);
                *stride = stride.wrapping_neg();
            }
        }
        Self {
            source: pass.source.as_ptr().cast(),
            sizes: [dims[2], dims[3]],
            strides: [strides[0], strides[1], strides[2]],
            sweeps: pass.sweeps,
            filters,
            bias: pass.bias,
            target: pass.target,
        }
    }

    /// The rows from `top` on, of one filter of a group on an image.
    #[inline(always)]
    fn strip(&self, [image, group, output]: [usize; 3], top: usize) -> Strip<T> {
        let Self { sweeps: [down, _], filters, target, strides, .. } = self;
        let channel = group * filters.outputs + output;
        let corner =
            image * target.steps[0] + channel * target.channel_step + top * target.steps[1];
        Strip {
            planes: self
                .source
                .wrapping_add(image * strides[0] + group * filters.inputs * strides[1]),
            first_row: down.origin + top as i64 * down.stride as i64,
            filter: [group, output],
            bias: self.bias.map_or(T::ZERO, |bias| bias[channel]),
            target: target.start.wrapping_add(corner),
            rows: down.windows - top,
        }
    }

    /// The first column of each vector of a row of the target, and its length if that is short.
    /// The last overlaps the one before it, which is quicker than storing part of a vector.
    #[inline(always)]
    fn vectors(&self, lanes: usize) -> impl Iterator<Item = (usize, Option<usize>)> {
        let cols = self.sweeps[1].windows;
        let (last, len) = (cols.saturating_sub(lanes), Some(cols).filter(|&len| len < lanes));
        (0..cols.div_ceil(lanes)).map(move |vector| (last.min(vector * lanes), len))
    }

    /// What a tap across reads in a `plane` for the vector of results from `col` on.
    #[inline(always)]
    fn column(&self, plane: *const T, col: usize, tap: usize, lanes: usize) -> Column<T> {
        let across = &self.sweeps[1];
        let left = across.origin + col as i64 + tap as i64 * across.dilation as i64;
        let inside = |position: i64| (position - left).clamp(0, lanes as i64) as usize;
        Column {
            start: plane.wrapping_offset(left as isize),
            lanes: [inside(0), inside(self.sizes[1] as i64)],
        }
    }

    /// Computes up to `height` rows with a square filter of one input.
    /// Each row of the source is read once: it starts one sum, adds to those before, and ends the oldest.
    ///
    /// # Safety
    /// As for [`Planes::tile`]. The filter is `TAPS` by `TAPS`, and its taps down share rows.
    #[inline(never)] // Among the other loops, this one would not keep its weights in registers.
    unsafe fn slide<I: Isa, const TAPS: usize>(&self, isa: I, strip: Strip<T>, height: usize) {
        // SAFETY: the caller's promise.
        isa.run(
            #[inline(always)]
            move || unsafe { self.slide_down::<I, TAPS>(isa, strip, height) },
        );
    }

    /// # Safety
    /// As for [`Planes::slide`].
    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "plain ranges unroll, and compile soonest")]
    unsafe fn slide_down<I: Isa, const TAPS: usize>(&self, isa: I, strip: Strip<T>, height: usize) {
        let Self { filters, sizes: [source_rows, _], strides: [.., row_stride], .. } = *self;
        let (lanes, bias) = (T::Vector::<I>::LANES, T::Vector::<I>::splat(isa, strip.bias));
        let (rows, step) = (strip.rows.min(height), self.sweeps[0].stride);
        let (from_step, to_step) = (step.wrapping_mul(row_stride), self.target.steps[1]);
        let (weights, [down, across]) =
            (filters.at(strip.filter[0], strip.filter[1], 0), filters.tap_strides);
        let mut factors = [[bias; TAPS]; TAPS];
        for y in 0..TAPS {
            for x in 0..TAPS {
                let offset = y.wrapping_mul(down).wrapping_add(x.wrapping_mul(across));
                // SAFETY: the filter has this tap.
                factors[y][x] = Vector::splat(isa, unsafe { *weights.wrapping_add(offset) });
            }
        }
        for (col, len) in self.vectors(lanes) {
            let first = self.column(strip.planes, col, 0, lanes);
            let columns: [_; TAPS] = lanewise(
                first,
                #[inline(always)]
                |x| self.column(strip.planes, col, x, lanes),
            );
            let (mut row, mut sums) = (strip.first_row, [bias; TAPS]);
            let (mut offset, mut to) =
                ((row as usize).wrapping_mul(row_stride), strip.target.wrapping_add(col));
            for i in 0..rows + TAPS - 1 {
                if (row as u64) < source_rows as u64 {
                    for x in 0..TAPS {
                        let Column { start, lanes } = columns[x];
                        // SAFETY: those lanes lie inside a row of the source.
                        let pixels = unsafe {
                            T::Vector::<I>::load_lanes(isa, start.wrapping_add(offset), lanes)
                        };
                        for y in 0..TAPS {
                            sums[y] = pixels.mul_add(factors[y][x], sums[y]);
                        }
                    }
                }
                if i >= TAPS - 1 {
                    prefetch::<1>(
                        first
                            .start
                            .wrapping_add(offset)
                            .wrapping_add(rows.wrapping_mul(from_step))
                            .cast(),
                    );
                    prefetch::<1>(to.wrapping_add(rows * to_step).cast());
                    // SAFETY: these columns of this row are inside the target.
                    unsafe { store::<I, T>(sums[TAPS - 1], to, len) };
                    to = to.wrapping_add(to_step);
                }
                sums = lanewise(bias, |y| if y == 0 { bias } else { sums[y - 1] });
                (row, offset) = (row + step as i64, offset.wrapping_add(from_step));
            }
        }
    }

    /// Computes up to [`ROWS`] rows with any filter.
    ///
    /// # Safety
    /// As for [`in_strips`], and the strip exists.
    #[inline(always)]
    unsafe fn tile<I: Isa>(&self, isa: I, strip: Strip<T>) {
        let Self { sweeps: [down, across], filters, target, strides, .. } = self;
        let Strip { planes, first_row, filter: [group, output], .. } = strip;
        let (lanes, bias) = (T::Vector::<I>::LANES, T::Vector::<I>::splat(isa, strip.bias));
        let stacked = if down.stride == down.dilation { down.taps / STACK * STACK } else { 0 };
        for (col, len) in self.vectors(lanes) {
            let mut sums = [bias; ROWS];
            for input in 0..filters.inputs {
                let plane = planes.wrapping_add(input * strides[1]);
                let mut weights = filters.at(group, output, input);
                for tap_across in 0..across.taps {
                    let column = self.column(plane, col, tap_across, lanes);
                    let mut tap = 0;
                    while tap < down.taps {
                        let row = first_row + tap as i64 * down.dilation as i64;
                        let weights =
                            weights.wrapping_add(tap.wrapping_mul(filters.tap_strides[0]));
                        // SAFETY: the filter has these taps, and the lanes lie inside a row.
                        tap += unsafe {
                            match tap < stacked {
                                true => self.add::<I, STACK>(isa, &column, row, weights, &mut sums),
                                false => self.add::<I, 1>(isa, &column, row, weights, &mut sums),
                            }
                        };
                    }
                    weights = weights.wrapping_add(filters.tap_strides[1]);
                }
            }
            let mut to = strip.target.wrapping_add(col);
            let mut from = planes
                .wrapping_offset((first_row as isize).wrapping_mul(strides[2] as isize))
                .wrapping_add(col);
            for (row, &sum) in sums.iter().enumerate() {
                if row < strip.rows {
                    prefetch::<1>(from.wrapping_add(AHEAD.max(2 * ROWS * strides[2])).cast());
                    prefetch::<1>(to.wrapping_add(AHEAD.max(ROWS * target.steps[1])).cast());
                    // SAFETY: these columns of this row are inside the target.
                    unsafe { store::<I, T>(sum, to, len) };
                }
                (from, to) = (from.wrapping_add(strides[2]), to.wrapping_add(target.steps[1]));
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
        column: &Column<T>,
        mut row: i64,
        weights: *const T,
        sums: &mut [T::Vector<I>; ROWS],
    ) -> usize {
        let (zero, step) = (T::Vector::<I>::splat(isa, T::ZERO), self.sweeps[0].stride);
        let mut factors = [zero; TAPS];
        let mut from = column.start.wrapping_add((row as usize).wrapping_mul(self.strides[2]));
        // SAFETY: the caller's promise, and rows outside the source are not read.
        unsafe {
            for tap in 0..TAPS {
                let weight = weights.wrapping_add(tap.wrapping_mul(self.filters.tap_strides[0]));
                factors[tap] = Vector::splat(isa, *weight);
            }
            for i in 0..ROWS + TAPS - 1 {
                if (row as u64) < self.sizes[0] as u64 {
                    let pixels = T::Vector::<I>::load_lanes(isa, from, column.lanes);
                    for tap in 0..TAPS {
                        if (tap..tap + ROWS).contains(&i) {
                            sums[i - tap] = pixels.mul_add(factors[tap], sums[i - tap]);
                        }
                    }
                }
                (row, from) =
                    (row + step as i64, from.wrapping_add(step.wrapping_mul(self.strides[2])));
            }
        }
        TAPS
    }
}

/// Some rows of one plane of the target.
struct Strip<T> {
    /// The first of the planes of the source that they read, and the row that their first tap does.
    planes: *const T,
    first_row: i64,
    /// The group, and the filter in it.
    filter: [usize; 2],
    bias: T,
    target: *mut T,
    /// The rows from there to the end of the plane.
    rows: usize,
}

/// What one tap across reads in the first row of a plane: a vector, of which only the `lanes` from
/// the first to before the second exist.
#[derive(Clone, Copy)]
struct Column<T> {
    start: *const T,
    lanes: [usize; 2],
}
