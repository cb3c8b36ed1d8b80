//! Combining an array over all ranks.
//!
//! Each rank is sent its piece of everyone's array, combines those in rank order, and sends the result
//! to all. That moves as few bytes as can be, and every element is computed once, so all ranks get the
//! same bits. MPI's own reduction promises neither that nor an order, and has no half types.

use super::link::Link;
use crate::backend::complex::{as_complex, as_real};
use crate::backend::{Array, Element, Result, bf16, dtype, f16, with_element};
use half::slice::HalfFloatSliceExt;
use mpi::traits::Equivalence;
use std::mem;
use std::ops::{Add, Div, Mul};

/// The most that one message holds. Longer ones hide more latency, and shorter ones stay in the cache.
const PIECE_BYTES: usize = 1 << 20;

/// The elements that are combined at a time, on the stack.
const BLOCK: usize = 1 << 10;

/// How [`World::all_reduce`](super::World::all_reduce) combines the ranks' elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ReduceOp {
    /// Integers wrap, and bools give whether any is true.
    Sum,
    /// Of floats and complex numbers only.
    Mean,
    /// Integers wrap, and bools give whether all are true.
    Product,
    /// NaN wins.
    Min,
    /// NaN wins.
    Max,
}

/// Combines `array`, which is row-major and unshared, in place. A mean counts this rank `weight`
/// times; with 0, not even its NaNs count.
pub(super) fn all_reduce(
    link: &mut Link,
    call: &str,
    mut array: Array,
    op: ReduceOp,
    weight: usize,
) -> Result<Array> {
    if array.dtype().is_complex() && matches!(op, ReduceOp::Sum | ReduceOp::Mean) {
        return as_complex(all_reduce(link, call, as_real(array)?, op, weight)?);
    }
    dtype::check_real(array.dtype())?;
    let call = format!("{call} of {} {:?}", array.dtype(), array.dims());
    let weights = link.greet(&call, weight as u64)?;
    // Equal weights become ones, which round nothing.
    let most = weights.iter().copied().fold(1, u64::max);
    let weights: Vec<f64> = weights.iter().map(|&weight| weight as f64 / most as f64).collect();
    with_element!(@rows array.dtype(), T, {
        in_rounds::<T>(link, array.as_mut_slice().expect("an exclusive array"), op, &weights)
    }; Bool bool, U8 u8, U16 u16, U32 u32, U64 u64, I8 i8, I16 i16, I32 i32, I64 i64,
        F16 f16, BF16 bf16, F32 f32, F64 f64);
    Ok(array)
}

fn in_rounds<T: Wire>(link: &mut Link, values: &mut [T], op: ReduceOp, weights: &[f64]) {
    let (rank, size) = (link.rank, link.size);
    let mut scratch: Box<Vec<T>> =
        mem::replace(&mut link.scratch, Box::new(())).downcast().unwrap_or_default();
    for round in values.chunks_mut(PIECE_BYTES / size_of::<T>() * size) {
        let piece_len = round.len().div_ceil(size);
        let mut pieces: Vec<&mut [T]> = round.chunks_mut(piece_len).collect();
        pieces.resize_with(size, Default::default);
        let own = mem::take(&mut pieces[rank]);

        scratch.resize(scratch.len().max(piece_len * size), T::default());
        let mut terms: Vec<&mut [T]> =
            scratch.chunks_mut(piece_len).take(size).map(|term| &mut term[..own.len()]).collect();
        link.exchange(|to| T::raw(pieces[to]), terms.iter_mut().map(|term| T::raw_mut(term)));
        combine(own, rank, &terms, op, weights);
        link.exchange(|_| T::raw(own), pieces.iter_mut().map(|piece| T::raw_mut(piece)));
    }
    link.scratch = scratch;
}

/// Overwrites `own` with its combination with the `terms` of the other ranks.
fn combine<T: Wire>(own: &mut [T], rank: usize, terms: &[&mut [T]], op: ReduceOp, weights: &[f64]) {
    fn fold<T: Wire>(totals: &mut [T::Wide], term: &[T], f: impl Fn(T::Wide, T::Wide) -> T::Wide) {
        totals.iter_mut().zip(term).for_each(|(total, &x)| *total = f(*total, x.into()));
    }
    let (mut totals, count) = ([T::Wide::default(); BLOCK], T::Wide::of(weights.iter().sum()));
    for (block, own) in own.chunks_mut(BLOCK).enumerate() {
        let counted = weights.iter().enumerate().filter(|&(_, &weight)| weight > 0.0);
        for (nth, (from, &weight)) in counted.enumerate() {
            let term =
                if from == rank { &*own } else { &terms[from][block * BLOCK..][..own.len()] };
            let (totals, weight) = (&mut totals, T::Wide::of(weight));
            match op {
                _ if nth == 0 => fold(totals, term, |_, x| x.times(weight)),
                ReduceOp::Sum | ReduceOp::Mean => {
                    fold(totals, term, |a, x| a.plus(x.times(weight)))
                }
                ReduceOp::Product => fold(totals, term, Wide::times),
                ReduceOp::Min => fold(totals, term, |a, x| if a <= x || is_nan(a) { a } else { x }),
                ReduceOp::Max => fold(totals, term, |a, x| if a >= x || is_nan(a) { a } else { x }),
            }
        }
        if op == ReduceOp::Mean {
            totals.iter_mut().for_each(|total| *total = *total / count);
        }
        own.iter_mut().zip(&totals).for_each(|(own, &total)| *own = T::narrow(total));
    }
}

fn is_nan<T: PartialOrd>(x: T) -> bool {
    x.partial_cmp(&x).is_none()
}

/// A type that elements are combined in.
trait Wide: Element + PartialOrd + Div<Output = Self> {
    fn of(weight: f64) -> Self;
    fn plus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;
}

macro_rules! wide {
    ($($type:ty: $plus:path, $times:path;)+) => {$(
        impl Wide for $type {
            fn of(weight: f64) -> Self {
                weight as Self
            }
            fn plus(self, other: Self) -> Self {
                $plus(self, other)
            }
            fn times(self, other: Self) -> Self {
                $times(self, other)
            }
        }
    )+};
}

wide! {
    i64: i64::wrapping_add, i64::wrapping_mul;
    u64: u64::wrapping_add, u64::wrapping_mul;
    f32: Add::add, Mul::mul;
    f64: Add::add, Mul::mul;
}

/// An element: what MPI carries it as, and what it is combined in.
trait Wire: Element {
    type Raw: Equivalence;
    type Wide: Wide + From<Self>;
    fn raw(values: &[Self]) -> &[Self::Raw];
    fn raw_mut(values: &mut [Self]) -> &mut [Self::Raw];
    fn narrow(total: Self::Wide) -> Self;
}

macro_rules! wire {
    ($($($type:ty),+ => $raw:ty, $wide:ty, |$x:ident| $shared:expr, $unique:expr, $narrow:expr;)+) => {$($(
        impl Wire for $type {
            type Raw = $raw;
            type Wide = $wide;
            fn raw($x: &[Self]) -> &[$raw] {
                $shared
            }
            fn raw_mut($x: &mut [Self]) -> &mut [$raw] {
                $unique
            }
            fn narrow($x: $wide) -> Self {
                $narrow
            }
        }
    )+)+};
}

wire! {
    bool => Self, i64, |x| x, x, x != 0;
    u8, u16, u32, i8, i16, i32 => Self, i64, |x| x, x, x as Self;
    i64, u64, f32, f64 => Self, Self, |x| x, x, x;
    f16, bf16 => u16, f32, |x| x.reinterpret_cast(), x.reinterpret_cast_mut(), Self::from_f32(x);
}
