//! The bilinear layer.

use super::init::by_fan;
use super::{HookPoint, Module, Param};
use crate::Tensor;

/// [`Tensor::bilinear`], with a learned weight and bias.
#[derive(Debug, Module)]
#[must_use]
#[non_exhaustive]
pub struct Bilinear {
    /// Of shape `[outputs, left, right]`.
    pub weight: Param,
    /// Of shape `[outputs]`.
    pub bias: Option<Param>,
    #[module(flatten)]
    hooks: HookPoint,
}

impl Bilinear {
    /// A layer whose weight and bias start uniform in `±1 / sqrt(left)`, as PyTorch's do.
    #[track_caller]
    pub fn new(left: usize, right: usize, outputs: usize) -> Self {
        Self {
            weight: by_fan([outputs, left, right], left),
            bias: Some(by_fan([outputs], left)),
            hooks: HookPoint::new(),
        }
    }

    /// The same layer without a bias.
    pub fn without_bias(self) -> Self {
        Self { bias: None, ..self }
    }

    /// The forms of the vectors in `x`, of `[..., left]`, and in `y`, of `[..., right]`.
    #[track_caller]
    pub fn forward(&self, x: &Tensor, y: &Tensor) -> Tensor {
        let bias = self.bias.as_ref().map(Param::get);
        self.hooks.apply(x, x.bilinear(y, &self.weight.get(), bias.as_ref()))
    }
}
