//! How well each document answers a query, by a cross-encoder, which reads the two together.

use super::batching::{self, Limit, Parts, numbered};
use crate::failure::ensure;
use crate::networks::bert::heads::Target;
use crate::pretrained::job::Job;
use crate::pretrained::source::Source;
use crate::{BertWithHead, Tokenizer};
use railgrad::Result;
use railgrad::prelude::*;
use std::path::Path;

/// A [`BertWithHead`] of one logit, with its tokenizer. It is a [`Module`] with the network's weights.
///
/// ```no_run
/// let reranker = railgrad_models::Reranker::from_pretrained("cross-encoder/ms-marco-MiniLM-L6-v2")?;
/// let documents = ["Bread needs flour.", "The Gotthard tunnel is 57 km long."];
/// println!("{}", documents[reranker.rerank("the longest tunnel", &documents)?[0].index]);
/// # Ok::<(), railgrad::Error>(())
/// ```
#[derive(Debug, Module)]
#[doc(alias("CrossEncoder"))]
pub struct Reranker {
    /// The network.
    #[module(flatten)]
    pub model: BertWithHead,
    /// What turns text into its ids.
    #[module(skip)]
    pub tokenizer: Tokenizer,
    #[module(skip)]
    limit: Limit,
}

/// A document, and how well it answers the query.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Ranked {
    /// Its place among the documents that were given.
    pub index: usize,
    /// Its logit. Higher is better.
    pub score: f32,
}

impl Reranker {
    /// The model in a folder, or of a name; see [Loading](crate#loading).
    ///
    /// # Errors
    /// Also if the model is for another job, or has more than one logit.
    pub fn from_pretrained(model: impl AsRef<Path>) -> Result<Self> {
        Source::load(model.as_ref(), |source| {
            let config = source.config("config.json")?;
            let Parts { model, tokenizer, limit } =
                Parts::load(source, config, Job::Rerank, Target::Sequences)?;
            let count = model.labels().len();
            ensure!(
                count == 1,
                Unsupported,
                "it has {count} logits: {}",
                Job::ClassifyText.advice()
            );
            source
                .config_or_empty("config_sentence_transformers.json")?
                .refuse("default_prompt_name")?;
            Ok(Self { model, tokenizer, limit })
        })
    }

    /// Writes a folder that loads again, here and in transformers; see [Saving](crate#saving).
    pub fn save_pretrained(&self, folder: impl AsRef<Path>) -> Result<()> {
        self.model.save_pretrained(&folder)?;
        self.tokenizer.save_pretrained(&folder)
    }

    /// Whether a pair past [`max_tokens`](Self::max_tokens) is cut short, its longer text first, as it
    /// is in sentence-transformers. Otherwise, which is the default, it is an error.
    #[must_use]
    pub fn truncate(mut self, truncate: bool) -> Self {
        self.limit.truncates = truncate;
        self
    }

    /// The most tokens in the query and a document together, the special ones included.
    pub fn max_tokens(&self) -> usize {
        self.limit.max_tokens
    }

    /// The logits `[documents]`, in the documents' order. They are tracked only in training mode.
    ///
    /// # Errors
    /// If a pair is too long, and is not to be [truncated](Self::truncate).
    #[doc(alias("predict"))]
    pub fn scores(&self, query: &str, documents: &[impl AsRef<str>]) -> Result<Tensor> {
        self.scores_of(query, &mut documents.iter().map(AsRef::as_ref))
    }

    fn scores_of(&self, query: &str, documents: &mut dyn Iterator<Item = &str>) -> Result<Tensor> {
        let Self { model, tokenizer, limit } = self;
        let pair = |it| limit.fit(&model.encoder, tokenizer, tokenizer.tokenize_pair(query, it)?);
        let pairs = numbered("the query with document", documents.map(pair));
        let logits = batching::rows(&model.encoder, pairs, |x| model.logits_of_states(x), 1)?;
        Ok(logits.squeeze_dims(1))
    }

    /// The documents by their [`scores`](Self::scores), the best first.
    #[doc(alias("rank"))]
    pub fn rerank(&self, query: &str, documents: &[impl AsRef<str>]) -> Result<Vec<Ranked>> {
        no_grad(|| self.scores(query, documents)).map(ranking)
    }
}

fn ranking(scores: Tensor) -> Vec<Ranked> {
    let scores = scores.to_dtype(DType::F32).to_vec().into_iter().enumerate();
    let mut ranking: Vec<_> = scores.map(|(index, score)| Ranked { index, score }).collect();
    ranking.sort_by(|a, b| b.score.total_cmp(&a.score));
    ranking
}
