//! Passes over a line, a vector at a time. A short last vector is masked, so that lines of 49 or of
//! 100 elements have no scalar tail.

use crate::memory::ALIGN;
use crate::number::Float;
use crate::simd::access::{load, prefetch, store};
use crate::simd::prefetch::L2_DISTANCE;
use crate::simd::{Isa, Vector};
use std::mem::MaybeUninit;
use std::ops::Range;

/// The most elements that are summed in their own precision. More are quicker, but drift.
const RUN: usize = 2048;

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

    /// As [`Step::of`], and prefetches what follows `line` in memory.
    #[inline(always)]
    pub fn leaving<T: Float>(self, line: &[T]) -> Lanes<I, T> {
        prefetch::<2>(line.as_ptr().wrapping_add(self.at).wrapping_byte_add(L2_DISTANCE).cast());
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
pub fn sweep<I: Isa, T: Float>(
    isa: I,
    Range { start, end }: Range<usize>,
    mut visit: impl FnMut(Step<I>),
) {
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

/// As [`write`], but with non-temporal stores if it `may_stream` and `out` is whole cache lines.
///
/// # Safety
/// If it `may_stream`, [`fence`](crate::strided::non_temporal::fence) comes before any use of `out`.
#[inline(always)]
pub unsafe fn write_or_stream<I: Isa, T: Float>(
    isa: I,
    out: &mut [MaybeUninit<T>],
    may_stream: bool,
    value: impl Fn(Step<I>) -> Lanes<I, T>,
) {
    let start = out.as_mut_ptr().cast::<T>();
    let len = out.len();
    let streams = may_stream && (start.addr() | size_of_val(out)).is_multiple_of(ALIGN);
    sweep::<I, T>(
        isa,
        0..len,
        #[inline(always)]
        move |step| {
            let lanes = value(step);
            let to = start.wrapping_add(step.at);
            // SAFETY: each step lies inside `out`. Every vector divides a cache line.
            unsafe { if streams { lanes.stream(to) } else { store::<I, T>(lanes, to, step.short) } }
        },
    );
}

/// The sums of `a * b` and of `a`.
#[derive(Clone, Copy, Default)]
pub struct Sums<T = f64> {
    pub products: T,
    pub plain: T,
}

/// The [`Sums`] over a line of `len`, from the `[a, b]` of each step. Where the line has ended, `a`
/// must be 0.
#[inline(always)]
pub fn sums<I: Isa, T: Float>(
    isa: I,
    len: usize,
    mut factors: impl FnMut(Step<I>) -> [Lanes<I, T>; 2],
) -> Sums {
    let zeros = splat::<I, T>(isa, 0.0);
    let mut totals = Sums::<f64>::default();
    let mut start = 0;
    while start < len {
        // Two sets of sums take turns, which hides half of the latency.
        let mut next = Sums { products: zeros, plain: zeros };
        let mut last = next;
        sweep::<I, T>(
            isa,
            start..len.min(start + RUN),
            #[inline(always)]
            |step| {
                let [a, b] = factors(step);
                let added = Sums { products: a.mul_add(b, next.products), plain: a + next.plain };
                next = last;
                last = added;
            },
        );
        totals.products += (next.products + last.products).sum().cast::<f64>();
        totals.plain += (next.plain + last.plain).sum().cast::<f64>();
        start += RUN;
    }
    totals
}
