//! Text to ids and back.

mod chat;
mod class;
pub(crate) mod encoding;
pub(crate) mod gguf;
mod parts;
mod settings;
mod vocabulary;
pub(crate) mod whisper;

pub(crate) use chat::Controls;

use crate::failure::error;
use crate::pretrained::files::Files;
use crate::pretrained::folder::Folder;
use crate::pretrained::gguf::unsaved;
use crate::pretrained::source::Source;
use chat::ChatSettings;
use class::Class;
use railgrad::{Error, Result};
use settings::Settings;
use std::fmt;
use std::path::Path;
use std::sync::Arc;
use tokenizers::normalizers::{Lowercase, Sequence};
use tokenizers::{Encoding, ModelWrapper};
use vocabulary::{Pipeline, Vocabulary};

/// What `clean_up_tokenization_spaces` joins to the word before.
const CLITICS: [&str; 10] = [" .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're"];

/// A model's tokenizer, with the ids that transformers gives. It pads and truncates only when asked. Clones share it.
#[derive(Clone)]
pub struct Tokenizer {
    inner: Arc<Pipeline>,
    /// None if it came from a GGUF file.
    files: Option<Arc<Files>>,
    chat: Arc<ChatSettings>,
    cleans_spaces: bool,
    /// Whether Python would cut off a long text's start, and not its end.
    truncates_left: bool,
    gives_types: bool,
    /// The id of the padding, or 0 if it has none.
    padding: i64,
}

fn failed(cause: impl fmt::Display) -> Error {
    error!(Format, "the tokenizer is invalid: {cause}")
}

fn ids_of(encoding: &Encoding) -> Vec<i64> {
    encoding.get_ids().iter().map(|&id| id.into()).collect()
}

impl Tokenizer {
    /// The tokenizer in a folder, or of a model's name; see [Loading](crate#loading). Its vocabulary is
    /// that of `tokenizer.json`, or else BERT's `vocab.txt` or GPT-2's `vocab.json` and `merges.txt`.
    /// That of a GGUF file gives the ids that llama.cpp gives.
    pub fn from_pretrained(model: impl AsRef<Path>) -> Result<Self> {
        let of_gguf = |file: &_| Ok(gguf::Plan::read(file)?.build()?.0);
        Source::load_or_gguf(model.as_ref(), Self::load, of_gguf)
    }

    pub(crate) fn load(source: &Source) -> Result<Self> {
        let mut config = source.config_or_empty("tokenizer_config.json")?;
        let mut published = config.to_object();
        config.refuse("fast_tokenizer_files fix_mistral_regex gguf_file init_inputs")?;
        let name = class::name(source, &mut config, &mut source.config_or_empty("config.json")?)?;
        let saved = source.optional_json("tokenizer.json")?;
        let is_saved = saved.is_some();
        let class = Class::of(&name, saved.as_ref())?;
        let mut settings = Settings::read(source, &config, saved.as_ref())?;
        settings.add_defaults(class.default_tokens());

        let saved = saved.map_or_else(|| class.read_lists(source), Ok)?;
        if let Some(padding) = saved["padding"]["pad_token"].as_str() {
            settings.add_defaults(&[("pad_token", padding)]);
        }
        let side = if saved["truncation"]["direction"] == "Left" { "left" } else { "right" };
        let build = |parts: serde_json::Value| parts.to_string().parse().map_err(failed);
        let mut inner: tokenizers::Tokenizer = (class.rebuild(saved, &mut config, &settings))
            .and_then(build)
            .map_err(|error| if is_saved { error.context("tokenizer.json") } else { error })?;
        settings.add_tokens(&mut inner)?;
        if let Some(template) = class.template(&inner, &mut config, &settings, is_saved)? {
            let processor = class.trimming(&inner, &mut config, template)?;
            inner.with_post_processor(Some(processor));
        }
        inner.set_encode_special_tokens(config.get("split_special_tokens", false)?);

        let gives_types = class::gives_types(&name, &mut config)?;
        let padding = settings.text("pad_token")?.and_then(|token| inner.token_to_id(&token));

        let mut files = Files::of_tokenizer(source);
        let chat = ChatSettings::read(&files, published.get("chat_template"), &settings)?;
        // It may be saved beside another config.json, or none.
        if published.insert("tokenizer_class".into(), name.as_str().into()) != Some(name.into()) {
            files.set("tokenizer_config.json", &published.into());
        }
        // BPE has the text's own spaces, so there are none to clean.
        let is_bpe = matches!(inner.get_model(), ModelWrapper::BPE(_));
        let sides = [("left", true), ("right", false)];
        Ok(Self {
            inner: Arc::new(Vocabulary::pipeline_of(inner)?),
            files: Some(Arc::new(files)),
            chat: Arc::new(chat),
            cleans_spaces: config.get("clean_up_tokenization_spaces", false)? && !is_bpe,
            truncates_left: config.choice("truncation_side", side, &sides)?,
            gives_types,
            padding: padding.map_or(0, i64::from),
        })
    }

    /// The same, with all but the special tokens put in lower case first.
    pub(crate) fn lowercasing(mut self) -> Result<Self> {
        let inner = Arc::make_mut(&mut self.inner);
        let steps = [Lowercase.into()].into_iter().chain(inner.get_normalizer().cloned());
        inner.with_normalizer(Some(Sequence::new(steps.collect()))).map_err(failed)?;
        Ok(self)
    }

    /// Writes its files to a folder, in place of another tokenizer's; see [Saving](crate#saving).
    pub fn save_pretrained(&self, folder: impl AsRef<Path>) -> Result<()> {
        let files = self.files.as_ref().ok_or_else(unsaved)?;
        Folder::save(folder.as_ref(), |folder| files.save(folder))
    }

    /// The ids of `text` alone.
    pub fn encode(&self, text: &str) -> Result<Vec<i64>> {
        Ok(ids_of(&self.encoding(text, false)?))
    }

    /// The ids of `text`, among the special tokens that the model was trained with, such as BERT's
    /// `[CLS]` and `[SEP]`, or Llama's `<s>`.
    pub fn encode_with_special_tokens(&self, text: &str) -> Result<Vec<i64>> {
        Ok(ids_of(&self.encoding(text, true)?))
    }

    /// The same, without a second beginning where `text` spells one out, as a chat template does.
    pub(crate) fn encode_prompt(&self, text: &str) -> Result<Vec<i64>> {
        let encoding = self.encoding(text, true)?;
        let ids = ids_of(&encoding);
        let added = encoding.get_special_tokens_mask().iter().take_while(|&&flag| flag != 0);
        let (start, rest) = ids.split_at(added.count());
        Ok(if rest.starts_with(start) { rest.into() } else { ids })
    }

    fn encoding(&self, text: &str, adds_special: bool) -> Result<Encoding> {
        let encoding = self.inner.encode_fast(text, adds_special);
        encoding.map_err(|cause| error!(Value, "cannot tokenize the text: {cause}"))
    }

    /// The text of `ids`, without special tokens, and without ids that have no token.
    pub fn decode(&self, ids: &[i64]) -> Result<String> {
        let ids: Vec<u32> = ids.iter().filter_map(|&id| id.try_into().ok()).collect();
        let text = self.inner.decode(&ids, true).map_err(failed)?;
        let join = |text: String, clitic: &&str| text.replace(clitic, clitic.trim());
        Ok(if self.cleans_spaces { CLITICS.iter().fold(text, join) } else { text })
    }

    /// The id of a whole token, such as `<|im_end|>`.
    pub fn id(&self, token: &str) -> Option<i64> {
        self.inner.token_to_id(token).map(i64::from)
    }
}

impl fmt::Debug for Tokenizer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tokenizer({} tokens)", self.inner.get_vocab_size(true))
    }
}

/// Checks that a model with that `vocabulary` has a row for each of `ids`.
pub(crate) fn check_ids(ids: &[i64], vocabulary: usize) -> Result<()> {
    match ids.iter().find(|id| !(0..vocabulary as i64).contains(id)) {
        Some(id) => Err(error!(Index, "the token {id} is not among the model's {vocabulary}")),
        None => Ok(()),
    }
}

/// The text of ids that come one by one. A token may end inside a character, and its text may depend
/// on the token before it, so each is decoded after the last whole piece.
#[derive(Debug)]
pub(crate) struct Pieces {
    /// The ids of the last piece, and then those that wait for their character to end.
    ids: Vec<i64>,
    shown: usize,
}

impl Pieces {
    pub fn after(prompt: &[i64]) -> Self {
        Self { ids: prompt.to_vec(), shown: prompt.len() }
    }

    /// The text that is complete with `id`, or all that is left if it `is_last`.
    pub fn push(&mut self, tokenizer: &Tokenizer, id: i64, is_last: bool) -> Result<String> {
        self.ids.push(id);
        let (shown, waiting) = self.ids.split_at(self.shown);
        let before = tokenizer.decode(shown)?;
        let all = tokenizer.decode(&self.ids)?;
        if all.ends_with(char::REPLACEMENT_CHARACTER) && !is_last {
            return Ok(String::new());
        }
        let piece = match all.strip_prefix(&before) {
            Some(piece) => piece.to_owned(),
            None => tokenizer.decode(waiting)?,
        };
        if !piece.is_empty() {
            self.ids.drain(..self.shown);
            self.shown = self.ids.len();
        }
        Ok(piece)
    }
}
