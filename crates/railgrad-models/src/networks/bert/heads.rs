//! An encoder with a head for a task: logits for each sequence, for each token, or for the ends of a span.

use super::Bert;
use super::family::{PRETRAINING_HEADS, Variant};
use crate::failure::{ensure, error};
use crate::networks::named::Named;
use crate::pretrained::config::Config;
use crate::pretrained::json::Object;
use crate::pretrained::source::Source;
use crate::pretrained::weights::Weights;
use railgrad::Result;
use railgrad::nn::{Activation, Epilogue, Share, Visitor, init};
use railgrad::prelude::*;
use std::collections::BTreeMap;
use std::path::Path;

/// What a head gives logits for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Target {
    Sequences,
    Spans,
    Tokens,
}

impl Target {
    /// The end of its architectures' names.
    fn architecture(self) -> &'static str {
        match self {
            Self::Sequences => "ForSequenceClassification",
            Self::Spans => "ForQuestionAnswering",
            Self::Tokens => "ForTokenClassification",
        }
    }

    /// The target of the architecture that `config` names, if it names one.
    fn named(config: &Config) -> Result<Option<Self>> {
        let names: Vec<String> = config.clone().get("architectures", Vec::new())?;
        let Some(name) = names.first() else { return Ok(None) };
        let all = [Self::Sequences, Self::Spans, Self::Tokens];
        let found = all.into_iter().find(|target| name.ends_with(target.architecture()));
        ensure!(
            found.is_some(),
            Unsupported,
            "it is a {name}, which has no head for sequences, tokens or spans; `Bert` loads its encoder, and can give that a new head"
        );
        Ok(found)
    }
}

#[derive(Debug, Module)]
struct Head {
    /// What a head for sequences first makes of the state of the first token.
    #[module(flatten)]
    pooler: Option<Pooler>,
    dropout: nn::Dropout,
    #[module(flatten)]
    output: Named<nn::Linear>,
}

#[derive(Debug, Module)]
struct Pooler {
    dropout: nn::Dropout,
    #[module(flatten)]
    dense: Named<nn::Linear>,
    #[module(skip)]
    activation: Activation,
}

impl Head {
    fn forward(&self, states: &Tensor) -> Tensor {
        let features = self.pooler.as_ref().map_or(states.clone(), |pooler| {
            let first = pooler.dropout.forward(&states.select(1, 0));
            pooler.dense.forward_with(&first, Epilogue::new().activation(pooler.activation))
        });
        self.output.forward(&self.dropout.forward(&features))
    }

    /// A head for the `encoder`, from which it takes the pooler. `linear` gives each other layer, by
    /// its name and its `[inputs, outputs]`.
    fn new(
        encoder: &mut Bert,
        target: Target,
        outputs: usize,
        mut linear: impl FnMut(&str, [usize; 2]) -> Result<nn::Linear>,
    ) -> Result<Self> {
        let settings = &encoder.settings;
        let width = settings.width;
        let [hidden, last] = settings.variant.names().sequence_head;
        let (name, dropout) = match target {
            Target::Sequences => (last, settings.dropouts.sequence_head),
            Target::Spans => ("qa_outputs", settings.dropouts.span_head),
            Target::Tokens => ("classifier", settings.dropouts.token_head),
        };
        // Only BERT's head for sequences has a use for it.
        let own = encoder.pooler.take().filter(|_| settings.variant == Variant::Bert);
        let pooler = || -> Result<_> {
            let part = own.map_or_else(|| linear(hidden, [width; 2]), Ok)?;
            let (dropout, activation) = match settings.variant {
                Variant::Bert => (0.0, Activation::Tanh),
                Variant::DistilBert => (0.0, Activation::Relu),
                Variant::MpNet | Variant::Roberta => (dropout, Activation::Tanh),
            };
            let dense = Named { name: hidden, part };
            Ok(Pooler { dropout: nn::Dropout::new(dropout), dense, activation })
        };
        let mut head = Self {
            pooler: (target == Target::Sequences).then(pooler).transpose()?,
            dropout: nn::Dropout::new(dropout),
            output: Named { name, part: linear(name, [width, outputs])? },
        };
        head.set_training(encoder.mode.is_training());
        Ok(head)
    }
}

/// A [`Bert`] with a head for a task. As a [`Layer`], it maps ids `[batch, tokens]` without padding to logits:
///
/// | head for | transformers' name ends in | logits |
/// |---|---|---|
/// | sequences | `ForSequenceClassification` | `[batch, labels]` |
/// | tokens | `ForTokenClassification` | `[batch, tokens, labels]` |
/// | spans | `ForQuestionAnswering` | `[batch, tokens, 2]`, for starting and for ending the span |
#[derive(Debug)]
#[doc(alias("AutoModelForQuestionAnswering", "AutoModelForSequenceClassification"))]
#[doc(alias("AutoModelForTokenClassification"))]
pub struct BertWithHead {
    /// The network under the head. Its pooler, if the head uses one, belongs to the head.
    pub encoder: Bert,
    head: Head,
    target: Target,
    labels: Vec<String>,
}

impl BertWithHead {
    /// The model in a folder, or of a name such as `dslim/bert-base-NER`, with the head that its
    /// config names; see [Loading](crate#loading).
    pub fn from_pretrained(model: impl AsRef<Path>) -> Result<Self> {
        Source::load(model.as_ref(), |source| {
            Self::load(source, source.config("config.json")?, None)
        })
    }

    /// `presumed` stands in where the config names no architecture.
    pub(crate) fn load(source: &Source, config: Config, presumed: Option<Target>) -> Result<Self> {
        let target = Target::named(&config)?.or(presumed).ok_or_else(|| {
            error!(Format, "config.json: `architectures` is missing, so the head is unknown")
        })?;
        let mut labelling = config.clone();
        let mut encoder = Bert::load(source, config)?;
        ensure!(
            encoder.task_tensor().is_some(),
            Format,
            "its weights have no head for a task; `SentenceEncoder` embeds with such a model, and `Bert` can give it a new head"
        );
        let mut names: BTreeMap<usize, String> = labelling.get("id2label", BTreeMap::new())?;
        let count = match target {
            Target::Spans => 2,
            _ => labelling.size("num_labels", if names.is_empty() { 2 } else { names.len() })?,
        };
        let mut weights = Weights::from(std::mem::take(&mut encoder.head));
        weights.take_head(&PRETRAINING_HEADS, None);
        let linear = |name: &str, dims| weights.linear(name, dims, true);
        let head = Head::new(&mut encoder, target, count, linear)?;
        weights.finish()?;
        let labels = (0..count).map(|id| names.remove(&id).unwrap_or(format!("LABEL_{id}")));
        let labels = labels.filter(|_| target != Target::Spans).collect();
        Ok(Self { encoder, head, target, labels })
    }

    /// Writes a folder that loads again, here and in transformers, with the tokenizer that the model
    /// came with; see [Saving](crate#saving).
    pub fn save_pretrained(&self, folder: impl AsRef<Path>) -> Result<()> {
        let mut config = self.encoder.origin.config();
        let architectures = self.encoder.architectures(self.target.architecture());
        config.insert("architectures".into(), architectures);
        config.retain(|key, _| !["id2label", "label2id", "num_labels"].contains(&key.as_str()));
        if !self.labels.is_empty() {
            let labels = || self.labels.iter().cloned().enumerate();
            let by_id: Object = labels().map(|(id, it)| (id.to_string(), it.into())).collect();
            let by_label: Object = labels().map(|(id, it)| (it, id.into())).collect();
            config.insert("id2label".into(), by_id.into());
            config.insert("label2id".into(), by_label.into());
        }
        self.encoder.origin.save(folder.as_ref(), &self.state_dict(), config)
    }

    /// The name of each logit. A head for spans has none.
    pub fn labels(&self) -> &[String] {
        &self.labels
    }

    /// The logits for the arguments of [`Bert::hidden_states`].
    #[track_caller]
    pub fn logits(&self, ids: &Tensor, mask: Option<&Tensor>, types: Option<&Tensor>) -> Tensor {
        self.logits_of_states(&self.encoder.hidden_states(ids, mask, types))
    }

    pub(crate) fn logits_of_states(&self, states: &Tensor) -> Tensor {
        self.head.forward(states)
    }
}

/// New heads, for fine-tuning. Each replaces the head that the checkpoint had. Its weights are drawn
/// as transformers draws them, with the config's `initializer_range`.
impl Bert {
    /// With a new head that gives each sequence a logit for each of the `labels`. A reranker has one.
    ///
    /// # Panics
    /// If there are no labels.
    #[track_caller]
    pub fn with_sequence_head(self, labels: &[impl AsRef<str>]) -> BertWithHead {
        self.with_head(Target::Sequences, labels.iter().map(|it| it.as_ref().into()).collect())
    }

    /// With a new head that gives each token a logit for each of the `labels`, such as `O` and `B-PER`.
    ///
    /// # Panics
    /// If there are no labels.
    #[track_caller]
    pub fn with_token_head(self, labels: &[impl AsRef<str>]) -> BertWithHead {
        self.with_head(Target::Tokens, labels.iter().map(|it| it.as_ref().into()).collect())
    }

    /// With a new head that gives each token a logit for starting an answer, and one for ending it.
    pub fn with_span_head(self) -> BertWithHead {
        self.with_head(Target::Spans, Vec::new())
    }

    #[track_caller]
    fn with_head(mut self, target: Target, labels: Vec<String>) -> BertWithHead {
        let count = if target == Target::Spans { 2 } else { labels.len() };
        assert!(count > 0, "Bert: a head needs a label or more");
        let scale = self.settings.initial_scale;
        let dtype = self.dtype();
        let drawn = |_: &str, [inputs, outputs]: [usize; 2]| {
            let mut layer = nn::Linear::new(inputs, outputs);
            init::normal(&layer.weight, 0.0, scale);
            layer.bias.iter().for_each(init::zeros);
            layer.to_dtype(dtype);
            Ok(layer)
        };
        let head = Head::new(&mut self, target, count, drawn).expect("a new layer needs no file");
        self.head.clear();
        self.origin = self.origin.for_new_head();
        BertWithHead { encoder: self, head, target, labels }
    }
}

// By hand, since the encoder's name depends on its variant.
impl Module for BertWithHead {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        visitor.child(self.encoder.settings.variant.names().encoder, &self.encoder);
        self.head.visit(visitor);
    }
}

impl Share for BertWithHead {
    fn share_fields(&self) -> Self {
        Self {
            encoder: self.encoder.share_fields(),
            head: self.head.share_fields(),
            target: self.target,
            labels: self.labels.clone(),
        }
    }
}

impl Layer for BertWithHead {
    #[track_caller]
    fn forward(&self, ids: &Tensor) -> Tensor {
        self.logits(ids, None, None)
    }
}
