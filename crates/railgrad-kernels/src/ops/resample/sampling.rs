//! The sparse matrix that maps one axis: which inputs each output takes, and with what weights.

use crate::error::Result;
use crate::ops::interpolant::{BICUBIC, Filter};
use crate::ops::window::{Slide, touched};
use crate::strided::lines::reserve;

/// One output along an axis: a weighted sum of neighbouring inputs, over a divisor.
pub(super) struct Line {
    pub first: usize,
    /// Where its weights are among those of all lines.
    pub weights: std::ops::Range<usize>,
    pub divisor: usize,
}

/// A linear map along one axis. Neither end of the inputs of a line lies before that of the last.
pub struct Sampling {
    pub(super) input: usize,
    pub(super) lines: Vec<Line>,
    pub(super) weights: Vec<f64>,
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
            let counted = slide.counted(output, counts_padding);
            (first, std::iter::repeat_n(1.0, inside), divisor.unwrap_or(counted))
        })
    }

    /// The mean of all inputs that each of `output` equal parts touches.
    pub fn adaptive(input: usize, output: usize) -> Result<Self> {
        Self::new(input, output, |nth| {
            let (first, count) = touched(input, output, nth);
            (first, std::iter::repeat_n(1.0, count), count)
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

    /// As [`linear`](Self::linear), by Keys' cubic between the four inputs around. The first and
    /// the last input stand for those beyond them.
    pub fn cubic(input: usize, output: usize, scale: f64, offset: f64) -> Result<Self> {
        Self::new(input, output, |nth| {
            let at = offset + nth as f64 * scale;
            let source = |tap: usize| ((at.floor() + tap as f64 - 1.0) as usize).min(input - 1);
            let mut weights = [0.0; 4];
            for (tap, piece) in BICUBIC.iter().enumerate() {
                weights[source(tap) - source(0)] += piece.at(at - at.floor());
            }
            (source(0), weights.into_iter().take(source(3) - source(0) + 1), 1)
        })
    }

    /// Each output as the weighted mean of the inputs under `filter`, which is stretched to the
    /// `scale` inputs that an output covers if that is more than one.
    pub fn antialiased(input: usize, output: usize, scale: f64, filter: Filter) -> Result<Self> {
        let stretch = scale.max(1.0);
        let reach = filter.radius() * stretch;
        Self::new(input, output, |nth| {
            let centre = (nth as f64 + 0.5) * scale;
            let end = ((centre + reach + 0.5) as usize).min(input);
            let first = ((centre - reach + 0.5) as usize).min(end);
            let weight = move |source: usize| filter.at((source as f64 + 0.5 - centre) / stretch);
            // The weights of a line too long for any memory are never added up.
            let mut total = None;
            let share = move |source| {
                weight(source) / *total.get_or_insert_with(|| (first..end).map(weight).sum::<f64>())
            };
            (first, (first..end).map(share), 1)
        })
    }

    /// The sum of each input, the `before` that precede it and the `after` that follow it.
    pub fn moving_sum(len: usize, before: usize, after: usize) -> Result<Self> {
        Self::new(len, len, |nth| {
            let first = nth.saturating_sub(before);
            let last = nth.saturating_add(after).min(len - 1);
            (first, std::iter::repeat_n(1.0, last - first + 1), 1)
        })
    }

    pub(super) fn is_identity(&self) -> bool {
        let keeps = |(nth, line): (usize, &Line)| {
            line.first == nth && line.divisor == 1 && self.weights[line.weights.clone()] == [1.0]
        };
        self.input == self.lines.len() && self.lines.iter().enumerate().all(keeps)
    }

    pub(super) fn largest_divisor(&self) -> usize {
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
