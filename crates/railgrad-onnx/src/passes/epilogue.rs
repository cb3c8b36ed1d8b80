//! Moves a residual sum and an activation into the product before them, which applies them in cache.

use super::activations::activation_of;
use super::rewrite::Context;
use crate::graph::{Kernel, Node};

pub(super) fn rule(context: &Context, node: &Node) -> Option<Node> {
    let extend = |result, residual, activation| {
        let mut fused = context.private(result)?.in_place_of(node);
        let Kernel::Product(product) = &mut fused.kernel else { return None };
        // The activation comes last.
        product.activation.is_none().then_some(())?;
        product.activation = activation;
        if let Some(residual) = residual {
            product.residual.replace(fused.inputs.len()).is_none().then_some(())?;
            fused.inputs.push(Some(residual));
        }
        Some(fused)
    };
    match node.op {
        "Add" => node.either_way(|result, residual| extend(result, Some(residual), None)),
        _ => extend(node.input(0)?, None, Some(activation_of(context, node)?)),
    }
}

#[cfg(test)]
mod tests {
    use crate::testing::Net;
    use railgrad::Tensor;

    fn net(residual: &[usize]) -> Net {
        let mut net = Net::new();
        net.input("x", Tensor::randn([3, 6])).input("r", Tensor::randn(residual));
        net.weight("w", Tensor::randn([6, 40])).node("p = MatMul(x, w)");
        net
    }

    #[test]
    fn a_residual_of_any_shape_and_an_activation_join_the_product() {
        for residual in [&[3, 40][..], &[3, 1], &[2, 3, 40]] {
            for activation in ["Relu", "Tanh", "LeakyRelu", "HardSwish", "Gelu"] {
                let mut net = net(residual);
                net.node("s = Add(r, p)").node(&format!("y = {activation}(s)"));
                assert_eq!(net.check(&["y"]), ["fused.Linear"]);
            }
        }
    }

    #[test]
    fn a_sum_after_the_activation_stays_outside() {
        let mut net = net(&[3, 40]);
        net.node("a = Relu(p)").node("y = Add(a, r)");
        assert_eq!(net.check(&["y"]), ["Add", "fused.Linear"]);
    }
}
