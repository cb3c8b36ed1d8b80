//! The convolutional layers for a weight that no longer changes.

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

/// A row for each layer: its op, its axes, whether it is transposed, and the shapes that it takes.
macro_rules! packed_convolutions {
    ($($(#[$doc:meta])* $name:ident($op:literal, $axes:literal, $transposed:literal) = $weight:literal, $input:literal;)+) => {$(
        $(#[$doc])*
        #[derive(Clone)]
        pub struct $name(Packed);

        impl $name {
            #[doc = concat!("Packs a float `weight` of shape `", $weight, "`.")]
            /// The `bias` has its dtype, and the shape `[outputs]`.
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
                let name = stringify!($name);
                let filters = Filters::new(name, $axes, $transposed, weight, bias, options).in_op(name)?;
                Packed::new($op, filters.for_packing(), weight, bias).map(Self).in_op(name)
            }

            /// The channels of the input.
            pub fn inputs(&self) -> usize {
                self.0.filters.inputs()
            }

            /// The channels of the result.
            pub fn outputs(&self) -> usize {
                self.0.filters.outputs()
            }

            /// The dtype of the weight.
            pub fn dtype(&self) -> DType {
                self.0.packed.dtype()
            }

            /// The weight, with the values that it was given. It may be unpacked anew on each call.
            #[track_caller]
            pub fn weight(&self) -> Tensor {
                self.0.complete_weight().reshape(&*self.0.weight_dims())
            }

            /// The bias.
            pub fn bias(&self) -> Option<&Tensor> {
                self.0.bias.as_ref()
            }

            #[doc = concat!("The result for `", $input, "`, with or without the batch dim, in the weight's dtype.")]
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
                self.0.apply(x, epilogue).in_op(stringify!($name))
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_struct(stringify!($name))
                    .field("weight", &self.0.weight_dims())
                    .field("groups", &self.0.filters.groups)
                    .field("dtype", &self.dtype())
                    .field("bias", &self.0.bias.is_some())
                    .finish()
            }
        }
    )+};
}

packed_convolutions! {
    /// [`conv2d_with`](Tensor::conv2d_with) with a weight that is packed once, as this CPU convolves with
    /// it soonest. The bounds on the error are the same, except that filters of 1×5 and 1×7 are as in
    /// [`PackedConv1d`].
    ///
    /// Most filters are kept beside the weight, whose memory is shared with the tensor that was given;
    /// a later change of that tensor does not reach the layer. Which form suits Winograd's algorithm
    /// depends on the input, so each is made by the first call that needs it, and kept. Those of 3×3
    /// filters together take up to seven times the weight's memory. Halves are mostly kept as `f32`.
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
    PackedConv2d("conv2d", 2, false) =
        "[outputs, inputs / groups, rows, columns]", "[batch, inputs, rows, columns]";

    /// As [`PackedConv2d`], for [`conv1d_with`](Tensor::conv1d_with).
    ///
    /// Filters of 5 and 7 taps use Winograd's algorithm too, with a few times the typical error of a
    /// plain sum. No finite sample outside a result's window changes a bit of it.
    PackedConv1d("conv1d", 1, false) = "[outputs, inputs / groups, kernel]", "[batch, inputs, length]";

    /// As [`PackedConv2d`], for [`conv_transpose1d_with`](Tensor::conv_transpose1d_with). The first call
    /// packs the filters.
    PackedConvTranspose1d("conv_transpose1d", 1, true) =
        "[inputs, outputs / groups, kernel]", "[batch, inputs, length]";

    /// As [`PackedConv2d`], for [`conv_transpose2d_with`](Tensor::conv_transpose2d_with). The first call
    /// packs the filters, which take up to seven times the weight's memory.
    PackedConvTranspose2d("conv_transpose2d", 2, true) =
        "[inputs, outputs / groups, rows, columns]", "[batch, inputs, rows, columns]";
}

/// Any of the layers. Signals are packed as images of one row.
#[derive(Clone)]
struct Packed {
    /// What it records itself as.
    op: &'static str,
    filters: Filters,
    packed: PackedFilters,
    bias: Option<Tensor>,
}

impl Packed {
    fn new(
        op: &'static str,
        filters: Filters,
        weight: &Tensor,
        bias: Option<&Tensor>,
    ) -> Result<Self> {
        ensure!(
            !(weight.is_recorded() || bias.is_some_and(Tensor::is_recorded)),
            Autograd,
            "a packed weight or bias gets no gradient; `detach` it, or freeze its module"
        );
        let Filters { axes, windows, groups, transposed, .. } = filters;
        let weight = if axes == 1 { &weight.unsqueeze(2) } else { weight };
        let packed = PackedFilters::new(weight.array(), windows, groups, transposed)?;
        Ok(Self { op, filters, packed, bias: bias.map(Tensor::detach) })
    }

    fn weight_dims(&self) -> Vec<usize> {
        let dims = self.packed.dims();
        [&dims[..2], &dims[4 - self.filters.axes..]].concat()
    }

    /// The weight, with four dims.
    #[track_caller]
    fn complete_weight(&self) -> Tensor {
        Tensor::from_array(self.packed.unpack().or_panic_in(self.filters.name))
    }

    #[track_caller]
    fn apply(&self, x: &Tensor, epilogue: Epilogue) -> Result<Tensor> {
        let Filters { name, axes, transposed, .. } = self.filters;
        let input = self.filters.slide_over(x)?;
        let images = &input.images;
        let convolution = self.packed.convolution(input.slides);
        let residual = epilogue.residual.as_ref();
        let complete = |residual: &Tensor| {
            let dims = match transposed {
                true => convolution.input_dims(images.dims()[0], self.packed.dims()),
                false => convolution.output_dims(images.dims()[0], self.packed.dims()),
            };
            let expected = [&dims[axes + 2 - x.rank()..2], &dims[4 - axes..]].concat();
            check_residual(residual, &expected, x.dtype())?;
            input.form.complete(residual)
        };
        let completed = residual.map(complete).transpose()?;
        let bias = self.bias.as_ref().map(Tensor::array);
        if !(x.is_recorded() || residual.is_some_and(Tensor::is_recorded)) {
            let residual = completed.as_ref().map(Tensor::array);
            let fused = epilogue::Epilogue { bias, residual, activation: epilogue.activation };
            let result = self.packed.apply(input.slides, images.array(), fused)?;
            return input.restore(&Tensor::from_array(result));
        }
        let only_bias = epilogue::Epilogue { bias, ..Default::default() };
        let result = self.packed.apply(input.slides, images.array(), only_bias)?;
        let layer = self.clone();
        let result =
            Recording::begin(&[arg(images)], []).finish(self.op, result, move |grad, [], _| {
                let weight = layer.complete_weight();
                [Some(
                    input_gradient(name, convolution, transposed, &grad, &weight).or_panic_in(name),
                )]
            });
        epilogue.composed(input.restore(&result)?)
    }
}
