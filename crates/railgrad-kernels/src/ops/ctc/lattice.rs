//! The forward-backward algorithm on the CTC lattice of one sample.
//!
//! It works on logarithms in `f64`: those of a long input reach the thousands, where an `f32` would
//! leave their differences, which are the gradient, three digits.

use crate::number::Real;
use crate::simd::Isa;
use crate::strided::lines::{filled, reserve};
use crate::{error::Result, math, vectorize};

const NEVER: f64 = f64::NEG_INFINITY;

/// The log-probability of the blank in a frame. Those of the target's labels go to the slice.
pub type Emissions<'a> = &'a dyn Fn(usize, &mut [f64]) -> f64;

/// Takes a frame, and the probabilities that an alignment has a blank there, or each of the labels.
pub type Posteriors<'a> = &'a mut dyn FnMut(usize, f64, &[f64]);

/// `ln(e^a + e^b)`. Only its absolute error matters here, which spares it the double-length steps of
/// [`math::logaddexp`].
#[inline(always)]
fn log_sum(isa: impl Isa, a: f64, b: f64) -> f64 {
    let larger = b.if_below(a, a, b);
    let smaller = b.if_below(a, b, a);
    larger + math::ln_1p(isa, math::exp_weight(isa, smaller - larger.at_least(f64::MIN)))
}

/// The log-probability of all paths that lead to each state, at one frame.
struct Column {
    /// The blank before each label, and the one after the last.
    blanks: Vec<f64>,
    /// The label before each of those blanks. The first has none, and stays at [`NEVER`].
    labels: Vec<f64>,
    /// Whether the label after each blank repeats the one before, so that no path skips that blank.
    repeats: Vec<bool>,
    /// Room for what enters the label after each blank.
    entering: Vec<f64>,
}

impl Column {
    /// Before the first frame.
    fn new<'a>(target: impl ExactSizeIterator<Item = &'a usize> + Clone) -> Result<Self> {
        let len = target.len() + 1;
        let mut blanks = filled(len, NEVER)?;
        blanks[0] = 0.0;
        let mut repeats = vec![false];
        repeats.extend(target.clone().zip(target.skip(1)).map(|(label, next)| label == next));
        repeats.resize(len, false);
        Ok(Self { blanks, labels: filled(len, NEVER)?, repeats, entering: filled(len, NEVER)? })
    }

    /// Moves every path on to the next frame. The paths into a label are its own and those into the
    /// blank before it, so each state takes one sum of two.
    fn advance(&mut self) {
        let len = self.blanks.len();
        let blanks = &mut self.blanks[..];
        let labels = &mut self.labels[..len];
        let repeats = &self.repeats[..len];
        let entering = &mut self.entering[..len];
        vectorize!(isa => {
            let sources = labels.iter().zip(repeats);
            for ((blank, entering), (&label, &repeats)) in blanks.iter_mut().zip(&mut *entering).zip(sources) {
                let either = log_sum(isa, *blank, label);
                *entering = if repeats { *blank } else { either };
                *blank = either;
            }
            for (label, &entering) in labels[1..].iter_mut().zip(&*entering) {
                *label = log_sum(isa, *label, entering);
            }
        });
    }

    #[inline]
    fn emit<'a>(&mut self, blank: f64, labels: impl Iterator<Item = &'a f64>) {
        self.blanks.iter_mut().for_each(|state| *state += blank);
        self.labels[1..].iter_mut().zip(labels).for_each(|(state, label)| *state += label);
    }
}

/// The forward pass, which shows `keep` the column of each frame.
fn forward(
    frames: usize,
    target: &[usize],
    emissions: Emissions,
    keep: &mut dyn FnMut(&Column),
) -> Result<f64> {
    let mut column = Column::new(target.iter())?;
    let mut emitted = filled(target.len(), 0.0)?;
    for frame in 0..frames {
        column.advance();
        let blank = emissions(frame, &mut emitted);
        column.emit(blank, emitted.iter());
        keep(&column);
    }
    // The paths that have ended are those that could go on to the last blank.
    column.advance();
    Ok(column.blanks[target.len()])
}

/// The log-probability of all alignments of `target` to so many frames.
pub fn likelihood(frames: usize, target: &[usize], emissions: Emissions) -> Result<f64> {
    forward(frames, target, emissions, &mut |_| ())
}

/// The [`likelihood`]. If that is finite, `posteriors` is called for each frame.
pub fn likelihood_and_posteriors(
    frames: usize,
    target: &[usize],
    emissions: Emissions,
    posteriors: Posteriors,
) -> Result<f64> {
    let len = target.len();
    let states = 2 * len + 1;
    let mut alphas = Vec::new();
    reserve(&mut alphas, frames.saturating_mul(states))?;
    let total = forward(frames, target, emissions, &mut |column| {
        alphas.extend_from_slice(&column.blanks);
        alphas.extend_from_slice(&column.labels[1..]);
    })?;
    if !total.is_finite() {
        return Ok(total);
    }

    // The backward pass is the forward pass of the reversed frames and target.
    let mut column = Column::new(target.iter().rev())?;
    let mut emitted = filled(len, 0.0)?;
    for (frame, shares) in alphas.chunks_exact_mut(states).enumerate().rev() {
        column.advance();
        let (blanks, labels) = shares.split_at_mut(len + 1);
        blanks.iter_mut().zip(column.blanks.iter().rev()).for_each(|(alpha, beta)| *alpha += beta);
        labels.iter_mut().zip(column.labels.iter().rev()).for_each(|(alpha, beta)| *alpha += beta);
        let all = &mut *shares;
        vectorize!(isa => for share in all {
            *share = math::exp_weight(isa, (*share - total).at_most(0.0));
        });
        posteriors(frame, shares[..=len].iter().sum(), &shares[len + 1..]);
        let blank = emissions(frame, &mut emitted);
        column.emit(blank, emitted.iter().rev());
    }
    Ok(total)
}
