//! Convolution with vectors along the rows of pixels, for groups with too few filters to fill one.

use super::Convolution;
use super::band::{Band, Patches, offsets, steps};
use super::panels::MIN_TASK;
use super::pass::Pass;
use super::tiles::{Block, Kind, TILE_ROWS, Tiles};
use super::upcoming::{Upcoming, region};
use crate::array::Array;
use crate::error::Result;
use crate::gemm::tasks::{part, try_for_each};
use crate::number::Number;
use crate::ops::planes::is_channels_last;

/// How many times a product costs more here, where each needs a load of its own, mostly unaligned.
const SLOWDOWN: usize = 8;

/// Vectors across filters must be at least this many times too wide.
const MIN_WASTE: usize = 4;

/// The elements that a band should hold, so that it stays in the first-level cache.
const BAND_ELEMENTS: usize = 1 << 12;

/// The fewest pixels in a patch. Fewer would read their edges too often.
const MIN_PIXELS: usize = 1024;

/// Whether this is the best method to get a result of the shape `to`, with vectors of `lanes`.
pub(super) fn suits(
    convolution: &Convolution,
    source: &Array,
    to: [usize; 4],
    lanes: usize,
) -> bool {
    let [_, filters, rows, cols] = to;
    // Channels-last images are worth taking apart only if all their filters together are few.
    let together = if is_channels_last(source) { filters } else { filters / convolution.groups };
    let fills_tiles = rows >= TILE_ROWS && 4 * cols > 3 * lanes;
    convolution.slides[1].window.stride == 1 && together * MIN_WASTE <= lanes && fills_tiles
}

/// Computes a pass.
///
/// # Safety
/// Nothing else uses its target. Neighbours along a row are contiguous there, and have a stride of 1
/// in the source.
pub(super) unsafe fn run<T: Number>(pass: &Pass<T>, tiles: &dyn Tiles<T>) -> Result<()> {
    let (filters, [images, rows, cols]) = (&pass.filters, pass.windows());
    let ([down, across], depth) = (pass.taps(), pass.depth());
    let taps = offsets(
        [filters.inputs, down, across],
        [filters.input_stride, filters.tap_strides[0], filters.tap_strides[1]],
    );
    // Groups take the place of images in a patch, and their channels that of images in a band.
    let patches = Patches::new(
        [filters.groups, rows, cols],
        MIN_PIXELS.max(BAND_ELEMENTS / filters.inputs.max(1)),
    );
    let count = images * patches.len();
    let work = pass.work().saturating_mul(SLOWDOWN);
    let tasks = (work / MIN_TASK).clamp(1, count);
    let planes = |images: &Array, image: usize| {
        images.with_layout(images.layout().narrow(0, image, 1).transpose(0, 1))
    };
    let channels = |nth: usize, each: usize| {
        let [groups, rows, cols] = patches.get(nth % patches.len());
        [groups.start * each..groups.end * each, rows, cols]
    };
    let sides = [
        (pass.source, Some(pass.sweeps), filters.inputs),
        (pass.result, pass.result_sweeps(), filters.outputs),
    ];
    try_for_each(tasks, |task| {
        let mut weights = Vec::with_capacity(depth);
        for nth in part(count, 1, tasks, task) {
            let (image, [groups, rows, cols]) =
                (nth / patches.len(), patches.get(nth % patches.len()));
            let band = Band::<T>::copied(
                &planes(pass.source, image),
                pass.sweeps,
                &channels(nth, filters.inputs),
                0..1,
                tiles.lanes(),
            )?;
            let regions = sides.map(|(array, sweeps, each)| {
                let image = Some((nth + 1) / patches.len()).filter(|&image| image < images)?;
                region(&planes(array, image), sweeps?, &channels(nth + 1, each))
            });
            let mut next = Upcoming::new(regions, work / count);
            let [plane, row, _] = band.window_steps;
            let terms = pass.terms((filters.inputs, plane), band.tap_steps);
            let [a_rows, c_rows] = [row, pass.target.steps[1]].map(|step| steps(rows.len(), step));
            let (width, corner) = (cols.len(), pass.target.at(&[image..image + 1, rows, cols]));
            for channel in groups.start * filters.outputs..groups.end * filters.outputs {
                let group = channel / filters.outputs;
                let filter = filters.at(group, channel % filters.outputs, 0);
                weights.clear();
                // SAFETY: those are the weights of this filter.
                weights.extend(taps.iter().map(|&tap| unsafe { *filter.add(tap) }));
                let block = Block {
                    kind: Kind::Planar,
                    a: band.start.wrapping_add((group - groups.start) * filters.inputs * plane),
                    rows: &a_rows,
                    terms: &terms,
                    b: weights.as_ptr(),
                    b_stride: 1,
                    cols: width,
                    addend: pass.bias_from(channel),
                    c: corner.wrapping_add(channel * pass.target.channel_step),
                    c_rows: &c_rows,
                };
                // SAFETY: the tables stay inside the band, and inside this task's part of the target.
                unsafe { tiles.multiply(&block, &mut next) };
            }
        }
        Ok(())
    })
}
