//! A pass by Winograd's algorithm: for each point, tiles along M, filters along N, channels along K.

use super::points::{OwnedPoints, Points, Products, Windows};
use super::transforms::{Square, Transform};
use super::{Scheme, Tiles, channels_in};
use crate::error::Result;
use crate::memory::scratch::Scratch;
use crate::ops::conv::filters::Filters;
use crate::ops::conv::geometry::{Grid, Patch, Sweep};
use crate::ops::conv::implicit_gemm;
use crate::ops::conv::microkernel::Microkernel;
use crate::ops::conv::nhwc::Region;
use crate::ops::conv::panels::{Blocking, Panels};
use crate::ops::conv::pass::Pass;
use crate::ops::conv::tasks::{self, Task, Tiling};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// The elements of a patch's points, where the limits below allow. They stay in L2.
const PATCH_ELEMENTS: usize = 1 << 16;

/// The fewest tiles in a patch that repay streaming the filters from L3.
const MIN_MC: usize = 32;

/// A patch has a tile for every so many channels, up to [`FEW_TILES`]: the filters of many channels
/// come from further away.
const CHANNELS_PER_TILE: usize = 4;

/// Up to so many tiles are one patch, so that the transformed filters never leave the cache.
const FEW_TILES: usize = 64;

/// The filters in a panel.
const NC: usize = 64;

/// The most rows in a block, one for each phase of each layer of a channel. More make longer sums.
const KC: usize = 128;

/// The same where a pass may be one patch. All points of a block stay in L2 after it is packed.
const SHALLOW_KC: usize = 64;

fn scheme_of(filters: &Filters<f32>) -> Scheme {
    filters.scheme.expect("the scheme that was chosen")
}

/// The filters as this algorithm multiplies by them, in blocks of about `kc` rows.
fn panels<'a>(
    filters: Filters<'a, f32>,
    kernel: &dyn Microkernel<f32>,
    kc: usize,
) -> Panels<'a, f32> {
    let scheme = scheme_of(&filters);
    let phases = scheme.phases(filters.shape.taps).volume();
    let blocking = Blocking::new(filters.shape, kernel.lanes(), NC, channels_in(kc, phases));
    Panels {
        filters,
        blocking,
        block_len: Points::len(scheme, phases * blocking.depth, blocking.panel(0).stride),
        pack,
        scheme: Some(scheme),
    }
}

/// Gives a row for each phase of each channel of each layer.
///
/// # Safety
/// As for [`Panels::copy`].
unsafe fn pack(panels: &Panels<f32>, panel: usize, block: usize, to: *mut f32) -> Result<()> {
    let scheme = scheme_of(&panels.filters);
    let taps = panels.filters.shape.taps;
    let inputs = taps.deep * panels.blocking.inputs(block).len();
    let stride = panels.blocking.panel(panel).stride;
    let mut plain = Scratch::new::<f32>(inputs * taps.area() * stride)?;
    let mut squares = scheme.filter_squares(taps, inputs, stride);
    if panels.filters.flipped {
        // The passes of a transpose have a stride of 1, and so one phase.
        squares.iter_mut().for_each(|square| *square = square.flipped(taps.down, taps.across));
    }
    // SAFETY: the copy fills the scratch, and `to` has room for its points.
    unsafe {
        panels.copy(panel, block, plain.start())?;
        let points = Points::at(scheme, to, squares.len(), stride);
        points.transform(Transform::Filter, plain.start::<f32>(), &squares, stride, None);
    }
    Ok(())
}

/// Computes a pass that the scheme of its filters fits.
///
/// # Safety
/// As for [`implicit_gemm::run`].
pub(in crate::ops::conv) unsafe fn run(pass: &Pass<f32>) -> Result<()> {
    let tiles = Tiles::new(scheme_of(&pass.filters), pass.sweeps).expect("a scheme that fits");
    let interleaved = tiles.interleaved().area();
    let cells = Grid::of(pass.source.dims()[0], tiles.cells());
    let is_shallow = cells.count() * interleaved <= FEW_TILES || pass.filters.prepacked.is_some();
    let kc = if is_shallow { SHALLOW_KC } else { KC };
    let panels = panels(pass.filters, pass.kernel, kc);
    let channels = pass.source.dims()[1] * tiles.phases();
    let per_tile = tiles.scheme.points() * (channels + panels.blocking.panel(0).stride);
    let fewest = match is_shallow {
        true => FEW_TILES,
        false => (channels / CHANNELS_PER_TILE).clamp(MIN_MC, FEW_TILES),
    };
    let mc = (PATCH_ELEMENTS / per_tile).max(fewest);
    let tiling = Tiling { cell: tiles.cell(), windows: mc.div_ceil(interleaved) };
    let is_finite = AtomicBool::new(true);
    // SAFETY: the caller's promise, and each task writes all of its own results.
    unsafe {
        tasks::run(pass, &panels, tiling, &|task| {
            is_finite.fetch_and(compute(pass, tiles, panels.blocking, task)?, Relaxed);
            Ok(())
        })?;
        if is_finite.into_inner() { Ok(()) } else { implicit_gemm::run(pass) }
    }
}

/// Says whether the results are finite.
///
/// # Safety
/// The task is one of that pass, and nothing else uses its results.
unsafe fn compute(
    pass: &Pass<f32>,
    tiles: Tiles,
    blocking: Blocking,
    task: &mut Task<f32>,
) -> Result<bool> {
    let channels = blocking.source_channels(&task.panels);
    let results = result_squares(pass, tiles, &task.patch);
    let input = Region {
        images: pass.source,
        sweeps: tiles.cells(),
        patch: &task.patch,
        channels: channels.clone(),
        lanes: pass.kernel.lanes(),
    };
    let windows = Windows::new(tiles, input)?;
    let cols_of = |block: usize| {
        let mut cols = Vec::with_capacity(windows.phases.len() * blocking.depth);
        for layer in windows.phases.chunks(tiles.phases()) {
            for input in 0..blocking.inputs(block).len() {
                cols.extend(layer.iter().map(|phase| phase + input));
            }
        }
        cols
    };
    let full = cols_of(0);
    let last = cols_of(blocking.blocks - 1);
    let mut is_finite = true;
    // SAFETY: all matrices have the rows and the channels that are used, packed ones in whole
    // vectors, and the results stay inside the patch.
    unsafe {
        // They reuse the memory of the input's copy, which is in cache.
        let sums = OwnedPoints::new(tiles.scheme, results.len(), blocking.panel(0).stride)?;
        for nth in task.panels.clone() {
            let panel = blocking.panel(nth);
            let first = panel.group * pass.filters.shape.inputs - channels.start;
            for block in 0..blocking.blocks {
                let a_cols = if block + 1 < blocking.blocks { &full } else { &last };
                let products = Products {
                    a: windows.rows.points.skip_cols(first + blocking.inputs(block).start),
                    a_rows: &windows.tiles,
                    a_cols,
                    b: Points::at(
                        tiles.scheme,
                        task.block(nth, block)?,
                        a_cols.len(),
                        panel.stride,
                    ),
                    n: panel.stride,
                    accumulates: block > 0,
                    streams_b: task.streams_filters(),
                };
                sums.points.multiply(pass.kernel, products, &mut task.next);
            }
            let to = pass.target.start.add(panel.channel);
            let bias = pass.bias.map(|bias| bias[panel.channel..].as_ptr());
            let len = panel.outputs.len();
            is_finite &= sums.points.transform(Transform::Results, to, &results, len, bias);
        }
    }
    Ok(is_finite)
}

/// Where the results of each tile of a patch go.
fn result_squares(pass: &Pass<f32>, tiles: Tiles, patch: &Patch) -> Vec<Square> {
    let strides = pass.target.strides;
    let cell = tiles.cell();
    let interleaved = tiles.interleaved();
    let steps = strides.along(interleaved);
    let from = |first: usize, sweep: Sweep| match sweep.dilation {
        1 => sweep.windows - first,
        dilation => sweep.windows.saturating_sub(first).div_ceil(dilation),
    };
    let mut squares = Vec::with_capacity(patch.sizes().count() * interleaved.area());
    let mut add_cell = |first: usize, top: usize, left: usize| {
        for row in top..top + interleaved.down {
            for col in left..left + interleaved.across {
                let offset = first + row * strides.rows + col * strides.cols;
                squares.push(Square {
                    rows: from(row, pass.sweeps.down),
                    cols: from(col, pass.sweeps.across),
                    ..Square::new(offset, steps.down, steps.across)
                });
            }
        }
    };
    for image in patch.images.clone() {
        for layer in patch.layers.clone() {
            let first = image * strides.images + layer * strides.layers;
            for row in patch.rows.clone() {
                patch
                    .cols
                    .clone()
                    .for_each(|col| add_cell(first, row * cell.down, col * cell.across));
            }
        }
    }
    squares
}
