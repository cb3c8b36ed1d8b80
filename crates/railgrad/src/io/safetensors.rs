//! The safetensors format: a JSON header, and then each tensor's elements.
//!
//! ```
//! use railgrad::Tensor;
//! use railgrad::io::{StateDict, safetensors};
//!
//! let tensors = StateDict::from([("bias".into(), Tensor::zeros([3]))]);
//! let mut bytes = Vec::new();
//! safetensors::write(&mut bytes, &tensors, &[("format".into(), "pt".into())].into())?;
//! let (tensors, metadata) = safetensors::from_bytes(&bytes)?;
//! assert_eq!((tensors["bias"].numel(), metadata["format"].as_str()), (3, "pt"));
//! # Ok::<(), railgrad::Error>(())
//! ```
//!
//! The same tensors and metadata always give the same bytes. A header may take 100 MB.

use super::elements::{self, NAMES, about};
use super::selection::{Pick, refusal};
use super::source::{ReadSeek, Source, survey};
use super::{StateDict, file, foreign};
use crate::Tensor;
use crate::backend::bytes::ByteOrder;
use crate::backend::{Array, DType, Error, Result, ensure, error};
use serde_json::{json, value::RawValue};
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{Cursor, Read, Seek, Write};
use std::path::Path;

/// The text that a file holds beside its tensors.
pub type Metadata = BTreeMap<String, String>;

/// A JSON object whose values are not parsed yet, so that those of no use take no memory.
pub(super) type Object<'a> = BTreeMap<String, &'a RawValue>;

/// The format's own limit.
pub(super) const MAX_HEADER: u64 = 100_000_000;
const METADATA: &str = "__metadata__";

/// The tensors and the metadata in the file at `path`.
pub fn load(path: impl AsRef<Path>) -> Result<(StateDict, Metadata)> {
    file::load(path.as_ref(), read)
}

/// The tensors and the metadata in `bytes`.
pub fn from_bytes(bytes: &[u8]) -> Result<(StateDict, Metadata)> {
    read(Cursor::new(bytes))
}

/// The tensors and the metadata from the reader's position to its end.
pub fn read(mut reader: impl Read + Seek) -> Result<(StateDict, Metadata)> {
    decode(&mut reader, &|_| true)
}

/// Saves `tensors` and `metadata` in place of whatever file is at `path`, all at once.
pub fn save(path: impl AsRef<Path>, tensors: &StateDict, metadata: &Metadata) -> Result<()> {
    file::save(path.as_ref(), |writer| write(writer, tensors, metadata))
}

/// Writes `tensors` in row-major order with `metadata`, and flushes. Tensors that share memory are
/// each written in full.
pub fn write(mut writer: impl Write, tensors: &StateDict, metadata: &Metadata) -> Result<()> {
    encode(&mut writer, tensors, metadata)
}

pub(super) fn select(path: &Path, pick: Pick) -> Result<(StateDict, Metadata)> {
    file::load(path, |mut opened| decode(&mut opened, pick))
}

fn check_header_len(len: u64) -> Result<()> {
    ensure!(
        len <= MAX_HEADER,
        Format,
        "a header of {len} bytes is too large: the limit is {MAX_HEADER}"
    );
    Ok(())
}

fn invalid(error: serde_json::Error) -> Error {
    error!(Format, "the JSON header is invalid: {error}")
}

/// What the header says of one tensor.
struct Entry {
    /// Or the code of one that a tensor cannot hold.
    dtype: Result<DType, String>,
    dims: Vec<usize>,
    offsets: [u64; 2],
}

impl Entry {
    fn parse(json: &RawValue) -> Result<Self> {
        let fields: Object = serde_json::from_str(json.get()).map_err(invalid)?;
        let field = |key| match fields.get(key) {
            Some(value) => Ok(value.get()),
            None => Err(error!(Format, "the header gives no {key}")),
        };
        let code: String = serde_json::from_str(field("dtype")?).map_err(invalid)?;
        let dims: Vec<usize> = serde_json::from_str(field("shape")?).map_err(invalid)?;
        let offsets: [u64; 2] = serde_json::from_str(field("data_offsets")?).map_err(invalid)?;
        let Some(names) = NAMES.iter().find(|names| names.safetensors == Some(&code)) else {
            ensure!(offsets[0] <= offsets[1], Format, "the offsets {offsets:?} run backwards");
            return Ok(Self { dtype: Err(code), dims, offsets });
        };
        let bytes = elements::byte_count(&dims, names.dtype)?;
        ensure!(
            offsets[1].checked_sub(offsets[0]) == Some(bytes),
            Format,
            "shape {dims:?} of {code} takes {bytes} bytes, which does not match the offsets {offsets:?}"
        );
        Ok(Self { dtype: Ok(names.dtype), dims, offsets })
    }
}

/// The entries in the order of their data, and the metadata.
fn parse_header(header: &[u8]) -> Result<(Vec<(String, Entry)>, Metadata)> {
    let mut header: Object = serde_json::from_slice(header).map_err(invalid)?;
    let metadata = header.remove(METADATA).map_or("null", RawValue::get);
    let metadata: Option<Metadata> =
        serde_json::from_str(metadata).map_err(invalid).map_err(about(METADATA))?;
    let mut entries = Vec::new();
    for (name, json) in header {
        let entry = Entry::parse(json).map_err(about(&name))?;
        entries.push((name, entry));
    }
    entries.sort_by_key(|(_, entry)| entry.offsets);
    Ok((entries, metadata.unwrap_or_default()))
}

fn decode(mut reader: &mut dyn ReadSeek, pick: Pick) -> Result<(StateDict, Metadata)> {
    let (head, len) = survey(&mut reader)?;
    if !foreign::is_safetensors(&head) {
        return Err(foreign::not_a("a safetensors file", &head));
    }
    let source = &mut Source::seekable(reader, len);
    let len = source.number(8)?;
    source.check_holds(len.into())?;
    check_header_len(len)?;
    let (entries, metadata) = parse_header(&source.bytes(len)?)?;
    let mut end = 0;
    for (name, Entry { offsets, .. }) in &entries {
        ensure!(
            offsets[0] == end,
            Format,
            "`{name}` has the offsets {offsets:?}, which overlap the data up to {end} or leave a gap"
        );
        end = offsets[1];
    }
    source.check_holds(end.into())?;
    let extra = source.left() - end;
    ensure!(extra == 0, Format, "damaged: {extra} trailing bytes follow the last tensor");

    // A refusal comes before any elements are read.
    let mut picked = Vec::new();
    for (name, Entry { dtype, dims, offsets }) in entries.into_iter().filter(|entry| pick(&entry.0))
    {
        let cannot_hold = |code| error!(Unsupported, "a tensor cannot hold the dtype {code:.32}");
        let dtype = dtype.map_err(|code| refusal(&name, cannot_hold(code)))?;
        picked.push((name, dtype, dims, offsets[0]));
    }
    let mut tensors = StateDict::new();
    for (name, dtype, dims, start) in picked {
        source.skip(source.left() - (end - start))?;
        let buffer = source.elements(dtype, dims.iter().product(), ByteOrder::Little);
        let array = Array::from_buffer(buffer.map_err(about(&name))?, &dims)?;
        tensors.insert(name, Tensor::from_array(array));
    }
    Ok((tensors, metadata))
}

/// What the header calls the dtype of the tensor `name`.
pub(crate) fn code_of(name: &str, dtype: DType) -> Result<&'static str> {
    elements::names_of(dtype).safetensors.ok_or_else(|| {
        about(name)(error!(
            Unsupported,
            "safetensors has no {dtype}; save `view_as_real` of it, or use .npz"
        ))
    })
}

fn encode(writer: &mut dyn Write, tensors: &StateDict, metadata: &Metadata) -> Result<()> {
    ensure!(!tensors.contains_key(METADATA), Unsupported, "the name `{METADATA}` is reserved");
    let mut header = serde_json::Map::new();
    if !metadata.is_empty() {
        header.insert(METADATA.into(), json!(metadata));
    }
    // With the widest first, every tensor is aligned for readers that map the file.
    let mut ordered: Vec<_> = tensors.iter().collect();
    ordered.sort_by_key(|(_, tensor)| Reverse(tensor.dtype().size()));
    let mut start = 0u64;
    for &(name, tensor) in &ordered {
        let bytes = elements::byte_count(tensor.dims(), tensor.dtype()).map_err(about(name))?;
        let code = code_of(name, tensor.dtype())?;
        let end = start.saturating_add(bytes);
        let entry = json!({"data_offsets": [start, end], "dtype": code, "shape": tensor.dims()});
        header.insert(name.clone(), entry);
        start = end;
    }
    let mut header = serde_json::Value::from(header).to_string().into_bytes();
    header.resize(header.len().next_multiple_of(8), b' ');
    check_header_len(header.len() as u64)?;
    writer.write_all(&(header.len() as u64).to_le_bytes())?;
    writer.write_all(&header)?;
    ordered.iter().try_for_each(|(_, tensor)| elements::write(writer, tensor.array()))?;
    Ok(writer.flush()?)
}
