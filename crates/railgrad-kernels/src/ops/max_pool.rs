//! The largest element of each window, and the two linear maps that its choices define.

use super::copy::into_dtype;
use super::planes::{Planes, for_lanes, lanes, rows_in_task};
use super::window::Slide;
use crate::array::Array;
use crate::dtype::{DType, integers_of};
use crate::element::{Cast, Element};
use crate::number::{Float, Number};
use crate::simd::opaque;
use crate::strided::lines::{Rectangle, build, reserve};
use crate::{ensure, error::Result, vectorize, with_float, with_number};
use std::hint::select_unpredictable;

/// The part of one window along an axis that is inside the input.
#[derive(Clone, Copy)]
struct Span {
    first: usize,
    taps: usize,
}

/// The windows along an axis.
struct Spans {
    spans: Vec<Span>,
    dilation: usize,
    input: usize,
}

impl Spans {
    fn new(slide: &Slide) -> Result<Self> {
        let mut spans = Vec::new();
        reserve(&mut spans, slide.output)?;
        let inside = (0..slide.output).map(|output| slide.inside(output));
        spans.extend(inside.map(|(first, taps)| Span { first, taps }));
        Ok(Self { spans, dilation: slide.window.dilation, input: slide.input })
    }
}

/// The windows of planes whose pixels have `depth` elements. Rows are numbered through all planes.
struct Windows {
    down: Spans,
    across: Spans,
    depth: usize,
    /// The most taps that a window has inside the input.
    taps: usize,
}

impl Windows {
    fn new(slides: &[Slide; 2], planes: Planes) -> Result<Self> {
        let taps = slides.iter().map(|slide| slide.window.taps.min(slide.input)).product();
        ensure!(taps <= i32::MAX as usize, Value, "a window of {taps} elements is too large");
        Ok(Self {
            down: Spans::new(&slides[0])?,
            across: Spans::new(&slides[1])?,
            depth: planes.depth,
            taps,
        })
    }

    /// The elements in a row of the input.
    #[inline(always)]
    fn input_row(&self) -> usize {
        self.across.input * self.depth
    }

    /// The elements in a row of the output.
    #[inline(always)]
    fn output_row(&self) -> usize {
        self.across.spans.len() * self.depth
    }

    /// The elements of the output in one task.
    fn task(&self) -> usize {
        rows_in_task(self.output_row(), self.output_row().saturating_mul(self.taps))
    }

    /// Calls `visit` for each pixel of `len` elements of the output, in whole rows from `start` on,
    /// with its offset among those and its window.
    #[inline(always)]
    fn for_each(&self, start: usize, len: usize, mut visit: impl FnMut(usize, Taps)) {
        let input_row = self.input_row();
        let output_row = self.output_row();
        let height = self.down.spans.len();
        let row_step = self.down.dilation * input_row;
        let col_step = self.across.dilation * self.depth;
        for (nth, row) in (start / output_row..(start + len) / output_row).enumerate() {
            let Span { first: top, taps: rows } = self.down.spans[row % height];
            let line = (row / height * self.down.input + top) * input_row;
            for (col, &Span { first: left, taps: cols }) in self.across.spans.iter().enumerate() {
                let taps = Taps { first: line + left * self.depth, rows, cols, row_step, col_step };
                visit(nth * output_row + col * self.depth, taps);
            }
        }
    }
}

/// Where the part of a window lies that is inside the input.
#[derive(Clone, Copy)]
struct Taps {
    first: usize,
    rows: usize,
    cols: usize,
    row_step: usize,
    col_step: usize,
}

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
    for row in 0..taps.rows {
        for col in 0..taps.cols {
            let values: [T; N] =
                lanes(input, taps.first + channel + row * taps.row_step + col * taps.col_step);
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

/// The largest element of each window of `[batch, channels, rows, columns]`, and, if it `chooses`,
/// which tap that is: a byte for each, unless the windows are large. Channels-last stays so.
pub fn max_pool(
    images: &Array,
    slides: &[Slide; 2],
    chooses: bool,
) -> Result<(Array, Option<Array>)> {
    let dtype = images.dtype();
    let planes = Planes::of(images);
    ensure!(dtype != DType::Bool, DType, "needs numbers, but the dtype is bool");
    assert!(images.dims()[2..] == slides.map(|slide| slide.input));
    let layout = planes.resized(images, slides.map(|slide| slide.output))?;
    with_number!(dtype, T => {
        // A window can miss the input altogether, and then gives this.
        let lowest = integers_of(dtype).map_or(T::LOWEST, |all| (*all.start() as i64).cast());
        let windows = &Windows::new(slides, planes)?;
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

/// The elements of the float `images` at the `choices` that [`max_pool`] made for others of that shape.
pub fn pick(images: &Array, choices: &Array, slides: &[Slide; 2]) -> Result<Array> {
    let planes = Planes::of(choices);
    let windows = Windows::new(slides, planes)?;
    let input = planes.arrange::<f64>(images)?;
    let input = input.as_slice::<f64>().expect("arranged");
    build(images.dtype(), choices.layout().clone(), windows.task(), &|start, out: &mut [f64]| {
        let mut scratch = Vec::new();
        let chosen = read_choices(choices, start, out.len(), &mut scratch)?;
        windows.for_each(start, out.len(), |at, Taps { first, rows, cols, row_step, col_step }| {
            for channel in (0..windows.depth).filter(|_| rows * cols > 0) {
                let tap = chosen[at + channel] as usize;
                out[at + channel] =
                    input[first + channel + tap / cols * row_step + tap % cols * col_step];
            }
        });
        Ok(())
    })
}

/// The transpose of [`pick`]: each of the float `values` is added at its choice, to zeros.
pub fn spread(values: &Array, choices: &Array, slides: &[Slide; 2]) -> Result<Array> {
    let planes = Planes::of(choices);
    let windows = &Windows::new(slides, planes)?;
    let [down, across] = slides;
    let layout = planes.resized(values, [down.input, across.input])?;
    let input_row = windows.input_row();
    let output_row = windows.output_row();
    let reach = (down.window.taps - 1) * down.window.dilation;
    // The number of windows, through all planes, that start at least `margin` above a row.
    let above = |row: usize, margin: usize| {
        let starts = (row % down.input + down.window.padding + 1).saturating_sub(margin);
        row / down.input * down.output + starts.div_ceil(down.window.stride).min(down.output)
    };
    // Tasks that span several windows share few with their neighbours.
    let task =
        rows_in_task(input_row, input_row).max(input_row.saturating_mul(reach.min(down.input)));
    with_float!(values.dtype(), T => {
        let arranged = planes.arrange::<T>(values)?;
        let arranged = arranged.as_slice::<T>().expect("arranged");
        build(values.dtype(), layout, task, &|start, out: &mut [T]| {
            let rows = above(start / input_row, reach + 1)..above((start + out.len()) / input_row - 1, 0);
            if rows.is_empty() {
                return Ok(());
            }
            let first = rows.start * output_row;
            let len = rows.len() * output_row;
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
    for row in 0..taps.rows {
        for col in 0..taps.cols {
            let at = taps.first.wrapping_add(row * taps.row_step + col * taps.col_step);
            if let Some(sums) = out.get_mut(at..).and_then(<[T]>::first_chunk_mut::<N>) {
                for lane in 0..N {
                    sums[lane] += select_unpredictable(chosen[lane] == tap, values[lane], T::ZERO);
                }
            }
            tap += 1;
        }
    }
}
