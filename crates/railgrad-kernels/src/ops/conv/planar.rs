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
use crate::simd::{Isa, Vector};
use crate::{dispatch, threads};

/// Vectors across filters must be at least this many times too wide.
const MIN_WASTE: usize = 4;

/// The rows of a tile, which is one vector wide: enough sums to hide the latency of an addition,
/// and few enough for 16 registers.
const ROWS: usize = 7;

/// The taps down a column that share their loads, where one's row is the other's next.
const STACK: usize = 3;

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
    let strips = rows.div_ceil(ROWS);
    let work = (ROWS * cols * filters.outputs).saturating_mul(pass.depth().max(1));
    threads::for_each_range(images * filters.groups * strips, TASK / work, |task| {
        let (plane, mut strip) = (task.start / strips, task.start % strips);
        let (mut image, mut group) = (plane / filters.groups, plane % filters.groups);
        dispatch!(isa => {
            let planes = Planes::of(pass);
            for _ in task {
                for output in 0..planes.filters.outputs {
                    // SAFETY: the strip is inside the target, and this task's alone.
                    unsafe { planes.strip(isa, [image, group, output], strip * ROWS) };
                }
                (strip, group) = if strip + 1 < strips { (strip + 1, group) } else { (0, group + 1) };
                (group, image) = if group < planes.filters.groups { (group, image) } else { (0, image + 1) };
            }
        })
    });
    Ok(())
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

    /// Computes the rows from `top` on, of one filter of a group on an image.
    ///
    /// # Safety
    /// As for [`in_strips`], and all four exist.
    #[inline(always)]
    unsafe fn strip<I: Isa>(&self, isa: I, [image, group, output]: [usize; 3], top: usize) {
        let Self { sweeps: [down, across], filters, target, strides, .. } = self;
        let (lanes, channel) = (T::Vector::<I>::LANES, group * filters.outputs + output);
        let planes =
            self.source.wrapping_add(image * strides[0] + group * filters.inputs * strides[1]);
        let corner =
            image * target.steps[0] + channel * target.channel_step + top * target.steps[1];
        let bias = T::Vector::<I>::splat(isa, self.bias.map_or(T::ZERO, |bias| bias[channel]));
        let stacked = if down.stride == down.dilation { down.taps / STACK * STACK } else { 0 };
        let first_row = down.origin + top as i64 * down.stride as i64;
        let mut col = 0;
        while col < across.windows {
            let mut sums = [bias; ROWS];
            for input in 0..filters.inputs {
                let plane = planes.wrapping_add(input * strides[1]);
                let mut weights = filters.at(group, output, input);
                let mut left = across.origin + col as i64;
                for _ in 0..across.taps {
                    let inside = |position: i64| (position - left).clamp(0, lanes as i64) as usize;
                    let column = Column {
                        start: plane.wrapping_offset(left as isize),
                        lanes: [inside(0), inside(self.sizes[1] as i64)],
                    };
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
                    (weights, left) = (
                        weights.wrapping_add(filters.tap_strides[1]),
                        left + across.dilation as i64,
                    );
                }
            }
            let len = Some(across.windows - col).filter(|&len| len < lanes);
            let mut to = target.start.wrapping_add(corner + col);
            let mut from = planes
                .wrapping_offset((first_row as isize).wrapping_mul(strides[2] as isize))
                .wrapping_add(col);
            for (row, &sum) in sums.iter().enumerate() {
                if top + row < down.windows {
                    prefetch::<1>(from.wrapping_add(AHEAD.max(2 * ROWS * strides[2])).cast());
                    prefetch::<1>(to.wrapping_add(AHEAD.max(ROWS * target.steps[1])).cast());
                    // SAFETY: these columns of this row are inside the target.
                    unsafe { store::<I, T>(sum, to, len) };
                }
                (from, to) = (from.wrapping_add(strides[2]), to.wrapping_add(target.steps[1]));
            }
            col += lanes;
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

/// What one tap across reads in the first row of a plane: a vector, of which only the `lanes` from
/// the first to before the second exist.
struct Column<T> {
    start: *const T,
    lanes: [usize; 2],
}
