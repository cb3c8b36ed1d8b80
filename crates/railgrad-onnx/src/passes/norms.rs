//! Recognises layer norm and RMS norm where an exporter spelled them out.

use super::rewrite::Context;
use crate::graph::{Node, Value};
use crate::operators::window::is_channels_last;
use crate::run::{Call, axis};
use railgrad::nn::NormOptions;
use railgrad::{Result, Tensor};

const LAYER_NORM: &str = "fused.LayerNorm";
const RMS_NORM: &str = "fused.RmsNorm";

pub(super) fn rule(context: &Context, node: &Node) -> Option<Node> {
    match node.op {
        "Div" => {
            let [x, root] = node.operands()?;
            norm(context, node, x, context.made_by(root, "Sqrt")?.input(0)?)
        }
        "Mul" => node.either_way(|x, factor| {
            let of_root = || norm(context, node, x, under_inverse_root(context, factor)?);
            of_root().or_else(|| with_input(context, node, x, 1, factor))
        }),
        "Add" => node.either_way(|x, bias| with_input(context, node, x, 2, bias)),
        _ => None,
    }
}

/// The norm that gives `x`, with its weight or its bias as the next input.
fn with_input(context: &Context, root: &Node, x: Value, at: usize, next: Value) -> Option<Node> {
    let norm = context.private(x).filter(|norm| norm.inputs.len() == at)?;
    let takes = norm.op == LAYER_NORM || norm.op == RMS_NORM && at == 1;
    let mut norm = takes.then(|| norm.in_place_of(root))?;
    norm.inputs.push(Some(next));
    Some(norm)
}

/// The `v` of `1 / sqrt(v)`.
fn under_inverse_root(context: &Context, value: Value) -> Option<Value> {
    let node = context.producer(value)?;
    let root = match node.op {
        "Reciprocal" => node.input(0)?,
        "Div" if context.single(node.input(0)?)? == 1.0 => node.input(1)?,
        "Pow" if context.single(node.input(1)?)? == -0.5 => return node.input(0),
        _ => return None,
    };
    context.made_by(root, "Sqrt")?.input(0)
}

/// What `value` is the mean of, and along which one axis.
fn averaged(context: &Context, value: Value) -> Option<(Value, i64)> {
    let mean = context.made_by(value, "ReduceMean")?;
    let [axis] = context.integers(mean, 1, "axes")?[..] else { return None };
    mean.get_or("keepdims", true).ok()?.then_some((mean.input(0)?, axis))
}

fn squared(context: &Context, value: Value) -> Option<Value> {
    let node = context.producer(value)?;
    let [x, other] = node.operands()?;
    (node.op == "Mul" && other == x || node.op == "Pow" && context.single(other)? == 2.0)
        .then_some(x)
}

/// The norm that `x / sqrt(variance)` is.
fn norm(context: &Context, root: &Node, x: Value, variance: Value) -> Option<Node> {
    let sum = context.made_by(variance, "Add")?;
    let ((squares, axis), eps) =
        sum.either_way(|mean, eps| Some((averaged(context, mean)?, context.single(eps)?)))?;
    (squared(context, squares)? == x && eps >= 0.0).then_some(())?;
    let uncentered = context
        .made_by(x, "Sub")
        .and_then(Node::operands)
        .and_then(|[x, mean]| (averaged(context, mean)? == (x, axis)).then_some(x));
    let (op, x) = uncentered.map_or((RMS_NORM, x), |x| (LAYER_NORM, x));
    Some(root.fused(op, &[Some(x)], move |call| normalize(call, axis, eps)))
}

fn normalize(call: &Call, along: i64, eps: f64) -> Result<Tensor> {
    let x = call.input(0)?;
    let dim = axis(along, x.rank())?;
    let size = x.dims()[dim];
    let standardize = |x: &Tensor, options| match call.node.op {
        LAYER_NORM => x.layer_norm_with([size], options),
        _ => x.rms_norm_with([size], options),
    };
    let mut options = NormOptions::new().eps(eps);
    let weight = call.optional(1);
    let bias = call.optional(2);
    let is_for_features = |other: &Tensor| other.dims() == [size] && other.dtype() == x.dtype();
    // Signals that a convolution has left with their channels last are normalised as they lie.
    if call.node.op == LAYER_NORM && dim == 2 && x.rank() == 3 && is_channels_last(x) && size > 0 {
        return Ok(over_time(x, options, weight, bias));
    }
    if dim + 1 == x.rank() && weight.into_iter().chain(bias).all(is_for_features) {
        options = weight.into_iter().fold(options, NormOptions::weight);
        return Ok(standardize(x, bias.into_iter().fold(options, NormOptions::bias)));
    }
    let standard = standardize(&x.movedim(dim, -1), options).movedim(-1, dim);
    Ok(scaled_and_shifted(standard, weight, bias))
}

/// The instance norm of `[batch, channels, length]`.
fn over_time(
    x: &Tensor,
    options: NormOptions,
    weight: Option<&Tensor>,
    bias: Option<&Tensor>,
) -> Tensor {
    let channels = x.dims()[1];
    let is_for_channels = |other: &Tensor| {
        (other.dims() == [channels, 1] || other.dims() == [1, channels, 1])
            && other.dtype() == x.dtype()
    };
    if weight.into_iter().chain(bias).all(is_for_channels) {
        let options = weight.into_iter().fold(options, |it, weight| it.weight(&weight.flatten()));
        return x.group_norm_with(
            channels,
            bias.into_iter().fold(options, |it, bias| it.bias(&bias.flatten())),
        );
    }
    scaled_and_shifted(x.group_norm_with(channels, options), weight, bias)
}

fn scaled_and_shifted(x: Tensor, weight: Option<&Tensor>, bias: Option<&Tensor>) -> Tensor {
    let scaled = weight.into_iter().fold(x, |x, weight| x * weight);
    bias.into_iter().fold(scaled, |x, bias| x + bias)
}

#[cfg(test)]
mod tests {
    use crate::testing::Net;
    use railgrad::Tensor;

    fn net(weight: &[usize]) -> Net {
        let mut net = Net::new();
        net.input("x", Tensor::randn([2, 4, 4])).weight("two", 2.0).weight("eps", 0.1);
        net.weight("w", Tensor::randn(weight)).weight("b", Tensor::randn(weight));
        net
    }

    fn spell_layer_norm(net: &mut Net, axis: i64) {
        net.weight("axes", [axis]).node("m = ReduceMean(x, axes)").node("c = Sub(x, m)");
        net.node("s = Pow(c, two)").node("v = ReduceMean(s, axes)").node("e = Add(v, eps)");
        net.node("r = Sqrt(e)").node("n = Div(c, r)").node("t = Mul(w, n)").node("y = Add(t, b)");
    }

    #[test]
    fn a_layer_norm_is_one_node_along_any_axis() {
        for (axis, weight) in
            [(-1_i64, &[4][..]), (2, &[4]), (1, &[4]), (1, &[4, 1]), (2, &[3, 1, 1, 4])]
        {
            let mut net = net(weight);
            spell_layer_norm(&mut net, axis);
            assert_eq!(net.check(&["y"]), ["fused.LayerNorm"]);
        }
    }

    #[test]
    fn a_norm_over_time_leaves_the_channels_last() {
        for weight in [&[1, 4, 1][..], &[2, 4, 1]] {
            let mut net = net(weight);
            net.inputs.insert("x".into(), Tensor::randn([2, 5, 4]).transpose(1, 2));
            spell_layer_norm(&mut net, 2);
            assert_eq!(net.check(&["y"]), ["fused.LayerNorm"]);
            let model = net.load(&["y"], crate::LoadOptions::new()).unwrap();
            assert_eq!(model.run(&net.inputs).unwrap()["y"].strides()[1], 1);
        }
    }

    #[test]
    fn an_rms_norm_is_one_node() {
        let mut net = net(&[4]);
        net.weight("axes", [-1_i64]).node("s = Mul(x, x)").node("v = ReduceMean(s, axes)");
        net.node("e = Add(eps, v)").node("r = Sqrt(e)").node("i = Reciprocal(r)");
        net.node("n = Mul(x, i)").node("y = Mul(n, w)");
        assert_eq!(net.check(&["y"]), ["fused.RmsNorm"]);
    }
}
