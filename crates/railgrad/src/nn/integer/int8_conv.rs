//! The convolutional layer that multiplies bytes by bytes: a product with patches of NHWC codes.

use super::Finish;
use super::int8_linear::{Int8Linear, Int8Weight};
use crate::Tensor;
use crate::autograd::watched;
use crate::backend::quant::int8::{Lhs, Patches};
use crate::backend::{Array, Input, Layout, Result, Sizes, copy, ensure};
use crate::failure::Outcome;
use crate::nn::{ConvOptions, Epilogue};
use crate::ops::image::filters::{Filters, Sliding};
use crate::quant::Affine;
use std::fmt;

const NAME: &str = "Int8Conv";

/// A convolution of signals, images or volumes with a weight of `i8` or `u8`, in one group. It
/// quantises its input and passes gradients as [`Int8Linear`] does. The result is channels-last.
///
/// ```
/// # use railgrad::{DType, Tensor};
/// use railgrad::nn::{ConvOptions, Int8Conv};
/// use railgrad::quant::Affine;
///
/// let edges = Tensor::from([[[-2, 2]]]).to_dtype(DType::I8);
/// let halves = Affine::per_tensor(0.5, 0, DType::I8);
/// let layer = Int8Conv::new(&edges, &halves, ConvOptions::new()).with_input(&halves);
/// assert_eq!(layer.forward(&Tensor::from([[1.0, 2.1, 4.4]])).data(), [1.0, 2.5]);
/// ```
#[derive(Clone)]
#[doc(alias = "ConvInteger")]
pub struct Int8Conv {
    /// It multiplies the patches.
    linear: Int8Linear,
    filters: Filters,
    options: ConvOptions,
}

impl Int8Conv {
    /// Packs `codes` of `i8` or `u8` and of shape `[outputs, inputs, ..]`, with one to three dims for
    /// the taps. The `affine` has one scale and zero point, or one for each output.
    ///
    /// # Panics
    /// If the shapes, dtypes or options do not fit, or if the scales are tracked while gradients are
    /// enabled.
    #[track_caller]
    pub fn new(codes: &Tensor, affine: &Affine, options: ConvOptions) -> Self {
        Self::try_new(codes, affine, options).or_panic()
    }

    /// As [`new`](Self::new), but what does not fit is an `Err`.
    #[track_caller]
    pub fn try_new(codes: &Tensor, affine: &Affine, options: ConvOptions) -> Result<Self> {
        let filters = filters(codes, options).in_op(NAME)?;
        let linear = Int8Linear::of(Int8Weight::new(codes, affine).in_op(NAME)?);
        Ok(Self { linear, filters, options })
    }

    /// Rounds a float `weight` as [`Int8Linear::quantize`] does.
    #[track_caller]
    pub fn quantize(weight: &Tensor, options: ConvOptions) -> Self {
        Self::try_quantize(weight, options).or_panic()
    }

    /// As [`quantize`](Self::quantize), but what does not fit is an `Err`.
    #[track_caller]
    pub fn try_quantize(weight: &Tensor, options: ConvOptions) -> Result<Self> {
        let filters = filters(weight, options).in_op(NAME)?;
        let linear = Int8Linear::of(Int8Weight::round(weight).in_op(NAME)?);
        Ok(Self { linear, filters, options })
    }

    /// With a float bias of shape `[outputs]`.
    #[must_use]
    pub fn with_bias(self, bias: &Tensor) -> Self {
        Self { linear: self.linear.with_bias(bias), ..self }
    }

    /// Static quantisation: the input becomes bytes by the one scale and zero point of `affine`.
    #[must_use]
    pub fn with_input(self, affine: &Affine) -> Self {
        Self { linear: self.linear.with_input(affine), ..self }
    }

    /// The channels of the input.
    pub fn inputs(&self) -> usize {
        self.linear.weight.codes.dims()[1]
    }

    /// The channels of the result.
    pub fn outputs(&self) -> usize {
        self.linear.outputs()
    }

    /// The weight as `f32`, dequantised anew on each call.
    #[track_caller]
    pub fn weight(&self) -> Tensor {
        self.linear.weight()
    }

    /// The convolution of floats of shape `[batch, inputs, ..]`, with or without the batch dim, in
    /// their dtype.
    #[track_caller]
    pub fn forward(&self, x: &Tensor) -> Tensor {
        self.forward_with(x, Epilogue::new())
    }

    /// As [`forward`](Self::forward), and then the `epilogue`.
    #[track_caller]
    pub fn forward_with(&self, x: &Tensor, epilogue: Epilogue) -> Tensor {
        self.try_forward_with(x, epilogue).or_panic()
    }

    /// As [`forward_with`](Self::forward_with), but shapes or dtypes that do not fit are an `Err`.
    #[track_caller]
    pub fn try_forward_with(&self, x: &Tensor, epilogue: Epilogue) -> Result<Tensor> {
        Ok(self.apply(x, epilogue).in_op(NAME)?.to_dtype(x.dtype()))
    }

    #[track_caller]
    fn apply(&self, x: &Tensor, epilogue: Epilogue) -> Result<Tensor> {
        let input = self.filters.taking(x.dtype()).slide_over(x)?;
        let channel_dim = x.rank() - self.axes() - 1;
        let batch = x.dims()[..channel_dim].iter().copied();
        let windows = input.slides[3 - self.axes()..].iter().map(|slide| slide.windows());
        let dims: Sizes = batch.chain([self.outputs()]).chain(windows).collect();
        let bias = self.linear.bias.as_ref();
        let mut finish = Finish::new(bias, epilogue, &dims, x.dtype(), self.outputs())?;
        if let Some(residual) = &mut finish.epilogue.residual {
            *residual = residual.movedim(channel_dim, -1);
        }
        let (affine, bytes) = self.linear.affine_for(x)?;
        let result = if x.is_recorded() || affine.scale().is_recorded() || finish.is_recorded() {
            let convolve = [Tensor::conv1d_with, Tensor::conv2d_with, Tensor::conv3d_with];
            let x = affine.rounded(x)?;
            let product = convolve[self.axes() - 1](&x, &self.weight(), None, self.options);
            finish.composed(product.movedim(channel_dim, -1))?
        } else {
            let images = affine.codes_of(&input.images)?;
            let zero_point = affine.zero_point();
            let padded = self.padded(&Sliding { images, ..input }, zero_point, channel_dim)?;
            let output =
                self.linear.weight.scaled(padded.rows(zero_point), bytes.scale, &finish)?;
            watched(NAME, [x], output)
        };
        Ok(result.movedim(-1, channel_dim))
    }

    /// The convolution of `codes` of `i8` or `u8` with the weight's, each less its zero point, as `i32`.
    /// It is exact, and wraps. No scale and no bias take part.
    ///
    /// The one `zero_point` has the dtype of the codes. It is what the padding holds.
    #[track_caller]
    pub fn sums(&self, codes: &Tensor, zero_point: Option<&Tensor>) -> Tensor {
        self.try_sums(codes, zero_point).or_panic()
    }

    /// As [`sums`](Self::sums), but shapes or dtypes that do not fit are an `Err`.
    #[track_caller]
    pub fn try_sums(&self, codes: &Tensor, zero_point: Option<&Tensor>) -> Result<Tensor> {
        let zero = Tensor::zeros_with([], codes.dtype());
        self.exact(codes, zero_point.unwrap_or(&zero)).in_op(NAME)
    }

    #[track_caller]
    fn exact(&self, codes: &Tensor, zero_point: &Tensor) -> Result<Tensor> {
        let dtype = codes.dtype();
        let are_bytes = dtype.is_integer() && dtype.size() == 1;
        ensure!(are_bytes, DType, "codes must be u8 or i8, not {dtype}");
        let given = zero_point.dtype();
        ensure!(given == dtype, DType, "codes of {dtype} do not fit a zero point of {given}");
        let count = zero_point.numel();
        ensure!(count == 1, Shape, "the input takes one zero point, not {count}");
        let input = self.filters.taking(dtype).slide_over(codes)?;
        let channel_dim = codes.rank() - self.axes() - 1;
        let padded = self.padded(&input, zero_point, channel_dim)?;
        Ok(self.linear.weight.sums(padded.rows(zero_point))?.movedim(-1, channel_dim))
    }

    fn axes(&self) -> usize {
        self.linear.weight.codes.rank() - 2
    }

    /// The codes of the `input` with the `zero_point` around them. There is no batch if the
    /// `channel_dim` is 0.
    #[track_caller]
    fn padded(&self, input: &Sliding, zero_point: &Tensor, channel_dim: usize) -> Result<Padded> {
        let given = input.restore(&input.images)?.movedim(channel_dim, -1);
        let spatial = || (channel_dim..).zip(3 - self.axes()..3);
        let mut dims: Sizes = given.dims().into();
        for (dim, axis) in spatial() {
            dims[dim] += input.slides[axis].margins().iter().sum::<usize>();
        }
        let whole = Layout::contiguous(&dims)?;
        let codes = if dims[..] == *given.dims() {
            given.into_array()
        } else {
            let zeros = copy::full(&dims, zero_point.item::<i64>().into(), given.dtype())?;
            let inside = spatial().fold(whole.clone(), |layout, (dim, axis)| {
                layout.narrow(dim, input.slides[axis].margins()[0], given.dims()[dim])
            });
            copy::assign(zeros, &inside, Input::Borrowed(given.array()))?
        };
        let mut view = whole;
        for (dim, axis) in spatial() {
            let window = self.filters.windows[axis];
            view = view.unfold(dim, (window.taps - 1) * window.dilation + 1, window.stride)?;
            view = view.stepped(view.rank() - 1, window.dilation);
        }
        let channels = dims.len() - 1;
        let order: Sizes =
            (0..view.rank()).filter(|&dim| dim != channels).chain([channels]).collect();
        Ok(Padded { codes, patches: Patches::new(view.permute(&order), channels)? })
    }
}

/// Channels-last codes, and where the windows lie on them: `[batch, windows.., taps.., channels]`.
struct Padded {
    codes: Array,
    patches: Patches,
}

impl Padded {
    fn rows<'a>(&'a self, zero_point: &'a Tensor) -> Lhs<'a> {
        Lhs::Patches { codes: &self.codes, patches: &self.patches, zero_points: zero_point.array() }
    }
}

fn filters(weight: &Tensor, options: ConvOptions) -> Result<Filters> {
    let groups = options.groups;
    ensure!(groups == 1, Unsupported, "it takes one group, not {groups}");
    Filters::new(NAME, weight.rank().clamp(3, 5) - 2, false, weight, None, options)
}

impl fmt::Debug for Int8Conv {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple(NAME).field(&self.linear).field(&self.options).finish()
    }
}
