//! Recognises a dynamically quantised layer: `DynamicQuantizeLinear`, an integer product or
//! convolution, `Cast`, and `Mul` by both scales; or one of Microsoft's operators for those.

use super::layer::{Bias, Found, Layer, Rounding, along_outputs};
use crate::graph::{Node, Value};
use crate::operators::quantized::conv::PackedConv;
use crate::operators::quantized::zero_points;
use crate::passes::rewrite::Context;
use railgrad::nn::Int8Linear;
use railgrad::quant::Affine;
use railgrad::{DType, Tensor};

/// The constants of a weight.
struct Weight {
    codes: Value,
    scales: Value,
    zero_points: Option<Value>,
}

pub(super) fn find(context: &Context, node: &Node) -> Option<Found> {
    let weight = |scales, zero_points| {
        let zero_points = node.input(zero_points);
        Some(Weight { codes: node.input(1)?, scales: node.input(scales)?, zero_points })
    };
    match node.op {
        "Mul" => node.either_way(|cast, scales| spelled_out(context, cast, scales)),
        "com.microsoft.DynamicQuantizeMatMul" => {
            let bias = context.optional_constant(node, 4)?;
            biased(linear(context, weight(2, 3)?)?, node.input(0)?, Rounding::Own, bias)
        }
        "com.microsoft.MatMulIntegerToFloat" => {
            let (x, rounding) = source(context, node.input(0)?, node.input(2)?, node.input(4)?)?;
            let bias = context.optional_constant(node, 6)?;
            biased(linear(context, weight(3, 5)?)?, x, rounding, bias)
        }
        _ => None,
    }
}

fn biased(layer: Layer, x: Value, rounding: Rounding, bias: Option<Tensor>) -> Option<Found> {
    let bias = bias.map_or(Some(None), |bias| layer.per_output(&bias).map(Some))?;
    Some(Found { layer, x, rounding, bias: bias.map(Bias::Constant) })
}

/// The input of the `DynamicQuantizeLinear` that gives all three.
fn source(
    context: &Context,
    codes: Value,
    scale: Value,
    zero_point: Value,
) -> Option<(Value, Rounding)> {
    let node = context.made_by(codes, "DynamicQuantizeLinear")?;
    (node.output(1) == Some(scale) && node.output(2) == Some(zero_point)).then_some(())?;
    Some((node.input(0)?, Rounding::Dynamic { scale, zero_point }))
}

fn spelled_out(context: &Context, cast: Value, scales: Value) -> Option<Found> {
    let cast = context.private(cast).filter(|cast| cast.op == "Cast")?;
    (cast.get("to").ok()? == Some(DType::F32)).then_some(())?;
    let sums = context.private(cast.input(0)?)?;
    let (product, integers) = match sums.op {
        "Add" => sums.either_way(|product, bias| {
            let product = context.private(product).filter(|node| node.op == "ConvInteger")?;
            Some((product, Some(bias)))
        })?,
        "MatMulInteger" | "ConvInteger" => (sums, None),
        _ => return None,
    };
    context.made_by(scales, "Mul")?.either_way(|scale, scales| {
        let (x, rounding) = source(context, product.input(0)?, scale, product.input(2)?)?;
        let weight = Weight { codes: product.input(1)?, scales, zero_points: product.input(3) };
        if product.op == "MatMulInteger" {
            return Some(Found { layer: linear(context, weight)?, x, rounding, bias: None });
        }
        let codes = context.constant(weight.codes)?;
        let axes = codes.rank().checked_sub(2)?;
        let affine = weight.affine(context, &codes, axes)?;
        integers.is_none_or(|bias| is_per_channel(context, bias, axes)).then_some(())?;
        context.afford_packing(&codes)?;
        let layer = Layer::Conv(PackedConv::new(product, &codes, &affine).ok()?.into(), axes);
        let bias = integers.map(|bias| Bias::Integers(bias, affine.scale().clone()));
        Some(Found { layer, x, rounding, bias })
    })
}

/// Whether `bias` has been reshaped to lie along the channels of a result with so many spatial `axes`.
fn is_per_channel(context: &Context, bias: Value, axes: usize) -> bool {
    let shape =
        context.made_by(bias, "Reshape").and_then(|node| context.integers(node, 1, "shape"));
    matches!(shape.as_deref(), Some([1, _, rest @ ..]) if *rest == vec![1; axes])
}

impl Weight {
    /// Its scales and zero points, where the result has so many spatial `axes`.
    fn affine(&self, context: &Context, codes: &Tensor, axes: usize) -> Option<Affine> {
        let scales = context.constant(self.scales).filter(|scales| scales.dtype() == DType::F32)?;
        let zeros =
            self.zero_points.map_or(Some(None), |zeros| context.constant(zeros).map(Some))?;
        let zeros = zero_points(codes, zeros.as_ref()).ok()?;
        Affine::try_per_channel(&along_outputs(&scales, axes)?, &zeros, 0).ok()
    }
}

fn linear(context: &Context, weight: Weight) -> Option<Layer> {
    let pack = || {
        let codes = context.constant(weight.codes).filter(|codes| codes.rank() == 2)?;
        let affine = weight.affine(context, &codes, 0)?;
        context.afford_packing(&codes)?;
        Int8Linear::try_new(&codes.t(), &affine).ok()
    };
    let key = [Some(weight.codes), Some(weight.scales), weight.zero_points];
    context.packed(&key, pack).map(Layer::Linear)
}

#[cfg(test)]
mod tests {
    use super::super::testing::{codes, scales};
    use crate::LoadOptions;
    use crate::testing::{Net, assert_near};
    use railgrad::nn::Module;
    use railgrad::{DType, Tensor};

    /// `p` is the product of `x` and `w` by the operator `op`, which is the last node.
    fn net(x: &[usize], w: &[usize], scale: &[usize], op: &str) -> Net {
        railgrad::manual_seed(1);
        let mut net = Net::new();
        net.input("x", Tensor::randn(x)).weight("w", codes(w, DType::U8));
        net.weight("ws", scales(scale)).weight("wz", codes(&[scale.iter().product()], DType::U8));
        net.node("q, s, z = DynamicQuantizeLinear(x)").node("both = Mul(s, ws)");
        net.node(&format!("p = {op}(q, w, z, wz)"));
        net
    }

    fn linear(x: &[usize], scale: &[usize]) -> Net {
        let mut net = net(x, &[6, 40], scale, "MatMulInteger");
        net.weight("b", Tensor::randn([40])).node("f = Cast(p)").with("to", 1);
        net.node("m = Mul(f, both)").node("y = Add(b, m)");
        net
    }

    #[test]
    fn a_product_with_its_scales_bias_and_activation_is_one_node() {
        for (x, scale) in [(&[6][..], &[][..]), (&[2, 3, 6], &[40]), (&[0, 6], &[1])] {
            let mut net = linear(x, scale);
            net.node("r = Relu(y)");
            assert_eq!(net.left(&["r"]), ["DynamicQuantizeLinear", "fused.Int8Linear"]);
        }
    }

    #[test]
    fn microsofts_operators_are_the_same_node() {
        let mut net = linear(&[3, 6], &[40]);
        net.node("a = com.microsoft.DynamicQuantizeMatMul(x, w, ws, wz, b)");
        net.node("c = com.microsoft.MatMulIntegerToFloat(q, w, s, ws, z, wz, b)");
        assert_eq!(net.left(&["a"]), ["fused.Int8Linear"]);
        assert_eq!(net.left(&["c"]), ["DynamicQuantizeLinear", "fused.Int8Linear"]);
        let outputs = net.run(&["y", "a", "c"]).unwrap();
        ["a", "c"].iter().for_each(|&name| assert_near(&outputs[name], &outputs["y"]));
    }

    #[test]
    fn a_convolution_takes_a_bias_of_floats_or_of_integers() {
        let conv = || {
            let mut net = net(&[2, 3, 9], &[5, 3, 2], &[5, 1], "ConvInteger");
            net.with("pads", [1, 2]).with("dilations", [2]).weight("shape", [1_i64, -1, 1]);
            net.weight("b", Tensor::randn([5]));
            net
        };
        let mut net = conv();
        net.node("f = Cast(p)").with("to", 1).node("m = Mul(f, both)");
        net.node("c = Reshape(b, shape)").node("y = Add(m, c)");
        assert_eq!(net.left(&["y"]), ["DynamicQuantizeLinear", "fused.Int8Conv"]);
        let mut net = conv();
        net.node("d = Div(b, s)").node("i = Cast(d)").with("to", 6).node("c = Reshape(i, shape)");
        net.node("a = Add(p, c)").node("f = Cast(a)").with("to", 1).node("y = Mul(f, both)");
        let left = net.left(&["y"]);
        assert!(left.contains(&"fused.Int8Conv") && !left.contains(&"Add"), "{left:?}");
    }

    #[test]
    fn the_gradient_passes_straight_through_and_trains_the_bias() {
        let mut net = linear(&[3, 6], &[40]);
        net.node("d = DequantizeLinear(w, ws, wz)");
        assert_near(&net.slope(), &net.run(&["d"]).unwrap()["d"].sum_dims(1, false).expand([3, 6]));
        let mut model = net.load(&["y"], LoadOptions::new()).unwrap();
        model.train();
        model.run(&net.inputs).unwrap()["y"].backward(None);
        let gradients = Vec::from_iter(model.parameters().iter().filter_map(|param| param.grad()));
        assert_eq!(Vec::from_iter(gradients.iter().map(Tensor::to_vec::<f32>)), [[3.0; 40]]);
    }
}
