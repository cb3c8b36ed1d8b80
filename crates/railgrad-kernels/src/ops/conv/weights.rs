//! The gradient of the weights as an implicit matrix product: taps by pixels, times pixels by filters.

use super::band::{Band, Patches, Sweep};
use super::direct::MIN_TASK;
use super::tiles::{Addend, Block, TILE_ROWS, Tiles};
use crate::array::Array;
use crate::error::Result;
use crate::gemm::tasks::{part, try_for_each};
use crate::layout::Layout;
use crate::number::Float;
use crate::ops::reduce::{Reduction, reduce};
use crate::threads::num_threads;

/// The most pixels that are summed in one go. Their gradients stay in the second-level cache.
const PIXELS: usize = 256;

/// The most segments of the sum over the pixels. Threads can share them, and they bound the drift.
const MAX_SEGMENTS: usize = 32;

/// The most elements that the sums of all segments may take together, unless there is only one.
const MAX_SEGMENT_SUMS: usize = 1 << 18;

/// The most rows of the result in a task, which stay in cache from one patch to the next.
const TASK_ROWS: usize = 1152;

/// Into how many segments to cut a sum of `work` multiplications with `len` results, over so many
/// `patches`. It depends on the sizes alone.
pub(super) fn segments(patches: usize, len: usize, work: usize) -> usize {
    let most = patches.min(MAX_SEGMENTS).min(MAX_SEGMENT_SUMS / len).min(work / MIN_TASK);
    1 << most.max(1).ilog2()
}

/// The sum of `sums` over its first dim.
pub(super) fn total(sums: Array) -> Result<Array> {
    match sums.dims()[0] {
        1 => Ok(sums.with_layout(sums.layout().select(0, 0))),
        _ => reduce(Reduction::Sum, &sums, &[0], sums.dtype()),
    }
}

/// The gradient as `[channels of a group, rows, columns, filters]`. `input` and `grad` hold `T`s,
/// are not empty, and fit each other, the sweeps and the groups.
pub(super) fn gradient<T: Float>(
    input: &Array,
    grad: &Array,
    sweeps: [Sweep; 2],
    groups: usize,
    tiles: &dyn Tiles<T>,
) -> Result<Array> {
    let (inputs, filters) = (input.dims()[1] / groups, grad.dims()[1]);
    let depthwise = groups > 1 && inputs == 1 && filters == groups;
    let (groups, width) = if depthwise { (1, filters) } else { (groups, tiles.width()) };
    let (outputs, window) = (filters / groups, sweeps.map(|sweep| sweep.taps));
    let (taps, per_group) = (window[0] * window[1], outputs.div_ceil(width));
    let windows = [input.dims()[0], sweeps[0].windows, sweeps[1].windows];
    let patches = Patches::new(windows, PIXELS);
    let (len, work) = (inputs * taps * filters, grad.numel().saturating_mul(inputs * taps));
    let segments = segments(patches.len(), len, work);
    let tasks = num_threads().min(work / MIN_TASK).div_ceil(segments * groups * per_group);
    let chunks = (inputs * taps).div_ceil(TASK_ROWS).max(tasks).min(inputs.div_ceil(TILE_ROWS));

    let layout = Layout::contiguous(&[segments, inputs, window[0], window[1], filters])?;
    // SAFETY: the first patch of each task writes that task's part, and the parts cover the array.
    let sums = unsafe { Array::uninit(T::DTYPE, layout) }?;
    try_for_each(segments * groups * per_group * chunks, |task| {
        let (chunk, panel) = (task % chunks, task / chunks % (groups * per_group));
        let (segment, group) = (task / chunks / (groups * per_group), panel / per_group);
        let own = part(inputs, TILE_ROWS, chunks, chunk);
        let first = group * outputs + panel % per_group * width;
        let cols = first..((group + 1) * outputs).min(first + width);
        let (channels, lanes) = match depthwise {
            true => (0..filters, tiles.lanes()),
            false => (group * inputs + own.start..group * inputs + own.end, 1),
        };
        let c_rows: Vec<usize> =
            (own.start * taps..own.end * taps).map(|row| row * filters).collect();
        for (nth, patch) in part(patches.len(), 1, segments, segment).enumerate() {
            let patch = patches.get(patch);
            let band = Band::<T>::new(input, sweeps, &patch, channels.clone(), lanes)?;
            let b = Band::<T>::evenly_spaced(grad, &patch, cols.clone(), tiles.lanes())?;
            let block = Block {
                a: band.start,
                rows: &band.taps(own.len(), window),
                terms: &band.windows(&patch),
                depthwise,
                b: b.start,
                b_stride: b.window_steps[2],
                cols: cols.len(),
                addend: if nth == 0 { Addend::Nothing } else { Addend::Earlier },
                c: sums.first().cast::<T>().wrapping_add(segment * len + first),
                c_rows: &c_rows,
            };
            // SAFETY: the tables stay inside the band and this task's part of the sums.
            unsafe { tiles.multiply(&block) };
        }
        Ok(())
    })?;
    total(sums)
}
