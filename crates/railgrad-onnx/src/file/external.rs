//! The files beside a model that hold its large tensors.

use super::proto::EntryProto;
use crate::failure::{ensure, error};
use railgrad::{Error, Result};
use std::collections::HashMap;
use std::fs::File;
use std::io::{Seek, SeekFrom};
use std::path::{Component, Path, PathBuf};

/// How often a file may be read over. Tensors may share bytes, but not multiply a file without bound.
const MAX_READS: u64 = 4;

/// Gives the path of the file with a name that is relative to the model's folder.
pub(crate) type Locate<'a> = &'a dyn Fn(&str) -> Result<PathBuf>;

pub(super) struct ExternalData<'a> {
    locate: Locate<'a>,
    paths: HashMap<String, PathBuf>,
    bytes_read: HashMap<PathBuf, u64>,
}

impl<'a> ExternalData<'a> {
    pub fn new(locate: Locate<'a>) -> Self {
        Self { locate, paths: HashMap::new(), bytes_read: HashMap::new() }
    }

    /// The file that the `entries` name, at the start of a tensor of `length` bytes that it holds.
    pub fn open(&mut self, entries: &[EntryProto], length: u64) -> Result<File> {
        let entries: HashMap<String, String> = entries.iter().map(EntryProto::text).collect();
        let name = entries.get("location");
        let name = name.ok_or_else(|| error!(Format, "its external data has no location"))?;
        let in_file = |cause: Error| cause.context(format_args!("the external data `{name}`"));
        self.open_named(name, &entries, length).map_err(in_file)
    }

    fn open_named(
        &mut self,
        name: &str,
        entries: &HashMap<String, String>,
        length: u64,
    ) -> Result<File> {
        let number = |key: &str, default: u64| {
            entries.get(key).map_or(Ok(default), |text| {
                text.parse().map_err(|_| error!(Format, "`{text}` is no {key}"))
            })
        };
        let offset = number("offset", 0)?;
        let stated = number("length", length)?;
        ensure!(stated == length, Format, "it has {stated} bytes, but the shape needs {length}");
        let path = self.path_of(name)?;
        ensure!(path.is_file(), Io, "it is not a regular file");
        let mut file = File::open(&path)?;
        let size = file.metadata()?.len();
        let end = offset.saturating_add(length);
        ensure!(end <= size, Format, "it is truncated: the tensor ends at byte {end} of {size}");
        let read = self.bytes_read.entry(path).or_default();
        *read += length;
        ensure!(*read / MAX_READS <= size, Format, "its tensors overlap many times over");
        file.seek(SeekFrom::Start(offset))?;
        Ok(file)
    }

    fn path_of(&mut self, name: &str) -> Result<PathBuf> {
        if let Some(path) = self.paths.get(name) {
            return Ok(path.clone());
        }
        let is_inward = |part| matches!(part, Component::Normal(_) | Component::CurDir);
        let stays = Path::new(name).components().all(is_inward);
        ensure!(stays, Format, "it lies outside the model's folder");
        let path = (self.locate)(name.trim_start_matches("./").trim_start_matches('/'))?;
        self.paths.insert(name.into(), path.clone());
        Ok(path)
    }
}

/// The file `name` beside the `model`. A link must lead into that folder, or into the one that the
/// model's own link leads to, as in the cache of Hugging Face.
pub(crate) fn beside(model: &Path, name: &str) -> Result<PathBuf> {
    let model = std::path::absolute(model)?;
    let folder_of = |file: &Path| file.parent().unwrap_or(file).canonicalize();
    let folder = folder_of(&model)?;
    let path = folder.join(name).canonicalize()?;
    let stays = path.starts_with(&folder) || path.starts_with(folder_of(&model.canonicalize()?)?);
    ensure!(stays, Format, "it is a link that leads outside the model's folder");
    Ok(path)
}
