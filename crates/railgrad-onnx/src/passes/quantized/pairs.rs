//! Makes one pass over memory of a `QuantizeLinear` and the `DequantizeLinear` that undoes it.

use crate::graph::{Node, Value};
use crate::operators::quantized::affine::{Granularity, output_zero_point, stated_dtype};
use crate::passes::rewrite::Context;
use railgrad::{DType, Tensor};

/// Both nodes, which have equal constants and work in `f32`.
pub(super) struct Pair {
    pub x: Value,
    scale: Tensor,
    pub zero_point: Tensor,
    granularity: Granularity,
}

/// Whether a `DequantizeLinear` with this `scale` gives `f32`.
pub(super) fn gives_f32(node: &Node, scale: &Tensor) -> bool {
    scale.dtype() == DType::F32 && allows_f32(node, "output_dtype")
}

fn allows_f32(node: &Node, attribute: &str) -> bool {
    matches!(stated_dtype(node, attribute), Ok(None | Some(DType::F32)))
}

fn is_same(a: &Tensor, b: &Tensor) -> bool {
    a.dtype() == b.dtype() && a.to_dtype(DType::F64).equal(&b.to_dtype(DType::F64))
}

impl Pair {
    pub fn ending_in(context: &Context, last: &Node) -> Option<Self> {
        let first = context.made_by_either(last.input(0)?, "QuantizeLinear")?;
        let scale = context.constant_input(last, 1).filter(|scale| gives_f32(last, scale))?;
        let zero_point = context.optional_constant(first, 2)?;
        let zero_point = output_zero_point(first, zero_point.as_ref()).ok()?;
        let undone = context.optional_constant(last, 2)?.unwrap_or_else(|| zero_point.zeros_like());
        let granularity = Granularity::of(first).ok()?;
        let is_undone = is_same(&scale, &context.constant_input(first, 1)?)
            && is_same(&zero_point, &undone)
            && (scale.numel() == 1 || Granularity::of(last).ok()? == granularity);
        (is_undone && allows_f32(first, "precision")).then_some(())?;
        Some(Self { x: first.input(0)?, scale, zero_point, granularity })
    }
}

pub(super) fn rule(context: &Context, node: &Node) -> Option<Node> {
    node.op.ends_with("DequantizeLinear").then_some(())?;
    let Pair { x, scale, zero_point, granularity } = Pair::ending_in(context, node)?;
    Some(node.fused("fused.FakeQuantize", &[Some(x)], move |call| {
        let x = call.take(0)?.to_dtype(DType::F32);
        granularity.affine(x.dims(), &scale, &zero_point)?.try_fake_quantize(&x)
    }))
}

#[cfg(test)]
mod tests {
    use crate::LoadOptions;
    use crate::testing::Net;
    use railgrad::nn::Module;
    use railgrad::{DType, Tensor};

    #[test]
    fn a_pair_is_one_node_through_which_the_gradient_passes() {
        let mut net = Net::new();
        net.input("x", [[-9.0, 0.3], [1.26, 999.0]]).weight("s", [0.5, 0.25]);
        net.weight("z", Tensor::from([3, 200]).to_dtype(DType::U16)).weight("other", [0.5, 0.5]);
        net.node("q = QuantizeLinear(x, s, z)").node("y = DequantizeLinear(q, s, z)");
        net.node("rescaled = DequantizeLinear(q, other, z)");
        assert_eq!(net.left(&["y"]), ["fused.FakeQuantize"]);
        assert_eq!(net.slope().data(), [0.0, 1.0, 1.0, 1.0]);
        assert_eq!(net.left(&["rescaled"]), ["DequantizeLinear", "QuantizeLinear"]);
    }

    #[test]
    fn a_float_weight_is_trained_through_its_pair() {
        let mut net = Net::new();
        net.input("x", [2.0, 3.0]).weight("w", [0.3, 1.1]).weight("s", 0.5);
        net.node("q = QuantizeLinear(w, s)")
            .node("d = DequantizeLinear(q, s)")
            .node("y = Mul(x, d)");
        let mut model = net.load(&["y"], LoadOptions::new()).unwrap();
        model.train();
        let y = &model.run(&net.inputs).unwrap()["y"];
        assert_eq!(y.data(), [1.0, 3.0]);
        y.backward(None);
        assert_eq!(model.parameters()[0].grad().unwrap().data(), [2.0, 3.0]);
    }
}
