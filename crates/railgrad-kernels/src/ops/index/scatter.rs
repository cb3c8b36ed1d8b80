//! Writing or adding elements at indices.
//!
//! Each element of the target belongs to one task, which gives it its terms in the order of the
//! index. So how the work is shared cannot change the result.

use super::{WHOLE_RUN, check, memory, origins, with_bits};
use crate::array::Array;
use crate::dtype::computing;
use crate::element::Element;
use crate::error::Result;
use crate::layout::Layout;
use crate::number::Number;
use crate::ops::copy;
use crate::strided::GRAIN;
use crate::strided::walk::Walk;
use crate::threads::{self, Disjoint};
use crate::{vectorize, with_number};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// The fewest neighbouring elements that a task owns. With fewer, threads fight over cache lines.
const OWNED_SPAN: usize = 32;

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
    let wide = if combine == Combine::Add { computing(dtype)? } else { dtype };
    let source = copy::into_dtype(source.clone(), wide)?;
    let source = source.with_layout(source.layout().broadcast_to(index.dims())?);
    let is_ready = target.is_writable() && dtype == wide;
    let mut target = if is_ready { target } else { copy::contiguous(&target, wide)? };
    match combine {
        Combine::Replace => {
            with_bits!(wide, T => put(&mut target, dim, index, &source, |_, new: T| new))
        }
        Combine::Add => with_number!(wide, T => put(&mut target, dim, index, &source, T::plus)),
    }?;
    copy::into_dtype(target, dtype)
}

/// A task's part of the work: the elements of a walk over origins, index and source whose index
/// has the bits `owner` under `mask`.
struct Share {
    walk: Walk<3>,
    len: usize,
    mask: u64,
    owner: u64,
}

/// Cuts the work into shares that write different elements, and runs them on any threads.
fn share(layouts: [&Layout; 3], dim: usize, work: &(dyn Fn(Share) + Sync)) {
    let (origins, len) = (layouts[0], layouts[0].numel());
    let part = |layouts: [&Layout; 3], mask, owner| {
        work(Share { walk: Walk::new(layouts), len: layouts[0].numel(), mask, owner });
    };
    let tasks = threads::num_threads().min(len / GRAIN);
    if tasks < 2 {
        return part(layouts, 0, 0);
    }
    let others = (0..origins.rank()).filter(|&other| other != dim);
    let per_task = |other: usize| {
        let least = OWNED_SPAN.div_ceil(origins.strides()[other].max(1));
        origins.dims()[other].div_ceil(tasks).max(least)
    };
    let pieces = |other: usize| origins.dims()[other].div_ceil(per_task(other));
    let cut = others.rev().max_by_key(|&other| pieces(other));
    let (run, [_, next, _]) = Walk::new(layouts).run();
    let has_rows = next == 0 && run >= OWNED_SPAN;
    match cut.filter(|&cut| !has_rows || (cut < dim && pieces(cut) == tasks)) {
        Some(cut) => threads::for_each_range(origins.dims()[cut], per_task(cut), |range| {
            let narrowed = layouts.map(|layout| layout.narrow(cut, range.start, range.len()));
            part(narrowed.each_ref(), 0, 0);
        }),
        // Rows stay whole. Dealing them by their low bits evens out indices that favour a range.
        None if has_rows => {
            let owners = tasks.next_power_of_two();
            threads::for_each(owners, |owner| part(layouts, owners as u64 - 1, owner as u64));
        }
        None => part(layouts, 0, 0),
    }
}

fn put<T: Element>(
    target: &mut Array,
    dim: usize,
    index: &Array,
    source: &Array,
    combine: impl Fn(T, T) -> T + Copy + Sync,
) -> Result<()> {
    let origins = origins(target.layout(), dim, index)?;
    let (size, stride) = (target.dims()[dim] as u64, target.layout().strides()[dim]);
    if size == 0 {
        // Every index is out of range, and the origins may lie outside the storage.
        return check(index, 0, dim, target.dims());
    }
    let (steps, values) = (memory::<u64>(index), memory::<T>(source));
    assert!(target.is_writable() && target.dtype() == source.dtype());
    let (start, len) = (target.buffer().start().cast::<T>(), target.buffer().len());
    // SAFETY: the storage is unique and borrowed, and holds what the source does, which `T` is or
    // is the bits of. Bits are only ever replaced by those of another element.
    let slots = &Disjoint::new(unsafe { std::slice::from_raw_parts_mut(start, len) });
    let failed = &AtomicBool::new(false);

    share([&origins, index.layout(), source.layout()], dim, &move |share| {
        let (_, [across, next, along]) = share.walk.run();
        let (size, stride, steps, values) = (size, stride, steps, values);
        share.walk.for_each_run(0..share.len, |[origin, at, from], len| {
            if steps[at] & share.mask != share.owner {
                return;
            }
            let is_row = [across, next, along] == [1, 0, 1] && len >= WHOLE_RUN;
            let slots_at = |i: usize, len: usize| {
                let step = steps[at + i * next];
                let first = (step < size).then(|| origin + i * across + step as usize * stride)?;
                // SAFETY: the target does not overlap itself, and shares own different elements.
                Some(unsafe { slots.slice(first..first + len) })
            };
            let done = if is_row {
                slots_at(0, len).map(|row| combine_row(row, &values[from..][..len], combine))
            } else if [across, stride, next, along] == [0, 1, 1, 1] {
                // SAFETY: the line is contiguous, and only this share writes it.
                let line = unsafe { slots.slice(origin..origin + size as usize) };
                steps[at..][..len].iter().zip(&values[from..][..len]).try_for_each(
                    |(&step, &value)| {
                        let slot = line.get_mut(usize::try_from(step).ok()?)?;
                        *slot = combine(*slot, value);
                        Some(())
                    },
                )
            } else {
                (0..len).try_for_each(|i| {
                    slots_at(i, 1).map(|slot| slot[0] = combine(slot[0], values[from + i * along]))
                })
            };
            if done.is_none() {
                failed.store(true, Relaxed);
            }
        });
    });
    if failed.load(Relaxed) { check(index, 0, dim, target.dims()) } else { Ok(()) }
}

fn combine_row<T: Copy>(row: &mut [T], values: &[T], combine: impl Fn(T, T) -> T) {
    vectorize!(for (slot, &value) in row.iter_mut().zip(values) {
        *slot = combine(*slot, value);
    });
}
