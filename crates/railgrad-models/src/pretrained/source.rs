//! A model's files, wherever they are, and the settings in them.

use crate::failure::{ensure, error};
use crate::pretrained::config::Config;
use crate::pretrained::{gguf, json};
use railgrad::io::Gguf;
use railgrad::{ErrorKind, Result};
use railgrad_hub::read_text;
use serde_json::Value;
use std::ops::Deref;
use std::path::Path;

pub(crate) struct Source<'a>(pub &'a railgrad_hub::Source);

impl Deref for Source<'_> {
    type Target = railgrad_hub::Source;

    fn deref(&self) -> &Self::Target {
        self.0
    }
}

impl Source<'_> {
    /// What `read` makes of the files of `model`. An error opens with the model's name.
    pub fn load<T>(model: &Path, read: impl FnOnce(&Source) -> Result<T>) -> Result<T> {
        railgrad_hub::Source::load(model, |files| {
            ensure!(
                !gguf::is_named(files),
                Unsupported,
                "a GGUF file loads only as a `Llama`, to generate text; use `TextGenerator` or `Chat`, as the examples `generate` and `chat` do"
            );
            Source(files).read_folder(read)
        })
    }

    /// The same, or what `read_gguf` makes of `model` if that is a GGUF file.
    pub fn load_or_gguf<T>(
        model: &Path,
        read: impl FnOnce(&Source) -> Result<T>,
        read_gguf: impl FnOnce(&Gguf) -> Result<T>,
    ) -> Result<T> {
        railgrad_hub::Source::load(model, |files| {
            if gguf::is_named(files) {
                return gguf::load(files, read_gguf);
            }
            Source(files).read_folder(read).map_err(|error| {
                let lacks_a_file = error.kind() == ErrorKind::Io;
                match lacks_a_file.then(|| gguf::advice(files, model)).flatten() {
                    Some(advice) => error!(Io, "{error}; {advice}"),
                    None => error,
                }
            })
        })
    }

    fn read_folder<T>(&self, read: impl FnOnce(&Source) -> Result<T>) -> Result<T> {
        let is_folder = self.file_name().is_none();
        ensure!(is_folder, Value, "this is a file; give the folder that has config.json");
        read(self)
    }

    pub fn optional_json(&self, name: &str) -> Result<Option<Value>> {
        self.first_of(&[name])?.map(|(_, path)| read_json(name, &path)).transpose()
    }

    pub fn optional_config(&self, name: &str) -> Result<Option<Config>> {
        self.optional_json(name)?.map(|json| Config::new(name, json)).transpose()
    }

    /// The settings in a file, of which there are none if it is absent.
    pub fn config_or_empty(&self, name: &str) -> Result<Config> {
        Config::new(name, self.optional_json(name)?.unwrap_or(Value::Object(Default::default())))
    }

    /// The settings of that `part` of a processor: a section of transformers 5's file for the whole, or
    /// else the older file of their own.
    pub fn processor(&self, part: &str) -> Result<Config> {
        let section = self.config_or_empty("processor_config.json")?.section(part)?;
        section.map_or_else(|| self.config("preprocessor_config.json"), Ok)
    }

    pub fn config(&self, name: &str) -> Result<Config> {
        Config::new(name, read_json(name, &self.file(name)?)?)
    }
}

fn read_json(name: &str, path: &Path) -> Result<Value> {
    json::parse(&read_text(path)?).map_err(|cause| error!(Format, "{name} is not JSON: {cause}"))
}
