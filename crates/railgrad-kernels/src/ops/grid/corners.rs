//! From the coordinates of a block of points to the pixels that each blends, and their weights.

#![expect(clippy::needless_range_loop, reason = "plain ranges unroll and vectorise")]

use super::axis::Axis;
use super::{Mode, Sampler};
use crate::layout::Layout;
use crate::number::Float;
use crate::ops::planes::{SHORT_RUN, lanes};
use crate::simd::{lanewise, opaque};
use crate::vectorize;

/// The points in a block. More spread the cost of each loop's start, and fewer keep it in L1.
pub(super) const BLOCK: usize = 128;

/// One of the pixels that each point of a block blends.
#[derive(Clone)]
#[repr(C, align(64))]
pub(super) struct Corner<T> {
    pub weights: [T; BLOCK],
    /// From the start of the plane. It is some pixel's even if the corner is padding.
    offsets: [u32; BLOCK],
    /// All ones unless the corner is padding. It is as wide as an offset, so that no lanes move.
    masks: [i32; BLOCK],
    /// No offset is above this.
    last: u32,
}

/// Some channels of one sample.
#[derive(Clone, Copy)]
pub(super) struct Planes<'a, T> {
    /// From the first pixel of the first on.
    pub memory: &'a [T],
    pub stride: usize,
    pub count: usize,
}

impl<T: Float> Corner<T> {
    fn new(last: usize) -> Self {
        let last = last.try_into().expect("the input is arranged so that offsets fit");
        Self { weights: [T::ZERO; _], offsets: [0; _], masks: [0; _], last }
    }

    /// Where the pixel of a point is, unless it is padding.
    #[inline(always)]
    pub fn offset(&self, point: usize) -> Option<usize> {
        (self.masks[point] < 0).then_some(self.offsets[point] as usize)
    }

    /// Calls `visit` with the first of a run of points, a plane, and the run's pixels in that plane,
    /// until `len` points are covered. The planes are the inner loop, so the offsets stay in
    /// registers; that is quicker than a gather instruction for each.
    #[inline(always)]
    pub fn gather(
        &self,
        Planes { memory, stride, count }: Planes<T>,
        len: usize,
        mut visit: impl FnMut(usize, usize, [T; SHORT_RUN]),
    ) {
        let last_plane = count.saturating_sub(1).saturating_mul(stride);
        assert!(last_plane.saturating_add(self.last as usize) < memory.len());
        for run in 0..len.min(BLOCK).div_ceil(SHORT_RUN) {
            let at = run * SHORT_RUN;
            let offsets = lanes::<u32, SHORT_RUN>(&self.offsets, at);
            let masks = lanes::<i32, SHORT_RUN>(&self.masks, at);
            for plane in 0..count {
                let start = memory.as_ptr().wrapping_add(opaque(plane * stride));
                let pixels = lanewise(
                    T::ZERO,
                    #[inline(always)]
                    |lane| {
                        // SAFETY: no offset is above `last`, which even the last plane holds.
                        let pixel = unsafe { *start.add(offsets[lane] as usize) };
                        T::from_word(pixel.to_word() & T::word(masks[lane] as u64))
                    },
                );
                visit(at, plane, pixels);
            }
        }
    }
}

/// Calls a function with the taps along an axis and the number of axes as constants, so that its
/// loop over the points holds all corners in registers.
macro_rules! unrolled {
    ($function:ident($block:expr $(, $argument:expr)?)) => {
        match ($block.sampler.mode, $block.axes.len()) {
            (Mode::Nearest, 2) => $function::<T, 1, 2>($block $(, $argument)?),
            (Mode::Nearest, _) => $function::<T, 1, 3>($block $(, $argument)?),
            (Mode::Linear, 2) => $function::<T, 2, 2>($block $(, $argument)?),
            (Mode::Linear, _) => $function::<T, 2, 3>($block $(, $argument)?),
            (Mode::Cubic, _) => $function::<T, 4, 2>($block $(, $argument)?),
        }
    };
}

/// The corners of up to [`BLOCK`] points.
pub(super) struct Block<T> {
    sampler: Sampler,
    /// In the order of the coordinates: x first.
    axes: Vec<Axis<T>>,
    /// With x changing fastest.
    corners: Vec<Corner<T>>,
    len: usize,
}

impl<T: Float> Block<T> {
    /// A block without points, in an input that lies as `layout` says.
    pub fn new(sampler: Sampler, layout: &Layout) -> Self {
        let axis = |(len, stride)| Axis::new(len, stride, sampler.align_corners);
        let axes = Vec::from_iter(layout.axes().skip(2).rev().map(axis));
        assert!(axes.len() == 2 || (axes.len() == 3 && sampler.mode != Mode::Cubic));
        let corners = vec![Corner::new(last_offset(layout)); sampler.corners(axes.len())];
        Self { sampler, axes, corners, len: 0 }
    }

    pub fn corners(&self) -> &[Corner<T>] {
        &self.corners
    }

    /// Finds where the corners of the points at `coordinates` are.
    #[inline(never)]
    pub fn locate(&mut self, coordinates: &[T]) {
        self.len = coordinates.len() / self.axes.len();
        vectorize!({
            match self.axes.len() {
                2 => deinterleave::<T, 2>(coordinates, &mut self.axes),
                _ => deinterleave::<T, 3>(coordinates, &mut self.axes),
            }
            for axis in &mut self.axes {
                axis.pad(self.sampler, self.len);
            }
            unrolled!(find_offsets(self))
        })
    }

    /// Finds the weights of the corners, differentiated by each coordinate as often as `orders` say.
    #[inline(never)]
    pub fn weigh(&mut self, orders: [usize; 3]) {
        vectorize!(unrolled!(find_weights(self, orders)))
    }
}

/// The offset of the last pixel of a plane.
pub(super) fn last_offset(layout: &Layout) -> usize {
    layout.axes().skip(2).map(|(len, stride)| (len - 1) * stride).sum()
}

/// Hands each axis its coordinate of each point, as a position.
#[inline(always)]
fn deinterleave<T: Float, const AXES: usize>(coordinates: &[T], axes: &mut [Axis<T>]) {
    let points = coordinates.as_chunks::<AXES>().0;
    let axes = &mut axes[..AXES];
    let extents: [_; AXES] = lanewise(axes[0].extent, |axis| axes[axis].extent);
    for point in 0..points.len().min(BLOCK) {
        let coordinates = points[point];
        for axis in 0..AXES {
            axes[axis].positions[point] = extents[axis].position(coordinates[axis]);
        }
    }
}

/// The tap along `axis` of a corner.
#[inline(always)]
fn tap_of<const TAPS: usize>(corner: usize, axis: usize) -> usize {
    (corner >> (axis * const { TAPS.ilog2() as usize })) & (TAPS - 1)
}

#[inline(always)]
fn find_offsets<T: Float, const TAPS: usize, const AXES: usize>(block: &mut Block<T>) {
    let axes = &block.axes[..AXES];
    let corners = &mut block.corners[..const { TAPS.pow(AXES as u32) }];
    let extents: [_; AXES] = lanewise(axes[0].extent, |axis| axes[axis].extent);
    for point in 0..block.len.min(BLOCK) {
        let mut offsets = [[0; TAPS]; AXES];
        let mut masks = [[0; TAPS]; AXES];
        for axis in 0..AXES {
            for tap in 0..TAPS {
                let pixel = axes[axis].pixel::<TAPS>(point, tap);
                (offsets[axis][tap], masks[axis][tap]) = extents[axis].offset(pixel);
            }
        }
        for nth in 0..corners.len() {
            let mut offset = 0;
            let mut mask = -1;
            for axis in 0..AXES {
                offset += offsets[axis][tap_of::<TAPS>(nth, axis)];
                mask &= masks[axis][tap_of::<TAPS>(nth, axis)];
            }
            corners[nth].offsets[point] = offset;
            corners[nth].masks[point] = mask;
        }
    }
}

#[inline(always)]
fn find_weights<T: Float, const TAPS: usize, const AXES: usize>(
    block: &mut Block<T>,
    orders: [usize; 3],
) {
    let axes = &block.axes[..AXES];
    let corners = &mut block.corners[..const { TAPS.pow(AXES as u32) }];
    let plain = block.sampler.mode.pieces();
    let pieces: [[_; TAPS]; AXES] = lanewise([plain[0]; TAPS], |axis| {
        lanewise(plain[0], |tap| (0..orders[axis]).fold(plain[tap], |piece, _| piece.derivative()))
    });
    let chain: [_; AXES] = lanewise(plain[0], |axis| axes[axis].extent.chain_factor(orders[axis]));
    for point in 0..block.len.min(BLOCK) {
        let mut weights = [[T::ZERO; TAPS]; AXES];
        for axis in 0..AXES {
            let position = axes[axis].positions[point];
            let factor = chain[axis].truncated_at::<T, 3>(axes[axis].signs[point]);
            for tap in 0..TAPS {
                let piece = pieces[axis][tap];
                weights[axis][tap] =
                    factor * piece.truncated_at::<T, TAPS>(position - position.floor());
            }
        }
        for nth in 0..corners.len() {
            let mut weight = T::ONE;
            for axis in 0..AXES {
                weight *= weights[axis][tap_of::<TAPS>(nth, axis)];
            }
            corners[nth].weights[point] = weight;
        }
    }
}
