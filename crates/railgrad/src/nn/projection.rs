//! The weight by which an attention layer projects its inputs, in the form in which it multiplies.

use super::Param;
use crate::Tensor;
#[cfg(feature = "quant")]
use crate::quant::QuantizedMatrix;
use std::ops::Range;

/// `[outputs, inputs]`
pub(super) enum Projection {
    Tensor(Tensor),
    #[cfg(feature = "quant")]
    Quantized(QuantizedMatrix),
}

impl Projection {
    #[track_caller]
    pub fn of(weight: &Param) -> Self {
        match weight.form() {
            #[cfg(feature = "quant")]
            (super::value::Value::Quantized(weight), _) if !weight.is_transposed => {
                Self::Quantized(weight.matrix)
            }
            (weight, edge) => Self::Tensor(weight.into_tracked(edge)),
        }
    }

    #[track_caller]
    pub fn apply(&self, x: &Tensor, bias: Option<&Tensor>) -> Tensor {
        match self {
            Self::Tensor(weight) => x.linear(weight, bias),
            #[cfg(feature = "quant")]
            Self::Quantized(weight) => x.linear(weight, bias),
        }
    }

    /// Those `outputs` of [`apply`](Self::apply). A quantised matrix has no views, and computes all.
    #[track_caller]
    pub fn apply_rows(&self, x: &Tensor, bias: Option<&Tensor>, outputs: Range<usize>) -> Tensor {
        let part = |all: &Tensor, dim: i64| all.narrow(dim, outputs.start, outputs.len());
        match self {
            Self::Tensor(weight) => {
                x.linear(&part(weight, 0), bias.map(|bias| part(bias, 0)).as_ref())
            }
            #[cfg(feature = "quant")]
            Self::Quantized(weight) => part(&x.linear(weight, bias), -1),
        }
    }
}
