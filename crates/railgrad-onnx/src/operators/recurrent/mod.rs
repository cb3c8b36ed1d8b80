//! `RNN`, `GRU` and `LSTM`. What PyTorch has too runs on the library's fused recurrence, and the rest
//! step by step.

mod steps;

use super::Operator::Many;
use super::Table;
use crate::failure::{ensure, error};
use crate::run::Call;
use railgrad::nn::{Nonlinearity, Recurrence};
use railgrad::{Result, Tensor};
use steps::Activation;

pub(super) const OPERATORS: Table = &[
    ("GRU", Many(|call| recur(call, Cell::Gru, [call.input(1)?, call.input(2)?]))),
    ("LSTM", Many(|call| lstm(call, [call.input(1)?, call.input(2)?]))),
    ("RNN", Many(|call| on_reordered(call, Cell::Rnn))),
];

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Cell {
    Rnn,
    Gru,
    Lstm,
}

impl Cell {
    /// Where ONNX has each of PyTorch's gates.
    fn gate_order(self) -> &'static [i64] {
        match self {
            Self::Rnn => &[0],
            Self::Gru => &[1, 0, 2],
            Self::Lstm => &[0, 2, 3, 1],
        }
    }

    /// A weight of `[directions, gates * hidden, _]`, or the biases, with the gates in PyTorch's order.
    pub fn reordered(self, given: &Tensor) -> Result<Tensor> {
        let order = self.gate_order();
        let sides = if given.rank() == 2 { 2 } else { 1 };
        let gates =
            given.unflatten(1, [sides, order.len(), given.dim_size(1) / sides / order.len()]);
        Ok(gates.index_select(2, &Tensor::from_slice(order, [order.len()])?).flatten_dims(1, 3))
    }

    /// Those of one direction.
    fn default_activations(self) -> &'static [Activation] {
        match self {
            Self::Rnn => &[Activation::Tanh],
            Self::Gru => &[Activation::Sigmoid, Activation::Tanh],
            Self::Lstm => &[Activation::Sigmoid, Activation::Tanh, Activation::Tanh],
        }
    }
}

/// A node's attributes and tensors, with time first and PyTorch's order of gates.
struct Layer {
    cell: Cell,
    /// `[steps, batch, inputs]`
    x: Tensor,
    /// For the input and for the state, each `[directions, gates * hidden, _]`.
    weights: [Tensor; 2],
    /// For the same two, each `[directions, gates * hidden]`.
    biases: Option<[Tensor; 2]>,
    /// `[directions, 3 * hidden]`
    peepholes: Option<Tensor>,
    lengths: Option<Tensor>,
    /// The hidden state and an LSTM's cell state, each `[directions, batch, hidden]`.
    state: Vec<Tensor>,
    /// Whether each direction runs backwards.
    reversed: &'static [bool],
    /// For one direction after the other.
    activations: Vec<Activation>,
    clip: Option<f64>,
    couples_gates: bool,
    resets_last: bool,
}

/// An `LSTM` with these in the place of its inputs `W` and `R`.
pub(crate) fn lstm(call: &Call, weights: [&Tensor; 2]) -> Result<Vec<Tensor>> {
    recur(call, Cell::Lstm, weights)
}

fn recur(call: &Call, cell: Cell, weights: [&Tensor; 2]) -> Result<Vec<Tensor>> {
    let biases = call.optional(3).map(|biases| cell.reordered(biases)).transpose()?;
    run(call, cell, [&cell.reordered(weights[0])?, &cell.reordered(weights[1])?], biases.as_ref())
}

/// The operator for a node whose inputs `W`, `R` and `B` have been [`reordered`](Cell::reordered).
pub(crate) fn on_reordered(call: &Call, cell: Cell) -> Result<Vec<Tensor>> {
    run(call, cell, [call.input(1)?, call.input(2)?], call.optional(3))
}

fn run(
    call: &Call,
    cell: Cell,
    weights: [&Tensor; 2],
    biases: Option<&Tensor>,
) -> Result<Vec<Tensor>> {
    let is_batch_first = call.node.get_or("layout", false)?;
    let swap = |x: &Tensor| if is_batch_first { x.transpose(0, 1) } else { x.clone() };
    let layer = Layer::new(call, cell, weights, biases, swap)?;
    let (y, state) = match layer.recurrence() {
        Some(recurrence) => layer.fused(recurrence)?,
        None => layer.stepwise(),
    };
    // Both give `[steps, batch, directions, hidden]`.
    let y = if is_batch_first { y.transpose(0, 1) } else { y.transpose(1, 2) };
    Ok([y].into_iter().chain(state.iter().map(swap)).collect())
}

impl Layer {
    fn new(
        call: &Call,
        cell: Cell,
        weights: [&Tensor; 2],
        biases: Option<&Tensor>,
        swap: impl Fn(&Tensor) -> Tensor,
    ) -> Result<Self> {
        let node = call.node;
        let reversed: &[bool] = match node.get_or("direction", "forward")? {
            "forward" => &[false],
            "reverse" => &[true],
            "bidirectional" => &[false, true],
            other => return Err(error!(Unsupported, "`direction` is `{other}`")),
        };
        let directions = reversed.len();
        let x = swap(call.input(0)?);
        let &[steps, batch, inputs] = x.dims() else {
            return Err(error!(Shape, "its input must have 3 dims"));
        };
        let hidden = node.get_or("hidden_size", weights[1].dim_size(-1))?;
        ensure!(hidden > 0, Value, "it needs a hidden unit");
        let rows = hidden.saturating_mul(cell.gate_order().len());
        let checked = |name: &str, tensor: Tensor, dims: &[usize]| {
            let fits = tensor.dims() == dims && tensor.dtype() == x.dtype();
            ensure!(fits, Shape, "`{name}` must be {} {dims:?}", x.dtype());
            Ok(tensor)
        };
        let weights = [
            checked("W", weights[0].clone(), &[directions, rows, inputs])?,
            checked("R", weights[1].clone(), &[directions, rows, hidden])?,
        ];
        let optional = |given: Option<&Tensor>, name, dims: &[usize]| {
            given.map(|given| checked(name, given.clone(), dims)).transpose()
        };
        let biases = optional(biases, "B", &[directions, 2 * rows])?;
        let peepholes = optional(call.optional(7), "P", &[directions, 3 * hidden])?;
        let dims = [directions, batch, hidden];
        let start = |(position, name): (usize, &&str)| match call.optional(position) {
            Some(given) => checked(name, swap(given), &dims),
            None => Tensor::try_zeros_with(dims, x.dtype()),
        };
        let parts = &["initial_h", "initial_c"][..1 + usize::from(cell == Cell::Lstm)];
        let state = (5..).zip(parts).map(start).collect::<Result<_>>()?;
        let lengths = call.list::<i64>(4)?;
        let are_lengths = |lengths: &Vec<i64>| {
            lengths.len() == batch
                && lengths.iter().all(|length| (0..=steps as i64).contains(length))
        };
        ensure!(
            lengths.iter().all(are_lengths),
            Value,
            "it needs {batch} lengths from 0 to {steps}"
        );
        let lengths = lengths.filter(|lengths| lengths.iter().any(|&length| length < steps as i64));
        Ok(Self {
            cell,
            weights,
            biases: biases.map(|both| [0, rows].map(|start| both.narrow(1, start, rows))),
            peepholes,
            lengths: lengths.map(|lengths| Tensor::from_data(lengths, [batch])).transpose()?,
            state,
            reversed,
            activations: steps::activations(node, cell, directions)?,
            clip: node.get("clip")?,
            couples_gates: node.get_or("input_forget", false)?,
            resets_last: node.get_or("linear_before_reset", false)?,
            x,
        })
    }

    /// The library's layer of the same kind, if there is one.
    fn recurrence(&self) -> Option<Recurrence> {
        let is_plain = self.clip.is_none() && self.peepholes.is_none() && !self.couples_gates;
        // Flipping a padded batch would put the padding first.
        (is_plain && !(self.reversed[0] && self.lengths.is_some())).then_some(())?;
        let all_are =
            |own: &[Activation]| self.activations.chunks(own.len()).all(|chunk| chunk == own);
        match self.cell {
            Cell::Rnn if all_are(&[Activation::Relu]) => Some(Recurrence::rnn(Nonlinearity::Relu)),
            cell if !all_are(cell.default_activations()) => None,
            Cell::Rnn => Some(Recurrence::rnn(Nonlinearity::Tanh)),
            Cell::Gru => self.resets_last.then(Recurrence::gru),
            Cell::Lstm => Some(Recurrence::lstm()),
        }
    }

    fn fused(&self, mut recurrence: Recurrence) -> Result<(Tensor, Vec<Tensor>)> {
        let hidden = self.state[0].dim_size(2);
        let by_direction = |both: &[Tensor; 2]| both.each_ref().map(|all| all.unbind(0));
        let [of_input, of_state] = by_direction(&self.weights);
        let biases = self.biases.as_ref().map(by_direction);
        for nth in 0..self.reversed.len() {
            let own = biases.as_ref().map(|[of_input, of_state]| (&of_input[nth], &of_state[nth]));
            recurrence = recurrence.direction(&of_input[nth], &of_state[nth], own);
        }
        let in_order = |x: &Tensor| if self.reversed[0] { x.flip(0) } else { x.clone() };
        let (y, state) =
            recurrence.try_run(&in_order(&self.x), self.lengths.as_ref(), &self.state)?;
        Ok((in_order(&y).unflatten(2, [self.reversed.len(), hidden]), state))
    }
}

#[cfg(test)]
mod tests {
    use crate::testing::{Net, assert_near};
    use railgrad::Tensor;

    #[test]
    fn the_gates_of_an_lstm_are_input_output_forget_and_cell() {
        let mut net = Net::new();
        net.input("x", [[[1.0]]]).weight("w", [[[1.0], [2.0], [3.0], [4.0]]]);
        net.weight("r", Tensor::zeros([1, 4, 1])).input("c0", [[[10.0]]]);
        let outputs = net.node("y, h, c = LSTM(x, w, r, , , , c0)").run(&["h", "c"]).unwrap();
        let [i, o, f, g] = [1.0, 2.0, 3.0, 4.0].map(|sum| Tensor::from([[[sum]]]));
        let c = f.sigmoid() * 10 + i.sigmoid() * g.tanh();
        assert_near(&outputs["h"], &(o.sigmoid() * c.tanh()));
        assert_near(&outputs["c"], &c);
    }

    #[test]
    fn single_steps_give_what_the_fused_recurrence_gives() {
        for (op, gates) in [("RNN", 1), ("GRU", 3), ("LSTM", 4)] {
            for (direction, count, lengths) in [("reverse", 1, ""), ("bidirectional", 2, "n")] {
                let mut net = Net::new();
                net.input("x", Tensor::randn([3, 4, 5])).input("n", [4_i64, 1, 3]);
                net.weight("w", Tensor::randn([count, 2 * gates, 5]));
                net.weight("r", Tensor::randn([count, 2 * gates, 2]));
                net.weight("b", Tensor::randn([count, 4 * gates]));
                net.node(&format!("y, h = {op}(x, w, r, b, {lengths})")).with("layout", 1);
                net.with("direction", direction).with("linear_before_reset", 1);
                let fused = net.run(&["y", "h"]).unwrap();
                assert_eq!(fused["y"].dims(), [3, 4, count, 2]);
                let stepped = net.with("clip", 1e9).run(&["y", "h"]).unwrap();
                fused.values().zip(stepped.values()).for_each(|(a, b)| assert_near(a, b));
            }
        }
    }
}
