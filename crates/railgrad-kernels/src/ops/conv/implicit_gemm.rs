//! Implicit GEMM on NHWC: pixels along M, filters along N, and the taps of all channels along K.
//!
//! A depthwise convolution is the same loop with vectors across the channels of both operands.
//! Layers of a filter that fall into the padding are left out of K: a video has few frames, so they
//! are a good part of its work.

use super::filters::Filters;
use super::geometry::{Axes, Grid, Patch};
use super::microkernel::{Addend, Kind, Microkernel, Product};
use super::nhwc::{Nhwc, Region};
use super::panels::{Blocking, Panels};
use super::pass::Pass;
use super::tasks::{self, Task, Tiling};
use crate::error::Result;
use crate::number::Number;
use std::ops::Range;

/// The most of K that is summed in one go. A block of filters stays in L2, and mostly in L1.
const KC: usize = 640;

/// The fewest pixels in a patch. Fewer reuse the filters too little.
const MIN_MC: usize = 256;

/// The most pixels in a patch.
const MAX_MC: usize = 1024;

/// The elements that a patch reads and writes, where those limits allow. They stay in L2.
const PATCH_ELEMENTS: usize = 1 << 15;

/// The filters as this algorithm multiplies by them.
pub(super) fn panels<'a, T: Number>(
    filters: Filters<'a, T>,
    kernel: &dyn Microkernel<T>,
) -> Panels<'a, T> {
    let shape = filters.shape;
    let width = if shape.kind == Kind::Depthwise { shape.outputs } else { kernel.nr() };
    let depth = (KC / shape.taps.volume().max(1)).max(1);
    let blocking = Blocking::new(shape, kernel.lanes(), width, depth);
    Panels {
        filters,
        blocking,
        block_len: blocking.depth * shape.taps.volume() * blocking.panel(0).stride,
        pack: |panels, panel, block, to| {
            // SAFETY: the promise of whoever packs.
            unsafe { panels.copy(panel, block, to) }
        },
        scheme: None,
    }
}

/// Computes a pass.
///
/// # Safety
/// Nothing else uses its target, whose channels are contiguous.
pub(super) unsafe fn run<T: Number>(pass: &Pass<T>) -> Result<()> {
    let panels = panels(pass.filters, pass.kernel);
    let channels = pass.source.dims()[1] + pass.result.dims()[1];
    let tiling =
        Tiling { cell: Axes::ONES, windows: (PATCH_ELEMENTS / channels).clamp(MIN_MC, MAX_MC) };
    // SAFETY: the caller's promise, and each task writes all of its own results.
    unsafe { tasks::run(pass, &panels, tiling, &|task| compute(pass, &panels, task)) }
}

/// Neighbouring windows of a patch, for which the same layers of the filters meet the source.
struct Slab {
    windows: Range<usize>,
    layers: Range<usize>,
}

fn slabs<T>(pass: &Pass<T>, patch: &Patch) -> Vec<Slab> {
    let depth = Grid::sizes_of(pass.source).layers;
    let area = patch.rows.len() * patch.cols.len();
    let mut slabs = Vec::<Slab>::new();
    for (nth, window) in patch.images.clone().flat_map(|_| patch.layers.clone()).enumerate() {
        let layers = pass.sweeps.deep.taps_inside(window, depth);
        match slabs.last_mut() {
            Some(last) if last.layers == layers => last.windows.end += area,
            _ => slabs.push(Slab { windows: nth * area..(nth + 1) * area, layers }),
        }
    }
    slabs
}

/// Where each row of a block of so many `channels` reads the `input`, from the start of a window.
fn tap_offsets<T>(filters: Filters<T>, channels: usize, input: &Nhwc<T>) -> Vec<usize> {
    let taps = filters.shape.taps;
    let strides = input.tap_strides;
    let sizes = Grid { images: taps.deep, layers: channels, rows: taps.down, cols: taps.across };
    let mut offsets = sizes.offsets(Grid {
        images: strides.deep,
        layers: 1,
        rows: strides.down,
        cols: strides.across,
    });
    if filters.flipped {
        offsets.chunks_mut(taps.area().max(1)).for_each(<[usize]>::reverse);
    }
    offsets
}

/// # Safety
/// The task is one of that pass, and nothing else uses its results.
unsafe fn compute<T: Number>(pass: &Pass<T>, panels: &Panels<T>, task: &mut Task<T>) -> Result<()> {
    let Pass { kernel, filters, target, .. } = *pass;
    let blocking = panels.blocking;
    let channels = blocking.source_channels(&task.panels);
    let input = Region {
        images: pass.source,
        sweeps: pass.sweeps,
        patch: &task.patch,
        channels: channels.clone(),
        lanes: if filters.shape.kind == Kind::Depthwise { kernel.lanes() } else { 1 },
    }
    .nhwc::<T>()?;
    let a_rows = input.windows();
    let full = tap_offsets(filters, blocking.depth, &input);
    let rest = blocking.inputs(blocking.blocks - 1).len();
    let short = (rest < blocking.depth).then(|| tap_offsets(filters, rest, &input));
    let slabs = slabs(pass, &task.patch);
    let c = target.start.wrapping_add(task.patch.offset(target.strides));
    let c_rows = task.patch.sizes().offsets(target.strides);
    for nth in task.panels.clone() {
        let panel = blocking.panel(nth);
        let bias = pass.bias.map(|bias| Addend::Bias(bias[panel.channel..].as_ptr()));
        for block in 0..blocking.blocks {
            let inputs = blocking.inputs(block);
            let first = panel.group * filters.shape.inputs + inputs.start - channels.start;
            let a_cols = short.as_ref().filter(|_| inputs.len() == rest).unwrap_or(&full);
            let layer = inputs.len() * filters.shape.taps.area();
            let b = task.block(nth, block)?;
            for Slab { windows, layers } in &slabs {
                let product = Product {
                    kind: filters.shape.kind,
                    a: input.start.wrapping_add(first),
                    a_rows: &a_rows[windows.clone()],
                    a_cols: &a_cols[layers.start * layer..layers.end * layer],
                    b: b.wrapping_add(layers.start * layer * panel.stride),
                    b_stride: panel.stride,
                    n: panel.outputs.len(),
                    addend: if block == 0 { bias.unwrap_or(Addend::Nothing) } else { Addend::C },
                    c: c.wrapping_add(panel.channel),
                    c_rows: &c_rows[windows.clone()],
                };
                if task.streams_filters() && filters.shape.kind == Kind::Dense {
                    let next = b.wrapping_add(panels.block_len);
                    task.next.filters = product.prefetcher(kernel.nr(), next, panels.block_len);
                }
                // SAFETY: the tables stay inside the input and the patch, and panels are padded to
                // whole vectors.
                unsafe { kernel.multiply(&product, &mut task.next) };
            }
        }
    }
    Ok(())
}
