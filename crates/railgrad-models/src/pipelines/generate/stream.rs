//! One text as it is generated, and the step that gives several such texts their next logits.

use super::TextGenerator;
use crate::GenerateOptions;
use crate::failure::{ensure, warn};
use crate::text::sampling::Sampler;
use crate::text::stops::StopStrings;
use crate::text::tokenizer::{Pieces, check_ids};
use railgrad::Result;
use railgrad::nn::KvCache;
use railgrad::prelude::*;
use std::iter::FusedIterator;
use std::marker::PhantomData;
use std::sync::{Arc, Once};

/// The tokens of a prompt that are read at once. More are faster, but take more memory.
const PROMPT_CHUNK: usize = 512;

/// The most new tokens that room is made for ahead. A text that ends early wastes the rest.
const RESERVED_TOKENS: usize = 1024;

/// A new token.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Token {
    /// Its number in the vocabulary.
    pub id: i64,
    /// What it adds to the text. A special token adds nothing. An unfinished character, and what may
    /// be the start of a stop string, come with a later token.
    pub text: String,
    /// The logarithm of its probability, if [`GenerateOptions::log_probabilities`] asks for it.
    pub log_probability: Option<f32>,
    /// The ids of as many of the likeliest tokens as that asks for, with theirs, best first.
    pub likeliest: Vec<(i64, f32)>,
}

/// No log-probability is NaN: such logits are an error.
impl Eq for Token {}

/// Why a [`Generation`] ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stop {
    /// Its last token is an end token.
    EndToken,
    /// It has as many tokens as were asked for.
    MaxTokens,
    /// The model cannot read another token.
    ContextFull,
    /// It gave an error.
    Failed,
    /// Its last token completed a stop string, which is left out of the text.
    StopString,
}

/// A text that is being generated: an iterator over its new tokens, the end token too.
///
/// It shares the weights with its generator and borrows nothing, so its lifetime is always `'static`,
/// and it can be moved to another thread.
#[derive(Debug)]
#[must_use = "no token is computed until it is asked for"]
pub struct Generation<'a> {
    generator: Arc<TextGenerator>,
    sampler: Sampler,
    /// They are made for the first step, since a batch may have very many texts that wait.
    caches: Vec<KvCache>,
    half_cache: bool,
    pieces: Pieces,
    stop_strings: StopStrings,
    /// The prompt and the new tokens.
    ids: Vec<i64>,
    prompt_len: usize,
    /// How many of those the model has read.
    read: usize,
    max_tokens: usize,
    stop: Option<Stop>,
    /// Whether the prompt is a bare text, although the model has a chat template.
    skips_template: bool,
    lifetime: PhantomData<&'a ()>,
}

impl Generation<'_> {
    pub(crate) fn new(
        generator: Arc<TextGenerator>,
        prompt: &[i64],
        options: &GenerateOptions,
    ) -> Result<Self> {
        let len = prompt.len();
        let context = generator.model.context();
        ensure!(len > 0, Value, "the prompt is empty, so there is nothing to continue");
        ensure!(
            len <= context,
            Value,
            "the prompt is too long: its {len} tokens are past the model's context of {context}"
        );
        check_ids(prompt, generator.model.vocabulary())?;
        let max_tokens = options.max_tokens.unwrap_or(usize::MAX);
        let stop_strings = options.stop_strings.as_ref().unwrap_or(&generator.stop_strings);
        Ok(Self {
            sampler: Sampler::new(options, generator.repetition_penalty)?,
            caches: Vec::new(),
            half_cache: options.half_cache,
            pieces: Pieces::after(prompt),
            stop_strings: StopStrings::new(stop_strings, &generator.tokenizer)?,
            ids: prompt.into(),
            prompt_len: len,
            read: 0,
            max_tokens,
            stop: (max_tokens == 0).then_some(Stop::MaxTokens),
            skips_template: false,
            generator,
            lifetime: PhantomData,
        })
    }

    /// The same, with a warning that leads to chat if an instruction-tuned model has nothing to add.
    pub(super) fn of_bare_text(self, has_template: bool) -> Self {
        Self { skips_template: has_template, ..self }
    }

    /// The same as a reply, whose text stands alone. It takes over the cache of the `earlier` reply as
    /// far as their ids agree, but for the last of its prompt, whose logits it needs.
    pub(crate) fn replying_after(mut self, earlier: Option<Self>) -> Self {
        self.pieces = Pieces::after(&[]);
        if let Some(earlier) = earlier.filter(|earlier| earlier.half_cache == self.half_cache) {
            let pairs = earlier.ids[..earlier.read].iter().zip(&self.ids[..self.prompt_len - 1]);
            self.read = pairs.take_while(|(old, new)| old == new).count();
            self.caches = earlier.caches;
            self.caches.iter_mut().for_each(|cache| cache.truncate(self.read));
        }
        self
    }

    /// The ids of the prompt.
    pub fn prompt_ids(&self) -> &[i64] {
        &self.ids[..self.prompt_len]
    }

    /// The ids that have been generated so far.
    pub fn new_ids(&self) -> &[i64] {
        &self.ids[self.prompt_len..]
    }

    /// Why it ended, if it has.
    pub fn stop(&self) -> Option<Stop> {
        self.stop
    }

    /// The text of all tokens that are still to come.
    pub fn into_text(self) -> Result<String> {
        self.map(|token| Ok(token?.text)).collect()
    }

    /// How many of its ids are in the cache.
    pub(crate) fn cached(&self) -> usize {
        self.read
    }

    /// Gives back the memory of a text that has ended.
    pub(super) fn free_caches(&mut self) {
        self.caches = Vec::new();
        self.read = 0;
    }

    /// The next token of each of `rows`, from one pass through the model. Either there is one row, or
    /// each has one unread token.
    pub(super) fn step(rows: &mut [&mut Self]) -> Vec<Result<Token>> {
        no_grad(|| {
            let mut logits = Self::read_chunk(rows);
            while rows[0].read < rows[0].ids.len() {
                logits = Self::read_chunk(rows);
            }
            let advance = |(row, logits): (&mut &mut Self, Tensor)| {
                row.advance(&logits).inspect_err(|_| row.stop = Some(Stop::Failed))
            };
            rows.iter_mut().zip(logits.unbind(0)).map(advance).collect()
        })
    }

    /// Reads a chunk of the unread ids of each row, and gives the logits `[rows, vocabulary]` after it.
    fn read_chunk(rows: &mut [&mut Self]) -> Tensor {
        let generator = rows[0].generator.clone();
        let len = PROMPT_CHUNK.min(rows[0].ids.len() - rows[0].read);
        let ids = rows.iter().flat_map(|row| &row.ids[row.read..][..len]).copied().collect();
        let ids = Tensor::from_vec(ids, [rows.len(), len]).expect("as many for each row");
        let mut caches = Vec::from_iter(rows.iter_mut().map(|row| row.caches()));
        let logits = generator.model.next_logits_of_each(&ids, &mut caches);
        rows.iter_mut().for_each(|row| row.read += len);
        logits
    }

    fn caches(&mut self) -> &mut [KvCache] {
        let model = &self.generator.model;
        let capacity = model.context().min(self.prompt_len + self.max_tokens.min(RESERVED_TOKENS));
        let new = || KvCache::with_capacity(capacity).half(self.half_cache);
        self.caches.resize_with(model.layers(), new);
        &mut self.caches
    }

    fn advance(&mut self, logits: &Tensor) -> Result<Token> {
        let TextGenerator { model, tokenizer, end_tokens, .. } = &*self.generator;
        let mut token = self.sampler.choose(logits, &self.ids, self.prompt_len)?;
        self.ids.push(token.id);
        let count = self.ids.len() - self.prompt_len;
        let stops = [
            (end_tokens.contains(&token.id), Stop::EndToken),
            (self.stop_strings.has_token(token.id), Stop::StopString),
            (count == self.max_tokens, Stop::MaxTokens),
            (self.read == model.context(), Stop::ContextFull),
        ];
        self.stop = stops.iter().find(|(holds, _)| *holds).map(|&(_, stop)| stop);
        let piece = self.pieces.push(tokenizer, token.id, self.stop.is_some())?;
        token.text = self.stop_strings.push(&piece, self.stop.is_some());
        if self.stop_strings.is_met() {
            self.stop = Some(Stop::StopString);
        }
        if self.skips_template && count == 1 && self.stop == Some(Stop::EndToken) {
            static ADVICE: Once = Once::new();
            ADVICE.call_once(|| {
                warn(
                    "the model ended the text at once. It is tuned for conversations, and a prompt \
                     gets no chat template: to ask it something, use `Chat`, or the example `chat`",
                );
            });
        }
        Ok(token)
    }
}

impl Iterator for Generation<'_> {
    type Item = Result<Token>;

    fn next(&mut self) -> Option<Result<Token>> {
        if self.stop.is_some() { None } else { Self::step(&mut [self]).pop() }
    }
}

impl FusedIterator for Generation<'_> {}
