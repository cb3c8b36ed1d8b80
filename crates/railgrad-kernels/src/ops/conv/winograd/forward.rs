//! A pass by Winograd's algorithm: for each point, tiles along M, filters along N, channels along K.

use super::points::{OwnedPoints, Points, Products, SIDE, Windows};
use super::transforms::{Square, Transform};
use super::{channels_in, fits};
use crate::error::Result;
use crate::memory::scratch::Scratch;
use crate::ops::conv::filters::Filters;
use crate::ops::conv::geometry::Patch;
use crate::ops::conv::implicit_gemm;
use crate::ops::conv::microkernel::Microkernel;
use crate::ops::conv::nhwc::{Region, spaced};
use crate::ops::conv::panels::{Blocking, Panels};
use crate::ops::conv::pass::Pass;
use crate::ops::conv::tasks::{self, Task, Tiling};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// The most tiles in a patch. More reuse the filters better; the points of fewer stay in L2.
const MC: usize = 64;

/// The filters in a panel. One point of a block stays in L1.
const NC: usize = 64;

/// The most channels in a block, counting each layer. All points of a block stay in L2 after it is packed.
const KC: usize = 64;

/// The filters as this algorithm multiplies by them.
pub(in crate::ops::conv) fn panels<'a>(
    filters: Filters<'a, f32>,
    kernel: &dyn Microkernel<f32>,
) -> Panels<'a, f32> {
    let layers = filters.shape.taps.deep;
    let blocking = Blocking::new(filters.shape, kernel.lanes(), NC, channels_in(KC, layers));
    Panels {
        filters,
        blocking,
        block_len: Points::len(layers * blocking.depth, blocking.panel(0).stride),
        pack,
        prepacked: filters.prepacked.and_then(|all| all.for_kernel(kernel).winograd.as_ref()),
    }
}

/// # Safety
/// As for [`Panels::copy`].
unsafe fn pack(panels: &Panels<f32>, panel: usize, block: usize, to: *mut f32) -> Result<()> {
    let inputs = panels.filters.shape.taps.deep * panels.blocking.inputs(block).len();
    let stride = panels.blocking.panel(panel).stride;
    let mut plain = Scratch::new::<f32>(inputs * 9 * stride)?;
    let first = if panels.filters.flipped { 8 * stride } else { 0 };
    let step = if panels.filters.flipped { -stride.cast_signed() } else { stride.cast_signed() };
    let squares = (0..inputs).map(|input| Square {
        offset: input * 9 * stride + first,
        down: 3 * step,
        across: step,
    });
    // SAFETY: the copy fills the scratch, and `to` has room for its points.
    unsafe {
        panels.copy(panel, block, plain.start())?;
        let points = Points::at(to, inputs, stride);
        points.fill(Transform::Filter, plain.start::<f32>(), squares, stride);
    }
    Ok(())
}

/// Computes a pass of 3×3 taps in each layer, whose strides and dilations are 1.
///
/// # Safety
/// As for [`implicit_gemm::run`].
pub(in crate::ops::conv) unsafe fn run(pass: &Pass<f32>) -> Result<()> {
    assert!(fits(pass.sweeps));
    let panels = panels(pass.filters, pass.kernel);
    let is_finite = AtomicBool::new(true);
    // SAFETY: the caller's promise, and each task writes all of its own results.
    unsafe {
        tasks::run(pass, &panels, Tiling { side: SIDE, windows: MC }, &|task| {
            is_finite.fetch_and(compute(pass, panels.blocking, task)?, Relaxed);
            Ok(())
        })?;
        if is_finite.into_inner() { Ok(()) } else { implicit_gemm::run(pass) }
    }
}

/// Says whether the results are finite.
///
/// # Safety
/// The task is one of that pass, and nothing else uses its results.
unsafe fn compute(pass: &Pass<f32>, blocking: Blocking, task: &mut Task<f32>) -> Result<bool> {
    let channels = blocking.source_channels(&task.panels);
    let results = result_squares(pass, &task.patch);
    let input = Region {
        images: pass.source,
        sweeps: pass.sweeps.tiled(SIDE),
        patch: &task.patch,
        channels: channels.clone(),
        lanes: 1,
    };
    let windows = Windows::new(input, spaced::<f32>(channels.len()))?;
    let layers = pass.sweeps.deep.taps;
    let mut a_cols = Vec::with_capacity(layers * blocking.depth);
    let mut is_finite = true;
    // SAFETY: all matrices have the rows and the channels that are used, packed ones in whole
    // vectors, and the results stay inside the patch.
    unsafe {
        // They reuse the memory of the input's copy, which is in cache.
        let sums = OwnedPoints::new(results.len(), blocking.panel(0).stride)?;
        for nth in task.panels.clone() {
            let panel = blocking.panel(nth);
            let first = panel.group * pass.filters.shape.inputs - channels.start;
            for block in 0..blocking.blocks {
                let inputs = blocking.inputs(block);
                a_cols.clear();
                for layer in (0..layers).map(|layer| layer * windows.layer_stride) {
                    a_cols.extend(layer..layer + inputs.len());
                }
                let products = Products {
                    a: windows.rows.points.skip_cols(first + inputs.start),
                    a_rows: &windows.tiles,
                    a_cols: &a_cols,
                    b: Points::at(task.block(nth, block)?, a_cols.len(), panel.stride),
                    n: panel.stride,
                    accumulates: block > 0,
                    streams_b: task.streams_filters(),
                };
                sums.points.multiply(pass.kernel, products, &mut task.next);
            }
            let to = pass.target.start.add(panel.channel);
            let bias = pass.bias.map(|bias| bias[panel.channel..].as_ptr());
            let squares = results.iter().copied();
            is_finite &=
                sums.points.finish(Transform::Results, to, squares, panel.outputs.len(), bias);
        }
    }
    Ok(is_finite)
}

/// Where the results of each tile of a patch go. A tile at an odd edge has only its first.
fn result_squares(pass: &Pass<f32>, patch: &Patch) -> Vec<Square> {
    let windows = pass.windows();
    let strides = pass.target.strides;
    let mut squares = Vec::with_capacity(patch.sizes().count());
    for image in patch.images.clone() {
        for layer in patch.layers.clone() {
            let first = image * strides.images + layer * strides.layers;
            for row in patch.rows.clone().map(|tile| SIDE * tile) {
                let down = if row + 1 < windows.rows { strides.rows } else { 0 };
                for col in patch.cols.clone().map(|tile| SIDE * tile) {
                    let across = if col + 1 < windows.cols { strides.cols } else { 0 };
                    let offset = first + row * strides.rows + col * strides.cols;
                    squares.push(Square::new(offset, down, across));
                }
            }
        }
    }
    squares
}
