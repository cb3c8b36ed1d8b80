//! The folder that a model is saved to. No write through it reaches the hub's cache.

use crate::failure::{ensure, in_file};
use crate::pretrained::json;
use railgrad::Result;
use railgrad_hub::replace;
use serde_json::Value;
use std::path::{Path, PathBuf};
use std::{fs, io};

pub(crate) struct Folder<'a>(&'a Path);

impl<'a> Folder<'a> {
    /// What `write` does with the folder at `path`, which is made if need be. An error opens with the path.
    pub fn save(path: &'a Path, write: impl FnOnce(&Self) -> Result<()>) -> Result<()> {
        let save = || {
            ensure!(!path.as_os_str().is_empty(), Value, "the path is empty");
            make(path)?;
            write(&Self(path))
        };
        save().map_err(|error| error.context(format_args!("cannot save to `{}`", path.display())))
    }

    /// The path of a file that may be replaced.
    pub fn target(&self, name: &str) -> Result<PathBuf> {
        let path = self.0.join(name);
        make(path.parent().unwrap_or(self.0))?;
        check_is_writable(&path).map(|()| path)
    }

    pub fn write_json(&self, name: &str, value: &Value) -> Result<()> {
        replace(&self.target(name)?, json::to_text(value).as_bytes())
    }

    pub fn remove(&self, name: &str) -> Result<()> {
        let path = self.0.join(name);
        if fs::symlink_metadata(&path).is_err() {
            return Ok(());
        }
        fs::remove_file(self.target(name)?).map_err(in_file(&path))
    }

    pub fn names(&self) -> Result<Vec<String>> {
        let name =
            |entry: io::Result<fs::DirEntry>| Ok(entry?.file_name().to_string_lossy().into());
        let names = fs::read_dir(self.0).and_then(|entries| entries.map(name).collect());
        names.map_err(in_file(self.0))
    }
}

/// Makes a folder, unless it would be in the hub's cache, whose files stand for what was published.
fn make(folder: &Path) -> Result<()> {
    let absolute = std::path::absolute(folder).map_err(in_file(folder))?;
    let existing = absolute.ancestors().find_map(|path| path.canonicalize().ok());
    let is_cached_model = |path: &Path| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        name.starts_with("models--") && path.join("snapshots").is_dir()
    };
    ensure!(
        !existing.is_some_and(|path| path.ancestors().any(is_cached_model)),
        Value,
        "{} is in the cache of downloads; choose a folder of your own",
        folder.display()
    );
    fs::create_dir_all(folder).map_err(in_file(folder))
}

fn check_is_writable(path: &Path) -> Result<()> {
    let is_read_only = fs::symlink_metadata(path).is_ok_and(|file| file.permissions().readonly());
    ensure!(!is_read_only, Io, "{} is read-only", path.display());
    Ok(())
}
