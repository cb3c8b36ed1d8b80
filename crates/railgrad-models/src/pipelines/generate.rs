//! Continuing a text, token by token.

use crate::failure::{ensure, error};
use crate::pipelines::screen::{Factors, Screen};
use crate::pretrained::config::Config;
use crate::pretrained::folder::Folder;
use crate::pretrained::json::Object;
use crate::pretrained::source::Source;
use crate::text::sampling::Sampler;
use crate::text::tokenizer::{Pieces, check_ids};
use crate::{GenerateOptions, Gpt2, Llama, Tokenizer};
use railgrad::Result;
use railgrad::nn::KvCache;
use railgrad::prelude::*;
use serde_json::Value;
use std::fmt;
use std::iter::FusedIterator;
use std::path::Path;

/// The tokens of a prompt that are read at once. More are faster, but take more memory.
const PROMPT_CHUNK: usize = 256;

/// The most new tokens that room is made for ahead. A text that ends early wastes the rest.
const RESERVED_TOKENS: usize = 1024;

/// The settings of generation that are the caller's choice, or that leave a greedy text as it is.
const CALLERS_SETTINGS: &str = "assistant_confidence_threshold assistant_lookbehind cache_config \
    cache_implementation compile_config disable_compile epsilon_cutoff eta_cutoff low_memory \
    max_cache_len max_new_tokens max_time min_p num_assistant_tokens num_assistant_tokens_schedule \
    output_logits output_scores prefill_chunk_size prompt_lookup_num_tokens remove_invalid_values \
    renormalize_logits return_dict_in_generate target_lookbehind top_h";

/// A network that predicts the next token. As a [`Layer`], it maps ids `[batch, tokens]` to logits
/// `[batch, tokens, vocabulary]`, in which padding on the right changes no earlier token's.
pub trait LanguageModel: Layer + Send + Sync {
    /// The number of ids.
    fn vocabulary(&self) -> usize;

    /// The most tokens that it takes.
    fn context(&self) -> usize;

    /// The number of its attention layers, each of which needs a cache.
    fn layers(&self) -> usize;

    /// The logits `[batch, vocabulary]` of the token after ids `[batch, tokens]`, which follow those
    /// that the `caches` have seen, and are added to them. This crate's networks drop nothing out
    /// here, in either mode.
    ///
    /// # Panics
    /// If there is not one cache for each layer, or no id, or the tokens do not fit the context.
    fn next_logits(&self, ids: &Tensor, caches: &mut [KvCache]) -> Tensor;

    /// Writes the network and its config to a folder, for [`TextGenerator::save_pretrained`].
    ///
    /// # Errors
    /// Always, unless it is implemented.
    fn save_pretrained(&self, _folder: &Path) -> Result<()> {
        Err(error!(Unsupported, "this `LanguageModel` does not implement `save_pretrained`"))
    }

    /// What [`next_logits`](Self::next_logits) would multiply last. Only this crate can give that.
    #[doc(hidden)]
    fn next_factors(&self, _ids: &Tensor, _caches: &mut [KvCache]) -> Option<Factors> {
        None
    }
}

/// A language model with its tokenizer.
#[non_exhaustive]
pub struct TextGenerator {
    /// The network, which can be fine-tuned where it is.
    pub model: Box<dyn LanguageModel>,
    /// What turns text into its ids, and back.
    pub tokenizer: Tokenizer,
    /// The tokens that end a text.
    pub end_tokens: Vec<i64>,
    repetition_penalty: f64,
    /// What `generation_config.json` had, for saving.
    published: Object,
    screen: Screen,
}

/// Refuses the settings that would change a greedy text and are not implemented.
fn check_settings(settings: &mut Config) -> Result<()> {
    for key in ["encoder_repetition_penalty", "guidance_scale", "num_beam_groups", "num_beams"] {
        settings.only(key, 1)?;
    }
    settings.only("forced_bos_token_id", Value::Null)?;
    settings.only("forced_eos_token_id", Value::Null)?;
    settings.refuse(
        "bad_words_ids begin_suppress_tokens constraints dola_layers encoder_no_repeat_ngram_size \
         exponential_decay_length_penalty force_words_ids min_length min_new_tokens \
         no_repeat_ngram_size penalty_alpha sequence_bias stop_strings suppress_tokens \
         token_healing watermarking_config",
    )
}

fn end_tokens(settings: &mut Config) -> Result<Option<Vec<i64>>> {
    match settings.clone().optional("eos_token_id") {
        Ok(id) => Ok(id.map(|id| vec![id])),
        Err(_) => settings.optional("eos_token_id"),
    }
}

impl TextGenerator {
    /// A generator for a model of your own.
    pub fn new(
        model: impl LanguageModel + 'static,
        tokenizer: Tokenizer,
        end_tokens: &[i64],
    ) -> Self {
        Self {
            model: Box::new(model),
            tokenizer,
            end_tokens: end_tokens.into(),
            repetition_penalty: 1.0,
            published: Object::new(),
            screen: Screen::default(),
        }
    }

    /// The [`Gpt2`] or [`Llama`] in a folder, or of a name; see [Loading](crate#loading). Its
    /// `generation_config.json` gives the end tokens and the repetition penalty. Sampling and the
    /// length are the caller's choice.
    pub fn from_pretrained(model: impl AsRef<Path>) -> Result<Self> {
        Source::load(model.as_ref(), Self::load)
    }

    fn load(source: &Source) -> Result<Self> {
        let mut config = source.config("config.json")?;
        let is_llama = config.family(&["gpt2", "llama"], "generate text")? == "llama";
        let own = source.optional_config("generation_config.json")?;
        let (has_own, mut settings) = (own.is_some(), own.unwrap_or(config.clone()));
        let mut published = settings.to_object();
        published.retain(|key, _| has_own || key.ends_with("_token_id"));
        check_settings(&mut settings)?;
        let repetition_penalty = settings.positive("repetition_penalty", 1.0)?;
        let end_tokens =
            end_tokens(&mut settings)?.or(end_tokens(&mut config)?).unwrap_or_default();
        if has_own {
            settings.skip(CALLERS_SETTINGS);
            settings.finish()?;
        }
        let tokenizer = Tokenizer::load(source)?;
        let model: Box<dyn LanguageModel> = match is_llama {
            true => Box::new(Llama::load(source, config)?),
            false => Box::new(Gpt2::load(source, config)?),
        };
        let screen = Screen::default();
        Ok(Self { model, tokenizer, end_tokens, repetition_penalty, published, screen })
    }

    /// Writes the network, the tokenizer and the end tokens to a folder; see [Saving](crate#saving).
    pub fn save_pretrained(&self, folder: impl AsRef<Path>) -> Result<()> {
        let folder = folder.as_ref();
        self.model.save_pretrained(folder)?;
        self.tokenizer.save_pretrained(folder)?;
        let mut settings = self.published.clone();
        settings.insert("eos_token_id".into(), self.end_tokens.clone().into());
        settings.insert("repetition_penalty".into(), self.repetition_penalty.into());
        // With this, transformers would prefer what config.json says.
        settings.remove("_from_model_config");
        Folder::save(folder, |folder| folder.write_json("generation_config.json", &settings.into()))
    }

    /// The tokens that follow `prompt`, each computed when it is asked for. The prompt gets the special
    /// tokens that the tokenizer asks for, such as Llama's BOS, but no second BOS if it starts with one.
    ///
    /// # Errors
    /// If the prompt is empty or past the context, or an option is out of range.
    pub fn generate(&self, prompt: &str, options: GenerateOptions) -> Result<Generation<'_>> {
        self.generate_from_ids(&self.tokenizer.encode_prompt(prompt)?, options)
    }

    /// As [`generate`](Self::generate), for a prompt of ids, to which nothing is added.
    pub fn generate_from_ids(
        &self,
        prompt: &[i64],
        options: GenerateOptions,
    ) -> Result<Generation<'_>> {
        let (len, context) = (prompt.len(), self.model.context());
        ensure!(len > 0, Value, "the prompt is empty, so there is nothing to continue");
        ensure!(
            len <= context,
            Value,
            "the prompt is too long: its {len} tokens are past the model's context of {context}"
        );
        check_ids(prompt, self.model.vocabulary())?;
        let max_tokens = options.max_tokens.unwrap_or(usize::MAX);
        let capacity = context.min(len + max_tokens.min(RESERVED_TOKENS));
        Ok(Generation {
            generator: self,
            sampler: Sampler::new(&options, self.repetition_penalty)?,
            caches: vec![KvCache::with_capacity(capacity); self.model.layers()],
            pieces: Pieces::after(prompt),
            ids: prompt.into(),
            prompt_len: len,
            read: 0,
            max_tokens,
            stop: (max_tokens == 0).then_some(Stop::MaxTokens),
        })
    }
}

impl fmt::Debug for TextGenerator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("TextGenerator");
        fields
            .field("tokenizer", &self.tokenizer)
            .field("end_tokens", &self.end_tokens)
            .finish_non_exhaustive()
    }
}

/// A new token.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Token {
    /// Its number in the vocabulary.
    pub id: i64,
    /// What it adds to the text: nothing if it is special, or ends inside a character, which then
    /// comes whole with a later token.
    pub text: String,
}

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
}

/// A text that is being generated: an iterator over its new tokens, the end token too.
#[derive(Debug)]
#[must_use = "no token is computed until it is asked for"]
pub struct Generation<'a> {
    generator: &'a TextGenerator,
    sampler: Sampler,
    caches: Vec<KvCache>,
    pieces: Pieces,
    /// The prompt and the new tokens.
    ids: Vec<i64>,
    prompt_len: usize,
    /// How many of those the model has read.
    read: usize,
    max_tokens: usize,
    stop: Option<Stop>,
}

impl Generation<'_> {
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

    fn step(&mut self) -> Result<Token> {
        let TextGenerator { model, tokenizer, end_tokens, screen, .. } = self.generator;
        let mut logits = None;
        for chunk in self.ids[self.read..].chunks(PROMPT_CHUNK) {
            let ids = Tensor::from_slice(chunk, [1, chunk.len()])?;
            logits = Some(match model.next_factors(&ids, &mut self.caches) {
                Some(factors) => screen.logits(&factors, self.sampler.contenders(self.ids.len())),
                None => model.next_logits(&ids, &mut self.caches).flatten(),
            });
        }
        let id = self.sampler.choose(&logits.expect("an unread token"), &self.ids)?;
        self.read = self.ids.len();
        self.ids.push(id);
        let stops = [
            (end_tokens.contains(&id), Stop::EndToken),
            (self.new_ids().len() == self.max_tokens, Stop::MaxTokens),
            (self.read == model.context(), Stop::ContextFull),
        ];
        self.stop = stops.iter().find(|(holds, _)| *holds).map(|&(_, stop)| stop);
        Ok(Token { id, text: self.pieces.push(tokenizer, id, self.stop.is_some())? })
    }
}

impl Iterator for Generation<'_> {
    type Item = Result<Token>;

    fn next(&mut self) -> Option<Result<Token>> {
        self.stop
            .is_none()
            .then(|| no_grad(|| self.step()).inspect_err(|_| self.stop = Some(Stop::Failed)))
    }
}

impl FusedIterator for Generation<'_> {}
