//! The block that transformers are stacks of.

use super::{Dropout, Layer, LayerNorm, Linear, MaskOptions, Module, MultiheadAttention};
use crate::Tensor;

/// The options of [`TransformerEncoderLayer::with_options`].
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

    /// The `eps` of the two norms; 1e-5 by default.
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
}

/// PyTorch's `TransformerEncoderLayer`: self-attention and then a feed-forward network, each with a
/// residual connection and a norm. Its shapes are those of a [`MultiheadAttention`].
///
/// ```
/// # use railgrad::prelude::*;
/// let options = nn::TransformerOptions::new().dim_feedforward(64).activation(Tensor::gelu);
/// let block = nn::TransformerEncoderLayer::with_options(16, 4, options.norm_first(true));
/// let y = block.forward_with(&Tensor::randn([10, 2, 16]), nn::MaskOptions::new().causal(true));
/// assert_eq!(y.dims(), [10, 2, 16]);
/// ```
#[derive(Debug, Module)]
#[must_use]
pub struct TransformerEncoderLayer {
    /// The attention.
    pub self_attn: MultiheadAttention,
    /// Into the feed-forward network.
    pub linear1: Linear,
    /// Out of the feed-forward network.
    pub linear2: Linear,
    /// The attention's norm.
    pub norm1: LayerNorm,
    /// The feed-forward network's norm.
    pub norm2: LayerNorm,
    dropout: Dropout,
    #[module(skip)]
    options: TransformerOptions,
}

impl TransformerEncoderLayer {
    /// A layer with PyTorch's defaults.
    ///
    /// # Panics
    /// If the features do not divide into the heads.
    #[track_caller]
    pub fn new(features: usize, heads: usize) -> Self {
        Self::with_options(features, heads, TransformerOptions::new())
    }

    /// As [`new`](Self::new), with options.
    #[track_caller]
    pub fn with_options(features: usize, heads: usize, options: TransformerOptions) -> Self {
        let TransformerOptions { dim_feedforward, dropout, batch_first, bias, .. } = options;
        let attention = MultiheadAttention::new(features, heads).dropout(dropout);
        let attention = attention.batch_first(batch_first);
        let linears =
            [Linear::new(features, dim_feedforward), Linear::new(dim_feedforward, features)];
        let [linear1, linear2] = if bias { linears } else { linears.map(Linear::without_bias) };
        let norms = [(); 2].map(|()| LayerNorm::new(features).eps(options.layer_norm_eps));
        let [norm1, norm2] = if bias { norms } else { norms.map(LayerNorm::without_bias) };
        let self_attn = if bias { attention } else { attention.without_bias() };
        Self { self_attn, linear1, linear2, norm1, norm2, dropout: Dropout::new(dropout), options }
    }

    /// As [`forward`](Layer::forward), with masks.
    #[track_caller]
    pub fn forward_with(&self, x: &Tensor, masks: MaskOptions) -> Tensor {
        if self.options.norm_first {
            let x = self.attend(&self.norm1.forward(x), masks) + x;
            self.feed_forward(&self.norm2.forward(&x)) + x
        } else {
            let x = self.norm1.forward(&(self.attend(x, masks) + x));
            self.norm2.forward(&(self.feed_forward(&x) + x))
        }
    }

    #[track_caller]
    fn attend(&self, x: &Tensor, masks: MaskOptions) -> Tensor {
        self.dropout.forward(&self.self_attn.attend_with(x, x, x, masks))
    }

    #[track_caller]
    fn feed_forward(&self, x: &Tensor) -> Tensor {
        let hidden = self.dropout.forward(&(self.options.activation)(&self.linear1.forward(x)));
        self.dropout.forward(&self.linear2.forward(&hidden))
    }
}

impl Layer for TransformerEncoderLayer {
    #[track_caller]
    fn forward(&self, x: &Tensor) -> Tensor {
        self.forward_with(x, MaskOptions::new())
    }
}
