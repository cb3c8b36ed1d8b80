//! The largest element of each window, and the two linear maps that its choices define.
//!
//! Images are `[batch, channels, rows, columns]`. A volume comes as an image that has the rows of all
//! its layers, one layer after the other.

mod windows;

pub use windows::Pooling;

use super::copy::{check_room, into_dtype};
use super::planes::{Planes, for_lanes, lanes, rows_in_task};
use crate::array::Array;
use crate::dtype::{DType, integers_of};
use crate::element::{Cast, Element};
use crate::number::{Float, Number};
use crate::simd::opaque;
use crate::strided::lines::{Rectangle, build};
use crate::{ensure, error::Result, shape, vectorize, with_float, with_number};
use std::hint::select_unpredictable;
use windows::{Taps, Windows};

/// The largest of each of `N` channels, and the number of its tap: the first of equals, or the last NaN.
#[inline(always)]
fn largest<T: Number, const N: usize>(
    input: &[T],
    taps: Taps,
    channel: usize,
    lowest: T,
) -> ([T; N], [i32; N]) {
    let mut best = [lowest; N];
    let mut chosen = [0; N];
    let mut tap = 0;
    for line in taps.lines {
        for col in 0..taps.cols {
            let values: [T; N] = lanes(input, line + taps.first + channel + col * taps.col_step);
            // A lone lane branches on NaN alone. With both conditions it would branch on all data.
            if N == 1 && values[0].is_nan() {
                best = values;
                chosen = [opaque(tap as usize) as i32; N];
            }
            for lane in 0..N {
                let wins = (values[lane] > best[lane]) | (N > 1 && values[lane].is_nan());
                best[lane] = select_unpredictable(wins, values[lane], best[lane]);
                chosen[lane] = select_unpredictable(wins, tap, chosen[lane]);
            }
            tap += 1;
        }
    }
    (best, chosen)
}

/// The rows and columns of the image that holds a volume of this size.
fn stacked([layers, rows, cols]: [usize; 3]) -> Result<[usize; 2]> {
    Ok([shape::count(&[layers, rows])?, cols])
}

/// The largest element of each window of `images`, and, if it `chooses`,
/// which tap that is: a byte for each, unless the windows are large. Channels-last stays so.
pub fn max_pool(
    images: &Array,
    axes: &[Pooling; 3],
    chooses: bool,
) -> Result<(Array, Option<Array>)> {
    let dtype = images.dtype();
    let planes = Planes::of(images);
    ensure!(dtype != DType::Bool, DType, "needs numbers, but the dtype is bool");
    assert!(images.dims()[2..] == stacked(axes.map(Pooling::input))?);
    let layout = planes.resized(images, stacked(axes.map(Pooling::output))?)?;
    check_room(layout.dims(), dtype)?;
    with_number!(dtype, T => {
        // A window can miss the input altogether, and then gives this.
        let lowest = integers_of(dtype).map_or(T::LOWEST, |all| (*all.start() as i64).cast());
        let windows = &Windows::new(axes, planes)?;
        let input = planes.arrange::<T>(images)?;
        let input = input.as_slice::<T>().expect("arranged");
        let pool = |start: usize, best: &mut [T], mut chosen: Option<&mut [i32]>| {
            vectorize!(windows.for_each(start, best.len(), #[inline(always)] |at, taps| {
                for_lanes!(windows.depth, |channel, N| {
                    let found = largest::<T, N>(input, taps, channel, lowest);
                    best[at + channel..][..N].copy_from_slice(&found.0);
                    if let Some(chosen) = &mut chosen {
                        chosen[at + channel..][..N].copy_from_slice(&found.1);
                    }
                })
            }));
            Ok(())
        };
        if !chooses {
            return Ok((build(dtype, layout, windows.task(), &|start, best| pool(start, best, None))?, None));
        }
        // SAFETY: the tasks cover the array, or it is dropped.
        let best = unsafe { Array::uninit(T::DTYPE, layout.clone()) }?;
        let index = if windows.taps <= 1 << u8::BITS { DType::U8 } else { DType::I32 };
        let choices = build(index, layout, windows.task(), &|start, chosen: &mut [i32]| {
            // SAFETY: this part is the task's alone, and zero bytes are a number.
            let best = unsafe {
                let first = best.first().cast::<T>().add(start);
                first.write_bytes(0, chosen.len());
                std::slice::from_raw_parts_mut(first, chosen.len())
            };
            pool(start, best, Some(chosen))
        })?;
        Ok((into_dtype(best, dtype)?, Some(choices)))
    })
}

/// A stretch of the `choices` that [`max_pool`] made.
fn read_choices<'a>(
    choices: &'a Array,
    start: usize,
    len: usize,
    scratch: &'a mut Vec<i32>,
) -> Result<&'a [i32]> {
    Rectangle::row(start, len, 1).read(choices, scratch)
}

/// An array of `dtype` that lies like the `choices`, with what `read` gives for the offset of
/// each chosen element. Windows that miss the input give 0.
fn map_chosen<T: Element>(
    windows: &Windows,
    choices: &Array,
    dtype: DType,
    read: impl Fn(usize) -> T + Sync,
) -> Result<Array> {
    build(dtype, choices.layout().clone(), windows.task(), &|start, out: &mut [T]| {
        let mut scratch = Vec::new();
        let chosen = read_choices(choices, start, out.len(), &mut scratch)?;
        windows.for_each(start, out.len(), |at, Taps { lines, first, cols, col_step }| {
            for channel in (0..windows.depth).filter(|_| lines.len() * cols > 0) {
                let tap = chosen[at + channel] as usize;
                out[at + channel] =
                    read(lines[tap / cols] + first + channel + tap % cols * col_step);
            }
        });
        Ok(())
    })
}

/// The elements of the float `images` at the `choices` that [`max_pool`] made for others of that shape.
pub fn pick(images: &Array, choices: &Array, axes: &[Pooling; 3]) -> Result<Array> {
    let planes = Planes::of(choices);
    let windows = Windows::new(axes, planes)?;
    let input = planes.arrange::<f64>(images)?;
    let input = input.as_slice::<f64>().expect("arranged");
    map_chosen(&windows, choices, images.dtype(), |at| input[at])
}

/// The position of each of the `choices` among all pixels of its image or volume, as `i64`s.
pub fn indices(choices: &Array, axes: &[Pooling; 3]) -> Result<Array> {
    let windows = Windows::new(axes, Planes::of(choices))?;
    let pixels: usize = axes.iter().map(|axis| axis.input()).product();
    map_chosen(&windows, choices, DType::I64, |at| (at / windows.depth % pixels) as i64)
}

/// The transpose of [`pick`]: each of the float `values` is added at its choice, to zeros.
pub fn spread(values: &Array, choices: &Array, axes: &[Pooling; 3]) -> Result<Array> {
    let planes = Planes::of(choices);
    let windows = &Windows::new(axes, planes)?;
    let layout = planes.resized(values, stacked(axes.map(Pooling::input))?)?;
    // Tasks are cut along the outer axis: into slices that are rows of images, or layers of volumes.
    let [deep, down, _] = *axes;
    let is_flat = deep.input() == 1 && deep.output() == 1;
    let outer = if is_flat { down } else { deep };
    let input_slice = windows.input_row() * if is_flat { 1 } else { down.input() };
    let output_slice = windows.output_row() * if is_flat { 1 } else { down.output() };
    // The windows, through all planes, that meet a slice.
    let meeting = |slice: usize| {
        let before = slice / outer.input() * outer.output();
        let own = outer.meeting(slice % outer.input()..slice % outer.input() + 1);
        before + own.start..before + own.end
    };
    // Tasks that span whole windows share few with their neighbours.
    let spans = if is_flat { &windows.down } else { &windows.deep };
    let extent = spans.taps.saturating_sub(1) * spans.dilation + 1;
    let task =
        rows_in_task(input_slice, input_slice).next_multiple_of((input_slice * extent).max(1));
    with_float!(values.dtype(), T => {
        let arranged = planes.arrange::<T>(values)?;
        let arranged = arranged.as_slice::<T>().expect("arranged");
        build(values.dtype(), layout, task, &|start, out: &mut [T]| {
            let slices = meeting(start / input_slice).start..meeting((start + out.len()) / input_slice - 1).end;
            let first = slices.start * output_slice;
            let len = slices.len() * output_slice;
            if len == 0 {
                return Ok(());
            }
            let mut scratch = Vec::new();
            let chosen = read_choices(choices, first, len, &mut scratch)?;
            vectorize!(windows.for_each(first, len, #[inline(always)] |at, taps| {
                for_lanes!(windows.depth, |channel, N| {
                    let taps = Taps { first: (taps.first + channel).wrapping_sub(start), ..taps };
                    add_chosen::<T, N>(out, taps, lanes(arranged, first + at + channel), lanes(chosen, at + channel))
                })
            }));
            Ok(())
        })
    })
}

/// Adds each of `values` at its `chosen` tap, if that lies in `out`. The offsets wrap.
#[inline(always)]
fn add_chosen<T: Float, const N: usize>(
    out: &mut [T],
    taps: Taps,
    values: [T; N],
    chosen: [i32; N],
) {
    let mut tap = 0;
    for line in taps.lines {
        for col in 0..taps.cols {
            let at = taps.first.wrapping_add(line + col * taps.col_step);
            if let Some(sums) = out.get_mut(at..).and_then(<[T]>::first_chunk_mut::<N>) {
                for lane in 0..N {
                    sums[lane] += select_unpredictable(chosen[lane] == tap, values[lane], T::ZERO);
                }
            }
            tap += 1;
        }
    }
}
