//! Folds of one contiguous line, for use inside `vectorize!`.
//!
//! The order of the terms depends on the length alone, so every SIMD level gives the same bits.

use crate::number::{Float, Number};
use crate::simd::lanewise;
use crate::vectorize;
use std::hint::{black_box, select_unpredictable};

/// The elements in one of the widest registers.
const LANES: usize = 16;

/// Independent accumulators: four such registers, enough to hide an addition's latency.
const WIDE: usize = 4 * LANES;

/// The most elements that [`fold`] should sum at once: each accumulator then adds 64 terms.
pub(crate) const BLOCK: usize = 64 * WIDE;

/// From index `n` on, it marks the last `n` lanes of a vector.
static IS_NEW: [i32; 2 * LANES] = {
    let mut marks = [0; 2 * LANES];
    let mut lane = LANES;
    while lane < marks.len() {
        marks[lane] = -1;
        lane += 1;
    }
    marks
};

/// A vector within one cache line, whose parts can be read back as soon as it is stored.
#[repr(align(64))]
struct Aligned<T>([T; LANES]);

/// Combines a `term` of the elements at each position, in the order that suits vector registers.
/// `combine` gets the new term first, and what has been combined so far second.
#[inline(always)]
fn fold_terms<S: Copy, T: Copy, const N: usize>(
    lines: [&[S]; N],
    identity: T,
    term: impl Fn([S; N]) -> T,
    combine: impl Fn(T, T) -> T,
) -> T {
    let len = lines[0].len();
    let lines = parts(lines, 0, len);
    if len < LANES {
        return (0..len).fold(identity, |all, i| combine(term(elements(lines, i)), all));
    }
    // The last vector overlaps the one before it, and its repeated lanes are left out.
    let last = terms(lines, len - LANES, identity, &term);
    let is_new = &IS_NEW[(len - 1) % LANES + 1..][..LANES];
    let mut a: [T; LANES] = lanewise(identity, |lane| {
        combine(select_unpredictable(is_new[lane] != 0, last[lane], identity), identity)
    });
    let whole = (len - 1) / LANES * LANES;
    let mut done = 0;
    if whole >= WIDE {
        let [mut b, mut c, mut d] = [[identity; LANES]; 3];
        while done + WIDE <= whole {
            a = merged(terms(lines, done, identity, &term), a, &combine);
            b = merged(terms(lines, done + LANES, identity, &term), b, &combine);
            c = merged(terms(lines, done + 2 * LANES, identity, &term), c, &combine);
            d = merged(terms(lines, done + 3 * LANES, identity, &term), d, &combine);
            done += WIDE;
        }
        a = merged(merged(a, b, &combine), merged(c, d, &combine), &combine);
    }
    while done < whole {
        a = merged(terms(lines, done, identity, &term), a, &combine);
        done += LANES;
    }
    // The compiler would otherwise give the loops above the narrow vectors of the steps below.
    let Aligned(a) = black_box(Aligned(a));
    let b: [T; 8] = lanewise(identity, |lane| combine(a[lane], a[lane + 8]));
    let c: [T; 4] = lanewise(identity, |lane| combine(b[lane], b[lane + 4]));
    combine(combine(c[0], c[2]), combine(c[1], c[3]))
}

/// One vector of terms, from position `at` on.
#[inline(always)]
fn terms<S: Copy, T: Copy, const N: usize>(
    lines: [&[S]; N],
    at: usize,
    any: T,
    term: &impl Fn([S; N]) -> T,
) -> [T; LANES] {
    let groups = parts(lines, at, LANES);
    lanewise(any, |lane| term(elements(groups, lane)))
}

/// The same part of each line. This and [`elements`] have no closure of a caller in their types,
/// and so are compiled seldom.
#[inline(always)]
pub(crate) fn parts<T, const N: usize>(lines: [&[T]; N], start: usize, len: usize) -> [&[T]; N] {
    lanewise(lines[0], |line| &lines[line][start..start + len])
}

/// The element of each line at one position.
#[inline(always)]
pub(crate) fn elements<T: Copy, const N: usize>(lines: [&[T]; N], at: usize) -> [T; N] {
    lanewise(lines[0][at], |line| lines[line][at])
}

#[inline(always)]
fn merged<T: Copy>(a: [T; LANES], b: [T; LANES], combine: &impl Fn(T, T) -> T) -> [T; LANES] {
    lanewise(a[0], |lane| combine(a[lane], b[lane]))
}

/// Combines all of `line`, as `T`s.
#[inline(always)]
pub(crate) fn fold<S: Number, T: Number>(
    line: &[S],
    identity: T,
    combine: impl Fn(T, T) -> T,
) -> T {
    if const { T::DTYPE.is_float() } {
        fold_terms([line], identity, |[x]| x.cast(), combine)
    } else {
        // Integers may be combined in any order, so the compiler chooses one.
        line.iter().fold(identity, |all, &x| combine(x.cast(), all))
    }
}

/// The largest element that is not NaN.
#[inline(always)]
pub(crate) fn largest<T: Number>(line: &[T]) -> T {
    fold(line, T::LOWEST, |x, largest| if x > largest { x } else { largest })
}

/// The sum of a `term` of the elements at each position of equally long lines. It does not drift,
/// however long they are.
#[inline(always)]
pub(crate) fn sum_of<T: Float, const N: usize>(lines: [&[T]; N], term: impl Fn([T; N]) -> T) -> T {
    let len = lines[0].len();
    let mut start = 0;
    let mut total = 0.0;
    while start < len {
        let block = parts(lines, start, BLOCK.min(len - start));
        total += fold_terms(block, T::ZERO, &term, T::plus).cast::<f64>();
        start += BLOCK;
    }
    T::of(total)
}

/// Writes the sum of each of the equally long lines that fill `values`, as [`sum_of`] gives it. This
/// one is for use outside `vectorize!`.
pub(crate) fn sum_lines<T: Float>(values: &[T], sums: &mut [T]) {
    let len = values.len() / sums.len();
    vectorize!(for line in 0..sums.len() {
        sums[line] = sum_of([&values[line * len..][..len]], |[x]| x);
    });
}
