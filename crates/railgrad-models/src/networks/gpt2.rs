//! GPT-2 (Radford and others, 2019).

use crate::LanguageModel;
use crate::networks::transformer::{
    ACTIVATIONS, Activation, Caches, computing_dtype, look_up, positions_after, split_heads,
    token_losses,
};
use crate::pretrained::config::Config;
use crate::pretrained::files::Files;
use crate::pretrained::origin::Origin;
use crate::pretrained::source::Source;
use crate::pretrained::weights::Weights;
use railgrad::Result;
use railgrad::nn::{AttentionOptions, Epilogue, HookPoint, KvCache};
use railgrad::prelude::*;
use std::path::Path;

/// A GPT-2 language model. As a [`Layer`], it maps ids `[batch, tokens]` to logits
/// `[batch, tokens, vocabulary]`.
#[derive(Debug, Module)]
pub struct Gpt2 {
    #[module(rename = "transformer.wte")]
    tokens: nn::Embedding,
    #[module(rename = "transformer.wpe")]
    positions: nn::Embedding,
    dropout: nn::Dropout,
    #[module(rename = "transformer.h")]
    blocks: Vec<Block>,
    #[module(rename = "transformer.ln_f")]
    norm: nn::LayerNorm,
    lm_head: nn::Linear,
    #[module(skip)]
    origin: Origin,
}

#[derive(Debug, Module)]
struct Block {
    ln_1: nn::LayerNorm,
    #[module(rename = "attn.c_attn")]
    qkv: nn::Linear,
    #[module(rename = "attn.c_proj")]
    attended: nn::Linear,
    ln_2: nn::LayerNorm,
    #[module(rename = "mlp.c_fc")]
    up: nn::Linear,
    #[module(rename = "mlp.c_proj")]
    down: nn::Linear,
    attention_dropout: nn::Dropout,
    dropout: nn::Dropout,
    #[module(skip)]
    head_size: usize,
    #[module(skip)]
    scale: f64,
    #[module(skip)]
    activation: Activation,
    #[module(flatten)]
    hooks: HookPoint,
}

impl Block {
    fn forward(&self, x: &Tensor, caches: Caches) -> Tensor {
        let qkv = split_heads(&self.qkv.forward(&self.ln_1.forward(x)), self.head_size);
        let qkv = qkv.chunk(3, 1).try_into().expect("three times the heads");
        let is_decoding = caches.is_decoding();
        let add_branch = |x: &Tensor, last: &nn::Linear, input: Tensor| {
            if is_decoding || self.dropout.probability() == 0.0 {
                return last.forward_with(&input, Epilogue::new().residual(x));
            }
            x + self.dropout.forward(&last.forward(&input))
        };
        let options = AttentionOptions::new().scale(self.scale);
        let attended = caches.attend(qkv, options, &self.attention_dropout);
        let mixed = add_branch(x, &self.attended, attended);
        let inner = (self.activation)(&self.up.forward(&self.ln_2.forward(&mixed)));
        self.hooks.apply(x, add_branch(&mixed, &self.down, inner))
    }
}

impl Gpt2 {
    /// The model in a folder, or of a name such as `openai-community/gpt2`; see [Loading](crate#loading).
    pub fn from_pretrained(model: impl AsRef<Path>) -> Result<Self> {
        Source::load(model.as_ref(), |source| Self::load(source, source.config("config.json")?))
    }

    pub(crate) fn load(source: &Source, mut config: Config) -> Result<Self> {
        let published = config.to_object();
        config.expect_model("gpt2", &["GPT2LMHeadModel", "GPT2Model"])?;
        let vocabulary = config.size("vocab_size", 50257)?;
        // The names that other models use are accepted too, and win.
        let mut size = |own: &str, common: &str, default| {
            let size = config.size(own, default)?;
            config.size(common, size)
        };
        let context = size("n_positions", "max_position_embeddings", 1024)?;
        let width = size("n_embd", "hidden_size", 768)?;
        let heads = size("n_head", "num_attention_heads", 12)?;
        let layers = size("n_layer", "num_hidden_layers", 12)?;
        let inner = config.size("n_inner", 4 * width)?;
        config.check(width.is_multiple_of(heads), "`n_head` does not divide `n_embd`")?;
        let activation = config.choice("activation_function", "gelu_new", ACTIVATIONS)?;
        let eps = config.positive("layer_norm_epsilon", 1e-5)?;
        let by_size = config.get("scale_attn_weights", true)?;
        let by_layer = config.get("scale_attn_by_inverse_layer_idx", false)?;
        let is_tied = config.get("tie_word_embeddings", true)?;
        let dropout = nn::Dropout::new(config.probability("embd_pdrop", 0.1)?);
        let attention_dropout = config.probability("attn_pdrop", 0.1)?;
        let residual_dropout = config.probability("resid_pdrop", 0.1)?;
        config.only("is_causal", true)?;
        // These concern other heads, and attention in halves.
        config.skip(
            "is_decoder n_ctx n_special predict_special_tokens reorder_and_upcast_attn \
             summary_activation summary_first_dropout summary_proj_to_labels summary_type summary_use_proj",
        );
        config.finish()?;

        let mut weights = Weights::load(source)?.renamed(|name| {
            let is_mask = name.ends_with(".attn.bias") || name.ends_with(".attn.masked_bias");
            (!is_mask).then(|| name.trim_start_matches("transformer.").into())
        })?;
        let head_size = width / heads;
        let scale = if by_size { (head_size as f64).sqrt().recip() } else { 1.0 };
        let block = |layer: usize| {
            let name = |part: &str| format!("h.{layer}.{part}");
            Ok(Block {
                ln_1: weights.layer_norm(&name("ln_1"), width, eps)?,
                qkv: weights.transposed_linear(&name("attn.c_attn"), [width, 3 * width])?,
                attended: weights.transposed_linear(&name("attn.c_proj"), [width, width])?,
                ln_2: weights.layer_norm(&name("ln_2"), width, eps)?,
                up: weights.transposed_linear(&name("mlp.c_fc"), [width, inner])?,
                down: weights.transposed_linear(&name("mlp.c_proj"), [inner, width])?,
                attention_dropout: nn::Dropout::new(attention_dropout),
                dropout: nn::Dropout::new(residual_dropout),
                head_size,
                scale: if by_layer { scale / (layer + 1) as f64 } else { scale },
                activation,
                hooks: HookPoint::new(),
            })
        };
        let blocks = (0..layers).map(block).collect::<Result<_>>()?;
        let (tokens, lm_head) =
            weights.table_and_head("wte", [vocabulary, width], None, is_tied)?;
        let positions = weights.embedding("wpe", [context, width], None)?;
        let norm = weights.layer_norm("ln_f", width, eps)?;
        weights.finish()?;
        let origin = Origin::new(published, Files::of_language_model(source));
        let mut model = Self { tokens, positions, dropout, blocks, norm, lm_head, origin };
        model.eval();
        Ok(model)
    }

    /// Writes a folder that loads again, here and as transformers' `GPT2LMHeadModel`; see
    /// [Saving](crate#saving).
    pub fn save_pretrained(&self, folder: impl AsRef<Path>) -> Result<()> {
        let ends = (&self.tokens, &self.lm_head);
        self.origin.save_language_model(folder.as_ref(), "GPT2LMHeadModel", self.state_dict(), ends)
    }

    /// What the head is given, `[batch, tokens, width]`, for ids `[batch, tokens]`.
    #[track_caller]
    pub fn hidden_states(&self, ids: &Tensor) -> Tensor {
        self.run(ids, &mut [])
    }

    #[track_caller]
    fn run(&self, ids: &Tensor, caches: &mut [&mut [KvCache]]) -> Tensor {
        let dtype = computing_dtype(&self.norm.weight);
        let at = positions_after("Gpt2", self, ids, caches);
        let x = look_up(&self.tokens, ids, dtype) + look_up(&self.positions, &at, dtype);
        let mut x = if caches.is_empty() { self.dropout.forward(&x) } else { x };
        for (layer, block) in self.blocks.iter().enumerate() {
            x = block.forward(&x, Caches::of_layer(caches, layer));
        }
        self.norm.forward(&x)
    }
}

impl Layer for Gpt2 {
    #[track_caller]
    fn forward(&self, ids: &Tensor) -> Tensor {
        self.lm_head.forward(&self.hidden_states(ids))
    }
}

impl LanguageModel for Gpt2 {
    fn vocabulary(&self) -> usize {
        self.tokens.weight.shape().dims()[0]
    }

    fn context(&self) -> usize {
        self.positions.weight.shape().dims()[0]
    }

    fn layers(&self) -> usize {
        self.blocks.len()
    }

    #[track_caller]
    fn next_logits(&self, ids: &Tensor, caches: &mut [KvCache]) -> Tensor {
        self.next_logits_of_each(ids, &mut [caches])
    }

    #[track_caller]
    fn next_logits_of_each(&self, ids: &Tensor, caches: &mut [&mut [KvCache]]) -> Tensor {
        self.lm_head.forward(&self.run(ids, caches).select(1, -1))
    }

    #[track_caller]
    fn losses(&self, ids: &Tensor) -> Tensor {
        token_losses(ids, &self.hidden_states(ids), &|states| self.lm_head.forward(states))
    }

    fn save_pretrained(&self, folder: &Path) -> Result<()> {
        Self::save_pretrained(self, folder)
    }

    fn handle(&self) -> Option<Box<dyn LanguageModel>> {
        Some(Box::new(self.share()))
    }
}
