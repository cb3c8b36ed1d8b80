//! Joining the parts of a model that `llama-gguf-split` has cut into `NAME-00001-of-00003.gguf` and so on.

use super::header::Header;
use super::storage::Storage;
use super::{Value, file};
use crate::backend::{Result, ensure, error};
use crate::io::selection::collision;
use std::path::Path;

/// A part's place among all.
#[derive(Clone, Copy, PartialEq)]
struct Place {
    index: u64,
    count: u64,
}

impl Place {
    fn of(header: &Header) -> Result<Self> {
        let index = header.number("split.no")?.unwrap_or(0);
        let count = header.number("split.count")?.unwrap_or(0).max(1);
        ensure!(index < count, Format, "`split.no` is {index}, but `split.count` is {count}");
        Ok(Self { index, count })
    }

    fn suffix(self) -> String {
        format!("-{:05}-of-{:05}.gguf", self.index + 1, self.count)
    }
}

/// Adds the tensors of the parts that follow the file at `path` to its `header`, and returns those parts.
pub(super) fn join(header: &mut Header, path: Option<&Path>) -> Result<Vec<Storage>> {
    let Place { index, count } = Place::of(header)?;
    if count == 1 {
        return Ok(Vec::new());
    }
    let suffix = Place { index: 0, count }.suffix();
    let stem = path.and_then(|path| path.file_name()?.to_str()?.strip_suffix(&suffix));
    let (Some(path), Some(stem), 0) = (path, stem, index) else {
        return Err(error!(
            Unsupported,
            "it is part {} of a model split into {count} files: open the first, as NAME{suffix}, \
             with the others beside it",
            index + 1
        ));
    };
    let mut parts = Vec::new();
    for index in 1..count {
        let place = Place { index, count };
        let path = path.with_file_name(format!("{stem}{}", place.suffix()));
        parts.push(file::load(&path, |opened| add(header, Storage::File(opened), place))?);
    }
    let found = header.tensors.len() as u64;
    let promised = header.metadata.get("split.tensors.count").and_then(Value::as_u64);
    let promised = promised.unwrap_or(found);
    ensure!(found == promised, Format, "the parts hold {found} tensors, and not {promised}");
    Ok(parts)
}

fn add(whole: &mut Header, part: Storage, place: Place) -> Result<Storage> {
    let header = Header::read(&part, place.index as usize)?;
    ensure!(Place::of(&header)? == place, Format, "it is not the part that its name says");
    for (name, info) in header.tensors {
        if whole.tensors.contains_key(&name) {
            return Err(collision(&name));
        }
        whole.tensors.insert(name, info);
    }
    Ok(part)
}
