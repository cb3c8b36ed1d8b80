//! A convolution and its transpose in one form: passes that slide filters over a source.
//!
//! A convolution is one pass. Its transpose takes one for each remainder of the output's position
//! by the stride, with just the taps that reach there, so that no zero is multiplied.

use super::band::{Patch, Sweep, offsets};
use super::tiles::Addend;
use crate::array::Array;
use crate::ops::window::{Slide, Window};

/// What it costs to store a result, in multiplications.
const STORE_COST: usize = 16;

/// Where the weights of a pass lie: for each group, `outputs` filters of `inputs` channels.
///
/// Filters of one channel each count as one `depthwise` group, so that vectors run across them.
#[derive(Clone, Copy)]
pub(super) struct Filters<T> {
    pub start: *const T,
    pub depthwise: bool,
    pub groups: usize,
    pub outputs: usize,
    pub inputs: usize,
    pub group_stride: usize,
    pub output_stride: usize,
    pub input_stride: usize,
    pub tap_strides: [usize; 2],
}

impl<T> Filters<T> {
    /// Those of a convolution, or of its transpose. Groups that stay `apart` are never depthwise.
    pub fn new(weight: &Array, groups: usize, transposed: bool, apart: bool) -> Self {
        let (dims, strides) = (weight.dims(), weight.layout().strides());
        let mut sides = [(dims[0] / groups, strides[0]), (dims[1], strides[1])];
        let group_stride = sides[0].0 * strides[0];
        let depthwise = !apart && groups > 1 && sides.iter().all(|side| side.0 == 1);
        match depthwise {
            true => sides[0].0 = groups,
            false if transposed => sides.reverse(),
            false => {}
        }
        let [(outputs, output_stride), (inputs, input_stride)] = sides;
        Self {
            start: weight.as_ptr().cast(),
            depthwise,
            groups: if depthwise { 1 } else { groups },
            outputs,
            inputs,
            group_stride,
            output_stride,
            input_stride,
            tap_strides: [strides[2], strides[3]],
        }
    }

    /// The address of the first tap of one channel of a filter.
    pub fn at(&self, group: usize, output: usize, input: usize) -> *const T {
        let offset =
            group * self.group_stride + output * self.output_stride + input * self.input_stride;
        self.start.wrapping_add(offset)
    }
}

/// Where the results of a pass go.
#[derive(Clone, Copy)]
pub(super) struct Target<T> {
    pub start: *mut T,
    /// The distances from one window's results to the next: along images, rows and columns.
    pub steps: [usize; 3],
    /// The same from one channel to the next. It is 1, except for the planar method.
    pub channel_step: usize,
}

impl<T> Target<T> {
    /// The address of the first result of a patch.
    pub fn at(&self, patch: &Patch) -> *mut T {
        self.start.wrapping_add((0..3).map(|dim| patch[dim].start * self.steps[dim]).sum())
    }
}

/// Filters, the windows of `source` that they are applied to, and the place for the results.
pub(super) struct Pass<'a, T> {
    pub source: &'a Array,
    pub sweeps: [Sweep; 2],
    pub filters: Filters<T>,
    /// Whether the filters' last taps meet the windows' first.
    pub flipped: bool,
    pub bias: Option<&'a [T]>,
    pub target: Target<T>,
    /// The array that the target is part of.
    pub result: &'a Array,
}

// SAFETY: they only hold addresses; all that reads or writes through those is `unsafe`.
unsafe impl<T> Sync for Filters<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Target<T> {}

impl<T> Pass<'_, T> {
    /// The number of images, and of windows down and across each.
    pub fn windows(&self) -> [usize; 3] {
        [self.source.dims()[0], self.sweeps[0].windows, self.sweeps[1].windows]
    }

    pub fn taps(&self) -> [usize; 2] {
        self.sweeps.map(|sweep| sweep.taps)
    }

    /// The bias of the filters from one on.
    pub fn bias_from(&self, filter: usize) -> Addend<T> {
        self.bias.map_or(Addend::Nothing, |bias| Addend::Bias(bias[filter..].as_ptr()))
    }

    /// The windows of one pixel in the result, if the pass has all of them.
    pub fn result_sweeps(&self) -> Option<[Sweep; 2]> {
        (self.windows()[1..] == self.result.dims()[2..])
            .then(|| self.sweeps.map(|sweep| Sweep::pointwise(sweep.windows)))
    }

    /// The terms of each sum.
    pub fn depth(&self) -> usize {
        self.filters.inputs * self.sweeps[0].taps * self.sweeps[1].taps
    }

    /// The multiplications, counting what it costs to store a result.
    pub fn work(&self) -> usize {
        let results =
            self.windows().iter().product::<usize>() * self.filters.groups * self.filters.outputs;
        results.saturating_mul(self.depth() + STORE_COST)
    }

    /// For each weight of a filter of so many `channels`, `step` apart: the offset in a window of
    /// what it multiplies.
    pub fn terms(&self, (channels, step): (usize, usize), tap_steps: [usize; 2]) -> Vec<usize> {
        let [down, across] = self.taps();
        let mut terms = offsets([channels, down, across], [step, tap_steps[0], tap_steps[1]]);
        if self.flipped {
            terms.chunks_mut((down * across).max(1)).for_each(<[usize]>::reverse);
        }
        terms
    }
}

/// One axis of a pass: its windows, and which taps of the weights and which results it has.
#[derive(Clone, Copy)]
pub(super) struct Phase {
    pub sweep: Sweep,
    pub first_tap: usize,
    pub tap_step: usize,
    pub first_result: usize,
    pub result_step: usize,
}

impl Phase {
    /// The only phase of a convolution.
    pub fn forward(slide: &Slide) -> Self {
        let Window { taps, stride, dilation, .. } = slide.window;
        let sweep = Sweep { windows: slide.output, taps, origin: slide.start(0), stride, dilation };
        Self { sweep, first_tap: 0, tap_step: 1, first_result: 0, result_step: 1 }
    }

    /// The phases of a transposed convolution, whose filters are flipped.
    pub fn transposed(slide: &Slide) -> impl Iterator<Item = Self> {
        let Window { taps, stride, padding, dilation } = slide.window;
        let (input, common) = (slide.input, greatest_common_divisor(stride, dilation));
        (0..stride.min(input)).map(move |first_result| {
            // Tap `t` of window `w` reaches the first result if `w * stride` is this.
            let distance = |t: usize| (first_result + padding) as i64 - t as i64 * dilation as i64;
            let tap_step = stride / common;
            let first = (0..taps.min(tap_step)).find(|&t| distance(t) % stride as i64 == 0);
            let taps = first.map_or(0, |first| (taps - first).div_ceil(tap_step));
            let last = first.map(|first| first + (taps - 1) * tap_step);
            let sweep = Sweep {
                windows: (input - first_result).div_ceil(stride),
                taps,
                origin: last.map_or(0, |last| distance(last) / stride as i64),
                stride: 1,
                dilation: dilation / common,
            };
            Self {
                sweep,
                first_tap: first.unwrap_or(0),
                tap_step,
                first_result,
                result_step: stride,
            }
        })
    }
}

fn greatest_common_divisor(a: usize, b: usize) -> usize {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}
