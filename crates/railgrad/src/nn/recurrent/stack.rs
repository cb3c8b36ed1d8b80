//! The one loop over layers, which packs a batch once and runs a sweep for each.

use super::RnnOptions;
use super::weights::{Expected, Weights, check_state};
use crate::Tensor;
use crate::backend::rnn::{Cell, Sweep};
use crate::backend::{Sizes, copy};
use crate::failure::Outcome;
use crate::nn::{Dropout, HookPoint, Layer, Module, Share, Visitor};
use crate::ops::recurrent::packing::Packing;
use crate::ops::recurrent::sweep::sweep;
use crate::ops::widen::{widen, widened};

#[derive(Debug)]
pub(super) struct Stack {
    name: &'static str,
    pub cell: Cell,
    /// For each layer, the forward direction and perhaps the backward one.
    layers: Vec<Vec<Weights>>,
    dropout: Dropout,
    batch_first: bool,
    hooks: HookPoint,
}

impl Stack {
    #[track_caller]
    pub fn new(
        name: &'static str,
        cell: Cell,
        inputs: usize,
        hidden: usize,
        options: RnnOptions,
    ) -> Self {
        let RnnOptions { num_layers, bias, batch_first, dropout, bidirectional } = options;
        assert!(hidden > 0 && num_layers > 0, "{name}: needs at least one layer and one unit");
        let directions = 1 + usize::from(bidirectional);
        let mut layers = Vec::new();
        let has_room = layers.try_reserve_exact(num_layers).is_ok();
        assert!(has_room, "{name}: cannot allocate {num_layers} layers");
        for depth in 0..num_layers {
            let inputs = if depth == 0 { inputs } else { directions * hidden };
            let mut layer = Vec::new();
            for _ in 0..directions {
                layer.push(Weights::new(cell, inputs, hidden, bias));
            }
            layers.push(layer);
        }
        Self {
            name,
            cell,
            layers,
            dropout: Dropout::new(dropout),
            batch_first,
            hooks: HookPoint::new(),
        }
    }

    /// The output and the last state, which has `N` parts. Halves are rounded only there.
    #[track_caller]
    pub fn run<const N: usize>(
        &self,
        x: &Tensor,
        lengths: Option<&Tensor>,
        start: Option<[&Tensor; N]>,
    ) -> (Tensor, [Tensor; N]) {
        let Self { name, cell, .. } = *self;
        let Expected { inputs, hidden, dtype } = self.layers[0][0].expected();
        let is_batched = x.rank() == 3;
        let time = usize::from(self.batch_first && is_batched);
        assert!(
            matches!(x.rank(), 2 | 3)
                && (x.dim_size(-1), x.dtype()) == (inputs, dtype)
                && x.dim_size(time) > 0,
            "{name}: needs 2 or 3 dims, at least one step and {inputs} features of {dtype}, but got {} {}",
            x.dtype(),
            x.shape()
        );
        let batch = if is_batched { x.clone() } else { x.unsqueeze(1) };
        let directions = self.layers[0].len();
        let leading = [batch.dim_size(0), batch.dim_size(1)];
        // A broadcast input may have more steps than memory could list.
        copy::check_room(&[leading[0], leading[1], hidden], dtype).or_panic_in(name);
        let packing = Packing::new(leading, time, lengths).or_panic_in(name);
        let mut rows = widen(packing.pack(&batch));

        let dims = [self.layers.len() * directions, leading[1 - time], hidden];
        let given_dims: Sizes =
            if is_batched { dims[..].into() } else { [dims[0], hidden][..].into() };
        let mut state = Vec::with_capacity(N);
        for part in start.into_iter().flatten() {
            check_state(name, part, &given_dims, dtype);
            state.push(packing.sort(widened(part).reshape(dims)));
        }
        if state.is_empty() {
            state.resize(N, Tensor::zeros_with(dims, rows.dtype()));
        }

        let mut ends = [const { Vec::new() }; N];
        for (depth, layer) in self.layers.iter().enumerate() {
            let mut inputs = vec![if depth > 0 { self.dropout.forward(&rows) } else { rows }];
            inputs.extend(state.iter().map(|part| part.narrow(0, depth * directions, directions)));
            for weights in layer {
                weights.append_to(&mut inputs);
            }
            let call = Sweep { cell, steps: packing.steps.clone(), directions };
            let mut outputs = sweep(name, call, &inputs).or_panic_in(name);
            rows = outputs.remove(0);
            ends.iter_mut().zip(outputs).for_each(|(ends, end)| ends.push(end));
        }
        let end = ends.map(|mut ends| {
            let end = if ends.len() == 1 { ends.remove(0) } else { Tensor::cat(&ends, 0) };
            packing.unsort(end).to_dtype(dtype).reshape(&given_dims[..])
        });
        let output = packing.unpack(&rows.to_dtype(dtype));
        (self.hooks.apply(x, if is_batched { output } else { output.squeeze_dims(1) }), end)
    }
}

impl Share for Stack {
    fn share_fields(&self) -> Self {
        Self {
            layers: self.layers.share(),
            dropout: self.dropout.share(),
            hooks: self.hooks.share(),
            ..*self
        }
    }
}

impl Module for Stack {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        for (depth, layer) in self.layers.iter().enumerate() {
            for (weights, suffix) in layer.iter().zip(["", "_reverse"]) {
                visitor.child(format_args!("weight_ih_l{depth}{suffix}"), &weights.weight_ih);
                visitor.child(format_args!("weight_hh_l{depth}{suffix}"), &weights.weight_hh);
                visitor.child(format_args!("bias_ih_l{depth}{suffix}"), &weights.bias_ih);
                visitor.child(format_args!("bias_hh_l{depth}{suffix}"), &weights.bias_hh);
            }
        }
        visitor.child("dropout", &self.dropout);
        self.hooks.visit(visitor);
    }
}
