//! Llama (Touvron and others, 2023), and the decoders that vary it: Mistral, Qwen2, Qwen3 and Gemma 3.

mod block;
mod config;
pub(crate) mod gguf;
mod load;
mod settings;

pub(crate) use config::MODEL_TYPES;

use crate::LanguageModel;
use crate::networks::transformer::{Caches, look_up, positions_after, token_losses};
use crate::pretrained::config::Config;
use crate::pretrained::files::Files;
use crate::pretrained::gguf::unsaved;
use crate::pretrained::origin::Origin;
use crate::pretrained::source::Source;
use crate::pretrained::weights::Weights;
use block::{Angles, Block, Norm, Wanted};
use railgrad::Result;
use railgrad::nn::{KvCache, RotaryEmbedding};
use railgrad::prelude::*;
use settings::Settings;
use std::path::Path;
use std::sync::Arc;

/// A language model of Llama's family: Llama itself, Mistral, Qwen2, Qwen3, or Gemma 3's text model.
/// As a [`Layer`], it maps ids `[batch, tokens]` to logits `[batch, tokens, vocabulary]`.
#[derive(Debug, Module)]
#[doc(alias("Mistral", "Qwen2", "Qwen3", "Gemma3"))]
pub struct Llama {
    #[module(rename = "model.embed_tokens")]
    tokens: nn::Embedding,
    rotary: RotaryEmbedding,
    /// For the layers that have a sliding window.
    local_rotary: Option<RotaryEmbedding>,
    #[module(rename = "model.layers")]
    blocks: Vec<Block>,
    #[module(rename = "model.norm")]
    norm: Norm,
    lm_head: nn::Linear,
    #[module(skip)]
    settings: Arc<Settings>,
    /// None if it came from a GGUF file.
    #[module(skip)]
    origin: Option<Origin>,
}

impl Llama {
    /// The model in a folder or a GGUF file, or of a name such as `HuggingFaceTB/SmolLM2-135M-Instruct`;
    /// see [Loading](crate#loading).
    pub fn from_pretrained(model: impl AsRef<Path>) -> Result<Self> {
        Source::load_or_gguf(
            model.as_ref(),
            |source| Self::load(source, source.config("config.json")?),
            |file| gguf::Plan::read(file)?.build(),
        )
    }

    pub(crate) fn load(source: &Source, config: Config) -> Result<Self> {
        let published = config.to_object();
        let settings = config::read(config)?;
        let weights = Weights::load(source)?;
        let origin = Origin::new(published, Files::of_language_model(source));
        Self::build(settings, weights, Some(origin))
    }

    /// Writes a folder that loads again, here and as transformers' `LlamaForCausalLM` or the like;
    /// see [Saving](crate#saving). A model from a GGUF file is refused.
    pub fn save_pretrained(&self, folder: impl AsRef<Path>) -> Result<()> {
        let origin = self.origin.as_ref().ok_or_else(unsaved)?;
        let architecture = self.settings.variant.architecture();
        let ends = (&self.tokens, &self.lm_head);
        origin.save_language_model(folder.as_ref(), architecture, self.state_dict(), ends)
    }

    /// What the head is given, `[batch, tokens, width]`, for ids `[batch, tokens]`.
    #[track_caller]
    pub fn hidden_states(&self, ids: &Tensor) -> Tensor {
        self.run(ids, &mut [], Wanted::All)
    }

    /// The states of the `wanted` tokens. Only the last layer can leave the others out.
    #[track_caller]
    fn run(&self, ids: &Tensor, caches: &mut [&mut [KvCache]], wanted: Wanted) -> Tensor {
        let positions = positions_after("Llama", self, ids, caches).unsqueeze(1);
        let global = Angles::new(&self.rotary, &positions);
        let local = self.local_rotary.as_ref().map(|rotary| Angles::new(rotary, &positions));
        let mut x = look_up(&self.tokens, ids, self.norm.weight.get().dtype());
        if self.settings.variant.scales_embeddings() {
            x *= (self.settings.width as f64).sqrt();
        }
        for (layer, block) in self.blocks.iter().enumerate() {
            let angles = local.as_ref().filter(|_| self.settings.slides[layer]).unwrap_or(&global);
            let caches = Caches::of_layer(caches, layer);
            let wanted = if layer + 1 == self.blocks.len() { wanted } else { Wanted::All };
            x = block.hooks.apply(&x, block.forward(&x, angles, caches, wanted));
        }
        self.norm.forward(&x)
    }

    fn logits(&self, states: &Tensor) -> Tensor {
        let logits = self.lm_head.forward(states);
        match self.settings.logit_cap {
            Some(cap) => (logits / cap).tanh() * cap,
            None => logits,
        }
    }
}

impl Layer for Llama {
    #[track_caller]
    fn forward(&self, ids: &Tensor) -> Tensor {
        self.logits(&self.hidden_states(ids))
    }
}

impl LanguageModel for Llama {
    fn vocabulary(&self) -> usize {
        self.settings.vocabulary
    }

    fn context(&self) -> usize {
        self.settings.context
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
        // A hook sees every token.
        let skips = matches!(ids.dims(), &[_, tokens] if tokens > 1)
            && !(self.norm.hooks.is_hooked()
                || self.blocks.last().is_some_and(Block::has_forward_hooks));
        let wanted = if skips { Wanted::Last } else { Wanted::All };
        self.logits(&self.run(ids, caches, wanted).select(1, -1))
    }

    #[track_caller]
    fn losses(&self, ids: &Tensor) -> Tensor {
        token_losses(ids, &self.hidden_states(ids), &|states| self.logits(states))
    }

    fn save_pretrained(&self, folder: &Path) -> Result<()> {
        Self::save_pretrained(self, folder)
    }

    fn handle(&self) -> Option<Box<dyn LanguageModel>> {
        Some(Box::new(self.share()))
    }
}
