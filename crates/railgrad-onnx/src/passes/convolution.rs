//! Packs the constant filters of a `Conv` or a `ConvTranspose` over one or two axes, with their bias.
//!
//! The results lie with their channels last. The operators that follow keep that order, so no pass
//! has to track it.

use super::rewrite::Context;
use crate::graph::Node;
use crate::operators::convolution::crops;
use crate::operators::window::{AutoPad, Axes, Window, padded, per_axis};
use railgrad::nn::{
    ConvOptions, Epilogue, PackedConv1d, PackedConv2d, PackedConvTranspose1d, PackedConvTranspose2d,
};
use railgrad::{Result, Tensor};
use std::sync::Arc;

/// Any of the library's packed layers.
type Layer = Arc<dyn Fn(&Tensor, Epilogue) -> Result<Tensor> + Send + Sync>;

pub(super) fn rule(context: &Context, node: &Node) -> Option<Node> {
    let (op, is_transposed) = match node.op {
        "Conv" => ("fused.Conv", false),
        "ConvTranspose" => ("fused.ConvTranspose", true),
        _ => return None,
    };
    let weight = context.constant(node.input(1)?).filter(|weight| weight.numel() > 0)?;
    let bias = node.input(2).map_or(Some(None), |bias| context.constant(bias).map(Some))?;
    let window = Window::of_filters(node, weight.dims()).ok()?;
    let least = least_padding(&window)?;
    let options = match is_transposed {
        true => transposed_options(node, &window)?,
        false => with_padding(&window, &least),
    };
    let pack = || {
        context.afford(&weight)?;
        packed(&weight, bias.as_ref(), options, is_transposed).ok()
    };
    // Nodes that share their constants share a layer, if their settings agree with the first one's.
    let extras = node.get_or("output_padding", Vec::<usize>::new()).ok()?;
    let settings = (op, window.clone(), extras);
    let key = [node.input(1), node.input(2)];
    let (first, shared) = context.packed(&key, || Some((settings.clone(), pack()?)))?;
    let layer = if first == settings { shared } else { pack()? };
    Some(node.product(op, &[Some(node.input(0)?)], move |call, epilogue| {
        let x = call.input(0)?;
        if window.spatial(x.dims())?.contains(&0) && !is_transposed {
            return Ok(epilogue.apply(on_padding_alone(&layer, &window, x)?));
        }
        if is_transposed || window.auto_pad == AutoPad::Explicit {
            return layer(x, epilogue);
        }
        let slides = window.over(x.dims())?;
        let more = slides.iter().zip(&least).map(|(slide, &[before, after])| {
            [slide.before as i64 - before as i64, slide.after as i64 - after as i64]
        });
        layer(&padded(x, &more.collect::<Axes<_>>(), 0), epilogue)
    }))
}

/// The result for an `x` with an empty axis, which the library refuses. Each window has only zeros.
fn on_padding_alone(layer: &Layer, window: &Window, x: &Tensor) -> Result<Tensor> {
    let slides = window.over(x.dims())?;
    let sizes = slides.iter().map(|slide| slide.input.max(1));
    let dims = Vec::from_iter(x.dims()[..2].iter().copied().chain(sizes));
    let result = layer(&Tensor::zeros_with(dims, x.dtype()), Epilogue::new())?;
    Ok((2..).zip(&slides).fold(result, |result, (dim, slide)| result.narrow(dim, 0, slide.output)))
}

/// The padding of every input, or with `auto_pad` that of sizes which the strides divide. Other sizes
/// need no less at either end.
fn least_padding(window: &Window) -> Option<Axes<[usize; 2]>> {
    if window.auto_pad == AutoPad::Explicit {
        return Some(window.pads.clone());
    }
    let slides = window.over(&[&[1, 1], &window.strides[..]].concat()).ok()?;
    Some(slides.iter().map(|slide| [slide.before, slide.after]).collect())
}

fn with_padding(window: &Window, padding: &[[usize; 2]]) -> ConvOptions {
    let [before, after] = [0, 1].map(|end| Axes::from_iter(padding.iter().map(|ends| ends[end])));
    let options = window.conv_options(&before);
    per_axis!(before, |before| per_axis!(after, |after| options.padding_uneven(before, after)))
}

/// They are the same for all inputs, unless the node states the size of its result.
fn transposed_options(node: &Node, window: &Window) -> Option<ConvOptions> {
    node.get_or::<&[i64]>("output_shape", &[]).ok()?.is_empty().then_some(())?;
    let mut padding = Axes::new();
    let mut extras = Axes::new();
    let crops = crops(node, window, &[1; 3][..window.kernel.len()]).ok()?;
    for ([before, after], &stride) in crops.into_iter().zip(&window.strides) {
        padding.push([before.try_into().ok()?, after.max(0) as usize]);
        extras.push(Some((-after).max(0) as usize).filter(|&extra| extra < stride)?);
    }
    Some(per_axis!(extras, |extras| with_padding(window, &padding).output_padding(extras)))
}

fn packed(
    weight: &Tensor,
    bias: Option<&Tensor>,
    options: ConvOptions,
    is_transposed: bool,
) -> Result<Layer> {
    macro_rules! layer {
        ($type:ident) => {{
            let layer = $type::try_new(weight, bias, options)?;
            Arc::new(move |x, epilogue| layer.try_forward_with(x, epilogue))
        }};
    }
    Ok(match (weight.rank(), is_transposed) {
        (3, false) => layer!(PackedConv1d),
        (3, true) => layer!(PackedConvTranspose1d),
        (_, false) => layer!(PackedConv2d),
        (_, true) => layer!(PackedConvTranspose2d),
    })
}

#[cfg(test)]
mod tests {
    use crate::testing::Net;
    use railgrad::Tensor;

    /// The result `p` has six channels.
    fn net(op: &str, sizes: &[usize], kernel: &[usize]) -> Net {
        let channels = if op == "Conv" { [6, 2] } else { [4, 3] };
        let mut net = Net::new();
        net.input("x", Tensor::randn([&[2, 4], sizes].concat())).weight("b", Tensor::randn([6]));
        net.weight("w", Tensor::randn([&channels, kernel].concat()));
        net.node(&format!("p = {op}(x, w, b)")).with("group", 2).clone()
    }

    #[test]
    fn filters_are_packed_with_any_padding() {
        for op in ["Conv", "ConvTranspose"] {
            let fused = [format!("fused.{op}")];
            for kernel in [[3, 4], [1, 1]] {
                let mut image = net(op, &[7, 8], &kernel);
                assert_eq!(image.with("pads", [0, 0, 1, 2]).check(&["p"]), fused);
            }
            let mut signal = net(op, &[9], &[3]);
            signal.with("pads", [4, 1]).with("dilations", [2]).with("strides", [2]);
            assert_eq!(signal.check(&["p"]), fused);
            for mode in ["SAME_UPPER", "SAME_LOWER", "VALID"] {
                for sizes in [[6, 6], [7, 7], [5, 8]] {
                    let mut image = net(op, &sizes, &[3, 4]);
                    image.with("auto_pad", mode).with("strides", [2, 3]);
                    assert_eq!(image.check(&["p"]), fused);
                }
            }
        }
        let mut longer = net("ConvTranspose", &[5], &[2]);
        longer.with("strides", [3]).with("output_padding", [2]);
        assert_eq!(longer.check(&["p"]), ["fused.ConvTranspose"]);
    }

    #[test]
    fn a_residual_and_an_activation_join_them() {
        for (op, length) in [("Conv", 7), ("ConvTranspose", 11)] {
            for residual in [&[2, 6, length][..], &[length]] {
                let mut net = net(op, &[9], &[3]);
                net.input("r", Tensor::randn(residual)).node("s = Add(p, r)").node("y = Relu(s)");
                assert_eq!(net.check(&["y"]), [format!("fused.{op}")]);
            }
        }
    }

    #[test]
    fn shared_filters_keep_the_settings_of_each_node() {
        let mut net = net("Conv", &[9], &[3]);
        net.node("q = Conv(x, w, b)").with("group", 2).with("strides", [2]);
        assert_eq!(net.check(&["p", "q"]), ["fused.Conv"; 2]);
    }

    #[test]
    fn volumes_and_stated_sizes_stay_and_an_input_needs_its_batch() {
        assert_eq!(net("Conv", &[3, 3, 3], &[2, 2, 2]).check(&["p"]), ["Conv"]);
        let mut stated = net("ConvTranspose", &[5], &[3]);
        assert_eq!(stated.with("output_shape", [6]).check(&["p"]), ["ConvTranspose"]);
        let mut lone = net("Conv", &[9], &[3]);
        lone.inputs.insert("x".into(), Tensor::randn([4, 9]));
        assert!(lone.run(&["p"]).is_err());
    }

    #[test]
    fn channels_stay_last_through_the_operators_between_convolutions() {
        let mut net = net("Conv", &[8, 8], &[1, 1]);
        net.weight("axes", [2_i64, 3]).weight("scales", [1.0, 1.0, 2.0, 2.0]);
        net.weight("pads", [0_i64, 0, 1, 0, 0, 0, 0, 1]).weight("slopes", Tensor::rand([6, 1, 1]));
        net.node("mean = ReduceMean(p, axes)").node("gate = Sigmoid(mean)");
        net.node("excited = Mul(gate, p)").node("leaky = PRelu(excited, slopes)");
        net.node("joined = Concat(leaky, p)").with("axis", 1);
        net.node("nearest = Resize(joined, , scales)");
        net.node("linear = Resize(joined, , scales)").with("mode", "linear");
        net.node("padded = Pad(p, pads)").node("mirrored = Pad(p, pads)").with("mode", "reflect");
        net.node("largest = MaxPool(p)").with("kernel_shape", [2, 2]).with("pads", [0, 0, 1, 1]);
        net.node("average = AveragePool(p)").with("kernel_shape", [2, 2]);
        net.node("normed = InstanceNormalization(p, b, b)");
        let outputs =
            ["joined", "nearest", "linear", "padded", "mirrored", "largest", "average", "normed"];
        net.check(&outputs);
        net.inputs.insert("x".into(), Tensor::randn([2, 8, 8, 4]).movedim(3, 1));
        let results = net.load(&outputs, Default::default()).unwrap().run(&net.inputs).unwrap();
        assert_eq!(
            Vec::from_iter(outputs.iter().filter(|&&y| results[y].strides()[1] != 1)),
            [&""; 0]
        );
    }
}
