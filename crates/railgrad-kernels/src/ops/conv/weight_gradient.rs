//! The gradient of the weights as implicit GEMM with split-K: the taps of all channels along M,
//! filters along N, and pixels along K.

use super::filters::FilterShape;
use super::geometry::{Axes, Grid, Patch, Sweep, multiples};
use super::microkernel::{Addend, Kind, MR, Microkernel, Product};
use super::nhwc::Region;
use super::patches::Patches;
use super::prefetch::{self, Prefetch};
use super::tasks::MIN_TASK;
use crate::array::Array;
use crate::error::Result;
use crate::layout::Layout;
use crate::number::Float;
use crate::ops::reduce::{Reduction, reduce};
use crate::shape;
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
}

/// The largest task that an algorithm takes.
#[derive(Clone, Copy)]
pub(super) struct Limits {
    /// A window has so many pixels of the gradient down, and as many across.
    pub side: usize,
    /// The windows in a patch.
    pub windows: usize,
    pub channels: usize,
    pub filters: usize,
}

/// The partial sums over some patches, for some channels of the input and some filters.
pub(super) struct Task<T> {
    all: Patches,
    side: usize,
    patches: Range<usize>,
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
            self.filters.len() == self.row_stride || self.channels.len() == input.dims()[1];
        let work = gradient.work() / self.all.len();
        let windows = gradient.sweeps.tiled(self.side);
        let pixels = gradient.pixels().tiled(self.side);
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

    /// The gradient as `[channels of a group, taps.., filters]`, from tasks within `limits`.
    /// How K is split depends on the sizes alone.
    ///
    /// # Safety
    /// `sum` writes all of the sums of its task.
    pub unsafe fn in_tasks<T: Float>(
        &self,
        limits: Limits,
        sum: &(dyn Fn(Task<T>) -> Result<()> + Sync),
    ) -> Result<Array> {
        let FilterShape { groups, inputs, outputs, taps, .. } = self.shape;
        let row_stride = groups * outputs;
        let len = self.shape.k() * row_stride;
        let sweeps = self.sweeps.tiled(limits.side);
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

        let rows = taps.dims([splits, inputs], self.input.rank());
        let layout = Layout::contiguous(&shape::inserted(&rows, rows.len(), row_stride))?;
        // SAFETY: the tasks' parts cover the array.
        let sums = unsafe { Array::uninit(T::DTYPE, layout) }?;
        try_for_each(splits * panels * blocks, |task| {
            let split = task / blocks / panels;
            let panel = task / blocks % panels;
            let group = panel / panels_per_group;
            let own = part(inputs, 1, blocks, task % blocks);
            let first = group * outputs + panel % panels_per_group * limits.filters;
            let offset = split * len + own.start * taps.volume() * row_stride + first;
            sum(Task {
                all,
                side: limits.side,
                patches: part(all.len(), 1, splits, split),
                channels: group * inputs + own.start..group * inputs + own.end,
                filters: first..((group + 1) * outputs).min(first + limits.filters),
                sums: sums.first().cast::<T>().wrapping_add(offset),
                row_stride,
            })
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
            let c_rows = multiples(task.channels.len() * taps.volume(), task.row_stride);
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
                let product = Product {
                    kind,
                    a: input.start,
                    a_rows: &Grid::new(task.channels.len(), taps)
                        .offsets(Grid::new(1, input.tap_strides)),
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
            side: 1,
            windows: KC,
            channels: MC.div_ceil(taps.volume()),
            filters: if is_depthwise { outputs } else { NC },
        };
        // SAFETY: the first patch of a task writes all of its sums.
        unsafe { self.in_tasks(limits, &sum) }
    }
}
