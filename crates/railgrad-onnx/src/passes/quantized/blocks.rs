//! Recognises a product of floats with a weight in blocks: a `MatMulNBits`, or a `MatMul` with a blocked
//! `DequantizeLinear`.

use super::layer::{Bias, Found, Layer, Rounding};
use super::pairs::gives_f32;
use crate::graph::Node;
use crate::operators::quantized::affine::Granularity;
use crate::operators::quantized::blocks::Blocks;
use crate::operators::quantized::zero_points;
use crate::passes::rewrite::Context;
use railgrad::nn::{BlockLinear, BlockOptions};
use railgrad::{DType, Tensor};

/// The `accuracy_level` that allows the input to be rounded to 8 bits.
const INT8_ACCURACY: i64 = 4;

pub(super) fn find(context: &Context, node: &Node) -> Option<Found> {
    let (blocks, bias) = match node.op {
        "com.microsoft.MatMulNBits" => {
            (stated(context, node)?, context.optional_constant(node, 5)?)
        }
        "MatMul" => {
            let weight = context.made_by_either(node.input(1)?, "DequantizeLinear")?;
            (gathered(context, weight)?, None)
        }
        _ => return None,
    };
    let Blocks { codes, scales, zero_points, inputs, bits, block_size } = blocks;
    (codes.dims()[2].checked_mul(8 / bits) == Some(block_size)).then_some(())?;
    let mut options = BlockOptions::new().bits(bits).inputs(inputs);
    options = options.int8_input(node.get("accuracy_level").ok()? == Some(INT8_ACCURACY));
    if let Some(zero_points) = &zero_points {
        options = options.zero_points(zero_points);
    }
    let layer = Layer::Blocks(BlockLinear::try_new(&codes, &scales, options).ok()?);
    let bias = bias.map_or(Some(None), |bias| layer.per_output(&bias).map(Some))?;
    Some(Found {
        layer,
        x: node.input(0)?,
        rounding: Rounding::Own,
        bias: bias.map(Bias::Constant),
    })
}

/// The weight of a `MatMulNBits`, if each input takes the scale of the block that it lies in.
fn stated(context: &Context, node: &Node) -> Option<Blocks> {
    let codes = context.constant_input(node, 1)?;
    let scales = context.constant_input(node, 2)?;
    let zero_points = context.optional_constant(node, 3)?;
    let owners = context.optional_constant(node, 4)?;
    context.afford_packing(&codes)?;
    let blocks = Blocks::new(node, &codes, &scales, zero_points.as_ref()).ok()?;
    let in_order = || Tensor::arange(0, blocks.inputs, 1).floor_divide(blocks.block_size);
    owners.is_none_or(|owners| owners.to_dtype(DType::I64).equal(&in_order())).then_some(blocks)
}

/// The weight that a `DequantizeLinear` gives as `[inputs, outputs]`, with as few bits as its codes need.
fn gathered(context: &Context, node: &Node) -> Option<Blocks> {
    let Granularity { axis, block_size } = Granularity::of(node).ok()?;
    let codes = context.constant_input(node, 0)?;
    let scales = context.constant_input(node, 1).filter(|scales| gives_f32(node, scales))?;
    let zeros = zero_points(&codes, context.optional_constant(node, 2)?.as_ref()).ok()?;
    let &[inputs, outputs] = codes.dims() else { return None };
    (matches!(axis, 0 | -2) && block_size.is_power_of_two() && (16..=inputs).contains(&block_size))
        .then_some(())?;
    let count = inputs.div_ceil(block_size);
    (scales.dims() == [count, outputs]).then_some(())?;
    context.afford_packing(&codes)?;
    let least: i64 = codes.min().item();
    let bits = if codes.max().item::<i64>() - least < 16 { 4 } else { 8 };
    let mut rows = (codes.t() - least).to_dtype(DType::U8).pad([0, count * block_size - inputs]);
    if bits == 4 {
        let pairs = rows.unflatten(1, [-1, 2]);
        rows = pairs.select(2, 0) | (pairs.select(2, 1) << 4);
    }
    let zero_points = Some((zeros.to_dtype(DType::F32) - least).expand(scales.dims()).t());
    let codes = rows.unflatten(1, (count, -1));
    Some(Blocks { codes, scales: scales.t(), zero_points, inputs, bits, block_size })
}

#[cfg(test)]
mod tests {
    use super::super::testing::{codes, scales};
    use crate::LoadOptions;
    use crate::testing::Net;
    use railgrad::{DType, Tensor};

    /// 70 inputs in three blocks, and 20 outputs.
    fn net(bits: usize, zero_points: Tensor) -> Net {
        let mut net = Net::new();
        net.input("x", Tensor::randn([2, 3, 70])).weight("w", codes(&[20, 3, 4 * bits], DType::U8));
        net.weight("s", scales(&[60])).weight("z", zero_points).weight("b", Tensor::randn([20]));
        net.node("y = com.microsoft.MatMulNBits(x, w, s, z, , b)").with("K", 70).with("N", 20);
        net.with("bits", bits as i64).with("block_size", 32);
        net
    }

    #[test]
    fn codes_of_four_and_eight_bits_are_packed() {
        railgrad::manual_seed(1);
        let packed = |bytes| codes(&[20, bytes], DType::U8);
        for (bits, zero_points) in [(4, packed(2)), (8, packed(3)), (4, Tensor::rand([20, 3]) * 15)]
        {
            assert_eq!(net(bits, zero_points).check(&["y"]), ["fused.BlockLinear"]);
        }
        assert_eq!(net(2, packed(1)).check(&["y"]), ["com.microsoft.MatMulNBits"]);
    }

    #[test]
    fn only_the_lowest_accuracy_level_rounds_the_input() {
        railgrad::manual_seed(1);
        let mut net = net(4, Tensor::full([60], 8));
        let exact = &net.run(&["y"]).unwrap()["y"];
        let model = net.with("accuracy_level", 4).load(&["y"], LoadOptions::new()).unwrap();
        let error = (&model.run(&net.inputs).unwrap()["y"] - exact).abs().max().value();
        assert!((1e-4..3e-2).contains(&error), "{error}");
    }

    #[test]
    fn a_blocked_dequantisation_is_packed_too() {
        railgrad::manual_seed(1);
        for end in [8, 128] {
            let signed = |dims: [usize; 2]| Tensor::randint(-end, end, dims).to_dtype(DType::I8);
            let mut net = Net::new();
            net.input("x", Tensor::randn([3, 40])).weight("q", signed([40, 20]));
            net.weight("s", scales(&[3, 20])).weight("z", signed([3, 20]));
            net.node("w = DequantizeLinear(q, s, z)").with("axis", 0).with("block_size", 16);
            assert_eq!(net.node("y = MatMul(x, w)").check(&["y"]), ["fused.BlockLinear"]);
        }
    }
}
