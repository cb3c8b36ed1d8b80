//! The tokenizer in a GGUF file's metadata, with the ids that llama.cpp gives.

pub(super) mod merger;
mod texts;
mod words;

use super::chat::ChatSettings;
use super::class::Class;
use super::vocabulary::{Pipeline, Vocabulary};
use super::{Tokenizer, failed, parts};
use crate::failure::{ensure, warn};
use crate::pretrained::config::Config;
use crate::pretrained::gguf;
use merger::{Merger, Rule};
use railgrad::Result;
use railgrad::io::Gguf;
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use texts::Texts;
use tokenizers::{AddedToken, DecoderWrapper, NormalizerWrapper, PreTokenizerWrapper};
use words::Words;

const SECTION: &str = "tokenizer.ggml";
const TOKENS: &str = "tokenizer.ggml.tokens";

/// Sixteen times the largest published vocabulary. It bounds the memory that a file can ask for.
const MAX_TOKENS: usize = 1 << 22;

/// The most text in all added and control tokens. Their matcher takes tens of times the memory.
const MAX_ADDED_BYTES: usize = 1 << 20;

/// The tokens that end a text wherever a vocabulary has them, since many files name only one.
const END_TOKENS: &str = "</s> <EOT> <end_of_turn> <end_of_utterance> <eos> <reponame> <|call|> \
    <|end_of_text|> <|endoftext|> <|end|> <|eom_id|> <|eot_id|> <|file_sep|> <|fim_pad|> <|im_end|> \
    <|repo_name|> <|return|> <｜end▁of▁sentence｜> [EOS] [EOT] <|eot|> <fim_pad> <fim-pad> <PAD> [PAD]";

/// The other keys that name a token which ends a text, beside `eos_token_id`.
const END_KEYS: [&str; 5] =
    ["eot_token_id", "eom_token_id", "fim_pad_token_id", "fim_rep_token_id", "fim_sep_token_id"];

/// Each role as a chat template names it, its key, and its id in SentencePiece where the file is silent.
const ROLES: [(&str, &str, Option<u32>); 4] = [
    ("bos_token", "bos_token_id", Some(1)),
    ("eos_token", "eos_token_id", Some(2)),
    ("unk_token", "unknown_token_id", Some(0)),
    ("pad_token", "padding_token_id", None),
];

/// What `tokenizer.ggml.token_type` says of a token.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    /// A piece of text, or a byte.
    Ordinary,
    /// It is found where a text spells it, and decodes to nothing.
    Control,
    /// It is found where a text spells it, and decodes to that.
    Added,
    Unused,
}

impl Kind {
    fn of(number: f32) -> Self {
        match number as i32 {
            1 | 6 => Self::Ordinary,
            2 | 3 => Self::Control,
            4 => Self::Added,
            _ => Self::Unused,
        }
    }
}

/// What is known of a file's tokenizer before its tokens are read, so that a refusal comes at once.
pub(crate) struct Plan<'a> {
    file: &'a Gguf,
    len: usize,
    /// None for SentencePiece.
    words: Option<Words>,
    adds_space: bool,
    adds_bos: bool,
    adds_eos: bool,
    roles: BTreeMap<&'static str, u32>,
    ends: BTreeSet<u32>,
}

impl<'a> Plan<'a> {
    pub fn read(file: &'a Gguf) -> Result<Self> {
        let mut settings = gguf::settings(file, SECTION)?;
        settings.check(settings.has("model"), "`model` is missing, so there is no tokenizer")?;
        let is_byte_level = settings.choice("model", "", &[("gpt2", true), ("llama", false)])?;
        if is_byte_level && !settings.has("pre") {
            warn("the file names no pre-tokenizer, so a text may get other ids than in training");
        }
        let words = is_byte_level.then(|| Words::read(&mut settings)).transpose()?;
        settings.refuse("normalizer.lowercase normalizer.nfc suppress_tokens")?;
        settings
            .only("metaspace.prepend_scheme", if is_byte_level { "never" } else { "always" })?;
        let len = gguf::texts(file, TOKENS)?.len();
        ensure!((1..=MAX_TOKENS).contains(&len), Format, "the tokenizer has {len} tokens");

        let mut roles = BTreeMap::new();
        for (role, key, default) in ROLES {
            let default = default.filter(|&id| !is_byte_level && (id as usize) < len);
            roles.extend(id(&mut settings, key, len)?.or(default).map(|id| (role, id)));
        }
        let mut ends = BTreeSet::from_iter(roles.get("eos_token").copied());
        for key in END_KEYS {
            ends.extend(id(&mut settings, key, len)?);
        }
        Ok(Self {
            file,
            len,
            words,
            adds_space: !is_byte_level && settings.get("add_space_prefix", true)?,
            adds_bos: settings.get("add_bos_token", words.is_none_or(|words| words.adds_bos))?,
            adds_eos: settings.get("add_eos_token", false)?,
            roles,
            ends,
        })
    }

    /// The tokenizer, and the tokens that end a text.
    pub fn build(&self) -> Result<(Tokenizer, Vec<i64>)> {
        let types = gguf::numbers(self.file, "tokenizer.ggml.token_type", self.len, 1.0)?;
        let mut kinds = Vec::from_iter(types.into_iter().map(Kind::of));
        let merger = Arc::new(self.merger(&kinds)?);
        let mut ends = self.ends.clone();
        for id in END_TOKENS.split(' ').filter_map(|token| merger.id(token)) {
            kinds[id as usize] = Kind::Control;
            ends.insert(id);
        }
        let mut inner = self.pipeline(merger.clone())?;
        let is_added = |(_, kind): &(&str, Kind)| matches!(kind, Kind::Control | Kind::Added);
        let added = Vec::from_iter(gguf::texts(self.file, TOKENS)?.zip(kinds).filter(is_added));
        let bytes: usize = added.iter().map(|(text, _)| text.len()).sum();
        ensure!(
            bytes <= MAX_ADDED_BYTES,
            Format,
            "the added and control tokens have {bytes} bytes, and at most {MAX_ADDED_BYTES} are read"
        );
        let added = (added.into_iter())
            .map(|(text, kind)| AddedToken::from(text, kind == Kind::Control).normalized(false));
        inner.add_tokens(added).map_err(failed)?;

        let token = |role: &str| {
            let id = *self.roles.get(role)?;
            Some((id, merger.text(id).unwrap_or_default().to_owned()))
        };
        let around = [self.adds_bos.then_some("bos_token"), self.adds_eos.then_some("eos_token")];
        inner.with_post_processor(Some(Class::AsSaved.between(around, &|role| Ok(token(role)))?));
        let roles = self.roles.keys().filter_map(|&role| Some((role.into(), token(role)?.1)));
        let template = self.file.metadata().get("tokenizer.chat_template");
        let template = template.and_then(|value| value.as_str()).map(String::from);
        let tokenizer = Tokenizer {
            inner: Arc::new(inner),
            files: None,
            chat: Arc::new(ChatSettings::new(template, roles.collect())),
            cleans_spaces: false,
            truncates_left: false,
            gives_types: false,
            padding: self.roles.get("pad_token").map_or(0, |&id| id.into()),
        };
        Ok((tokenizer, ends.into_iter().map(i64::from).collect()))
    }

    fn merger(&self, kinds: &[Kind]) -> Result<Merger> {
        let tokens = Texts::new(gguf::texts(self.file, TOKENS)?);
        if let Some(token) = tokens.repeated() {
            return Err(failed(format_args!("it has the token `{token:.200}` twice")));
        }
        let rule = match self.words {
            Some(words) => Rule::Merges {
                list: Texts::new(gguf::texts(self.file, "tokenizer.ggml.merges")?),
                looks_words_up: words.are_looked_up,
            },
            None => Rule::Scores {
                scores: gguf::numbers(self.file, "tokenizer.ggml.scores", self.len, 0.0)?,
                unknown: self.roles.get("unk_token").copied(),
            },
        };
        let unused = kinds.iter().map(|&kind| kind == Kind::Unused).collect();
        Ok(Merger { tokens, unused, rule })
    }

    /// The steps around the `merger`. They see each stretch of text between added tokens alone, so
    /// SentencePiece's space comes after each of those too.
    fn pipeline(&self, merger: Arc<Merger>) -> Result<Pipeline> {
        let parts = match self.words {
            Some(words) => parts::split_bytes(words.patterns, false),
            None => {
                let space = self.adds_space.then(|| json!({"type": "Prepend", "prepend": "▁"}));
                let steps = Value::from_iter(space.into_iter().chain([parts::marked_spaces()]));
                json!({
                    "normalizer": {"type": "Sequence", "normalizers": steps},
                    "decoder": parts::joined_bytes(self.adds_space),
                })
            }
        };
        let mut pipeline = Pipeline::new(Vocabulary::Gguf(merger));
        let normalizer = step::<NormalizerWrapper>(&parts["normalizer"])?;
        (pipeline.with_normalizer(normalizer).map_err(failed)?)
            .with_pre_tokenizer(step::<PreTokenizerWrapper>(&parts["pre_tokenizer"])?)
            .with_decoder(step::<DecoderWrapper>(&parts["decoder"])?);
        Ok(pipeline)
    }
}

/// The token that `key` names among `len`. Writers give one that is out of range for none.
fn id(settings: &mut Config, key: &str, len: usize) -> Result<Option<u32>> {
    let id = settings.optional::<i64>(key)?;
    Ok(id.filter(|id| (0..len as i64).contains(id)).map(|id| id as u32))
}

/// The step that a `part` of `tokenizer.json` describes, if any.
fn step<T: serde::de::DeserializeOwned>(part: &Value) -> Result<Option<T>> {
    serde_json::from_str(&part.to_string()).map_err(failed)
}
