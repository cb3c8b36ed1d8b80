//! Llama (Touvron and others, 2023), and the models that share its architecture.

use crate::LanguageModel;
use crate::networks::transformer::{
    ACTIVATIONS, Activation, attend_causally, computing_dtype, look_up, past, positions,
    split_heads,
};
use crate::pipelines::screen::Factors;
use crate::pretrained::config::Config;
use crate::pretrained::files::Files;
use crate::pretrained::origin::Origin;
use crate::pretrained::source::Source;
use crate::pretrained::weights::Weights;
use railgrad::Result;
use railgrad::nn::{AttentionOptions, KvCache, RotaryEmbedding};
use railgrad::prelude::*;
use std::f64::consts::TAU;
use std::path::Path;

/// A Llama language model. As a [`Layer`], it maps ids `[batch, tokens]` to logits
/// `[batch, tokens, vocabulary]`.
#[derive(Debug, Module)]
pub struct Llama {
    #[module(rename = "model.embed_tokens")]
    tokens: nn::Embedding,
    rotary: RotaryEmbedding,
    #[module(rename = "model.layers")]
    blocks: Vec<Block>,
    #[module(rename = "model.norm")]
    norm: nn::RmsNorm,
    lm_head: nn::Linear,
    #[module(skip)]
    origin: Origin,
    #[module(skip)]
    context: usize,
}

#[derive(Debug, Module)]
struct Block {
    input_layernorm: nn::RmsNorm,
    self_attn: Attention,
    post_attention_layernorm: nn::RmsNorm,
    mlp: Mlp,
}

#[derive(Debug, Module)]
struct Attention {
    q_proj: nn::Linear,
    k_proj: nn::Linear,
    v_proj: nn::Linear,
    o_proj: nn::Linear,
    dropout: nn::Dropout,
    #[module(skip)]
    head_size: usize,
}

#[derive(Debug, Module)]
struct Mlp {
    gate_proj: nn::Linear,
    up_proj: nn::Linear,
    down_proj: nn::Linear,
    #[module(skip)]
    activation: Activation,
}

impl Block {
    fn forward(&self, x: Tensor, angles: &(Tensor, Tensor), cache: Option<&mut KvCache>) -> Tensor {
        let x = self.self_attn.forward(&self.input_layernorm.forward(&x), angles, cache) + x;
        self.mlp.forward(&self.post_attention_layernorm.forward(&x)) + x
    }
}

impl Attention {
    fn forward(
        &self,
        x: &Tensor,
        (cos, sin): &(Tensor, Tensor),
        cache: Option<&mut KvCache>,
    ) -> Tensor {
        let [q, k, v] = [&self.q_proj, &self.k_proj, &self.v_proj]
            .map(|projection| split_heads(&projection.forward(x), self.head_size));
        let options = AttentionOptions::new().enable_gqa(true);
        self.o_proj.forward(&attend_causally(
            [q.rotary(cos, sin), k.rotary(cos, sin), v],
            cache,
            options,
            &self.dropout,
        ))
    }
}

impl Mlp {
    fn forward(&self, x: &Tensor) -> Tensor {
        self.down_proj
            .forward(&((self.activation)(&self.gate_proj.forward(x)) * self.up_proj.forward(x)))
    }
}

/// How the rotary frequencies are slowed for a longer context.
#[derive(Clone, Copy)]
enum Scaling {
    None,
    /// Only past the context, which is never reached.
    Dynamic,
    Linear,
    /// The slow ones are slowed, the fast ones are kept, and those between are blended.
    Llama3,
}

fn rotary(config: &mut Config, head_size: usize, context: usize) -> Result<RotaryEmbedding> {
    let (newer, older) =
        (config.section_or_empty("rope_parameters")?, config.section("rope_scaling")?);
    let mut rope = older.unwrap_or(newer);
    let base = rope.positive("rope_theta", config.positive("rope_theta", 10_000.0)?)?;
    config.only("partial_rotary_factor", 1)?;
    rope.only("partial_rotary_factor", 1)?;
    let kinds = [
        ("default", Scaling::None),
        ("dynamic", Scaling::Dynamic),
        ("linear", Scaling::Linear),
        ("llama3", Scaling::Llama3),
    ];
    let older_name = rope.text("type", "default")?;
    let scaling = rope.choice("rope_type", &older_name, &kinds)?;
    let original = rope.size("original_max_position_embeddings", context)?;
    let original = config.size("original_max_position_embeddings", original)?;
    let factor = rope.positive("factor", 1.0)?;
    let plain = RotaryEmbedding::new(head_size, base).frequencies().clone();
    let frequencies = match scaling {
        Scaling::None => {
            rope.check(factor == 1.0, "a `factor` needs a `rope_type`")?;
            plain
        }
        Scaling::Dynamic => plain,
        Scaling::Linear => plain / factor,
        Scaling::Llama3 => {
            let (low, high): (f64, f64) =
                (rope.required("low_freq_factor")?, rope.required("high_freq_factor")?);
            rope.check(low < high, "`low_freq_factor` must be below `high_freq_factor`")?;
            let turns = &plain * (original as f64 / TAU);
            (&plain / factor).lerp(&plain, ((turns - low) / (high - low)).clamp(0.0, 1.0))
        }
    };
    rope.finish_strictly()?;
    Ok(RotaryEmbedding::from_frequencies(&frequencies))
}

impl Llama {
    /// The model in a folder, or of a name such as `HuggingFaceTB/SmolLM2-135M-Instruct`; see
    /// [Loading](crate#loading).
    pub fn from_pretrained(model: impl AsRef<Path>) -> Result<Self> {
        Source::load(model.as_ref(), |source| Self::load(source, source.config("config.json")?))
    }

    pub(crate) fn load(source: &Source, mut config: Config) -> Result<Self> {
        let published = config.to_object();
        config.expect_model("llama", &["LlamaForCausalLM", "LLaMAForCausalLM", "LlamaModel"])?;
        let (vocabulary, width) =
            (config.size("vocab_size", 32000)?, config.size("hidden_size", 4096)?);
        let (layers, inner) =
            (config.size("num_hidden_layers", 32)?, config.size("intermediate_size", 11008)?);
        let heads = config.size("num_attention_heads", 32)?;
        let shared_heads = config.size("num_key_value_heads", heads)?;
        config.check(
            heads.is_multiple_of(shared_heads),
            "`num_key_value_heads` does not divide `num_attention_heads`",
        )?;
        let head_size = config.size("head_dim", width / heads)?;
        config.check(head_size.is_multiple_of(2), "rotary positions need an even `head_dim`")?;
        let context = config.size("max_position_embeddings", 2048)?;
        let rotary = rotary(&mut config, head_size, context)?;
        let activation = config.choice("hidden_act", "silu", ACTIVATIONS)?;
        let (eps, dropout) =
            (config.positive("rms_norm_eps", 1e-6)?, config.probability("attention_dropout", 0.0)?);
        let (attention_bias, mlp_bias) =
            (config.get("attention_bias", false)?, config.get("mlp_bias", false)?);
        let (is_tied, padding) =
            (config.get("tie_word_embeddings", false)?, config.optional("pad_token_id")?);
        config.only("is_causal", true)?;
        config.skip("is_decoder is_llama_config max_sequence_length pretraining_tp");
        config.finish()?;

        let mut weights = Weights::load(source)?.renamed(|name| {
            (!name.ends_with("rotary_emb.inv_freq"))
                .then(|| name.trim_start_matches("model.").into())
        })?;
        let (queries, keys) = (heads * head_size, shared_heads * head_size);
        let block = |layer: usize| {
            let name = |part: &str| format!("layers.{layer}.{part}");
            Ok(Block {
                input_layernorm: weights.rms_norm(&name("input_layernorm"), width, eps)?,
                self_attn: Attention {
                    q_proj: weights.linear(
                        &name("self_attn.q_proj"),
                        [width, queries],
                        attention_bias,
                    )?,
                    k_proj: weights.linear(
                        &name("self_attn.k_proj"),
                        [width, keys],
                        attention_bias,
                    )?,
                    v_proj: weights.linear(
                        &name("self_attn.v_proj"),
                        [width, keys],
                        attention_bias,
                    )?,
                    o_proj: weights.linear(
                        &name("self_attn.o_proj"),
                        [queries, width],
                        attention_bias,
                    )?,
                    dropout: nn::Dropout::new(dropout),
                    head_size,
                },
                post_attention_layernorm: weights.rms_norm(
                    &name("post_attention_layernorm"),
                    width,
                    eps,
                )?,
                mlp: Mlp {
                    gate_proj: weights.linear(&name("mlp.gate_proj"), [width, inner], mlp_bias)?,
                    up_proj: weights.linear(&name("mlp.up_proj"), [width, inner], mlp_bias)?,
                    down_proj: weights.linear(&name("mlp.down_proj"), [inner, width], mlp_bias)?,
                    activation,
                },
            })
        };
        let blocks = (0..layers).map(block).collect::<Result<_>>()?;
        let (tokens, lm_head) =
            weights.table_and_head("embed_tokens", [vocabulary, width], padding, is_tied)?;
        let norm = weights.rms_norm("norm", width, eps)?;
        weights.finish()?;
        let origin = Origin::new(published, Files::of_language_model(source));
        let mut model = Self { tokens, rotary, blocks, norm, lm_head, origin, context };
        model.eval();
        Ok(model)
    }

    /// Writes a folder that loads again, here and as transformers' `LlamaForCausalLM`; see
    /// [Saving](crate#saving).
    pub fn save_pretrained(&self, folder: impl AsRef<Path>) -> Result<()> {
        let ends = (&self.tokens, &self.lm_head);
        self.origin.save_language_model(
            folder.as_ref(),
            "LlamaForCausalLM",
            self.state_dict(),
            ends,
        )
    }

    /// What the head is given, `[batch, tokens, width]`, for ids `[batch, tokens]`.
    #[track_caller]
    pub fn hidden_states(&self, ids: &Tensor) -> Tensor {
        self.run(ids, 0, &mut [])
    }

    #[track_caller]
    fn next_state(&self, ids: &Tensor, caches: &mut [KvCache]) -> Tensor {
        self.run(ids, past("Llama", caches, self.layers()), caches).select(1, -1)
    }

    #[track_caller]
    fn run(&self, ids: &Tensor, past: usize, caches: &mut [KvCache]) -> Tensor {
        let angles = self.rotary.cos_sin(&positions("Llama", ids, past, self.context));
        let (x, mut caches) =
            (look_up(&self.tokens, ids, computing_dtype(&self.norm.weight)), caches.iter_mut());
        self.norm.forward(
            &self.blocks.iter().fold(x, |x, block| block.forward(x, &angles, caches.next())),
        )
    }
}

impl Layer for Llama {
    #[track_caller]
    fn forward(&self, ids: &Tensor) -> Tensor {
        self.lm_head.forward(&self.hidden_states(ids))
    }
}

impl LanguageModel for Llama {
    fn vocabulary(&self) -> usize {
        self.tokens.weight.get().dim_size(0)
    }

    fn context(&self) -> usize {
        self.context
    }

    fn layers(&self) -> usize {
        self.blocks.len()
    }

    #[track_caller]
    fn next_logits(&self, ids: &Tensor, caches: &mut [KvCache]) -> Tensor {
        self.lm_head.forward(&self.next_state(ids, caches))
    }

    fn save_pretrained(&self, folder: &Path) -> Result<()> {
        Self::save_pretrained(self, folder)
    }

    fn next_factors(&self, ids: &Tensor, caches: &mut [KvCache]) -> Option<Factors> {
        Some(Factors { state: self.next_state(ids, caches), weight: self.lm_head.weight.get() })
    }
}
