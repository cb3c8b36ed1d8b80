//! Visits the positions of several layouts in step and in row-major order, a run at a time.
//!
//! Unlike the driver, it neither reorders nor stages anything, so it suits loops whose positions
//! depend on the data. It divides once for each range, and counts from there.

use crate::layout::Layout;
use smallvec::SmallVec;
use std::array::from_fn;
use std::ops::Range;

/// `N` layouts of one shape. Positions wrap, so a stride can stand for a negative one.
pub(crate) struct Walk<const N: usize> {
    offsets: [usize; N],
    /// The size and the strides of each merged dim, innermost first. There is at least one.
    axes: SmallVec<[(usize, [usize; N]); 6]>,
}

impl<const N: usize> Walk<N> {
    /// Over the shape of the first layout; the others only give their strides and offsets.
    pub fn new(layouts: [&Layout; N]) -> Self {
        let axis = |(dim, &size)| (size, layouts.map(|layout| layout.strides()[dim]));
        Self::over(layouts.map(Layout::offset), layouts[0].dims().iter().enumerate().map(axis))
    }

    /// From the first positions, and the size and strides of each dim, outermost first.
    pub fn over(
        offsets: [usize; N],
        axes: impl DoubleEndedIterator<Item = (usize, [usize; N])>,
    ) -> Self {
        let mut axes: SmallVec<[_; 6]> = axes.rev().filter(|&(size, _)| size != 1).collect();
        axes.dedup_by(|(outer_size, outer_strides), (size, strides)| {
            let merges = *outer_strides == advanced([0; N], *strides, *size);
            *size *= if merges { *outer_size } else { 1 };
            merges
        });
        if axes.is_empty() {
            axes.push((1, [0; N]));
        }
        Self { offsets, axes }
    }

    /// The length of a whole run, and each layout's stride within it.
    pub fn run(&self) -> (usize, [usize; N]) {
        self.axes[0]
    }

    /// Calls `visit` with the first positions and the length of each run of the elements in `range`.
    #[inline(always)]
    pub fn for_each_run(&self, range: Range<usize>, mut visit: impl FnMut([usize; N], usize)) {
        if range.is_empty() {
            return;
        }
        let (run, steps) = self.axes[0];
        let outer = &self.axes[1..];
        let mut at = self.offsets;
        let mut rest = range.start / run;
        let mut skipped = range.start % run;
        let mut digits = SmallVec::<[usize; 6]>::new();
        for &(size, strides) in outer {
            digits.push(rest % size);
            at = advanced(at, strides, rest % size);
            rest /= size;
        }
        let digits = &mut digits[..];
        let mut left = range.len();
        while left > 0 {
            let len = (run - skipped).min(left);
            visit(advanced(at, steps, skipped), len);
            left -= len;
            skipped = 0;
            for (digit, &(size, strides)) in digits.iter_mut().zip(outer) {
                at = advanced(at, strides, 1);
                *digit += 1;
                if *digit < size {
                    break;
                }
                at = advanced(at, strides, size.wrapping_neg());
                *digit = 0;
            }
        }
    }
}

#[inline(always)]
fn advanced<const N: usize>(at: [usize; N], strides: [usize; N], steps: usize) -> [usize; N] {
    from_fn(|i| at[i].wrapping_add(strides[i].wrapping_mul(steps)))
}
