//! Passes over a line, a vector at a time. A short last vector is masked, so that lines of 49 or of
//! 100 elements have no scalar tail.

use crate::memory::ALIGN;
use crate::number::Float;
use crate::simd::access::{load, prefetch, store};
use crate::simd::{Isa, Vector};
use std::mem::MaybeUninit;

/// The most elements that are summed in their own precision. More are quicker, but drift.
const RUN: usize = 2048;

/// How far ahead a pass that writes asks for its inputs, so that reading overlaps writing.
const AHEAD_BYTES: usize = 8 << 10;

pub type Lanes<I, T> = <T as Float>::Vector<I>;

/// One vector of a line: where it starts and, if it is a short one, its length.
#[derive(Clone, Copy)]
pub struct Step<I> {
    isa: I,
    at: usize,
    short: Option<usize>,
    /// Where the last step ends. Unlike a step's own end, it is checked once for the whole loop.
    end: usize,
}

impl<I: Isa> Step<I> {
    /// This step of `line`, filled up with zeros.
    #[inline(always)]
    pub fn of<T: Float>(self, line: &[T]) -> Lanes<I, T> {
        // SAFETY: the slice has the elements.
        unsafe { load::<I, T, T>(self.isa, line[..self.end].as_ptr().add(self.at), self.short) }
    }

    /// As [`Step::of`], and asks for what follows `line` in memory.
    #[inline(always)]
    pub fn leaving<T: Float>(self, line: &[T]) -> Lanes<I, T> {
        prefetch::<2>(line.as_ptr().wrapping_add(self.at).wrapping_byte_add(AHEAD_BYTES).cast());
        self.of(line)
    }

    /// `lanes`, times 0 where the line has ended.
    #[inline(always)]
    pub fn masked<T: Float>(self, lanes: Lanes<I, T>) -> Lanes<I, T> {
        match self.short {
            Some(end) => lanes * Self { at: 0, end, ..self }.of(&[T::ONE; 16]),
            None => lanes,
        }
    }

    /// `line += a * b`
    #[inline(always)]
    pub fn add_product<T: Float>(self, line: &mut [T], a: Lanes<I, T>, b: Lanes<I, T>) {
        let sum = a.mul_add(b, self.of(line));
        // SAFETY: the slice has the elements.
        unsafe { store::<I, T>(sum, line[..self.end].as_mut_ptr().add(self.at), self.short) }
    }
}

#[inline(always)]
pub fn splat<I: Isa, T: Float>(isa: I, value: f64) -> Lanes<I, T> {
    Vector::splat(isa, T::of(value))
}

/// Visits the steps from `start` to `end`.
#[inline(always)]
pub fn sweep<I: Isa, T: Float>(isa: I, [start, end]: [usize; 2], mut visit: impl FnMut(Step<I>)) {
    let lanes = Lanes::<I, T>::LANES;
    let short = (start..end).len() % lanes;
    for vector in 0..(start..end).len() / lanes {
        visit(Step { isa, at: start + vector * lanes, short: None, end });
    }
    if short > 0 {
        visit(Step { isa, at: end - short, short: Some(short), end });
    }
}

/// Writes all of `out`.
#[inline(always)]
pub fn write<I: Isa, T: Float>(
    isa: I,
    out: &mut [MaybeUninit<T>],
    value: impl Fn(Step<I>) -> Lanes<I, T>,
) {
    // SAFETY: nothing is streamed.
    unsafe { write_or_stream(isa, out, false, value) }
}

/// As [`write`], but past the cache if it `may_stream` and `out` is whole cache lines.
///
/// # Safety
/// If it `may_stream`, [`finish`](crate::strided::stream::finish) comes before any use of `out`.
#[inline(always)]
pub unsafe fn write_or_stream<I: Isa, T: Float>(
    isa: I,
    out: &mut [MaybeUninit<T>],
    may_stream: bool,
    value: impl Fn(Step<I>) -> Lanes<I, T>,
) {
    let (start, len) = (out.as_mut_ptr().cast::<T>(), out.len());
    let streams = may_stream && (start.addr() | size_of_val(out)).is_multiple_of(ALIGN);
    sweep::<I, T>(
        isa,
        [0, len],
        #[inline(always)]
        move |step| {
            let (lanes, to) = (value(step), start.wrapping_add(step.at));
            // SAFETY: each step lies inside `out`. Every vector divides a cache line.
            unsafe { if streams { lanes.stream(to) } else { store::<I, T>(lanes, to, step.short) } }
        },
    );
}

/// The sums of `a * b` and of `a` over a line of `len`, from the `[a, b]` of each step. Where the
/// line has ended, `a` must be 0.
#[inline(always)]
pub fn sums<I: Isa, T: Float>(
    isa: I,
    len: usize,
    mut factors: impl FnMut(Step<I>) -> [Lanes<I, T>; 2],
) -> [f64; 2] {
    let (mut totals, mut start) = ([0.0; 2], 0);
    while start < len {
        // Two sets of sums take turns, which hides half of the latency.
        let mut sums = [[splat::<I, T>(isa, 0.0); 2]; 2];
        sweep::<I, T>(
            isa,
            [start, len.min(start + RUN)],
            #[inline(always)]
            |step| {
                let ([a, b], [[products, plain], other]) = (factors(step), sums);
                sums = [other, [a.mul_add(b, products), a + plain]];
            },
        );
        totals[0] += (sums[0][0] + sums[1][0]).sum().cast::<f64>();
        totals[1] += (sums[0][1] + sums[1][1]).sum().cast::<f64>();
        start += RUN;
    }
    totals
}
