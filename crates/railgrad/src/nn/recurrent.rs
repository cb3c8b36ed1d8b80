//! Recurrent layers: two cells, and the one loop over layers, directions and steps that runs them.

use super::init::by_fan;
use super::{Dropout, Layer, Linear, Module, Share, Visitor};
use crate::Tensor;

/// The options of [`Lstm::with_options`] and [`Gru::with_options`].
#[derive(Clone, Copy, Debug)]
#[must_use]
#[non_exhaustive]
pub struct RnnOptions {
    num_layers: usize,
    bias: bool,
    batch_first: bool,
    dropout: f64,
    bidirectional: bool,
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
        Self(Stack::new("Lstm", 4, inputs, hidden, options))
    }

    /// The output, and the hidden and the cell state after the last step. Each of those, as of
    /// `state`, is `[layers * directions, batch, hidden]`. `None` starts from zeros.
    #[track_caller]
    pub fn forward_with_state(
        &self,
        x: &Tensor,
        state: Option<(&Tensor, &Tensor)>,
    ) -> (Tensor, (Tensor, Tensor)) {
        let (output, state) = self.0.run(x, state.map(Into::into), |input, recurrent, [_, c]| {
            let [i, f, g, o] = gates(&(recurrent + input));
            let c = f.sigmoid() * c + i.sigmoid() * g.tanh();
            [o.sigmoid() * c.tanh(), c]
        });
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
        Self(Stack::new("Gru", 3, inputs, hidden, options))
    }

    /// The output, and the hidden state after the last step. That, as `state`, is
    /// `[layers * directions, batch, hidden]`. `None` starts from zeros.
    #[track_caller]
    pub fn forward_with_state(&self, x: &Tensor, state: Option<&Tensor>) -> (Tensor, Tensor) {
        let (output, [h]) = self.0.run(x, state.map(|h| [h]), |input, recurrent, [h]| {
            let ([x_r, x_z, x_n], [h_r, h_z, h_n]) = (gates(input), gates(&recurrent));
            let candidate = ((x_r + h_r).sigmoid() * h_n + x_n).tanh();
            [(h - &candidate) * (x_z + h_z).sigmoid() + candidate]
        });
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

fn gates<const N: usize>(all: &Tensor) -> [Tensor; N] {
    let hidden = all.dim_size(-1) / N;
    std::array::from_fn(|gate| all.narrow(-1, gate * hidden, hidden))
}

/// One step: from the projections of the input and of the hidden state, and the state, to the next
/// state. The hidden state, which is also the output, is first.
type Cell<const N: usize> = fn(&Tensor, Tensor, [Tensor; N]) -> [Tensor; N];

#[derive(Debug)]
struct Stack {
    name: &'static str,
    /// For each layer, the forward direction and perhaps the backward one.
    layers: Vec<Vec<Direction>>,
    dropout: Dropout,
    batch_first: bool,
}

#[derive(Debug, Module)]
struct Direction {
    input: Linear,
    hidden: Linear,
}

#[track_caller]
fn gate_weights(dims: [usize; 2], fan: usize, has_bias: bool) -> Linear {
    let weight = by_fan(dims, fan);
    Linear::from_params(weight, if has_bias { Some(by_fan([dims[0]], fan)) } else { None })
}

impl Stack {
    #[track_caller]
    fn new(name: &'static str, gates: usize, inputs: usize, hidden: usize, o: RnnOptions) -> Self {
        assert!(hidden > 0 && o.num_layers > 0, "{name}: needs at least one layer and one unit");
        let (rows, directions) = (gates.saturating_mul(hidden), 1 + usize::from(o.bidirectional));
        let mut layers = Vec::from_iter((0..o.num_layers).map(|_| Vec::new()));
        for (depth, layer) in layers.iter_mut().enumerate() {
            let inputs = if depth == 0 { inputs } else { directions * hidden };
            for _ in 0..directions {
                let input = gate_weights([rows, inputs], hidden, o.bias);
                layer.push(Direction {
                    input,
                    hidden: gate_weights([rows, hidden], hidden, o.bias),
                });
            }
        }
        let dropout = Dropout::new(o.dropout);
        Self { name, layers, dropout, batch_first: o.batch_first }
    }

    #[track_caller]
    fn run<const N: usize>(
        &self,
        x: &Tensor,
        start: Option<[&Tensor; N]>,
        cell: Cell<N>,
    ) -> (Tensor, [Tensor; N]) {
        let time = usize::from(self.batch_first && x.rank() == 3);
        let zeros = Tensor::zeros_with(self.state_shape(x, time), x.dtype());
        let start = start.unwrap_or([&zeros; N]);
        for state in start {
            assert!(
                state.dims() == zeros.dims() && state.dtype() == x.dtype(),
                "{}: the state should be {} {}, but is {} {}",
                self.name,
                x.dtype(),
                zeros.shape(),
                state.dtype(),
                state.shape()
            );
        }
        let (mut x, mut ends) = (x.clone(), Vec::new());
        for (depth, layer) in self.layers.iter().enumerate() {
            if depth > 0 {
                x = self.dropout.forward(&x);
            }
            let outputs = layer.iter().enumerate().map(|(side, direction)| {
                let state = start.map(|state| state.select(0, ends.len()));
                let (output, end) = direction.sweep(&x, time, side == 1, state, cell);
                ends.push(end);
                output
            });
            x = match &outputs.collect::<Vec<_>>()[..] {
                [only] => only.clone(),
                both => Tensor::cat(both, -1),
            };
        }
        let joined = |part| ends.iter().map(|end| &end[part]).collect::<Vec<_>>();
        (x, std::array::from_fn(|part| Tensor::stack(&joined(part), 0)))
    }

    /// The shape of the state for the input `x`, which is checked.
    #[track_caller]
    fn state_shape(&self, x: &Tensor, time: usize) -> Vec<usize> {
        let Direction { input, hidden } = &self.layers[0][0];
        let (weight, name) = (input.weight.get(), self.name);
        let (inputs, dtype) = (weight.dim_size(1), weight.dtype());
        assert!(
            matches!(x.rank(), 2 | 3)
                && (x.dim_size(-1), x.dtype()) == (inputs, dtype)
                && x.dim_size(time) > 0,
            "{name}: needs 2 or 3 dims, at least one step and {inputs} features of {dtype}, but got {} {}",
            x.dtype(),
            x.shape()
        );
        let batch = (x.rank() == 3).then(|| x.dim_size(1 - time));
        let count = self.layers.len() * self.layers[0].len();
        [Some(count), batch, Some(hidden.weight.get().dim_size(1))].into_iter().flatten().collect()
    }
}

impl Direction {
    /// The outputs along the dim `time` of `x`, and the last state.
    fn sweep<const N: usize>(
        &self,
        x: &Tensor,
        time: usize,
        backwards: bool,
        mut state: [Tensor; N],
        cell: Cell<N>,
    ) -> (Tensor, [Tensor; N]) {
        // The inputs of all steps are projected in one product. Each then makes way for its output.
        let mut steps = self.input.forward(x).unbind(time);
        let len = steps.len();
        for t in 0..len {
            let step = &mut steps[if backwards { len - 1 - t } else { t }];
            state = cell(step, self.hidden.forward(&state[0]), state);
            *step = state[0].clone();
        }
        (Tensor::stack(&steps, time), state)
    }
}

impl Share for Stack {
    fn share_fields(&self) -> Self {
        Self { layers: self.layers.share(), dropout: self.dropout.share(), ..*self }
    }
}

impl Module for Stack {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        for (depth, layer) in self.layers.iter().enumerate() {
            for (Direction { input, hidden }, suffix) in layer.iter().zip(["", "_reverse"]) {
                visitor.child(format_args!("weight_ih_l{depth}{suffix}"), &input.weight);
                visitor.child(format_args!("weight_hh_l{depth}{suffix}"), &hidden.weight);
                visitor.child(format_args!("bias_ih_l{depth}{suffix}"), &input.bias);
                visitor.child(format_args!("bias_hh_l{depth}{suffix}"), &hidden.bias);
            }
        }
        visitor.child("dropout", &self.dropout);
    }
}
