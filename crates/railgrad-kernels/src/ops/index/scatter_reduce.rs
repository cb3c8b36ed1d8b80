//! Scatters that reduce the elements which meet, and the two passes of an extreme's gradient.
//!
//! They share the loops of the other scatters, so a broadcast index moves whole rows.

use super::cell::Update;
use super::indexed::{Indexing, Owned, check_shape};
use super::nest::{Nest, Offsets};
use super::scatter::{Moving, OWNED_SPAN, add, fold, for_each_share, update};
use crate::array::Array;
use crate::dtype::{DType, computing};
use crate::element::Element;
use crate::layout::Layout;
use crate::number::{Float, Number};
use crate::ops::binary::{Binary, binary};
use crate::ops::copy;
use crate::scalar::Scalar;
use crate::strided::{GRAIN, Input};
use crate::threads::{self, ranges};
use crate::{error::Result, with_float, with_number};
use std::mem::MaybeUninit;

/// The fewest elements of a part for each one of its target. Fewer make more tasks, and more spread
/// the cost of filling and merging the partial results.
const ARRIVALS_PER_PART: usize = 4;

/// The most parts, which bounds the work of merging them on one thread.
const MOST_PARTS: usize = 16;

/// What the elements that meet become. NaN is the extreme wherever there is one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it")]
pub enum Fold {
    Sum,
    Product,
    Largest,
    Smallest,
}

impl Fold {
    /// An array of what changes no result, in the type that `dtype` computes in.
    pub fn identities(self, dims: &[usize], dtype: DType) -> Result<Array> {
        let identity = with_number!(dtype, T => Scalar::from(match self {
            Self::Sum => T::ZERO,
            Self::Product => T::ONE,
            Self::Largest => T::LOWEST,
            Self::Smallest => T::HIGHEST,
        }));
        copy::full(dims, identity, computing(dtype)?)
    }

    fn moving<T: Number>(self) -> Moving {
        match self {
            Self::Sum => add::<T>,
            // SAFETY: the promise of a `Moving`.
            Self::Product => |indexing, share| unsafe { fold(indexing, share, T::times) },
            // SAFETY: likewise.
            Self::Largest => |indexing, share| unsafe { fold(indexing, share, T::maximum) },
            // SAFETY: likewise.
            Self::Smallest => |indexing, share| unsafe { fold(indexing, share, T::minimum) },
        }
    }

    fn merge(self, a: Array, b: Array) -> Result<Array> {
        let op = match self {
            Self::Sum => Binary::Add,
            Self::Product => Binary::Mul,
            Self::Largest => Binary::Maximum,
            Self::Smallest => Binary::Minimum,
        };
        let dtype = a.dtype();
        binary(op, Input::Owned(a), Input::Owned(b), dtype)
    }
}

/// `target` with each element of `source`, which broadcasts to the shape of `index`, folded into
/// the one that `index` names along `dim`. The result is of the type that `target` computes in.
///
/// Threads cannot share narrow rows. So a long index of those is cut into parts, by the shapes
/// alone, whose results are merged in order.
pub fn scatter_fold(
    target: &Array,
    dim: usize,
    index: &Array,
    source: &Array,
    op: Fold,
) -> Result<Array> {
    check_shape(target, dim, index)?;
    let dtype = computing(target.dtype())?;
    let source = copy::into_dtype(source.clone(), dtype)?;
    let source = source.with_layout(source.layout().broadcast_to(index.dims())?);
    let steps = index.dims()[dim];
    let is_narrow = index.numel() / OWNED_SPAN < steps;
    let affordable = index.numel() / ARRIVALS_PER_PART / target.numel().max(1);
    let parts = affordable.min(index.numel() / GRAIN).clamp(1, MOST_PARTS);
    if !is_narrow || parts == 1 {
        return fold_into(copy::cast(target, dtype)?, dim, index, &source, op);
    }
    let parts = 1 << parts.ilog2();
    let mut results = Vec::from_iter((0..parts).map(|_| None));
    threads::for_each_chunk(&mut results, 1, |nth, result| {
        let range = ranges::part(steps, 1, parts, nth);
        let part = |x: &Array| x.with_layout(x.layout().narrow(dim, range.start, range.len()));
        let start =
            if nth == 0 { copy::cast(target, dtype) } else { op.identities(target.dims(), dtype) };
        result[0] =
            Some(start.and_then(|start| fold_into(start, dim, &part(index), &part(&source), op)));
    });
    results.into_iter().flatten().reduce(|a, b| op.merge(a?, b?)).expect("there are parts")
}

fn fold_into(target: Array, dim: usize, index: &Array, source: &Array, op: Fold) -> Result<Array> {
    check_shape(&target, dim, index)?;
    let moving = with_number!(target.dtype(), T => {
        assert_eq!(T::DTYPE, target.dtype());
        op.moving::<T>()
    });
    if index.numel() > 0 {
        assert!(target.is_writable());
        let indexing = Indexing::new(&target, dim, index, source);
        // SAFETY: the shapes are checked, and the target is unique, does not overlap itself and is
        // of the dtype that `moving` is for. Shares write different elements of it.
        for_each_share(&indexing, &target, dim, &|share| unsafe { moving(&indexing, share) });
        indexing.finish()?;
    }
    Ok(target)
}

/// The elements of one row-major array, found by the cells of another of its shape and type. That
/// gives a loop over two arrays a third operand.
#[derive(Clone, Copy)]
struct Beside<'a, T> {
    elements: &'a [T],
    /// The address of the other array.
    origin: usize,
}

impl<'a, T: Float> Beside<'a, T> {
    fn new(array: &'a Array, other: &Array) -> Self {
        assert!(other.is_contiguous() && other.dims() == array.dims());
        Self { elements: array.as_slice().expect("row-major `T`s"), origin: other.as_ptr().addr() }
    }

    #[inline(always)]
    fn cell<O>(self, of_other: &[O]) -> &'a [T] {
        let start = (of_other.as_ptr().addr() - self.origin) / size_of::<T>();
        &self.elements[start..][..of_other.len()]
    }
}

fn row_major<T: Float>(array: &Array) -> Result<Array> {
    match array.as_slice::<T>() {
        Some(_) => Ok(array.clone()),
        None => copy::contiguous(array, T::DTYPE),
    }
}

#[inline(always)]
fn if_tied<T: Float>(x: T, extreme: T, then: T) -> T {
    if (x == extreme) | x.is_nan() { then } else { T::ZERO }
}

/// For each of the `extremes` that [`scatter_fold`] gave, how many elements of `source` reached it.
pub fn count_ties(extremes: &Array, dim: usize, index: &Array, source: &Array) -> Result<Array> {
    fn run<T: Float>(extremes: &Array, dim: usize, index: &Array, source: &Array) -> Result<Array> {
        let counts = copy::full(extremes.dims(), 0.into(), T::DTYPE)?;
        if index.numel() == 0 {
            return Ok(counts);
        }
        let extremes = row_major::<T>(extremes)?;
        let extremes = Beside::<T>::new(&extremes, &counts);
        let indexing = Indexing::new(&counts, dim, index, source);
        // SAFETY: the shapes are checked, and the counts are new `T`s. Shares write different ones.
        for_each_share(&indexing, &counts, dim, &|share| unsafe {
            update(
                &indexing,
                share,
                #[inline(always)]
                move |terms: &[T], counts: &mut [T]| {
                    let extremes = extremes.cell(counts);
                    for ((count, &x), &extreme) in counts.iter_mut().zip(terms).zip(extremes) {
                        *count += if_tied(x, extreme, T::ONE);
                    }
                },
            );
        });
        indexing.finish()?;
        Ok(counts)
    }
    check_shape(extremes, dim, index)?;
    with_float!(source.dtype(), T => run::<T>(extremes, dim, index, source))
}

/// For each element of `source` that reached the one of the `extremes` that `index` names, the one
/// of the `shares` at that place, and 0 for the others.
pub fn share_among_ties(
    shares: &Array,
    extremes: &Array,
    dim: usize,
    index: &Array,
    source: &Array,
) -> Result<Array> {
    fn run<T: Float>(inputs: [&Array; 3], dim: usize, index: &Array) -> Result<Array> {
        let [shares, extremes, source] = inputs.map(row_major::<T>);
        let [shares, extremes, source] = [shares?, extremes?, source?];
        // SAFETY: the nest covers it. A run is left unfinished only if `finish` fails, which drops it.
        let result = unsafe { Array::uninit(T::DTYPE, Layout::contiguous(index.dims())?) }?;
        if result.numel() == 0 {
            return Ok(result);
        }
        let extremes = Beside::<T>::new(&extremes, &shares);
        let terms = Beside::<T>::new(&source, &result);
        let indexing = Indexing::new(&shares, dim, index, &result);
        // SAFETY: the shapes are checked, the arrays hold `T`s, and the loop writes its whole cell.
        unsafe {
            gather_by(
                &indexing,
                index.rank(),
                #[inline(always)]
                move |shares: &[T], out: &mut [MaybeUninit<T>]| {
                    let pairs = terms.cell(out).iter().zip(extremes.cell(shares));
                    for ((out, &share), (&x, &extreme)) in out.iter_mut().zip(shares).zip(pairs) {
                        out.write(if_tied(x, extreme, share));
                    }
                },
            );
        }
        indexing.finish()?;
        Ok(result)
    }
    check_shape(shares, dim, index)?;
    with_float!(source.dtype(), T => run::<T>([shares, extremes, source], dim, index))
}

/// Runs `body` on each cell that the index names, and the cell of the direct array at its place.
///
/// # Safety
/// The shapes have passed [`check_shape`], both arrays hold `T`s, and the direct one is new.
unsafe fn gather_by<T>(
    indexing: &Indexing,
    rank: usize,
    body: impl Fn(&[T], &mut [MaybeUninit<T>]) + Sync,
) {
    let nest = &Nest::new((0..rank).rev().map(|dim| indexing.axis(dim)), size_of::<T>());
    let origin = Offsets::default();
    let single = Update::<T, _, _, true>::new(1, &body);
    let row = Update::<T, _, _, false>::new(nest.cell, &body);
    // SAFETY: the caller's promise, and each cell of the direct array lies in one run.
    unsafe {
        match nest.cell {
            1 => nest.in_parallel(&indexing.mover::<true, _>(nest, origin, Owned::ALL, single)),
            _ => nest.in_parallel(&indexing.mover::<true, _>(nest, origin, Owned::ALL, row)),
        }
    }
}
