//! One layer of the decoder: rotary attention with grouped heads and a gated MLP, each behind an RMS norm.

use crate::networks::activation::Activation;
use crate::networks::transformer::{Caches, split_heads};
use railgrad::nn::{AttentionOptions, HookPoint, NormOptions, Param, RotaryEmbedding};
use railgrad::prelude::*;

#[derive(Debug, Module)]
pub(super) struct Block {
    pub input_layernorm: Norm,
    pub self_attn: Attention,
    pub post_attention_layernorm: Norm,
    pub mlp: Mlp,
    #[module(flatten)]
    pub sandwich: Option<Sandwich>,
    #[module(flatten)]
    pub hooks: HookPoint,
}

/// Gemma's norms around the MLP. With them, what leaves a branch is normalised too.
#[derive(Debug, Module)]
pub(super) struct Sandwich {
    pub pre_feedforward_layernorm: Norm,
    pub post_feedforward_layernorm: Norm,
}

/// The tokens whose states a layer gives. All leave their keys and values in its cache.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Wanted {
    All,
    Last,
}

impl Wanted {
    /// Those of `x`, whose tokens lie along its last dim but one.
    fn of(self, x: &Tensor) -> Tensor {
        match self {
            Self::All => x.clone(),
            Self::Last => x.narrow(-2, -1, 1),
        }
    }
}

impl Block {
    pub fn forward(&self, x: &Tensor, angles: &Angles, caches: Caches, wanted: Wanted) -> Tensor {
        let attended =
            self.self_attn.forward(&self.input_layernorm.forward(x), angles, caches, wanted);
        let x = wanted.of(x);
        let Some(sandwich) = &self.sandwich else {
            let x = attended + x;
            return self.mlp.forward(&self.post_attention_layernorm.forward(&x)) + x;
        };
        let x = self.post_attention_layernorm.forward(&attended) + x;
        let mixed = self.mlp.forward(&sandwich.pre_feedforward_layernorm.forward(&x));
        sandwich.post_feedforward_layernorm.forward(&mixed) + x
    }
}

#[derive(Debug, Module)]
pub(super) struct Attention {
    pub q_proj: nn::Linear,
    pub k_proj: nn::Linear,
    pub v_proj: nn::Linear,
    pub o_proj: nn::Linear,
    pub q_norm: Option<Norm>,
    pub k_norm: Option<Norm>,
    pub dropout: nn::Dropout,
    #[module(skip)]
    pub head_size: usize,
    #[module(skip)]
    pub scale: f64,
    #[module(skip)]
    pub window: Option<usize>,
    #[module(flatten)]
    pub hooks: HookPoint,
}

impl Attention {
    fn forward(&self, x: &Tensor, angles: &Angles, caches: Caches, wanted: Wanted) -> Tensor {
        let projected = nn::Linear::forward_all([&self.q_proj, &self.k_proj, &self.v_proj], x);
        let [q, k, v] = projected.map(|x| split_heads(&x, self.head_size));
        let turned = |heads: Tensor, norm: &Option<Norm>| match norm {
            Some(norm) => angles.turn(&norm.forward(&heads)),
            None => angles.turn(&heads),
        };
        let q = wanted.of(&turned(q, &self.q_norm));
        let k = turned(k, &self.k_norm);
        let options = AttentionOptions::new().enable_gqa(true).scale(self.scale);
        let options = self.window.into_iter().fold(options, AttentionOptions::sliding_window);
        let attended = caches.attend([q, k, v], options, &self.dropout);
        self.hooks.apply(x, self.o_proj.forward(&attended))
    }
}

#[derive(Debug, Module)]
pub(super) struct Mlp {
    pub gate_proj: nn::Linear,
    pub up_proj: nn::Linear,
    pub down_proj: nn::Linear,
    #[module(skip)]
    pub activation: Activation,
    #[module(flatten)]
    pub hooks: HookPoint,
}

impl Mlp {
    fn forward(&self, x: &Tensor) -> Tensor {
        let inner = self.activation.gated(&self.gate_proj, &self.up_proj, x);
        self.hooks.apply(x, self.down_proj.forward(&inner))
    }
}

/// An RMS norm over the last dim.
#[derive(Debug, Module)]
pub(super) struct Norm {
    pub weight: Param,
    /// Whether the gain is one more than the weight, as Gemma stores it.
    #[module(skip)]
    pub adds_one: bool,
    #[module(skip)]
    pub eps: f64,
    #[module(flatten)]
    pub hooks: HookPoint,
}

impl Layer for Norm {
    fn forward(&self, x: &Tensor) -> Tensor {
        let gain = if self.adds_one { self.weight.get() + 1.0 } else { self.weight.get() };
        let options = NormOptions::new().weight(&gain).eps(self.eps);
        self.hooks.apply(x, x.rms_norm_with([gain.numel()], options))
    }
}

/// The rotary angles of some positions, which the layers share.
pub(super) struct Angles {
    cos: Tensor,
    sin: Tensor,
}

impl Angles {
    pub fn new(rotary: &RotaryEmbedding, positions: &Tensor) -> Self {
        let (cos, sin) = rotary.cos_sin(positions);
        Self { cos, sin }
    }

    fn turn(&self, heads: &Tensor) -> Tensor {
        heads.rotary(&self.cos, &self.sin)
    }
}
