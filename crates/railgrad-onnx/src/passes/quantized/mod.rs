//! Puts quantised graphs on the integer kernels.
//!
//! `dynamic`, `qdq` and `blocks` each recognise one way to spell a quantised layer, and `layer` makes
//! one node of it, from floats to floats. `exact`, `pairs`, `gather` and `lstm` take what remains.

mod blocks;
mod dynamic;
mod exact;
mod gather;
mod layer;
mod lstm;
mod pairs;
mod qdq;

use super::rewrite::{Context, Rule};
use crate::graph::{Node, Value};
use railgrad::Tensor;

/// They run in this order.
pub(super) const RULES: &[Rule] =
    &[layer::with_bias, layer::rule, exact::rule, pairs::rule, gather::rule, lstm::rule];

impl Context<'_, '_> {
    /// The [`producer`](Self::producer), if it has that operator, in ONNX's domain or in Microsoft's.
    fn made_by_either(&self, value: Value, op: &str) -> Option<&Node> {
        self.producer(value).filter(|node| node.op.trim_start_matches("com.microsoft.") == op)
    }

    /// An input that is constant.
    fn constant_input(&self, node: &Node, position: usize) -> Option<Tensor> {
        self.constant(node.input(position)?)
    }

    /// An input that is constant or left out.
    fn optional_constant(&self, node: &Node, position: usize) -> Option<Option<Tensor>> {
        node.input(position).map_or(Some(None), |value| self.constant(value).map(Some))
    }

    /// Takes the size of a weight from the budget. An empty one may claim any number of outputs.
    fn afford_packing(&self, weight: &Tensor) -> Option<()> {
        (weight.numel() > 0).then_some(())?;
        self.afford(weight)
    }
}

#[cfg(test)]
mod testing {
    use crate::LoadOptions;
    use crate::testing::Net;
    use railgrad::{DType, Tensor};

    /// Random codes of `i8` or `u8`.
    pub fn codes(dims: &[usize], dtype: DType) -> Tensor {
        Tensor::randint(0, 256, dims).to_dtype(dtype)
    }

    /// Random scales.
    pub fn scales(dims: &[usize]) -> Tensor {
        Tensor::rand(dims) * 0.01 + 0.005
    }

    impl Net {
        /// The operators that the passes leave, after a check of the outputs against those without.
        #[track_caller]
        pub fn left(&self, outputs: &[&str]) -> Vec<&'static str> {
            self.run(outputs).unwrap();
            let counts = self.load(outputs, LoadOptions::new()).unwrap().operator_counts().unwrap();
            counts.into_iter().flat_map(|(op, count)| std::iter::repeat_n(op, count)).collect()
        }

        /// The gradient of the sum of `y` by `x`.
        #[track_caller]
        pub fn slope(&self) -> Tensor {
            let x = self.inputs["x"].clone().with_requires_grad();
            let model = self.load(&["y"], LoadOptions::new()).unwrap();
            model.run([("x", &x)]).unwrap()["y"].backward(None);
            x.grad().unwrap()
        }
    }
}
