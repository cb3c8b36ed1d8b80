//! The positions of a line's elements in sorted order: all of them, the first few, or the middle one.
//!
//! An element becomes one integer, its rank above its position. No two of those are equal,
//! so every way of ordering them gives the one stable order, on any number of threads.
//! A long line is read in pieces, so that a narrow dtype is never widened as a whole.

use crate::array::Array;
use crate::dtype::{Compute, DType, compute};
use crate::element::Element;
use crate::strided::lines::{Lines, PIECE, build, line_major, reserve};
use crate::{error::Result, shape, threads, vectorize};

/// The elements in one task. Ordering costs tens of cycles for each.
const SORT_GRAIN: usize = 4096;

/// The lines that a task reads at once if they are strided, so that it uses whole cache lines.
const STRIDED_LINES: usize = 16;

/// The elements that a selection rules out with one vector test.
const SIEVE: usize = 32;

/// Up to this many entries are placed by counting the smaller ones, which has no branch to mispredict.
const COUNTED: usize = 20;

/// The bits of a rank that one pass of a radix selection settles. More need a larger histogram.
const DIGIT_BITS: usize = 16;

/// An element with a place in the order that PyTorch sorts by: zeros tie, and NaN is the largest.
trait Ranked: Element {
    type Rank: Copy + Ord + Into<i64>;
    type Entry: Copy + Ord + Send;

    /// A number that grows with the element, or with `descending` falls.
    fn rank(self, descending: bool) -> Self::Rank;
    fn entry(rank: Self::Rank, position: usize) -> Self::Entry;
    fn parts(entry: Self::Entry) -> (Self::Rank, i64);
    /// The room for positions as room for entries, if the two are of one type.
    fn as_entries(positions: &mut [i64]) -> Option<&mut [Self::Entry]>;
}

macro_rules! ranked {
    ($($type:ty: $rank:ty, $entry:ty, $as_entries:expr, |$x:ident| $ascending:expr;)+) => {$(
        impl Ranked for $type {
            type Rank = $rank;
            type Entry = $entry;

            #[inline(always)]
            fn rank(self, descending: bool) -> $rank {
                let $x = self;
                let ascending: $rank = $ascending;
                ascending ^ -<$rank>::from(descending)
            }

            #[inline(always)]
            fn entry(rank: $rank, position: usize) -> $entry {
                <$entry>::from(rank) << <$rank>::BITS | position as $entry
            }

            #[inline(always)]
            fn parts(entry: $entry) -> ($rank, i64) {
                ((entry >> <$rank>::BITS) as $rank, (entry as $rank).cast_unsigned() as i64)
            }

            fn as_entries(positions: &mut [i64]) -> Option<&mut [$entry]> {
                $as_entries(positions)
            }
        }
    )+};
}

// Each row ends with a signed integer in the same order as its type.
ranked! {
    i32: i32, i64, Some, |x| x;
    i64: i64, i128, |_| None, |x| x;
    f32: i32, i64, Some, |x| {
        let size = x.abs().to_bits() as i32;
        if x.is_nan() { i32::MAX } else if x < 0.0 { -size } else { size }
    };
    f64: i64, i128, |_| None, |x| {
        let size = x.abs().to_bits() as i64;
        if x.is_nan() { i64::MAX } else if x < 0.0 { -size } else { size }
    };
}

/// Which places of the sorted order are wanted.
#[derive(Clone, Copy, Debug)]
pub enum Places {
    /// This many from the smallest element up.
    Smallest(usize),
    /// This many from the largest element down.
    Largest(usize),
    /// The lower of the middle ones, or the first NaN if there is one.
    Middle,
}

/// The positions along `dim`, as `i64`, of the elements that a stable sort puts in `places`, which
/// the lines are long enough to have.
pub fn positions(x: &Array, dim: usize, places: Places) -> Result<Array> {
    // A narrow entry has 32 bits for the position.
    let is_narrow = u32::try_from(x.dims()[dim]).is_ok();
    match compute(x.dtype())? {
        Compute::F32 if is_narrow => positions_as::<f32>(x, dim, places),
        Compute::I32 if is_narrow => positions_as::<i32>(x, dim, places),
        Compute::F32 | Compute::F64 => positions_as::<f64>(x, dim, places),
        Compute::I32 | Compute::I64 => positions_as::<i64>(x, dim, places),
    }
}

fn positions_as<T: Ranked>(x: &Array, dim: usize, places: Places) -> Result<Array> {
    let count = match places {
        Places::Smallest(count) | Places::Largest(count) => count,
        Places::Middle => 1,
    };
    let len = x.dims()[dim].max(1);
    let lines = Lines::new(x, dim);
    let layout = line_major(&shape::replaced(x.dims(), dim, count), dim)?;
    if len > PIECE {
        return build(DType::I64, layout, count, &|start, out: &mut [i64]| {
            LongLine { lines: &lines, first: start / count * len, len }.find::<T>(places, out)
        });
    }
    let is_wide = x.numel() / len >= STRIDED_LINES * threads::num_threads();
    let fewest = if is_wide && x.layout().strides()[dim] > 1 { STRIDED_LINES } else { 1 };
    build(DType::I64, layout, count * (SORT_GRAIN / len).max(fewest), &|start, out: &mut [i64]| {
        let mut scratch = Vec::new();
        let mut selection = Selection::new(places, len)?;
        let values = lines.read::<T>(start / count..(start + out.len()) / count, &mut scratch)?;
        for (line, out) in values.chunks(len).zip(out.chunks_mut(count)) {
            if let Places::Middle = places {
                out[0] = selection.middle(line);
            } else {
                selection.offer(0, line);
                selection.finish(out);
            }
        }
        Ok(())
    })
}

fn first_nan<T: Ranked>(values: &[T]) -> Option<usize> {
    values.iter().position(|x| x.partial_cmp(x).is_none())
}

/// Finds the first `count` places of a line in linear time.
///
/// Candidates gather until there are twice too many, and are then cut back. The worst one that
/// stays is a bar that nearly all later elements fail, a vector at a time.
struct Selection<T: Ranked> {
    count: usize,
    descending: bool,
    candidates: Vec<T::Entry>,
    bar: Option<T::Rank>,
}

impl<T: Ranked> Selection<T> {
    /// For lines of `len`. The middle takes all elements as candidates.
    fn new(places: Places, len: usize) -> Result<Self> {
        let (count, descending) = match places {
            Places::Smallest(count) => (count, false),
            Places::Largest(count) => (count, true),
            Places::Middle => (len, false),
        };
        let mut candidates = Vec::new();
        reserve(&mut candidates, len.min(2 * (count + SIEVE)))?;
        Ok(Self { count, descending, candidates, bar: None })
    }

    /// Looks at the next `values` of a line, which start at position `first`. Position 0 starts a line.
    fn offer(&mut self, first: usize, values: &[T]) {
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
        let bar = T::parts(*candidates.select_nth_unstable(count - 1).1).0;
        candidates.truncate(count);
        bar
    }

    /// Writes the positions of the first places, once the whole line has been offered.
    fn finish(&mut self, out: &mut [i64]) {
        let entries = &mut self.candidates;
        if entries.len() > self.count {
            Self::cut(entries, self.count);
        }
        if self.count <= COUNTED {
            for entry in &*entries {
                let place = entries.iter().filter(|&other| other < entry).count();
                out[place] = T::parts(*entry).1;
            }
            return;
        }
        sort(entries);
        out.iter_mut().zip(entries).for_each(|(out, entry)| *out = T::parts(*entry).1);
    }

    fn middle(&mut self, line: &[T]) -> i64 {
        if let Some(nan) = first_nan(line) {
            return nan as i64;
        }
        self.offer(0, line);
        T::parts(*self.candidates.select_nth_unstable((line.len() - 1) / 2).1).1
    }
}

/// The `len` elements of `lines` from the `first` on.
struct LongLine<'a> {
    lines: &'a Lines<'a>,
    first: usize,
    len: usize,
}

impl LongLine<'_> {
    /// Calls `visit` with each piece in turn, and the position at which that starts.
    fn for_each_piece<T: Ranked>(&self, visit: &mut dyn FnMut(usize, &[T])) -> Result<()> {
        let mut scratch = Vec::new();
        for start in (0..self.len).step_by(PIECE) {
            let piece = self.first + start..self.first + self.len.min(start + PIECE);
            visit(start, self.lines.read_span(piece, &mut scratch)?);
        }
        Ok(())
    }

    fn find<T: Ranked>(&self, places: Places, out: &mut [i64]) -> Result<()> {
        if let Places::Middle = places {
            out[0] = self.middle::<T>()? as i64;
        } else if out.len() == self.len
            && let Some(entries) = T::as_entries(out)
        {
            let descending = matches!(places, Places::Largest(_));
            self.for_each_piece(&mut |start, piece: &[T]| {
                for ((entry, x), at) in entries[start..].iter_mut().zip(piece).zip(start..) {
                    *entry = T::entry(x.rank(descending), at);
                }
            })?;
            sort(entries);
            out.iter_mut().for_each(|entry| *entry &= i64::from(u32::MAX));
        } else {
            let mut selection = Selection::<T>::new(places, self.len)?;
            self.for_each_piece(&mut |start, piece| selection.offer(start, piece))?;
            selection.finish(out);
        }
        Ok(())
    }

    /// A radix selection: each pass counts the ranks by their next digit, and stores no element.
    fn middle<T: Ranked>(&self) -> Result<usize> {
        let bits = 8 * size_of::<T::Rank>();
        let unsigned = |x: &T| (x.rank(false).into() as u64).wrapping_add(1 << (bits - 1));
        // The digits that are settled, and the middle's place among the ranks that start with them.
        let mut prefix = 0;
        let mut place = (self.len - 1) / 2;
        for shift in (0..bits).step_by(DIGIT_BITS).rev() {
            let mut counts = vec![0usize; 1 << DIGIT_BITS];
            self.for_each_piece(&mut |_, piece: &[T]| {
                for digits in piece.iter().map(|x| unsigned(x) >> shift) {
                    if digits >> DIGIT_BITS == prefix {
                        counts[digits as usize % (1 << DIGIT_BITS)] += 1;
                    }
                }
            })?;
            let mut digit = 0;
            while place >= counts[digit] {
                place -= counts[digit];
                digit += 1;
            }
            prefix = prefix << DIGIT_BITS | digit as u64;
        }
        let mut nan = None;
        let mut middle = 0;
        let mut ties = 0;
        self.for_each_piece(&mut |start, piece: &[T]| {
            nan = nan.or_else(|| first_nan(piece).map(|at| start + at));
            for (_, at) in piece.iter().zip(start..).filter(|(x, _)| unsigned(x) == prefix) {
                middle = if ties == place { at } else { middle };
                ties += 1;
            }
        })?;
        Ok(nan.unwrap_or(middle))
    }
}

/// Sorts on all threads: halves are split off around their medians until each thread has a part.
fn sort<E: Ord + Send>(entries: &mut [E]) {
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{Rng, at_every_level, at_every_thread_count, values};

    fn stable_order(line: &[f64], descending: bool) -> Vec<i64> {
        let mut order: Vec<i64> = (0..line.len() as i64).collect();
        let key = |at: &i64| if descending { -line[*at as usize] } else { line[*at as usize] };
        order.sort_by(|a, b| key(a).partial_cmp(&key(b)).unwrap());
        order
    }

    #[test]
    fn selections_agree_with_a_stable_sort() {
        let mut rng = Rng::new(50);
        at_every_level(|| {
            for _ in 0..300 {
                let dtype = rng.pick(&[DType::I8, DType::I64, DType::BF16, DType::F32, DType::F64]);
                let len = 1 + rng.pick(&[5, 70, 900]) - rng.below(6);
                let x = rng.array(dtype, &[3, len], 50.0);
                let count = 1 + rng.pick(&[0, len / 20, len / 2, len - 1]);
                for (places, range, descending) in [
                    (Places::Smallest(count), 0..count, false),
                    (Places::Largest(count), 0..count, true),
                    (Places::Middle, (len - 1) / 2..len.div_ceil(2), false),
                ] {
                    let wanted = |line| stable_order(line, descending)[range.clone()].to_vec();
                    let lines = values::<f64>(&x);
                    let expected: Vec<i64> = lines.chunks(len).flat_map(wanted).collect();
                    assert_eq!(values::<i64>(&positions(&x, 1, places).unwrap()), expected);
                }
            }
        });
    }

    #[test]
    fn lines_of_several_pieces_agree_with_a_stable_sort() {
        let mut rng = Rng::new(52);
        let len = 2 * PIECE + 77;
        for dtype in [DType::I8, DType::I32, DType::I64, DType::BF16, DType::F32, DType::F64] {
            let x = rng.contiguous(dtype, &[len, 2], 100.0);
            let second: Vec<f64> = values(&x).into_iter().skip(1).step_by(2).collect();
            let [rising, falling] =
                [false, true].map(|descending| stable_order(&second, descending));
            let found = |places| {
                let all = values::<i64>(&positions(&x, 0, places).unwrap());
                Vec::from_iter(all.into_iter().skip(1).step_by(2))
            };
            assert_eq!(found(Places::Middle), [rising[(len - 1) / 2]]);
            for count in [1, 500, PIECE / 2, PIECE + 9, len] {
                assert!(found(Places::Smallest(count)) == rising[..count]);
                assert!(found(Places::Largest(count)) == falling[..count]);
            }
        }
    }

    #[test]
    fn one_long_line_sorts_alike_on_any_threads() {
        let x = Rng::new(51).contiguous(DType::F16, &[50_001], 9.0);
        let expected = stable_order(&values(&x), true);
        at_every_thread_count(|| {
            assert!(values::<i64>(&positions(&x, 0, Places::Largest(50_001)).unwrap()) == expected);
        });
    }
}
