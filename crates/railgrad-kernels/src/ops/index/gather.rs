//! Reading elements in another order.

use super::{WHOLE_RUN, check, memory, origins, with_bits};
use crate::array::Array;
use crate::element::Element;
use crate::error::Result;
use crate::layout::Layout;
use crate::strided::GRAIN;
use crate::strided::walk::Walk;
use crate::threads;
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// A row-major array of the shape `dims`, which `fill` writes run by run along `walk`, on any threads.
///
/// # Safety
/// `walk` has that shape, and `fill` writes all that it is given with elements of `source`, or the
/// array is dropped unread.
#[inline(always)]
unsafe fn collect<T: Element, const N: usize>(
    source: &Array,
    dims: &[usize],
    walk: &Walk<N>,
    fill: impl Fn([usize; N], &mut [MaybeUninit<T>]) + Sync,
) -> Result<Array> {
    assert_eq!(size_of::<T>(), source.dtype().size());
    // SAFETY: the runs cover the new array, whose elements are as wide as `T`.
    let (array, room) = unsafe {
        let array = Array::uninit(source.dtype(), Layout::contiguous(dims)?)?;
        let room = std::slice::from_raw_parts_mut(array.first().cast(), array.numel());
        (array, room)
    };
    threads::for_each_chunk(room, GRAIN, |start, mut room| {
        walk.for_each_run(start..start + room.len(), |at, len| {
            fill(at, room.split_off_mut(..len).expect("the runs add up to the chunk"));
        });
    });
    Ok(array)
}

/// Fills `out` from `values`, starting at `first` and going on by the wrapping `stride`.
#[inline(always)]
fn copy_run<T: Copy>(out: &mut [MaybeUninit<T>], values: &[T], first: usize, stride: usize) {
    const BACKWARDS: usize = 1usize.wrapping_neg();
    let len = out.len();
    match stride {
        1 if len >= WHOLE_RUN => _ = out.write_copy_of_slice(&values[first..][..len]),
        BACKWARDS => {
            let run = values[first + 1 - len..][..len].iter().rev();
            out.iter_mut().zip(run).for_each(|(out, &value)| _ = out.write(value));
        }
        _ => out.iter_mut().enumerate().for_each(|(i, out)| {
            out.write(values[first.wrapping_add(i.wrapping_mul(stride))]);
        }),
    }
}

/// For each `i64` in `index`, the element of `source` at the same place but for that step of `dim`.
/// Where `index` is broadcast along the last dims, whole rows are copied.
pub fn gather(source: &Array, dim: usize, index: &Array) -> Result<Array> {
    let walk = Walk::new([&origins(source.layout(), dim, index)?, index.layout()]);
    let (size, stride) = (source.dims()[dim] as u64, source.layout().strides()[dim]);
    let (steps, (_, [across, next])) = (memory::<u64>(index), walk.run());
    let failed = &AtomicBool::new(false);
    let gathered = with_bits!(source.dtype(), T => {
        let values = memory::<T>(source);
        let fill = move |[origin, at]: [usize; 2], out: &mut [MaybeUninit<T>]| {
            // Copies, which the writes cannot be taken to change.
            let (values, size, stride, across) = (values, size, stride, across);
            let position = |step: u64| (step < size).then(|| origin + step as usize * stride);
            let done = if next == 0 {
                position(steps[at]).map(|first| copy_run(out, values, first, across))
            } else if [across, next] == [0, 1] {
                let steps = &steps[at..][..out.len()];
                out.iter_mut().zip(steps).try_for_each(|(out, &step)| {
                    position(step).map(|position| _ = out.write(values[position]))
                })
            } else {
                out.iter_mut().enumerate().try_for_each(|(i, out)| {
                    out.write(values[position(steps[at + i * next])? + i * across]);
                    Some(())
                })
            };
            if done.is_none() {
                failed.store(true, Relaxed);
            }
        };
        // SAFETY: a run is left unfinished only for an index that `check` refuses below.
        unsafe { collect(source, index.dims(), &walk, fill) }
    })?;
    if failed.load(Relaxed) {
        return Err(check(index, 0, dim, source.dims()).expect_err("an index was out of range"));
    }
    Ok(gathered)
}

/// A row-major copy in which each of `dims` runs backwards.
pub fn flip(source: &Array, dims: &[usize]) -> Result<Array> {
    let mut first = source.layout().offset();
    let axes = source.layout().axes().enumerate().map(|(dim, (size, stride))| {
        if !dims.contains(&dim) {
            return (size, [stride]);
        }
        first = first.wrapping_add(size.saturating_sub(1).wrapping_mul(stride));
        (size, [stride.wrapping_neg()])
    });
    let axes: Vec<_> = axes.collect();
    let walk = Walk::over([first], axes.into_iter());
    let (_, [stride]) = walk.run();
    with_bits!(source.dtype(), T => {
        let values = memory::<T>(source);
        // SAFETY: the walk has the source's shape, and each run is filled from the source.
        unsafe {
            collect(source, source.dims(), &walk, move |[at], out| copy_run(out, values, at, stride))
        }
    })
}
