//! Whisper's block, with a norm before each part. The decoder's also attends to the encoder's states.

use crate::networks::activation::Activation;
use crate::networks::residual::added;
use crate::networks::transformer::{join_heads, split_heads};
use railgrad::nn::{AttentionOptions, KvCache};
use railgrad::prelude::*;

/// The probabilities with which training drops things. The default drops nothing.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Dropouts {
    pub residual: f64,
    pub attention: f64,
    pub activation: f64,
    /// Of a whole block (LayerDrop).
    pub layer: f64,
}

#[derive(Debug, Module)]
pub(super) struct Block {
    pub self_attn_layer_norm: nn::LayerNorm,
    pub self_attn: Attention,
    #[module(flatten)]
    pub cross: Option<CrossAttention>,
    pub final_layer_norm: nn::LayerNorm,
    pub fc1: nn::Linear,
    pub fc2: nn::Linear,
    #[module(skip)]
    pub activation: Activation,
    #[module(flatten)]
    pub hooks: nn::HookPoint,
}

#[derive(Debug, Module)]
pub(super) struct CrossAttention {
    #[module(rename = "encoder_attn_layer_norm")]
    pub norm: nn::LayerNorm,
    #[module(rename = "encoder_attn")]
    pub attention: Attention,
}

#[derive(Debug, Module)]
pub(super) struct Attention {
    pub q_proj: nn::Linear,
    pub k_proj: nn::Linear,
    pub v_proj: nn::Linear,
    pub out_proj: nn::Linear,
    #[module(skip)]
    pub head_size: usize,
}

/// The keys and values that a block of the decoder attends to.
pub(super) struct Memory {
    heard: [Tensor; 2],
    pub past: KvCache,
}

impl Attention {
    fn keys_and_values(&self, x: &Tensor) -> [Tensor; 2] {
        [&self.k_proj, &self.v_proj].map(|layer| split_heads(&layer.forward(x), self.head_size))
    }

    /// The `residual`, plus what the queries of `x` find.
    fn forward(
        &self,
        x: &Tensor,
        [keys, values]: &[Tensor; 2],
        options: AttentionOptions,
        residual: &Tensor,
        dropouts: Dropouts,
    ) -> Tensor {
        let queries = split_heads(&self.q_proj.forward(x), self.head_size);
        let options = options.dropout(dropouts.attention);
        let found = queries.scaled_dot_product_attention_with(keys, values, options);
        added(&self.out_proj, &join_heads(&found), residual, dropouts.residual)
    }
}

impl Block {
    /// The memory that a block of the decoder starts with.
    pub fn recall(&self, encoded: &Tensor) -> Option<Memory> {
        // Each token reads all of them, which is fastest head by head.
        let heard = self.cross.as_ref()?.attention.keys_and_values(encoded).map(|x| x.contiguous());
        Some(Memory { heard, past: KvCache::new() })
    }

    pub fn forward(&self, x: Tensor, memory: Option<&mut Memory>, dropouts: Dropouts) -> Tensor {
        let normed = self.self_attn_layer_norm.forward(&x);
        let own = self.self_attn.keys_and_values(&normed);
        let unmasked = AttentionOptions::new();
        let x = match self.cross.as_ref().zip(memory) {
            None => self.self_attn.forward(&normed, &own, unmasked, &x, dropouts),
            Some((cross, Memory { heard, past })) => {
                let masked = AttentionOptions::new().causal_lower_right(true);
                let seen = past.append(&own[0], &own[1]).into();
                let x = self.self_attn.forward(&normed, &seen, masked, &x, dropouts);
                cross.attention.forward(&cross.norm.forward(&x), heard, unmasked, &x, dropouts)
            }
        };
        drop((normed, own));
        let inner = self.activation.after(&self.fc1, &self.final_layer_norm.forward(&x));
        added(&self.fc2, &inner.dropout(dropouts.activation), &x, dropouts.residual)
    }
}
