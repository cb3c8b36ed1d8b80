//! Packs the constant weight of an operator that takes codes, and keeps its sums exact.

use crate::graph::{Kernel, Node};
use crate::operators::quantized::conv::{self, PackedConv};
use crate::operators::quantized::{Exact, matmul};
use crate::passes::rewrite::Context;
use crate::run::Call;
use railgrad::{Result, Tensor};
use std::sync::Arc;

pub(super) fn rule(context: &Context, node: &Node) -> Option<Node> {
    match node.op {
        "MatMulInteger" => product(context, node, "fused.MatMulInteger", &matmul::INTEGER),
        "QLinearMatMul" => product(context, node, "fused.QLinearMatMul", &matmul::REQUANTIZED),
        "com.microsoft.MatMulIntegerToFloat" => {
            product(context, node, "fused.MatMulIntegerToFloat", &matmul::TO_FLOAT)
        }
        "ConvInteger" => convolution(context, node, "fused.ConvInteger", &conv::INTEGER),
        "QLinearConv" => convolution(context, node, "fused.QLinearConv", &conv::REQUANTIZED),
        _ => None,
    }
}

/// The codes of the weight and its zero points, if the budget has room for a copy.
fn weight(context: &Context, node: &Node, exact: &Exact) -> Option<(Tensor, Option<Tensor>)> {
    let codes = context.constant_input(node, exact.weight)?;
    let zero_points = context.optional_constant(node, exact.weight_zero_point)?;
    context.afford_packing(&codes)?;
    Some((codes, zero_points))
}

/// The node with its inputs and attributes, which `run` reads as the operator does.
fn running(
    node: &Node,
    op: &'static str,
    run: impl Fn(&mut Call) -> Result<Tensor> + Send + Sync + 'static,
) -> Node {
    Node { op, kernel: Kernel::Fused(Arc::new(run)), ..node.clone() }
}

fn product(
    context: &Context,
    node: &Node,
    op: &'static str,
    exact: &'static Exact,
) -> Option<Node> {
    let layer =
        context.packed(&[node.input(exact.weight), node.input(exact.weight_zero_point)], || {
            let (codes, zero_points) = weight(context, node, exact)?;
            matmul::packed(&codes, zero_points.as_ref()).ok()
        })?;
    Some(running(node, op, move |call| exact.matmul(call, Some(&layer))))
}

fn convolution(
    context: &Context,
    node: &Node,
    op: &'static str,
    exact: &'static Exact,
) -> Option<Node> {
    let (codes, zero_points) = weight(context, node, exact)?;
    let packed = PackedConv::unscaled(node, &codes, zero_points.as_ref()).ok()?;
    Some(running(node, op, move |call| exact.conv(call, Some(&packed))))
}

#[cfg(test)]
mod tests {
    use super::super::testing::codes;
    use crate::testing::Net;
    use railgrad::DType;

    #[test]
    fn constant_weights_are_packed() {
        let mut net = Net::new();
        net.input("x", codes(&[2, 3, 6], DType::U8)).weight("z", codes(&[], DType::U8));
        net.weight("w", codes(&[6, 20], DType::I8)).weight("k", codes(&[4, 3, 2], DType::I8));
        net.weight("wz", codes(&[], DType::I8)).weight("s", 0.01);
        net.node("a = MatMulInteger(x, w, z, wz)")
            .node("b = QLinearMatMul(x, s, z, w, s, wz, s, z)");
        net.node("c = ConvInteger(x, k, z, wz)").node("d = QLinearConv(x, s, z, k, s, wz, s, z)");
        assert_eq!(
            net.left(&["a", "b", "c", "d"]),
            [
                "fused.ConvInteger",
                "fused.MatMulInteger",
                "fused.QLinearConv",
                "fused.QLinearMatMul"
            ]
        );
    }
}
