//! The rectifier whose slopes are learned.

use super::{HookPoint, Layer, Module, Param};
use crate::Tensor;

/// [`Tensor::prelu`], with learned slopes.
#[derive(Debug, Module)]
#[doc(alias = "PReLU")]
#[non_exhaustive]
pub struct PRelu {
    /// The slopes below 0, of shape `[slopes]`.
    pub weight: Param,
    #[module(flatten)]
    hooks: HookPoint,
}

impl PRelu {
    /// A layer with so many `slopes`: 1, or one for each channel. They start at 0.25.
    #[track_caller]
    pub fn new(slopes: usize) -> Self {
        Self::with_slope(slopes, 0.25)
    }

    /// As [`new`](Self::new), with slopes that start at `slope`.
    #[track_caller]
    pub fn with_slope(slopes: usize, slope: f64) -> Self {
        Self { weight: Param::new(Tensor::full([slopes], slope)), hooks: HookPoint::new() }
    }
}

impl Layer for PRelu {
    #[track_caller]
    fn forward(&self, x: &Tensor) -> Tensor {
        self.hooks.apply(x, x.prelu(&self.weight.get()))
    }
}
