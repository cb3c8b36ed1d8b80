//! The cells, which take one step: a sweep of that length.

use super::Nonlinearity;
use super::weights::{Expected, Weights, check_state};
use crate::Tensor;
use crate::backend::rnn::{Cell, Steps, Sweep};
use crate::backend::{copy, shape};
use crate::failure::Outcome;
use crate::nn::{HookPoint, Module};
use crate::ops::recurrent::sweep::sweep;
use crate::ops::widen::widened;
use std::sync::Arc;

/// PyTorch's `LSTMCell`: one step of an [`Lstm`](super::Lstm), for loops whose next input depends on
/// the last output. Where all inputs are known, the layer is quicker.
///
/// The input is `[batch, inputs]` and each part of the state `[batch, hidden]`, or both lack the batch.
///
/// ```
/// # use railgrad::prelude::*;
/// let cell = nn::LstmCell::new(8, 8);
/// let (h, c) = cell.forward(&Tensor::randn([4, 8]), None);
/// let (h, _) = cell.forward(&h, Some((&h, &c)));
/// assert_eq!(h.dims(), [4, 8]);
/// ```
#[derive(Debug, Module)]
#[must_use]
pub struct LstmCell(#[module(flatten)] Step);

impl LstmCell {
    /// A cell whose parameters start uniform in `±1 / sqrt(hidden)`, as PyTorch's do.
    #[track_caller]
    pub fn new(inputs: usize, hidden: usize) -> Self {
        Self(Step::new("LstmCell", Cell::Lstm, inputs, hidden))
    }

    /// The same cell without biases.
    pub fn without_bias(self) -> Self {
        Self(self.0.without_bias())
    }

    /// The next hidden and cell state. `None` starts from zeros.
    #[track_caller]
    pub fn forward(&self, x: &Tensor, state: Option<(&Tensor, &Tensor)>) -> (Tensor, Tensor) {
        self.0.run(x, state.map(<[_; 2]>::from)).into()
    }
}

/// PyTorch's `GRUCell`. Its shapes are those of an [`LstmCell`].
#[derive(Debug, Module)]
#[must_use]
pub struct GruCell(#[module(flatten)] Step);

impl GruCell {
    /// A cell whose parameters start uniform in `±1 / sqrt(hidden)`, as PyTorch's do.
    #[track_caller]
    pub fn new(inputs: usize, hidden: usize) -> Self {
        Self(Step::new("GruCell", Cell::Gru, inputs, hidden))
    }

    /// The same cell without biases.
    pub fn without_bias(self) -> Self {
        Self(self.0.without_bias())
    }

    /// The next hidden state. `None` starts from zeros.
    #[track_caller]
    pub fn forward(&self, x: &Tensor, state: Option<&Tensor>) -> Tensor {
        let [h] = self.0.run(x, state.map(|h| [h]));
        h
    }
}

/// PyTorch's `RNNCell`. Its shapes are those of an [`LstmCell`].
#[derive(Debug, Module)]
#[must_use]
pub struct RnnCell(#[module(flatten)] Step);

impl RnnCell {
    /// A cell whose parameters start uniform in `±1 / sqrt(hidden)`, as PyTorch's do.
    #[track_caller]
    pub fn new(inputs: usize, hidden: usize) -> Self {
        Self(Step::new("RnnCell", Cell::Tanh, inputs, hidden))
    }

    /// The same cell without biases.
    pub fn without_bias(self) -> Self {
        Self(self.0.without_bias())
    }

    /// The same cell with another activation than `tanh`.
    pub fn nonlinearity(self, nonlinearity: Nonlinearity) -> Self {
        Self(Step { cell: nonlinearity.cell(), ..self.0 })
    }

    /// The next hidden state. `None` starts from zeros.
    #[track_caller]
    pub fn forward(&self, x: &Tensor, state: Option<&Tensor>) -> Tensor {
        let [h] = self.0.run(x, state.map(|h| [h]));
        h
    }
}

#[derive(Debug, Module)]
struct Step {
    #[module(skip)]
    name: &'static str,
    #[module(skip)]
    cell: Cell,
    #[module(flatten)]
    weights: Weights,
    #[module(flatten)]
    hooks: HookPoint,
}

impl Step {
    #[track_caller]
    fn new(name: &'static str, cell: Cell, inputs: usize, hidden: usize) -> Self {
        assert!(hidden > 0, "{name}: needs at least one unit");
        Self {
            name,
            cell,
            weights: Weights::new(cell, inputs, hidden, true),
            hooks: HookPoint::new(),
        }
    }

    fn without_bias(self) -> Self {
        Self { weights: Weights { bias_ih: None, bias_hh: None, ..self.weights }, ..self }
    }

    /// The next state, which has `N` parts.
    #[track_caller]
    fn run<const N: usize>(&self, x: &Tensor, state: Option<[&Tensor; N]>) -> [Tensor; N] {
        let Self { name, cell, .. } = *self;
        let Expected { inputs: features, hidden, dtype } = self.weights.expected();
        assert!(
            matches!(x.rank(), 1 | 2) && (x.dim_size(-1), x.dtype()) == (features, dtype),
            "{name}: needs 1 or 2 dims and {features} features of {dtype}, but got {} {}",
            x.dtype(),
            x.shape()
        );
        let dims = shape::replaced(x.dims(), x.rank() - 1, hidden);
        // A broadcast input may have more rows than memory could list.
        copy::check_room(&dims, dtype).or_panic_in(name);
        let batch = if x.rank() == 2 { x.dim_size(0) } else { 1 };
        let mut inputs = vec![widened(x).reshape([batch, features])];
        for part in state.into_iter().flatten() {
            check_state(name, part, &dims, dtype);
            inputs.push(widened(part).reshape([1, batch, hidden]));
        }
        if state.is_none() {
            inputs.resize(1 + N, Tensor::zeros_with([1, batch, hidden], inputs[0].dtype()));
        }
        self.weights.append_to(&mut inputs);
        let call = Sweep { cell, steps: Arc::new(Steps::new(vec![1; batch])), directions: 1 };
        let outputs = sweep(name, call, &inputs).or_panic_in(name);
        let mut next: [_; N] =
            std::array::from_fn(|part| outputs[1 + part].to_dtype(dtype).reshape(&dims[..]));
        next[0] = self.hooks.apply(x, next[0].clone());
        next
    }
}
