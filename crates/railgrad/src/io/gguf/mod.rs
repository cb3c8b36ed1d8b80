//! GGUF, the format of llama.cpp: typed metadata, a table of tensors, and then their bytes.
//!
//! ```no_run
//! use railgrad::io::Gguf;
//!
//! let file = Gguf::open("model-Q4_K_M.gguf")?;
//! let architecture = file.metadata().get("general.architecture").and_then(|value| value.as_str());
//! let norm = file.tensor("output_norm.weight")?;
//! # Ok::<(), railgrad::Error>(())
//! ```
//!
//! Versions 2 and 3 are read, in little-endian order. Shapes are in PyTorch's order of dims, which is
//! the reverse of the file's. A header may take 100 MB.

mod header;
mod split;
mod storage;
mod value;

pub use header::{Encoding, TensorInfo};
pub use value::{Array, Value};

use super::elements::about;
use super::selection::{Pick, refusal};
use super::{StateDict, file, safetensors};
use crate::Tensor;
use crate::backend::bytes::{self, ByteOrder};
use crate::backend::{self, DType, Error, Result, error, quant};
use header::Header;
use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use storage::Storage;

/// The values that a file holds beside its tensors.
pub type Metadata = BTreeMap<String, Value>;

/// The tensors in the file at `path`, as [`Gguf::tensor`] gives them.
pub fn load(path: impl AsRef<Path>) -> Result<StateDict> {
    select(path.as_ref(), &|_| true)
}

pub(super) fn select(path: &Path, pick: Pick) -> Result<StateDict> {
    Gguf::open(path)?.select(pick)
}

/// The metadata that is not arrays, as text.
pub(super) fn metadata(path: &Path) -> Result<safetensors::Metadata> {
    let entries = Gguf::open(path)?.header.metadata.into_iter();
    let scalars = entries.filter(|(_, value)| value.as_array().is_none());
    Ok(scalars.map(|(key, value)| (key, value.to_string())).collect())
}

/// An open GGUF file, whose header is read and checked, and whose tensors are read on demand.
///
/// Several threads may read from it at once. Nothing that it gives keeps the file open.
pub struct Gguf {
    path: Option<PathBuf>,
    header: Header,
    /// The file, or each part of a split one.
    parts: Vec<Storage>,
}

impl Gguf {
    /// Opens the file at `path`. The first part of a split model, `NAME-00001-of-00003.gguf`, brings
    /// in the others from its folder.
    ///
    /// # Errors
    /// If the file or a part cannot be read, is damaged or truncated, or is of another version or
    /// byte order. A tensor of an unsupported type is an error only when it is read.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        file::load(path, |opened| Self::new(Storage::File(opened), Some(path)))
    }

    /// The file that `bytes` are.
    ///
    /// # Errors
    /// As [`open`](Self::open), and for a part of a split model.
    pub fn from_bytes(bytes: impl Into<Vec<u8>>) -> Result<Self> {
        Self::new(Storage::Memory(bytes.into()), None)
    }

    fn new(first: Storage, path: Option<&Path>) -> Result<Self> {
        let mut header = Header::read(&first, 0)?;
        let mut parts = vec![first];
        parts.extend(split::join(&mut header, path)?);
        Ok(Self { path: path.map(Path::to_owned), header, parts })
    }

    /// The metadata, by key.
    pub fn metadata(&self) -> &Metadata {
        &self.header.metadata
    }

    /// The shape and the encoding of each tensor, by name.
    pub fn tensors(&self) -> &BTreeMap<String, TensorInfo> {
        &self.header.tensors
    }

    /// Reads the tensor `name`. A quantised one comes as `f32`, and any other in its own dtype.
    ///
    /// # Errors
    /// If there is none, its type is not supported, or the file cannot be read.
    pub fn tensor(&self, name: &str) -> Result<Tensor> {
        self.read(name, |info| {
            let array = match info.encoding()? {
                Encoding::Plain(dtype) => {
                    let buffer = self.elements(info, dtype, info.dims().iter().product())?;
                    backend::Array::from_buffer(buffer, info.dims())?
                }
                Encoding::Quantized(format) => {
                    let blocks = self.elements(info, DType::U8, info.len)?;
                    let blocks = blocks.as_slice().expect("a buffer of bytes");
                    quant::format::dequantized(format, blocks, info.dims())?
                }
            };
            Ok(Tensor::from_array(array))
        })
    }

    /// Reads the quantised matrix `name`, on all threads and a few rows at a time, so that it is in
    /// memory only once. Needs the feature `quant`.
    ///
    /// # Errors
    /// As [`tensor`](Self::tensor), and if it is no matrix or is not [quantised](Encoding::Quantized).
    #[cfg(feature = "quant")]
    pub fn quantized(&self, name: &str) -> Result<crate::quant::QuantizedMatrix> {
        self.read(name, |info| {
            let (format, [rows, columns]) = info.quantized_matrix()?;
            let blocks = quant::BlockMatrix::read(format, rows, columns, &|offset, bytes| {
                self.parts[info.part].read(info.start + offset as u64, bytes)
            })?;
            Ok(crate::quant::QuantizedMatrix { blocks })
        })
    }

    /// As [`quantized`](Self::quantized), with only those `rows` and in that order: to undo the
    /// permutation of Llama's queries and keys, or to take a fused matrix apart.
    ///
    /// # Errors
    /// Also if a row is out of range.
    #[cfg(feature = "quant")]
    pub fn quantized_rows(
        &self,
        name: &str,
        rows: &[usize],
    ) -> Result<crate::quant::QuantizedMatrix> {
        self.read(name, |info| {
            let (format, [count, columns]) = info.quantized_matrix()?;
            if let Some(row) = rows.iter().find(|&&row| row >= count) {
                return Err(error!(Index, "index {row} is out of range for {count} rows"));
            }
            let blocks =
                quant::BlockMatrix::read(format, rows.len(), columns, &|offset, bytes| {
                    let len = info.len / count;
                    let rows = &rows[offset / len..][..bytes.len() / len];
                    self.parts[info.part].gather(info.start, len, rows, bytes)
                })?;
            Ok(crate::quant::QuantizedMatrix { blocks })
        })
    }

    /// Reads the bytes of the tensor `name`, as the file has them.
    ///
    /// # Errors
    /// As [`tensor`](Self::tensor).
    pub fn tensor_bytes(&self, name: &str) -> Result<Vec<u8>> {
        self.read(name, |info| {
            info.encoding()?;
            self.parts[info.part].bytes(info.start, info.len)
        })
    }

    /// Calls `read` with the entry of `name`, and names the file and the tensor in its error.
    fn read<T>(&self, name: &str, read: impl FnOnce(&TensorInfo) -> Result<T>) -> Result<T> {
        let outcome = match self.tensors().get(name) {
            Some(info) => read(info).map_err(about(name)),
            None => Err(error!(Format, "it has no tensor `{name}`")),
        };
        outcome.map_err(|error| self.unloaded(error))
    }

    fn unloaded(&self, error: Error) -> Error {
        match &self.path {
            Some(path) => file::unloaded(path, error),
            None => error,
        }
    }

    fn elements(&self, info: &TensorInfo, dtype: DType, len: usize) -> Result<backend::Buffer> {
        bytes::read(&mut self.parts[info.part].reader(info.start), dtype, len, ByteOrder::Little)
    }

    fn select(&self, pick: Pick) -> Result<StateDict> {
        let mut picked = Vec::from_iter(self.tensors().iter().filter(|(name, _)| pick(name)));
        picked.sort_by_key(|(_, info)| (info.part, info.start));
        // A refusal comes before any elements are read.
        for (name, info) in &picked {
            info.encoding().map_err(|cause| self.unloaded(refusal(name, cause)))?;
        }
        picked.into_iter().map(|(name, _)| Ok((name.clone(), self.tensor(name)?))).collect()
    }
}

impl fmt::Debug for Gguf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Gguf")
            .field("path", &self.path)
            .field("keys", &self.metadata().len())
            .field("tensors", &self.tensors().len())
            .finish()
    }
}
