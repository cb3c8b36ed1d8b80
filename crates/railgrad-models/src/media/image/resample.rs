//! Resizing bytes with a filter that widens as the image shrinks.
//!
//! Models are trained on images that Pillow has resized, so this rounds where Pillow does, and
//! gives the same bytes: its weights have 22 binary places, and the columns are resized and rounded
//! before the rows.

use railgrad::{Result, Tensor};
use std::f64::consts::PI;
use std::ops::Range;

/// The binary places of a weight.
const PLACES: u32 = 22;

/// A weight for each distance below the `radius`.
#[derive(Clone, Copy, Debug)]
pub(super) struct Filter {
    radius: f64,
    weight: fn(f64) -> f64,
}

pub(super) const BILINEAR: Filter = Filter { radius: 1.0, weight: |x| 1.0 - x };

/// Keys' cubic, with `a = -1/2`.
pub(super) const BICUBIC: Filter = Filter {
    radius: 2.0,
    weight: |x| {
        if x < 1.0 {
            (1.5 * x - 2.5) * x * x + 1.0
        } else {
            -0.5 * (((x - 5.0) * x + 8.0) * x - 4.0)
        }
    },
};

pub(super) const LANCZOS: Filter = Filter { radius: 3.0, weight: |x| sinc(x) * sinc(x / 3.0) };

fn sinc(x: f64) -> f64 {
    if x == 0.0 { 1.0 } else { (PI * x).sin() / (PI * x) }
}

/// For each pixel of the result along one axis: the first pixel that it reads, and the weights from there on.
pub(super) struct Axis(Vec<(usize, Vec<i32>)>);

impl Axis {
    /// The `kept` pixels of an axis that goes `from` one length `to` another.
    pub fn new(
        Filter { radius, weight }: Filter,
        from: usize,
        to: usize,
        kept: Range<usize>,
    ) -> Self {
        let step = from as f64 / to as f64;
        let stretch = step.max(1.0);
        let window = |pixel: usize| {
            let centre = (pixel as f64 + 0.5) * step;
            let [first, end] =
                [-radius, radius].map(|edge| from.min((centre + edge * stretch + 0.5) as usize));
            let distances =
                (first..end).map(|source| (source as f64 + 0.5 - centre).abs() / stretch);
            let weights: Vec<_> =
                distances.map(|x| if x < radius { weight(x) } else { 0.0 }).collect();
            let unit = f64::from(1 << PLACES) / weights.iter().sum::<f64>();
            (first, weights.iter().map(|weight| (weight * unit).round() as i32).collect())
        };
        Self(kept.map(window).collect())
    }

    /// The pixels that are read at all.
    fn span(&self) -> Range<usize> {
        let end = self.0.last().map_or(0, |(first, weights)| first + weights.len());
        self.0.first().map_or(0, |&(first, _)| first)..end
    }

    /// Resizes a line of items of `size` bytes, which has the pixels from `offset` on.
    fn apply(&self, line: &[u8], size: usize, offset: usize, out: &mut Vec<u8>) {
        for (first, weights) in &self.0 {
            out.extend((0..size).map(|byte| {
                let bytes = line[(first - offset) * size + byte..].iter().step_by(size);
                let sum: i32 =
                    bytes.zip(weights).map(|(&byte, weight)| i32::from(byte) * weight).sum();
                ((sum + (1 << (PLACES - 1))) >> PLACES).clamp(0, 255) as u8
            }));
        }
    }
}

/// The bytes `[rows, columns, 3]` of `pixels`, resized `down` and `across`.
pub(super) fn resize(pixels: &Tensor, [down, across]: &[Axis; 2]) -> Result<Tensor> {
    let rows = down.span();
    let mut narrowed = Vec::new();
    let mut resized = Vec::new();
    let read = pixels.narrow(0, rows.start, rows.len()).contiguous();
    for row in read.as_slice::<u8>().expect("contiguous bytes").chunks(3 * pixels.dim_size(1)) {
        across.apply(row, 3, 0, &mut narrowed);
    }
    down.apply(&narrowed, 3 * across.0.len(), rows.start, &mut resized);
    Tensor::from_data(resized, [down.0.len(), across.0.len(), 3])
}
