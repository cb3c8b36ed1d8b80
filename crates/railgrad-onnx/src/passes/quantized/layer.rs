//! Makes one node of a quantised layer and its bias, in whichever way the graph spells it.

use super::{blocks, dynamic, qdq};
use crate::graph::{Node, Value};
use crate::operators::quantized::conv::PackedConv;
use crate::passes::rewrite::Context;
use crate::run::Call;
use railgrad::nn::{BlockLinear, Epilogue, Int8Linear};
use railgrad::quant::Affine;
use railgrad::{DType, Result, Tensor};

/// A packed weight.
#[derive(Clone)]
pub(super) enum Layer {
    Linear(Int8Linear),
    /// With the number of spatial axes.
    Conv(Box<PackedConv>, usize),
    Blocks(BlockLinear),
}

/// How the input of a layer is quantised.
pub(super) enum Rounding {
    /// As the layer does by itself.
    Own,
    /// By constants.
    Static(Affine),
    /// By a scale and a zero point that each run computes, perhaps once for several layers.
    Dynamic { scale: Value, zero_point: Value },
}

pub(super) enum Bias {
    /// Floats, one for each output.
    Constant(Tensor),
    /// Integers that each run adds to the sums, one for each output, and the scales of the weight.
    Integers(Value, Tensor),
}

/// A layer that a rule has recognised.
pub(super) struct Found {
    pub layer: Layer,
    /// The floats that it takes.
    pub x: Value,
    pub rounding: Rounding,
    pub bias: Option<Bias>,
}

fn find(context: &Context, node: &Node) -> Option<Found> {
    [dynamic::find, qdq::find, blocks::find].iter().find_map(|find| find(context, node))
}

/// For the sum of a layer and a bias. It runs before [`rule`], so that no weight is packed twice.
pub(super) fn with_bias(context: &Context, node: &Node) -> Option<Node> {
    (node.op == "Add").then_some(())?;
    node.either_way(|product, bias| {
        let product = context.private(product)?;
        let bias = qdq::floats(context, bias)?;
        let found = find(context, product).filter(|found| found.bias.is_none())?;
        let bias = Some(Bias::Constant(found.layer.per_output(&bias)?));
        Some(Found { bias, ..found }.in_place_of(node))
    })
}

pub(super) fn rule(context: &Context, node: &Node) -> Option<Node> {
    Some(find(context, node)?.in_place_of(node))
}

/// `values` as a vector, if they vary only along the outputs when they broadcast to a result that has
/// so many spatial `axes` after those.
pub(super) fn along_outputs(values: &Tensor, axes: usize) -> Option<Tensor> {
    let rank = if axes == 0 { 1 } else { axes + 2 };
    let is_shared = |(nth, &size): (usize, &usize)| nth == axes || size == 1;
    (values.rank() <= rank && values.dims().iter().rev().enumerate().all(is_shared))
        .then(|| values.flatten())
}

impl Layer {
    fn outputs(&self) -> usize {
        match self {
            Self::Linear(layer) => layer.outputs(),
            Self::Conv(conv, _) => conv.layer.outputs(),
            Self::Blocks(layer) => layer.outputs(),
        }
    }

    /// A bias that broadcasts to its result, as one value for each output.
    pub fn per_output(&self, bias: &Tensor) -> Option<Tensor> {
        let axes = if let Self::Conv(_, axes) = self { *axes } else { 0 };
        let bias = along_outputs(bias, axes)?.expand([self.outputs()]);
        Some(bias.to_dtype(DType::F32).contiguous())
    }

    fn with_bias(self, bias: &Tensor) -> Self {
        match self {
            Self::Linear(layer) => Self::Linear(layer.with_bias(bias)),
            Self::Conv(mut conv, axes) => {
                conv.layer = conv.layer.with_bias(bias);
                Self::Conv(conv, axes)
            }
            Self::Blocks(layer) => Self::Blocks(layer.with_bias(bias)),
        }
    }

    fn with_input(self, affine: &Affine) -> Self {
        match self {
            Self::Linear(layer) => Self::Linear(layer.with_input(affine)),
            Self::Conv(mut conv, axes) => {
                conv.layer = conv.layer.with_input(affine);
                Self::Conv(conv, axes)
            }
            Self::Blocks(_) => self,
        }
    }

    fn forward(&self, x: &Tensor, epilogue: Epilogue) -> Result<Tensor> {
        // The scales of bytes are `f32`, and so is the result, whatever has been quantised.
        let floats = || x.to_dtype(DType::F32);
        match self {
            Self::Linear(layer) => layer.try_forward_with(&floats(), epilogue),
            Self::Conv(conv, _) => {
                conv.layer.try_forward_with(&conv.padded(&floats(), 0)?, epilogue)
            }
            Self::Blocks(layer) => layer.try_forward_with(x, epilogue),
        }
    }
}

impl Found {
    fn in_place_of(self, root: &Node) -> Node {
        let Self { mut layer, x, rounding, bias } = self;
        let op = match layer {
            Layer::Linear(_) => "fused.Int8Linear",
            Layer::Conv(..) => "fused.Int8Conv",
            Layer::Blocks(_) => "fused.BlockLinear",
        };
        let mut inputs = [Some(x), None, None, None];
        match rounding {
            Rounding::Own => {}
            Rounding::Static(affine) => layer = layer.with_input(&affine),
            Rounding::Dynamic { scale, zero_point } => {
                inputs[1] = Some(scale);
                inputs[2] = Some(zero_point);
            }
        }
        let mut weight_scales = None;
        match bias {
            None => {}
            Some(Bias::Constant(bias)) => layer = layer.with_bias(&bias),
            Some(Bias::Integers(integers, scales)) => {
                inputs[3] = Some(integers);
                weight_scales = Some(scales);
            }
        }
        root.product(op, &inputs, move |call: &Call, epilogue| {
            let x = call.input(0)?;
            let Some(scale) = call.optional(1) else { return layer.forward(x, epilogue) };
            let mut layer = layer.clone().with_input(&Affine::try_new(scale, call.input(2)?)?);
            if let Some(weight_scales) = &weight_scales {
                let integers = call.input(3)?.flatten().to_dtype(DType::F32);
                let bias = integers.try_mul(scale * weight_scales)?.expand([layer.outputs()]);
                layer = layer.with_bias(&bias);
            }
            layer.forward(x, epilogue)
        })
    }
}
