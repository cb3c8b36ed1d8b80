//! Cuts a pass into tasks, and hands each its filters in the form that the micro-kernel reads.

use super::band::{Patch, Patches, Sweep};
use super::pass::Pass;
use super::upcoming::{Upcoming, region};
use crate::buffer::Buffer;
use crate::error::Result;
use crate::memory::scratch::Scratch;
use crate::number::Number;
use crate::shape::sort_dims;
use crate::strided::GRAIN;
use crate::strided::tile::{self, Place};
use crate::threads::num_threads;
use crate::threads::{ranges::part, try_for_each};
use std::ops::Range;

/// The fewest multiplications that repay a task.
pub(super) const MIN_TASK: usize = 1 << 18;

/// The tasks for each thread that even out their speeds.
const TASKS_PER_THREAD: usize = 4;

/// The filters of a pass in panels, each of neighbouring filters of one group. A panel is packed in
/// chunks of some of its input channels, term by term.
pub(super) struct Panels<'a, T> {
    pub pass: &'a Pass<'a, T>,
    /// The elements in a vector.
    lanes: usize,
    /// The filters in a full panel.
    width: usize,
    per_group: usize,
    /// The input channels in a full chunk.
    pub chunk: usize,
    chunks: usize,
}

pub(super) struct Panel {
    pub group: usize,
    /// Its filters, in its group.
    pub outputs: Range<usize>,
    /// Its first filter, among all.
    pub channel: usize,
    /// The distance from one packed term to the next: its filters, padded to whole vectors.
    pub stride: usize,
}

/// A way to compute a pass.
pub(super) trait Method<T>: Sync {
    /// The most elements of a packed chunk.
    fn chunk_len(&self) -> usize;

    /// # Safety
    /// `to` has room for a chunk.
    unsafe fn pack(&self, panel: usize, inputs: Range<usize>, to: *mut T) -> Result<()>;

    /// Computes one patch of some panels.
    ///
    /// # Safety
    /// Nothing else uses that part of the target.
    unsafe fn apply(
        &self,
        patch: &Patch,
        panels: Range<usize>,
        weights: Weights<T>,
        next: &mut Upcoming,
    ) -> Result<()>;
}

/// Gives the address of a packed chunk, by its panel and its number. It holds until the next call.
pub(super) type Weights<'a, T> = &'a mut dyn FnMut(usize, usize) -> Result<*const T>;

impl<'a, T: Number> Panels<'a, T> {
    /// Of up to `width` filters, in nearly equal chunks of up to `chunk` channels.
    pub fn new(pass: &'a Pass<'a, T>, lanes: usize, width: usize, chunk: usize) -> Self {
        let (inputs, per_group) = (pass.filters.inputs, pass.filters.outputs.div_ceil(width));
        let chunks = inputs.div_ceil(chunk).max(1);
        Self { pass, lanes, width, per_group, chunk: inputs.div_ceil(chunks), chunks }
    }

    pub fn get(&self, panel: usize) -> Panel {
        let (group, first, all) = (
            panel / self.per_group,
            panel % self.per_group * self.width,
            self.pass.filters.outputs,
        );
        let outputs = first..all.min(first + self.width);
        Panel {
            group,
            channel: group * all + first,
            stride: outputs.len().next_multiple_of(self.lanes),
            outputs,
        }
    }

    /// The number and the input channels of each chunk. There is one even without channels.
    pub fn chunks(&self) -> impl Iterator<Item = (usize, Range<usize>)> {
        (0..self.chunks).map(|nth| (nth, self.inputs(nth)))
    }

    fn inputs(&self, chunk: usize) -> Range<usize> {
        chunk * self.chunk..self.pass.filters.inputs.min((chunk + 1) * self.chunk)
    }

    /// The channels of the source that some panels read.
    pub fn channels(&self, panels: &Range<usize>) -> Range<usize> {
        let filters = &self.pass.filters;
        let each = if filters.depthwise { filters.outputs } else { filters.inputs };
        panels.start / self.per_group * each..panels.end.div_ceil(self.per_group) * each
    }

    /// Copies the terms of some `inputs` of a panel.
    ///
    /// # Safety
    /// `to` has room for them.
    pub unsafe fn copy(&self, panel: usize, inputs: Range<usize>, to: *mut T) {
        let (filters, Panel { group, outputs, stride, .. }) = (&self.pass.filters, self.get(panel));
        let [down, across] = self.pass.taps();
        // Sizes with their strides in the weights and in the panel, as few as can express them.
        let mut axes = [
            (inputs.len(), filters.input_stride, down * across * stride),
            (down, filters.tap_strides[0], across * stride),
            (across, filters.tap_strides[1], stride),
        ];
        for outer in 0..2 {
            let ((size, step, _), inner) = (axes[outer], axes[outer + 1]);
            if inner.0 == 1 {
                axes.swap(outer, outer + 1);
            } else if size == 1 || step == inner.0 * inner.1 {
                (axes[outer].0, axes[outer + 1].0) = (1, size * inner.0);
            }
        }
        sort_dims(&mut axes, |&(size, step, _)| (size > 1, step == 1, size));
        let [outer, middle, inner] = axes;
        let (from, size) = (filters.at(group, outputs.start, inputs.start), size_of::<T>());
        // SAFETY: the axes cover those weights, and the room for them, once.
        unsafe {
            if outputs.len() < stride {
                to.write_bytes(0, inputs.len() * down * across * stride);
            }
            for (i, j) in (0..outer.0).flat_map(|i| (0..middle.0).map(move |j| (i, j))) {
                let start = from.wrapping_add(i * outer.1 + j * middle.1).cast_mut().cast();
                let from = Place { start, row: inner.1, col: filters.output_stride, size };
                let start = to.wrapping_add(i * outer.2 + j * middle.2).cast();
                let to = Place { start, row: inner.2, col: 1, size };
                tile::copy(from, to, inner.0, outputs.len());
            }
        }
    }

    fn pack_all(&self, method: &dyn Method<T>) -> Result<Buffer> {
        let (count, len) =
            (self.pass.filters.groups * self.per_group * self.chunks, method.chunk_len());
        let tasks = (count * len / GRAIN).clamp(1, count);
        // SAFETY: each chunk is written to its own part, and only what was written is read later.
        unsafe {
            let packed = Buffer::uninit(T::DTYPE, count * len)?;
            try_for_each(tasks, |task| {
                part(count, 1, tasks, task).try_for_each(|nth| {
                    let to = packed.start().cast::<T>().add(nth * len);
                    method.pack(nth / self.chunks, self.inputs(nth % self.chunks), to)
                })
            })?;
            Ok(packed)
        }
    }

    /// Computes the pass in patches of up to `most` windows, each of which has `side` by `side` results.
    /// How it is cut changes no sum.
    ///
    /// # Safety
    /// Nothing else uses its target.
    pub unsafe fn run(&self, method: &dyn Method<T>, side: usize, most: usize) -> Result<()> {
        let (panels, len) = (self.pass.filters.groups * self.per_group, method.chunk_len());
        let tasks = match num_threads() {
            1 => 1,
            threads => (self.pass.work() / MIN_TASK).clamp(1, TASKS_PER_THREAD * threads),
        };
        let tiled = |sweeps: [Sweep; 2]| sweeps.map(|sweep| sweep.tiled(side));
        let (source, sweeps) = (self.pass.source, tiled(self.pass.sweeps));
        let sides =
            [(source, Some(sweeps)), (self.pass.result, self.pass.result_sweeps().map(tiled))];
        let windows = [source.dims()[0], sweeps[0].windows, sweeps[1].windows];
        let fair = windows.iter().product::<usize>().div_ceil(tasks.div_ceil(panels));
        let patches = Patches::new(windows, most.min(fair));
        let shares = tasks.div_ceil(patches.len()).min(panels);
        // Weights that are used once are best packed into the cache just before.
        let packed = (patches.len() > 1).then(|| self.pack_all(method)).transpose()?;
        try_for_each(patches.len() * shares, |task| {
            let mut scratch = Scratch::new::<T>(if packed.is_some() { 0 } else { len })?;
            let mut weights = |panel: usize, chunk: usize| match &packed {
                Some(packed) => Ok(packed
                    .start()
                    .cast::<T>()
                    .wrapping_add((panel * self.chunks + chunk) * len)
                    .cast_const()),
                None => {
                    // SAFETY: the scratch holds a chunk.
                    unsafe { method.pack(panel, self.inputs(chunk), scratch.start()) }?;
                    Ok(scratch.start::<T>().cast_const())
                }
            };
            let (patch, share) = (task / shares, part(panels, 1, shares, task % shares));
            let following =
                (patch + 1 < patches.len() && shares == 1).then(|| patches.get(patch + 1));
            let regions = sides.map(|(array, sweeps)| region(array, sweeps?, following.as_ref()?));
            let mut next = Upcoming::new(regions, self.pass.work() / patches.len());
            // SAFETY: each task has its own pixels or channels.
            unsafe { method.apply(&patches.get(patch), share, &mut weights, &mut next) }
        })
    }
}
