//! Writing or adding elements at indices.
//!
//! Each element of the target belongs to one task, which gives it its terms in the order of the
//! index. So how the work is shared cannot change the result.

use super::cell::{Term, Update, with_copy};
use super::indexed::{Indexing, Owned, check_shape};
use super::nest::{Axis, Nest, Offsets};
use crate::array::Array;
use crate::dtype::{DType, is_half};
use crate::element::{Complex, Element};
use crate::error::Result;
use crate::ops::complex::with_parts;
use crate::ops::copy;
use crate::strided::GRAIN;
use crate::{threads, with_narrow_number};

/// The fewest neighbouring elements that a task owns. With fewer, threads fight over cache lines.
pub(super) const OWNED_SPAN: usize = 32;

/// What a scattered element does to the one that is there.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Combine {
    /// The last to arrive stays.
    Replace,
    /// All are added, half types in `f32`.
    Add,
}

/// The inverse of [`gather`](super::gather): `target` with each element of `source`, which
/// broadcasts to the shape of `index`, put where that names. It reuses a writable `target`.
pub fn scatter(
    target: Array,
    dim: usize,
    index: &Array,
    source: &Array,
    combine: Combine,
) -> Result<Array> {
    let dtype = target.dtype();
    let wide = if combine == Combine::Add && is_half(dtype) { DType::F32 } else { dtype };
    let moving: Moving = match combine {
        Combine::Replace => replace,
        Combine::Add if dtype == DType::Bool => add::<bool>,
        Combine::Add if dtype.is_complex() => with_parts!(dtype, T => add::<Complex<T>>),
        Combine::Add => with_narrow_number!(dtype, T => {
            assert_eq!(T::DTYPE, wide);
            add::<T>
        }),
    };
    let source = copy::into_dtype(source.clone(), wide)?;
    let source = source.with_layout(source.layout().broadcast_to(index.dims())?);
    check_shape(&target, dim, index)?;
    let is_ready = target.is_writable() && dtype == wide;
    let target = if is_ready { target } else { copy::cast(&target, wide)? };
    if index.numel() > 0 {
        assert!(target.is_writable());
        let indexing = Indexing::new(&target, dim, index, &source);
        // SAFETY: the shapes are checked, and the target is unique, does not overlap itself and is
        // of the dtype that `moving` is for. Shares write different elements of it.
        for_each_share(&indexing, &target, dim, &|share| unsafe { moving(&indexing, share) });
        indexing.finish()?;
    }
    copy::into_dtype(target, dtype)
}

/// A task's part of the work.
pub(super) struct Share<'a> {
    nest: &'a Nest,
    origin: Offsets,
    owned: Owned,
    /// The bytes of an element.
    size: usize,
}

/// Does a share's work, under the conditions of [`Indexing::mover`].
pub(super) type Moving = unsafe fn(&Indexing, Share);

/// # Safety
/// See [`Moving`].
unsafe fn replace(indexing: &Indexing, Share { nest, origin, owned, size }: Share) {
    // SAFETY: the caller's promise.
    with_copy!(nest.cell * size, copy => nest.in_order(&unsafe {
        indexing.mover::<false, _>(nest, origin, owned, copy)
    }));
}

/// # Safety
/// See [`Moving`]. The elements are `T`s.
pub(super) unsafe fn add<T: Term>(indexing: &Indexing, share: Share) {
    // SAFETY: the caller's promise.
    unsafe { fold(indexing, share, T::add) }
}

/// Replaces each element of the target with what `combine` makes of it and the one that arrives.
///
/// # Safety
/// See [`Moving`]. The elements are `T`s.
pub(super) unsafe fn fold<T: Copy>(
    indexing: &Indexing,
    share: Share,
    combine: impl Fn(T, T) -> T + Sync,
) {
    // SAFETY: the caller's promise.
    unsafe {
        update(
            indexing,
            share,
            #[inline(always)]
            |terms: &[T], totals: &mut [T]| {
                for (total, &term) in totals.iter_mut().zip(terms) {
                    *total = combine(*total, term);
                }
            },
        );
    }
}

/// Runs `body` on each cell of the source, and the cell of the target that it goes to.
///
/// # Safety
/// See [`Moving`]. The elements are `T`s.
pub(super) unsafe fn update<T>(
    indexing: &Indexing,
    Share { nest, origin, owned, .. }: Share,
    body: impl Fn(&[T], &mut [T]) + Sync,
) {
    let single = Update::<T, T, _, true>::new(1, &body);
    let row = Update::<T, T, _, false>::new(nest.cell, &body);
    // SAFETY: the caller's promise.
    unsafe {
        match nest.cell {
            1 => nest.in_order(&indexing.mover::<false, _>(nest, origin, owned, single)),
            _ => nest.in_order(&indexing.mover::<false, _>(nest, origin, owned, row)),
        }
    }
}

/// Cuts the work into shares that write different elements, and runs them on any threads.
pub(super) fn for_each_share(
    indexing: &Indexing,
    target: &Array,
    dim: usize,
    work: &(dyn Fn(Share) + Sync),
) {
    let size = target.dtype().size();
    let order = target.layout().memory_order();
    let whole = Nest::new(order.iter().rev().map(|&dim| indexing.axis(dim)), size);
    let share = |owned| work(Share { nest: &whole, origin: Offsets::default(), owned, size });
    let steps = |dim: usize| indexing.axis(dim).size;
    let tasks =
        threads::num_threads().min((0..target.rank()).map(steps).product::<usize>() / GRAIN);
    if tasks < 2 {
        return share(Owned::ALL);
    }
    let strides = target.layout().strides();
    let per_task =
        |other: usize| steps(other).div_ceil(tasks).max(OWNED_SPAN.div_ceil(strides[other].max(1)));
    let pieces = |other: usize| steps(other).div_ceil(per_task(other));
    let others = order.iter().copied().filter(|&other| other != dim);
    let cut = others.rev().max_by_key(|&other| pieces(other));
    let has_rows = whole.cell >= OWNED_SPAN;
    match cut.filter(|&cut| !has_rows || (strides[cut] > strides[dim] && pieces(cut) == tasks)) {
        Some(cut) => threads::for_each_range(steps(cut), per_task(cut), |range| {
            let part = Axis { size: range.len(), ..indexing.axis(cut) };
            let axis = |&dim: &usize| if dim == cut { part } else { indexing.axis(dim) };
            let nest = &Nest::new(order.iter().rev().map(axis), size);
            let origin = Offsets::default().advanced(part.strides, range.start);
            work(Share { nest, origin, owned: Owned::ALL, size });
        }),
        // Rows stay whole. Dealing them by their low bits evens out indices that favour a range.
        None if has_rows => {
            let owners = tasks.next_power_of_two();
            let mask = owners as u64 - 1;
            threads::for_each(owners, |owner| share(Owned { mask, owner: owner as u64 }));
        }
        None => share(Owned::ALL),
    }
}
