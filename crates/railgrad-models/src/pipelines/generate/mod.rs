//! Continuing a text, token by token.

pub(crate) mod batch;
pub(crate) mod model;
pub(crate) mod stream;

use crate::failure::error;
use crate::networks::llama;
use crate::pretrained::config::Config;
use crate::pretrained::folder::Folder;
use crate::pretrained::json::Object;
use crate::pretrained::source::Source;
use crate::pretrained::threads;
use crate::text::tokenizer;
use crate::{Batch, GenerateOptions, Generation, Gpt2, LanguageModel, Llama, Tokenizer};
use model::Shared;
use railgrad::Result;
use railgrad::io::Gguf;
use serde_json::Value;
use std::fmt;
use std::path::Path;
use std::sync::Arc;

/// The settings of generation that are the caller's choice, or that leave a greedy text as it is.
const CALLERS_SETTINGS: &str = "assistant_confidence_threshold assistant_lookbehind cache_config \
    cache_implementation compile_config disable_compile epsilon_cutoff eta_cutoff low_memory \
    max_cache_len max_new_tokens max_time min_p num_assistant_tokens num_assistant_tokens_schedule \
    output_logits output_scores prefill_chunk_size prompt_lookup_num_tokens remove_invalid_values \
    renormalize_logits return_dict_in_generate target_lookbehind top_h";

/// A language model with its tokenizer, which continues texts. To ask an instruction-tuned model a
/// question, use [`Chat`](crate::Chat).
#[non_exhaustive]
pub struct TextGenerator {
    /// The network, which can be fine-tuned where it is.
    pub model: Box<dyn LanguageModel>,
    /// What turns text into its ids, and back.
    pub tokenizer: Tokenizer,
    /// The tokens that end a text.
    pub end_tokens: Vec<i64>,
    repetition_penalty: f64,
    stop_strings: Vec<String>,
    /// What `generation_config.json` had, for saving.
    published: Object,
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
         no_repeat_ngram_size penalty_alpha sequence_bias suppress_tokens \
         token_healing watermarking_config",
    )
}

impl TextGenerator {
    /// A generator for a model of your own.
    pub fn new(
        model: impl LanguageModel + 'static,
        tokenizer: Tokenizer,
        end_tokens: &[i64],
    ) -> Self {
        Self {
            model: model.handle().unwrap_or_else(|| Box::new(Shared(Arc::new(model)))),
            tokenizer,
            end_tokens: end_tokens.into(),
            repetition_penalty: 1.0,
            stop_strings: Vec::new(),
            published: Object::new(),
        }
    }

    /// The [`Gpt2`] or [`Llama`] in a folder, or of a name; see [Loading](crate#loading). Its
    /// `generation_config.json` gives the end tokens, stop strings and the repetition penalty. Sampling
    /// and the length are the caller's choice. A GGUF file gives a `Llama`, its tokenizer and its end tokens.
    pub fn from_pretrained(model: impl AsRef<Path>) -> Result<Self> {
        Source::load_or_gguf(model.as_ref(), Self::load, Self::of_gguf)
    }

    pub(crate) fn of_gguf(file: &Gguf) -> Result<Self> {
        let network = llama::gguf::Plan::read(file)?;
        let words = tokenizer::gguf::Plan::read(file)?;
        let (words, model) = threads::join(|| words.build(), || network.build());
        let (tokenizer, end_tokens) = words?;
        Ok(Self::new(model?, tokenizer, &end_tokens))
    }

    pub(crate) fn load(source: &Source) -> Result<Self> {
        let mut config = source.config("config.json")?;
        let families = [&["gpt2"][..], &llama::MODEL_TYPES].concat();
        let is_llama = config.family(&families, "generate text")? != "gpt2";
        let own = source.optional_config("generation_config.json")?;
        let has_own = own.is_some();
        let mut settings = own.unwrap_or(config.clone());
        let mut published = settings.to_object();
        published.retain(|key, _| has_own || key.ends_with("_token_id"));
        check_settings(&mut settings)?;
        let repetition_penalty = settings.positive("repetition_penalty", 1.0)?;
        let stop_strings = settings.one_or_more("stop_strings")?.unwrap_or_default();
        let fallback = config.one_or_more("eos_token_id")?;
        let end_tokens = settings.one_or_more("eos_token_id")?.or(fallback).unwrap_or_default();
        if has_own {
            settings.skip(CALLERS_SETTINGS);
            settings.finish()?;
        }
        let tokenizer = Tokenizer::load(source)?;
        let model: Box<dyn LanguageModel> = match is_llama {
            true => Box::new(Llama::load(source, config)?),
            false => Box::new(Gpt2::load(source, config)?),
        };
        Ok(Self { model, tokenizer, end_tokens, repetition_penalty, stop_strings, published })
    }

    /// Another generator on the same weights, for streams to keep.
    pub(crate) fn handle(&self) -> Result<Arc<Self>> {
        let model = self.model.handle().ok_or_else(|| {
            error!(
                Unsupported,
                "give a model of your own to `TextGenerator::new`, so that streams can share it"
            )
        })?;
        Ok(Arc::new(Self {
            model,
            tokenizer: self.tokenizer.clone(),
            end_tokens: self.end_tokens.clone(),
            repetition_penalty: self.repetition_penalty,
            stop_strings: self.stop_strings.clone(),
            published: Object::new(),
        }))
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
    /// It gets no chat template.
    ///
    /// # Errors
    /// If the prompt is empty or past the context, or an option is out of range.
    pub fn generate(&self, prompt: &str, options: GenerateOptions) -> Result<Generation<'static>> {
        let generation = self.generate_from_ids(&self.tokenizer.encode_prompt(prompt)?, options)?;
        Ok(generation.of_bare_text(self.tokenizer.has_chat_template()))
    }

    /// As [`generate`](Self::generate), for a prompt of ids, to which nothing is added.
    pub fn generate_from_ids(
        &self,
        prompt: &[i64],
        options: GenerateOptions,
    ) -> Result<Generation<'static>> {
        Generation::new(self.handle()?, prompt, &options)
    }

    /// The tokens that follow each of any number of `prompts`: those that [`generate`](Self::generate)
    /// gives it, also with a seed, but sooner.
    ///
    /// ```no_run
    /// # use railgrad_models::{GenerateOptions, TextGenerator};
    /// let generator = TextGenerator::from_pretrained("distilbert/distilgpt2")?;
    /// let options = GenerateOptions::new().max_tokens(20);
    /// let texts = generator.generate_batch(&["A tensor is", "The night train left"], options)?.into_texts()?;
    /// # Ok::<(), railgrad::Error>(())
    /// ```
    pub fn generate_batch(
        &self,
        prompts: &[impl AsRef<str>],
        options: GenerateOptions,
    ) -> Result<Batch> {
        let has_template = self.tokenizer.has_chat_template();
        self.batch(prompts.len(), &|generator, index| {
            let ids = self.tokenizer.encode_prompt(prompts[index].as_ref())?;
            Ok(Generation::new(generator, &ids, &options)?.of_bare_text(has_template))
        })
    }

    /// As [`generate_batch`](Self::generate_batch), for prompts of ids, to which nothing is added.
    pub fn generate_batch_from_ids(
        &self,
        prompts: &[impl AsRef<[i64]>],
        options: GenerateOptions,
    ) -> Result<Batch> {
        self.batch(prompts.len(), &|generator, index| {
            Generation::new(generator, prompts[index].as_ref(), &options)
        })
    }

    fn batch(
        &self,
        count: usize,
        start: &dyn Fn(Arc<Self>, usize) -> Result<Generation<'static>>,
    ) -> Result<Batch> {
        let generator = self.handle()?;
        let generations = (0..count).map(|index| {
            start(generator.clone(), index).map_err(|error| match count {
                1 => error,
                _ => error.context(format_args!("prompt {index}")),
            })
        });
        generations.collect::<Result<_>>().map(Batch::new)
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
