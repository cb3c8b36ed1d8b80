//! The fully connected layer.

use super::init::by_fan;
use super::{Epilogue, Layer, Module, Param};
use crate::Tensor;
use crate::failure::Outcome;

/// `x @ weightᵀ + bias` over the last dim of `x`.
#[derive(Debug, Module)]
#[non_exhaustive]
pub struct Linear {
    /// Of shape `[outputs, inputs]`.
    pub weight: Param,
    /// Of shape `[outputs]`.
    pub bias: Option<Param>,
}

impl Linear {
    /// A layer whose weight and bias start uniform in `±1 / sqrt(inputs)`, as PyTorch's do.
    #[track_caller]
    pub fn new(inputs: usize, outputs: usize) -> Self {
        Self { weight: by_fan([outputs, inputs], inputs), bias: Some(by_fan([outputs], inputs)) }
    }

    /// A layer around parameters that exist already, such as a [`tied`](Param::tied) weight.
    pub fn from_params(weight: Param, bias: Option<Param>) -> Self {
        Self { weight, bias }
    }

    /// The same layer without a bias.
    #[must_use]
    pub fn without_bias(self) -> Self {
        Self { bias: None, ..self }
    }

    /// As [`forward`](Layer::forward), and then the `epilogue`.
    #[track_caller]
    pub fn forward_with(&self, x: &Tensor, epilogue: Epilogue) -> Tensor {
        epilogue.composed(self.forward(x)).or_panic_in("Linear")
    }
}

impl Layer for Linear {
    #[track_caller]
    fn forward(&self, x: &Tensor) -> Tensor {
        x.linear(&self.weight.get(), self.bias.as_ref().map(Param::get).as_ref())
    }
}
