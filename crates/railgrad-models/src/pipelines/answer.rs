//! The span of a context that answers a question.

use super::batching::{self, Limit, Parts, Windows, numbered};
use crate::failure::{ensure, error};
use crate::networks::bert::heads::Target;
use crate::pretrained::job::Job;
use crate::pretrained::source::Source;
use crate::text::tokenizer::encoding::tidy_span;
use crate::{BertWithHead, Tokenizer};
use railgrad::Result;
use railgrad::prelude::*;
use std::ops::Range;
use std::path::Path;

/// A [`BertWithHead`] for spans, with its tokenizer. It is a [`Module`] with the network's weights.
///
/// ```no_run
/// let name = "distilbert/distilbert-base-cased-distilled-squad";
/// let answerer = railgrad_models::QuestionAnswerer::from_pretrained(name)?;
/// println!("{}", answerer.answer("When did it open?", "The line opened in 1904.")?.text);
/// # Ok::<(), railgrad::Error>(())
/// ```
#[derive(Debug, Module)]
pub struct QuestionAnswerer {
    /// The network.
    #[module(flatten)]
    pub model: BertWithHead,
    /// What turns text into its ids.
    #[module(skip)]
    pub tokenizer: Tokenizer,
    #[module(skip)]
    limit: Limit,
}

/// A span of a context.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Answer {
    /// What the context has there.
    pub text: String,
    /// The offset of its first byte.
    pub start: usize,
    /// The offset after its last byte.
    pub end: usize,
    /// Its first token's logit for starting, plus its last token's for ending.
    pub score: f32,
    /// The same for the special token that opens the input, in the window where that is lowest. A model
    /// that was trained to abstain, as on SQuAD 2, does so by putting this above the `score`.
    pub null_score: f32,
}

impl QuestionAnswerer {
    /// The model in a folder, or of a name; see [Loading](crate#loading).
    ///
    /// # Errors
    /// Also if the model is for another job.
    pub fn from_pretrained(model: impl AsRef<Path>) -> Result<Self> {
        Source::load(model.as_ref(), |source| {
            let Parts { model, tokenizer, limit } =
                Parts::load(source, source.config("config.json")?, Job::Answer, Target::Spans)?;
            Ok(Self { model, tokenizer, limit })
        })
    }

    /// Writes a folder that loads again, here and in transformers; see [Saving](crate#saving).
    pub fn save_pretrained(&self, folder: impl AsRef<Path>) -> Result<()> {
        self.model.save_pretrained(&folder)?;
        self.tokenizer.save_pretrained(&folder)
    }

    /// The most tokens in the question and a window together, the special ones included.
    pub fn max_tokens(&self) -> usize {
        self.limit.max_tokens
    }

    /// The span with the highest score in a `context` of any length. One that does not fit beside the
    /// `question` is read in overlapping windows.
    ///
    /// # Errors
    /// If either is blank, or the question takes three quarters of a window or more and the context does not fit.
    pub fn answer(&self, question: &str, context: &str) -> Result<Answer> {
        Ok(self.answer_each(&[(question, context)])?.remove(0))
    }

    /// The same for each pair of a question and its context, in batches.
    pub fn answer_each(&self, pairs: &[(impl AsRef<str>, impl AsRef<str>)]) -> Result<Vec<Answer>> {
        no_grad(|| self.run(&mut pairs.iter().map(|(a, b)| (a.as_ref(), b.as_ref()))))
    }

    fn run(&self, pairs: &mut dyn Iterator<Item = (&str, &str)>) -> Result<Vec<Answer>> {
        let encoder = &self.model.encoder;
        let inputs = pairs.map(|(question, context)| {
            ensure!(!question.trim().is_empty(), Value, "it is blank");
            let encoding = self.tokenizer.tokenize_pair(question, context)?;
            let windows = Windows::over(encoding, 1, self.limit.max_tokens)?;
            let offsets = &windows.encoding.offsets[windows.place.clone()];
            let has_words = offsets.iter().any(|bytes| !is_blank(context, bytes));
            ensure!(has_words, Value, "its context is blank");
            let sequences = windows.sequences(encoder)?;
            Ok(((context, windows), sequences))
        });
        let logits = |states: &Tensor| self.model.logits_of_states(states);
        batching::map(encoder, numbered("question", inputs), logits, |(context, windows), rows| {
            best_span(context, &windows, &rows)
                .ok_or_else(|| error!(Value, "the model gives no span a score that is a number"))
        })
    }
}

/// Whether a token is only white space, which no answer starts or ends with.
fn is_blank(context: &str, bytes: &Range<usize>) -> bool {
    context.get(bytes.clone()).is_some_and(|text| text.trim().is_empty())
}

/// The best span of a `context`, given the logits `[tokens, 2]` in each of its `windows`.
fn best_span(context: &str, windows: &Windows, rows: &[Tensor]) -> Option<Answer> {
    let Windows { encoding, place, ranges } = windows;
    let mut best = None;
    let mut score = f32::NEG_INFINITY;
    let mut null_score = f32::INFINITY;
    for (range, row) in ranges.iter().zip(rows) {
        let logits: Vec<f32> = row.to_dtype(DType::F32).to_vec();
        null_score = null_score.min(logits[0] + logits[1]);
        let logits = &logits.as_chunks().0[place.start..];
        let tokens = encoding.offsets[place.clone()][range.clone()].iter().zip(logits);
        // The best span that ends at a token starts at the best start up to it.
        let mut start = 0;
        let mut of_start = f32::NEG_INFINITY;
        for (bytes, &[starting, ending]) in tokens.filter(|(bytes, _)| !is_blank(context, bytes)) {
            if starting > of_start {
                start = bytes.start;
                of_start = starting;
            }
            if of_start + ending > score {
                best = Some(start..bytes.end);
                score = of_start + ending;
            }
        }
    }
    let Range { start, end } = tidy_span(context, best?);
    Some(Answer { text: context[start..end].into(), start, end, score, null_score })
}
