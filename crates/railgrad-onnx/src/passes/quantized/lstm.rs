//! Dequantises the weights of a `DynamicQuantizeLSTM` once, which leaves a plain `LSTM`.

use crate::graph::{Kernel, Node};
use crate::operators::find;
use crate::operators::quantized::lstm::{WEIGHTS, weight};
use crate::passes::rewrite::Context;

/// The inputs that both operators have.
const SHARED_INPUTS: usize = 8;

pub(super) fn rule(context: &Context, node: &Node) -> Option<Node> {
    (node.op == "com.microsoft.DynamicQuantizeLSTM").then_some(())?;
    let mut inputs = node.inputs.clone();
    inputs.truncate(SHARED_INPUTS);
    for [position, scales, zeros] in WEIGHTS {
        let codes = context.constant_input(node, position)?;
        let scales = context.constant_input(node, scales)?;
        let zeros = context.optional_constant(node, zeros)?;
        context.afford_packing(&codes)?;
        inputs[position] =
            Some(context.add_constant(weight(&codes, &scales, zeros.as_ref()).ok()?)?);
    }
    let (op, operator) = find("LSTM")?;
    Some(Node { op, inputs, kernel: Kernel::Operator(operator), ..node.clone() })
}

#[cfg(test)]
mod tests {
    use super::super::testing::{codes, scales};
    use crate::testing::Net;
    use railgrad::{DType, Tensor};

    #[test]
    fn constant_weights_are_dequantised_once() {
        let mut net = Net::new();
        net.input("x", Tensor::randn([3, 2, 2])).weight("w", codes(&[1, 2, 8], DType::I8));
        net.weight("s", scales(&[1, 8])).weight("z", codes(&[1, 8], DType::I8));
        net.node("y = com.microsoft.DynamicQuantizeLSTM(x, w, w, , , , , , s, z, s, z)");
        assert_eq!(net.check(&["y"]), ["fused.Lstm"]);
    }
}
