//! Convolutions, plain and transposed.

use super::Operator::{Many, One};
use super::Table;
use super::window::{AutoPad, Axes, Slide, Window, along, each, padded, per_axis, settings};
use crate::failure::{ensure, error};
use crate::graph::Node;
use crate::run::Call;
use railgrad::nn::ConvOptions;
use railgrad::{Result, Tensor};

pub(super) const OPERATORS: Table = &[
    ("CausalConvWithState", Many(causal)),
    ("Conv", One(|call| convolve(call.node, call.input(0)?, call.input(1)?, call.optional(2)))),
    ("ConvTranspose", One(transposed)),
];

impl Window {
    /// The library's options for it, with the same `padding` on both sides of each axis.
    pub fn conv_options(&self, padding: &[usize]) -> ConvOptions {
        let options = ConvOptions::new().groups(self.groups);
        let options = per_axis!(self.strides, |strides| options.stride(strides));
        let options = per_axis!(self.dilations, |dilations| options.dilation(dilations));
        per_axis!(padding, |padding| options.padding(padding))
    }
}

/// The padding for both sides that gives the same windows, if there is one.
pub(crate) fn even_padding(slides: &[Slide]) -> Option<Axes<usize>> {
    let even = |slide: &Slide| {
        let room =
            (slide.input + slide.before).checked_add(slide.before)?.checked_sub(slide.extent())?;
        (room / slide.stride + 1 == slide.output).then_some(slide.before)
    };
    slides.iter().map(even).collect()
}

/// The convolution that the attributes of `node` describe.
pub(crate) fn convolve(
    node: &Node,
    x: &Tensor,
    weight: &Tensor,
    bias: Option<&Tensor>,
) -> Result<Tensor> {
    let window = Window::of_filters(node, weight.dims())?;
    let slides = window.over(x.dims())?;
    let conv = [Tensor::conv1d_with, Tensor::conv2d_with, Tensor::conv3d_with][slides.len() - 1];
    Ok(match even_padding(&slides) {
        Some(padding) => conv(x, weight, bias, window.conv_options(&padding)),
        None => {
            let x = padded(x, &each(&slides, Slide::margins), 0);
            conv(&x, weight, bias, window.conv_options(&each(&slides, |_| 0)))
        }
    })
}

/// What a transposed convolution takes off both ends of all that its windows cover, along each axis.
/// A negative crop adds steps that no window reaches.
pub(crate) fn crops(node: &Node, window: &Window, sizes: &[usize]) -> Result<Axes<[i64; 2]>> {
    let extras = settings(node, "output_padding", sizes.len(), 0)?;
    let stated = node.get_or("output_shape", Vec::<usize>::new())?;
    // Some exporters state the batch and the channels too.
    let skipped = if stated.len() == sizes.len() + 2 { 2 } else { 0 };
    let fits = stated.is_empty() || stated.len() == skipped + sizes.len();
    ensure!(fits, Shape, "`output_shape` is {stated:?}, for {} spatial axes", sizes.len());
    let crop = |axis: usize| {
        let size = sizes[axis] as i128;
        let stride = window.strides[axis] as i128;
        let covered = (size - 1) * stride + window.extent(axis);
        let extra = extras[axis] as i128;
        let same = (window.auto_pad != AutoPad::Explicit).then_some(size * stride);
        let [before, after] = match stated.get(skipped + axis).map(|&size| size as i128).or(same) {
            Some(output) => {
                let total = (covered + extra - output).max(0);
                let before = (total + i128::from(window.auto_pad != AutoPad::SameUpper)) / 2;
                [before, covered - output - before]
            }
            None => [window.pads[axis][0] as i128, window.pads[axis][1] as i128 - extra],
        };
        let narrow =
            |crop| i32::try_from(crop).map_err(|_| error!(Shape, "it cannot crop {crop} steps"));
        Ok([narrow(before)?.into(), narrow(after)?.into()])
    };
    (0..sizes.len()).map(crop).collect()
}

fn transposed(call: &mut Call) -> Result<Tensor> {
    let x = call.input(0)?;
    let weight = call.input(1)?;
    let bias = call.optional(2);
    let window = Window::of_filters(call.node, weight.dims())?;
    let crops = crops(call.node, &window, window.spatial(x.dims())?)?;
    let conv = [
        Tensor::conv_transpose1d_with,
        Tensor::conv_transpose2d_with,
        Tensor::conv_transpose3d_with,
    ][crops.len() - 1];
    // The library crops both ends alike, and gives less than a stride back at the end.
    let extra = |(&[before, after], &stride): (&[i64; 2], &usize)| {
        usize::try_from(before - after).ok().filter(|&extra| extra < stride)
    };
    if let Some(extras) = crops.iter().zip(&window.strides).map(extra).collect::<Option<Axes<_>>>()
    {
        let padding: Axes<_> = crops.iter().map(|crop| crop[0] as usize).collect();
        let options =
            per_axis!(extras, |extras| window.conv_options(&padding).output_padding(extras));
        return Ok(conv(x, weight, bias, options));
    }
    let whole = conv(x, weight, None, window.conv_options(&[0; 3][..crops.len()]));
    let margins: Axes<_> = crops.iter().map(|crop| crop.map(|steps| -steps)).collect();
    let cropped = padded(&whole, &margins, 0);
    let Some(bias) = bias else { return Ok(cropped) };
    ensure!(bias.dims() == [whole.dims()[1]], Shape, "it needs a bias for each output channel");
    Ok(cropped + along(bias, 1, x.rank()))
}

/// A depthwise convolution of signals that goes on from the samples in its state.
fn causal(call: &mut Call) -> Result<Vec<Tensor>> {
    let x = call.input(0)?;
    let weight = call.input(1)?;
    let (&[batch, channels, length], &[_, 1, taps @ (1..)]) = (x.dims(), weight.dims()) else {
        return Err(error!(Shape, "it needs [batch, channels, length] and [channels, 1, taps]"));
    };
    let dilation: usize = call.node.get_or("dilation", 1)?;
    let kept = (taps - 1).saturating_mul(dilation);
    let dims = [batch, channels, kept];
    let past = call.optional(3).cloned().unwrap_or_else(|| Tensor::zeros_with(dims, x.dtype()));
    ensure!(past.dims() == dims, Shape, "its state must have the shape {dims:?}");
    let samples = Tensor::try_cat(&[&past, x], 2)?;
    let activate = match call.node.get_or("activation", "none")? {
        "none" => Tensor::clone,
        "silu" | "swish" => Tensor::silu,
        other => return Err(error!(Unsupported, "the activation `{other}` is not supported")),
    };
    let present = samples.narrow(2, length, kept);
    if x.numel() == 0 {
        return Ok(vec![x.clone(), present]);
    }
    let [samples, weight] = [&samples, weight].map(super::widened);
    let bias = call.optional(2).map(super::widened);
    let options = ConvOptions::new().groups(channels).dilation(dilation);
    let y = activate(&samples.conv1d_with(&weight, bias.as_ref(), options));
    Ok(vec![y.to_dtype(x.dtype()), present])
}

#[cfg(test)]
mod tests {
    use crate::testing::Net;

    #[test]
    fn uneven_padding_lies_where_the_node_says() {
        let mut net = Net::new();
        net.input("x", [[[1.0, 2.0, 3.0]]]).weight("w", [[[1.0, 10.0]]]).node("y = Conv(x, w)");
        assert_eq!(net.clone().with("auto_pad", "SAME_UPPER").y().data(), [21.0, 32.0, 3.0]);
        assert_eq!(net.clone().with("auto_pad", "SAME_LOWER").y().data(), [10.0, 21.0, 32.0]);
        assert_eq!(
            net.clone().with("pads", [1, 0]).with("dilations", [2]).y().data(),
            [20.0, 31.0]
        );
        assert!(net.clone().with("strides", [0]).refusal().contains("`strides` must be from 1"));
        assert!(net.with("dilations", [3]).refusal().contains("a window of 4 does not fit 3"));
    }

    #[test]
    fn a_transposed_convolution_is_cropped_or_lengthened_to_its_output_shape() {
        let mut net = Net::new();
        net.input("x", [[[1.0, 2.0]]]).weight("w", [[[1.0, 10.0, 100.0]]]).weight("b", [0.5]);
        net.node("y = ConvTranspose(x, w, b)").with("strides", [2]);
        let shaped = |size: i64| net.clone().with("output_shape", [size]).y();
        assert_eq!(shaped(4).data(), [10.5, 102.5, 20.5, 200.5]);
        assert_eq!(shaped(7).data(), [1.5, 10.5, 102.5, 20.5, 200.5, 0.5, 0.5]);
        assert_eq!(net.with("auto_pad", "SAME_UPPER").y().data(), [1.5, 10.5, 102.5, 20.5]);
    }

    #[test]
    fn a_causal_convolution_goes_on_from_its_state() {
        let mut net = Net::new();
        net.input("x", [[[1.0, 2.0]]]).weight("w", [[[1.0, 10.0]]]);
        net.node("first, state = CausalConvWithState(x, w)");
        assert_eq!(net.node("y = CausalConvWithState(x, w, , state)").y().data(), [12.0, 21.0]);
    }
}
