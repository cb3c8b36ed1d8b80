//! Recognises scaled dot-product attention where an exporter spelled it out, so that its scores are
//! never stored.

use super::activations::scaled;
use super::rewrite::Context;
use crate::graph::{Node, Value};
use crate::run::{Call, axis};
use railgrad::nn::AttentionOptions;
use railgrad::{Result, Tensor, try_ops};

/// A score that `Where` fills in must be below this, so that to add it instead gives the same sum.
const MOST_FOR_MASKED: f64 = -1e30;

/// `softmax(scale · q @ kᵀ + bias) @ v`. The inputs are those four, and a condition.
#[derive(Clone, Copy)]
struct Attention {
    scale: f64,
    axis: i64,
    /// Before opset 13, `Softmax` takes all dims from its axis on.
    flattens: bool,
    /// Whether a query that sees no key gives zeros, as the fused kernel always does.
    clears_nan: bool,
    /// What takes the place of a score that the condition hides.
    fill: f64,
    fills_where_true: bool,
}

pub(super) fn rule(context: &Context, node: &Node) -> Option<Node> {
    let [weights, v] = node.operands().filter(|_| node.op == "MatMul")?;
    let guarded = without_nan_guard(context, weights);
    let softmax =
        guarded.or_else(|| context.private(weights)).filter(|node| node.op == "Softmax")?;
    let flattens = softmax.opset < 13;
    let axis = softmax.get_or("axis", if flattens { 1 } else { -1 }).ok()?;
    let mut attention = Attention {
        scale: 1.0,
        axis,
        flattens,
        clears_nan: guarded.is_some(),
        fill: 0.0,
        fills_where_true: false,
    };

    let mut scores = softmax.input(0)?;
    let mut condition = None;
    if let Some(choice) = context.private(scores).filter(|node| node.op == "Where") {
        let fill =
            |side: usize| context.single(choice.input(1 + side)?).filter(|&x| x < MOST_FOR_MASKED);
        let side = usize::from(fill(0).is_none());
        attention.fill = fill(side)?;
        attention.fills_where_true = side == 0;
        condition = choice.input(0);
        scores = choice.input(2 - side)?;
    }
    let (product, scale, bias) = match context.private(scores)? {
        sum if sum.op == "Add" => sum.either_way(|scores, bias| {
            scaled_product(context, scores).map(|(product, scale)| (product, scale, Some(bias)))
        })?,
        _ => scaled_product(context, scores).map(|(product, scale)| (product, scale, None))?,
    };
    let [(q, of_q), (keys, of_keys)] = product.operands()?.map(|value| unscaled(context, value));
    attention.scale = scale * of_q * of_keys;
    let inputs = [Some(q), Some(keys), Some(v), bias, condition];
    Some(node.fused("fused.Attention", &inputs, move |call| attention.run(call)))
}

/// The node under `Where(IsNaN(w), 0, w)`.
fn without_nan_guard<'a>(context: &'a Context, weights: Value) -> Option<&'a Node> {
    let choice = context.private(weights).filter(|node| node.op == "Where")?;
    let tested = context.made_by(choice.input(0)?, "IsNaN")?.input(0)?;
    (choice.input(2)? == tested && context.single(choice.input(1)?)? == 0.0).then_some(())?;
    context.producer(tested)
}

fn unscaled(context: &Context, value: Value) -> (Value, f64) {
    context.producer(value).and_then(|node| scaled(context, node)).unwrap_or((value, 1.0))
}

/// The `MatMul` that `scores` is a multiple of, and the factor.
fn scaled_product<'a>(context: &'a Context, scores: Value) -> Option<(&'a Node, f64)> {
    let (product, scale) = unscaled(context, scores);
    Some((context.private(product).filter(|node| node.op == "MatMul")?, scale))
}

impl Attention {
    fn run(self, call: &Call) -> Result<Tensor> {
        let q = call.input(0)?;
        let transposed_keys = call.input(1)?;
        let v = call.input(2)?;
        let bias = call.optional(3);
        let condition = call.optional(4);
        let fused = || {
            let zero = Tensor::zeros_with([], q.dtype());
            let chosen = condition.map(|condition| self.masked(condition, bias.unwrap_or(&zero)));
            let mask = chosen.or(bias.cloned());
            let options = AttentionOptions::new().scale(self.scale);
            let options = mask.iter().fold(options, AttentionOptions::mask);
            q.scaled_dot_product_attention_with(&transposed_keys.transpose(-1, -2), v, options)
        };
        let rank = q.rank().max(transposed_keys.rank());
        let is_last = axis(self.axis, rank).is_ok_and(|dim| dim + 1 == rank);
        let masks_fit = bias.into_iter().chain(condition).all(|mask| mask.rank() <= rank);
        // A query that sees only filled scores sends them no gradient, as it would through a sum.
        let is_tracked = [q, transposed_keys].into_iter().chain(bias).any(Tensor::requires_grad);
        let needs_choice = condition.is_some() && self.fill.is_finite() && is_tracked;
        // The kernel refuses vectors, and a mask that is larger than the scores. Nor does it hide a NaN.
        if is_last
            && masks_fit
            && !needs_choice
            && let Ok(attended) = try_ops(fused)
            && !(condition.is_some() && attended.isnan().any().item())
        {
            return Ok(attended);
        }
        let scores = q.try_matmul(transposed_keys)? * self.scale;
        let scores = bias.into_iter().fold(scores, |scores, bias| scores + bias);
        let scores = condition.into_iter().fold(scores, |scores, one| self.masked(one, &scores));
        let last = if self.flattens { -1 } else { self.axis };
        let weights = scores.flatten_dims(self.axis, last).softmax(self.axis);
        let weights =
            if self.clears_nan { weights.isnan().where_cond(0, &weights) } else { weights };
        weights.reshape(scores.shape()).try_matmul(v)
    }

    fn masked(self, condition: &Tensor, scores: &Tensor) -> Tensor {
        match self.fills_where_true {
            true => condition.where_cond(self.fill, scores),
            false => condition.where_cond(scores, self.fill),
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::testing::Net;
    use railgrad::Tensor;

    fn net() -> Net {
        let mut net = Net::new();
        net.input("q", Tensor::randn([2, 3, 5, 8])).input("k", Tensor::randn([2, 3, 8, 6]));
        net.input("v", Tensor::randn([2, 3, 6, 4])).weight("c", 0.3).weight("zero", 0.0);
        net
    }

    #[test]
    fn attention_is_one_node_whatever_its_mask_and_axis() {
        let padding = Tensor::from([[f32::MIN; 6], [0.0, 0.0, 0.0, 0.0, f32::MIN, f32::MIN]]);
        let masks =
            [padding.reshape([2, 1, 1, 6]), Tensor::randn([5, 6]), Tensor::randn([2, 1, 1, 1, 6])];
        for (mask, axis) in masks.iter().flat_map(|mask| [-1, 3, 2].map(|axis| (mask, axis))) {
            let mut net = net();
            net.input("mask", mask.clone()).node("s = MatMul(q, k)").node("t = Div(s, c)");
            net.node("m = Add(mask, t)").node("w = Softmax(m)").with("axis", axis);
            net.node("y = MatMul(w, v)");
            assert_eq!(net.check(&["y"]), ["fused.Attention"]);
        }
    }

    #[test]
    fn scaled_factors_a_chosen_mask_and_a_guard_against_nan_are_taken_in() {
        for fill in [f32::NEG_INFINITY, f32::MIN] {
            let mut net = net();
            net.input("seen", Tensor::ones([5, 6]).tril(-1).gt(0)).weight("fill", fill);
            net.node("a = Mul(q, c)").node("b = Mul(c, k)").node("s = MatMul(a, b)");
            net.node("m = Where(seen, s, fill)").node("w = Softmax(m)").node("n = IsNaN(w)");
            net.node("g = Where(n, zero, w)").node("y = MatMul(g, v)");
            assert_eq!(net.check(&["y"]), ["fused.Attention"]);
        }
    }

    #[test]
    fn a_chosen_mask_hides_a_bias_and_a_nan() {
        for unused_key in [1.0, f32::NAN] {
            let mut net = net();
            net.inputs.get_mut("k").unwrap().slice_assign(railgrad::s![.., .., .., 5], unused_key);
            net.input("seen", Tensor::ones([5, 6]).tril(0).gt(0)).weight("fill", f32::MIN);
            net.input("bias", [f32::MIN, f32::MIN, 0.0, 0.0, 0.0, 0.0]);
            net.node("s = MatMul(q, k)").node("b = Add(s, bias)").node("m = Where(seen, b, fill)");
            net.node("w = Softmax(m)").node("y = MatMul(w, v)");
            assert!(!net.run(&["y"]).unwrap()["y"].isnan().any().item::<bool>());
        }
    }

    #[test]
    fn weights_that_are_an_output_are_not_computed_twice() {
        let mut net = net();
        net.node("s = MatMul(q, k)").node("w = Softmax(s)").node("y = MatMul(w, v)");
        assert_eq!(net.check(&["y", "w"]), ["MatMul", "MatMul", "Softmax"]);
    }
}
