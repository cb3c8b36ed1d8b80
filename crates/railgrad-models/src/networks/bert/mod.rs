//! BERT (Devlin and others, 2018), and its variants RoBERTa, XLM-R, CamemBERT, DistilBERT and MPNet.

mod block;
mod distances;
mod family;
pub(crate) mod heads;

use crate::networks::named::Named;
use crate::networks::transformer::{computing_dtype, look_up, positions};
use crate::pretrained::config::Config;
use crate::pretrained::files::Files;
use crate::pretrained::origin::Origin;
use crate::pretrained::source::Source;
use crate::pretrained::weights::Weights;
use block::{Block, Segment};
use family::{PRETRAINING_HEADS, Settings, TASK_HEADS, Variant};
use railgrad::nn::AttentionOptions;
use railgrad::prelude::*;
use railgrad::{Result, StateDict};
use serde_json::{Value, json};
use std::path::Path;

/// An encoder of BERT's family: BERT, RoBERTa, XLM-R, CamemBERT, DistilBERT or MPNet. As a [`Layer`],
/// it maps ids `[batch, tokens]` without padding to states `[batch, tokens, width]`.
///
/// A head in its checkpoint is not run, and is kept for saving. [`BertWithHead`](crate::BertWithHead) runs one.
#[derive(Debug, Module)]
#[doc(alias("BertModel", "CamembertModel", "DistilBertModel", "MPNetModel"))]
#[doc(alias("RobertaModel", "XLMRobertaModel"))]
pub struct Bert {
    #[module(rename = "embeddings.word_embeddings")]
    tokens: nn::Embedding,
    #[module(rename = "embeddings.position_embeddings")]
    positions: nn::Embedding,
    #[module(rename = "embeddings.token_type_embeddings")]
    types: Option<nn::Embedding>,
    #[module(rename = "embeddings.LayerNorm")]
    norm: nn::LayerNorm,
    dropout: nn::Dropout,
    #[module(flatten)]
    blocks: Named<Vec<Block>>,
    #[module(rename = "encoder.relative_attention_bias")]
    distances: Option<nn::Embedding>,
    /// The layer of transformers' `pooler_output`, if the checkpoint has it: that is the `tanh` of
    /// what it makes of the first token's state.
    #[module(rename = "pooler.dense")]
    pub pooler: Option<nn::Linear>,
    pub(crate) mode: nn::Mode,
    #[module(skip)]
    head: StateDict,
    #[module(skip)]
    settings: Settings,
    #[module(skip)]
    origin: Origin,
}

/// The arguments of [`Bert::hidden_states`].
pub(crate) struct Inputs {
    pub ids: Tensor,
    pub mask: Option<Tensor>,
    pub types: Option<Tensor>,
}

impl Bert {
    /// The states `[batch, tokens, width]` for ids `[batch, tokens]`. A `mask` of their shape is
    /// false or 0 for padding, and `types` tells the first sentence (0, the default) from the second.
    /// DistilBERT and MPNet have no use for that.
    ///
    /// # Panics
    /// If the shapes differ, an id is out of range, or the tokens do not fit the context.
    #[track_caller]
    pub fn hidden_states(
        &self,
        ids: &Tensor,
        mask: Option<&Tensor>,
        types: Option<&Tensor>,
    ) -> Tensor {
        let inputs = Inputs { ids: ids.clone(), mask: mask.cloned(), types: types.cloned() };
        self.states_of_each(&[inputs]).remove(0)
    }

    /// The states of several batches, which may differ in their number of tokens, in one pass.
    #[track_caller]
    pub(crate) fn states_of_each(&self, batches: &[Inputs]) -> Vec<Tensor> {
        let mut embedded = Vec::new();
        let mut segments = Vec::new();
        for inputs in batches {
            embedded.push(self.embed(inputs));
            segments.push(self.segment(inputs));
        }
        let x = self.dropout.forward(&self.norm.forward(&block::join(embedded)));
        let through =
            |x: Tensor, block: &Block| block.hooks.apply(&x, block.forward(x.clone(), &segments));
        let x = self.blocks.iter().fold(x, through);
        block::split(x, &segments)
    }

    #[track_caller]
    fn embed(&self, Inputs { ids, mask, types }: &Inputs) -> Tensor {
        let mut at = positions("Bert", ids, 0, self.context());
        let own = ids.shape();
        for other in [mask, types].into_iter().flatten().map(Tensor::shape) {
            assert!(other == own, "Bert: shape {other} is not that of the ids, {own}");
        }
        if let Some(padding) = self.settings.skipped_id() {
            let counts = ids.ne(padding).to_dtype(DType::I64);
            at = counts.cumsum(1) * counts + padding;
        }
        let dtype = self.dtype();
        let mut x = look_up(&self.tokens, ids, dtype);
        if let Some(table) = &self.types {
            x += look_up(table, types.as_ref().unwrap_or(&Tensor::from(0)), dtype);
        }
        x + look_up(&self.positions, &at, dtype)
    }

    fn segment(&self, Inputs { ids, mask, .. }: &Inputs) -> Segment {
        let tokens = ids.dim_size(1);
        let bias =
            self.distances.as_ref().map(|table| distances::bias(table, tokens, self.dtype()));
        let is_seen = mask.as_ref().map(|mask| mask.to_dtype(DType::Bool));
        let mask = match (is_seen.map(|mask| mask.slice(s![.., NewAxis, NewAxis])), bias) {
            (Some(is_seen), Some(bias)) => Some(is_seen.where_cond(bias, f64::NEG_INFINITY)),
            (is_seen, bias) => is_seen.or(bias),
        };
        let options = mask.iter().fold(AttentionOptions::new(), AttentionOptions::mask);
        Segment { dims: [ids.dim_size(0), tokens], options }
    }

    fn dtype(&self) -> DType {
        computing_dtype(&self.norm.weight)
    }

    /// The number of ids.
    pub fn vocabulary(&self) -> usize {
        self.settings.vocabulary
    }

    /// The most tokens that it takes.
    pub fn context(&self) -> usize {
        self.settings.positions - self.settings.first_position()
    }

    /// The size of a token's state.
    pub fn width(&self) -> usize {
        self.settings.width
    }

    /// The number of token types, if it tells them apart.
    pub(crate) fn type_count(&self) -> Option<usize> {
        self.settings.types
    }

    /// The name of one tensor of a head for a task, if the checkpoint had such a head.
    pub(crate) fn task_tensor(&self) -> Option<&String> {
        self.head.keys().find(|name| TASK_HEADS.iter().any(|start| name.starts_with(start)))
    }

    /// The encoder in a folder, or of a name such as `google-bert/bert-base-uncased`; see
    /// [Loading](crate#loading).
    pub fn from_pretrained(model: impl AsRef<Path>) -> Result<Self> {
        Source::load(model.as_ref(), |source| Self::load(source, source.config("config.json")?))
    }

    pub(crate) fn load(source: &Source, config: Config) -> Result<Self> {
        let published = config.to_object();
        let settings = Settings::read(config)?;
        let Settings { variant, width, .. } = settings;
        let names = variant.names();
        let mut weights = Weights::load(source)?.renamed(|name| own_name(name, names.encoder))?;
        let tied = settings.is_tied.then_some(["embeddings.word_embeddings.weight", names.decoder]);
        let head = weights.take_head(&[PRETRAINING_HEADS, TASK_HEADS].concat(), tied);
        let blocks = (0..settings.layers).map(|layer| Block::load(&mut weights, &settings, layer));
        let blocks = Named { name: names.blocks, part: blocks.collect::<Result<_>>()? };
        let mut table = |name: &str, rows, padding| {
            weights.embedding(&format!("embeddings.{name}_embeddings"), [rows, width], padding)
        };
        let distances = [distances::BUCKETS, settings.heads];
        let mut model = Self {
            tokens: table("word", settings.vocabulary, Some(settings.padding))?,
            positions: table("position", settings.positions, settings.skipped_id())?,
            types: settings.types.map(|rows| table("token_type", rows, None)).transpose()?,
            norm: weights.layer_norm("embeddings.LayerNorm", width, settings.eps)?,
            dropout: nn::Dropout::new(settings.dropouts.states),
            blocks,
            distances: (variant == Variant::MpNet)
                .then(|| weights.embedding("encoder.relative_attention_bias", distances, None))
                .transpose()?,
            pooler: (weights.has("pooler.dense.weight"))
                .then(|| weights.linear("pooler.dense", [width; 2], true))
                .transpose()?,
            mode: nn::Mode::new(),
            head,
            settings,
            origin: Origin::new(published, Files::of_encoder(source)),
        };
        weights.finish()?;
        model.eval();
        Ok(model)
    }

    /// Writes a folder that loads again, here and in transformers, with the head that the checkpoint
    /// had; see [Saving](crate#saving).
    pub fn save_pretrained(&self, folder: impl AsRef<Path>) -> Result<()> {
        let mut config = self.origin.config();
        let mut weights = self.state_dict();
        let has = |part: &str| self.head.keys().any(|name| name.starts_with(part));
        let names_a_head = |names: &Value| names[0].as_str().is_some_and(|it| it.contains("For"));
        let predicts_tokens = ["cls.predictions.", "lm_head.", "vocab_"].into_iter().any(has);
        let end = match (predicts_tokens, has("cls.seq_relationship.")) {
            _ if self.head.is_empty() => Some("Model"),
            // A config that names a head knows best, since several have the same tensors.
            _ if config.get("architectures").is_some_and(names_a_head) => None,
            (true, true) => Some("ForPreTraining"),
            (true, false) => Some("ForMaskedLM"),
            (false, _) => None,
        };
        config.extend(end.map(|end| ("architectures".into(), self.architectures(end))));
        if !self.head.is_empty() {
            let prefix = self.settings.variant.names().encoder;
            let encoder = weights.into_iter().map(|(name, x)| (format!("{prefix}.{name}"), x));
            weights = encoder.chain(self.head.clone()).collect();
        }
        self.origin.save(folder.as_ref(), &weights, config)
    }

    /// The config's list of the one architecture of this member whose name has that `end`.
    fn architectures(&self, end: &str) -> Value {
        json!([format!("{}{end}", self.settings.title)])
    }
}

/// The name that a checkpoint's tensor has here, if it is a weight.
fn own_name(name: &str, encoder: &str) -> Option<String> {
    let name = name.strip_prefix(encoder).and_then(|rest| rest.strip_prefix('.')).unwrap_or(name);
    let is_constant = ["embeddings.position_ids", "embeddings.token_type_ids"].contains(&name);
    let name = name.replace("LayerNorm.gamma", "LayerNorm.weight");
    (!is_constant).then(|| name.replace("LayerNorm.beta", "LayerNorm.bias"))
}

impl Layer for Bert {
    #[track_caller]
    fn forward(&self, ids: &Tensor) -> Tensor {
        self.hidden_states(ids, None, None)
    }
}
