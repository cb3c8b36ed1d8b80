//! Folds a batch norm, or arithmetic with a constant for each channel, into the weights before it.

use super::batch_norm::scale_and_shift;
use super::rewrite::Context;
use crate::graph::{Node, Value};
use crate::operators::window::along;
use railgrad::{DType, Tensor};
use smallvec::smallvec;

/// `x * scale + shift`. Each has one entry, or one for each channel.
#[derive(Default)]
struct Affine {
    scale: Option<Tensor>,
    shift: Option<Tensor>,
}

/// A `Conv`, a `ConvTranspose` or a `Gemm` with constant weights, whose result has one reader.
struct Layer<'a> {
    node: &'a Node,
    weight: Tensor,
    bias: Option<Tensor>,
    /// The dim of the weight along which the channels of a group lie.
    dim: usize,
    /// The groups along the first dim, if that is not `dim`.
    groups: usize,
}

pub(super) fn rule(context: &Context, node: &Node) -> Option<Node> {
    // Before opset 7, attributes say how a constant broadcasts.
    let with_constant = |x, constant| {
        let layer = Layer::new(context, x).filter(|_| node.attributes.is_empty())?;
        let vector = layer.per_channel(context.constant(constant)?)?;
        let affine = match node.op {
            "Add" => Affine { shift: Some(vector), ..Affine::default() },
            "Sub" => Affine { shift: Some(-vector), ..Affine::default() },
            "Mul" => Affine { scale: Some(vector), ..Affine::default() },
            _ => Affine { scale: Some(vector.reciprocal()), ..Affine::default() },
        };
        layer.followed_by(context, affine)
    };
    let folded = match node.op {
        "Add" | "Mul" => node.either_way(with_constant),
        "Sub" | "Div" => with_constant(node.input(0)?, node.input(1)?),
        "BatchNormalization" => {
            let layer = Layer::new(context, node.input(0)?)?;
            let [scale, shift] = scale_and_shift(context, node)?;
            (scale.numel() == layer.channels()).then_some(())?;
            layer.followed_by(context, Affine { scale: Some(scale), shift: Some(shift) })
        }
        _ => None,
    };
    Some(Node { outputs: smallvec![node.output(0)], ..folded? })
}

impl<'a> Layer<'a> {
    fn new(context: &'a Context, result: Value) -> Option<Self> {
        let node = context.private(result)?;
        let (dim, groups) = match node.op {
            "Conv" => (0, 1),
            "ConvTranspose" => (1, node.get_or("group", 1).ok()?),
            "Gemm" if node.opset >= 7 && node.get_or("beta", 1.0).ok()? == 1.0 => {
                (usize::from(!node.get_or("transB", false).ok()?), 1)
            }
            _ => return None,
        };
        let weight = context.constant(node.input(1)?)?;
        let bias = node.input(2).map_or(Some(None), |bias| context.constant(bias).map(Some))?;
        // Halves would be rounded once more, and could overflow.
        let fits = matches!(weight.dtype(), DType::F32 | DType::F64)
            && weight.rank() >= 2
            && weight.numel() > 0
            && weight.dims()[0].is_multiple_of(groups);
        let layer = fits.then_some(Self { node, weight, bias, dim, groups })?;
        let is_bias = |bias: &Tensor| {
            bias.dtype() == layer.weight.dtype()
                && (node.op == "Gemm" || bias.dims() == [layer.channels()])
        };
        layer.bias.as_ref().is_none_or(is_bias).then_some(layer)
    }

    fn channels(&self) -> usize {
        self.weight.dims()[self.dim] * self.groups
    }

    /// The entries of a constant that broadcasts to the result, and differs only by the channel.
    fn per_channel(&self, constant: Tensor) -> Option<Tensor> {
        let first = self.weight.rank().checked_sub(constant.rank())?;
        let fits = |(dim, &size)| size == 1 || dim == 1 && size == self.channels();
        let is_alike = constant.dtype() == self.weight.dtype();
        (is_alike && (first..).zip(constant.dims()).all(fits)).then(|| constant.flatten())
    }

    /// Its node with new constants.
    fn followed_by(&self, context: &Context, affine: Affine) -> Option<Node> {
        let Self { node, weight, dim, groups, .. } = self;
        let spread = |vector: Tensor| vector.to_dtype(weight.dtype()).expand([self.channels()]);
        let mut filters = node.input(1)?;
        let mut bias = self.bias.clone();
        if let Some(scale) = affine.scale.map(spread) {
            // An infinite factor would turn zeros among the weights into NaN.
            scale.isfinite().all().item::<bool>().then_some(())?;
            let scaled = match dim {
                0 => weight * along(&scale, 0, weight.rank()),
                _ => {
                    let grouped = weight.unflatten(0, [*groups, weight.dims()[0] / groups]);
                    let mut dims = vec![1; grouped.rank()];
                    dims[0] = *groups;
                    dims[2] = weight.dims()[1];
                    (grouped * scale.reshape(dims)).reshape(weight.shape())
                }
            };
            filters = context.add_constant(scaled)?;
            bias = bias.map(|bias| bias * scale);
        }
        let bias = [bias, affine.shift.map(spread)].into_iter().flatten().reduce(|a, b| a + b);
        let bias = bias.map_or(Some(None), |bias| context.add_constant(bias).map(Some))?;
        Some(Node { inputs: smallvec![node.input(0), Some(filters), bias], ..Node::clone(node) })
    }
}

#[cfg(test)]
mod tests {
    use crate::testing::Net;
    use railgrad::Tensor;

    /// Each has six channels in its result `p`, which has the rank of its weight.
    fn layers() -> [(Net, usize, &'static str); 5] {
        let net = |x: &[usize], weight: &[usize], node: &str| {
            let mut net = Net::new();
            net.input("x", Tensor::randn(x)).weight("w", Tensor::randn(weight));
            net.weight("b", Tensor::randn([6])).node(node).clone()
        };
        let mut grouped = net(&[1, 4, 5], &[4, 3, 2], "p = ConvTranspose(x, w, b)");
        let mut turned = net(&[3, 4], &[6, 4], "p = Gemm(x, w)");
        [
            (net(&[2, 3, 7, 7], &[6, 3, 2, 2], "p = Conv(x, w, b)"), 4, "fused.Conv"),
            (net(&[2, 3, 7], &[6, 3, 2], "p = Conv(x, w)"), 3, "fused.Conv"),
            (grouped.with("group", 2).clone(), 3, "fused.ConvTranspose"),
            (net(&[3, 4], &[4, 6], "p = Gemm(x, w, b)"), 2, "fused.Linear"),
            (turned.with("transB", 1).clone(), 2, "fused.Linear"),
        ]
    }

    #[test]
    fn a_batch_norm_and_constants_for_each_channel_join_the_weights() {
        for (mut net, rank, left) in layers() {
            net.weight("u", Tensor::randn([6])).weight("v", Tensor::rand([6]) + 0.5);
            net.weight("c", Tensor::randn(&[6, 1, 1][..rank - 1])).weight("three", 3.0);
            net.node("n = BatchNormalization(p, v, u, u, v)").node("m = Mul(c, n)");
            net.node("s = Sub(m, c)").node("d = Div(s, three)").node("y = Add(three, d)");
            assert_eq!(net.check(&["y"]), [left]);
        }
    }

    #[test]
    fn other_constants_and_a_shared_result_stay_outside() {
        let [(mut net, ..), ..] = layers();
        net.weight("row", Tensor::randn([6])).weight("deep", Tensor::randn([3, 1, 6, 1, 1]));
        net.weight("zero", 0.0).weight("two", 2.0);
        for (node, op) in [("Mul(p, row)", "Mul"), ("Mul(p, deep)", "Mul"), ("Sub(two, p)", "Sub")]
        {
            assert_eq!(net.clone().node(&format!("y = {node}")).check(&["y"]), [op, "fused.Conv"]);
        }
        assert_eq!(net.clone().node("y = Mul(p, two)").check(&["y", "p"]), ["Mul", "fused.Conv"]);
        assert!(
            net.node("y = Div(p, zero)").run(&["y"]).unwrap()["y"].isinf().all().item::<bool>()
        );
    }
}
