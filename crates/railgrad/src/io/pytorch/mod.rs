//! What `torch.save` writes: `.pt`, `.pth`, `.bin` and `.ckpt`, in the zip and the legacy format.
//!
//! Tensors in nested dicts, lists and tuples get dotted names, such as `optimizer.state.0.exp_avg`.
//! All other values are skipped, with whatever they hold. Tensors keep their strides, and those that
//! share a storage in the file share memory.
//!
//! A pickled `nn.Module` is refused, as is TorchScript: save the `state_dict()`. So are sparse,
//! quantized, complex and 8-bit float tensors.
//!
//! # The pickle
//!
//! A pickle is a program. Here its instructions only build a graph of plain data, in which a call
//! is a note of what would be called; the notes that stand for tensors are then read. That graph
//! may take 256 MiB, and containers may nest 64 deep.
//!
//! The crate `pytorch-reader` (0.22) is not used, since it takes only paths and little-endian files,
//! and returns each tensor as a `Vec<u8>` of its own: that holds a tensor twice while it is
//! converted, and copies shared storages.

mod pickle;
mod views;

use super::archive::{Archive, ReadSeek};
use super::elements::about;
use super::source::{Source, survey};
use super::{StateDict, file, foreign};
use crate::Tensor;
use crate::backend::bytes::ByteOrder;
use crate::backend::{Array, Buffer, DType, Layout, Result, ensure, error};
use pickle::{Budget, Pickle};
use std::collections::BTreeMap;
use std::io::{BufReader, Cursor, Read, Seek};
use std::ops::Range;
use std::path::Path;
use views::{Storage, View};

/// The number that the first pickle of a legacy file holds.
const LEGACY_MAGIC: &[u8] = b"\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";

/// The tensors in the file at `path`. If it holds a bare tensor, that goes by the file's stem.
pub fn load(path: impl AsRef<Path>) -> Result<StateDict> {
    let path = path.as_ref();
    file::load(path, |mut opened| decode(&mut opened, &file::stem(path)))
}

/// The tensors in `bytes`. A bare tensor goes by `tensor`.
pub fn from_bytes(bytes: &[u8]) -> Result<StateDict> {
    read(Cursor::new(bytes))
}

/// The tensors in all that `reader` holds. A bare tensor goes by `tensor`.
pub fn read(mut reader: impl Read + Seek) -> Result<StateDict> {
    decode(&mut reader, "tensor")
}

fn decode(mut reader: &mut dyn ReadSeek, bare_name: &str) -> Result<StateDict> {
    let (head, len) = survey(&mut reader)?;
    if head.starts_with(foreign::ZIP) {
        from_zip(Archive::open(reader, len)?, bare_name)
    } else if head.windows(LEGACY_MAGIC.len()).any(|bytes| bytes == LEGACY_MAGIC) {
        from_legacy(&mut Source::new(&mut BufReader::new(reader), len), bare_name)
    } else {
        Err(foreign::not_a("a file of `torch.save`", &head))
    }
}

/// One folder holds the pickle `data.pkl`, and each storage as `data/<key>`.
fn from_zip(mut archive: Archive, bare_name: &str) -> Result<StateDict> {
    let names = archive.names();
    let folder = names
        .iter()
        .filter_map(|name| name.strip_suffix("data.pkl"))
        .min_by_key(|folder| folder.len());
    let folder = folder.ok_or_else(|| {
        error!(Format, "not a file of `torch.save`: the zip archive has no data.pkl")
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

    let pickle = archive.read(&format!("{folder}data.pkl"), Pickle::read)?;
    let mut wanted = Wanted::new(views::find(&pickle, bare_name)?)?;
    drop(pickle);
    for (key, part) in &mut wanted.parts {
        let entry = format!("{folder}data/{key}");
        archive.read(&entry, |source| part.read(source, source.left(), order))?;
    }
    wanted.into_tensors()
}

/// Three pickles about the writer, the saved object, a list of storage keys, and those storages.
fn from_legacy(source: &mut Source, bare_name: &str) -> Result<StateDict> {
    for _ in 0..3 {
        Pickle::read(source)?;
    }
    let pickle = Pickle::read(source)?;
    let mut wanted = Wanted::new(views::find(&pickle, bare_name)?)?;
    let mut classes = storage_classes(&pickle)?;
    drop(pickle);

    let keys = Pickle::read(source)?;
    for &key in keys.sequence(keys.root).unwrap_or_default() {
        let stored = keys.text(key).and_then(|key| classes.remove_entry(key));
        let (key, class) = stored
            .ok_or_else(|| error!(Format, "damaged: a storage is of no tensor, or comes twice"))?;
        let bytes = source.number(8)?.saturating_mul(views::dtype_named(&class)?.size() as u64);
        source.check_holds(bytes.into())?;
        let after = source.left() - bytes;
        if let Some(part) = wanted.parts.get_mut(&key) {
            part.read(source, bytes, ByteOrder::Little)?;
        }
        source.skip(source.left() - after)?;
    }
    wanted.into_tensors()
}

/// The class of each storage that the pickle names, by its key.
fn storage_classes(pickle: &Pickle) -> Result<BTreeMap<String, String>> {
    // A few bytes can name a long key once more.
    let (mut classes, mut budget) = (BTreeMap::new(), Budget::new());
    for storage in pickle.persistent_ids().filter_map(|id| Storage::parse(pickle, id)) {
        budget.spend(2 * size_of::<String>() + storage.key.len() + storage.class.len())?;
        classes.insert(storage.key.to_owned(), storage.class.to_owned());
    }
    Ok(classes)
}

/// The tensors of a file, and the parts of its storages that they reach.
struct Wanted {
    views: BTreeMap<String, View>,
    parts: BTreeMap<String, Part>,
}

struct Part {
    dtype: DType,
    span: Range<usize>,
    buffer: Option<Buffer>,
}

impl Wanted {
    fn new(views: BTreeMap<String, View>) -> Result<Self> {
        let mut parts = BTreeMap::new();
        for (name, view) in &views {
            let Some(span) = view.span().map_err(about(name))? else { continue };
            let new = Part { dtype: view.dtype, span: span.clone(), buffer: None };
            let part = parts.entry(view.key.clone()).or_insert(new);
            ensure!(
                part.dtype == view.dtype,
                Unsupported,
                "`{name}` shares a storage of another dtype"
            );
            part.span = part.span.start.min(span.start)..part.span.end.max(span.end);
        }
        Ok(Self { views, parts })
    }

    fn into_tensors(self) -> Result<StateDict> {
        let mut tensors = StateDict::new();
        for (name, View { key, dtype, layout }) in self.views {
            if layout.numel() == 0 {
                tensors.insert(name, Tensor::try_zeros_with(layout.dims(), dtype)?);
                continue;
            }
            let Part { span, buffer: Some(buffer), .. } = &self.parts[&key] else {
                return Err(error!(Format, "damaged: the storage of `{name}` is missing"));
            };
            // A dim of size 1 may claim any stride, and later sums must not overflow.
            let strides = layout.strides().iter().map(|&stride| stride.min(span.len())).collect();
            let layout = Layout::new(layout.dims().into(), strides, layout.offset() - span.start)?;
            tensors.insert(name, Tensor::from_array(Array::new(buffer.clone(), layout)));
        }
        Ok(tensors)
    }
}

impl Part {
    /// Reads the span from a storage of `bytes`, at whose start `source` is.
    fn read(&mut self, source: &mut Source, bytes: u64, order: ByteOrder) -> Result<()> {
        let (size, end) = (self.dtype.size() as u64, self.span.end);
        let held = bytes / size;
        ensure!(
            end as u64 <= held,
            Format,
            "truncated or damaged: a tensor reaches {end} elements into a storage of {held}"
        );
        source.skip(self.span.start as u64 * size)?;
        self.buffer = Some(source.elements(self.dtype, self.span.len(), order)?);
        Ok(())
    }
}
