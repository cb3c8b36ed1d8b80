//! Slides filters over images as an implicit matrix product: pixels by taps, times taps by filters.

use super::band::{Band, Patch, Patches, offsets};
use super::pass::Pass;
use super::tiles::{Addend, Block, Tiles};
use crate::buffer::Buffer;
use crate::error::Result;
use crate::gemm::product::spans;
use crate::gemm::scratch::Scratch;
use crate::gemm::tasks::{part, try_for_each};
use crate::number::Number;
use crate::strided::tile::{self, Place};
use crate::threads::{for_each_range, num_threads};
use std::ops::Range;

/// The most terms that are summed in one go. Their weights stay in the second-level cache.
const DEPTH: usize = 640;

/// The fewest and the most pixels in a patch. More reuse the weights better, fewer stay in cache.
const PIXELS: [usize; 2] = [256, 1024];

/// The elements that a patch reads and writes, where the limits on its pixels allow.
const PATCH_ELEMENTS: usize = 1 << 15;

/// The fewest multiplications that repay a task.
pub(super) const MIN_TASK: usize = 1 << 18;

/// The tasks for each thread that even out their speeds.
const TASKS_PER_THREAD: usize = 4;

/// The fewest weights that repay a task which packs them.
pub(super) const PACK_GRAIN: usize = 1 << 14;

/// The filters of a pass in panels: each holds neighbouring filters of one group, term by term.
struct Panels<'a, T> {
    pass: &'a Pass<'a, T>,
    tiles: &'a dyn Tiles<T>,
    /// The filters in a full panel.
    width: usize,
    per_group: usize,
}

impl<T: Number> Panels<'_, T> {
    fn len(&self) -> usize {
        self.pass.filters.groups * self.per_group
    }

    /// The group of a panel, its filters in that group, and the distance between its terms.
    fn get(&self, panel: usize) -> (usize, Range<usize>, usize) {
        let first = panel % self.per_group * self.width;
        let filters = first..self.pass.filters.outputs.min(first + self.width);
        let stride = filters.len().next_multiple_of(self.tiles.lanes());
        (panel / self.per_group, filters, stride)
    }

    /// Copies the terms of some `inputs` of a panel.
    ///
    /// # Safety
    /// `to` has room for them.
    unsafe fn pack(&self, panel: usize, inputs: Range<usize>, to: *mut T) {
        let (filters, (group, outputs, stride)) = (&self.pass.filters, self.get(panel));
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
        axes.sort_by_key(|&(size, step, _)| (size > 1, step == 1, size));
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

    /// The elements from one packed panel to the next.
    fn stride(&self) -> usize {
        self.pass.depth() * self.get(0).2
    }

    fn pack_all(&self) -> Result<Buffer> {
        // SAFETY: each panel is written to its own part, and only what was written is read later.
        unsafe {
            let packed = Buffer::uninit(T::DTYPE, self.len() * self.stride())?;
            for_each_range(self.len(), PACK_GRAIN / self.stride().max(1), |panels| {
                for panel in panels {
                    let to = packed.start().cast::<T>().add(panel * self.stride());
                    self.pack(panel, 0..self.pass.filters.inputs, to);
                }
            });
            Ok(packed)
        }
    }

    /// Computes one patch of some panels. Without `packed` ones, it packs them as it goes.
    ///
    /// # Safety
    /// Nothing else uses that part of the output.
    unsafe fn apply(
        &self,
        patch: &Patch,
        panels: Range<usize>,
        packed: Option<&Buffer>,
    ) -> Result<()> {
        let (pass, filters) = (self.pass, &self.pass.filters);
        let groups = panels.start / self.per_group..panels.end.div_ceil(self.per_group);
        let (channels, lanes) = match filters.depthwise {
            true => (0..filters.outputs, self.tiles.lanes()),
            false => (groups.start * filters.inputs..groups.end * filters.inputs, 1),
        };
        let band = Band::<T>::new(pass.source, pass.sweeps, patch, channels, lanes)?;
        let (rows, taps) = (band.windows(patch), pass.taps().iter().product::<usize>());
        let c_rows = offsets(patch.each_ref().map(Range::len), pass.target.steps);
        let chunks = filters.inputs.div_ceil((DEPTH / taps.max(1)).max(1));
        let chunk = filters.inputs.div_ceil(chunks.max(1));
        let mut terms = band.taps(chunk, pass.taps());
        if pass.flipped {
            terms.chunks_mut(taps.max(1)).for_each(<[usize]>::reverse);
        }
        let mut scratch = Scratch::new::<T>(packed.map_or(terms.len() * self.get(0).2, |_| 0))?;
        for panel in panels {
            let (group, outputs, b_stride) = self.get(panel);
            let channel = group * filters.outputs + outputs.start;
            for inputs in spans(filters.inputs, chunk) {
                let b = match packed {
                    Some(packed) => {
                        let at = panel * self.stride() + inputs.start * taps * b_stride;
                        packed.start().cast::<T>().wrapping_add(at)
                    }
                    None => {
                        // SAFETY: the scratch holds a chunk of the widest panel.
                        unsafe { self.pack(panel, inputs.clone(), scratch.start()) };
                        scratch.start()
                    }
                };
                let first = (group - groups.start) * filters.inputs + inputs.start;
                let block = Block {
                    a: band.start.wrapping_add(first),
                    rows: &rows,
                    terms: &terms[..inputs.len() * taps],
                    depthwise: filters.depthwise,
                    b,
                    b_stride,
                    cols: outputs.len(),
                    addend: match (inputs.start, pass.bias) {
                        (0, None) => Addend::Nothing,
                        (0, Some(bias)) => Addend::Bias(bias[channel..].as_ptr()),
                        _ => Addend::Earlier,
                    },
                    c: pass.target.at(patch).wrapping_add(channel),
                    c_rows: &c_rows,
                };
                // SAFETY: the tables stay inside the band and the patch, and panels are padded to
                // whole vectors.
                unsafe { self.tiles.multiply(&block) };
            }
        }
        Ok(())
    }
}

/// Computes a pass. How it is cut into tasks changes no sum.
///
/// # Safety
/// Nothing else uses its target.
pub(super) unsafe fn run<T: Number>(pass: &Pass<T>, tiles: &dyn Tiles<T>) -> Result<()> {
    let filters = &pass.filters;
    let width = if filters.depthwise { filters.outputs } else { tiles.width() };
    let panels = Panels { pass, tiles, width, per_group: filters.outputs.div_ceil(width) };
    let (windows, outputs) = (pass.windows(), filters.groups * filters.outputs);
    let pixels = windows.iter().product::<usize>();
    let work = (pixels * outputs).saturating_mul(pass.depth().max(tiles.lanes()));
    let tasks = match num_threads() {
        1 => 1,
        threads => (work / MIN_TASK).clamp(1, TASKS_PER_THREAD * threads),
    };
    let roomy = (PATCH_ELEMENTS / (pass.source.dims()[1] + outputs)).clamp(PIXELS[0], PIXELS[1]);
    let patches = Patches::new(windows, roomy.min(pixels.div_ceil(tasks.div_ceil(panels.len()))));
    let shares = tasks.div_ceil(patches.len()).min(panels.len());
    // Weights that are used once are best packed into the cache just before.
    let packed = (patches.len() > 1).then(|| panels.pack_all()).transpose()?;
    try_for_each(patches.len() * shares, |task| {
        let (patch, share) =
            (patches.get(task / shares), part(panels.len(), 1, shares, task % shares));
        // SAFETY: each task has its own pixels or channels.
        unsafe { panels.apply(&patch, share, packed.as_ref()) }
    })
}
