//! The positions of a line's elements in sorted order: all of them, the first few, or the middle one.
//!
//! An element becomes one integer, its rank above its position. No two of those are equal,
//! so every way of ordering them gives the one stable order, on any number of threads.
//! A long line is read in pieces, so that a narrow dtype is never widened as a whole.

mod compare;
mod radix;
mod rank;
mod rows;

pub use rows::row_order;

use crate::array::Array;
use crate::buffer::Buffer;
use crate::dtype::{Compute, DType, compute, is_integral};
use crate::strided::lines::{Lines, PIECE, build, line_major};
use crate::{error::Result, shape, threads};
use compare::{SORT_GRAIN, Selection, sort};
use radix::LongLine;
use rank::Ranked;

/// The lines that a task reads at once if they are strided, so that it uses whole cache lines.
const STRIDED_LINES: usize = 16;

/// A line of so many integers repays the histograms of a radix sort.
const RADIX_FROM: usize = 4096;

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

/// The first position of each different element of the vector `x`, in rising order. `None` unless
/// they are integers of a small range, which need no sort.
pub fn distinct(x: &Array) -> Result<Option<Array>> {
    if x.numel() == 0 {
        return Ok(None);
    }
    let line = LongLine { lines: &Lines::new(x, 0), first: 0, len: x.numel() };
    let firsts = match compute(x.dtype())? {
        Compute::I32 => line.distinct::<i32>()?,
        Compute::I64 => line.distinct::<i64>()?,
        Compute::F32 | Compute::F64 => None,
    };
    let Some(firsts) = firsts else { return Ok(None) };
    let len = firsts.len();
    Array::from_buffer(Buffer::from_vec(firsts)?, &[len]).map(Some)
}

fn positions_as<T: Ranked>(x: &Array, dim: usize, places: Places) -> Result<Array> {
    let count = match places {
        Places::Smallest(count) | Places::Largest(count) => count,
        Places::Middle => 1,
    };
    let len = x.dims()[dim].max(1);
    let lines = Lines::new(x, dim);
    let layout = line_major(&shape::replaced(x.dims(), dim, count), dim)?;
    if len > PIECE || (len >= RADIX_FROM && count == len && is_integral(T::DTYPE)) {
        return build(DType::I64, layout, count, &|start, out: &mut [i64]| {
            find::<T>(&LongLine { lines: &lines, first: start / count * len, len }, places, out)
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

fn find<T: Ranked>(line: &LongLine, places: Places, out: &mut [i64]) -> Result<()> {
    if let Places::Middle = places {
        out[0] = line.middle::<T>()? as i64;
        return Ok(());
    }
    let descending = matches!(places, Places::Largest(_));
    let is_whole = out.len() == line.len;
    // The ranks of floats differ in most bits, and a sort in place takes half the memory.
    if is_whole && is_integral(T::DTYPE) && line.radix_sort::<T>(descending, out)? {
        return Ok(());
    }
    if is_whole && let Some(entries) = T::as_entries(out) {
        line.for_each_piece(&mut |start, piece: &[T]| {
            for ((entry, x), at) in entries[start..].iter_mut().zip(piece).zip(start..) {
                *entry = T::entry(x.rank(descending), at);
            }
        })?;
        sort(entries);
        out.iter_mut().for_each(|entry| *entry &= i64::from(u32::MAX));
    } else {
        let mut selection = Selection::<T>::new(places, line.len)?;
        line.for_each_piece(&mut |start, piece| selection.offer(start, piece))?;
        selection.finish(out);
    }
    Ok(())
}

#[cfg(test)]
mod tests;
