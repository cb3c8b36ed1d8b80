//! BERT (Devlin and others, 2018).

use crate::networks::transformer::{
    ACTIVATIONS, Activation, computing_dtype, join_heads, look_up, positions, split_heads,
};
use crate::pretrained::config::Config;
use crate::pretrained::files::Files;
use crate::pretrained::origin::Origin;
use crate::pretrained::source::Source;
use crate::pretrained::weights::Weights;
use railgrad::nn::AttentionOptions;
use railgrad::prelude::*;
use railgrad::{Result, StateDict};
use serde_json::{Value, json};
use std::path::Path;

/// The models whose encoder is BERT's. All but the first put a head on it, which is not run.
const ARCHITECTURES: [&str; 8] = [
    "BertModel",
    "BertForMaskedLM",
    "BertForMultipleChoice",
    "BertForNextSentencePrediction",
    "BertForPreTraining",
    "BertForQuestionAnswering",
    "BertForSequenceClassification",
    "BertForTokenClassification",
];

/// How the names of those heads' tensors start.
const HEADS: [&str; 3] = ["cls.", "classifier.", "qa_outputs."];

/// A BERT encoder. As a [`Layer`], it maps ids `[batch, tokens]` without padding to states
/// `[batch, tokens, width]`. A head in its checkpoint is not run, and is kept for saving.
#[derive(Debug, Module)]
pub struct Bert {
    #[module(rename = "embeddings.word_embeddings")]
    tokens: nn::Embedding,
    #[module(rename = "embeddings.position_embeddings")]
    positions: nn::Embedding,
    #[module(rename = "embeddings.token_type_embeddings")]
    types: nn::Embedding,
    #[module(rename = "embeddings.LayerNorm")]
    norm: nn::LayerNorm,
    dropout: nn::Dropout,
    #[module(rename = "encoder.layer")]
    blocks: Vec<Block>,
    /// The layer of transformers' `pooler_output`, if the checkpoint has it: that is the `tanh` of
    /// what it makes of the first token's state.
    #[module(rename = "pooler.dense")]
    pub pooler: Option<nn::Linear>,
    pub(crate) mode: nn::Mode,
    #[module(skip)]
    pub(crate) head: StateDict,
    #[module(skip)]
    origin: Origin,
}

#[derive(Debug, Module)]
struct Block {
    #[module(rename = "attention.self.query")]
    query: nn::Linear,
    #[module(rename = "attention.self.key")]
    key: nn::Linear,
    #[module(rename = "attention.self.value")]
    value: nn::Linear,
    attention_dropout: nn::Dropout,
    #[module(rename = "attention.output")]
    attended: Output,
    #[module(rename = "intermediate.dense")]
    up: nn::Linear,
    output: Output,
    #[module(skip)]
    head_size: usize,
    #[module(skip)]
    activation: Activation,
}

/// What ends each half of a block.
#[derive(Debug, Module)]
struct Output {
    dense: nn::Linear,
    dropout: nn::Dropout,
    #[module(rename = "LayerNorm")]
    norm: nn::LayerNorm,
}

impl Output {
    fn forward(&self, x: &Tensor, residual: Tensor) -> Tensor {
        self.norm.forward(&(residual + self.dropout.forward(&self.dense.forward(x))))
    }
}

impl Block {
    fn forward(&self, x: Tensor, masked: &AttentionOptions) -> Tensor {
        let [q, k, v] = [&self.query, &self.key, &self.value]
            .map(|projection| split_heads(&projection.forward(&x), self.head_size));
        let options = masked.clone().dropout(self.attention_dropout.probability());
        let attended = join_heads(&q.scaled_dot_product_attention_with(&k, &v, options));
        drop((q, k, v));
        let x = self.attended.forward(&attended, x);
        let inner = (self.activation)(&self.up.forward(&x));
        self.output.forward(&inner, x)
    }
}

/// The name that a checkpoint's tensor has here, if it is a weight.
fn own_name(name: &str) -> Option<String> {
    let name = name.trim_start_matches("bert.");
    let is_constant = ["embeddings.position_ids", "embeddings.token_type_ids"].contains(&name);
    let name = name.replace("LayerNorm.gamma", "LayerNorm.weight");
    (!is_constant).then(|| name.replace("LayerNorm.beta", "LayerNorm.bias"))
}

fn names_a_head(architectures: &Value) -> bool {
    architectures[0].as_str().is_some_and(|name| name != "BertModel")
}

impl Bert {
    /// The encoder in a folder, or of a name such as `google-bert/bert-base-uncased`; see
    /// [Loading](crate#loading).
    pub fn from_pretrained(model: impl AsRef<Path>) -> Result<Self> {
        Source::load(model.as_ref(), |source| Self::load(source, source.config("config.json")?))
    }

    pub(crate) fn load(source: &Source, mut config: Config) -> Result<Self> {
        let published = config.to_object();
        config.expect_model("bert", &ARCHITECTURES)?;
        let (vocabulary, types) =
            (config.size("vocab_size", 30522)?, config.size("type_vocab_size", 2)?);
        let (width, heads) =
            (config.size("hidden_size", 768)?, config.size("num_attention_heads", 12)?);
        config.check(
            width.is_multiple_of(heads),
            "`num_attention_heads` does not divide `hidden_size`",
        )?;
        let (layers, inner) =
            (config.size("num_hidden_layers", 12)?, config.size("intermediate_size", 3072)?);
        let context = config.size("max_position_embeddings", 512)?;
        let activation = config.choice("hidden_act", "gelu", ACTIVATIONS)?;
        let (eps, padding) =
            (config.positive("layer_norm_eps", 1e-12)?, config.get("pad_token_id", 0)?);
        let dropout = config.probability("hidden_dropout_prob", 0.1)?;
        let attention_dropout = config.probability("attention_probs_dropout_prob", 0.1)?;
        let is_tied = config.get("tie_word_embeddings", true)?;
        config.only("position_embedding_type", "absolute")?;
        config.refuse("is_causal is_decoder")?;
        // These concern heads, or are left over from the first release.
        config.skip(
            "classifier_dropout directionality pooler_fc_size pooler_num_attention_heads \
             pooler_num_fc_layers pooler_size_per_head pooler_type \
             sbert_ce_default_activation_function sentence_transformers",
        );
        config.finish()?;

        let mut weights = Weights::load(source)?.renamed(own_name)?;
        let tables = ["embeddings.word_embeddings.weight", "cls.predictions.decoder.weight"];
        let head = weights.take_head(&HEADS, is_tied.then_some(tables));
        let output = |weights: &mut Weights, name: String, inputs: usize| -> Result<Output> {
            Ok(Output {
                dense: weights.linear(&format!("{name}.dense"), [inputs, width], true)?,
                dropout: nn::Dropout::new(dropout),
                norm: weights.layer_norm(&format!("{name}.LayerNorm"), width, eps)?,
            })
        };
        let block = |layer: usize| {
            let name = |part: &str| format!("encoder.layer.{layer}.{part}");
            Ok(Block {
                query: weights.linear(&name("attention.self.query"), [width; 2], true)?,
                key: weights.linear(&name("attention.self.key"), [width; 2], true)?,
                value: weights.linear(&name("attention.self.value"), [width; 2], true)?,
                attention_dropout: nn::Dropout::new(attention_dropout),
                attended: output(&mut weights, name("attention.output"), width)?,
                up: weights.linear(&name("intermediate.dense"), [width, inner], true)?,
                output: output(&mut weights, name("output"), inner)?,
                head_size: width / heads,
                activation,
            })
        };
        let has_pooler = |weights: &Weights| weights.has("pooler.dense.weight");
        let mut model = Self {
            blocks: (0..layers).map(block).collect::<Result<_>>()?,
            tokens: weights.embedding(
                "embeddings.word_embeddings",
                [vocabulary, width],
                Some(padding),
            )?,
            positions: weights.embedding(
                "embeddings.position_embeddings",
                [context, width],
                None,
            )?,
            types: weights.embedding("embeddings.token_type_embeddings", [types, width], None)?,
            norm: weights.layer_norm("embeddings.LayerNorm", width, eps)?,
            dropout: nn::Dropout::new(dropout),
            pooler: has_pooler(&weights)
                .then(|| weights.linear("pooler.dense", [width; 2], true))
                .transpose()?,
            mode: nn::Mode::new(),
            head,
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
        let architecture = match (has("cls.predictions."), has("cls.seq_relationship.")) {
            _ if self.head.is_empty() => Some("BertModel"),
            // A config that names a head knows best, since several have the same tensors.
            _ if config.get("architectures").is_some_and(names_a_head) => None,
            (true, true) => Some("BertForPreTraining"),
            (true, false) => Some("BertForMaskedLM"),
            (false, _) => None,
        };
        config.extend(architecture.map(|name| ("architectures".into(), json!([name]))));
        if !self.head.is_empty() {
            let encoder =
                weights.into_iter().map(|(name, tensor)| (format!("bert.{name}"), tensor));
            weights = encoder.chain(self.head.clone()).collect();
        }
        self.origin.save(folder.as_ref(), &weights, config)
    }

    /// The number of ids.
    pub fn vocabulary(&self) -> usize {
        self.tokens.weight.get().dim_size(0)
    }

    /// The most tokens that it takes.
    pub fn context(&self) -> usize {
        self.positions.weight.get().dim_size(0)
    }

    /// The size of a token's state.
    pub fn width(&self) -> usize {
        self.tokens.weight.get().dim_size(1)
    }

    /// The states `[batch, tokens, width]` for ids `[batch, tokens]`. A `mask` of their shape is
    /// false or 0 for padding, and `types` tells the first sentence (0, the default) from the second.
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
        let (dtype, at) =
            (computing_dtype(&self.norm.weight), positions("Bert", ids, 0, self.context()));
        for other in [mask, types].into_iter().flatten().map(Tensor::shape) {
            assert!(
                other == ids.shape(),
                "Bert: shape {other} is not that of the ids, {}",
                ids.shape()
            );
        }
        let x = look_up(&self.tokens, ids, dtype)
            + look_up(&self.types, types.unwrap_or(&Tensor::from(0)), dtype)
            + look_up(&self.positions, &at, dtype);
        let masked = mask.iter().fold(AttentionOptions::new(), |options, mask| {
            options.mask(&mask.to_dtype(DType::Bool).slice(s![.., NewAxis, NewAxis]))
        });
        let x = self.dropout.forward(&self.norm.forward(&x));
        self.blocks.iter().fold(x, |x, block| block.forward(x, &masked))
    }
}

impl Layer for Bert {
    #[track_caller]
    fn forward(&self, ids: &Tensor) -> Tensor {
        self.hidden_states(ids, None, None)
    }
}
