//! What `torch.save` writes, in the zip and the legacy format.
//!
//! Every tensor and every numeric NumPy array gets a dotted name, such as
//! `optimizer.state.0.exp_avg`, from the keys, positions and attributes that lead to it. A module in
//! a container loads under the names of its `state_dict()`. Numbers, text and the like are passed
//! over. Tensors keep their strides, and those that share a storage in the file share memory.
//!
//! A file that is a whole `nn.Module` is refused, as is TorchScript: save the `state_dict()`. A
//! sparse, quantized or 8-bit float tensor is an error that names it, and
//! [`load_only`](super::load_only) loads the others.
//!
//! # The pickle
//!
//! A pickle is a program. Here its instructions only build a graph of plain data, in which a call
//! is a note of what would be called; the notes that stand for tensors are then read.
//!
//! The crate `pytorch-reader` (0.22) is not used, since it takes only paths and little-endian files,
//! and returns each tensor as a `Vec<u8>` of its own: that holds a tensor twice while it is
//! converted, and copies shared storages.

use super::archive::Archive;
use super::pickle::torch::Storage;
use super::pickle::{self, Budget, Name, Pickle, Wanted};
use super::selection::Selection;
use super::source::{HEAD, ReadSeek, Source, survey};
use super::{StateDict, file, foreign};
use crate::backend::bytes::ByteOrder;
use crate::backend::{Result, ensure, error};
use std::collections::BTreeMap;
use std::io::{BufReader, Cursor, Read, Seek, SeekFrom};
use std::path::Path;

const PICKLE: &str = "data.pkl";

/// The tensors in the file at `path`. If it holds a bare tensor, that goes by the file's stem.
pub fn load(path: impl AsRef<Path>) -> Result<StateDict> {
    select(path.as_ref(), &mut Selection::all())
}

/// The tensors in `bytes`. A bare tensor goes by `tensor`.
pub fn from_bytes(bytes: &[u8]) -> Result<StateDict> {
    read(Cursor::new(bytes))
}

/// The tensors in all that `reader` holds. A bare tensor goes by `tensor`.
pub fn read(mut reader: impl Read + Seek) -> Result<StateDict> {
    decode(&mut reader, &Name::root("tensor"), &mut Selection::all())
}

pub(super) fn select(path: &Path, selection: &mut Selection) -> Result<StateDict> {
    file::load(path, |mut opened| decode(&mut opened, &Name::root(&file::stem(path)), selection))
}

/// Whether a zip archive is PyTorch's.
pub(super) fn is_archive(mut reader: &mut dyn ReadSeek) -> Result<bool> {
    let len = survey(&mut reader)?.1;
    Ok(Archive::open(reader, len)?.names().iter().any(|name| name.ends_with(PICKLE)))
}

fn decode(
    mut reader: &mut dyn ReadSeek,
    name: &Name,
    selection: &mut Selection,
) -> Result<StateDict> {
    let (head, len) = survey(&mut reader)?;
    selection.tally.file_bytes += u128::from(len);
    if head.starts_with(foreign::ZIP) {
        from_zip(Archive::open(reader, len)?, name, selection)
    } else if foreign::is_legacy_pytorch(&head) {
        from_legacy(&mut BufReader::new(reader), len, name, selection)
    } else {
        Err(foreign::not_a("a file of `torch.save`", &head))
    }
}

/// A call may be what makes the weights, so a file with calls and no tensors does not pass for empty.
fn find(pickle: &Pickle, name: &Name, selection: &mut Selection) -> Result<Wanted> {
    if let Some(wanted) = pickle::find(pickle, name, selection)? {
        return Ok(wanted);
    }
    match pickle.first_callee() {
        Some(callee) => Err(error!(
            Unsupported,
            "it holds no tensors, but a pickled call of `{callee:.200}`, which is never executed; \
             save a dict of tensors, such as a `state_dict()`"
        )),
        None => Ok(Wanted::default()),
    }
}

/// One folder holds the pickle `data.pkl`, and each storage as `data/<key>`.
fn from_zip(mut archive: Archive, name: &Name, selection: &mut Selection) -> Result<StateDict> {
    let names = archive.names();
    let folder =
        names.iter().filter_map(|name| name.strip_suffix(PICKLE)).min_by_key(|folder| folder.len());
    let folder = folder.ok_or_else(|| {
        error!(Format, "not a file of `torch.save`: the zip archive has no {PICKLE}")
    })?;
    ensure!(
        !archive.holds(&format!("{folder}constants.pkl")),
        Unsupported,
        "it is a TorchScript model; in Python, save `torch.jit.load(path).state_dict()`"
    );
    let order = format!("{folder}byteorder");
    let is_big =
        archive.holds(&order) && archive.read(&order, |text| Ok(text.bytes(3)? == b"big"))?;
    let order = if is_big { ByteOrder::Big } else { ByteOrder::Little };

    let entry = format!("{folder}{PICKLE}");
    let pickle = archive.read(&entry, Pickle::read)?;
    let mut wanted = find(&pickle, name, selection)?;
    if wanted.has_skipped() {
        archive.read(&entry, |source| wanted.read_skipped(&pickle, source))?;
    }
    drop(pickle);
    for (key, part) in wanted.storages() {
        let entry = format!("{folder}data/{key}");
        archive.read(&entry, |source| part.read(source, source.left(), order))?;
    }
    wanted.into_tensors()
}

/// Three pickles about the writer, the saved object, a list of storage keys, and those storages.
fn from_legacy(
    reader: &mut dyn ReadSeek,
    len: u64,
    name: &Name,
    selection: &mut Selection,
) -> Result<StateDict> {
    let start = reader.stream_position()?;
    let source = &mut Source::seekable(reader, len);
    for _ in 0..3 {
        Pickle::read(source)?;
    }
    let pickle = Pickle::read(source)?;
    let after_pickle = source.left();
    let mut wanted = find(&pickle, name, selection)?;
    let mut sizes = element_sizes(&pickle)?;

    reader.seek(SeekFrom::Start(start))?;
    let source = &mut Source::seekable(reader, len);
    wanted.read_skipped(&pickle, source)?;
    drop(pickle);
    source.skip(source.left() - after_pickle)?;

    let keys = Pickle::read(source)?;
    for &key in keys.sequence(keys.root).unwrap_or_default() {
        let stored = keys.text(key).and_then(|key| sizes.remove_entry(key));
        let (key, size) = stored
            .ok_or_else(|| error!(Format, "damaged: a storage is of no tensor, or comes twice"))?;
        let bytes = source.number(8)?.saturating_mul(size);
        source.check_holds(bytes.into())?;
        let after = source.left() - bytes;
        if let Some(part) = wanted.storage(key) {
            part.read(source, bytes, ByteOrder::Little)?;
        }
        source.skip(source.left() - after)?;
    }
    ensure!(
        !foreign::is_legacy_pytorch(&source.bytes(source.left().min(HEAD))?),
        Unsupported,
        "`torch.save` wrote to it more than once; save the objects together, in one dict"
    );
    wanted.into_tensors()
}

/// The bytes of an element of each storage that the pickle names, by its key.
fn element_sizes(pickle: &Pickle) -> Result<BTreeMap<String, u64>> {
    let mut sizes = BTreeMap::new();
    // A few bytes can name a long key once more.
    let mut budget = Budget::for_graph();
    for storage in pickle.values().filter_map(|value| Storage::parse(pickle, value)) {
        budget.spend(2 * size_of::<String>() + storage.key.len())?;
        sizes.insert(storage.key.to_owned(), storage.element_size()?);
    }
    Ok(sizes)
}
