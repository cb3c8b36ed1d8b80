//! Text to ids and back.

use crate::config::Config;
use crate::failure::{ensure, error};
use crate::source::{Source, read_text};
use railgrad::{Error, Result};
use serde_json::{Map, Value, json};
use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::sync::Arc;
use tokenizers::{AddedToken, NormalizerWrapper, PreTokenizerWrapper};

/// A model's tokenizer. It never pads or truncates. Clones share it.
#[derive(Clone)]
pub struct Tokenizer(Arc<tokenizers::Tokenizer>);

fn failed(cause: impl fmt::Display) -> Error {
    error!(Format, "the tokenizer is invalid: {cause}")
}

/// The text of a special token, which the settings give as such or in an object.
fn special(settings: &mut Config, key: &str, default: &str) -> Result<String> {
    let token = settings.get(key, Value::from(default))?;
    let text = token.get("content").unwrap_or(&token).as_str();
    text.map(String::from).ok_or_else(|| failed(format_args!("`{key}` is {token}")))
}

/// A tokenizer from the parts of a `tokenizer.json`, in which those of the `specials` that it has are special.
fn assemble(parts: &Value, specials: &[String]) -> Result<tokenizers::Tokenizer> {
    let mut tokenizer: tokenizers::Tokenizer = parts.to_string().parse().map_err(failed)?;
    let known = specials.iter().filter(|token| tokenizer.token_to_id(token).is_some());
    let known: Vec<_> = known.map(|token| AddedToken::from(token, true)).collect();
    tokenizer.add_special_tokens(known).map_err(failed)?;
    Ok(tokenizer)
}

/// BERT's tokenizer, from the `vocab.txt` that older checkpoints have alone.
fn word_pieces(list: &str, settings: &mut Config) -> Result<tokenizers::Tokenizer> {
    settings.choice(
        "tokenizer_class",
        "BertTokenizer",
        &[("BertTokenizer", ()), ("BertTokenizerFast", ())],
    )?;
    let vocab: Map<_, _> =
        list.lines().zip(0..).map(|(piece, id)| (piece.into(), json!(id))).collect();
    let mut specials = Vec::new();
    for name in ["cls", "sep", "unk", "pad", "mask"] {
        specials.push(special(
            settings,
            &format!("{name}_token"),
            &format!("[{}]", name.to_uppercase()),
        )?);
    }
    let [cls, sep] = [&specials[0], &specials[1]].map(|token| json!([token, vocab.get(token)]));
    let parts = json!({
        "normalizer": {"type": "BertNormalizer", "clean_text": true, "handle_chinese_chars": true, "lowercase": true},
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "model": {
            "type": "WordPiece", "vocab": vocab, "unk_token": specials[2],
            "continuing_subword_prefix": "##", "max_input_chars_per_word": 100,
        },
        "post_processor": {"type": "BertProcessing", "cls": cls, "sep": sep},
        "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": true},
    });
    assemble(&parts, &specials)
}

/// GPT-2's tokenizer, from the `vocab.json` and `merges.txt` that older checkpoints have alone.
fn byte_pairs(
    source: &Source,
    merges: &str,
    settings: &mut Config,
) -> Result<tokenizers::Tokenizer> {
    settings.choice(
        "tokenizer_class",
        "GPT2Tokenizer",
        &[("GPT2Tokenizer", ()), ("GPT2TokenizerFast", ())],
    )?;
    let merges: Vec<_> =
        merges.lines().filter(|line| !line.is_empty() && !line.starts_with("#version")).collect();
    let bytes = json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true});
    let model =
        json!({"type": "BPE", "vocab": source.optional_json("vocab.json")?, "merges": merges});
    let specials = ["bos_token", "eos_token", "pad_token", "unk_token"].iter();
    let specials: Result<Vec<_>> =
        specials.map(|key| special(settings, key, "<|endoftext|>")).collect();
    assemble(&json!({"pre_tokenizer": bytes, "model": model, "decoder": bytes}), &specials?)
}

/// Lets the `settings` overrule the tokenizer's own file, as they do in transformers.
fn apply(settings: &mut Config, tokenizer: &mut tokenizers::Tokenizer) -> Result<()> {
    if let Some(&NormalizerWrapper::BertNormalizer(mut normalizer)) = tokenizer.get_normalizer() {
        normalizer.lowercase = settings.get("do_lower_case", normalizer.lowercase)?;
        normalizer.strip_accents = settings.optional("strip_accents")?.or(normalizer.strip_accents);
        normalizer.handle_chinese_chars =
            settings.get("tokenize_chinese_chars", normalizer.handle_chinese_chars)?;
        tokenizer.with_normalizer(Some(normalizer)).map_err(failed)?;
    }
    if let Some(&PreTokenizerWrapper::ByteLevel(bytes)) = tokenizer.get_pre_tokenizer() {
        let adds_space = settings.get("add_prefix_space", bytes.add_prefix_space)?;
        tokenizer.with_pre_tokenizer(Some(bytes.add_prefix_space(adds_space)));
    }
    tokenizer.set_encode_special_tokens(settings.get("split_special_tokens", false)?);
    tokenizer.with_padding(None).with_truncation(None).map_err(failed)?;
    settings.refuse("auto_map")
}

/// Adds the `tokens` that it lacks, which must get the ids that they are listed under.
fn add(tokens: BTreeMap<u32, AddedToken>, tokenizer: &mut tokenizers::Tokenizer) -> Result<()> {
    let present = tokenizer.get_added_tokens_decoder();
    let lacking: Vec<_> = tokens.into_iter().filter(|(id, _)| !present.contains_key(id)).collect();
    tokenizer.add_tokens(lacking.iter().map(|(_, token)| token.clone())).map_err(failed)?;
    for (id, AddedToken { content, .. }) in lacking {
        ensure!(
            tokenizer.token_to_id(&content) == Some(id),
            Format,
            "the added token {content:?} cannot have the id {id}"
        );
    }
    Ok(())
}

impl Tokenizer {
    /// The tokenizer in a folder, or of a model's name; see [Loading](crate#loading). It is read from
    /// `tokenizer.json`, or else from BERT's `vocab.txt` or GPT-2's `vocab.json` and `merges.txt`.
    pub fn from_pretrained(model: impl AsRef<Path>) -> Result<Self> {
        Source::load(model.as_ref(), Self::load)
    }

    pub(crate) fn load(source: &Source) -> Result<Self> {
        let found = source.first_of(&["tokenizer.json", "vocab.txt", "merges.txt"])?;
        let (name, path) =
            found.ok_or_else(|| error!(Io, "it has no tokenizer.json, vocab.txt or merges.txt"))?;
        let (text, mut settings) =
            (read_text(&path)?, source.config_or_empty("tokenizer_config.json")?);
        let mut tokenizer = match name {
            "vocab.txt" => word_pieces(&text, &mut settings),
            "merges.txt" => byte_pairs(source, &text, &mut settings),
            _ => text.parse().map_err(failed),
        }
        .map_err(|error| error.context(name))?;
        apply(&mut settings, &mut tokenizer)?;
        let mut added = settings.get("added_tokens_decoder", BTreeMap::new())?;
        if name != "tokenizer.json"
            && let Some(list) = source.optional_json("added_tokens.json")?
        {
            for (token, id) in
                serde_json::from_value::<BTreeMap<String, u32>>(list).map_err(failed)?
            {
                added.entry(id).or_insert(AddedToken::from(token, false));
            }
        }
        add(added, &mut tokenizer)?;
        Ok(Self(Arc::new(tokenizer)))
    }

    /// The ids of `text` alone.
    pub fn encode(&self, text: &str) -> Result<Vec<i64>> {
        self.ids(text, false, usize::MAX)
    }

    /// The ids of `text`, among the special tokens that the model was trained with, such as BERT's
    /// `[CLS]` and `[SEP]`.
    pub fn encode_with_special_tokens(&self, text: &str) -> Result<Vec<i64>> {
        self.ids(text, true, usize::MAX)
    }

    /// The ids of the first tokens of `text`, as many as make at `most` so many with the special ones.
    pub(crate) fn ids(&self, text: &str, adds_special: bool, most: usize) -> Result<Vec<i64>> {
        let encoding = self.0.encode_fast(text, adds_special);
        let encoding =
            encoding.map_err(|cause| error!(Value, "cannot tokenize the text: {cause}"))?;
        let mut ids: Vec<_> = encoding.get_ids().iter().map(|&id| id.into()).collect();
        let end = encoding
            .get_special_tokens_mask()
            .iter()
            .rposition(|&is_added| is_added == 0)
            .map_or(0, |last| last + 1);
        ids.drain(end.saturating_sub(ids.len().saturating_sub(most))..end);
        Ok(ids)
    }

    /// The text of `ids`, without special tokens, and without ids that have no token.
    pub fn decode(&self, ids: &[i64]) -> Result<String> {
        let ids: Vec<u32> = ids.iter().filter_map(|&id| id.try_into().ok()).collect();
        self.0.decode(&ids, true).map_err(failed)
    }

    /// The id of a whole token, such as `<|im_end|>`.
    pub fn id(&self, token: &str) -> Option<i64> {
        self.0.token_to_id(token).map(i64::from)
    }
}

impl fmt::Debug for Tokenizer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tokenizer({} tokens)", self.0.get_vocab_size(true))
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
        let (before, all) = (tokenizer.decode(shown)?, tokenizer.decode(&self.ids)?);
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
