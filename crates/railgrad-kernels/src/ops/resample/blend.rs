//! Separable resampling by weights alone: a pass down the columns, then one across the rows.
//!
//! Both passes are weighted sums of contiguous runs. Going down, a run is a row. Going across it is
//! a pixel, and where that is too short for a vector, a band of rows is transposed first, so that
//! the run holds the pixel of each row.

use super::sampling::Sampling;
use crate::array::Array;
use crate::dtype::DType;
use crate::element::{Cast, Element};
use crate::number::Float;
use crate::ops::copy;
use crate::ops::planes::{LANES, LONG_RUN, Planes, for_runs, lanes, rows_in_task};
use crate::simd::Isa;
use crate::strided::lines::{build, filled, reserve, transpose};
use crate::{error::Result, vectorize, with_float};

/// The columns go first, in a pass of their own, if the image between the passes would otherwise be
/// this many times as large as the input and the result together.
const MOST_GROWTH: usize = 2;

/// The least bands in a task, which share the cost of its scratch memory.
const BANDS_IN_TASK: usize = 2;

/// Images of floats or of `u8`, mapped by `maps` that have no divisors. Bytes are rounded and
/// saturate. The result lies as the images do.
pub fn blend(images: &Array, maps: &[Sampling; 2]) -> Result<Array> {
    let [down, across] = maps;
    assert!(images.dims()[2..] == [down.input, across.input]);
    let dtype = images.dtype();
    let ends = (down.input.saturating_mul(across.input))
        .saturating_add(down.lines.len().saturating_mul(across.lines.len()));
    if down.lines.len().saturating_mul(across.input) / MOST_GROWTH > ends {
        let wide = with_float!(dtype, T => T::DTYPE);
        let narrowed = passes(images, [&Sampling::identity(down.input)?, across], wide)?;
        return passes(&narrowed, [down, &Sampling::identity(across.lines.len())?], dtype);
    }
    passes(images, [down, across], dtype)
}

fn passes(images: &Array, maps: [&Sampling; 2], dtype: DType) -> Result<Array> {
    let planes = Planes::in_place(images);
    let layout = planes.resized(images, maps.map(|map| map.lines.len()))?;
    if images.numel() == 0 || layout.numel() == 0 {
        return copy::full(layout.dims(), 0.into(), dtype);
    }
    with_float!(dtype, T => {
        let passes = Passes::<T>::new(maps, planes.depth)?;
        let is_bytes = images.dtype() == DType::U8;
        let input = if is_bytes { planes.arrange::<u8>(images) } else { planes.arrange::<T>(images) }?;
        let chunk = passes.task_len();
        if dtype == DType::U8 {
            return build(dtype, layout, chunk, &|start, out: &mut [u8]| {
                passes.to_bytes(&input, start, out)
            });
        }
        build(dtype, layout, chunk, &|start, out: &mut [T]| {
            let mut scratch = passes.scratch(out.len())?;
            for (nth, band) in out.chunks_mut(passes.band_len()).enumerate() {
                passes.band(&input, start + nth * passes.band_len(), &mut scratch, band);
            }
            Ok(())
        })
    })
}

/// A [`Sampling`] with its weights as `T`s.
struct Pass<'a, T> {
    map: &'a Sampling,
    weights: Vec<T>,
}

impl<'a, T: Float> Pass<'a, T> {
    fn new(map: &'a Sampling) -> Result<Self> {
        let mut weights = Vec::new();
        reserve(&mut weights, map.weights.len())?;
        weights.extend(map.weights.iter().map(|weight| weight.cast::<T>()));
        Ok(Self { map, weights })
    }

    /// Fills `out` with the mapped runs of `len` from number `first` on. `input` has one or more
    /// sets of the map's inputs, one after the other.
    #[inline(never)]
    fn apply<S: Element>(&self, input: &[S], len: usize, first: usize, out: &mut [T]) {
        let lines = &self.map.lines[..];
        let weights = &self.weights[..];
        let set_len = self.map.input * len;
        vectorize!(isa => {
            let mut set = first / lines.len() * set_len;
            let mut nth = first % lines.len();
            for out in out.chunks_exact_mut(len) {
                let line = &lines[nth];
                let runs = &input[set + line.first * len..];
                weighted_sum(isa, runs, &weights[line.weights.clone()], out);
                nth += 1;
                if nth == lines.len() {
                    nth = 0;
                    set += set_len;
                }
            }
        })
    }
}

/// The sum of the first of `runs`, each as long as `out`, times their `weights`.
#[inline(always)]
fn weighted_sum<S: Element, T: Float>(isa: impl Isa, runs: &[S], weights: &[T], out: &mut [T]) {
    let len = out.len();
    for_runs!(len, |at, N| {
        let mut sums = [T::ZERO; N];
        for (nth, &weight) in weights.iter().enumerate() {
            let values = lanes::<S, N>(runs, nth * len + at);
            for lane in 0..N {
                sums[lane] = weight.fma(isa, values[lane].cast(), sums[lane]);
            }
        }
        out[at..at + N].copy_from_slice(&sums);
    });
}

struct Passes<'a, T> {
    down: Pass<'a, T>,
    /// None if it changes nothing.
    across: Option<Pass<'a, T>>,
    /// The elements of a pixel, of a row of the input, and of a row of the result.
    depth: usize,
    input_row: usize,
    output_row: usize,
    /// The rows that go through both passes together.
    band_rows: usize,
}

impl<'a, T: Float> Passes<'a, T> {
    fn new([down, across]: [&'a Sampling; 2], depth: usize) -> Result<Self> {
        let keeps_columns = across.is_identity();
        Ok(Self {
            down: Pass::new(down)?,
            across: if keeps_columns { None } else { Some(Pass::new(across)?) },
            depth,
            input_row: across.input * depth,
            output_row: across.lines.len() * depth,
            band_rows: match depth {
                _ if keeps_columns => 1,
                1 => LONG_RUN,
                2..LANES => LANES,
                _ => 1,
            },
        })
    }

    fn band_len(&self) -> usize {
        self.band_rows.saturating_mul(self.output_row)
    }

    fn task_len(&self) -> usize {
        let taps = self.down.weights.len().div_ceil(self.down.map.lines.len());
        let work = self.input_row.saturating_mul(taps * self.band_rows);
        rows_in_task(self.band_len(), work).max(self.band_len().saturating_mul(BANDS_IN_TASK))
    }

    /// Room for a band between the steps, in a task of `len` results.
    fn scratch(&self, len: usize) -> Result<Vec<T>> {
        let row = match (&self.across, self.band_rows) {
            (None, _) => 0,
            (_, 1) => self.input_row,
            _ => self.input_row + self.input_row.max(self.output_row),
        };
        filled(row * self.band_rows.min(len / self.output_row), T::ZERO)
    }

    /// Fills `out` with the rows of the result from element `start` on, which are a band at most.
    fn band(&self, input: &Array, start: usize, scratch: &mut [T], out: &mut [T]) {
        let first = start / self.output_row;
        let rows = out.len() / self.output_row;
        let down = |out: &mut [T]| match input.as_slice::<u8>() {
            Some(bytes) if size_of::<T>() == size_of::<f32>() => {
                self.down.apply(bytes, self.input_row, first, out)
            }
            _ => self.down.apply::<T>(
                input.as_slice().expect("arranged"),
                self.input_row,
                first,
                out,
            ),
        };
        let Some(across) = &self.across else { return down(out) };
        let (turned, rest) = scratch.split_at_mut(rows * self.input_row);
        if rows == 1 {
            down(turned);
            return across.apply(turned, self.depth, 0, out);
        }
        down(&mut rest[..turned.len()]);
        transpose(&rest[..turned.len()], rows, turned);
        let mapped = &mut rest[..out.len()];
        across.apply(turned, self.depth * rows, 0, mapped);
        transpose(mapped, self.output_row, out);
    }

    /// A task whose results are bytes.
    fn to_bytes(&self, input: &Array, start: usize, out: &mut [u8]) -> Result<()> {
        let mut scratch = self.scratch(out.len())?;
        let mut exact = filled(self.band_len().min(out.len()), T::ZERO)?;
        for (nth, band) in out.chunks_mut(self.band_len()).enumerate() {
            let exact = &mut exact[..band.len()];
            self.band(input, start + nth * self.band_len(), &mut scratch, exact);
            round_to_bytes(exact, band);
        }
        Ok(())
    }
}

/// Halves go up.
fn round_to_bytes<T: Float>(values: &[T], bytes: &mut [u8]) {
    vectorize!(for (byte, &value) in bytes.iter_mut().zip(values) {
        let raised = value.cast::<f32>() + 0.5;
        let inside = if raised > 0.0 { raised } else { 0.0 };
        let inside = if inside < 255.0 { inside } else { 255.0 };
        // SAFETY: it lies in `0..=255`, since NaN became 0. A checked cast does not vectorise.
        *byte = unsafe { inside.to_int_unchecked::<i32>() } as u8;
    })
}
