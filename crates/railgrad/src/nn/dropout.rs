//! The layer that drops elements while training.

use super::{Layer, Mode, Module};
use crate::Tensor;

/// [`Tensor::dropout`] while training, and nothing while evaluating.
#[derive(Clone, Debug, Module)]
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
        assert!((0.0..=1.0).contains(&p), "Dropout: the probability must be in [0, 1], but is {p}");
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
