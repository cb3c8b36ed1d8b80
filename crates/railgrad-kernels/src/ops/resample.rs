//! Linear maps of images that act on rows and on columns separately: averaging and resizing.

use super::planes::{Planes, for_lanes, lanes, rows_in_task};
use super::window::Slide;
use crate::array::Array;
use crate::dtype::{Kind, kind};
use crate::element::Cast;
use crate::number::Number;
use crate::strided::lines::{build, reserve};
use crate::{error::Result, vectorize, with_float};

/// One output along an axis: a weighted sum of neighbouring inputs, over a divisor.
struct Line {
    first: usize,
    /// Where its weights are among those of all lines.
    weights: std::ops::Range<usize>,
    divisor: usize,
}

/// A linear map along one axis. Neither end of the inputs of a line lies before that of the last.
pub struct Sampling {
    input: usize,
    lines: Vec<Line>,
    weights: Vec<f64>,
}

impl Sampling {
    /// From the first input, the weights and the divisor of each output.
    fn new<W: ExactSizeIterator<Item = f64>>(
        input: usize,
        output: usize,
        mut line: impl FnMut(usize) -> (usize, W, usize),
    ) -> Result<Self> {
        let mut lines = Vec::new();
        let mut all = Vec::new();
        reserve(&mut lines, output)?;
        for (first, weights, divisor) in (0..output).map(&mut line) {
            reserve(&mut all, weights.len())?;
            lines.push(Line { first, weights: all.len()..all.len() + weights.len(), divisor });
            all.extend(weights);
        }
        Ok(Self { input, lines, weights: all })
    }

    /// The sum of each window, whose taps are neighbours, over `divisor`. Without one it is the mean,
    /// which `counts_padding` or not.
    pub fn average(slide: &Slide, counts_padding: bool, divisor: Option<usize>) -> Result<Self> {
        Self::new(slide.input, slide.output, |output| {
            let (first, inside) = slide.inside(output);
            let to_the_end = (slide.input + slide.window.padding) as i64 - slide.start(output);
            let counted =
                if counts_padding { slide.window.taps.min(to_the_end as usize) } else { inside };
            (first, std::iter::repeat_n(1.0, inside), divisor.unwrap_or(counted))
        })
    }

    /// The mean of all inputs that each of `output` equal parts touches.
    pub fn adaptive(input: usize, output: usize) -> Result<Self> {
        Self::new(input, output, |nth| {
            let edge = |nth: usize| nth as u128 * input as u128;
            let first = (edge(nth) / output as u128) as usize;
            let end = edge(nth + 1).div_ceil(output as u128) as usize;
            (first, std::iter::repeat_n(1.0, end - first), end - first)
        })
    }

    /// Each output is its own input.
    pub fn identity(len: usize) -> Result<Self> {
        Self::new(len, len, |nth| (nth, std::iter::once(1.0), 1))
    }

    /// Each output interpolated between the two inputs around `offset + nth * scale`.
    pub fn linear(input: usize, output: usize, scale: f64, offset: f64) -> Result<Self> {
        Self::new(input, output, |nth| {
            let at = (offset + nth as f64 * scale).max(0.0);
            let first = (at as usize).min(input - 1);
            let count = (input - first).min(2);
            let beyond = if count == 2 { at - first as f64 } else { 0.0 };
            (first, [1.0 - beyond, beyond].into_iter().take(count), 1)
        })
    }

    fn largest_divisor(&self) -> usize {
        self.lines.iter().map(|line| line.divisor).max().unwrap_or(1)
    }

    /// The transposed map, which is the derivative.
    pub fn transposed(&self) -> Result<Self> {
        let mut first = 0;
        let mut end = 0;
        Self::new(self.lines.len(), self.input, |input| {
            end += self.lines[end..].iter().take_while(|line| line.first <= input).count();
            first += self.lines[first..end]
                .iter()
                .take_while(|line| line.first + line.weights.len() <= input)
                .count();
            let weight = move |line: &Line| {
                self.weights[line.weights.start + input - line.first] / line.divisor as f64
            };
            (first, self.lines[first..end].iter().map(weight), 1)
        })
    }
}

/// `[batch, channels, rows, columns]` mapped `down` and `across`; channels-last stays so. The quotients of
/// integers are truncated, and so are their weights.
pub fn resample(images: &Array, maps: &[Sampling; 2]) -> Result<Array> {
    match kind(images.dtype()) {
        Kind::Float(_) | Kind::Complex(_) => {
            with_float!(images.dtype(), T => resample_in::<T>(images, maps, |sum, by| sum / by))
        }
        Kind::Bool | Kind::Unsigned | Kind::Signed => {
            resample_in::<i64>(images, maps, |sum, by| sum.checked_div(by).unwrap_or(0))
        }
    }
}

fn resample_in<T: Number>(
    images: &Array,
    [down, across]: &[Sampling; 2],
    divide: impl Fn(T, T) -> T + Sync,
) -> Result<Array> {
    assert!(images.dims()[2..] == [down.input, across.input]);
    let planes = Planes::of(images);
    let height = down.lines.len();
    let layout = planes.resized(images, [height, across.lines.len()])?;
    let depth = planes.depth;
    let input_row = across.input * depth;
    let output_row = across.lines.len() * depth;
    let input = planes.arrange::<T>(images)?;
    let input = input.as_slice::<T>().expect("arranged");
    let weights: Vec<T> = across.weights.iter().map(|weight| weight.cast()).collect();
    let weights = &weights[..];
    let divide = &divide;
    let work = input_row.saturating_mul(down.weights.len() / height.max(1)) + weights.len() * depth;
    let headroom = down.largest_divisor().saturating_mul(across.largest_divisor());
    let headroom = headroom.checked_next_power_of_two().unwrap_or(1);
    build(images.dtype(), layout, rows_in_task(output_row, work), &|start, out: &mut [T]| {
        let mut blend = Vec::new();
        reserve(&mut blend, input_row)?;
        blend.resize(input_row, T::ZERO);
        vectorize!(for (out, row) in out.chunks_mut(output_row).zip(start / output_row..) {
            let line = &down.lines[row % height];
            // A row whose sums overflow is done again, with terms that are too small to.
            for shrink in [1, headroom] {
                blend.fill(T::ZERO);
                for (weight, source) in down.weights[line.weights.clone()]
                    .iter()
                    .zip(row / height * down.input + line.first..)
                {
                    let weight = if shrink == 1 { *weight } else { weight / shrink as f64 };
                    add_scaled(&mut blend, weight.cast(), &input[source * input_row..]);
                }
                let unit: T = if shrink == 1 { T::ONE } else { (shrink as f64).recip().cast() };
                for (col, Line { first, weights: own, divisor }) in across.lines.iter().enumerate()
                {
                    let divisor = divisor.saturating_mul(line.divisor) as u64;
                    for_lanes!(depth, |channel, N| {
                        let mut sums = [T::ZERO; N];
                        for (&weight, source) in weights[own.clone()].iter().zip(*first..) {
                            add_scaled(
                                &mut sums,
                                weight,
                                &lanes::<T, N>(&blend, source * depth + channel),
                            );
                        }
                        if divisor != 1 || shrink != 1 {
                            let by = unit.times(divisor.cast());
                            sums.iter_mut().for_each(|sum| *sum = divide(*sum, by));
                        }
                        out[col * depth + channel..][..N].copy_from_slice(&sums);
                    });
                }
                if headroom == 1 || out.iter().fold(true, |all, &y| all & (y.minus(y) == T::ZERO)) {
                    break;
                }
            }
        });
        Ok(())
    })
}

#[inline(always)]
fn add_scaled<T: Number>(sums: &mut [T], weight: T, values: &[T]) {
    for (sum, &value) in sums.iter_mut().zip(values) {
        *sum = sum.plus(weight.times(value));
    }
}
