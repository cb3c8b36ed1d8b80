//! How likely each label is for a text, or for a pair of texts.

use super::batching::{self, Limit, Parts, numbered};
use crate::failure::ensure;
use crate::networks::bert::heads::Target;
use crate::pretrained::job::Job;
use crate::pretrained::source::Source;
use crate::{Bert, BertWithHead, Encoding, Prediction, Tokenizer};
use railgrad::Result;
use railgrad::prelude::*;
use std::path::Path;

/// What the logits stand for.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Problem {
    SingleLabel,
    MultiLabel,
    Regression,
}

const PROBLEMS: [(&str, Problem); 3] = [
    ("single_label_classification", Problem::SingleLabel),
    ("multi_label_classification", Problem::MultiLabel),
    ("regression", Problem::Regression),
];

/// A [`BertWithHead`] for sequences, with its tokenizer. It is a [`Module`] with the network's weights.
///
/// ```no_run
/// let name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english";
/// let classifier = railgrad_models::TextClassifier::from_pretrained(name)?;
/// println!("{:?}", classifier.classify(&["A wonderful journey!"])?[0][0]);
/// # Ok::<(), railgrad::Error>(())
/// ```
#[derive(Debug, Module)]
pub struct TextClassifier {
    /// The network.
    #[module(flatten)]
    pub model: BertWithHead,
    /// What turns text into its ids.
    #[module(skip)]
    pub tokenizer: Tokenizer,
    #[module(skip)]
    limit: Limit,
    #[module(skip)]
    problem: Problem,
}

impl TextClassifier {
    /// The model in a folder, or of a name; see [Loading](crate#loading).
    ///
    /// # Errors
    /// Also if the model is for another job.
    pub fn from_pretrained(model: impl AsRef<Path>) -> Result<Self> {
        Source::load(model.as_ref(), |source| {
            let config = source.config("config.json")?;
            let problem = config.clone().choice("problem_type", PROBLEMS[0].0, &PROBLEMS)?;
            let Parts { model, tokenizer, limit } =
                Parts::load(source, config, Job::ClassifyText, Target::Sequences)?;
            Ok(Self { model, tokenizer, limit, problem })
        })
    }

    /// Any encoder that [`Bert`] loads, with an untrained head for these `labels`, of which a text has one.
    ///
    /// # Errors
    /// Also if there are no labels.
    pub fn with_new_head(model: impl AsRef<Path>, labels: &[impl AsRef<str>]) -> Result<Self> {
        Source::load(model.as_ref(), |source| {
            ensure!(!labels.is_empty(), Value, "a head needs a label or more");
            let encoder = Bert::load(source, source.config("config.json")?)?;
            Ok(Self {
                limit: Limit::new(&encoder, Limit::of_tokenizer(source)?),
                model: encoder.with_sequence_head(labels),
                tokenizer: Tokenizer::load(source)?,
                problem: Problem::SingleLabel,
            })
        })
    }

    /// Writes a folder that loads again, here and in transformers; see [Saving](crate#saving).
    pub fn save_pretrained(&self, folder: impl AsRef<Path>) -> Result<()> {
        self.model.save_pretrained(&folder)?;
        self.tokenizer.save_pretrained(&folder)
    }

    /// Whether a text past [`max_tokens`](Self::max_tokens) is cut short. Otherwise, which is the
    /// default, it is an error.
    #[must_use]
    pub fn truncate(mut self, truncate: bool) -> Self {
        self.limit.truncates = truncate;
        self
    }

    /// The most tokens in a text or a pair, the special ones included.
    pub fn max_tokens(&self) -> usize {
        self.limit.max_tokens
    }

    /// For each text, every label with its probability, the likeliest first.
    ///
    /// # Errors
    /// If a text is too long, and is not to be [truncated](Self::truncate), or the model is a regression.
    pub fn classify(&self, texts: &[impl AsRef<str>]) -> Result<Vec<Vec<Prediction>>> {
        self.predictions(&|| self.logits(texts))
    }

    /// The same for pairs, such as a premise and a hypothesis.
    pub fn classify_pairs(
        &self,
        pairs: &[(impl AsRef<str>, impl AsRef<str>)],
    ) -> Result<Vec<Vec<Prediction>>> {
        self.predictions(&|| self.logits_of_pairs(pairs))
    }

    /// The logits `[texts, labels]`, in the texts' order. They are tracked only in training mode.
    pub fn logits(&self, texts: &[impl AsRef<str>]) -> Result<Tensor> {
        self.run("text", &mut texts.iter().map(|text| self.tokenizer.tokenize(text.as_ref())))
    }

    /// The same for pairs.
    pub fn logits_of_pairs(&self, pairs: &[(impl AsRef<str>, impl AsRef<str>)]) -> Result<Tensor> {
        let pairs = pairs.iter().map(|(first, second)| [first.as_ref(), second.as_ref()]);
        self.run("pair", &mut pairs.map(|[a, b]| self.tokenizer.tokenize_pair(a, b)))
    }

    fn run(
        &self,
        noun: &str,
        inputs: &mut dyn Iterator<Item = Result<Encoding>>,
    ) -> Result<Tensor> {
        let Self { model, tokenizer, limit, .. } = self;
        let sequences = inputs.map(|encoding| limit.fit(&model.encoder, tokenizer, encoding?));
        let logits = |states: &Tensor| model.logits_of_states(states);
        batching::rows(&model.encoder, numbered(noun, sequences), logits, model.labels().len())
    }

    fn predictions(&self, logits: &dyn Fn() -> Result<Tensor>) -> Result<Vec<Vec<Prediction>>> {
        ensure!(
            self.problem != Problem::Regression,
            Unsupported,
            "the model's `problem_type` is regression, so it has no probabilities; `logits` gives its values"
        );
        let labels = self.model.labels();
        let logits = no_grad(logits)?.to_dtype(DType::F32);
        let are_independent = self.problem == Problem::MultiLabel || labels.len() == 1;
        let probabilities = if are_independent { logits.sigmoid() } else { logits.softmax(1) };
        let prediction = |(class, &probability): (usize, &f32)| Prediction {
            class,
            label: Some(labels[class].clone()),
            probability,
        };
        let ranked = |row: &[f32]| {
            let mut predictions: Vec<_> = row.iter().enumerate().map(prediction).collect();
            predictions.sort_by(|a, b| b.probability.total_cmp(&a.probability));
            predictions
        };
        Ok(probabilities.to_vec().chunks(labels.len()).map(ranked).collect())
    }
}
