//! One recurrent layer over packed sequences: the fused kernel, and its composed twin.

use crate::Tensor;
use crate::autograd::{Twinned, record_twinned};
use crate::backend::rnn::{Cell, Operands, Sweep, Swept};
use crate::backend::{Array, Result};

/// The output and then each part of the last state, from `inputs` in the order of [`Operands`].
#[track_caller]
pub(crate) fn sweep(name: &'static str, sweep: Sweep, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    let arrays = Vec::from_iter(inputs.iter().map(|input| input.array().clone()));
    let Swept { outputs, kept } = sweep.forward(&arrays)?;
    Ok(record_twinned(name, sweep, inputs, outputs, kept))
}

impl Twinned for Sweep {
    fn gradients(
        &self,
        inputs: &[Array],
        kept: Vec<Array>,
        grads: &[Option<Array>],
        needed: &[bool],
    ) -> Result<Vec<Option<Array>>> {
        self.backward(inputs, kept, grads, needed)
    }

    fn composed(&self, inputs: &[Tensor]) -> Vec<Tensor> {
        let Operands { x, start, weights } = self.operands(inputs);
        let count = self.steps.count();
        let sizes = Vec::from_iter((0..count).map(|step| self.steps.at(step).len()));
        if count == 0 {
            let output = Tensor::zeros_with([0, self.directions * start[0].dim_size(2)], x.dtype());
            return [&[output], start].concat();
        }
        let mut outputs = Vec::new();
        let mut ends = vec![Vec::new(); start.len()];
        for (direction, own) in weights.iter().enumerate() {
            let mut state = Vec::from_iter(start.iter().map(|part| part.select(0, direction)));
            // The projected input of each step makes way for its output.
            let mut steps = x.linear(own.input, own.biases.first()).split_with_sizes(&sizes, 0);
            for nth in 0..count {
                let at = if direction == 0 { nth } else { count - 1 - nth };
                let running = Vec::from_iter(state.iter().map(|part| part.narrow(0, 0, sizes[at])));
                let recurrent = running[0].linear(own.hidden, own.biases.last());
                let next = step(self.cell, &steps[at], &recurrent, &running);
                steps[at] = next[0].clone();
                for (part, next) in state.iter_mut().zip(next) {
                    *part = match part.dim_size(0) - sizes[at] {
                        0 => next,
                        idle => Tensor::cat(&[next, part.narrow(0, sizes[at], idle)], 0),
                    };
                }
            }
            outputs.push(Tensor::cat(&steps, 0));
            ends.iter_mut().zip(state).for_each(|(ends, end)| ends.push(end));
        }
        let ends = ends.iter().map(|ends| Tensor::stack(ends, 0));
        [Tensor::cat(&outputs, 1)].into_iter().chain(ends).collect()
    }
}

/// The next state, from the projections of the input and of the hidden state.
fn step(cell: Cell, input: &Tensor, recurrent: &Tensor, state: &[Tensor]) -> Vec<Tensor> {
    match cell {
        Cell::Lstm => {
            let [i, f, g, o] = gates(&(input + recurrent));
            let c = f.sigmoid() * &state[1] + i.sigmoid() * g.tanh();
            vec![o.sigmoid() * c.tanh(), c]
        }
        Cell::Gru => {
            let [x_r, x_z, x_n] = gates(input);
            let [h_r, h_z, h_n] = gates(recurrent);
            let candidate = ((x_r + h_r).sigmoid() * h_n + x_n).tanh();
            vec![(&state[0] - &candidate) * (x_z + h_z).sigmoid() + candidate]
        }
        Cell::Tanh => vec![(input + recurrent).tanh()],
        Cell::Relu => vec![(input + recurrent).relu()],
    }
}

fn gates<const N: usize>(all: &Tensor) -> [Tensor; N] {
    let units = all.dim_size(-1) / N;
    std::array::from_fn(|gate| all.narrow(-1, gate * units, units))
}
