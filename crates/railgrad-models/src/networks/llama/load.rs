//! Builds the decoder from its settings and from weights that have transformers' names.

use super::Llama;
use super::block::{Attention, Block, Mlp, Norm, Sandwich};
use super::settings::Settings;
use crate::pretrained::origin::Origin;
use crate::pretrained::weights::Weights;
use railgrad::Result;
use railgrad::prelude::*;
use std::sync::Arc;

impl Llama {
    pub(crate) fn build(
        settings: Settings,
        weights: Weights,
        origin: Option<Origin>,
    ) -> Result<Self> {
        let Settings { vocabulary, width, head_size, padding, is_tied, .. } = settings;
        let mut weights = weights.renamed(|name| {
            (!name.ends_with("rotary_emb.inv_freq"))
                .then(|| name.trim_start_matches("model.").into())
        })?;
        let block = |(layer, &slides)| {
            let prefix = format!("layers.{layer}.");
            Loader { weights: &mut weights, settings: &settings, prefix }.block(slides)
        };
        let blocks = settings.slides.iter().enumerate().map(block).collect::<Result<_>>()?;
        let (tokens, lm_head) =
            weights.table_and_head("embed_tokens", [vocabulary, width], padding, is_tied)?;
        let mut top = Loader { weights: &mut weights, settings: &settings, prefix: String::new() };
        let norm = top.norm("norm", width)?;
        weights.finish()?;
        let mut model = Self {
            tokens,
            rotary: settings.rope.embedding(head_size, settings.rope_divisors.as_ref()),
            local_rotary: settings.local_rope.map(|rope| rope.embedding(head_size, None)),
            blocks,
            norm,
            lm_head,
            settings: Arc::new(settings),
            origin,
        };
        model.eval();
        Ok(model)
    }
}

/// Takes the weights whose names start with the `prefix`.
struct Loader<'a> {
    weights: &'a mut Weights,
    settings: &'a Settings,
    prefix: String,
}

impl Loader<'_> {
    fn block(&mut self, slides: bool) -> Result<Block> {
        let Settings { variant, width, .. } = *self.settings;
        Ok(Block {
            input_layernorm: self.norm("input_layernorm", width)?,
            self_attn: self.attention(slides)?,
            post_attention_layernorm: self.norm("post_attention_layernorm", width)?,
            mlp: self.mlp()?,
            sandwich: variant.has_sandwich_norms().then(|| self.sandwich()).transpose()?,
            hooks: nn::HookPoint::new(),
        })
    }

    fn attention(&mut self, slides: bool) -> Result<Attention> {
        let Settings { variant, width, head_size, qkv_bias, output_bias, .. } = *self.settings;
        let queries = self.settings.heads * head_size;
        let keys = self.settings.shared_heads * head_size;
        let mut norm = |name| variant.has_qk_norm().then(|| self.norm(name, head_size)).transpose();
        Ok(Attention {
            q_norm: norm("self_attn.q_norm")?,
            k_norm: norm("self_attn.k_norm")?,
            q_proj: self.linear("self_attn.q_proj", [width, queries], qkv_bias)?,
            k_proj: self.linear("self_attn.k_proj", [width, keys], qkv_bias)?,
            v_proj: self.linear("self_attn.v_proj", [width, keys], qkv_bias)?,
            o_proj: self.linear("self_attn.o_proj", [queries, width], output_bias)?,
            dropout: nn::Dropout::new(self.settings.attention_dropout),
            head_size,
            scale: self.settings.scale,
            window: self.settings.window.filter(|_| slides),
            hooks: nn::HookPoint::new(),
        })
    }

    fn mlp(&mut self) -> Result<Mlp> {
        let Settings { width, inner, mlp_bias, activation, .. } = *self.settings;
        Ok(Mlp {
            gate_proj: self.linear("mlp.gate_proj", [width, inner], mlp_bias)?,
            up_proj: self.linear("mlp.up_proj", [width, inner], mlp_bias)?,
            down_proj: self.linear("mlp.down_proj", [inner, width], mlp_bias)?,
            activation,
            hooks: nn::HookPoint::new(),
        })
    }

    fn sandwich(&mut self) -> Result<Sandwich> {
        let width = self.settings.width;
        Ok(Sandwich {
            pre_feedforward_layernorm: self.norm("pre_feedforward_layernorm", width)?,
            post_feedforward_layernorm: self.norm("post_feedforward_layernorm", width)?,
        })
    }

    fn linear(&mut self, name: &str, dims: [usize; 2], biased: bool) -> Result<nn::Linear> {
        self.weights.linear(&format!("{}{name}", self.prefix), dims, biased)
    }

    fn norm(&mut self, name: &str, width: usize) -> Result<Norm> {
        Ok(Norm {
            weight: self.weights.vector(&format!("{}{name}.weight", self.prefix), width)?,
            adds_one: self.settings.variant.adds_one_to_gains(),
            eps: self.settings.eps,
            hooks: nn::HookPoint::new(),
        })
    }
}
