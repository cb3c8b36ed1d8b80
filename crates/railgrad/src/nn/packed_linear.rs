//! The fully connected layer for a weight that no longer changes.

use super::Epilogue;
use super::packed_weight::PackedWeight;
use crate::Tensor;
use crate::backend::dtype::is_half;
use crate::backend::{DType, Result, ensure, shape};
use crate::failure::Outcome;
use crate::ops::check_linear_dtype;
use std::fmt;

const NAME: &str = "PackedLinear";

/// [`linear`](Tensor::linear) with a weight that is packed once, as this CPU multiplies by it soonest.
///
/// It is an immutable value, whose clones share their memory, and no [`Module`](super::Module).
/// Gradients flow to the input and to a residual, and never to the weight or the bias. For a module
/// whose weights can still be trained and saved, see [`pack_weights`](super::Module::pack_weights).
///
/// ```
/// # use railgrad::Tensor;
/// use railgrad::nn::{Activation, Epilogue, PackedLinear};
///
/// let weight = Tensor::from([[1.0, 2.0], [-3.0, -4.0]]);
/// let layer = PackedLinear::new(&weight, Some(&Tensor::from([0.5, 0.5])));
/// let x = Tensor::from([1.0, 1.0]);
/// assert_eq!(layer.forward(&x).data(), [3.5, -6.5]);
/// let epilogue = Epilogue::new().residual(&x).activation(Activation::Relu);
/// assert_eq!(layer.forward_with(&x, epilogue).data(), [4.5, 0.0]);
/// ```
#[derive(Clone)]
pub struct PackedLinear {
    weight: PackedWeight,
    bias: Option<Tensor>,
    /// A bias of halves as `f32`, for inputs of that.
    widened_bias: Option<Tensor>,
}

impl PackedLinear {
    /// Packs a copy of a float `weight` of shape `[outputs, inputs]`. Halves stay halves. The `bias`
    /// broadcasts to `[outputs]`.
    ///
    /// # Panics
    /// If the shapes or dtypes do not fit, or if either is tracked while gradients are enabled.
    #[track_caller]
    pub fn new(weight: &Tensor, bias: Option<&Tensor>) -> Self {
        Self::try_new(weight, bias).or_panic()
    }

    /// As [`new`](Self::new), but what does not fit is an `Err`.
    #[track_caller]
    pub fn try_new(weight: &Tensor, bias: Option<&Tensor>) -> Result<Self> {
        Self::pack(weight, bias).in_op(NAME)
    }

    #[track_caller]
    fn pack(weight: &Tensor, bias: Option<&Tensor>) -> Result<Self> {
        let given = weight.shape();
        let dtype = weight.dtype();
        ensure!(weight.rank() == 2, Shape, "needs a weight [outputs, inputs], but got {given}");
        ensure!(dtype.is_float(), DType, "needs a weight of floats, but got {dtype}");
        ensure!(
            !(weight.is_recorded() || bias.is_some_and(Tensor::is_recorded)),
            Autograd,
            "a packed weight or bias gets no gradient; `detach` it, or freeze its module"
        );
        if let Some(bias) = bias {
            let fits = shape::broadcasts_to(bias.dims(), &weight.dims()[..1]);
            ensure!(
                fits,
                Shape,
                "a bias of shape {} does not fit a weight of shape {given}",
                bias.shape()
            );
            let takes =
                |input| [dtype, bias.dtype()].iter().all(|&x| check_linear_dtype(input, x).is_ok());
            let fits = takes(dtype) || takes(DType::F32);
            ensure!(fits, DType, "a bias of {} does not fit a weight of {dtype}", bias.dtype());
        }
        let bias = bias.map(Tensor::detach);
        let of_halves = bias.as_ref().filter(|bias| is_half(bias.dtype()));
        let widened_bias = of_halves.map(|bias| bias.to_dtype(DType::F32));
        Ok(Self { weight: PackedWeight::new(weight, false)?, bias, widened_bias })
    }

    /// The size of the input's last dim.
    pub fn inputs(&self) -> usize {
        self.weight.inputs()
    }

    /// The size of the result's last dim.
    pub fn outputs(&self) -> usize {
        self.weight.outputs()
    }

    /// The dtype of the weight.
    pub fn dtype(&self) -> DType {
        self.weight.dtype()
    }

    /// The weight, unpacked anew on each call, with the bits that it was given.
    #[track_caller]
    pub fn weight(&self) -> Tensor {
        self.weight.unpacked()
    }

    /// The bias.
    pub fn bias(&self) -> Option<&Tensor> {
        self.bias.as_ref()
    }

    /// `x @ weightᵀ + bias` over the last dim of `x`, which has the weight's dtype, or is `f32` where
    /// that is a half.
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
        let widened = self.widened_bias.as_ref().filter(|_| x.dtype() == DType::F32);
        self.weight.apply(x, None, widened.or(self.bias.as_ref()), epilogue).in_op(NAME)
    }
}

impl fmt::Debug for PackedLinear {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct(NAME)
            .field("inputs", &self.inputs())
            .field("outputs", &self.outputs())
            .field("dtype", &self.dtype())
            .field("bias", &self.bias.is_some())
            .finish()
    }
}
