//! Kernels that give indices, or count them.

use super::steps::check_integers;
use crate::array::Array;
use crate::buffer::Buffer;
use crate::dtype::DType::{self, I64};
use crate::dtype::{Format, Kind, kind};
use crate::element::Element;
use crate::layout::Layout;
use crate::ops::copy;
use crate::strided::GRAIN;
use crate::strided::lines::{Lines, build, reserve};
use crate::threads::ranges::spans;
use crate::threads::{Disjoint, try_for_each};
use crate::{ensure, error, error::Result, with_number};
use std::hint::select_unpredictable;

/// `array` as row-major elements of `dtype`. It is copied only if it is not that already.
fn packed(array: &Array, dtype: DType) -> Result<Array> {
    let is_packed = array.dtype() == dtype && array.layout().is_contiguous();
    if is_packed { Ok(array.clone()) } else { copy::contiguous(array, dtype) }
}

fn elements<T: Element>(packed: &Array) -> &[T] {
    packed.as_slice().expect("a packed array of this type")
}

/// The row-major number of each element that is not zero, in order.
pub fn flat_nonzero(array: &Array) -> Result<Array> {
    let lines = Lines::row_major(array);
    let blocks = array.numel().div_ceil(GRAIN);
    let span = |block: usize| block * GRAIN..array.numel().min((block + 1) * GRAIN);
    let mut ends = build(I64, Layout::contiguous(&[blocks])?, 4, &|first, counts: &mut [i64]| {
        let mut scratch = Vec::new();
        for (count, block) in counts.iter_mut().zip(first..) {
            let mask = lines.read_span::<bool>(span(block), &mut scratch)?;
            *count = mask.iter().fold(0u16, |sum, &set| sum.wrapping_add(set.into())).into();
        }
        Ok(())
    })?;
    const { assert!(GRAIN <= u16::MAX as usize) };
    let ends = ends.as_mut_slice::<i64>().expect("a new array");
    (1..blocks).for_each(|block| ends[block] += ends[block - 1]);
    let start = |block: usize| ends[..block].last().map_or(0, |&end| end as usize);

    let mut found = copy::full(&[start(blocks)], 0.into(), I64)?;
    let slots = Disjoint::new(found.as_mut_slice::<i64>().expect("a new array"));
    try_for_each(blocks, |block| {
        // SAFETY: the starts only grow, so each block has its own range.
        let out = unsafe { slots.slice(start(block)..start(block + 1)) };
        let mut scratch = Vec::new();
        let mut len = 0;
        // Writing each candidate and keeping the set ones has no branch to mispredict.
        for (&set, number) in
            lines.read_span::<bool>(span(block), &mut scratch)?.iter().zip(span(block))
        {
            let Some(slot) = out.get_mut(len) else { break };
            *slot = number as i64;
            len += usize::from(set);
        }
        Ok(())
    })?;
    Ok(found)
}

/// A row for each element that is not zero, in row-major order, with its index in each dim.
pub fn nonzero(array: &Array) -> Result<Array> {
    let flat = flat_nonzero(array)?;
    let dims = array.dims();
    let rank = array.rank();
    let numbers = elements::<i64>(&flat);
    let layout = Layout::contiguous(&[flat.numel(), rank])?;
    if rank < 2 {
        return Ok(flat.with_layout(layout));
    }
    build(I64, layout, GRAIN.next_multiple_of(rank), &|start, out: &mut [i64]| {
        for (row, &number) in out.chunks_exact_mut(rank).zip(&numbers[start / rank..]) {
            let mut rest = number as usize;
            for dim in (1..rank).rev() {
                row[dim] = (rest % dims[dim]) as i64;
                rest /= dims[dim];
            }
            row[0] = rest as i64;
        }
        Ok(())
    })
}

/// 0 as often as the first of `counts` says, then 1 as often as the second, and so on.
pub fn repeated(counts: &Array) -> Result<Array> {
    let counts = copy::to_vec::<i64>(counts)?;
    let mut total = 0usize;
    for &count in &counts {
        ensure!(count >= 0, Value, "cannot repeat an element {count} times");
        let sum = usize::try_from(count).ok().and_then(|count| total.checked_add(count));
        total = sum.ok_or_else(|| error!(Memory, "the sum of the repeats overflows"))?;
    }
    let mut steps = Vec::new();
    reserve(&mut steps, total)?;
    for (&count, step) in counts.iter().zip(0i64..) {
        steps.resize(steps.len() + count as usize, step);
    }
    Array::from_buffer(Buffer::from_vec(steps)?, &[total])
}

/// How often each of 0, 1, 2 and so on is in the vector `labels`, in at least `minlength` counts.
pub fn bincount(labels: &Array, minlength: usize) -> Result<Array> {
    let mut counts = Vec::new();
    lengthen(&mut counts, minlength)?;
    if labels.numel() > 0 {
        check_integers(labels)?;
        let lines = Lines::row_major(labels);
        let mut scratch = Vec::new();
        for piece in spans(labels.numel(), GRAIN) {
            let mut rest = lines.read_span::<i64>(piece, &mut scratch)?;
            while let unknown @ &[label, ..] = count_known(&mut counts, rest) {
                rest = unknown;
                ensure!(
                    (0..i64::MAX).contains(&label),
                    Index,
                    "the label {label} cannot be counted"
                );
                lengthen(&mut counts, usize::try_from(label + 1).unwrap_or(usize::MAX))?;
            }
        }
    }
    counts.shrink_to_fit();
    let len = counts.len();
    Array::from_buffer(Buffer::from_vec(counts)?, &[len])
}

/// Counts `labels` up to the first that `counts` has no place for, and gives the rest.
fn count_known<'a>(counts: &mut [i64], labels: &'a [i64]) -> &'a [i64] {
    for (nth, &label) in labels.iter().enumerate() {
        if label as u64 >= counts.len() as u64 {
            return &labels[nth..];
        }
        counts[label as usize] += 1;
    }
    &[]
}

fn lengthen(counts: &mut Vec<i64>, len: usize) -> Result<()> {
    let room = counts.try_reserve(len - counts.len());
    ensure!(room.is_ok(), Memory, "cannot allocate {len} counts");
    counts.resize(len, 0);
    Ok(())
}

/// For each of `values`, where it would go in the ascending last dim of `sorted`: before its equals,
/// or after them if `right`. They are compared in the dtype of `values`, which is not the narrower.
/// `sorted` has one row, or one for each of theirs.
pub fn searchsorted(sorted: &Array, values: &Array, right: bool) -> Result<Array> {
    let len = sorted.dims()[sorted.rank() - 1];
    let per_row =
        if sorted.rank() == 1 { values.numel() } else { values.dims()[values.rank() - 1] };
    let probes = 1 + len.max(1).ilog2() as usize;
    let layout = Layout::contiguous(values.dims())?;
    // Halves are compared as `f32`, to which an integer would be rounded less.
    let rounded = match kind(values.dtype()) {
        Kind::Float(Format::F16 | Format::BF16) | Kind::Complex(_) => values.dtype(),
        Kind::Float(Format::F32 | Format::F64) | Kind::Bool | Kind::Unsigned | Kind::Signed => {
            sorted.dtype()
        }
    };
    let sorted = &copy::into_dtype(sorted.clone(), rounded)?;
    with_number!(values.dtype(), T => {
        let values = packed(values, T::DTYPE)?;
        let values = elements::<T>(&values);
        // A few searches do not repay a copy of the sequence.
        let is_few = values.len().saturating_mul(probes) < sorted.numel();
        let sorted = if is_few { sorted.clone() } else { packed(sorted, T::DTYPE)? };
        let rows = sorted.as_slice::<T>();
        let lines = Lines::new(&sorted, sorted.rank() - 1);
        build(I64, layout, GRAIN / probes / 4, &|start, out: &mut [i64]| {
            for (out, nth) in out.iter_mut().zip(start..) {
                let row = nth / per_row;
                *out = match rows.map(|rows| &rows[row * len..][..len]) {
                    Some(row) => place_of(values[nth], len, |at| row[at], right),
                    None => place_of(values[nth], len, |at| sorted.read(lines.position(row, at)), right),
                } as i64;
            }
            Ok(())
        })
    })
}

/// A plain bisection. NaNs leave a row unordered, and then its probes decide as PyTorch's do.
#[inline]
fn place_of<T: Element + PartialOrd>(
    value: T,
    len: usize,
    row: impl Fn(usize) -> T,
    right: bool,
) -> usize {
    let mut low = 0;
    let mut high = len;
    while low < high {
        let middle = low.midpoint(high);
        let is_before = if right { row(middle) > value } else { row(middle) >= value };
        low = select_unpredictable(is_before, low, middle + 1);
        high = select_unpredictable(is_before, middle, high);
    }
    low
}
