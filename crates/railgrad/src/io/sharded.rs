//! A model in several files, with an index such as `model.safetensors.index.json`.
//!
//! The index's `weight_map` gives each tensor's file, which [`io::load`](super::load) reads by its
//! extension. Tensors that the index does not name load too. A file's name cannot lead out of the
//! index's folder; links in that folder are followed, as the Hugging Face cache is made of them.

use super::format::Format;
use super::safetensors::{MAX_HEADER, Metadata, Object};
use super::selection::{Selection, insert_new};
use super::source::survey;
use super::{StateDict, file, foreign};
use crate::backend::{Result, ensure, error};
use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::path::{Component, Path, PathBuf};

/// The tensors of all the files that the index at `path` names.
pub fn load(path: impl AsRef<Path>) -> Result<StateDict> {
    select(path.as_ref(), &mut Selection::all())
}

pub(super) fn select(path: &Path, selection: &mut Selection) -> Result<StateDict> {
    file::load(path, |index| gather(&Index::read(index)?, path.parent().unwrap_or(path), selection))
}

/// The metadata of all shards. An entry on which they differ is about a shard and not the whole.
pub(super) fn metadata(path: &Path) -> Result<Metadata> {
    file::load(path, |index| {
        let mut values = BTreeMap::<String, BTreeSet<String>>::new();
        for shard in Index::read(index)?.shards.keys() {
            for (key, value) in super::metadata(path.with_file_name(shard))? {
                values.entry(key).or_default().insert(value);
            }
        }
        values.retain(|_, values| values.len() == 1);
        Ok(values
            .into_iter()
            .filter_map(|(key, mut values)| Some((key, values.pop_first()?)))
            .collect())
    })
}

struct Index {
    names: BTreeSet<String>,
    shards: BTreeMap<PathBuf, BTreeSet<String>>,
}

impl Index {
    fn read(file: File) -> Result<Self> {
        let mut index = Self { names: BTreeSet::new(), shards: BTreeMap::new() };
        for (name, shard) in weight_map(file)? {
            index.shards.entry(checked(&shard)?).or_default().insert(name.clone());
            index.names.insert(name);
        }
        Ok(index)
    }
}

fn gather(index: &Index, folder: &Path, selection: &mut Selection) -> Result<StateDict> {
    let pick = selection.pick;
    let mut tensors = StateDict::new();
    for (shard, names) in &index.shards {
        let path = folder.join(shard);
        let picked = Vec::from_iter(names.iter().filter(|name| pick(name)));
        if picked.is_empty() && !path.exists() {
            continue;
        }
        // Where several shards hold a name, the index says whose counts.
        let is_wanted =
            |name: &str| (names.contains(name) || !index.names.contains(name)) && pick(name);
        let mut of_shard = Selection { pick: &is_wanted, tally: selection.tally };
        let found = super::select(&path, &mut of_shard)?;
        selection.tally = of_shard.tally;
        for name in picked {
            ensure!(
                found.contains_key(name),
                Format,
                "`{name}` is missing from {}",
                shard.display()
            );
        }
        for (name, tensor) in found {
            insert_new(&mut tensors, name, tensor)?;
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
    let is_index = Format::by_extension(Path::new(shard)) == Some(Format::Sharded);
    ensure!(!is_index, Format, "the shard `{shard}` is itself an index");
    Ok(parts.collect())
}
