//! A model's files, wherever they are, and the settings in them.

use crate::failure::{ensure, error};
use crate::pretrained::config::Config;
use crate::pretrained::json;
use railgrad::Result;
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
                files.file_name().is_none(),
                Value,
                "this is a file; give the folder that has config.json"
            );
            read(&Source(files))
        })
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
