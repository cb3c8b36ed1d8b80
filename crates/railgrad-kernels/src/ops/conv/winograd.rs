//! 3×3 convolutions of `f32` with 16 multiplications for each tile of 2×2 results, not 36.
//!
//! Windows and filters are transformed into 16 *points* each. For each point, a plain matrix product
//! sums over the channels, or over the tiles for the gradient of the weights. The transforms would
//! turn an infinity into NaN, so results that are not finite are computed again directly.
//! They also mix the taps of a filter, so that a zero weight hides its pixel only up to rounding;
//! filters that mask a tap never come here.

use super::band::{Band, Patch, Sweep, spaced, steps};
use super::direct;
use super::panels::{Method, Panel, Panels, Weights};
use super::pass::Pass;
use super::tiles::{Addend, Block, Kind, Tiles};
use super::transforms::{Square, Squares, Transform, transform};
use super::upcoming::Upcoming;
use super::weights::{Gradient, Task};
use crate::array::Array;
use crate::error::Result;
use crate::memory::ALIGN;
use crate::memory::scratch::Scratch;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

const POINTS: usize = 16;

/// The filters in a panel, and the most channels in a chunk: a point of both stays in the
/// first-level cache.
const BLOCK: usize = 64;

/// The most tiles in a patch. More reuse the filters better; the points of fewer stay in cache.
const TILES: usize = 64;

/// The fewest tiles that repay transforming the filters.
const MIN_TILES: usize = 32;

/// The fewest channels and filters of a group that repay transforming windows and results.
const MIN_CHANNELS: usize = 24;

/// The tiles in each image, down and across, if the algorithm applies and pays.
fn tiling(images: usize, sweeps: [Sweep; 2], channels: [usize; 2]) -> Option<[usize; 3]> {
    let applies =
        sweeps.iter().all(|sweep| (sweep.taps, sweep.stride, sweep.dilation) == (3, 1, 1));
    let tiles = [images, sweeps[0].windows.div_ceil(2), sweeps[1].windows.div_ceil(2)];
    let pays = tiles.iter().product::<usize>() >= MIN_TILES
        && channels.iter().all(|&count| count >= MIN_CHANNELS)
        && sweeps.iter().all(|sweep| sweep.windows > 1);
    (applies && pays).then_some(tiles)
}

/// Whether the algorithm could apply to `weight`, although a tap is zero in all channels of some
/// filter, or, as the transpose sees it, in all of a group's filters for some channel.
///
/// A line of weights is left at its first that is not zero, so a dense weight is hardly read.
pub(super) fn is_masked(weight: &Array, groups: usize) -> bool {
    let &[filters, channels, down, across] = weight.dims() else { unreachable!("four dims") };
    // Larger filters have passes of 3×3 taps in a strided transpose.
    if (filters / groups).min(channels) < MIN_CHANNELS || down.min(across) < 3 {
        return false;
    }
    let layout = weight.layout().without_repeats();
    let [all, channels, down, across] =
        std::array::from_fn(|dim| (layout.dims()[dim], layout.strides()[dim]));
    let filters = (all.0.min(filters / groups), all.1);
    let offsets = |(size, stride): (usize, usize)| (0..size).map(move |step| step * stride);
    let has_zero_line = |first: usize, outer, inner| {
        offsets(outer)
            .any(|line| offsets(inner).all(|at| weight.read::<f32>(first + line + at) == 0.0))
    };
    offsets((all.0 / filters.0, filters.0 * filters.1)).any(|group| {
        offsets(down).any(|row| {
            offsets(across).any(|column| {
                let tap = layout.offset() + group + row + column;
                has_zero_line(tap, filters, channels) || has_zero_line(tap, channels, filters)
            })
        })
    })
}

/// The windows of the tiles.
fn tiled(sweep: Sweep) -> Sweep {
    sweep.tiled(2)
}

/// Where a matrix for each point lies.
#[derive(Clone, Copy)]
struct Points {
    start: *mut f32,
    /// The distance from one row to the next, and from one point to the next.
    row: usize,
    point: usize,
}

impl Points {
    /// For matrices of `rows`, which are `row` apart. Each starts in another set of the cache.
    fn at(start: *const f32, rows: usize, row: usize) -> Self {
        let line = ALIGN / size_of::<f32>();
        Self { start: start.cast_mut(), row, point: ((rows * row).div_ceil(line) | 1) * line }
    }

    /// The same in new working memory.
    fn new(rows: usize, row: usize) -> Result<(Self, Scratch)> {
        let mut scratch = Scratch::new::<f32>(Self::len(rows, row))?;
        Ok((Self::at(scratch.start::<f32>(), rows, row), scratch))
    }

    fn len(rows: usize, row: usize) -> usize {
        POINTS * Self::at(std::ptr::null(), rows, row).point
    }

    fn square(self, row: usize) -> Square {
        (row * self.row, [4 * self.point, self.point].map(usize::cast_signed))
    }

    /// Fills a row of `len` from each of the `squares` after `from`.
    ///
    /// # Safety
    /// As for [`transform`].
    unsafe fn fill(
        self,
        how: Transform,
        from: *const f32,
        squares: impl Iterator<Item = Square>,
        len: usize,
    ) {
        let places: Vec<_> =
            squares.zip(0..).map(|(square, row)| [square, self.square(row)]).collect();
        // SAFETY: the caller's promise.
        unsafe {
            transform(how, Squares { from, to: self.start, places: &places, len, bias: None })
        };
    }

    /// The same from the windows of a band.
    ///
    /// # Safety
    /// There is a row for each, and `len` can be read from each pixel.
    unsafe fn fill_from(self, how: Transform, band: &Band<f32>, patch: &Patch, len: usize) {
        // SAFETY: the caller's promise.
        unsafe {
            self.fill(
                how,
                band.start,
                band.windows(patch)
                    .into_iter()
                    .map(|at| (at, band.tap_steps.map(usize::cast_signed))),
                len,
            )
        };
    }

    /// Turns each row of `len` into the results in one of the `squares` after `to`. Says whether
    /// they are finite.
    ///
    /// # Safety
    /// As for [`transform`].
    unsafe fn finish(
        self,
        how: Transform,
        to: *mut f32,
        squares: impl Iterator<Item = Square>,
        len: usize,
        bias: Option<*const f32>,
    ) -> bool {
        let places: Vec<_> =
            squares.zip(0..).map(|(square, row)| [self.square(row), square]).collect();
        // SAFETY: the caller's promise.
        unsafe { transform(how, Squares { from: self.start, to, places: &places, len, bias }) }
    }

    /// For each point, sets the `cols` of these matrices to `a · b`, or `adds` that to them. The
    /// `tables` are the rows and the terms of `a`.
    ///
    /// # Safety
    /// Each of those is a valid [`Block`].
    unsafe fn multiply(
        self,
        (tiles, next): (&dyn Tiles<f32>, &mut Upcoming),
        [a, b]: [Self; 2],
        [rows, terms]: [&[usize]; 2],
        cols: usize,
        adds: bool,
    ) {
        let c_rows = steps(rows.len(), self.row);
        for point in 0..POINTS {
            let [a, b_start, c] =
                [a, b, self].map(|points| points.start.wrapping_add(point * points.point));
            let addend = if adds { Addend::Earlier } else { Addend::Nothing };
            let block = Block {
                kind: Kind::Dense,
                a,
                rows,
                terms,
                b: b_start,
                b_stride: b.row,
                cols,
                addend,
                c,
                c_rows: &c_rows,
            };
            // SAFETY: the caller's promise.
            unsafe { tiles.multiply(&block, next) };
        }
    }
}

/// Computes a pass: by this algorithm where that is best, and else directly.
///
/// # Safety
/// As for [`direct::run`].
pub(super) unsafe fn run(pass: &Pass<f32>, tiles: &dyn Tiles<f32>) -> Result<()> {
    let channels = [pass.filters.inputs, pass.filters.outputs];
    if tiling(pass.windows()[0], pass.sweeps, channels).is_some() {
        let panels = Panels::new(pass, tiles.lanes(), BLOCK, BLOCK);
        let method = Winograd { panels: &panels, tiles, is_finite: AtomicBool::new(true) };
        // SAFETY: the caller's promise.
        unsafe { panels.run(&method, 2, TILES) }?;
        if method.is_finite.into_inner() {
            return Ok(());
        }
    }
    // SAFETY: the caller's promise.
    unsafe { direct::run(pass, tiles) }
}

struct Winograd<'a> {
    panels: &'a Panels<'a, f32>,
    tiles: &'a dyn Tiles<f32>,
    is_finite: AtomicBool,
}

impl Winograd<'_> {
    /// Where the results of each tile of a patch go. A tile at an odd edge has only its first.
    fn results(&self, [images, rows, cols]: &Patch) -> Vec<Square> {
        let Pass { sweeps, target, .. } = self.panels.pass;
        let step = |axis: usize, tile: usize| {
            if 2 * tile + 1 < sweeps[axis].windows { target.steps[axis + 1] as isize } else { 0 }
        };
        let mut squares = Vec::with_capacity(images.len() * rows.len() * cols.len());
        for (image, row) in
            images.clone().flat_map(|image| rows.clone().map(move |row| (image, row)))
        {
            let line = image * target.steps[0] + 2 * row * target.steps[1];
            squares.extend(
                cols.clone()
                    .map(|col| (line + 2 * col * target.steps[2], [step(0, row), step(1, col)])),
            );
        }
        squares
    }
}

impl Method<f32> for Winograd<'_> {
    fn chunk_len(&self) -> usize {
        Points::len(self.panels.chunk, self.panels.get(0).stride)
    }

    unsafe fn pack(&self, panel: usize, inputs: Range<usize>, to: *mut f32) -> Result<()> {
        let (count, stride) = (inputs.len(), self.panels.get(panel).stride);
        let (mut plain, is_flipped) =
            (Scratch::new::<f32>(count * 9 * stride)?, self.panels.pass.flipped);
        let (first, step) =
            if is_flipped { (8 * stride, -(stride as isize)) } else { (0, stride as isize) };
        let squares = (0..count).map(|input| (input * 9 * stride + first, [3 * step, step]));
        // SAFETY: the copy fills the scratch, and `to` has room for its points.
        unsafe {
            self.panels.copy(panel, inputs, plain.start());
            Points::at(to, count, stride).fill(
                Transform::Filter,
                plain.start::<f32>(),
                squares,
                stride,
            );
        }
        Ok(())
    }

    unsafe fn apply(
        &self,
        patch: &Patch,
        panels: Range<usize>,
        weights: Weights<f32>,
        next: &mut Upcoming,
    ) -> Result<()> {
        let (pass, channels, results) =
            (self.panels.pass, self.panels.channels(&panels), self.results(patch));
        let (windows, _memory) = Points::new(results.len(), spaced::<f32>(channels.len()))?;
        let (rows, terms) = (steps(results.len(), windows.row), steps(self.panels.chunk, 1));
        // SAFETY: all matrices have the rows and the channels that are used, packed ones in whole
        // vectors, and the results stay inside the patch.
        unsafe {
            let band = Band::new(pass.source, pass.sweeps.map(tiled), patch, channels.clone(), 1)?;
            windows.fill_from(Transform::Window, &band, patch, channels.len());
            // The sums reuse its memory, which is in cache.
            drop(band);
            let (sums, _memory) = Points::new(results.len(), self.panels.get(0).stride)?;
            for panel in panels {
                let Panel { group, outputs, channel, stride } = self.panels.get(panel);
                for (chunk, inputs) in self.panels.chunks() {
                    let first = group * pass.filters.inputs + inputs.start - channels.start;
                    let a = Points { start: windows.start.add(first), ..windows };
                    let b = Points::at(weights(panel, chunk)?, inputs.len(), stride);
                    sums.multiply(
                        (self.tiles, next),
                        [a, b],
                        [&rows, &terms[..inputs.len()]],
                        stride,
                        chunk > 0,
                    );
                }
                let (to, bias) = (
                    pass.target.start.add(channel),
                    pass.bias.map(|bias| bias[channel..].as_ptr()),
                );
                if !sums.finish(
                    Transform::Results,
                    to,
                    results.iter().copied(),
                    outputs.len(),
                    bias,
                ) {
                    self.is_finite.store(false, Relaxed);
                }
            }
        }
        Ok(())
    }
}

/// The gradient of the weights: by this algorithm where that is best, and else directly.
pub(super) fn gradient(gradient: &Gradient, tiles: &dyn Tiles<f32>) -> Result<Array> {
    if let Some(windows) = tiling(gradient.input.dims()[0], gradient.sweeps, gradient.sides()) {
        let is_finite = AtomicBool::new(true);
        // SAFETY: a task writes all of its part, and nothing else.
        let sums = unsafe {
            gradient.run(windows, [TILES, BLOCK, BLOCK], &|task| {
                is_finite.fetch_and(sum_task(gradient, task, tiles)?, Relaxed);
                Ok(())
            })
        }?;
        if is_finite.into_inner() {
            return Ok(sums);
        }
    }
    gradient.direct(tiles)
}

/// Says whether the sums are finite.
///
/// # Safety
/// The task is one of that gradient's.
unsafe fn sum_task(gradient: &Gradient, task: Task<f32>, tiles: &dyn Tiles<f32>) -> Result<bool> {
    let (channels, stride) =
        (task.channels.len(), task.filters.len().next_multiple_of(tiles.lanes()));
    let pixels = gradient.sweeps.map(|sweep| tiled(Sweep::pointwise(sweep.windows)));
    let (sums, _memory) = Points::new(channels, stride)?;
    // SAFETY: all matrices have the rows and the channels that are used, those of the gradient in
    // whole vectors, and the results stay inside the task's part.
    unsafe {
        for (nth, (patch, mut next)) in task.patches(gradient, 2).enumerate() {
            let count = patch.iter().map(Range::len).product();
            let ((windows, _first), (grads, _second)) =
                (Points::new(count, channels)?, Points::new(count, stride)?);
            let band = Band::new(
                gradient.input,
                gradient.sweeps.map(tiled),
                &patch,
                task.channels.clone(),
                1,
            )?;
            windows.fill_from(Transform::Window, &band, &patch, channels);
            drop(band);
            let band =
                Band::new(gradient.grad, pixels, &patch, task.filters.clone(), tiles.lanes())?;
            grads.fill_from(Transform::Gradient, &band, &patch, stride);
            sums.multiply(
                (tiles, &mut next),
                [windows, grads],
                [&steps(channels, 1), &steps(count, channels)],
                stride,
                nth > 0,
            );
        }
        let squares = (0..channels).map(|channel| {
            (channel * 9 * task.row, [3 * task.row, task.row].map(usize::cast_signed))
        });
        Ok(sums.finish(Transform::Weights, task.sums, squares, task.filters.len(), None))
    }
}
