//! All that tells one decoder of the family from another, whichever file it was read from.

use crate::networks::activation::Activation;
use railgrad::Tensor;
use railgrad::nn::RotaryEmbedding;
use std::f64::consts::TAU;

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub variant: Variant,
    pub vocabulary: usize,
    pub context: usize,
    pub width: usize,
    /// The width inside an MLP.
    pub inner: usize,
    pub heads: usize,
    /// The heads of keys and values, whose number divides `heads`.
    pub shared_heads: usize,
    /// It is even.
    pub head_size: usize,
    /// For each layer, whether it attends within the `window`.
    pub slides: Vec<bool>,
    /// The tokens that a sliding layer sees, the present one among them.
    pub window: Option<usize>,
    pub rope: Rope,
    /// What each of its frequencies is divided by, besides.
    pub rope_divisors: Option<Tensor>,
    /// That of the sliding layers, if they have their own.
    pub local_rope: Option<Rope>,
    /// The factor of the attention scores.
    pub scale: f64,
    /// The bound that a `tanh` keeps the logits within.
    pub logit_cap: Option<f64>,
    pub activation: Activation,
    pub eps: f64,
    pub attention_dropout: f64,
    pub qkv_bias: bool,
    pub output_bias: bool,
    pub mlp_bias: bool,
    /// Whether the head is the table of tokens.
    pub is_tied: bool,
    /// The token whose row is not learned.
    pub padding: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Variant {
    Llama,
    Mistral,
    Qwen2,
    Qwen3,
    Gemma3,
}

impl Variant {
    /// transformers' class of the network with its head.
    pub fn architecture(self) -> &'static str {
        match self {
            Self::Llama => "LlamaForCausalLM",
            Self::Mistral => "MistralForCausalLM",
            Self::Qwen2 => "Qwen2ForCausalLM",
            Self::Qwen3 => "Qwen3ForCausalLM",
            Self::Gemma3 => "Gemma3ForCausalLM",
        }
    }

    /// Whether each head of the queries and keys is normalised.
    pub fn has_qk_norm(self) -> bool {
        matches!(self, Self::Qwen3 | Self::Gemma3)
    }

    /// Whether a branch has a norm after it as well as before.
    pub fn has_sandwich_norms(self) -> bool {
        self == Self::Gemma3
    }

    /// Whether a norm's gain is one more than its weight.
    pub fn adds_one_to_gains(self) -> bool {
        self == Self::Gemma3
    }

    /// Whether the embeddings are multiplied by the root of the width.
    pub fn scales_embeddings(self) -> bool {
        self == Self::Gemma3
    }
}

/// Rotary position embedding.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Rope {
    pub base: f64,
    pub scaling: Scaling,
}

/// How the rotary frequencies are slowed for a longer context.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Scaling {
    None,
    Linear {
        factor: f64,
    },
    /// Those that make fewer than `low` turns in the `original` context are slowed, those that make
    /// more than `high` are kept, and those between are blended.
    Llama3 {
        factor: f64,
        low: f64,
        high: f64,
        original: usize,
    },
    /// YaRN (Peng and others, 2023). It blends between `slow` and `fast` turns too, but by the index
    /// of the frequency. Its factor for the attention scores is in [`Settings::scale`].
    Yarn {
        factor: f64,
        slow: f64,
        fast: f64,
        original: usize,
    },
}

impl Rope {
    pub fn embedding(self, head_size: usize, divisors: Option<&Tensor>) -> RotaryEmbedding {
        let plain = RotaryEmbedding::new(head_size, self.base).frequencies().clone();
        let scaled = match self.scaling {
            Scaling::None => plain,
            Scaling::Linear { factor } => plain / factor,
            Scaling::Llama3 { factor, low, high, original } => {
                let turns = &plain * (original as f64 / TAU);
                (&plain / factor).lerp(&plain, ((turns - low) / (high - low)).clamp(0.0, 1.0))
            }
            Scaling::Yarn { factor, slow, fast, original } => {
                let index = |turns: f64| {
                    (head_size / 2) as f64 * (original as f64 / (turns * TAU)).log(self.base)
                };
                let first = index(fast).floor().max(0.0);
                let last = index(slow).ceil().min((head_size - 1) as f64);
                let indices = Tensor::arange(0.0, (head_size / 2) as f64, 1.0);
                let slowing = ((indices - first) / (last - first).max(1e-3)).clamp(0.0, 1.0);
                plain.lerp(&(&plain / factor), slowing)
            }
        };
        RotaryEmbedding::from_frequencies(&divisors.into_iter().fold(scaled, |all, by| all / by))
    }
}
