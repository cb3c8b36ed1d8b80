//! Cutting a count into the ranges of tasks or of cache blocks.

use std::ops::Range;

/// The `nth` of `parts` nearly equal ranges of `0..len` that start at multiples of `grain`.
/// The first is a longest, and the other long ones are spread out so that all threads get as many.
pub(crate) fn part(len: usize, grain: usize, parts: usize, nth: usize) -> Range<usize> {
    let grains = len.div_ceil(grain);
    let longer = |nth: usize| (grains % parts * nth).div_ceil(parts);
    let start = |nth: usize| len.min((grains / parts * nth + longer(nth)) * grain);
    start(nth)..start(nth + 1)
}

/// Into how many parts of at least `grain` a `len` is cut: a multiple of the `threads`, if there is enough.
/// Each thread then has the same stretch of an array in every op, and finds it in its own cache.
#[inline]
pub(crate) fn even_parts(len: usize, grain: usize, threads: usize) -> usize {
    match len / grain {
        few if few <= threads => few.max(1),
        many => many - many % threads,
    }
}

/// Consecutive ranges of at most `step` that cover `0..len`; one empty range if `len` is 0.
#[inline(always)]
pub(crate) fn spans(len: usize, step: usize) -> impl Iterator<Item = Range<usize>> {
    let next = move |last: &Range<usize>| {
        (last.end < len).then(|| last.end..last.end + step.min(len - last.end))
    };
    std::iter::successors(Some(0..step.min(len)), next)
}

#[cfg(test)]
mod tests {
    use super::{even_parts, part};

    #[test]
    fn parts_are_a_multiple_of_the_threads_wherever_each_gets_a_grain() {
        let lens = [0, 99, 250, 300, 599, 600, 1199];
        assert_eq!(lens.map(|len| even_parts(len, 100, 3)), [1, 1, 2, 3, 3, 6, 9]);
    }

    #[test]
    fn both_halves_of_the_parts_are_equally_long_and_the_first_is_a_longest() {
        for (len, half) in (0..80).flat_map(|len| (1..9).map(move |half| (len, half))) {
            let parts = Vec::from_iter((0..2 * half).map(|nth| part(len, 1, 2 * half, nth)));
            assert!(parts.iter().cloned().flatten().eq(0..len));
            assert!(parts.iter().all(|part| part.len() <= parts[0].len()));
            assert_eq!(parts[half].start, len.div_ceil(2));
        }
    }
}
