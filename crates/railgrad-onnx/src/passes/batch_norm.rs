//! Turns a batch norm that no weights take up into one scale and shift, with the ReLU after it.

use super::rewrite::Context;
use crate::failure::ensure;
use crate::graph::{Node, Slots};
use crate::operators::window::along;
use railgrad::fused::Fused;
use railgrad::{DType, Tensor, fuse};

const SCALE_SHIFT: &str = "fused.ScaleShift";

/// The two vectors that a batch norm with constant statistics comes to, in `f64`.
pub(super) fn scale_and_shift(context: &Context, node: &Node) -> Option<[Tensor; 2]> {
    let is_training = match node.opset {
        ..14 => node.outputs.len() > 1,
        _ => node.get_or("training_mode", false).ok()?,
    };
    (!is_training && node.only_output().is_some() && node.get_or("spatial", true).ok()?)
        .then_some(())?;
    let channels = context.constant(node.input(1)?)?.numel();
    let vector = |position| {
        let given = context.constant(node.input(position)?)?;
        (given.dims() == [channels] && given.dtype().is_float()).then_some(())?;
        context.afford(&given)?;
        Some(given.to_dtype(DType::F64))
    };
    let epsilon = node.get_or("epsilon", f64::from(1e-5_f32)).ok()?;
    let scale = vector(1)? / (vector(4)? + epsilon).sqrt();
    let shift = vector(2)? - vector(3)? * &scale;
    shift.isfinite().all().item::<bool>().then_some([scale, shift])
}

pub(super) fn rule(context: &Context, node: &Node) -> Option<Node> {
    match node.op {
        "BatchNormalization" => {
            let is_wide = context.constant(node.input(1)?)?.dtype() == DType::F64;
            let dtype = if is_wide { DType::F64 } else { DType::F32 };
            let vectors = scale_and_shift(context, node)?;
            let [scale, shift] = vectors.map(|vector| context.add_constant(vector.to_dtype(dtype)));
            let inputs = Slots::from_slice(&[node.input(0), Some(scale?), Some(shift?)]);
            Some(by_channel(node, SCALE_SHIFT, &inputs, fuse!(|x, scale, shift| x * scale + shift)))
        }
        "Relu" => {
            let norm = context.private(node.input(0)?).filter(|norm| norm.op == SCALE_SHIFT)?;
            let formula = fuse!(|x, scale, shift| (x * scale + shift).relu());
            Some(by_channel(node, "fused.ScaleShiftRelu", &norm.inputs, formula))
        }
        _ => None,
    }
}

/// A node that applies `formula` to a tensor, and to two vectors along its channels.
fn by_channel(node: &Node, op: &'static str, inputs: &Slots, formula: Fused<3>) -> Node {
    node.fused(op, inputs, move |call| {
        let x = call.input(0)?;
        let channels = call.input(1)?.numel();
        let dim = x.rank().min(2).saturating_sub(1);
        let given = if x.rank() == 1 { Some(&1) } else { x.dims().get(1) };
        ensure!(given == Some(&channels), Shape, "it needs {channels} channels");
        ensure!(x.dtype().is_float(), DType, "it needs floats");
        let [scale, shift] = [call.input(1)?, call.input(2)?].map(|it| along(it, dim, x.rank()));
        Ok(formula.call(x, scale, shift).to_dtype(x.dtype()))
    })
}

#[cfg(test)]
mod tests {
    use crate::testing::Net;
    use railgrad::Tensor;

    fn net(x: Tensor, channels: usize) -> Net {
        let mut net = Net::new();
        net.input("x", x).weight("u", Tensor::randn([channels]));
        net.weight("v", Tensor::rand([channels]) + 0.5);
        net.node("n = BatchNormalization(x, v, u, u, v)").clone()
    }

    #[test]
    fn a_lone_batch_norm_is_one_pass_with_its_relu() {
        for (dims, channels) in [(&[4][..], 1), (&[2, 3], 3), (&[2, 3, 4, 5], 3), (&[0, 3, 2], 3)] {
            let mut net = net(Tensor::randn(dims), channels);
            assert_eq!(net.check(&["n"]), ["fused.ScaleShift"]);
            assert_eq!(net.node("y = Relu(n)").check(&["y"]), ["fused.ScaleShiftRelu"]);
        }
    }

    #[test]
    fn channels_stay_last_and_do_not_broadcast() {
        let mut last = net(Tensor::randn([2, 4, 5, 3]).movedim(3, 1), 3);
        let model = last.node("y = Relu(n)").load(&["y"], Default::default()).unwrap();
        assert_eq!(model.run(&last.inputs).unwrap()["y"].strides()[1], 1);
        assert!(net(Tensor::randn([2, 1, 4]), 3).run(&["n"]).is_err());
    }

    #[test]
    fn one_that_trains_stays() {
        let mut net = net(Tensor::randn([4, 3]), 3);
        assert_eq!(net.with("training_mode", 1).check(&["n"]), ["BatchNormalization"]);
    }
}
