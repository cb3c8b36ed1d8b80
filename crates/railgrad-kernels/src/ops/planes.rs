//! Images as rows of pixels, for the ops that treat all channels alike.

use super::copy;
use crate::array::Array;
use crate::element::Element;
use crate::error::Result;
use crate::layout::Layout;
use crate::strided::GRAIN;

/// The channels that a loop takes at a time: a vector or a few.
pub(super) const LANES: usize = 16;

/// Two orders in memory of `[batch, channels, rows, columns]`, outermost first.
pub(super) const CHANNELS_LAST: [usize; 4] = [0, 2, 3, 1];
pub(super) const ROW_MAJOR: [usize; 4] = [0, 1, 2, 3];

/// Whether there are several channels, and those of a pixel are contiguous.
pub(super) fn is_channels_last(images: &Array) -> bool {
    images.dims()[1] > 1 && images.layout().strides()[1] == 1
}

/// How images are cut into dense planes. One plane is a whole channels-last image if they lie so or
/// have enough channels to repay the turn, and else one channel of an image.
#[derive(Clone, Copy)]
pub(super) struct Planes {
    /// The elements of a pixel.
    pub depth: usize,
    order: [usize; 4],
}

impl Planes {
    /// The cut that suits how `images` lie.
    pub fn of(images: &Array) -> Self {
        match images.dims()[1] {
            depth if depth >= LANES || is_channels_last(images) => {
                Self { depth, order: CHANNELS_LAST }
            }
            _ => Self { depth: 1, order: ROW_MAJOR },
        }
    }

    /// The cut that needs no turn.
    pub fn in_place(images: &Array) -> Self {
        if is_channels_last(images) {
            Self::of(images)
        } else {
            Self { depth: 1, order: ROW_MAJOR }
        }
    }

    /// `images` as `T`s, plane after plane, in an array that is contiguous.
    pub fn arrange<T: Element>(self, images: &Array) -> Result<Array> {
        let ordered = images.with_layout(images.layout().permute(&self.order));
        match ordered.as_slice::<T>() {
            Some(_) => Ok(ordered),
            None => copy::contiguous(&ordered, T::DTYPE),
        }
    }

    /// The layout of as many planes as `images` has, of another size.
    pub fn resized(self, images: &Array, [rows, cols]: [usize; 2]) -> Result<Layout> {
        Layout::dense(&[images.dims()[0], images.dims()[1], rows, cols], self.order.into_iter())
    }
}

/// The elements in a task of whole rows of `len`, each of which takes `work` steps.
pub(super) fn rows_in_task(len: usize, work: usize) -> usize {
    len * (2 * GRAIN / work.max(len).max(1)).max(1)
}

/// Calls `$body` with `$channel` at the start of each group of `$N` channels of a pixel.
macro_rules! for_lanes {
    ($depth:expr, |$channel:ident, $N:ident| $body:expr) => {{
        let depth = $depth;
        let mut $channel = 0;
        $crate::ops::planes::for_lanes!(@while depth, $channel, $N = $crate::ops::planes::LANES, $body);
        $crate::ops::planes::for_lanes!(@while depth, $channel, $N = 1, $body);
    }};
    (@while $depth:ident, $channel:ident, $N:ident = $lanes:expr, $body:expr) => {
        while $depth - $channel >= $lanes {
            const $N: usize = $lanes;
            $body;
            $channel += $N;
        }
    };
}

pub(super) use for_lanes;

/// The `N` elements from `at` on.
#[inline(always)]
pub(super) fn lanes<T: Copy, const N: usize>(values: &[T], at: usize) -> [T; N] {
    values[at..at + N].try_into().expect("N elements")
}

/// The elements whose sums a loop keeps in registers: enough to hide the latency of an addition,
/// and one vector for what is left over.
pub(super) const LONG_RUN: usize = 32;
pub(super) const SHORT_RUN: usize = 8;

/// Calls `$body` with `$at` at the start of runs of `$N` that cover `0..$len`. The last may overlap
/// the one before, so `$body` must store its results and not add them.
macro_rules! for_runs {
    ($len:expr, |$at:ident, $N:ident| $body:expr) => {{
        use $crate::ops::planes::{LONG_RUN, SHORT_RUN};
        let len = $len;
        let mut $at = 0;
        $crate::ops::planes::for_lanes!(@while len, $at, $N = LONG_RUN, $body);
        while $at < len && len >= SHORT_RUN {
            const $N: usize = SHORT_RUN;
            $at = $at.min(len - $N);
            $body;
            $at += $N;
        }
        $crate::ops::planes::for_lanes!(@while len, $at, $N = 1, $body);
    }};
}

pub(super) use for_runs;
