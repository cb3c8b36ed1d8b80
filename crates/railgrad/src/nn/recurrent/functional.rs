//! One recurrent layer as a function, for weights that no module holds.

use super::Nonlinearity;
use crate::Tensor;
use crate::backend::rnn::{Cell, Sweep};
use crate::backend::{Result, copy, ensure};
use crate::failure::Outcome;
use crate::ops::floats::check_floats;
use crate::ops::recurrent::packing::Packing;
use crate::ops::recurrent::sweep::sweep;
use crate::ops::widen::{widen, widened};

const NAME: &str = "Recurrence";

/// One layer of an [`Lstm`](super::Lstm), a [`Gru`](super::Gru) or an [`Rnn`](super::Rnn) on tensors of
/// your own, such as weights that another network computes. They all get gradients.
///
/// ```
/// # use railgrad::prelude::*;
/// let [weight_ih, weight_hh] = [3, 8].map(|inputs| Tensor::randn([4 * 8, inputs]));
/// let layer = nn::Recurrence::lstm().direction(&weight_ih, &weight_hh, None);
/// let (output, state) = layer.run(&Tensor::randn([10, 4, 3]), None, &[]);
/// assert_eq!([output.dims(), state[1].dims()], [[10, 4, 8], [1, 4, 8]]);
/// ```
#[doc(alias("lstm", "gru", "rnn_tanh", "rnn_relu"))]
#[derive(Clone, Debug)]
#[must_use]
pub struct Recurrence {
    cell: Cell,
    /// For each, the two matrices and then the biases, if it has them.
    directions: Vec<Vec<Tensor>>,
}

impl Recurrence {
    /// An LSTM, whose weights have rows for the input, forget, cell and output gates, in that order.
    pub fn lstm() -> Self {
        Self { cell: Cell::Lstm, directions: Vec::new() }
    }

    /// A GRU, whose weights have rows for the reset, update and new gates, in that order.
    pub fn gru() -> Self {
        Self { cell: Cell::Gru, directions: Vec::new() }
    }

    /// Elman's network.
    pub fn rnn(nonlinearity: Nonlinearity) -> Self {
        Self { cell: nonlinearity.cell(), directions: Vec::new() }
    }

    /// Adds the forward direction, and on a second call the backward one. The weights are
    /// `[gates * hidden, inputs]` and `[gates * hidden, hidden]`, and each may have a bias.
    pub fn direction(
        mut self,
        weight_ih: &Tensor,
        weight_hh: &Tensor,
        biases: Option<(&Tensor, &Tensor)>,
    ) -> Self {
        let biases = biases.into_iter().flat_map(<[_; 2]>::from);
        self.directions.push([weight_ih, weight_hh].into_iter().chain(biases).cloned().collect());
        self
    }

    /// The output `[steps, batch, directions * hidden]` for `x` of `[steps, batch, inputs]`, and the
    /// last state. A state is the hidden one and, for an LSTM, the cell's, each of
    /// `[directions, batch, hidden]`; an empty `state` starts from zeros. `lengths` are as in
    /// [`Lstm::forward_with_lengths`](super::Lstm::forward_with_lengths).
    #[track_caller]
    pub fn run(
        &self,
        x: &Tensor,
        lengths: Option<&Tensor>,
        state: &[Tensor],
    ) -> (Tensor, Vec<Tensor>) {
        self.try_run(x, lengths, state).or_panic()
    }

    /// As [`run`](Self::run), but tensors that do not fit are an `Err`.
    #[track_caller]
    pub fn try_run(
        &self,
        x: &Tensor,
        lengths: Option<&Tensor>,
        state: &[Tensor],
    ) -> Result<(Tensor, Vec<Tensor>)> {
        let dims = self.state_dims(x, state).in_op(NAME)?;
        let packing = Packing::new([x.dims()[0], dims[1]], 0, lengths).in_op(NAME)?;
        let mut inputs = vec![widen(packing.pack(x))];
        inputs.extend(state.iter().map(|part| packing.sort(widened(part))));
        inputs.resize(1 + self.cell.states(), Tensor::try_zeros_with(dims, inputs[0].dtype())?);
        for own in &self.directions {
            inputs.extend(own[..2].iter().cloned().chain(own[2..].iter().map(widened)));
        }
        let call = Sweep { cell: self.cell, steps: packing.steps.clone(), directions: dims[0] };
        let mut outputs = sweep(NAME, call, &inputs).in_op(NAME)?;
        let output = packing.unpack(&outputs.remove(0).to_dtype(x.dtype()));
        Ok((
            output,
            outputs.into_iter().map(|end| packing.unsort(end).to_dtype(x.dtype())).collect(),
        ))
    }

    /// The dims of each part of the state, after the checks that the kernel leaves to its caller.
    fn state_dims(&self, x: &Tensor, state: &[Tensor]) -> Result<[usize; 3]> {
        let Self { cell, directions } = self;
        let count = directions.len();
        ensure!((1..=2).contains(&count), Value, "needs one direction or two, not {count}");
        let are_alike = directions.iter().all(|own| own.len() == directions[0].len());
        ensure!(are_alike, Value, "needs biases in both directions or in neither");
        check_floats([x])?;
        for dtype in directions.iter().flatten().chain(state).map(Tensor::dtype) {
            ensure!(
                dtype == x.dtype(),
                DType,
                "needs one dtype, but got {} and {dtype}",
                x.dtype()
            );
        }
        ensure!(x.rank() == 3, Shape, "needs [steps, batch, inputs], but got {}", x.shape());
        let weight_hh = directions[0][1].shape();
        let has_units = weight_hh.rank() == 2 && weight_hh[1] > 0;
        ensure!(has_units, Shape, "needs [gates * hidden, hidden], but got {weight_hh}");
        let dims = [count, x.dims()[1], weight_hh[1]];
        let parts = cell.states();
        let fits =
            [0, parts].contains(&state.len()) && state.iter().all(|part| part.dims() == dims);
        ensure!(fits, Shape, "a state must be {parts} tensor(s) of shape {dims:?}");
        // An empty or broadcast input may have more steps or sequences than memory could list.
        copy::check_room(&[x.dims()[0].max(1), dims[1], dims[2]], x.dtype())?;
        Ok(dims)
    }
}
