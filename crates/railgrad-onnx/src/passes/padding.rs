//! Folds a `Pad` of zeros into the convolution after it, which reads those without a copy.

use super::rewrite::Context;
use crate::graph::Node;
use crate::graph::attribute::Attribute;
use crate::operators::window::{AutoPad, Window};
use crate::run::axis;

pub(super) fn rule(context: &Context, node: &Node) -> Option<Node> {
    (node.op == "Conv").then_some(())?;
    let pad = context.made_by(node.input(0)?, "Pad").filter(|pad| adds_zeros(context, pad))?;
    let weight = context.constant(node.input(1)?).filter(|weight| weight.rank() <= 4)?;
    let window = Window::of_filters(node, weight.dims()).ok()?;
    (window.auto_pad == AutoPad::Explicit).then_some(())?;
    let margins = margins(context, pad, weight.rank())?;
    let [[0, 0], [0, 0], spatial @ ..] = &margins[..] else { return None };
    let total = |end: usize| {
        let pairs = spatial.iter().zip(&window.pads);
        pairs.map(move |(more, own)| i32::try_from(more[end].saturating_add(own[end])).ok())
    };
    let pads = total(0).chain(total(1)).map(|pad| pad.map(i64::from)).collect::<Option<_>>()?;
    let kept = node.attributes.iter().filter(|(name, _)| name != "pads" && name != "auto_pad");
    let mut folded = node.clone();
    folded.attributes = kept.cloned().chain([("pads".into(), Attribute::Ints(pads))]).collect();
    folded.inputs[0] = Some(pad.input(0)?);
    Some(folded)
}

fn adds_zeros(context: &Context, pad: &Node) -> bool {
    let value = match pad.input(2) {
        Some(value) => context.single(value),
        None => pad.get_or("value", 0.0).ok(),
    };
    value == Some(0.0) && pad.get_or("mode", "constant").is_ok_and(|mode| mode == "constant")
}

/// What `pad` adds before and after each dim of a tensor of that `rank`, unless it crops one.
fn margins(context: &Context, pad: &Node, rank: usize) -> Option<Vec<[usize; 2]>> {
    let pads = context.integers(pad, 1, "pads")?;
    let axes = match pad.input(3) {
        Some(_) => context.integers(pad, 3, "axes")?,
        None => (0..rank as i64).collect(),
    };
    (pads.len() == 2 * axes.len()).then_some(())?;
    let mut margins = vec![None; rank];
    for (entry, &dim) in axes.iter().enumerate() {
        let [before, after] = [entry, axes.len() + entry].map(|at| usize::try_from(pads[at]).ok());
        margins[axis(dim, rank).ok()?].replace([before?, after?]).is_none().then_some(())?;
    }
    Some(margins.into_iter().map(Option::unwrap_or_default).collect())
}

#[cfg(test)]
mod tests {
    use crate::testing::Net;
    use railgrad::Tensor;

    fn left(pads: &[i64], pad: &str, mode: &str) -> Vec<&'static str> {
        let mut net = Net::new();
        net.input("x", Tensor::randn([2, 3, 6, 7])).weight("w", Tensor::randn([4, 3, 3, 2]));
        net.weight("pads", pads.to_vec()).weight("one", 1.0).weight("last", [-1_i64]);
        net.node(&format!("p = {pad}")).with("mode", mode);
        net.node("y = Conv(p, w)").with("pads", [1, 0, 0, 2]).with("strides", [2, 1]).check(&["y"])
    }

    #[test]
    fn zeros_around_the_spatial_axes_join_the_convolution() {
        assert_eq!(left(&[0, 0, 1, 4, 0, 0, 2, 0], "Pad(x, pads)", "constant"), ["fused.Conv"]);
        assert_eq!(left(&[2, 1], "Pad(x, pads, , last)", "constant"), ["fused.Conv"]);
    }

    #[test]
    fn an_empty_signal_may_be_padded() {
        let mut net = Net::new();
        net.input("x", Tensor::randn([1, 3, 0])).weight("w", Tensor::randn([4, 3, 3]));
        net.weight("b", Tensor::randn([4])).weight("pads", [0_i64, 0, 2, 0, 0, 2]);
        net.node("p = Pad(x, pads)").node("y = Conv(p, w, b)");
        assert_eq!(net.check(&["y"]), ["fused.Conv"]);
    }

    #[test]
    fn any_other_padding_stays() {
        for (pads, pad, mode) in [
            (&[2, 1][..], "Pad(x, pads, one, last)", "constant"),
            (&[2, 1], "Pad(x, pads, , last)", "reflect"),
            (&[2, -1], "Pad(x, pads, , last)", "constant"),
            (&[1, 0, 0, 0, 0, 0, 0, 0], "Pad(x, pads)", "constant"),
        ] {
            assert_eq!(left(pads, pad, mode), ["Pad", "fused.Conv"]);
        }
    }
}
