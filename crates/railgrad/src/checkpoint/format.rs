//! A checkpoint as a safetensors file. `docs/training.md` describes each version of the format.

use super::{Checkpoint, Contents, MODEL, OPTIMIZER, StoredOptimizer};
use crate::backend::{ensure, error};
use crate::io::safetensors::{self, Metadata};
use crate::io::{elements, file};
use crate::{Result, StateDict};
use serde_json::json;
use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::Path;

/// The version that is written. Every earlier one must stay readable.
const CURRENT_VERSION: &str = "2";

// Keys of the metadata.
const VERSION: &str = "railgrad.version";
const CHECKSUM: &str = "railgrad.checksum";
const MODULES: &str = "railgrad.modules";
const OPTIMIZERS: &str = "railgrad.optimizers";
/// JSON text, so that the header needs no `\u001b`, which a flipped bit could turn into its equal
/// `\u001B` unseen.
const NOTES: &str = "railgrad.notes";
// Version 1 has these in place of the modules and the optimizers.
const V1_OPTIMIZER: &str = "railgrad.optimizer";
const V1_PARAMETERS: &str = "railgrad.parameters";

impl Checkpoint {
    /// Writes a safetensors file, whatever the extension. A save that fails or is killed leaves the
    /// old file whole.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        file::save(path.as_ref(), |writer| {
            let mut metadata = self.contents.to_metadata();
            metadata.insert(CHECKSUM.into(), checksum(&self.tensors, &metadata)?);
            safetensors::write(writer, &self.tensors, &metadata)
        })
    }

    /// Reads a file that [`save`](Self::save) wrote.
    ///
    /// # Errors
    /// If it cannot be read, is no checkpoint or one of a later version, or is damaged in any way.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        file::load(path.as_ref(), |file| {
            let (tensors, mut metadata) = safetensors::read(file)?;
            let version = metadata.get(VERSION).ok_or_else(|| {
                error!(Format, "it is no checkpoint; for plain weights, call `Module::load`")
            })?;
            ensure!(
                ["1", CURRENT_VERSION].contains(&version.as_str()),
                Unsupported,
                "the checkpoint has version {version:.32}, and this railgrad reads up to {CURRENT_VERSION}"
            );
            let is_whole = metadata.remove(CHECKSUM) == Some(checksum(&tensors, &metadata)?);
            ensure!(is_whole, Format, "damaged: the contents do not match the checksum");
            Ok(Self { tensors, contents: Contents::from_metadata(&metadata)? })
        })
    }
}

/// A checkpoint as a list of tensors, which is what ranks can send each other.
#[cfg(feature = "mpi")]
impl Checkpoint {
    /// The last is JSON text, with the names of the others and the metadata.
    pub(crate) fn into_parts(self) -> Result<Vec<crate::Tensor>> {
        let (keys, mut parts): (Vec<_>, Vec<_>) = self.tensors.into_iter().unzip();
        let text = json!([keys, self.contents.to_metadata()]).to_string();
        parts.push(crate::Tensor::from_data(text.as_bytes().to_vec(), [text.len()])?);
        Ok(parts)
    }

    /// `None` if there are no parts.
    pub(crate) fn from_parts(mut parts: Vec<crate::Tensor>) -> Option<Self> {
        const WRITTEN: &str = "what `into_parts` wrote";
        let (keys, metadata): (Vec<String>, Metadata) =
            serde_json::from_slice(&parts.pop()?.to_vec()).expect(WRITTEN);
        let contents = Contents::from_metadata(&metadata).expect(WRITTEN);
        Some(Self { tensors: keys.into_iter().zip(parts).collect(), contents })
    }
}

impl Contents {
    fn to_metadata(&self) -> Metadata {
        let optimizers = self.optimizers.iter();
        let optimizers: BTreeMap<_, _> =
            optimizers.map(|(name, stored)| (name, (&stored.kind, &stored.parameters))).collect();
        Metadata::from([
            (VERSION.into(), CURRENT_VERSION.into()),
            (MODULES.into(), json!(self.modules).to_string()),
            (OPTIMIZERS.into(), json!(optimizers).to_string()),
            (NOTES.into(), json!(self.notes).to_string()),
        ])
    }

    fn from_metadata(metadata: &Metadata) -> Result<Self> {
        let field = |key| metadata.get(key).ok_or_else(|| error!(Format, "it has no {key}"));
        let invalid = |error| error!(Format, "its metadata is invalid: {error}");
        let modules;
        let optimizers: BTreeMap<_, _>;
        if field(VERSION)? == "1" {
            let parameters = serde_json::from_str(field(V1_PARAMETERS)?).map_err(invalid)?;
            modules = [MODEL.into()].into();
            optimizers = [(OPTIMIZER.into(), (field(V1_OPTIMIZER)?.clone(), parameters))].into();
        } else {
            modules = serde_json::from_str(field(MODULES)?).map_err(invalid)?;
            optimizers = serde_json::from_str(field(OPTIMIZERS)?).map_err(invalid)?;
        }
        let stored = |(name, (kind, parameters))| (name, StoredOptimizer { kind, parameters });
        Ok(Self {
            modules,
            optimizers: optimizers.into_iter().map(stored).collect(),
            notes: serde_json::from_str(field(NOTES)?).map_err(invalid)?,
        })
    }
}

/// The CRC-32 of the contents. It does not depend on how a writer lays out the header.
fn checksum(tensors: &StateDict, metadata: &Metadata) -> Result<String> {
    let mut crc = Crc(crc32fast::Hasher::new());
    for text in metadata.iter().flat_map(|(key, value)| [key, value]) {
        write!(crc, "{}:{text}", text.len())?;
    }
    for (key, tensor) in tensors {
        let dtype = safetensors::code_of(key, tensor.dtype())?;
        write!(crc, "{}:{key}{dtype}{:?}", key.len(), tensor.dims())?;
        elements::write(&mut crc, tensor.array())?;
    }
    Ok(format!("{:08x}", crc.0.finalize()))
}

struct Crc(crc32fast::Hasher);

impl Write for Crc {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
