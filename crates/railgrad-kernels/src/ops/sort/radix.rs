//! Ordering long lines by counting: an LSD radix sort, and an MSD radix selection.
//!
//! Both first find the range of the ranks, and spend passes only on the bits in which those differ.

use super::rank::{Ranked, first_nan};
use crate::dtype::DType;
use crate::ops::copy;
use crate::strided::lines::{Lines, PIECE};
use crate::threads::ranges::spans;
use crate::{error::Result, vectorize};

/// The most bits that one count settles. More need a larger histogram.
const WIDEST_DIGIT: u32 = 16;

/// The bits of a digit, in a sort of several passes. With more, a pass writes to more places at once
/// than the caches hold.
const SORT_DIGIT: u32 = 11;

/// The `len` elements of `lines` from the `first` on.
pub(super) struct LongLine<'a> {
    pub lines: &'a Lines<'a>,
    pub first: usize,
    pub len: usize,
}

/// The ranks of a line, as unsigned integers in the same order and with as few bits as can be.
#[derive(Clone, Copy)]
struct Keys {
    descending: bool,
    least: i64,
    /// The low bits that all ranks share.
    shared: u32,
    bits: u32,
}

impl Keys {
    fn of<T: Ranked>(line: &LongLine, descending: bool) -> Result<Self> {
        let mut least = i64::MAX;
        let mut most = i64::MIN;
        let mut first = None;
        let mut differing = 0;
        line.for_each_piece(&mut |_, piece: &[T]| {
            let first = *first.get_or_insert(piece[0].rank(descending));
            let (low, high, changed) = vectorize!({
                let ranks = piece.iter().map(|x| x.rank(descending));
                ranks.fold((first, first, T::Rank::default()), |(low, high, changed), rank| {
                    (low.min(rank), high.max(rank), changed | (rank ^ first))
                })
            });
            least = least.min(low.into());
            most = most.max(high.into());
            differing |= changed.into();
        })?;
        let shared = differing.trailing_zeros() % i64::BITS;
        let bits = u64::BITS - (most.abs_diff(least) >> shared).leading_zeros();
        Ok(Self { descending, least, shared, bits })
    }

    #[inline(always)]
    fn key<T: Ranked>(self, x: &T) -> u64 {
        x.rank(self.descending).into().wrapping_sub(self.least) as u64 >> self.shared
    }
}

impl LongLine<'_> {
    /// Calls `visit` with each piece in turn, and the position at which that starts.
    pub fn for_each_piece<T: Ranked>(&self, visit: &mut dyn FnMut(usize, &[T])) -> Result<()> {
        let mut scratch = Vec::new();
        for piece in spans(self.len, PIECE) {
            let elements = self.first + piece.start..self.first + piece.end;
            visit(piece.start, self.lines.read_span(elements, &mut scratch)?);
        }
        Ok(())
    }

    /// Writes all positions in sorted order, and says so, if a key and a position fit one word.
    ///
    /// With a single digit this is a counting sort, which needs no memory besides `out`.
    pub fn radix_sort<T: Ranked>(&self, descending: bool, out: &mut [i64]) -> Result<bool> {
        let keys = Keys::of::<T>(self, descending)?;
        let position_bits = self.len.next_power_of_two().ilog2();
        if keys.bits + position_bits > u64::BITS || u32::try_from(self.len).is_err() {
            return Ok(false);
        }
        let is_one_digit = keys.bits <= WIDEST_DIGIT.min(self.len.ilog2());
        let passes = if is_one_digit { 1 } else { keys.bits.div_ceil(SORT_DIGIT) };
        let digit_bits = keys.bits.div_ceil(passes);
        let radix = 1usize << digit_bits;
        let digit = move |key: u64, pass: u32| (key >> (pass * digit_bits)) as usize & (radix - 1);

        let mut places = vec![0u32; passes as usize * radix];
        self.for_each_piece(&mut |_, piece: &[T]| {
            for (counts, pass) in places.chunks_mut(radix).zip(0..) {
                count(counts, piece, move |x| digit(keys.key(x), pass));
            }
        })?;
        for counts in places.chunks_mut(radix) {
            counts.iter_mut().fold(0, |before, count| before + std::mem::replace(count, before));
        }

        let mut spare = copy::full(&[if passes > 1 { self.len } else { 0 }], 0.into(), DType::I64)?;
        let mut from = spare.as_mut_slice::<i64>().expect("a new array");
        let mut to = out;
        // The last pass has to end in `out`.
        if passes % 2 == 0 {
            std::mem::swap(&mut from, &mut to);
        }
        let last = |pass: u32| if pass + 1 == passes { (1 << position_bits) - 1 } else { u64::MAX };
        let of_entry = |pass| move |entry: u64| digit(entry >> position_bits, pass);
        self.for_each_piece(&mut |start, piece: &[T]| {
            let entries = piece.iter().zip(start as u64..);
            let entries = entries.map(move |(x, at)| keys.key(x) << position_bits | at);
            distribute(entries, of_entry(0), last(0), &mut places[..radix], to);
        })?;
        for (places, pass) in places.chunks_mut(radix).zip(0..).skip(1) {
            std::mem::swap(&mut from, &mut to);
            let entries = from.iter().map(|&entry| entry as u64);
            distribute(entries, of_entry(pass), last(pass), places, to);
        }
        Ok(true)
    }

    /// The first position of each rank, in rising order, if a table of the ranks is small.
    pub fn distinct<T: Ranked>(&self) -> Result<Option<Vec<i64>>> {
        let keys = Keys::of::<T>(self, false)?;
        if keys.bits > WIDEST_DIGIT.min(self.len.ilog2()) {
            return Ok(None);
        }
        let mut firsts = vec![i64::MAX; 1 << keys.bits];
        self.for_each_piece(&mut |start, piece: &[T]| {
            let firsts = &mut firsts[..];
            for (key, at) in piece.iter().map(move |x| keys.key(x)).zip(start as i64..) {
                firsts[key as usize] = firsts[key as usize].min(at);
            }
        })?;
        firsts.retain(|&at| at < i64::MAX);
        Ok(Some(firsts))
    }

    /// The position of the lower median, or of the first NaN. Each pass counts the keys by their next
    /// digit, and stores no element.
    pub fn middle<T: Ranked>(&self) -> Result<usize> {
        let keys = Keys::of::<T>(self, false)?;
        let passes = keys.bits.div_ceil(WIDEST_DIGIT);
        let digit_bits = keys.bits.div_ceil(passes.max(1));
        // The digits that are settled, and the middle's place among the keys that start with them.
        let mut prefix = 0;
        let mut place = (self.len - 1) / 2;
        for shift in (0..passes).rev().map(|pass| pass * digit_bits) {
            let mut counts = vec![0usize; 1 << digit_bits];
            let least = prefix << digit_bits;
            self.for_each_piece(&mut |_, piece: &[T]| {
                let counts = &mut counts[..];
                for digit in piece.iter().map(move |x| (keys.key(x) >> shift).wrapping_sub(least)) {
                    if digit < counts.len() as u64 {
                        counts[digit as usize] += 1;
                    }
                }
            })?;
            let mut digit = 0;
            while place >= counts[digit] {
                place -= counts[digit];
                digit += 1;
            }
            prefix = least | digit as u64;
        }
        let mut nan = None;
        let mut middle = 0;
        let mut ties = 0;
        self.for_each_piece(&mut |start, piece: &[T]| {
            nan = nan.or_else(|| first_nan(piece).map(|at| start + at));
            for (_, at) in piece.iter().zip(start..).filter(move |(x, _)| keys.key(*x) == prefix) {
                middle = if ties == place { at } else { middle };
                ties += 1;
            }
        })?;
        Ok(nan.unwrap_or(middle))
    }
}

#[inline(never)] // As an argument, `counts` is known to overlap nothing that the loop reads.
fn count<T>(counts: &mut [u32], values: &[T], digit: impl Fn(&T) -> usize) {
    values.iter().for_each(|x| counts[digit(x)] += 1);
}

/// Puts the `kept` bits of each entry at the next free place for its digit.
#[inline(never)]
fn distribute(
    entries: impl Iterator<Item = u64>,
    digit: impl Fn(u64) -> usize,
    kept: u64,
    places: &mut [u32],
    out: &mut [i64],
) {
    for entry in entries {
        let place = &mut places[digit(entry)];
        out[*place as usize] = (entry & kept) as i64;
        *place += 1;
    }
}
