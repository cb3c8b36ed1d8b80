//! A model in several files, with an index such as `model.safetensors.index.json`.
//!
//! The index's `weight_map` gives each tensor's file, which [`io::load`](super::load) reads by its
//! extension. Tensors that the index does not name are left out. A file's name cannot lead out of
//! the index's folder; links in that folder are followed, as the Hugging Face cache is made of them.

use super::safetensors::{MAX_HEADER, Object};
use super::source::survey;
use super::{Format, StateDict, file, foreign};
use crate::backend::{Result, ensure, error};
use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Component, Path, PathBuf};

/// The tensors of all the files that the index at `path` names.
pub fn load(path: impl AsRef<Path>) -> Result<StateDict> {
    let path = path.as_ref();
    file::load(path, |index| gather(index, path.parent().unwrap_or(path)))
}

fn gather(index: File, folder: &Path) -> Result<StateDict> {
    let mut shards = BTreeMap::<PathBuf, Vec<String>>::new();
    for (name, shard) in weight_map(index)? {
        shards.entry(checked(&shard)?).or_default().push(name);
    }
    let mut tensors = StateDict::new();
    for (shard, names) in shards {
        let mut found = super::load(folder.join(&shard))?;
        for name in names {
            let missing = || error!(Format, "`{name}` is missing from {}", shard.display());
            let tensor = found.remove(&name).ok_or_else(missing)?;
            tensors.insert(name, tensor);
        }
    }
    Ok(tensors)
}

fn weight_map(mut index: File) -> Result<BTreeMap<String, String>> {
    let (head, len) = survey(&mut index)?;
    ensure!(
        len <= MAX_HEADER,
        Format,
        "an index of {len} bytes is too large: the limit is {MAX_HEADER}"
    );
    let text = std::io::read_to_string(index)?;
    let text = text.trim_start_matches('\u{feff}');
    if !text.trim_start().starts_with('{') {
        return Err(foreign::not_a("a shard index", &head));
    }
    let invalid = |error| error!(Format, "the JSON of the index is invalid: {error}");
    let fields: Object = serde_json::from_str(text).map_err(invalid)?;
    let map = fields.get("weight_map");
    let map = map.ok_or_else(|| error!(Format, "not a shard index: it has no `weight_map`"))?;
    serde_json::from_str(map.get())
        .map_err(|_| error!(Format, "`weight_map` must give a file's name for each tensor"))
}

/// A shard's path from the index's folder, in one spelling.
fn checked(shard: &str) -> Result<PathBuf> {
    let parts = Path::new(shard).components().filter(|part| *part != Component::CurDir);
    let stays = parts.clone().all(|part| matches!(part, Component::Normal(_)));
    ensure!(stays, Format, "the shard `{shard}` lies outside the index's folder");
    let is_index = Format::of(Path::new(shard)) == Some(Format::Sharded);
    ensure!(!is_index, Format, "the shard `{shard}` is itself an index");
    Ok(parts.collect())
}
