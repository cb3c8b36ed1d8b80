//! Ordering by comparison: quickselect behind a vector filter, and a parallel quicksort.

use super::Places;
use super::rank::{Ranked, first_nan};
use crate::strided::lines::reserve;
use crate::{error::Result, threads, vectorize};

/// The elements in one task. Ordering costs tens of cycles for each.
pub(super) const SORT_GRAIN: usize = 4096;

/// The elements that a selection rules out with one vector test.
const SIEVE: usize = 32;

/// Up to this many entries are placed by counting the smaller ones, which has no branch to mispredict.
const COUNTED: usize = 20;

/// Finds the first `count` places of a line in linear time.
///
/// Candidates gather until there are twice too many, and are then cut back. The worst one that
/// stays is a bar that nearly all later elements fail, a vector at a time.
pub(super) struct Selection<T: Ranked> {
    count: usize,
    descending: bool,
    candidates: Vec<T::Entry>,
    bar: Option<T::Rank>,
}

impl<T: Ranked> Selection<T> {
    /// For lines of `len`. The middle takes all elements as candidates.
    pub fn new(places: Places, len: usize) -> Result<Self> {
        let count = match places {
            Places::Smallest(count) | Places::Largest(count) => count,
            Places::Middle => len,
        };
        let descending = matches!(places, Places::Largest(_));
        let mut candidates = Vec::new();
        reserve(&mut candidates, len.min(2 * (count + SIEVE)))?;
        Ok(Self { count, descending, candidates, bar: None })
    }

    /// Looks at the next `values` of a line, which start at position `first`. Position 0 starts a line.
    pub fn offer(&mut self, first: usize, values: &[T]) {
        let Self { count, descending, ref mut candidates, .. } = *self;
        let room = 2 * count + SIEVE;
        let (head, rest) = values.split_at(room.saturating_sub(first).min(values.len()));
        if first == 0 {
            candidates.clear();
            self.bar = None;
        }
        let entry = |(at, x): (usize, &T)| T::entry(x.rank(descending), first + at);
        candidates.extend(head.iter().enumerate().map(entry));
        if rest.is_empty() {
            return;
        }
        let first = first + head.len();
        let mut bar = self.bar.unwrap_or_else(|| Self::cut(candidates, count));
        self.bar = Some(vectorize!({
            for (index, block) in rest.chunks(SIEVE).enumerate() {
                let mut passed = (0..).zip(block).fold(0u32, |passed, (lane, x): (u32, _)| {
                    passed | u32::from(x.rank(descending) < bar) << (lane % 32)
                });
                while passed != 0 {
                    let lane = passed.trailing_zeros() as usize;
                    candidates
                        .push(T::entry(block[lane].rank(descending), first + index * SIEVE + lane));
                    passed &= passed - 1;
                }
                if candidates.len() >= room {
                    bar = Self::cut(candidates, count);
                }
            }
            bar
        }));
    }

    /// Keeps the best `count` candidates, and gives the rank of the worst of those.
    fn cut(candidates: &mut Vec<T::Entry>, count: usize) -> T::Rank {
        let bar = T::rank_of(*candidates.select_nth_unstable(count - 1).1);
        candidates.truncate(count);
        bar
    }

    /// Writes the positions of the first places, once the whole line has been offered.
    pub fn finish(&mut self, out: &mut [i64]) {
        let entries = &mut self.candidates;
        if entries.len() > self.count {
            Self::cut(entries, self.count);
        }
        if self.count <= COUNTED {
            for entry in &*entries {
                let place = entries.iter().filter(|&other| other < entry).count();
                out[place] = T::position_of(*entry);
            }
            return;
        }
        sort(entries);
        out.iter_mut().zip(entries).for_each(|(out, entry)| *out = T::position_of(*entry));
    }

    pub fn middle(&mut self, line: &[T]) -> i64 {
        if let Some(nan) = first_nan(line) {
            return nan as i64;
        }
        self.offer(0, line);
        T::position_of(*self.candidates.select_nth_unstable((line.len() - 1) / 2).1)
    }
}

/// Sorts on all threads: halves are split off around their medians until each thread has a part.
pub(super) fn sort<E: Ord + Send>(entries: &mut [E]) {
    let mut part = entries.len();
    if part < 4 * SORT_GRAIN {
        return entries.sort_unstable();
    }
    let parts = threads::num_threads().min(part / SORT_GRAIN).next_power_of_two();
    part = part.next_multiple_of(parts);
    for _ in 0..parts.ilog2() {
        threads::for_each_chunk(entries, part, |_, entries| {
            if entries.len() > part / 2 {
                entries.select_nth_unstable(part / 2);
            }
        });
        part /= 2;
    }
    threads::for_each_chunk(entries, part, |_, entries| entries.sort_unstable());
}
