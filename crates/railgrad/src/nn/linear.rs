//! The fully connected layer.

use super::{Layer, Module, Param};
use crate::Tensor;

/// `x @ weightᵀ + bias` over the last dim of `x`.
#[derive(Clone, Debug, Module)]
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
        let bound = if inputs == 0 { 0.0 } else { (inputs as f64).sqrt().recip() };
        let (weight, bias) = (Tensor::rand([outputs, inputs]), Tensor::rand([outputs]));
        let centred = |unit: Tensor| Param::new((unit * 2.0 - 1.0) * bound);
        Self { weight: centred(weight), bias: Some(centred(bias)) }
    }

    /// The same layer without a bias.
    #[must_use]
    pub fn without_bias(self) -> Self {
        Self { bias: None, ..self }
    }
}

impl Layer for Linear {
    #[track_caller]
    fn forward(&self, x: &Tensor) -> Tensor {
        x.linear(&self.weight.get(), self.bias.as_ref().map(Param::get).as_ref())
    }
}
