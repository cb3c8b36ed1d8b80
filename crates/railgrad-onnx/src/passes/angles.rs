//! Recognises `atan2`, which ONNX lacks and PyTorch's exporters spell out.
//!
//! The spelling gives NaN at the origin and -π on the negative axis, where the exported network had 0
//! and π. A spectrum has exact zeros, so a vocoder that takes its phases meets both. There this pass
//! gives the network's own answer, and not the spelling's.

use super::rewrite::{Context, is_near};
use crate::graph::{Node, Value};
use std::f64::consts::PI;

/// `Where(x < 0, Where(y > 0, atan(y / x) + π, atan(y / x) - π), atan(y / x))`
pub(super) fn rule(context: &Context, node: &Node) -> Option<Node> {
    (node.op == "Where").then_some(())?;
    let principal = node.input(2)?;
    let [y, x] =
        context.made_by(context.made_by(principal, "Atan")?.input(0)?, "Div")?.operands()?;
    let turned = context.made_by(node.input(1)?, "Where")?;
    let is = |value: Option<Value>, op: &str, operand: Value, number: f64| {
        let [first, second] = context.made_by(value?, op)?.operands()?;
        (first == operand && is_near(context.number(second)?, number)).then_some(())
    };
    is(node.input(0), "Less", x, 0.0)?;
    is(turned.input(0), "Greater", y, 0.0)?;
    is(turned.input(1), "Add", principal, PI)?;
    is(turned.input(2), "Sub", principal, PI)?;
    Some(
        node.fused("fused.Atan2", &[Some(y), Some(x)], |call| {
            Ok(call.input(0)?.atan2(call.input(1)?))
        }),
    )
}

#[cfg(test)]
mod tests {
    use crate::LoadOptions;
    use crate::testing::Net;
    use railgrad::Tensor;
    use std::f32::consts::PI;

    fn net(y: Tensor, x: Tensor) -> Net {
        let mut net = Net::new();
        net.input("y", y).input("x", x).weight("zero", 0.0).weight("pi", PI);
        net.node("d = Div(y, x)")
            .node("a = Atan(d)")
            .node("up = Add(a, pi)")
            .node("down = Sub(a, pi)");
        net.node("above = Greater(y, zero)").node("t = Where(above, up, down)");
        net.node("left = Less(x, zero)").node("angle = Where(left, t, a)").clone()
    }

    #[test]
    fn atan2_is_one_node() {
        assert_eq!(
            net(Tensor::randn([9, 1]), Tensor::randn([9])).check(&["angle"]),
            ["fused.Atan2"]
        );
    }

    #[test]
    fn a_zero_has_the_angle_that_it_had_before_the_export() {
        let net = net(Tensor::zeros([2]), Tensor::from([0.0, -1.0]));
        let model = net.load(&["angle"], LoadOptions::new()).unwrap();
        assert_eq!(model.run(&net.inputs).unwrap()["angle"].data(), [0.0, PI]);
    }
}
