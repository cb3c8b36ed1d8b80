//! The kinds of matrix that `linear` and `embedding` take.

#[cfg(feature = "quant")]
use crate::quant::QuantizedMatrix;
use crate::{Shape, Tensor};
use std::ops::Deref;

/// A [`Tensor`] or a [quantised](crate::quant) matrix, or any pointer to one.
#[expect(private_bounds, reason = "it is sealed")]
#[diagnostic::on_unimplemented(
    message = "`{Self}` is neither a tensor nor a quantised matrix",
    note = "the tensor of an `nn::Param` or an `nn::Buffer` is its `get()`"
)]
pub trait Weight: Sealed {}

pub(crate) trait Sealed {
    fn any(&self) -> AnyWeight<'_>;
}

/// Any [`Weight`].
#[derive(Clone, Copy)]
pub(crate) enum AnyWeight<'a> {
    Tensor(&'a Tensor),
    #[cfg(feature = "quant")]
    Quantized(&'a QuantizedMatrix),
}

impl AnyWeight<'_> {
    pub fn shape(self) -> Shape {
        match self {
            Self::Tensor(tensor) => tensor.shape().clone(),
            #[cfg(feature = "quant")]
            Self::Quantized(matrix) => matrix.shape(),
        }
    }
}

#[cfg(feature = "tracing")]
impl crate::trace::spans::Shaped for AnyWeight<'_> {
    fn note(&self, shapes: &mut crate::trace::spans::Shapes) {
        shapes.push(self.shape().dims());
    }
}

impl Weight for Tensor {}

impl Sealed for Tensor {
    fn any(&self) -> AnyWeight<'_> {
        AnyWeight::Tensor(self)
    }
}

#[cfg(feature = "quant")]
impl Weight for QuantizedMatrix {}

#[cfg(feature = "quant")]
impl Sealed for QuantizedMatrix {
    fn any(&self) -> AnyWeight<'_> {
        AnyWeight::Quantized(self)
    }
}

// A generic argument gets no deref coercion, so this does its work.
impl<P: Deref<Target: Weight>> Weight for P {}

impl<P: Deref<Target: Weight>> Sealed for P {
    fn any(&self) -> AnyWeight<'_> {
        (**self).any()
    }
}
