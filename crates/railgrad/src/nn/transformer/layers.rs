//! The blocks that transformers are stacks of.

use super::TransformerOptions;
use crate::Tensor;
use crate::nn::{
    Dropout, HookPoint, Layer, LayerNorm, Linear, MaskOptions, Module, MultiheadAttention,
};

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
    #[module(flatten)]
    wiring: Wiring,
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
        Self {
            self_attn: options.attention(features, heads),
            linear1: options.linear(features, options.dim_feedforward),
            linear2: options.linear(options.dim_feedforward, features),
            norm1: options.norm(features),
            norm2: options.norm(features),
            wiring: Wiring::new(options),
        }
    }

    /// As [`forward`](Layer::forward), with masks.
    #[track_caller]
    pub fn forward_with(&self, x: &Tensor, masks: MaskOptions) -> Tensor {
        let wiring = &self.wiring;
        let mixed = wiring.attend(x, None, &self.self_attn, &self.norm1, masks);
        let output = wiring.feed_forward(&mixed, [&self.linear1, &self.linear2], &self.norm2);
        wiring.hooks.apply(x, output)
    }
}

impl Layer for TransformerEncoderLayer {
    #[track_caller]
    fn forward(&self, x: &Tensor) -> Tensor {
        self.forward_with(x, MaskOptions::new())
    }
}

/// PyTorch's `TransformerDecoderLayer`: self-attention, attention to an encoder's output, and a
/// feed-forward network, each with a residual connection and a norm.
///
/// ```
/// # use railgrad::prelude::*;
/// let block = nn::TransformerDecoderLayer::new(16, 4);
/// let memory = Tensor::randn([10, 2, 16]);
/// let causal = nn::MaskOptions::new().causal(true);
/// let y = block.forward_with(&Tensor::randn([7, 2, 16]), &memory, causal, nn::MaskOptions::new());
/// assert_eq!(y.dims(), [7, 2, 16]);
/// ```
#[derive(Debug, Module)]
#[must_use]
pub struct TransformerDecoderLayer {
    /// The attention within the target.
    pub self_attn: MultiheadAttention,
    /// The attention to the memory.
    pub multihead_attn: MultiheadAttention,
    /// Into the feed-forward network.
    pub linear1: Linear,
    /// Out of the feed-forward network.
    pub linear2: Linear,
    /// The self-attention's norm.
    pub norm1: LayerNorm,
    /// The norm of the attention to the memory.
    pub norm2: LayerNorm,
    /// The feed-forward network's norm.
    pub norm3: LayerNorm,
    #[module(flatten)]
    wiring: Wiring,
}

impl TransformerDecoderLayer {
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
        Self {
            self_attn: options.attention(features, heads),
            multihead_attn: options.attention(features, heads),
            linear1: options.linear(features, options.dim_feedforward),
            linear2: options.linear(options.dim_feedforward, features),
            norm1: options.norm(features),
            norm2: options.norm(features),
            norm3: options.norm(features),
            wiring: Wiring::new(options),
        }
    }

    /// The layer without masks: as in PyTorch, each position of `target` sees the later ones too.
    #[track_caller]
    pub fn forward(&self, target: &Tensor, memory: &Tensor) -> Tensor {
        self.forward_with(target, memory, MaskOptions::new(), MaskOptions::new())
    }

    /// As [`forward`](Self::forward), with the masks of the two attentions.
    #[track_caller]
    pub fn forward_with(
        &self,
        target: &Tensor,
        memory: &Tensor,
        target_masks: MaskOptions,
        memory_masks: MaskOptions,
    ) -> Tensor {
        let wiring = &self.wiring;
        let x = wiring.attend(target, None, &self.self_attn, &self.norm1, target_masks);
        let x = wiring.attend(&x, Some(memory), &self.multihead_attn, &self.norm2, memory_masks);
        let output = wiring.feed_forward(&x, [&self.linear1, &self.linear2], &self.norm3);
        wiring.hooks.apply(target, output)
    }
}

/// What lies around each branch of a layer: the norm's place, the dropout and the residual sum.
#[derive(Debug, Module)]
struct Wiring {
    dropout: Dropout,
    #[module(skip)]
    options: TransformerOptions,
    #[module(flatten)]
    hooks: HookPoint,
}

impl Wiring {
    #[track_caller]
    fn new(options: TransformerOptions) -> Self {
        Self { dropout: Dropout::new(options.dropout), options, hooks: HookPoint::new() }
    }

    /// Attention to `memory`, or else to `x` itself.
    #[track_caller]
    fn attend(
        &self,
        x: &Tensor,
        memory: Option<&Tensor>,
        attention: &MultiheadAttention,
        norm: &LayerNorm,
        masks: MaskOptions,
    ) -> Tensor {
        let query = self.enter(x, norm);
        let memory = memory.unwrap_or(&query);
        self.leave(x, attention.attend_with(&query, memory, memory, masks), norm)
    }

    #[track_caller]
    fn feed_forward(&self, x: &Tensor, [up, down]: [&Linear; 2], norm: &LayerNorm) -> Tensor {
        let hidden = (self.options.activation)(&up.forward(&self.enter(x, norm)));
        self.leave(x, down.forward(&self.dropout.forward(&hidden)), norm)
    }

    #[track_caller]
    fn enter(&self, x: &Tensor, norm: &LayerNorm) -> Tensor {
        if self.options.norm_first { norm.forward(x) } else { x.clone() }
    }

    #[track_caller]
    fn leave(&self, x: &Tensor, branch: Tensor, norm: &LayerNorm) -> Tensor {
        let dropped = self.dropout.forward(&branch);
        // Without a second handle, the sum can take the branch's memory.
        drop(branch);
        let sum = dropped + x;
        if self.options.norm_first { sum } else { norm.forward(&sum) }
    }
}
