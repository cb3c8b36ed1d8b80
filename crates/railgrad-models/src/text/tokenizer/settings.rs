//! A tokenizer's settings and added tokens, merged from its files as transformers merges them.

use super::failed;
use crate::failure::ensure;
use crate::pretrained::config::Config;
use crate::pretrained::json::Object;
use crate::pretrained::source::Source;
use railgrad::Result;
use serde_json::Value;
use std::collections::BTreeMap;
use tokenizers::AddedToken;

/// The roles of special tokens, in the order in which those that the vocabulary lacks get their ids.
const ROLES: [&str; 7] =
    ["bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"];

const EXTRA: &str = "extra_special_tokens";

/// The name of [`EXTRA`] before transformers 5.
const ADDITIONAL: &str = "additional_special_tokens";

pub(super) struct Settings {
    /// `tokenizer_config.json`, under `special_tokens_map.json`.
    entries: Object,
    /// The special tokens whose roles are the model's own, such as `image_token`.
    custom: Object,
    /// The added tokens that are listed with their ids.
    listed: BTreeMap<u32, AddedToken>,
}

/// A token that is given as its text, or as an object with that and its options.
fn token(value: &Value, is_special: bool) -> Result<AddedToken> {
    let text = value.get("content").unwrap_or(value).as_str();
    let text = text.ok_or_else(|| failed(format_args!("{value} is not a token")))?;
    let flag = |key: &str, default: bool| value[key].as_bool().unwrap_or(default);
    let is_special = is_special || flag("special", false);
    Ok(AddedToken::from(text, is_special)
        .single_word(flag("single_word", false))
        .lstrip(flag("lstrip", false))
        .rstrip(flag("rstrip", false))
        .normalized(flag("normalized", !is_special)))
}

fn is_empty(list: &Value) -> bool {
    list.as_array().is_none_or(Vec::is_empty) && list.as_object().is_none_or(Object::is_empty)
}

impl Settings {
    /// From `tokenizer_config.json`, and the files that it leaves a say: `saved` is `tokenizer.json`.
    pub fn read(source: &Source, config: &Config, saved: Option<&Value>) -> Result<Self> {
        let mut settings =
            Self { entries: config.to_object(), custom: Object::new(), listed: BTreeMap::new() };
        if settings.entries.get(EXTRA).is_none_or(is_empty)
            && let Some(list) = settings.entries.remove(ADDITIONAL)
        {
            settings.entries.insert(EXTRA.into(), list);
        }
        settings.take_custom();
        let decoder: Option<BTreeMap<u32, Value>> =
            config.clone().optional("added_tokens_decoder")?;
        match decoder {
            Some(decoder) => {
                for (id, value) in decoder {
                    settings.listed.insert(id, token(&value, false)?);
                }
            }
            None => settings.read_older_files(source, saved)?,
        }
        if let Some(list) = settings.entries.remove(ADDITIONAL) {
            settings.entries.entry(EXTRA).or_insert(list);
        }
        settings.take_custom();
        Ok(settings)
    }

    fn take_custom(&mut self) {
        for (key, value) in std::mem::take(&mut self.entries) {
            let is_custom = key.ends_with("_token") && !ROLES.contains(&key.as_str());
            match value {
                Value::Object(named) if key == EXTRA => self.custom.extend(named),
                Value::String(_) | Value::Object(_) if is_custom => {
                    self.custom.insert(key, value);
                }
                _ => _ = self.entries.insert(key, value),
            }
        }
    }

    fn read_older_files(&mut self, source: &Source, saved: Option<&Value>) -> Result<()> {
        for (key, value) in source.config_or_empty("special_tokens_map.json")?.to_object() {
            match (self.entries.get_mut(&key), value) {
                (Some(Value::Array(list)), Value::Array(more)) if key == EXTRA => list.extend(more),
                (_, value) => _ = self.entries.insert(key, value),
            }
        }
        self.take_custom();
        let specials = [self.with_roles()?, self.extra()?].concat();
        let mut added = source.config_or_empty("added_tokens.json")?;
        for (text, _) in added.to_object() {
            let is_special = specials.iter().any(|token| token.content == text);
            self.listed.insert(added.required(&text)?, AddedToken::from(text, is_special));
        }
        for value in saved.and_then(|saved| saved["added_tokens"].as_array()).into_iter().flatten()
        {
            let id = serde_json::from_value(value["id"].clone()).map_err(failed)?;
            self.listed.insert(id, token(value, false)?);
        }
        Ok(())
    }

    /// Gives each role its default token, unless the files give it another or none.
    pub fn add_defaults(&mut self, defaults: &[(&str, &str)]) {
        for &(role, text) in defaults {
            self.entries.entry(role).or_insert(text.into());
        }
    }

    /// The text of the token with that role, if there is one.
    pub fn text(&self, role: &str) -> Result<Option<String>> {
        let value = self.entries.get(role).filter(|value| !value.is_null());
        value.map(|value| Ok(token(value, true)?.content)).transpose()
    }

    /// The text of each token that has a role, the model's own roles too.
    pub fn roles(&self) -> Result<BTreeMap<String, String>> {
        let usual = self.entries.iter().filter(|(key, _)| ROLES.contains(&key.as_str()));
        let named = usual.chain(&self.custom).filter(|(_, value)| !value.is_null());
        named.map(|(role, value)| Ok((role.clone(), token(value, true)?.content))).collect()
    }

    fn with_roles(&self) -> Result<Vec<AddedToken>> {
        let values = ROLES.iter().filter_map(|&role| self.entries.get(role));
        values.filter(|value| !value.is_null()).map(|value| token(value, true)).collect()
    }

    fn extra(&self) -> Result<Vec<AddedToken>> {
        match self.entries.get(EXTRA) {
            None | Some(Value::Null) => Ok(Vec::new()),
            Some(Value::Array(list)) => list.iter().map(|value| token(value, true)).collect(),
            Some(other) => Err(failed(format_args!("`{EXTRA}` is {other}, and not a list"))),
        }
    }

    /// Adds the listed tokens, which must get their ids, and then the special ones that are not among those.
    pub fn add_tokens(&self, tokenizer: &mut tokenizers::Tokenizer) -> Result<()> {
        let custom = self.custom.values().map(|value| token(value, true));
        let custom = custom.collect::<Result<Vec<_>>>()?;
        let named = [self.with_roles()?, custom.clone()].concat();
        let present = tokenizer.get_added_tokens_decoder();
        let changed = self.listed.iter().filter(|&(id, token)| present.get(id) != Some(token));
        let changed = changed.map(|(_, token)| {
            let is_named = named.iter().any(|other| other.content == token.content);
            token.clone().special(token.special || is_named)
        });
        tokenizer.add_tokens(changed).map_err(failed)?;
        for (&id, AddedToken { content, .. }) in &self.listed {
            ensure!(
                tokenizer.token_to_id(content) == Some(id),
                Format,
                "the added token {content:?} cannot have the id {id}"
            );
        }

        // Their ids would follow the order of an object's keys, which is not kept.
        let unnumbered: Vec<_> = (custom.iter().map(|token| &token.content))
            .filter(|text| tokenizer.token_to_id(text).is_none())
            .collect();
        ensure!(
            unnumbered.len() <= 1,
            Unsupported,
            "the special tokens {unnumbered:?} of `{EXTRA}` have no ids; list them in `added_tokens_decoder`"
        );
        let added = tokenizer.get_added_vocabulary().get_vocab();
        let mut lacking = [named, self.extra()?].concat();
        lacking.retain(|token| !added.contains_key(&token.content));
        tokenizer.add_tokens(lacking).map(drop).map_err(failed)
    }
}
