//! Cuts an NHWC pass into tasks, each a patch of pixels by a range of panels.

use super::geometry::{Axes, Grid, Patch, Sweep};
use super::panels::Panels;
use super::pass::Pass;
use super::patches::Patches;
use super::prefetch::{self, Prefetch};
use crate::buffer::Buffer;
use crate::error::Result;
use crate::memory::scratch::Scratch;
use crate::number::Number;
use crate::threads::{ranges::part, try_for_each};
use std::ops::Range;

/// The fewest multiplications that repay a task.
pub(super) const MIN_TASK: usize = 1 << 18;

/// The tasks for each thread that even out their speeds.
const TASKS_PER_THREAD: usize = 4;

/// The patches that an algorithm takes.
#[derive(Clone, Copy)]
pub(super) struct Tiling {
    /// A window gives so many results.
    pub cell: Axes<usize>,
    /// The most windows in a patch.
    pub windows: usize,
}

/// One patch of some panels.
pub(super) struct Task<'a, T> {
    pub patch: Patch,
    pub panels: Range<usize>,
    pub next: Prefetch,
    all: &'a Panels<'a, T>,
    packed: Option<&'a Buffer>,
    scratch: Scratch,
}

impl<T: Number> Task<'_, T> {
    /// The address of a packed block, which holds until the next call. If it is packed now, the
    /// weights of the next one are prefetched while it is used.
    pub fn block(&mut self, panel: usize, block: usize) -> Result<*const T> {
        if let Some(packed) = self.packed {
            return Ok(packed.start().cast::<T>().wrapping_add(self.all.offset(panel, block)));
        }
        // SAFETY: the scratch holds a block, and the filters outlive the pass.
        unsafe { (self.all.pack)(self.all, panel, block, self.scratch.start()) }?;
        let blocks = self.all.blocking.blocks;
        let next = panel * blocks + block + 1;
        if next < self.panels.end * blocks {
            let work = self.patch.sizes().count() * self.all.block_len;
            self.next.filters = self.all.prefetcher(next / blocks, next % blocks, work);
        }
        Ok(self.scratch.start::<T>())
    }

    /// Whether the blocks lie one after the other, in memory that need not be in cache.
    pub fn streams_filters(&self) -> bool {
        self.packed.is_some()
    }
}

/// Calls `compute` for each task, and applies the epilogue to its results while they are in cache.
/// How the pass is cut changes no sum.
///
/// # Safety
/// Nothing else uses the target, and `compute` writes the results of its task.
pub(super) unsafe fn run<T: Number>(
    pass: &Pass<T>,
    panels: &Panels<T>,
    tiling: Tiling,
    compute: &(dyn Fn(&mut Task<T>) -> Result<()> + Sync),
) -> Result<()> {
    let count = panels.blocking.panels();
    let sweeps = pass.sweeps.tiled(tiling.cell);
    let windows = Grid::of(pass.source.dims()[0], sweeps);
    // The tasks of one patch all lay out the same input, so there are few.
    let is_one_patch = windows.count() <= tiling.windows;
    let tasks_per_thread = if is_one_patch { 1 } else { TASKS_PER_THREAD };
    let tasks = match pass.threads {
        1 => 1,
        threads => (pass.work() / MIN_TASK).clamp(1, tasks_per_thread * threads),
    };
    let fair = windows.count().div_ceil(tasks.div_ceil(count));
    let patches = Patches::new(windows.images, sweeps, tiling.windows.min(fair));
    let shares = tasks.div_ceil(patches.len()).min(count);
    // SAFETY: the filters outlive the pass.
    let packed = unsafe {
        match panels.kept()? {
            // Filters that are used once are best packed into the cache just before.
            None if patches.len() > 1 => Some(panels.pack_all()?),
            kept => kept,
        }
    };
    let packed = packed.as_ref();
    try_for_each(patches.len() * shares, |nth| {
        let patch = nth / shares;
        let mut task = Task {
            patch: patches.get(patch),
            panels: part(count, 1, shares, nth % shares),
            next: Prefetch::default(),
            all: panels,
            packed,
            scratch: Scratch::new::<T>(if packed.is_some() { 0 } else { panels.block_len })?,
        };
        if patch + 1 < patches.len() && shares == 1 {
            let next = patches.get(patch + 1);
            let work = pass.work() / patches.len();
            task.next.input = prefetch::patch(pass.source, sweeps, &next, work);
            if let Some(sweeps) = pass.result_sweeps() {
                task.next.output =
                    prefetch::patch(pass.result, sweeps.tiled(tiling.cell), &next, work);
            }
        }
        compute(&mut task)?;
        if pass.has_epilogue() {
            let pixels = |windows: Range<usize>, sweep: Sweep, side: usize| {
                windows.start * side..sweep.windows.min(windows.end * side)
            };
            let patch = Patch {
                images: task.patch.images,
                layers: task.patch.layers,
                rows: pixels(task.patch.rows, pass.sweeps.down, tiling.cell.down),
                cols: pixels(task.patch.cols, pass.sweeps.across, tiling.cell.across),
            };
            // SAFETY: each task has its own pixels or channels, and has written them.
            unsafe { pass.finish_patch(&patch, panels.blocking.result_channels(&task.panels)) };
        }
        Ok(())
    })
}
