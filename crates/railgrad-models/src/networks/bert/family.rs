//! What tells the members of BERT's family apart: their names for things, and their settings.

use crate::networks::activation::Activation;
use crate::pretrained::config::Config;
use crate::pretrained::job::ENCODERS;
use railgrad::Result;

/// The networks that differ. XLM-R and CamemBERT are RoBERTa with other vocabularies.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Variant {
    Bert,
    /// It has no token types, and no dropout after attention.
    DistilBert,
    /// RoBERTa without token types, and with a bias on attention for each distance.
    MpNet,
    /// Its positions count on from the id of the padding, and pass over padding.
    Roberta,
}

/// Each `model_type`, with the start of its architectures' names.
const MEMBERS: [(&str, (Variant, &str)); ENCODERS.len()] = [
    ("bert", (Variant::Bert, "Bert")),
    ("camembert", (Variant::Roberta, "Camembert")),
    ("distilbert", (Variant::DistilBert, "DistilBert")),
    ("mpnet", (Variant::MpNet, "MPNet")),
    ("roberta", (Variant::Roberta, "Roberta")),
    ("xlm-roberta", (Variant::Roberta, "XLMRoberta")),
];

/// The ends of those names. All but the first put a head on the encoder.
const ARCHITECTURES: [&str; 8] = [
    "Model",
    "ForMaskedLM",
    "ForMultipleChoice",
    "ForNextSentencePrediction",
    "ForPreTraining",
    "ForQuestionAnswering",
    "ForSequenceClassification",
    "ForTokenClassification",
];

/// How the names of the tensors start in the heads of pretraining.
pub(super) const PRETRAINING_HEADS: [&str; 3] = ["cls.", "lm_head.", "vocab_"];

/// The same for the heads of tasks.
pub(super) const TASK_HEADS: [&str; 3] = ["classifier.", "pre_classifier.", "qa_outputs."];

/// The names of a variant's parts in a checkpoint.
#[derive(Debug)]
pub(super) struct Names {
    /// The encoder's, beside a head.
    pub encoder: &'static str,
    pub blocks: &'static str,
    pub query: &'static str,
    pub key: &'static str,
    pub value: &'static str,
    /// The projection and the norm that end the attention.
    pub attended: [&'static str; 2],
    pub up: &'static str,
    /// Those that end the block.
    pub down: [&'static str; 2],
    /// The weight that predicts masked tokens, which may be tied to their table.
    pub decoder: &'static str,
    /// The two layers of a head for sequences.
    pub sequence_head: [&'static str; 2],
}

const BERT: Names = Names {
    encoder: "bert",
    blocks: "encoder.layer",
    query: "attention.self.query",
    key: "attention.self.key",
    value: "attention.self.value",
    attended: ["attention.output.dense", "attention.output.LayerNorm"],
    up: "intermediate.dense",
    down: ["output.dense", "output.LayerNorm"],
    decoder: "cls.predictions.decoder.weight",
    sequence_head: ["bert.pooler.dense", "classifier"],
};

const ROBERTA: Names = Names {
    encoder: "roberta",
    decoder: "lm_head.decoder.weight",
    sequence_head: ["classifier.dense", "classifier.out_proj"],
    ..BERT
};

const MPNET: Names = Names {
    encoder: "mpnet",
    query: "attention.attn.q",
    key: "attention.attn.k",
    value: "attention.attn.v",
    attended: ["attention.attn.o", "attention.LayerNorm"],
    ..ROBERTA
};

const DISTILBERT: Names = Names {
    encoder: "distilbert",
    blocks: "transformer.layer",
    query: "attention.q_lin",
    key: "attention.k_lin",
    value: "attention.v_lin",
    attended: ["attention.out_lin", "sa_layer_norm"],
    up: "ffn.lin1",
    down: ["ffn.lin2", "output_layer_norm"],
    decoder: "vocab_projector.weight",
    sequence_head: ["pre_classifier", "classifier"],
};

impl Variant {
    pub fn names(self) -> &'static Names {
        match self {
            Self::Bert => &BERT,
            Self::DistilBert => &DISTILBERT,
            Self::MpNet => &MPNET,
            Self::Roberta => &ROBERTA,
        }
    }
}

/// The probabilities of dropout.
#[derive(Clone, Debug)]
pub(super) struct Dropouts {
    pub states: f64,
    pub attention: f64,
    /// On the attention's projection.
    pub attended: f64,
    pub sequence_head: f64,
    pub token_head: f64,
    pub span_head: f64,
}

impl Dropouts {
    fn read(config: &mut Config, variant: Variant) -> Result<Self> {
        if variant == Variant::DistilBert {
            let states = config.probability("dropout", 0.1)?;
            return Ok(Self {
                states,
                attention: config.probability("attention_dropout", 0.1)?,
                attended: 0.0,
                sequence_head: config.probability("seq_classif_dropout", 0.2)?,
                token_head: states,
                span_head: config.probability("qa_dropout", 0.1)?,
            });
        }
        let states = config.probability("hidden_dropout_prob", 0.1)?;
        let head = match variant {
            Variant::MpNet => states,
            _ => config.probability("classifier_dropout", states)?,
        };
        Ok(Self {
            states,
            attention: config.probability("attention_probs_dropout_prob", 0.1)?,
            attended: states,
            sequence_head: head,
            token_head: head,
            span_head: 0.0,
        })
    }
}

/// What `config.json` says of an encoder.
#[derive(Clone, Debug)]
pub(super) struct Settings {
    pub variant: Variant,
    /// The start of its architectures' names.
    pub title: &'static str,
    pub vocabulary: usize,
    /// The number of token types, if it has any.
    pub types: Option<usize>,
    /// The rows of the table of positions.
    pub positions: usize,
    pub width: usize,
    pub heads: usize,
    pub layers: usize,
    pub inner: usize,
    pub activation: Activation,
    pub eps: f64,
    pub padding: i64,
    pub is_tied: bool,
    pub dropouts: Dropouts,
    /// The standard deviation of a new head's weights.
    pub initial_scale: f64,
}

impl Settings {
    pub fn read(mut config: Config) -> Result<Self> {
        let model_type = config.family(&ENCODERS, "encode text")?.to_owned();
        let (variant, title) = config.clone().choice("model_type", "", &MEMBERS)?;
        let architectures = ARCHITECTURES.map(|end| format!("{title}{end}"));
        config.expect_model(&model_type, &architectures.each_ref().map(String::as_str))?;

        // DistilBERT has keys of its own, which yield to the common ones for the first three.
        let mut width = 768;
        let mut heads = 12;
        let mut layers = 12;
        let mut eps = 1e-12;
        let mut keys = ["intermediate_size", "hidden_act"];
        if variant == Variant::DistilBert {
            width = config.size("dim", width)?;
            heads = config.size("n_heads", heads)?;
            layers = config.size("n_layers", 6)?;
            keys = ["hidden_dim", "activation"];
        } else {
            eps = config.positive("layer_norm_eps", eps)?;
        }
        let [inner_key, activation_key] = keys;
        let has_types = matches!(variant, Variant::Bert | Variant::Roberta);
        let is_mpnet = variant == Variant::MpNet;
        let settings = Self {
            variant,
            title,
            vocabulary: config.size("vocab_size", if is_mpnet { 30527 } else { 30522 })?,
            types: has_types.then(|| config.size("type_vocab_size", 2)).transpose()?,
            positions: config.size("max_position_embeddings", 512)?,
            width: config.size("hidden_size", width)?,
            heads: config.size("num_attention_heads", heads)?,
            layers: config.size("num_hidden_layers", layers)?,
            inner: config.size(inner_key, 3072)?,
            activation: Activation::read(&mut config, activation_key, "gelu")?,
            eps,
            padding: match variant {
                Variant::Bert | Variant::DistilBert => config.get("pad_token_id", 0)?,
                Variant::MpNet => 1,
                Variant::Roberta => config.get::<u32>("pad_token_id", 1)?.into(),
            },
            is_tied: config.get("tie_word_embeddings", true)?,
            dropouts: Dropouts::read(&mut config, variant)?,
            initial_scale: config.get::<f64>("initializer_range", 0.02)?.abs(),
        };
        config.check(
            settings.width.is_multiple_of(settings.heads),
            "the number of heads does not divide the width",
        )?;
        config.check(
            settings.first_position() < settings.positions,
            "`max_position_embeddings` leaves no position after `pad_token_id`",
        )?;
        config.only("position_embedding_type", "absolute")?;
        config.only("relative_attention_num_buckets", super::distances::BUCKETS)?;
        config.refuse("is_causal is_decoder")?;
        // These concern heads or the first weights, or are left over from the first releases.
        config.skip(
            "classifier_dropout directionality pooler_fc_size pooler_num_attention_heads \
             pooler_num_fc_layers pooler_size_per_head pooler_type \
             sbert_ce_default_activation_function sentence_transformers sinusoidal_pos_embds \
             tie_weights_",
        );
        config.finish().map(|()| settings)
    }

    /// The id that takes up no position, where positions count on from it.
    pub fn skipped_id(&self) -> Option<i64> {
        matches!(self.variant, Variant::MpNet | Variant::Roberta).then_some(self.padding)
    }

    pub fn first_position(&self) -> usize {
        self.skipped_id().map_or(0, |id| (id as usize).saturating_add(1))
    }
}
