//! Puts the gates of a recurrent layer's weights in the library's order once, and not at every run.

use super::rewrite::Context;
use crate::graph::{Kernel, Node};
use crate::operators::Operator::Many;
use crate::operators::recurrent::{Cell, on_reordered};

pub(super) fn rule(context: &Context, node: &Node) -> Option<Node> {
    let (op, cell, operator) = match node.op {
        "GRU" => ("fused.Gru", Cell::Gru, Many(|call| on_reordered(call, Cell::Gru))),
        "LSTM" => ("fused.Lstm", Cell::Lstm, Many(|call| on_reordered(call, Cell::Lstm))),
        _ => return None,
    };
    let mut inputs = node.inputs.clone();
    for weight in inputs.iter_mut().take(4).skip(1).flatten() {
        *weight = context.add_constant(cell.reordered(&context.constant(*weight)?).ok()?)?;
    }
    Some(Node { op, inputs, kernel: Kernel::Operator(operator), ..node.clone() })
}

#[cfg(test)]
mod tests {
    use crate::testing::Net;
    use railgrad::Tensor;

    #[test]
    fn only_constant_weights_are_reordered() {
        let mut net = Net::new();
        net.input("x", Tensor::randn([3, 2, 2])).weight("w", Tensor::randn([1, 8, 2]));
        net.node("y = LSTM(x, w, w, b)");
        assert_eq!(net.clone().weight("b", Tensor::randn([1, 16])).check(&["y"]), ["fused.Lstm"]);
        assert_eq!(net.input("b", Tensor::randn([1, 16])).check(&["y"]), ["LSTM"]);
    }
}
