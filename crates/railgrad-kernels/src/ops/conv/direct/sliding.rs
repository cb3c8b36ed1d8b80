//! The direct convolution of one channel by a square filter, which slides down a strip with its
//! weights in registers.

use super::{Planes, Strip};
use crate::number::Float;
use crate::ops::conv::geometry::Axes;
use crate::simd::access::{load, prefetch, store};
use crate::simd::{Isa, Vector, lanewise};

impl<T: Float> Planes<'_, T> {
    /// Computes a strip with a square filter of one input. Each row of the source is read once: it
    /// starts one sum, adds to those before, and ends the oldest.
    ///
    /// # Safety
    /// As for [`Planes::tile`]. One layer of the filter meets the source. It is `TAPS` by `TAPS`, and
    /// its taps down share rows.
    #[inline(never)] // Among the other loops, this one would not keep its weights in registers.
    pub(super) unsafe fn slide<I: Isa, const TAPS: usize>(&self, isa: I, strip: Strip<T>) {
        let vectors = self.vectors(T::Vector::<I>::LANES);
        // SAFETY: the caller's promise.
        isa.run(
            #[inline(always)]
            move || unsafe { self.slide_down::<I, TAPS>(isa, strip, vectors, false) },
        );
    }

    /// The same for layers of 3 by 3, each of which adds to what those before have written.
    ///
    /// # Safety
    /// As for [`Planes::slide`], but any number of undilated layers above 0 may meet the source.
    #[inline(never)]
    pub(super) unsafe fn slide_layers<I: Isa>(&self, isa: I, strip: Strip<T>) {
        let lanes = T::Vector::<I>::LANES;
        let whole = self.sweeps.across.windows / lanes;
        isa.run(
            #[inline(always)]
            move || {
                // A last vector that overlaps starts over once the others have all their layers.
                for (skipped, taken) in [(0, whole), (whole, 1)] {
                    let mut layer = strip;
                    for nth in 0..strip.layers {
                        let vectors = self.vectors(lanes).skip(skipped).take(taken);
                        // SAFETY: the caller's promise, and the first layer has written the vectors.
                        unsafe { self.slide_down::<I, 3>(isa, layer, vectors, nth > 0) };
                        layer.planes = layer.planes.wrapping_add(self.layer_stride);
                        layer.weights = layer.weights.wrapping_add(self.weights.tap_strides.deep);
                    }
                }
            },
        );
    }

    /// # Safety
    /// As for [`Planes::slide`], with some of [`Planes::vectors`]. If it `adds` to those, they have
    /// been written.
    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "plain ranges unroll, and compile soonest")]
    unsafe fn slide_down<I: Isa, const TAPS: usize>(
        &self,
        isa: I,
        strip: Strip<T>,
        vectors: impl Iterator<Item = (usize, Option<usize>)>,
        adds: bool,
    ) {
        let Self { sizes, row_stride, .. } = *self;
        let Axes { down, across, .. } = self.weights.tap_strides;
        let lanes = T::Vector::<I>::LANES;
        let bias = T::Vector::<I>::splat(isa, if adds { T::ZERO } else { strip.bias });
        let step = self.sweeps.down.stride;
        let from_step = step.wrapping_mul(row_stride);
        let to_step = self.target.strides.rows;
        let mut factors = [[bias; TAPS]; TAPS];
        for y in 0..TAPS {
            for x in 0..TAPS {
                let offset = y.wrapping_mul(down).wrapping_add(x.wrapping_mul(across));
                // SAFETY: the filter has this tap.
                factors[y][x] = Vector::splat(isa, unsafe { *strip.weights.wrapping_add(offset) });
            }
        }
        for (col, len) in vectors {
            let first = self.column(strip.planes, col, 0, lanes);
            let columns: [_; TAPS] = lanewise(
                first,
                #[inline(always)]
                |x| self.column(strip.planes, col, x, lanes),
            );
            let mut row = strip.first_row;
            let mut sums = [bias; TAPS];
            let mut offset = (row as usize).wrapping_mul(row_stride);
            let mut to = strip.target.wrapping_add(col);
            for i in 0..strip.rows + TAPS - 1 {
                if (row as u64) < sizes.down as u64 {
                    for x in 0..TAPS {
                        // SAFETY: the source has this row.
                        let pixels = unsafe { columns[x].load(isa, offset) };
                        for y in 0..TAPS {
                            sums[y] = pixels.mul_add(factors[y][x], sums[y]);
                        }
                    }
                }
                if i >= TAPS - 1 {
                    let next_strip = offset.wrapping_add(strip.rows.wrapping_mul(from_step));
                    prefetch::<1>(first.start.wrapping_add(next_strip).cast());
                    prefetch::<1>(to.wrapping_add(strip.rows * to_step).cast());
                    // SAFETY: these columns of this row are inside the target.
                    unsafe {
                        let sum = sums[TAPS - 1];
                        let sum = if adds { sum + load::<I, T, T>(isa, to, len) } else { sum };
                        store::<I, T>(sum, to, len);
                    }
                    to = to.wrapping_add(to_step);
                }
                sums = lanewise(bias, |y| if y == 0 { bias } else { sums[y - 1] });
                row += step as i64;
                offset = offset.wrapping_add(from_step);
            }
        }
    }
}
