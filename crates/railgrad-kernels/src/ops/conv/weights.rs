//! The gradient of the weights as an implicit matrix product: taps by pixels, times pixels by filters.

use super::band::{Band, Patch, Patches, Sweep, offsets, steps};
use super::panels::MIN_TASK;
use super::tiles::{Addend, Block, Kind, TILE_ROWS, Tiles};
use super::upcoming::{Upcoming, region};
use crate::array::Array;
use crate::error::Result;
use crate::layout::Layout;
use crate::number::Float;
use crate::ops::reduce::{Reduction, reduce};
use crate::threads::num_threads;
use crate::threads::{ranges::part, try_for_each};
use std::ops::Range;

/// The most pixels that are summed in one go. Their gradients stay in the second-level cache.
const PIXELS: usize = 256;

/// The most segments of the sum over the pixels. Threads can share them, and they bound the drift.
const MAX_SEGMENTS: usize = 32;

/// The most elements that the sums of all segments may take together, unless there is only one.
const MAX_SEGMENT_SUMS: usize = 1 << 18;

/// The most rows of the result in a task, which stay in cache from one patch to the next.
const TASK_ROWS: usize = 1152;

/// What the gradient follows from. The arrays are not empty, and fit each other and the rest.
pub(super) struct Gradient<'a> {
    pub input: &'a Array,
    pub grad: &'a Array,
    pub sweeps: [Sweep; 2],
    pub groups: usize,
}

/// One segment of the sums for some channels of the input and some filters.
pub(super) struct Task<T> {
    all: Patches,
    patches: Range<usize>,
    pub channels: Range<usize>,
    pub filters: Range<usize>,
    /// Where they go: a row of the filters for each tap of each channel, `row` apart.
    pub sums: *mut T,
    pub row: usize,
}

impl<T> Task<T> {
    /// Its patches of windows with `side` by `side` results, each with what follows it.
    pub fn patches(
        &self,
        gradient: &Gradient,
        side: usize,
    ) -> impl Iterator<Item = (Patch, Upcoming)> {
        let Gradient { input, grad, sweeps, .. } = *gradient;
        let sides = [(input, sweeps), (grad, sweeps.map(|sweep| Sweep::pointwise(sweep.windows)))];
        // A task that reads only some of the channels would mostly fetch those of others.
        let has_all = self.filters.len() == self.row || self.channels.len() == input.dims()[1];
        let work = gradient.work() / self.all.len();
        self.patches.clone().map(move |patch| {
            let following =
                (patch + 1 < self.patches.end && has_all).then(|| self.all.get(patch + 1));
            let regions = sides.map(|(array, sweeps)| {
                region(array, sweeps.map(|sweep| sweep.tiled(side)), following.as_ref()?)
            });
            (self.all.get(patch), Upcoming::new(regions, work))
        })
    }
}

impl Gradient<'_> {
    /// The channels and the filters of a group.
    pub fn sides(&self) -> [usize; 2] {
        [self.input, self.grad].map(|array| array.dims()[1] / self.groups)
    }

    /// The multiplications of the direct sums.
    fn work(&self) -> usize {
        self.grad
            .numel()
            .saturating_mul(self.sides()[0] * self.sweeps[0].taps * self.sweeps[1].taps)
    }

    /// Then all groups count as one, in which each filter has its own channel.
    fn is_depthwise(&self) -> bool {
        self.groups > 1 && self.sides() == [1, 1]
    }

    /// The gradient as `[channels of a group, rows, columns, filters]`, from tasks of at most so many
    /// windows at a time, channels and filters. The segments depend on the sizes alone.
    ///
    /// # Safety
    /// `sum` writes all of the sums of its task.
    pub unsafe fn run<T: Float>(
        &self,
        windows: [usize; 3],
        [most, height, width]: [usize; 3],
        sum: &(dyn Fn(Task<T>) -> Result<()> + Sync),
    ) -> Result<Array> {
        let (inputs, row) = (self.sides()[0], self.grad.dims()[1]);
        let groups = if self.is_depthwise() { 1 } else { self.groups };
        let (outputs, [down, across]) = (row / groups, self.sweeps.map(|sweep| sweep.taps));
        let (depth, per_group) = (inputs * down * across, outputs.div_ceil(width));
        let (all, len, tasks) = (Patches::new(windows, most), depth * row, self.work() / MIN_TASK);
        let segments =
            1 << all.len().min(MAX_SEGMENTS).min(MAX_SEGMENT_SUMS / len).min(tasks).max(1).ilog2();
        let (panels, grains) = (groups * per_group, inputs.div_ceil(TILE_ROWS));
        let chunks = num_threads()
            .min(tasks)
            .div_ceil(segments * panels)
            .min(grains)
            .max(inputs.div_ceil(height));

        // SAFETY: the tasks' parts cover the array.
        let sums = unsafe {
            Array::uninit(T::DTYPE, Layout::contiguous(&[segments, inputs, down, across, row])?)
        }?;
        try_for_each(segments * panels * chunks, |task| {
            let (segment, panel) = (task / chunks / panels, task / chunks % panels);
            let (group, own) = (panel / per_group, part(inputs, 1, chunks, task % chunks));
            let first = group * outputs + panel % per_group * width;
            sum(Task {
                all,
                patches: part(all.len(), 1, segments, segment),
                channels: group * inputs + own.start..group * inputs + own.end,
                filters: first..((group + 1) * outputs).min(first + width),
                sums: sums
                    .first()
                    .cast::<T>()
                    .wrapping_add(segment * len + own.start * down * across * row + first),
                row,
            })
        })?;
        match segments {
            1 => Ok(sums.with_layout(sums.layout().select(0, 0))),
            _ => reduce(Reduction::Sum, &sums, &[0], T::DTYPE),
        }
    }

    /// [`Gradient::run`] by the plain products, for arrays of `T`.
    pub fn direct<T: Float>(&self, tiles: &dyn Tiles<T>) -> Result<Array> {
        let ([down, across], is_depthwise) = (self.sweeps, self.is_depthwise());
        let (kind, width, lanes) = match is_depthwise {
            true => (Kind::Depthwise, self.groups, tiles.lanes()),
            false => (Kind::Dense, tiles.width(), 1),
        };
        let sum = |task: Task<T>| {
            let window = [task.channels.len(), down.taps, across.taps];
            let c_rows = steps(window.iter().product(), task.row);
            let channels = if is_depthwise { &task.filters } else { &task.channels };
            for (nth, (patch, mut next)) in task.patches(self, 1).enumerate() {
                let band =
                    Band::<T>::new(self.input, self.sweeps, &patch, channels.clone(), lanes)?;
                let grads = Band::<T>::evenly_spaced(
                    self.grad,
                    &patch,
                    task.filters.clone(),
                    tiles.lanes(),
                )?;
                let block = Block {
                    kind,
                    a: band.start,
                    rows: &offsets(window, [1, band.tap_steps[0], band.tap_steps[1]]),
                    terms: &band.windows(&patch),
                    b: grads.start,
                    b_stride: grads.window_steps[2],
                    cols: task.filters.len(),
                    addend: if nth == 0 { Addend::Nothing } else { Addend::Earlier },
                    c: task.sums,
                    c_rows: &c_rows,
                };
                // SAFETY: the tables stay inside the bands and this task's part of the sums.
                unsafe { tiles.multiply(&block, &mut next) };
            }
            Ok(())
        };
        let limits = [PIXELS, TASK_ROWS.div_ceil(down.taps * across.taps), width];
        // SAFETY: the first patch of a task writes all of its sums.
        unsafe { self.run([self.input.dims()[0], down.windows, across.windows], limits, &sum) }
    }
}
