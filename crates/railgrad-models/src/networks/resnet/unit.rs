//! A convolution and its batch norm, as they are learned.

use super::backbone::Convolve;
use super::family::Names;
use crate::pretrained::weights::Weights;
use railgrad::Result;
use railgrad::nn::{ConvOptions, Param};
use railgrad::prelude::*;

/// What both families add to a batch norm's variance.
pub(super) const EPS: f64 = 1e-5;

#[derive(Debug)]
pub(super) struct Unit {
    pub names: Names,
    pub conv: nn::Conv2d,
    pub options: ConvOptions,
    pub norm: nn::BatchNorm,
}

/// The sizes of a convolution, which is padded by half of its `size`.
#[derive(Clone, Copy)]
pub(super) struct Filter {
    pub inputs: usize,
    pub outputs: usize,
    pub size: usize,
    pub stride: usize,
    pub groups: usize,
}

impl Filter {
    pub fn new(inputs: usize, outputs: usize, size: usize, stride: usize) -> Self {
        Self { inputs, outputs, size, stride, groups: 1 }
    }
}

impl Unit {
    pub fn load(weights: &mut Weights, names: Names, filter: Filter) -> Result<Self> {
        let Filter { inputs, outputs, size, stride, groups } = filter;
        let dims = [outputs, inputs / groups, size, size];
        let weight = weights.widened(&format!("{}.weight", names.conv), &dims)?;
        let options = ConvOptions::new().stride(stride).padding(size / 2).groups(groups);
        let mut conv = nn::Conv2d::with_options(groups, groups, 1, options).without_bias();
        // Convolutions read the filters side by side, and so are quickest if they lie that way.
        conv.weight = Param::new(weight.movedim(0, 3).contiguous().movedim(3, 0));
        let norm = weights.batch_norm(&names.norm, outputs)?.eps(EPS);
        Ok(Self { names, conv, options, norm })
    }

    pub fn parameters(&self) -> impl Iterator<Item = &Param> {
        [&self.conv.weight].into_iter().chain(&self.norm.weight).chain(&self.norm.bias)
    }

    /// The same unit in evaluation mode, whatever this one's is.
    pub fn evaluating(&self) -> Self {
        let mut norm = self.norm.deep_copy();
        norm.eval();
        Self { norm, ..self.share() }
    }

    pub fn share(&self) -> Self {
        Self {
            names: self.names.clone(),
            conv: self.conv.share(),
            options: self.options,
            norm: self.norm.share(),
        }
    }
}

impl Convolve for Unit {
    #[track_caller]
    fn normed(&self, x: &Tensor) -> Tensor {
        self.norm.forward(&self.conv.forward(x))
    }

    #[track_caller]
    fn activated(&self, x: &Tensor, residual: Option<Tensor>) -> Tensor {
        residual.into_iter().fold(self.normed(x), |sum, residual| sum + residual).relu()
    }
}
