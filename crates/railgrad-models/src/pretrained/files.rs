//! The small files beside a model's weights, which are kept from its loading for its saving.

use crate::failure::{error, in_file};
use crate::pretrained::folder::Folder;
use crate::pretrained::json;
use crate::pretrained::source::Source;
use railgrad::Result;
use serde_json::Value;
use std::collections::BTreeMap;
use std::fs;

/// Where a vocabulary is if there is no `tokenizer.json`.
const VOCABULARIES: [&str; 4] = ["vocab.txt", "vocab.json", "merges.txt", "tokenizer.model"];

const TOKENIZER_SETTINGS: [&str; 4] = [
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
];

const SENTENCE_SETTINGS: [&str; 3] =
    ["modules.json", "sentence_bert_config.json", "config_sentence_transformers.json"];

#[derive(Clone)]
enum Kept {
    Bytes(Vec<u8>),
    Absent,
    /// Why it could not be read. Only a save needs it, so only a save fails.
    Unread(String),
}

#[derive(Clone, Default)]
pub(crate) struct Files(BTreeMap<String, Kept>);

impl Files {
    pub fn keep(&mut self, source: &Source, name: &str) {
        let read = |(_, path): (_, std::path::PathBuf)| fs::read(&path).map_err(in_file(&path));
        let kept = match source.first_of(&[name]).and_then(|found| found.map(read).transpose()) {
            Ok(Some(bytes)) => Kept::Bytes(without_byte_order_mark(bytes)),
            Ok(None) => Kept::Absent,
            Err(cause) => Kept::Unread(cause.to_string()),
        };
        self.0.insert(name.into(), kept);
    }

    /// Those of a tokenizer. Where the model has none, a save leaves the one that is in the folder.
    pub fn of_tokenizer(source: &Source) -> Self {
        let mut files = Self::default();
        files.keep(source, "tokenizer.json");
        if files.are_absent() {
            VOCABULARIES.iter().for_each(|name| files.keep(source, name));
        }
        if files.are_absent() {
            return Self::default();
        }
        TOKENIZER_SETTINGS.iter().for_each(|name| files.keep(source, name));
        files
    }

    pub fn of_language_model(source: &Source) -> Self {
        let mut files = Self::of_tokenizer(source);
        files.keep(source, "generation_config.json");
        files
    }

    /// Those of a tokenizer, and of what sentence-transformers puts after an encoder.
    pub fn of_encoder(source: &Source) -> Self {
        let mut files = Self::of_tokenizer(source);
        SENTENCE_SETTINGS.iter().for_each(|name| files.keep(source, name));
        let modules = source.optional_json("modules.json").ok().flatten().unwrap_or_default();
        for module in modules.as_array().into_iter().flatten() {
            let names: &[_] = match module["type"].as_str().and_then(|kind| kind.rsplit('.').next())
            {
                Some("Transformer" | "Normalize") => &[],
                Some("Pooling") => &["config.json"],
                _ => &["config.json", "model.safetensors", "pytorch_model.bin"],
            };
            if let Some(path) = module["path"].as_str().filter(|path| !path.is_empty()) {
                names.iter().for_each(|name| files.keep(source, &format!("{path}/{name}")));
            }
        }
        files
    }

    /// Those of an encoder, without sentence-transformers' own.
    pub fn without_modules(mut self) -> Self {
        self.0.retain(|name, _| !name.contains('/'));
        self.0.extend(SENTENCE_SETTINGS.map(|name| (name.into(), Kept::Absent)));
        self
    }

    /// Those that tell how transformers prepares an image.
    pub fn of_images(source: &Source) -> Self {
        let mut files = Self::default();
        files.keep_processor(source);
        files
    }

    /// Keeps the two files that [`Source::processor`] reads.
    pub fn keep_processor(&mut self, source: &Source) {
        self.keep(source, "preprocessor_config.json");
        self.keep(source, "processor_config.json");
    }

    fn are_absent(&self) -> bool {
        self.0.values().all(|kept| matches!(kept, Kept::Absent))
    }

    /// The text of one of them, unless the model lacks it.
    pub fn text(&self, name: &str) -> Result<Option<String>> {
        match self.0.get(name) {
            Some(Kept::Bytes(bytes)) => String::from_utf8(bytes.clone())
                .map(Some)
                .map_err(|cause| error!(Format, "{name} is not UTF-8: {cause}")),
            Some(Kept::Unread(cause)) => Err(error!(Io, "{cause}")),
            Some(Kept::Absent) | None => Ok(None),
        }
    }

    pub fn set(&mut self, name: &str, value: &Value) {
        self.0.insert(name.into(), Kept::Bytes(json::to_text(value).into()));
    }

    /// Puts them into `folder`, and removes from it those that the model lacks, which would change its answers.
    pub fn save(&self, folder: &Folder) -> Result<()> {
        let mut outcome = Ok(());
        for (name, kept) in &self.0 {
            match kept {
                Kept::Bytes(bytes) => {
                    railgrad_hub::replace(&folder.target(name)?, bytes.as_slice())?
                }
                Kept::Absent => folder.remove(name)?,
                Kept::Unread(cause) => {
                    outcome = Err(error!(
                        Io,
                        "the rest is saved, but not {name}, which could not be read at the load: {cause}"
                    ));
                }
            }
        }
        outcome
    }
}

/// Python's JSON parser refuses one.
fn without_byte_order_mark(bytes: Vec<u8>) -> Vec<u8> {
    bytes.strip_prefix("\u{feff}".as_bytes()).map(Vec::from).unwrap_or(bytes)
}
