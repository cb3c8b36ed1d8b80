//! The convolutional layer for a weight that no longer changes.

use super::ConvOptions;
use super::epilogue::{Epilogue, check_residual};
use crate::Tensor;
use crate::args::arg;
use crate::autograd::Recording;
use crate::backend::conv::PackedFilters;
use crate::backend::{DType, Result, ensure, epilogue};
use crate::failure::Outcome;
use crate::ops::image::conv::input_gradient;
use crate::ops::image::filters::Filters;
use std::fmt;

const NAME: &str = "PackedConv2d";

/// [`conv2d_with`](Tensor::conv2d_with) with a weight that is packed once, as this CPU convolves with
/// it soonest. One that suits Winograd's algorithm is also kept transformed, and then takes nearly
/// three times its memory. Halves are mostly kept as `f32`.
///
/// It is an immutable value, whose clones share their memory, and no [`Module`](super::Module).
/// Gradients flow to the input and to a residual, and never to the weight or the bias.
///
/// ```
/// # use railgrad::Tensor;
/// use railgrad::nn::{Activation, ConvOptions, Epilogue, PackedConv2d};
///
/// let edges = Tensor::from([[[[-1.0, 1.0]]]]);
/// let layer = PackedConv2d::new(&edges, None, ConvOptions::new().padding_same());
/// let image = Tensor::from([[[1.0, 2.0, 4.0]]]);
/// assert_eq!(layer.forward(&image).data(), [1.0, 2.0, -4.0]);
/// let epilogue = Epilogue::new().residual(&image).activation(Activation::Relu);
/// assert_eq!(layer.forward_with(&image, epilogue).data(), [2.0, 4.0, 0.0]);
/// ```
#[derive(Clone)]
pub struct PackedConv2d {
    filters: Filters,
    packed: PackedFilters,
    bias: Option<Tensor>,
}

impl PackedConv2d {
    /// Packs a copy of a float `weight` of shape `[outputs, inputs / groups, rows, columns]`. The
    /// `bias` has its dtype, and the shape `[outputs]`.
    ///
    /// # Panics
    /// If the shapes, dtypes or options do not fit, or if either is tracked while gradients are enabled.
    #[track_caller]
    pub fn new(weight: &Tensor, bias: Option<&Tensor>, options: ConvOptions) -> Self {
        Self::try_new(weight, bias, options).or_panic()
    }

    /// As [`new`](Self::new), but what does not fit is an `Err`.
    #[track_caller]
    pub fn try_new(weight: &Tensor, bias: Option<&Tensor>, options: ConvOptions) -> Result<Self> {
        Self::pack(weight, bias, options).in_op(NAME)
    }

    fn pack(weight: &Tensor, bias: Option<&Tensor>, options: ConvOptions) -> Result<Self> {
        let filters = Filters::new(NAME, 2, false, weight, bias, options)?;
        ensure!(
            !(weight.is_recorded() || bias.is_some_and(Tensor::is_recorded)),
            Autograd,
            "a packed weight or bias gets no gradient; `detach` it, or freeze its module"
        );
        let packed = PackedFilters::new(weight.array(), filters.windows, filters.groups)?;
        Ok(Self { filters, packed, bias: bias.map(Tensor::detach) })
    }

    /// The channels of the input.
    pub fn inputs(&self) -> usize {
        self.packed.dims()[1] * self.filters.groups
    }

    /// The channels of the result.
    pub fn outputs(&self) -> usize {
        self.packed.dims()[0]
    }

    /// The dtype of the weight.
    pub fn dtype(&self) -> DType {
        self.packed.dtype()
    }

    /// The weight, unpacked anew on each call, with the values that it was given.
    #[track_caller]
    pub fn weight(&self) -> Tensor {
        unpacked(&self.packed)
    }

    /// The bias.
    pub fn bias(&self) -> Option<&Tensor> {
        self.bias.as_ref()
    }

    /// The convolution of `[batch, inputs, rows, columns]`, with or without the batch dim, in the
    /// weight's dtype.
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
        self.apply(x, epilogue).in_op(NAME)
    }

    #[track_caller]
    fn apply(&self, x: &Tensor, epilogue: Epilogue) -> Result<Tensor> {
        let input = self.filters.slide_over(x)?;
        let images = &input.images;
        let convolution = self.packed.convolution(input.slides);
        let dims = convolution.output_dims(images.dims()[0], self.packed.dims());
        let residual = epilogue.residual.as_ref();
        if let Some(residual) = residual {
            check_residual(residual, &dims[4 - x.rank()..], x.dtype())?;
        }
        let bias = self.bias.as_ref().map(Tensor::array);
        if !(x.is_recorded() || residual.is_some_and(Tensor::is_recorded)) {
            let residual = residual.map(|residual| residual.try_reshape(&*dims)).transpose()?;
            let residual = residual.as_ref().map(Tensor::array);
            let fused = epilogue::Epilogue { bias, residual, activation: epilogue.activation };
            let result = self.packed.forward(input.slides, images.array(), fused)?;
            return input.restore(&Tensor::from_array(result));
        }
        let only_bias = epilogue::Epilogue { bias, ..Default::default() };
        let result = self.packed.forward(input.slides, images.array(), only_bias)?;
        let packed = self.packed.clone();
        let result =
            Recording::begin(&[arg(images)], []).finish("conv2d", result, move |grad, [], _| {
                [Some(
                    input_gradient(NAME, convolution, &grad, &unpacked(&packed)).or_panic_in(NAME),
                )]
            });
        epilogue.composed(input.restore(&result)?)
    }
}

#[track_caller]
fn unpacked(packed: &PackedFilters) -> Tensor {
    Tensor::from_array(packed.unpack().or_panic_in(NAME))
}

impl fmt::Debug for PackedConv2d {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct(NAME)
            .field("weight", self.packed.dims())
            .field("groups", &self.filters.groups)
            .field("dtype", &self.dtype())
            .field("bias", &self.bias.is_some())
            .finish()
    }
}
