//! The positions of a line's elements in sorted order: all of them, the first few, or the middle one.
//!
//! An element becomes one unsigned integer, its rank above its position. No two of those are equal,
//! so every way of ordering them gives the one stable order, on any number of threads.

use crate::array::Array;
use crate::dtype::{DType, computing};
use crate::element::Element;
use crate::strided::lines::{Lines, build, line_major, reserve};
use crate::{error::Result, shape, threads, vectorize};

/// The elements in one task. Ordering costs tens of cycles for each.
const SORT_GRAIN: usize = 4096;

/// The lines that a task reads at once if they are strided, so that it uses whole cache lines.
const STRIDED_LINES: usize = 16;

/// The elements that a selection rules out with one vector test.
const SIEVE: usize = 32;

/// Up to this many entries are placed by counting the smaller ones, which has no branch to mispredict.
const COUNTED: usize = 20;

/// An element with a place in the order that PyTorch sorts by: zeros tie, and NaN is the largest.
trait Ranked: Element {
    type Rank: Copy + Ord;
    type Entry: Copy + Ord + Send;

    /// A number that grows with the element, or with `descending` falls.
    fn rank(self, descending: bool) -> Self::Rank;
    fn entry(rank: Self::Rank, position: usize) -> Self::Entry;
    fn parts(entry: Self::Entry) -> (Self::Rank, i64);
}

macro_rules! ranked {
    ($($type:ty: $rank:ty, $entry:ty, |$x:ident| $signed:expr;)+) => {$(
        impl Ranked for $type {
            type Rank = $rank;
            type Entry = $entry;

            #[inline(always)]
            fn rank(self, descending: bool) -> $rank {
                let ($x, sign) = (self, 1 << (<$rank>::BITS - 1));
                let signed = $signed;
                signed as $rank ^ if descending { !sign } else { sign }
            }

            #[inline(always)]
            fn entry(rank: $rank, position: usize) -> $entry {
                <$entry>::from(rank) << <$rank>::BITS | position as $entry
            }

            #[inline(always)]
            fn parts(entry: $entry) -> ($rank, i64) {
                ((entry >> <$rank>::BITS) as $rank, entry as $rank as i64)
            }
        }
    )+};
}

// Each row gives a signed integer in the same order as its type.
ranked! {
    i32: u32, u64, |x| x;
    i64: u64, u128, |x| x;
    f32: u32, u64, |x| {
        let size = x.abs().to_bits() as i32;
        if x.is_nan() { i32::MAX } else if x < 0.0 { -size } else { size }
    };
    f64: u64, u128, |x| {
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
    match computing(x.dtype())? {
        DType::F32 if is_narrow => positions_as::<f32>(x, dim, places),
        DType::I32 if is_narrow => positions_as::<i32>(x, dim, places),
        DType::F32 | DType::F64 => positions_as::<f64>(x, dim, places),
        _ => positions_as::<i64>(x, dim, places),
    }
}

fn positions_as<T: Ranked>(x: &Array, dim: usize, places: Places) -> Result<Array> {
    let (count, descending) = match places {
        Places::Smallest(count) => (count, false),
        Places::Largest(count) => (count, true),
        Places::Middle => (1, false),
    };
    let (len, lines) = (x.dims()[dim].max(1), Lines::new(x, dim));
    let is_wide = x.numel() / len >= STRIDED_LINES * threads::num_threads();
    let fewest = if is_wide && x.layout().strides()[dim] > 1 { STRIDED_LINES } else { 1 };
    let layout = line_major(&shape::replaced(x.dims(), dim, count), dim)?;
    build(DType::I64, layout, count * (SORT_GRAIN / len).max(fewest), &|start, out: &mut [i64]| {
        let (mut scratch, mut entries) = (Vec::new(), Vec::new());
        let values = lines.read::<T>(start / count..(start + out.len()) / count, &mut scratch)?;
        for (line, out) in values.chunks(len).zip(out.chunks_mut(count)) {
            if let Places::Middle = places {
                out[0] = middle(line, &mut entries)?;
                continue;
            }
            select(line, count, descending, &mut entries)?;
            if count <= COUNTED {
                for entry in &entries {
                    let place = entries.iter().filter(|&other| other < entry).count();
                    out[place] = T::parts(*entry).1;
                }
                continue;
            }
            sort(&mut entries);
            out.iter_mut().zip(&entries).for_each(|(out, &entry)| *out = T::parts(entry).1);
        }
        Ok(())
    })
}

fn middle<T: Ranked>(line: &[T], entries: &mut Vec<T::Entry>) -> Result<i64> {
    if let Some(nan) = line.iter().position(|x| x.partial_cmp(x).is_none()) {
        return Ok(nan as i64);
    }
    select(line, line.len(), false, entries)?;
    Ok(T::parts(*entries.select_nth_unstable((line.len() - 1) / 2).1).1)
}

/// Leaves the entries of the first `count` places, in any order, in linear time.
///
/// Candidates gather until there are twice too many, and are then cut back. The worst one that
/// stays is a bar that nearly all later elements fail, a vector at a time.
fn select<T: Ranked>(
    line: &[T],
    count: usize,
    descending: bool,
    entries: &mut Vec<T::Entry>,
) -> Result<()> {
    let room = 2 * count + SIEVE;
    let cut = |entries: &mut Vec<T::Entry>| {
        let bar = T::parts(*entries.select_nth_unstable(count - 1).1).0;
        entries.truncate(count);
        bar
    };
    let (head, rest) = line.split_at(room.min(line.len()));
    entries.clear();
    reserve(entries, line.len().min(room + SIEVE))?;
    entries.extend(head.iter().enumerate().map(|(at, x)| T::entry(x.rank(descending), at)));
    if count == line.len() {
        return Ok(());
    }
    let mut bar = cut(entries);
    let candidates = &mut *entries;
    vectorize!(for (index, block) in rest.chunks(SIEVE).enumerate() {
        let mut passed = (0..).zip(block).fold(0u32, |passed, (lane, x): (u32, _)| {
            passed | u32::from(x.rank(descending) < bar) << (lane % 32)
        });
        while passed != 0 {
            let lane = passed.trailing_zeros() as usize;
            candidates.push(T::entry(block[lane].rank(descending), room + index * SIEVE + lane));
            passed &= passed - 1;
        }
        if candidates.len() >= room {
            bar = cut(candidates);
        }
    });
    cut(entries);
    Ok(())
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
    fn one_long_line_sorts_alike_on_any_threads() {
        let x = Rng::new(51).contiguous(DType::F16, &[50_001], 9.0);
        let expected = stable_order(&values(&x), true);
        at_every_thread_count(|| {
            assert!(values::<i64>(&positions(&x, 0, Places::Largest(50_001)).unwrap()) == expected);
        });
    }
}
