//! The layers that drop elements while training.

use super::{Layer, Mode, Module};
use crate::Tensor;
use crate::failure::Outcome;
use crate::ops::check_probability;

/// [`Tensor::dropout`] while training, and nothing while evaluating.
#[derive(Debug, Module)]
#[must_use]
pub struct Dropout {
    #[module(skip)]
    p: f64,
    mode: Mode,
}

impl Dropout {
    /// A layer that drops each element with the probability `p`.
    ///
    /// # Panics
    /// If `p` is not in `[0, 1]`.
    #[track_caller]
    pub fn new(p: f64) -> Self {
        check_probability(p).or_panic_in("Dropout");
        Self { p, mode: Mode::new() }
    }

    /// The probability in the present mode: 0 while evaluating. It is what an op with a dropout of
    /// its own, such as attention, should be given.
    pub fn probability(&self) -> f64 {
        if self.mode.is_training() { self.p } else { 0.0 }
    }
}

impl Layer for Dropout {
    #[track_caller]
    fn forward(&self, x: &Tensor) -> Tensor {
        x.dropout(self.probability())
    }
}

/// [`Tensor::dropout2d`] while training, and nothing while evaluating.
#[derive(Debug, Module)]
#[must_use]
pub struct Dropout2d(#[module(flatten)] Dropout);

impl Dropout2d {
    /// A layer that drops each channel with the probability `p`.
    ///
    /// # Panics
    /// If `p` is not in `[0, 1]`.
    #[track_caller]
    pub fn new(p: f64) -> Self {
        Self(Dropout::new(p))
    }
}

impl Layer for Dropout2d {
    #[track_caller]
    fn forward(&self, x: &Tensor) -> Tensor {
        x.dropout2d(self.0.probability())
    }
}
