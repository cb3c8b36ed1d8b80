//! What can be chosen about a recurrent layer.

use crate::backend::rnn::Cell;

/// The options of [`Lstm::with_options`](super::Lstm::with_options), and likewise of a `Gru` and an `Rnn`.
#[derive(Clone, Copy, Debug)]
#[must_use]
#[non_exhaustive]
pub struct RnnOptions {
    pub(super) num_layers: usize,
    pub(super) bias: bool,
    pub(super) batch_first: bool,
    pub(super) dropout: f64,
    pub(super) bidirectional: bool,
}

impl Default for RnnOptions {
    fn default() -> Self {
        Self { num_layers: 1, bias: true, batch_first: false, dropout: 0.0, bidirectional: false }
    }
}

impl RnnOptions {
    /// PyTorch's defaults: one layer in one direction, with biases, on `[steps, batch, features]`.
    pub fn new() -> Self {
        Self::default()
    }

    /// How many layers are stacked, each reading the outputs of the one before.
    pub fn num_layers(self, num_layers: usize) -> Self {
        Self { num_layers, ..self }
    }

    /// Whether there are biases.
    pub fn bias(self, bias: bool) -> Self {
        Self { bias, ..self }
    }

    /// Whether inputs and outputs are `[batch, steps, features]`. The state is not affected.
    pub fn batch_first(self, batch_first: bool) -> Self {
        Self { batch_first, ..self }
    }

    /// The probability of the dropout between layers.
    pub fn dropout(self, dropout: f64) -> Self {
        Self { dropout, ..self }
    }

    /// Whether each layer also runs backwards in time, which doubles its output features.
    pub fn bidirectional(self, bidirectional: bool) -> Self {
        Self { bidirectional, ..self }
    }
}

/// The activation of an [`Rnn`](super::Rnn) or an [`RnnCell`](super::RnnCell).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Nonlinearity {
    /// `tanh`
    #[default]
    Tanh,
    /// `relu`
    Relu,
}

impl Nonlinearity {
    pub(super) fn cell(self) -> Cell {
        match self {
            Self::Tanh => Cell::Tanh,
            Self::Relu => Cell::Relu,
        }
    }
}
