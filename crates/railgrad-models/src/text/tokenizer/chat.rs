//! What a tokenizer knows of conversations: its template, and the tokens that give them their structure.

use super::settings::Settings;
use super::{Tokenizer, failed};
use crate::ChatTemplate;
use crate::failure::{ensure, error};
use crate::pretrained::files::Files;
use railgrad::Result;
use serde_json::Value;
use std::collections::BTreeMap;
use tokenizers::{AddedToken, Model, OffsetType, PreTokenizer};

pub(super) struct ChatSettings {
    /// Only a chat needs the template, so only a chat fails if it cannot be read.
    template: Result<Option<String>>,
    /// The special tokens by their roles, such as `bos_token`.
    roles: BTreeMap<String, String>,
}

impl ChatSettings {
    pub fn new(template: Option<String>, roles: BTreeMap<String, String>) -> Self {
        Self { template: Ok(template), roles }
    }

    /// The template is `chat_template.jinja`, or else the one that is `listed` in the config.
    pub fn read(files: &Files, listed: Option<&Value>, settings: &Settings) -> Result<Self> {
        let template = match files.text("chat_template.jinja") {
            Ok(None) => listed.filter(|value| !value.is_null()).map(default_template).transpose(),
            own => own,
        };
        Ok(Self { template, roles: settings.roles()? })
    }
}

/// The text that is `listed`, or the default among several named ones.
fn default_template(listed: &Value) -> Result<String> {
    let text = match listed {
        Value::Array(named) => {
            named.iter().find(|entry| entry["name"] == "default").map(|entry| &entry["template"])
        }
        Value::Object(named) => named.get("default"),
        text => Some(text),
    };
    text.and_then(Value::as_str).map(String::from).ok_or_else(|| {
        error!(Format, "`chat_template` is neither a text nor a list with one named \"default\"")
    })
}

/// The text of each token that a message must not be able to spell, by its id.
pub(crate) type Controls = BTreeMap<i64, String>;

impl Tokenizer {
    /// Whether it came with a chat template, as those of instruction-tuned models do.
    pub fn has_chat_template(&self) -> bool {
        matches!(self.chat.template, Ok(Some(_)))
    }

    /// The template in its `chat_template.jinja`, or else in its `tokenizer_config.json`; or that of
    /// its GGUF file.
    ///
    /// # Errors
    /// If it has none, or that is not valid.
    pub fn chat_template(&self) -> Result<ChatTemplate> {
        match &self.chat.template {
            Ok(Some(source)) => ChatTemplate::new(source),
            Ok(None) => Err(error!(
                Unsupported,
                "the model has no chat template, so it is not made for conversations; continue a \
                 text with `TextGenerator`, as the example `generate` does"
            )),
            Err(cause) => Err(error!(Format, "the chat template cannot be read: {cause}")),
        }
    }

    pub(crate) fn roles(&self) -> &BTreeMap<String, String> {
        &self.chat.roles
    }

    /// Whether decoding leaves the token out.
    pub(crate) fn is_special(&self, id: i64) -> bool {
        let added = self.inner.get_added_vocabulary().get_added_tokens_decoder();
        id.try_into().ok().and_then(|id: u32| added.get(&id)).is_some_and(|token| token.special)
    }

    /// The special tokens, and the added ones that are markup: the `template` names them, or they are
    /// tags. The other added ones are words, runs of spaces, or tags that the vocabulary itself has,
    /// such as Gemma's `<table>`, and ordinary text gets them.
    pub(crate) fn controls(&self, template: &str) -> Controls {
        let is_control = |AddedToken { content, special, .. }: &AddedToken| {
            let is_word = content.chars().all(|c| c.is_alphanumeric() || c.is_whitespace());
            let is_tag = content.starts_with(['<', '[']) && content.ends_with(['>', ']']);
            // A GGUF file lists the added tokens among the others, so there that tells nothing.
            let own = self.inner.get_model().of_json();
            let is_piece = || own.is_some_and(|model| model.token_to_id(content).is_some());
            *special
                || !is_word && template.contains(content)
                || is_tag && (content.contains('|') || !is_piece())
        };
        let added = self.inner.get_added_vocabulary().get_added_tokens_decoder();
        let controls = added.iter().filter(|(_, token)| is_control(token));
        controls.map(|(&id, token)| (id.into(), token.content.clone())).collect()
    }

    /// The ids of `text` with each character passed through `restore`. Among them are only those
    /// `controls` that it spells as it is given.
    pub(crate) fn encode_restoring(
        &self,
        text: &str,
        restore: &dyn Fn(char) -> char,
        controls: &Controls,
    ) -> Result<Vec<i64>> {
        let inner = &self.inner;
        let model = inner.get_model();
        let encode = || {
            let added = inner.get_added_vocabulary();
            let mut parts = added.extract_and_normalize(inner.get_normalizer(), text);
            parts.normalize(|part| {
                part.map(restore);
                Ok(())
            })?;
            if let Some(splitter) = inner.get_pre_tokenizer() {
                splitter.pre_tokenize(&mut parts)?;
            }
            parts.tokenize(|part| model.tokenize(part.get()))?;
            parts.into_encoding(None, 0, OffsetType::Byte)
        };
        let encoding =
            encode().map_err(|cause| error!(Value, "cannot tokenize the text: {cause}"))?;
        let mut ids = Vec::new();
        for (&id, &(start, end)) in encoding.get_ids().iter().zip(encoding.get_offsets()) {
            let given = text.get(start..end).unwrap_or_default();
            // A normalizer can make a control token of other characters, and a vocabulary can hold one.
            match controls.get(&id.into()).filter(|&control| !given.contains(control)) {
                Some(control) if !self.stands_for_unknown(control, given, restore) => {
                    ids.extend(self.spell(control, controls)?);
                }
                _ => ids.push(id.into()),
            }
        }
        Ok(ids)
    }

    /// Whether a `token` stands for `given` characters that the vocabulary lacks.
    fn stands_for_unknown(&self, token: &str, given: &str, restore: &dyn Fn(char) -> char) -> bool {
        self.roles().get("unk_token").is_some_and(|unknown| unknown == token)
            && !given.chars().map(restore).collect::<String>().contains(token)
    }

    /// The ids of the single characters of a `token`.
    fn spell(&self, token: &str, controls: &Controls) -> Result<Vec<i64>> {
        let mut ids = Vec::new();
        for character in token.chars() {
            let pieces = self.inner.get_model().tokenize(&character.to_string()).map_err(failed)?;
            ids.extend(pieces.iter().map(|piece| i64::from(piece.id)));
        }
        ensure!(
            !ids.iter().any(|id| controls.contains_key(id)),
            Value,
            "a message has the control token {token:?}, which the tokenizer cannot spell as text"
        );
        Ok(ids)
    }
}
