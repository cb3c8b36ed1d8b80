//! The layers that take whole sequences.

use super::stack::Stack;
use super::{Nonlinearity, RnnOptions};
use crate::Tensor;
use crate::backend::rnn::Cell;
use crate::nn::{Layer, Module};

/// PyTorch's `LSTM`. The input is `[steps, batch, inputs]`, or `[steps, inputs]` for one sequence.
/// The output has `hidden` features for each direction.
///
/// ```
/// # use railgrad::prelude::*;
/// let lstm = nn::Lstm::with_options(3, 8, nn::RnnOptions::new().num_layers(2));
/// let (output, (h, c)) = lstm.forward_with_state(&Tensor::randn([10, 4, 3]), None);
/// assert_eq!([output.dims(), h.dims()], [[10, 4, 8], [2, 4, 8]]);
/// let (_next, _) = lstm.forward_with_state(&Tensor::randn([1, 4, 3]), Some((&h, &c)));
/// ```
#[derive(Debug, Module)]
#[must_use]
pub struct Lstm(#[module(flatten)] Stack);

impl Lstm {
    /// One layer, whose parameters start uniform in `±1 / sqrt(hidden)`, as PyTorch's do.
    #[track_caller]
    pub fn new(inputs: usize, hidden: usize) -> Self {
        Self::with_options(inputs, hidden, RnnOptions::new())
    }

    /// As [`new`](Self::new), with options.
    #[track_caller]
    pub fn with_options(inputs: usize, hidden: usize, options: RnnOptions) -> Self {
        Self(Stack::new("Lstm", Cell::Lstm, inputs, hidden, options))
    }

    /// The output, and the hidden and the cell state after the last step. Each of those, as of
    /// `state`, is `[layers * directions, batch, hidden]`. `None` starts from zeros.
    #[track_caller]
    pub fn forward_with_state(
        &self,
        x: &Tensor,
        state: Option<(&Tensor, &Tensor)>,
    ) -> (Tensor, (Tensor, Tensor)) {
        let (output, state) = self.0.run(x, None, state.map(<[_; 2]>::from));
        (output, state.into())
    }

    /// As [`forward_with_state`](Self::forward_with_state), for a batch that is padded at the end.
    /// `lengths` has an integer for each sequence, in any order, from 0 up to the steps of `x`.
    ///
    /// Padding is never read, costs no arithmetic, and has zeros as its output and its gradient. The
    /// backward direction starts at each sequence's own last step, and the forward one gives the state
    /// from there. An empty sequence keeps its state.
    ///
    /// ```
    /// # use railgrad::prelude::*;
    /// let lstm = nn::Lstm::new(3, 8);
    /// let x = Tensor::pad_sequence(&[Tensor::randn([2, 3]), Tensor::randn([5, 3])]);
    /// let (output, (h, _)) = lstm.forward_with_lengths(&x, &Tensor::from([2, 5]), None);
    /// assert_eq!(output.get(&[1, 0, 7]), h.get(&[0, 0, 7]));
    /// assert_eq!(output.get(&[2, 0, 7]), 0.0);
    /// ```
    #[doc(alias("pack_padded_sequence", "pad_packed_sequence", "pack_sequence", "PackedSequence"))]
    #[track_caller]
    pub fn forward_with_lengths(
        &self,
        x: &Tensor,
        lengths: &Tensor,
        state: Option<(&Tensor, &Tensor)>,
    ) -> (Tensor, (Tensor, Tensor)) {
        let (output, state) = self.0.run(x, Some(lengths), state.map(<[_; 2]>::from));
        (output, state.into())
    }
}

impl Layer for Lstm {
    /// The output, from a state of zeros.
    #[track_caller]
    fn forward(&self, x: &Tensor) -> Tensor {
        self.forward_with_state(x, None).0
    }
}

/// PyTorch's `GRU`. Its shapes are those of an [`Lstm`].
#[derive(Debug, Module)]
#[must_use]
pub struct Gru(#[module(flatten)] Stack);

impl Gru {
    /// One layer, whose parameters start uniform in `±1 / sqrt(hidden)`, as PyTorch's do.
    #[track_caller]
    pub fn new(inputs: usize, hidden: usize) -> Self {
        Self::with_options(inputs, hidden, RnnOptions::new())
    }

    /// As [`new`](Self::new), with options.
    #[track_caller]
    pub fn with_options(inputs: usize, hidden: usize, options: RnnOptions) -> Self {
        Self(Stack::new("Gru", Cell::Gru, inputs, hidden, options))
    }

    /// The output, and the hidden state after the last step. That, as `state`, is
    /// `[layers * directions, batch, hidden]`. `None` starts from zeros.
    #[track_caller]
    pub fn forward_with_state(&self, x: &Tensor, state: Option<&Tensor>) -> (Tensor, Tensor) {
        let (output, [h]) = self.0.run(x, None, state.map(|h| [h]));
        (output, h)
    }

    /// The same for a padded batch, as [`Lstm::forward_with_lengths`] describes.
    #[track_caller]
    pub fn forward_with_lengths(
        &self,
        x: &Tensor,
        lengths: &Tensor,
        state: Option<&Tensor>,
    ) -> (Tensor, Tensor) {
        let (output, [h]) = self.0.run(x, Some(lengths), state.map(|h| [h]));
        (output, h)
    }
}

impl Layer for Gru {
    /// The output, from a state of zeros.
    #[track_caller]
    fn forward(&self, x: &Tensor) -> Tensor {
        self.forward_with_state(x, None).0
    }
}

/// PyTorch's `RNN`, which is Elman's: the next state is the `tanh` of a linear map of the input and
/// the state. Its shapes are those of an [`Lstm`].
#[derive(Debug, Module)]
#[must_use]
pub struct Rnn(#[module(flatten)] Stack);

impl Rnn {
    /// One layer, whose parameters start uniform in `±1 / sqrt(hidden)`, as PyTorch's do.
    #[track_caller]
    pub fn new(inputs: usize, hidden: usize) -> Self {
        Self::with_options(inputs, hidden, RnnOptions::new())
    }

    /// As [`new`](Self::new), with options.
    #[track_caller]
    pub fn with_options(inputs: usize, hidden: usize, options: RnnOptions) -> Self {
        Self(Stack::new("Rnn", Cell::Tanh, inputs, hidden, options))
    }

    /// The same layer with another activation.
    pub fn nonlinearity(mut self, nonlinearity: Nonlinearity) -> Self {
        self.0.cell = nonlinearity.cell();
        self
    }

    /// The output, and the hidden state after the last step. That, as `state`, is
    /// `[layers * directions, batch, hidden]`. `None` starts from zeros.
    #[track_caller]
    pub fn forward_with_state(&self, x: &Tensor, state: Option<&Tensor>) -> (Tensor, Tensor) {
        let (output, [h]) = self.0.run(x, None, state.map(|h| [h]));
        (output, h)
    }

    /// The same for a padded batch, as [`Lstm::forward_with_lengths`] describes.
    #[track_caller]
    pub fn forward_with_lengths(
        &self,
        x: &Tensor,
        lengths: &Tensor,
        state: Option<&Tensor>,
    ) -> (Tensor, Tensor) {
        let (output, [h]) = self.0.run(x, Some(lengths), state.map(|h| [h]));
        (output, h)
    }
}

impl Layer for Rnn {
    /// The output, from a state of zeros.
    #[track_caller]
    fn forward(&self, x: &Tensor) -> Tensor {
        self.forward_with_state(x, None).0
    }
}
