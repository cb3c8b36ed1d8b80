//! Packs the constant weight of a `MatMul` or a `Gemm`, with its bias.

use super::rewrite::Context;
use crate::graph::{Node, Value};
use railgrad::Tensor;
use railgrad::nn::PackedLinear;

/// For the sum of a product and a bias. It runs before [`rule`], so that no weight is packed twice.
pub(super) fn with_bias(context: &Context, node: &Node) -> Option<Node> {
    (node.op == "Add").then_some(())?;
    node.either_way(|product, bias| {
        let product = context.private(product).filter(|product| product.op == "MatMul")?;
        (context.constant(bias)?.rank() == 1).then_some(())?;
        Some(linear(context, product, Some(bias), false)?.in_place_of(node))
    })
}

pub(super) fn rule(context: &Context, node: &Node) -> Option<Node> {
    match node.op {
        "MatMul" => linear(context, node, None, false),
        "Gemm" => {
            let is_one = |name| node.get_or(name, 1.0).is_ok_and(|factor: f64| factor == 1.0);
            (is_one("alpha") && is_one("beta") && !node.get_or("transA", false).ok()?)
                .then_some(())?;
            linear(context, node, node.input(2), node.get_or("transB", false).ok()?)
        }
        _ => None,
    }
}

/// The weight is the second input of `node`, of shape `[outputs, inputs]` if it `is_transposed`.
fn linear(
    context: &Context,
    node: &Node,
    bias: Option<Value>,
    is_transposed: bool,
) -> Option<Node> {
    let x = node.input(0)?;
    let weight = node.input(1)?;
    let pack = || {
        let matrix = context.constant(weight).filter(|weight| weight.rank() == 2)?;
        let bias = bias.map_or(Some(None), |bias| context.constant(bias).map(Some))?;
        let row = |bias: Tensor| if matches!(bias.dims(), [1, _]) { bias.flatten() } else { bias };
        context.afford(&matrix)?;
        let matrix = if is_transposed { matrix } else { matrix.t() };
        PackedLinear::try_new(&matrix, bias.map(row).as_ref()).ok()
    };
    let key = if is_transposed { [None, Some(weight), bias] } else { [Some(weight), None, bias] };
    let layer = context.packed(&key, pack)?;
    Some(node.product("fused.Linear", &[Some(x)], move |call, epilogue| {
        layer.try_forward_with(call.input(0)?, epilogue)
    }))
}

#[cfg(test)]
mod tests {
    use crate::testing::Net;
    use railgrad::Tensor;

    #[test]
    fn a_constant_weight_is_packed_with_its_bias() {
        for dims in [&[6][..], &[3, 6], &[2, 3, 6], &[0, 6]] {
            let mut net = Net::new();
            net.input("x", Tensor::randn(dims)).weight("w", Tensor::randn([6, 40]));
            net.weight("b", Tensor::randn([40])).node("p = MatMul(x, w)").node("y = Add(b, p)");
            assert_eq!(net.check(&["y"]), ["fused.Linear"]);
        }
    }

    #[test]
    fn a_sum_along_an_axis_of_its_own_is_no_bias() {
        let mut net = Net::new();
        net.opset(6).input("x", Tensor::randn([2, 6])).weight("w", Tensor::randn([6, 2]));
        net.weight("b", [1.0, 2.0]).node("p = MatMul(x, w)").node("y = Add(p, b)");
        assert_eq!(net.with("broadcast", 1).with("axis", 0).check(&["y"]), ["Add", "fused.Linear"]);
    }

    #[test]
    fn a_weight_is_packed_for_each_way_in_which_it_is_read() {
        let mut net = Net::new();
        net.input("x", Tensor::randn([3, 6])).weight("w", Tensor::randn([6, 6]));
        net.weight("row", Tensor::randn([1, 6])).weight("column", Tensor::randn([3, 1]));
        net.node("a = Gemm(x, w, row)").node("b = Gemm(x, w, row)").with("transB", 1);
        net.node("c = Gemm(x, w, column)");
        assert_eq!(net.check(&["a", "b", "c"]), ["Gemm", "fused.Linear", "fused.Linear"]);
    }
}
