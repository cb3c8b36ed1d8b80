//! Where a model's files are: in a local folder, or on the hub.

use crate::failure::{ensure, error, in_file};
use crate::pretrained::config::Config;
use crate::pretrained::json;
use railgrad::Result;
use serde_json::Value;
use std::path::{Component, Path, PathBuf};

pub(crate) enum Source {
    Folder(PathBuf),
    #[cfg(feature = "hub")]
    Hub(Box<crate::hub::Snapshot>),
}

impl Source {
    /// What `read` makes of the files of `model`. An error opens with the model's name.
    pub fn load<T>(model: &Path, read: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        let load = || {
            if model.is_dir() {
                return read(&Self::Folder(model.into()));
            }
            ensure!(!model.exists(), Value, "this is a file; give the folder that has config.json");
            Self::load_by_name(&model.to_string_lossy(), read)
        };
        load().map_err(|error| error.context(format_args!("cannot load `{}`", model.display())))
    }

    #[cfg(feature = "hub")]
    fn load_by_name<T>(name: &str, read: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        crate::hub::Hub::from_environment()?.load(name, read)
    }

    #[cfg(not(feature = "hub"))]
    fn load_by_name<T>(_: &str, _: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        Err(error!(Io, "there is no such folder, and downloads need the feature `hub`"))
    }

    /// The first of `names` that the model has, with its path. Some names come from other files.
    pub fn first_of<'a>(&self, names: &[&'a str]) -> Result<Option<(&'a str, PathBuf)>> {
        for name in names {
            let stays =
                Path::new(name).components().all(|part| matches!(part, Component::Normal(_)));
            ensure!(stays, Format, "the file `{name}` lies outside the model's folder");
        }
        match self {
            Self::Folder(folder) => {
                // To pass over a link that leads nowhere, as in a copy of a snapshot, would change the answer.
                let mut paths = names.iter().map(|&name| (name, folder.join(name)));
                let found = paths.find(|(_, path)| path.symlink_metadata().is_ok());
                if let Some((name, path)) = &found {
                    ensure!(path.is_file(), Io, "{name} is a broken link, or not a file");
                }
                Ok(found)
            }
            #[cfg(feature = "hub")]
            Self::Hub(snapshot) => snapshot.first_of(names),
        }
    }

    pub fn file(&self, name: &str) -> Result<PathBuf> {
        self.first_of(&[name])?.map(|(_, path)| path).ok_or_else(|| error!(Io, "it has no {name}"))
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

/// The text of a file, without a byte order mark.
pub(crate) fn read_text(path: &Path) -> Result<String> {
    let mut text = std::fs::read_to_string(path).map_err(in_file(path))?;
    text.drain(..text.len() - text.trim_start_matches('\u{feff}').len());
    Ok(text)
}

fn read_json(name: &str, path: &Path) -> Result<Value> {
    json::parse(&read_text(path)?).map_err(|cause| error!(Format, "{name} is not JSON: {cause}"))
}
