//! Convolutions.

use super::filters::Filters;
use crate::args::{Arg, Axes, arg};
use crate::autograd::Recording;
use crate::autograd::Save::InputFor;
use crate::autograd::autocast_gain;
use crate::backend::DType;
use crate::backend::Result;
use crate::backend::conv::Convolution;
use crate::backend::gemm::mixed::Gain;
use crate::backend::window::Slide;
use crate::failure::Outcome;
use crate::{PadMode, PerAxis, Tensor};

/// The fewest elements of a weight that repay slicing it, and padding its gradient.
const MIN_TRIMMED_WEIGHT: usize = 1 << 14;

/// How a convolution slides its filters. Each size is one for all axes, or one for each.
///
/// ```
/// # use railgrad::prelude::*;
/// let x = Tensor::ones([8, 3, 32, 32]);
/// let weight = Tensor::ones([16, 3, 3, 3]);
/// let options = nn::ConvOptions::new().stride(2).padding([1, 0]);
/// assert_eq!(x.conv2d_with(&weight, None, options).dims(), [8, 16, 16, 15]);
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
#[non_exhaustive]
pub struct ConvOptions {
    pub(crate) stride: Axes<usize>,
    pub(crate) padding: Axes<usize>,
    /// It is the same as before the input, unless this is given.
    pub(crate) padding_after: Option<Axes<usize>>,
    pub(crate) dilation: Axes<usize>,
    pub(crate) output_padding: Axes<usize>,
    pub(crate) groups: usize,
    pub(crate) same: bool,
    pub(crate) padding_mode: PadMode,
}

impl Default for ConvOptions {
    fn default() -> Self {
        Self::new()
    }
}

impl ConvOptions {
    /// A stride and a dilation of 1, no padding, and one group.
    pub fn new() -> Self {
        let none = Axes::All(0);
        let one = Axes::All(1);
        Self {
            stride: one,
            padding: none,
            padding_after: None,
            dilation: one,
            output_padding: none,
            groups: 1,
            same: false,
            padding_mode: PadMode::Constant,
        }
    }

    /// The distance from one window to the next.
    pub fn stride(self, stride: impl PerAxis<usize>) -> Self {
        Self { stride: stride.axes(), ..self }
    }

    /// The zeros around the input, on each side. A transposed convolution crops its result by this.
    pub fn padding(self, padding: impl PerAxis<usize>) -> Self {
        Self { padding: padding.axes(), padding_after: None, same: false, ..self }
    }

    /// As [`padding`](Self::padding), with one size `before` each axis and another `after` it. That
    /// saves the copy which [`pad`](Tensor::pad) would make.
    ///
    /// ```
    /// # use railgrad::prelude::*;
    /// let causal = nn::ConvOptions::new().padding_uneven(2, 0);
    /// let sums = Tensor::from([[1.0, 2.0, 4.0]]).conv1d_with(&Tensor::ones([1, 1, 3]), None, causal);
    /// assert_eq!(sums.data(), [1.0, 3.0, 7.0]);
    /// ```
    pub fn padding_uneven(self, before: impl PerAxis<usize>, after: impl PerAxis<usize>) -> Self {
        Self { padding_after: Some(after.axes()), ..self.padding(before) }
    }

    /// Pads so that the result has the size of the input; an odd total puts one more at the end.
    /// It needs a stride of 1, and is not for transposed convolutions.
    pub fn padding_same(self) -> Self {
        Self { same: true, ..self.padding(0) }
    }

    /// What the padding holds: zeros, as with [`PadMode::Constant`], or elements of the input. A
    /// transposed convolution takes only zeros.
    pub fn padding_mode(self, padding_mode: PadMode) -> Self {
        Self { padding_mode, ..self }
    }

    /// The distance in the input between neighbouring weights of a filter.
    pub fn dilation(self, dilation: impl PerAxis<usize>) -> Self {
        Self { dilation: dilation.axes(), ..self }
    }

    /// Divides the channels and the filters into so many independent convolutions. One group for
    /// each channel makes it depthwise.
    pub fn groups(self, groups: usize) -> Self {
        Self { groups, ..self }
    }

    /// For transposed convolutions: how much longer the result is at its end. It must be below the
    /// stride or the dilation.
    pub fn output_padding(self, output_padding: impl PerAxis<usize>) -> Self {
        Self { output_padding: output_padding.axes(), ..self }
    }
}

/// Which of a convolution's three tensors is computed from the other two. Each of those maps is
/// linear in both, and has the other two maps as its derivatives.
#[derive(Clone, Copy, PartialEq)]
enum Unknown {
    /// From the input and the weight.
    Output,
    /// From the output and the weight.
    Input,
    /// From the input and the output.
    Weight,
}

/// A checked convolution.
#[derive(Clone, Copy)]
struct Plan {
    name: &'static str,
    convolution: Convolution,
    /// An optimizer is quickest on a gradient that lies like its weight.
    channels_last_weight: bool,
    /// Whether all three maps round their factors, for [`autocast`](crate::autocast).
    is_mixed: bool,
}

impl Plan {
    #[track_caller]
    fn compute(
        self,
        unknown: Unknown,
        a: &Tensor,
        b: &Tensor,
        bias: Option<&Tensor>,
    ) -> Result<Tensor> {
        use Unknown::*;
        let x = a.array();
        let y = b.array();
        let addend = bias.map(Tensor::array);
        let result = match unknown {
            Output if self.is_mixed => self.convolution.forward_mixed(x, y, addend),
            Input if self.is_mixed => self.convolution.transposed_mixed(x, y, addend),
            Weight if self.is_mixed => {
                self.convolution.weight_gradient_mixed(x, y, self.channels_last_weight)
            }
            Output => self.convolution.forward(x, y, addend),
            Input => self.convolution.transposed(x, y, addend),
            Weight => self.convolution.weight_gradient(x, y, self.channels_last_weight),
        }?;
        let inputs = [arg(a), arg(b), bias.map_or(Arg::Number(0.into()), arg)];
        let recording = Recording::begin(&inputs, [InputFor(0, 1), InputFor(1, 0)]);
        Ok(recording.finish(self.name, result, move |grad, [a, b], needs| {
            let derivatives = match unknown {
                Output => [(Input, &grad, &b), (Weight, &a, &grad)],
                Input => [(Output, &grad, &b), (Weight, &grad, &a)],
                Weight => [(Input, &b, &grad), (Output, &a, &grad)],
            };
            let [of_a, of_b] = [0, 1].map(|input| {
                let (unknown, a, b) = derivatives[input];
                needs[input].then(|| self.compute(unknown, a, b, None).or_panic_in(self.name))
            });
            [of_a, of_b, needs[2].then(|| grad.sum_dims(&[0, 2, 3, 4][..grad.rank() - 1], false))]
        }))
    }
}

/// The gradient of the input of the op `name`, from that of its output. Both have four dims.
#[track_caller]
pub(crate) fn input_gradient(
    name: &'static str,
    convolution: Convolution,
    is_transposed: bool,
    grad: &Tensor,
    weight: &Tensor,
) -> Result<Tensor> {
    let plan = Plan { name, convolution, channels_last_weight: false, is_mixed: false };
    plan.compute(if is_transposed { Unknown::Output } else { Unknown::Input }, grad, weight, None)
}

/// Leaves out the taps of a complete `weight` that only ever meet padding, if those are most of it,
/// as they are for a 3×3 filter on a plane of one pixel.
#[track_caller]
fn without_idle_taps(slides: [Slide; 3], mut weight: Tensor) -> ([Slide; 3], Tensor) {
    if weight.numel() < MIN_TRIMMED_WEIGHT {
        return (slides, weight);
    }
    let trimmed = slides.map(Slide::trimmed);
    let kept: usize = trimmed.iter().map(|(_, taps)| taps.len()).product();
    if kept > weight.dims()[2..].iter().product::<usize>() / 2 {
        return (slides, weight);
    }
    for (dim, (_, taps)) in (2..weight.rank()).rev().zip(trimmed.iter().rev()) {
        weight = weight.narrow(dim, taps.start, taps.len());
    }
    (trimmed.map(|(slide, _)| slide), weight)
}

#[track_caller]
fn convolve(
    (name, axes, unknown): (&'static str, usize, Unknown),
    x: &Tensor,
    weight: &Tensor,
    bias: Option<&Tensor>,
    options: ConvOptions,
) -> Result<Tensor> {
    let filters = Filters::new(name, axes, unknown == Unknown::Input, weight, bias, options)?;
    let input = filters.slide_over(x)?;
    let weight = input.form.complete(weight)?;
    let channels_last_weight = weight.strides()[1] == 1 && !weight.is_contiguous();
    let (slides, weight) = without_idle_taps(input.slides, weight);
    let convolution = Convolution::new(slides, filters.groups, weight.array());
    let gain = autocast_gain();
    let is_mixed = gain > Gain::None
        && x.dtype() == DType::F32
        && convolution.suits_mixed(gain, input.images.dims()[0], weight.dims());
    let plan = Plan { name, convolution, channels_last_weight, is_mixed };
    input.restore(&plan.compute(unknown, &input.images, &weight, bias)?)
}

#[cfg_attr(feature = "tracing", crate::trace::ops)]
impl Tensor {
    /// As [`conv2d`](Self::conv2d), for signals of `[batch, channels, length]` and a `weight` of
    /// `[filters, channels, length]`.
    #[track_caller]
    pub fn conv1d(&self, weight: &Tensor) -> Tensor {
        self.conv1d_with(weight, None, ConvOptions::new())
    }

    /// As [`conv2d_with`](Self::conv2d_with), for signals. The options take one size, not a pair.
    /// No finite sample outside a result's window changes a bit of it, so a causal model stays causal.
    #[track_caller]
    pub fn conv1d_with(
        &self,
        weight: &Tensor,
        bias: Option<&Tensor>,
        options: ConvOptions,
    ) -> Tensor {
        convolve(("conv1d", 1, Unknown::Output), self, weight, bias, options).or_panic_in("conv1d")
    }

    /// Applies each filter of a `weight` of `[filters, channels, rows, columns]` to each window of
    /// images of `[batch, channels, rows, columns]`, or of one image without the batch dim. As in
    /// PyTorch, the filters are not flipped.
    ///
    /// Both have one dtype; half types are summed in `f32`, and integers wrap. The result mostly lies
    /// in memory with its channels innermost, which the next convolution or pooling reads best, and
    /// always does if the input does.
    ///
    /// Large convolutions of `f32` and half types use Winograd's algorithm if their filters are 3×3 or
    /// 1×3, or up to 6×6 at a stride of 2. With `C` channels in a group, times the square of the stride, a
    /// result's sum is then off by at most `16 (C + 11) 2⁻²⁴ Σ ‖w‖₁ max|x|`, where `Σ` is over the
    /// channels, `‖w‖₁` over the taps, and `max` over the result's own window.
    ///
    /// Images of even brightness may take larger tiles, of 4×4 results. Their bound is
    /// `187 (C + 34) 2⁻²⁴ Σ ‖w‖₁ max|x|` with `max` over the windows of the tile, their typical error is
    /// three times as large, and whole numbers do not stay exact. An image is even if no pixel's largest
    /// magnitude is over 256 times another's, so an outlier or a blank region keeps the first bound.
    ///
    /// A weight with a mask, that is, with a tap that is zero in all channels of any filter, is applied
    /// directly, and so are its gradients: no finite value shows through the mask. A NaN or an infinity
    /// in the input spoils only the results whose window holds it.
    ///
    /// ```
    /// # use railgrad::Tensor;
    /// let image = Tensor::from([[[1.0, 2.0, 4.0], [0.0, 5.0, 5.0]]]);
    /// let edges = Tensor::from([[[[-1.0, 1.0]]]]);
    /// assert_eq!(image.conv2d(&edges).data(), [1.0, 2.0, 5.0, 0.0]);
    /// ```
    #[track_caller]
    pub fn conv2d(&self, weight: &Tensor) -> Tensor {
        self.conv2d_with(weight, None, ConvOptions::new())
    }

    /// [`conv2d`](Self::conv2d) with a `bias` of `[filters]`, and options. With groups, the weight
    /// has the channels of one group.
    #[track_caller]
    pub fn conv2d_with(
        &self,
        weight: &Tensor,
        bias: Option<&Tensor>,
        options: ConvOptions,
    ) -> Tensor {
        convolve(("conv2d", 2, Unknown::Output), self, weight, bias, options).or_panic_in("conv2d")
    }

    /// The transpose of [`conv2d`](Self::conv2d): each pixel adds its share of a `weight` of
    /// `[channels, output channels, rows, columns]` to a window of the result.
    #[track_caller]
    pub fn conv_transpose2d(&self, weight: &Tensor) -> Tensor {
        self.conv_transpose2d_with(weight, None, ConvOptions::new())
    }

    /// [`conv_transpose2d`](Self::conv_transpose2d) with a `bias` of `[output channels]`, and options.
    /// With groups, the weight has the output channels of one group.
    #[track_caller]
    pub fn conv_transpose2d_with(
        &self,
        weight: &Tensor,
        bias: Option<&Tensor>,
        options: ConvOptions,
    ) -> Tensor {
        let name = "conv_transpose2d";
        convolve((name, 2, Unknown::Input), self, weight, bias, options).or_panic_in(name)
    }

    /// As [`conv2d`](Self::conv2d), for volumes of `[batch, channels, layers, rows, columns]` and a
    /// `weight` of `[filters, channels, layers, rows, columns]`. Winograd's algorithm applies to filters
    /// that are 3×3 in each layer, and its bound counts each layer of each channel in `C`.
    ///
    /// ```
    /// # use railgrad::Tensor;
    /// let video = Tensor::ones([2, 3, 8, 16, 16]);
    /// assert_eq!(video.conv3d(&Tensor::ones([4, 3, 3, 5, 5])).dims(), [2, 4, 6, 12, 12]);
    /// ```
    #[track_caller]
    pub fn conv3d(&self, weight: &Tensor) -> Tensor {
        self.conv3d_with(weight, None, ConvOptions::new())
    }

    /// As [`conv2d_with`](Self::conv2d_with), for volumes.
    #[track_caller]
    pub fn conv3d_with(
        &self,
        weight: &Tensor,
        bias: Option<&Tensor>,
        options: ConvOptions,
    ) -> Tensor {
        convolve(("conv3d", 3, Unknown::Output), self, weight, bias, options).or_panic_in("conv3d")
    }

    /// The transpose of [`conv1d`](Self::conv1d), with a `weight` of
    /// `[channels, output channels, length]`.
    #[track_caller]
    pub fn conv_transpose1d(&self, weight: &Tensor) -> Tensor {
        self.conv_transpose1d_with(weight, None, ConvOptions::new())
    }

    /// As [`conv_transpose2d_with`](Self::conv_transpose2d_with), for signals.
    #[track_caller]
    pub fn conv_transpose1d_with(
        &self,
        weight: &Tensor,
        bias: Option<&Tensor>,
        options: ConvOptions,
    ) -> Tensor {
        let name = "conv_transpose1d";
        convolve((name, 1, Unknown::Input), self, weight, bias, options).or_panic_in(name)
    }

    /// The transpose of [`conv3d`](Self::conv3d), with a `weight` of
    /// `[channels, output channels, layers, rows, columns]`.
    #[track_caller]
    pub fn conv_transpose3d(&self, weight: &Tensor) -> Tensor {
        self.conv_transpose3d_with(weight, None, ConvOptions::new())
    }

    /// As [`conv_transpose2d_with`](Self::conv_transpose2d_with), for volumes.
    #[track_caller]
    pub fn conv_transpose3d_with(
        &self,
        weight: &Tensor,
        bias: Option<&Tensor>,
        options: ConvOptions,
    ) -> Tensor {
        let name = "conv_transpose3d";
        convolve((name, 3, Unknown::Input), self, weight, bias, options).or_panic_in(name)
    }
}
