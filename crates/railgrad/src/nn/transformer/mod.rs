//! The transformer of "Attention Is All You Need": its options, layers and stacks.

mod layers;
mod stacks;

pub use layers::{TransformerDecoderLayer, TransformerEncoderLayer};
pub use stacks::{Transformer, TransformerDecoder, TransformerEncoder, TransformerMasks};

use super::{LayerNorm, Linear, MultiheadAttention};
use crate::Tensor;

/// The options of a [`Transformer`] and of its layers.
#[derive(Clone, Copy, Debug)]
#[must_use]
#[non_exhaustive]
pub struct TransformerOptions {
    dim_feedforward: usize,
    dropout: f64,
    activation: fn(&Tensor) -> Tensor,
    layer_norm_eps: f64,
    batch_first: bool,
    norm_first: bool,
    bias: bool,
}

impl Default for TransformerOptions {
    fn default() -> Self {
        Self {
            dim_feedforward: 2048,
            dropout: 0.1,
            activation: Tensor::relu,
            layer_norm_eps: 1e-5,
            batch_first: false,
            norm_first: false,
            bias: true,
        }
    }
}

impl TransformerOptions {
    /// PyTorch's defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// The hidden width of the feed-forward network; 2048 by default.
    pub fn dim_feedforward(self, dim_feedforward: usize) -> Self {
        Self { dim_feedforward, ..self }
    }

    /// The probability of each dropout; 0.1 by default.
    pub fn dropout(self, dropout: f64) -> Self {
        Self { dropout, ..self }
    }

    /// The activation of the feed-forward network; [`Tensor::relu`] by default.
    pub fn activation(self, activation: fn(&Tensor) -> Tensor) -> Self {
        Self { activation, ..self }
    }

    /// The `eps` of the norms; 1e-5 by default.
    pub fn layer_norm_eps(self, layer_norm_eps: f64) -> Self {
        Self { layer_norm_eps, ..self }
    }

    /// Whether inputs and outputs are `[batch, length, features]`, as by default they are not.
    pub fn batch_first(self, batch_first: bool) -> Self {
        Self { batch_first, ..self }
    }

    /// Whether each norm comes before its branch. By default it comes after the residual sum.
    pub fn norm_first(self, norm_first: bool) -> Self {
        Self { norm_first, ..self }
    }

    /// Whether the projections and the norms have biases, as they do by default.
    pub fn bias(self, bias: bool) -> Self {
        Self { bias, ..self }
    }

    #[track_caller]
    fn attention(&self, features: usize, heads: usize) -> MultiheadAttention {
        let layer = MultiheadAttention::new(features, heads).dropout(self.dropout);
        if self.bias { layer } else { layer.without_bias() }.batch_first(self.batch_first)
    }

    #[track_caller]
    fn linear(&self, inputs: usize, outputs: usize) -> Linear {
        let layer = Linear::new(inputs, outputs);
        if self.bias { layer } else { layer.without_bias() }
    }

    #[track_caller]
    fn norm(&self, features: usize) -> LayerNorm {
        let layer = LayerNorm::new(features).eps(self.layer_norm_eps);
        if self.bias { layer } else { layer.without_bias() }
    }
}
