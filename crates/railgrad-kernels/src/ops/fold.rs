//! Folds of one contiguous line, for use inside `vectorize!`.
//!
//! The order of the terms depends on the length alone, so every SIMD level gives the same bits.

use crate::number::{Float, Number};

/// Independent accumulators: four of the widest registers, enough to hide an addition's latency.
const WIDE: usize = 64;
const NARROW: usize = 16;

/// The most elements that [`fold`] should sum at once: each accumulator then adds 64 terms.
pub(crate) const BLOCK: usize = 64 * WIDE;

/// Combines a `term` of the elements at each position, in the order that suits vector registers.
#[inline(always)]
fn fold_terms<T: Copy, const N: usize>(
    lines: [&[T]; N],
    identity: T,
    term: impl Fn([T; N]) -> T,
    combine: impl Fn(T, T) -> T,
) -> T {
    let len = lines[0].len();
    let (mut result, mut done) = (identity, 0);
    if len >= NARROW {
        let mut narrow = [identity; NARROW];
        if len >= WIDE {
            let mut wide = [identity; WIDE];
            accumulate(&mut wide, lines, &mut done, &term, &combine);
            for part in wide.as_chunks::<NARROW>().0 {
                for lane in 0..NARROW {
                    narrow[lane] = combine(narrow[lane], part[lane]);
                }
            }
        }
        accumulate(&mut narrow, lines, &mut done, &term, &combine);
        let eight = halved::<T, 8>(&narrow, &combine);
        let two = halved::<T, 2>(&halved::<T, 4>(&eight, &combine), &combine);
        result = combine(two[0], two[1]);
    }
    (done..len).fold(result, |result, i| combine(result, term(lines.map(|line| line[i]))))
}

/// Combines the two halves of `lanes`.
#[inline(always)]
fn halved<T: Copy, const HALF: usize>(lanes: &[T], combine: &impl Fn(T, T) -> T) -> [T; HALF] {
    let mut half = [lanes[0]; HALF];
    for lane in 0..HALF {
        half[lane] = combine(lanes[lane], lanes[lane + HALF]);
    }
    half
}

/// Combines as many whole groups of `LANES` as there are from `done` on.
#[inline(always)]
fn accumulate<T: Copy, const N: usize, const LANES: usize>(
    lanes: &mut [T; LANES],
    lines: [&[T]; N],
    done: &mut usize,
    term: &impl Fn([T; N]) -> T,
    combine: &impl Fn(T, T) -> T,
) {
    let groups = lines.map(|line| line[*done..lines[0].len()].as_chunks::<LANES>().0);
    for group in 0..groups[0].len() {
        let group = groups.map(|groups| &groups[group]);
        for lane in 0..LANES {
            lanes[lane] = combine(lanes[lane], term(group.map(|group| group[lane])));
        }
    }
    *done += groups[0].len() * LANES;
}

/// Combines all of `line`.
#[inline(always)]
pub(crate) fn fold<T: Copy>(line: &[T], identity: T, combine: impl Fn(T, T) -> T) -> T {
    fold_terms([line], identity, |[x]| x, combine)
}

/// The largest element that is not NaN.
#[inline(always)]
pub(crate) fn largest<T: Number>(line: &[T]) -> T {
    fold(line, T::LOWEST, |largest, x| if x > largest { x } else { largest })
}

/// The sum of a `term` of the elements at each position of equally long lines. It does not drift,
/// however long they are.
#[inline(always)]
pub(crate) fn sum_of<T: Float, const N: usize>(lines: [&[T]; N], term: impl Fn([T; N]) -> T) -> T {
    let (len, mut start, mut total) = (lines[0].len(), 0, 0.0);
    while start < len {
        let block = lines.map(|line| &line[start..len.min(start + BLOCK)]);
        total += fold_terms(block, T::ZERO, &term, T::plus).cast::<f64>();
        start += BLOCK;
    }
    T::of(total)
}
