//! A recurrent layer a step at a time, with any activations, peepholes and clipping.

use super::{Cell, Layer};
use crate::failure::{ensure, error};
use crate::graph::Node;
use crate::operators::widened;
use railgrad::{Result, Tensor};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Activation {
    Relu,
    Tanh,
    Sigmoid,
    Softsign,
    Softplus,
    LeakyRelu(f64),
    ThresholdedRelu(f64),
    Elu(f64),
    Affine(f64, f64),
    ScaledTanh(f64, f64),
    HardSigmoid(f64, f64),
}

impl Activation {
    fn apply(self, x: Tensor) -> Tensor {
        match self {
            Self::Relu => x.relu(),
            Self::Tanh => x.tanh(),
            Self::Sigmoid => x.sigmoid(),
            Self::Softsign => x.softsign(),
            Self::Softplus => x.softplus(),
            Self::LeakyRelu(alpha) => x.leaky_relu(alpha),
            Self::ThresholdedRelu(alpha) => x.threshold(alpha, 0.0),
            Self::Elu(alpha) => x.elu(alpha),
            Self::Affine(alpha, beta) => x * alpha + beta,
            Self::ScaledTanh(alpha, beta) => (x * beta).tanh() * alpha,
            Self::HardSigmoid(alpha, beta) => (x * alpha + beta).clamp(0, 1),
        }
    }
}

/// Those of all directions. Only an activation that has an alpha or a beta takes one from its list.
pub(super) fn activations(node: &Node, cell: Cell, directions: usize) -> Result<Vec<Activation>> {
    use Activation::*;
    let defaults = cell.default_activations().repeat(directions);
    let Some(names) = node.get::<&[String]>("activations")? else { return Ok(defaults) };
    // The default of `RNN` lists two, whatever the direction.
    let count = defaults.len();
    let fits = names.len() == count || cell == Cell::Rnn && names.len() == 2;
    ensure!(fits, Format, "it needs {count} activations, not {names:?}");
    let mut alphas = node.get_or::<&[f32]>("activation_alpha", &[])?.iter();
    let mut betas = node.get_or::<&[f32]>("activation_beta", &[])?.iter();
    let mut alpha = |default| alphas.next().map_or(default, |&given| f64::from(given));
    let mut beta = |default| betas.next().map_or(default, |&given| f64::from(given));
    let named = |name: &String| {
        Ok(match name.to_ascii_lowercase().as_str() {
            "relu" => Relu,
            "tanh" => Tanh,
            "sigmoid" => Sigmoid,
            "softsign" => Softsign,
            "softplus" => Softplus,
            "leakyrelu" => LeakyRelu(alpha(0.01)),
            "thresholdedrelu" => ThresholdedRelu(alpha(1.0)),
            "elu" => Elu(alpha(1.0)),
            "affine" => Affine(alpha(1.0), beta(0.0)),
            "scaledtanh" => ScaledTanh(alpha(1.0), beta(1.0)),
            "hardsigmoid" => HardSigmoid(alpha(0.2), beta(0.5)),
            _ => return Err(error!(Unsupported, "the activation `{name}` is not supported")),
        })
    };
    names[..count].iter().map(named).collect()
}

/// One direction of a layer, with halves widened.
struct Direction<'a> {
    layer: &'a Layer,
    activations: &'a [Activation],
    /// The state's weight and bias.
    weight: Tensor,
    bias: Option<Tensor>,
    /// Those of the input, output and forget gates.
    peepholes: Option<[Tensor; 3]>,
}

fn gates<const N: usize>(all: &Tensor) -> [Tensor; N] {
    let hidden = all.dim_size(-1) / N;
    std::array::from_fn(|gate| all.narrow(-1, gate * hidden, hidden))
}

impl Direction<'_> {
    fn activate(&self, nth: usize, x: Tensor) -> Tensor {
        self.activations[nth].apply(self.layer.clip.iter().fold(x, |x, &clip| x.clamp(-clip, clip)))
    }

    /// What `h` adds to `count` gates from `first` on.
    fn project(&self, h: &Tensor, first: usize, count: usize) -> Tensor {
        let hidden = h.dim_size(-1);
        let rows = |all: &Tensor| all.narrow(0, first * hidden, count * hidden);
        h.linear(&rows(&self.weight), self.bias.as_ref().map(rows).as_ref())
    }

    /// The next state, from the projection of the input.
    fn step(&self, input: &Tensor, state: &[Tensor]) -> Vec<Tensor> {
        let h = &state[0];
        match self.layer.cell {
            Cell::Rnn => vec![self.activate(0, self.project(h, 0, 1) + input)],
            Cell::Gru => {
                let [x_r, x_z, x_n] = gates(input);
                let [h_r, h_z] = gates(&self.project(h, 0, 2));
                let reset = self.activate(0, x_r + h_r);
                let h_n = match self.layer.resets_last {
                    true => self.project(h, 2, 1) * reset,
                    false => self.project(&(reset * h), 2, 1),
                };
                let candidate = self.activate(1, x_n + h_n);
                vec![(h - &candidate) * self.activate(0, x_z + h_z) + candidate]
            }
            Cell::Lstm => {
                let [i, f, g, o] = gates(&(self.project(h, 0, 4) + input));
                let gate = |x: Tensor, nth: usize, c: &Tensor| {
                    self.activate(0, self.peepholes.iter().fold(x, |x, all| x + &all[nth] * c))
                };
                let i = gate(i, 0, &state[1]);
                let f = if self.layer.couples_gates { 1.0 - &i } else { gate(f, 2, &state[1]) };
                let c = f * &state[1] + i * self.activate(1, g);
                vec![gate(o, 1, &c) * self.activations[2].apply(c.clone()), c]
            }
        }
    }
}

impl Layer {
    /// The output `[steps, batch, directions, hidden]`, and the last state.
    pub(super) fn stepwise(&self) -> (Tensor, Vec<Tensor>) {
        let dtype = self.x.dtype();
        if self.x.dims()[..2].contains(&0) {
            let dims = [&self.x.dims()[..2], &[self.reversed.len(), self.state[0].dim_size(2)]];
            return (Tensor::zeros_with(dims.concat(), dtype), self.state.clone());
        }
        let (outputs, ends): (Vec<_>, Vec<_>) =
            (0..self.reversed.len()).map(|nth| self.sweep(nth)).unzip();
        let part = |part: usize| {
            Tensor::stack(&Vec::from_iter(ends.iter().map(|end| &end[part])), 0).to_dtype(dtype)
        };
        (Tensor::stack(&outputs, 2).to_dtype(dtype), (0..self.state.len()).map(part).collect())
    }

    /// The output and the last state of one direction.
    fn sweep(&self, nth: usize) -> (Tensor, Vec<Tensor>) {
        let own = |all: &Tensor| widened(&all.select(0, nth));
        let bias = |side: usize| self.biases.as_ref().map(|both| own(&both[side]));
        let count = self.cell.default_activations().len();
        let direction = Direction {
            layer: self,
            activations: &self.activations[nth * count..][..count],
            weight: own(&self.weights[1]),
            bias: bias(1),
            peepholes: self.peepholes.as_ref().map(|all| gates(&own(all))),
        };
        let mut state = Vec::from_iter(self.state.iter().map(own));
        // The projected input of each step makes way for its output.
        let mut steps = widened(&self.x).linear(&own(&self.weights[0]), bias(0).as_ref()).unbind(0);
        for done in 0..steps.len() {
            let at = if self.reversed[nth] { steps.len() - 1 - done } else { done };
            let mut next = direction.step(&steps[at], &state);
            steps[at] = next[0].clone();
            if let Some(lengths) = &self.lengths {
                let is_running = lengths.gt(at as i64).unsqueeze(1);
                steps[at] = is_running.where_cond(&next[0], 0);
                next = next
                    .iter()
                    .zip(&state)
                    .map(|(new, old)| is_running.where_cond(new, old))
                    .collect();
            }
            state = next;
        }
        (Tensor::stack(&steps, 0), state)
    }
}
