//! Convolutions.

use super::form::{Form, both_axes};
use crate::args::{Arg, Axes, arg};
use crate::autograd::Recording;
use crate::autograd::Save::InputFor;
use crate::backend::conv::Convolution;
use crate::backend::window::{Slide, Window};
use crate::backend::{DType, Result, ensure};
use crate::failure::Outcome;
use crate::{PerAxis, Tensor};

/// How a convolution slides its filters. Each size is one for both axes, or a pair.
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
    pub(crate) dilation: Axes<usize>,
    pub(crate) output_padding: Axes<usize>,
    pub(crate) groups: usize,
    pub(crate) same: bool,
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
            dilation: one,
            output_padding: none,
            groups: 1,
            same: false,
        }
    }

    /// The distance from one window to the next.
    pub fn stride(self, stride: impl PerAxis<usize>) -> Self {
        Self { stride: stride.axes(), ..self }
    }

    /// The zeros around the input, on each side. A transposed convolution crops its result by this.
    pub fn padding(self, padding: impl PerAxis<usize>) -> Self {
        Self { padding: padding.axes(), same: false, ..self }
    }

    /// Pads so that the result has the size of the input; an odd total puts one more at the end.
    /// It needs a stride of 1, and is not for transposed convolutions.
    pub fn padding_same(self) -> Self {
        Self { padding: Axes::All(0), same: true, ..self }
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
            [of_a, of_b, needs[2].then(|| grad.sum_dims([0, 2, 3], false))]
        }))
    }
}

/// A weight and options that fit each other.
#[derive(Clone, Copy)]
pub(crate) struct Filters {
    name: &'static str,
    /// 1 for signals and 2 for images.
    axes: usize,
    unknown: Unknown,
    dtype: DType,
    /// Those of the weight, with one row for signals.
    dims: [usize; 4],
    pub windows: [Window; 2],
    output_padding: [usize; 2],
    pub groups: usize,
    same: bool,
}

impl Filters {
    /// Those of `conv2d_with`, for the op `name`.
    pub fn of_conv2d(
        name: &'static str,
        weight: &Tensor,
        bias: Option<&Tensor>,
        options: ConvOptions,
    ) -> Result<Self> {
        Self::new(name, 2, Unknown::Output, weight, bias, options)
    }

    fn new(
        name: &'static str,
        axes: usize,
        unknown: Unknown,
        weight: &Tensor,
        bias: Option<&Tensor>,
        options: ConvOptions,
    ) -> Result<Self> {
        let ConvOptions { stride, padding, dilation, output_padding, groups, same } = options;
        let shape = weight.shape();
        let dtype = weight.dtype();
        let rank = axes + 2;
        ensure!(
            weight.rank() == rank,
            Shape,
            "needs a weight of {rank} dims, not of shape {shape}"
        );
        let sizes = weight.dims();
        let dims = [sizes[0], sizes[1], if axes == 2 { sizes[2] } else { 1 }, sizes[rank - 1]];
        ensure!(
            dims[0] > 0 && dims[0].is_multiple_of(groups),
            Shape,
            "the first dim of a weight of shape {shape} does not divide into {groups} groups"
        );
        let transposed = unknown == Unknown::Input;
        if let Some(bias) = bias {
            let outputs = if transposed { dims[1] * groups } else { dims[0] };
            let other = bias.dtype();
            ensure!(other == dtype, DType, "needs one dtype, but got {dtype} and {other}");
            ensure!(
                bias.dims() == [outputs],
                Shape,
                "a bias of shape {} does not fit {outputs} output channels",
                bias.shape()
            );
        }
        let stride = stride.pair(axes, 1)?;
        let dilation = dilation.pair(axes, 1)?;
        let padding = padding.pair(axes, 0)?;
        let output_padding = output_padding.pair(axes, 0)?;
        ensure!(
            transposed || output_padding == [0; 2],
            Value,
            "only a transposed convolution has output padding"
        );
        ensure!(!(transposed && same), Value, "a transposed convolution has no `same` padding");
        let windows = both_axes(|axis| {
            let window = Window {
                taps: dims[axis + 2],
                stride: stride[axis],
                padding: padding[axis],
                dilation: dilation[axis],
            };
            window.check(same).map(|()| window)
        })?;
        Ok(Self { name, axes, unknown, dtype, dims, windows, output_padding, groups, same })
    }

    /// Checks that `x` fits, and lays the windows over it.
    #[track_caller]
    pub fn slide_over(&self, x: &Tensor) -> Result<Sliding> {
        let Self { dtype, dims, groups, .. } = *self;
        let form = Form::of(self.name, x, self.axes)?;
        let images = form.complete(x)?;
        ensure!(dtype == x.dtype(), DType, "needs one dtype, but got {} and {dtype}", x.dtype());
        let transposed = self.unknown == Unknown::Input;
        let taken = if transposed { dims[0] } else { dims[1] * groups };
        let channels = images.dims()[1];
        ensure!(
            channels == taken,
            Shape,
            "a weight of shape {:?} in {groups} group(s) takes {taken} channels, but an input of shape {} has {channels}",
            [&dims[..2], &dims[4 - self.axes..]].concat(),
            x.shape()
        );
        let slides = both_axes(|axis| {
            let window = self.windows[axis];
            let size = images.dims()[axis + 2];
            match (transposed, self.same) {
                (true, _) => window.under(size, self.output_padding[axis]),
                (_, true) => window.centred(size),
                _ => window.over(size, false),
            }
        })?;
        Ok(Sliding { form, images, slides })
    }
}

/// An input that fits some [`Filters`].
pub(crate) struct Sliding {
    form: Form,
    /// With all four dims.
    pub images: Tensor,
    pub slides: [Slide; 2],
}

impl Sliding {
    /// A result of four dims in the form of the input.
    #[track_caller]
    pub fn restore(&self, result: &Tensor) -> Result<Tensor> {
        self.form.restore(result)
    }
}

/// The gradient of the input of the op `name`, from that of its output. Both have four dims.
#[track_caller]
pub(crate) fn input_gradient(
    name: &'static str,
    convolution: Convolution,
    grad: &Tensor,
    weight: &Tensor,
) -> Result<Tensor> {
    let plan = Plan { name, convolution, channels_last_weight: false };
    plan.compute(Unknown::Input, grad, weight, None)
}

#[track_caller]
fn convolve(
    (name, axes, unknown): (&'static str, usize, Unknown),
    x: &Tensor,
    weight: &Tensor,
    bias: Option<&Tensor>,
    options: ConvOptions,
) -> Result<Tensor> {
    let filters = Filters::new(name, axes, unknown, weight, bias, options)?;
    let input = filters.slide_over(x)?;
    let weight = input.form.complete(weight)?;
    let channels_last_weight = weight.strides()[1] == 1 && !weight.is_contiguous();
    let convolution = Convolution::new(input.slides, filters.groups, weight.array());
    let plan = Plan { name, convolution, channels_last_weight };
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
    /// Large 3×3 convolutions of `f32` and half types use Winograd's algorithm. With `C` channels in a
    /// group, a result's sum is then off by at most `16 (C + 11) 2⁻²⁴ Σ ‖w‖₁ max|x|`, where `Σ` is over
    /// the channels, `‖w‖₁` over the nine taps, and `max` over the result's own window. A weight with
    /// a mask, that is, with a tap that is zero in all channels of any filter, is applied directly, and
    /// so are its gradients: no finite value shows through the mask. A NaN or an infinity in the input
    /// spoils only the results whose window holds it.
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
}
