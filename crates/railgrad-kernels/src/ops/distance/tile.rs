//! The micro-kernel: the distances from a few points to those of a panel, summed in registers.

use super::Metric;
use crate::math::{exp, ln};
use crate::number::Float;
use crate::simd::lanewise;
use crate::threads::ranges::spans;
use crate::vectorize;
use std::hint::black_box;

/// The points that meet a panel at once. Their sums take half of AVX2's registers.
pub(super) const ROWS: usize = 4;

/// The coordinates that are summed before their sum joins the total. Fewer drift less, and more
/// spread the cost of that step.
const SUMMED: usize = 256;

/// A value for each pair of a tile.
pub(super) type Grid<T, const L: usize> = [[T; L]; ROWS];

#[derive(Clone, Copy)]
pub(super) struct Tile<'a, T, const L: usize> {
    pub points: [&'a [T]; ROWS],
    pub panel: &'a [[T; L]],
}

impl<T: Float, const L: usize> Tile<'_, T, L> {
    #[inline]
    pub fn distances(self, metric: Metric, out: &mut Grid<T, L>) {
        match metric {
            Metric::Hamming => self.hamming(out),
            Metric::Manhattan => self.manhattan(out),
            Metric::Euclidean => self.euclidean(out),
            Metric::Chebyshev => self.chebyshev(out),
            Metric::Minkowski(p) => self.minkowski(p, out),
        }
    }

    /// Folds the differences of each pair. `step` gets the fold so far, a difference, and the pair's
    /// row and lane. `merge` joins two folds.
    #[inline(always)]
    fn fold(
        self,
        totals: &mut Grid<T, L>,
        step: impl Fn(T, T, usize, usize) -> T,
        merge: impl Fn(T, T) -> T,
    ) {
        *totals = [[T::ZERO; L]; ROWS];
        for span in spans(self.panel.len(), SUMMED) {
            let panel = &self.panel[span.clone()];
            let points: [&[T]; ROWS] =
                lanewise(&[][..], |row| &self.points[row][span.start..][..panel.len()]);
            let mut folds = [[T::ZERO; L]; ROWS];
            for at in 0..panel.len() {
                let others = panel[at];
                unrolled::<ROWS>(
                    #[inline(always)]
                    |row| {
                        let own = points[row][at];
                        for lane in 0..L {
                            folds[row][lane] =
                                step(folds[row][lane], own - others[lane], row, lane);
                        }
                    },
                );
            }
            // Whole vectors in memory are what leads the compiler to keep them as vectors above.
            let folds = black_box(folds);
            for (total, &fold) in totals.as_flattened_mut().iter_mut().zip(folds.as_flattened()) {
                *total = merge(*total, fold);
            }
        }
    }

    fn hamming(self, out: &mut Grid<T, L>) {
        // A NaN stays.
        let counted = |size: T| T::ZERO.if_below(size, T::ONE, size);
        vectorize!(self.fold(out, |count, x, _, _| count + counted(x.abs()), T::plus));
    }

    fn manhattan(self, out: &mut Grid<T, L>) {
        vectorize!(self.fold(out, |sum, x, _, _| sum + x.abs(), T::plus));
    }

    fn chebyshev(self, out: &mut Grid<T, L>) {
        vectorize!(self.fold(out, |largest, x, _, _| largest.maximum(x.abs()), T::maximum));
    }

    fn euclidean(self, out: &mut Grid<T, L>) {
        self.sum_squares(out, |x, _, _| x);
        let values = out.as_flattened_mut();
        let are_moderate = vectorize!({
            let is_moderate = |&sum: &T| (sum >= T::ONE / lift()) & (sum < T::HIGHEST);
            let are_moderate = values.iter().fold(true, |all, sum| all & is_moderate(sum));
            if are_moderate {
                values.iter_mut().for_each(|sum| *sum = sum.sqrt());
            }
            are_moderate
        });
        if !are_moderate {
            self.rescaled_euclidean(out);
        }
    }

    fn sum_squares(self, out: &mut Grid<T, L>, scaled: impl Fn(T, usize, usize) -> T) {
        vectorize!(isa => self.fold(
            out,
            #[inline(always)]
            |sum, x, row, lane| {
                let x = scaled(x, row, lane);
                x.fma(isa, x, sum)
            },
            T::plus,
        ));
    }

    /// Replaces sums of squares, some of which may have overflowed or underflowed, with distances.
    /// The scales are powers of two, so the other pairs keep their bits.
    #[inline(never)]
    fn rescaled_euclidean(self, out: &mut Grid<T, L>) {
        let mut scales = *out;
        for sum in scales.as_flattened_mut() {
            let unless_tiny = sum.if_below(T::HIGHEST, T::ONE, T::ONE / lift());
            *sum = sum.if_below(T::ONE / lift(), lift(), unless_tiny);
        }
        let scales = &scales;
        self.sum_squares(out, move |x, row, lane| x * scales[row][lane]);
        for (sum, &scale) in out.as_flattened_mut().iter_mut().zip(scales.as_flattened()) {
            *sum = sum.sqrt() / scale;
        }
    }

    /// The differences are divided by the largest of their pair, so that no power overflows.
    fn minkowski(self, p: f64, out: &mut Grid<T, L>) {
        self.chebyshev(out);
        let largest = *out;
        let largest = largest.as_flattened();
        let sums = out.as_flattened_mut();
        let power = T::of(p);
        vectorize!(isa => {
            sums.fill(T::ZERO);
            for span in spans(self.panel.len(), SUMMED) {
                let mut parts = [[T::ZERO; L]; ROWS];
                for at in span {
                    let sizes: Grid<T, L> = lanewise([T::ZERO; L], |row| {
                        lanewise(T::ZERO, |lane| (self.points[row][at] - self.panel[at][lane]).abs())
                    });
                    let pairs = sizes.as_flattened().iter().zip(largest);
                    for (part, (&size, &largest)) in parts.as_flattened_mut().iter_mut().zip(pairs) {
                        *part += exp(isa, power * ln(isa, size / largest));
                    }
                }
                sums.iter_mut().zip(parts.as_flattened()).for_each(|(sum, &part)| *sum += part);
            }
            for (sum, &largest) in sums.iter_mut().zip(largest) {
                let distance = largest * exp(isa, ln(isa, *sum) / power);
                *sum = if (T::ZERO < largest) & (largest < T::HIGHEST) { distance } else { largest };
            }
        });
    }
}

/// Runs `body` for each number below `N`, without a loop. The compiler would keep one with so long a
/// body, and then leave the sums in memory.
#[inline(always)]
pub(super) fn unrolled<const N: usize>(mut body: impl FnMut(usize)) {
    const { assert!(1 <= N && N <= 4) };
    body(0);
    if N > 1 {
        body(1);
    }
    if N > 2 {
        body(2);
    }
    if N > 3 {
        body(3);
    }
}

/// A power of two that brings differences whose squares underflow into range. Its reciprocal does
/// the same for those whose squares overflow.
#[inline(always)]
fn lift<T: Float>() -> T {
    T::from_word(T::word((T::BIAS + 3 * T::BIAS / 4) as u64) << T::FRACTION_BITS)
}
