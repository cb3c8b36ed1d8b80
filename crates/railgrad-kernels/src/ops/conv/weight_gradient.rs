//! The gradient of the weights as implicit GEMM with split-K: the taps of all channels along M,
//! filters along N, and pixels along K.

use super::filters::FilterShape;
use super::geometry::{Axes, Grid, Patch, Sweep, channels_last, multiples, spread};
use super::microkernel::{Addend, Kind, MR, Microkernel, Product};
use super::nhwc::{Region, place, spaced};
use super::patches::Patches;
use super::prefetch::{self, Prefetch};
use super::tasks::MIN_TASK;
use crate::array::Array;
use crate::error::Result;
use crate::layout::Layout;
use crate::memory::scratch::Scratch;
use crate::number::Float;
use crate::ops::reduce::{Reduction, reduce};
use crate::shape;
use crate::strided::tile;
use crate::threads::{num_threads, ranges::part, try_for_each};
use std::ops::Range;

/// The most pixels that are summed in one go. Their gradients stay in L2.
const KC: usize = 128;

/// The most rows of the result in a task, which stay in cache from one patch to the next.
const MC: usize = 288;

/// The most filters in a task. More share the layout of its input; fewer keep its sums in cache.
const NC: usize = 64;

/// The most parts of K. Threads can share them, and they bound the drift.
const MAX_SPLITS: usize = 32;

/// The most elements that the partial sums may take together, unless K is not split.
const MAX_PARTIAL_SUMS: usize = 1 << 18;

/// What the gradient follows from. The arrays are not empty, and fit each other and the rest.
pub(super) struct Gradient<'a> {
    pub input: &'a Array,
    pub grad: &'a Array,
    pub sweeps: Axes<Sweep>,
    pub shape: FilterShape,
    /// Whether the result lies so, and not row-major.
    pub has_channels_last: bool,
}

/// The largest task that an algorithm takes.
#[derive(Clone, Copy)]
pub(super) struct Limits {
    /// A window has so many pixels of the gradient.
    pub cell: Axes<usize>,
    /// The windows in a patch.
    pub windows: usize,
    pub channels: usize,
    pub filters: usize,
}

/// The partial sums over some patches, for some channels of the input and some filters.
pub(super) struct Task<T> {
    all: Patches,
    cell: Axes<usize>,
    pub patches: Range<usize>,
    pub channels: Range<usize>,
    pub filters: Range<usize>,
    /// Where they go: a row of the filters for each tap of each channel.
    pub sums: *mut T,
    pub row_stride: usize,
}

impl<T> Task<T> {
    /// Its patches, each with what to prefetch meanwhile.
    pub fn patches(&self, gradient: &Gradient) -> impl Iterator<Item = (Patch, Prefetch)> {
        let Gradient { input, grad, .. } = *gradient;
        // A task that reads only some of the channels would mostly prefetch those of others.
        let has_all =
            self.filters.len() == grad.dims()[1] || self.channels.len() == input.dims()[1];
        let work = gradient.work() / self.all.len();
        let windows = gradient.sweeps.tiled(self.cell);
        let pixels = gradient.pixels().tiled(self.cell);
        self.patches.clone().map(move |nth| {
            let mut next = Prefetch::default();
            if nth + 1 < self.patches.end && has_all {
                let patch = self.all.get(nth + 1);
                next.input = prefetch::patch(input, windows, &patch, work);
                next.output = prefetch::patch(grad, pixels, &patch, work);
            }
            (self.all.get(nth), next)
        })
    }
}

impl Gradient<'_> {
    /// Each pixel of the output's gradient by itself.
    pub fn pixels(&self) -> Axes<Sweep> {
        self.sweeps.map(|sweep| Sweep::pointwise(sweep.windows))
    }

    /// The multiplications of the plain sums.
    fn work(&self) -> usize {
        self.grad.numel().saturating_mul(self.shape.k())
    }

    /// The gradient, from tasks within `limits`. How K is split depends on the sizes alone.
    ///
    /// # Safety
    /// `sum` writes all of the sums of its task.
    pub unsafe fn in_tasks<T: Float>(
        &self,
        limits: Limits,
        sum: &(dyn Fn(Task<T>) -> Result<()> + Sync),
    ) -> Result<Array> {
        let FilterShape { groups, inputs, outputs, taps, .. } = self.shape;
        let len = groups * outputs * self.shape.k();
        let sweeps = self.sweeps.tiled(limits.cell);
        let all = Patches::new(self.input.dims()[0], sweeps, limits.windows);
        let tasks = self.work() / MIN_TASK;
        let most_splits = all.len().min(MAX_SPLITS).min(MAX_PARTIAL_SUMS / len).min(tasks);
        let splits = 1 << most_splits.max(1).ilog2();
        let panels_per_group = outputs.div_ceil(limits.filters);
        let panels = groups * panels_per_group;
        let blocks = num_threads()
            .min(tasks)
            .div_ceil(splits * panels)
            .min(inputs.div_ceil(MR))
            .max(inputs.div_ceil(limits.channels));

        let rank = self.input.rank();
        let dims = shape::inserted(&taps.dims([groups * outputs, inputs], rank), 0, splits);
        let order = if self.has_channels_last { channels_last(rank) } else { (0..rank).collect() };
        let layout = Layout::dense(&dims, [0].into_iter().chain(order.iter().map(|dim| dim + 1)))?;
        // SAFETY: the tasks' parts cover the array.
        let sums = unsafe { Array::uninit(T::DTYPE, layout) }?;
        try_for_each(splits * panels * blocks, |task| {
            let split = task / blocks / panels;
            let panel = task / blocks % panels;
            let group = panel / panels_per_group;
            let own = part(inputs, 1, blocks, task % blocks);
            let first = group * outputs + panel % panels_per_group * limits.filters;
            let filters = first..((group + 1) * outputs).min(first + limits.filters);
            let row_stride = spaced::<T>(filters.len());
            let mut scratch = Scratch::new::<T>(own.len() * taps.volume() * row_stride)?;
            let from = scratch.start::<T>();
            sum(Task {
                all,
                cell: limits.cell,
                patches: part(all.len(), 1, splits, split),
                channels: group * inputs + own.start..group * inputs + own.end,
                filters: filters.clone(),
                sums: from,
                row_stride,
            })?;
            // A filter gets one run of the task's rows, or one for each tap.
            let runs = if self.has_channels_last { taps.volume() } else { 1 };
            let per_channel = taps.volume() / runs;
            for run in 0..runs {
                let from = place(from.wrapping_add(run * row_stride), 1, runs * row_stride);
                let at =
                    split * len + first * self.shape.k() + run * inputs + own.start * per_channel;
                let to = place(sums.first().cast::<T>().wrapping_add(at), self.shape.k(), 1);
                // SAFETY: the task has written those sums, and this part of the array is its own.
                unsafe { tile::copy(from, to, filters.len(), own.len() * per_channel) };
            }
            Ok(())
        })?;
        match splits {
            1 => Ok(sums.with_layout(sums.layout().select(0, 0))),
            _ => reduce(Reduction::Sum, &sums, &[0], T::DTYPE),
        }
    }

    /// [`Gradient::in_tasks`] by the plain products, for arrays of `T`.
    pub fn by_implicit_gemm<T: Float>(&self, kernel: &dyn Microkernel<T>) -> Result<Array> {
        let FilterShape { kind, outputs, taps, .. } = self.shape;
        let is_depthwise = kind == Kind::Depthwise;
        let sum = |task: Task<T>| {
            // The rows go by tap and then by channel, so that those of a tile share a cache line of A.
            let first_rows = multiples(taps.volume(), task.row_stride);
            let c_rows = spread(&first_rows, task.channels.len(), taps.volume() * task.row_stride);
            for (nth, (patch, mut next)) in task.patches(self).enumerate() {
                let input = Region {
                    images: self.input,
                    sweeps: self.sweeps,
                    patch: &patch,
                    channels: if is_depthwise { &task.filters } else { &task.channels }.clone(),
                    lanes: if is_depthwise { kernel.lanes() } else { 1 },
                }
                .nhwc::<T>()?;
                let grad = Region {
                    images: self.grad,
                    sweeps: self.pixels(),
                    patch: &patch,
                    channels: task.filters.clone(),
                    lanes: kernel.lanes(),
                }
                .evenly_spaced::<T>()?;
                let first_rows = Grid::new(1, taps).offsets(Grid::new(0, input.tap_strides));
                let product = Product {
                    kind,
                    a: input.start,
                    a_rows: &spread(&first_rows, task.channels.len(), 1),
                    a_cols: &input.windows(),
                    b: grad.start,
                    b_stride: grad.window_strides.cols,
                    n: task.filters.len(),
                    addend: if nth == 0 { Addend::Nothing } else { Addend::C },
                    c: task.sums,
                    c_rows: &c_rows,
                };
                // SAFETY: the tables stay inside both regions and this task's part of the sums.
                unsafe { kernel.multiply(&product, &mut next) };
            }
            Ok(())
        };
        let limits = Limits {
            cell: Axes::ONES,
            windows: KC,
            channels: MC.div_ceil(taps.volume()),
            filters: if is_depthwise { outputs } else { NC },
        };
        // SAFETY: the first patch of a task writes all of its sums.
        unsafe { self.in_tasks(limits, &sum) }
    }
}
