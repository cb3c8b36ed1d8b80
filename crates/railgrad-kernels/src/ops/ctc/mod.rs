//! Connectionist temporal classification (Graves et al., 2006): its loss, and the gradient of that.
//!
//! A task takes one sample, and reads only the log-probabilities of the blank and of its labels. The
//! loss alone keeps one column of the lattice, and the gradient keeps the lattice while the task runs.

mod lattice;
#[cfg(test)]
mod tests;

use crate::array::Array;
use crate::element::Cast;
use crate::layout::Layout;
use crate::number::Float;
use crate::strided::lines::build;
use crate::{error::Result, with_float};
use std::sync::OnceLock;

/// What one sample of a batch is to be aligned to.
pub struct Sample {
    /// How many of the first frames count.
    pub frames: usize,
    /// The classes of its labels, of which none is the blank.
    pub target: Vec<usize>,
}

impl Sample {
    /// Each label takes a frame, and so does the blank between two equal ones.
    fn can_align(&self) -> bool {
        let repeats = self.target.windows(2).filter(|pair| pair[0] == pair[1]).count();
        self.target.len() + repeats <= self.frames
    }
}

/// All of a loss but its log-probabilities, which are `f32` or `f64` of shape
/// `[frames, samples, classes]`.
pub struct Ctc {
    /// The batch.
    pub samples: Vec<Sample>,
    /// The class of the blank.
    pub blank: usize,
    /// Whether an infinite loss and its gradient are zeros.
    pub zero_infinity: bool,
}

impl Ctc {
    /// The loss of each sample.
    pub fn losses(&self, log_probs: &Array) -> Result<Array> {
        with_float!(log_probs.dtype(), T => self.each_loss(log_probs, &|nth| {
            let sample @ Sample { frames, target } = &self.samples[nth];
            if !sample.can_align() {
                return Ok(f64::NEG_INFINITY);
            }
            lattice::likelihood(*frames, target, &self.emissions::<T>(log_probs, nth))
        }))
    }

    /// The losses, and the gradient of their sum. That is NaN in the frames of a sample whose loss is
    /// not finite.
    pub fn losses_and_gradient(&self, log_probs: &Array) -> Result<[Array; 2]> {
        let dims = log_probs.dims();
        let by_sample = Layout::dense(dims, [1, 0, 2].into_iter())?;
        if log_probs.numel() == 0 {
            return Ok([self.losses(log_probs)?, log_probs.clone()]);
        }
        let len = dims[0] * dims[2];
        let likelihoods = Vec::from_iter(self.samples.iter().map(|_| OnceLock::new()));
        let dtype = log_probs.dtype();
        let gradient = with_float!(dtype, T => build::<T>(dtype, by_sample, len, &|start, out| {
            let likelihood = self.differentiate(log_probs, start / len, out)?;
            likelihoods[start / len].get_or_init(|| likelihood);
            Ok(())
        }))?;
        let found = |nth: usize| Ok(*likelihoods[nth].get().expect("each sample has a task"));
        Ok([self.each_loss(log_probs, &found)?, gradient])
    }

    fn each_loss(
        &self,
        log_probs: &Array,
        likelihood: &(dyn Fn(usize) -> Result<f64> + Sync),
    ) -> Result<Array> {
        build(log_probs.dtype(), Layout::contiguous(&[self.samples.len()])?, 1, &|nth, out| {
            let likelihood = likelihood(nth)?;
            out[0] = if self.is_zeroed(likelihood) { 0.0 } else { -likelihood };
            Ok(())
        })
    }

    fn is_zeroed(&self, likelihood: f64) -> bool {
        self.zero_infinity && likelihood == f64::NEG_INFINITY
    }

    /// Writes the gradient of one sample over the zeros in `out`, and gives its log-likelihood.
    fn differentiate<T: Float>(&self, log_probs: &Array, nth: usize, out: &mut [T]) -> Result<f64> {
        let classes = log_probs.dims()[2];
        let sample @ Sample { frames, target } = &self.samples[nth];
        let mut scatter = |frame: usize, blank: f64, labels: &[f64]| {
            let row = &mut out[frame * classes..][..classes];
            row[self.blank] = (-blank).cast();
            target.iter().zip(labels).for_each(|(&class, share)| row[class] += (-share).cast());
        };
        let emissions = self.emissions::<T>(log_probs, nth);
        let likelihood = match sample.can_align() {
            true => lattice::likelihood_and_posteriors(*frames, target, &emissions, &mut scatter)?,
            false => f64::NEG_INFINITY,
        };
        if !likelihood.is_finite() && !self.is_zeroed(likelihood) {
            out[..frames * classes].fill(T::of(f64::NAN));
        }
        Ok(likelihood)
    }

    /// The [`lattice::Emissions`] of one sample.
    fn emissions<T: Float>(
        &self,
        log_probs: &Array,
        nth: usize,
    ) -> impl Fn(usize, &mut [f64]) -> f64 {
        let memory = log_probs.buffer().as_slice::<T>().expect("f32 or f64");
        let strides: [usize; 3] = log_probs.layout().strides().try_into().expect("three dims");
        let [per_frame, per_sample, per_class] = strides;
        let first = log_probs.layout().offset() + nth * per_sample;
        let target = &self.samples[nth].target;
        move |frame, labels| {
            let row = &memory[first + frame * per_frame..];
            for (label, class) in labels.iter_mut().zip(target) {
                *label = row[class * per_class].cast();
            }
            row[self.blank * per_class].cast()
        }
    }
}
