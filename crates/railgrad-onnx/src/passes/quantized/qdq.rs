//! Recognises a statically quantised layer: a `MatMul`, `Gemm` or `Conv` between `DequantizeLinear`s.

use super::layer::{Bias, Found, Layer, Rounding};
use super::pairs::{Pair, gives_f32};
use crate::graph::{Node, Value};
use crate::operators::quantized::affine::{Granularity, dequantized};
use crate::operators::quantized::conv::PackedConv;
use crate::operators::quantized::zero_points;
use crate::passes::rewrite::Context;
use crate::run::axis;
use railgrad::Tensor;
use railgrad::nn::Int8Linear;
use railgrad::quant::Affine;

pub(super) fn find(context: &Context, node: &Node) -> Option<Found> {
    let is_transposed = match node.op {
        "MatMul" => false,
        "Gemm" => plain_gemm(node)?,
        // The channels of a group are too few for the integer kernels.
        "Conv" if node.get_or("group", 1_i64).ok()? == 1 => true,
        _ => return None,
    };
    let (x, input) = activation(context, node.input(0)?)?;
    let bias = node.input(2).map_or(Some(None), |bias| floats(context, bias).map(Some))?;
    let weight = node.input(1)?;
    let layer = if node.op == "Conv" {
        let (codes, affine) = packable(context, weight, 0)?;
        Layer::Conv(PackedConv::new(node, &codes, &affine).ok()?.into(), codes.rank() - 2)
    } else {
        Layer::Linear(linear(context, weight, is_transposed)?)
    };
    let per_output = |bias: Tensor| match bias.dims() {
        [_] if node.op == "Conv" => Some(bias),
        [1, _] if node.op == "Gemm" => layer.per_output(&bias.flatten()),
        _ => layer.per_output(&bias),
    };
    let bias = bias.map_or(Some(None), |bias| per_output(bias).map(Some))?;
    Some(Found { layer, x, rounding: Rounding::Static(input), bias: bias.map(Bias::Constant) })
}

/// `transB`, if no other attribute does anything.
fn plain_gemm(node: &Node) -> Option<bool> {
    let is_one = |name| node.get_or(name, 1.0).is_ok_and(|factor: f64| factor == 1.0);
    (is_one("alpha") && is_one("beta") && !node.get_or("transA", false).ok()?).then_some(())?;
    node.get_or("transB", false).ok()
}

/// Constant floats, which a `DequantizeLinear` may give.
pub(super) fn floats(context: &Context, value: Value) -> Option<Tensor> {
    let Some(node) = context.made_by_either(value, "DequantizeLinear") else {
        return context.constant(value).filter(|constant| constant.dtype().is_float());
    };
    let codes = context.constant_input(node, 0)?;
    let scale = context.constant_input(node, 1)?;
    let zero_point = context.optional_constant(node, 2)?;
    context.afford(&codes)?;
    dequantized(node, &codes, &scale, zero_point.as_ref()).ok()
}

/// Floats whose codes are those that `value` is dequantised from, and their one scale and zero point.
fn activation(context: &Context, value: Value) -> Option<(Value, Affine)> {
    let node = context.made_by_either(value, "DequantizeLinear")?;
    let scale = context.constant_input(node, 1).filter(|scale| gives_f32(node, scale))?;
    // What has been dequantised by a scale of any ordinary size rounds back to the same codes.
    (scale.numel() == 1 && (1e-30..1e30).contains(&scale.item::<f32>())).then_some(())?;
    let (x, zero_point) = match Pair::ending_in(context, node) {
        Some(pair) => (pair.x, pair.zero_point),
        None => (value, context.constant_input(node, 2)?),
    };
    (zero_point.numel() == 1 && zero_point.dtype().size() == 1).then_some(())?;
    Some((x, Affine::try_new(&scale.squeeze(), &zero_point.squeeze()).ok()?))
}

/// The constant bytes that `weight` is dequantised from, if each output has one scale and zero point.
fn packable(context: &Context, weight: Value, output_dim: usize) -> Option<(Tensor, Affine)> {
    let node = context.made_by_either(weight, "DequantizeLinear")?;
    let codes = context.constant_input(node, 0)?;
    let scale = context.constant_input(node, 1).filter(|scale| gives_f32(node, scale))?;
    let zeros = zero_points(&codes, context.optional_constant(node, 2)?.as_ref()).ok()?;
    let Granularity { axis: given, block_size } = Granularity::of(node).ok()?;
    let is_per_output = block_size == 0 && axis(given, codes.rank()).ok() == Some(output_dim);
    (is_per_output || scale.numel() == 1 && zeros.numel() == 1).then_some(())?;
    context.afford_packing(&codes)?;
    Some((codes, Affine::try_per_channel(&scale, &zeros, 0).ok()?))
}

/// The `weight` is `[outputs, inputs]` if it `is_transposed`.
fn linear(context: &Context, mut weight: Value, mut is_transposed: bool) -> Option<Int8Linear> {
    if let Some(node) = context.made_by(weight, "Transpose") {
        (node.get_or::<&[i64]>("perm", &[1, 0]).ok()? == [1, 0]).then_some(())?;
        weight = node.input(0)?;
        is_transposed = !is_transposed;
    }
    let pack = || {
        let (codes, affine) = packable(context, weight, usize::from(!is_transposed))?;
        Int8Linear::try_new(&if is_transposed { codes } else { codes.t() }, &affine).ok()
    };
    context.packed(&if is_transposed { [None, Some(weight)] } else { [Some(weight), None] }, pack)
}

#[cfg(test)]
mod tests {
    use super::super::testing::{codes, scales};
    use crate::testing::{Net, assert_near};
    use railgrad::{DType, Tensor};

    /// `a` is the rounded `x`, `w` a weight with five scales along `axis`, and `b` a bias.
    fn net(x: &[usize], w: &[usize], axis: i64) -> Net {
        railgrad::manual_seed(1);
        let mut net = Net::new();
        net.input("x", Tensor::randn(x)).weight("s", 0.01).weight("z", codes(&[], DType::I8));
        net.weight("wq", codes(w, DType::I8)).weight("ws", scales(&[5]));
        net.weight("bq", Tensor::randint(-99, 99, [5]).to_dtype(DType::I32));
        net.node("q = QuantizeLinear(x, s, z)").node("a = DequantizeLinear(q, s, z)");
        net.node("w = DequantizeLinear(wq, ws)").with("axis", axis);
        net.node("b = DequantizeLinear(bq, ws)").with("axis", 0);
        net
    }

    #[test]
    fn a_product_between_dequantisations_is_one_node() {
        let mut net = net(&[3, 6], &[5, 6], 0);
        net.node("y = Gemm(a, w, b)").with("transB", 1);
        net.node("t = Transpose(w)").node("p = MatMul(a, t)").node("sum = Add(p, b)");
        assert_eq!(net.left(&["y", "sum"]), ["fused.Int8Linear"; 2]);
    }

    #[test]
    fn scales_along_the_inputs_keep_a_product_in_floats() {
        let mut net = net(&[3, 5], &[5, 5], 0);
        net.node("y = MatMul(a, w)");
        assert_eq!(net.left(&["y"]), ["fused.FakeQuantize", "fused.Linear"]);
    }

    #[test]
    fn a_convolution_is_one_node_with_any_padding() {
        for (auto_pad, stride) in [("NOTSET", 1), ("SAME_UPPER", 2), ("SAME_LOWER", 1)] {
            let mut net = net(&[2, 16, 6, 7], &[5, 16, 2, 3], 0);
            net.node("y = Conv(a, w, b)").with("auto_pad", auto_pad).with("strides", [stride, 1]);
            assert_eq!(net.left(&["y"]), ["fused.Int8Conv"]);
        }
    }

    #[test]
    fn the_gradient_stops_where_the_input_saturates() {
        let mut net = net(&[3, 6], &[6, 5], 1);
        net.node("y = MatMul(a, w)");
        let values = net.run(&["a", "w"]).unwrap();
        let is_inside = (&values["a"] - &net.inputs["x"]).abs().le(0.005);
        assert!(is_inside.any().item::<bool>() && !is_inside.all().item::<bool>());
        assert_near(&net.slope(), &(values["w"].sum_dims(1, false) * is_inside));
    }
}
