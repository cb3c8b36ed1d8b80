//! A training run, stopped: one file from which it goes on exactly. `docs/training.md` has the format.

use crate::backend::{ensure, error};
use crate::failure::Outcome;
use crate::io::safetensors::{self, Metadata};
use crate::io::{elements, file};
use crate::nn::{self, LoadOptions, Module, StateDict};
use crate::optim::Optimizer;
use crate::{DType, Generator, Result, Tensor, random};
use serde_json::json;
use std::collections::HashMap;
use std::io::{self, Write};
use std::path::Path;

/// The version that is written. Every earlier one must stay readable.
const CURRENT_VERSION: &str = "1";

// Keys of the metadata.
const VERSION: &str = "railgrad.version";
const CHECKSUM: &str = "railgrad.checksum";
const OPTIMIZER_NAME: &str = "railgrad.optimizer";
const PARAMETERS: &str = "railgrad.parameters";
/// JSON text, so that the header needs no `\u001b`, which a flipped bit could turn into its equal
/// `\u001B` unseen.
const NOTES: &str = "railgrad.notes";

// Keys of the tensors.
const MODEL: &str = "model.";
const OPTIMIZER: &str = "optimizer.";
const GENERATOR: &str = "generator";

/// All that a run needs to go on bit for bit: the weights, the optimizer's state and settings, the
/// thread's random generator, and your own notes. Needs the feature `io`.
///
/// ```
/// use railgrad::{Checkpoint, prelude::*};
///
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("run.safetensors");
/// let mut model = nn::Linear::new(3, 1);
/// let mut optimizer = optim::AdamW::new(model.parameters(), 1e-3);
/// Checkpoint::capture(&model, &optimizer).with_metadata("epoch", 7).save(&path)?;
///
/// let checkpoint = Checkpoint::load(&path)?;
/// checkpoint.restore(&mut model, &mut optimizer)?;
/// assert_eq!(checkpoint.metadata("epoch"), Some("7"));
/// # Ok::<(), railgrad::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Checkpoint {
    tensors: StateDict,
    /// The optimizer's name.
    optimizer: String,
    /// The model's name for each of the optimizer's parameters.
    parameters: Vec<String>,
    notes: Metadata,
}

impl Checkpoint {
    /// A snapshot, to be taken between steps: gradients are not part of it. It copies nothing until
    /// training goes on, so it can be saved by another thread.
    #[track_caller]
    pub fn capture(model: &(impl Module + ?Sized), optimizer: &(impl Optimizer + ?Sized)) -> Self {
        let generator = Generator::current().state().map(u64::cast_signed).to_vec();
        let mut tensors = StateDict::new();
        tensors.insert(GENERATOR.into(), Tensor::from(generator));
        for (prefix, state) in [(MODEL, model.state_dict()), (OPTIMIZER, optimizer.state_dict())] {
            tensors.extend(state.into_iter().map(|(key, value)| (format!("{prefix}{key}"), value)));
        }
        let parameters = parameter_names(model, optimizer);
        Self { tensors, optimizer: optimizer.name().into(), parameters, notes: Metadata::new() }
    }

    /// Adds a note of your own, such as the epoch.
    pub fn with_metadata(mut self, key: &str, value: impl ToString) -> Self {
        self.notes.insert(key.into(), value.to_string());
        self
    }

    /// The note that was added under `key`.
    pub fn metadata(&self, key: &str) -> Option<&str> {
        self.notes.get(key).map(String::as_str)
    }

    /// The model's state dict alone, for [`Module::load_state_dict`].
    pub fn weights(&self) -> StateDict {
        self.section(MODEL)
    }

    /// Writes a safetensors file, whatever the extension. A save that fails or is killed leaves the
    /// old file whole.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        file::save(path.as_ref(), |writer| {
            let mut metadata = Metadata::new();
            metadata.extend([
                (VERSION.into(), CURRENT_VERSION.into()),
                (OPTIMIZER_NAME.into(), self.optimizer.clone()),
                (PARAMETERS.into(), json!(self.parameters).to_string()),
                (NOTES.into(), json!(self.notes).to_string()),
            ]);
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
                version == CURRENT_VERSION,
                Unsupported,
                "the checkpoint has version {version:.32}, and this railgrad reads up to {CURRENT_VERSION}"
            );
            let is_whole = metadata.remove(CHECKSUM) == Some(checksum(&tensors, &metadata)?);
            ensure!(is_whole, Format, "damaged: the contents do not match the checksum");
            let field = |key| metadata.get(key).ok_or_else(|| error!(Format, "it has no {key}"));
            let invalid = |error| error!(Format, "its metadata is invalid: {error}");
            Ok(Self {
                tensors,
                optimizer: field(OPTIMIZER_NAME)?.clone(),
                parameters: serde_json::from_str(field(PARAMETERS)?).map_err(invalid)?,
                notes: serde_json::from_str(field(NOTES)?).map_err(invalid)?,
            })
        })
    }

    /// Gives `model`, `optimizer` and this thread's generator the captured state. What is code, such
    /// as the schedule, the mode and what is frozen, stays as you built it. In a distributed job, each
    /// rank but 0 gets a generator of its own, derived from the captured one.
    ///
    /// # Errors
    /// If the model has other keys or shapes, or the optimizer is of another kind or holds other
    /// parameters. The error names the difference, and nothing is changed.
    pub fn restore(
        &self,
        model: &mut (impl Module + ?Sized),
        optimizer: &mut (impl Optimizer + ?Sized),
    ) -> Result<()> {
        const OP: &str = "cannot restore the checkpoint";
        let weights = nn::stage(model, &self.weights(), LoadOptions::new()).in_op(OP)?;
        self.check_optimizer(optimizer.name(), &parameter_names(model, optimizer)).in_op(OP)?;
        let generator = self.generator().in_op(OP)?;
        // The last thing that can fail, and the first that changes anything.
        optimizer.load_state_dict(&self.section(OPTIMIZER)).in_op(OP)?;
        weights.commit();
        random::follow(generator);
        Ok(())
    }

    fn section(&self, prefix: &str) -> StateDict {
        let (entries, mut section) = (self.tensors.iter(), StateDict::new());
        section.extend(
            entries.filter_map(|(key, x)| Some((key.strip_prefix(prefix)?.into(), x.clone()))),
        );
        section
    }

    fn generator(&self) -> Result<Generator> {
        let state =
            self.tensors.get(GENERATOR).filter(|x| x.dtype() == DType::I64 && x.dims() == [2]);
        let state = state.ok_or_else(|| error!(Format, "it has no generator"))?;
        Ok(Generator::from_state([0, 1].map(|i| state.get_as::<i64>(&[i]).cast_unsigned())))
    }

    fn check_optimizer(&self, name: &str, names: &[String]) -> Result<()> {
        let (kind, stored) = (&self.optimizer, &self.parameters);
        ensure!(kind == name, Value, "its optimizer is {kind}, but this one is {name}");
        for position in 0..stored.len().max(names.len()) {
            let (was, is) = (stored.get(position), names.get(position));
            ensure!(
                was == is,
                Value,
                "parameter {position} of its optimizer is {}, but that of this one is {}",
                was.map_or("absent", |name| name),
                is.map_or("absent", |name| name)
            );
        }
        Ok(())
    }
}

/// A checkpoint as a list of tensors, which is what ranks can send each other.
#[cfg(feature = "mpi")]
impl Checkpoint {
    /// The last is JSON text, with the names of the others and all that is no tensor.
    pub(crate) fn into_parts(self) -> Result<Vec<Tensor>> {
        let (keys, mut parts): (Vec<_>, Vec<_>) = self.tensors.into_iter().unzip();
        let text = json!([keys, self.optimizer, self.parameters, self.notes]).to_string();
        parts.push(Tensor::from_data(text.as_bytes().to_vec(), [text.len()])?);
        Ok(parts)
    }

    /// `None` if there are no parts.
    pub(crate) fn from_parts(mut parts: Vec<Tensor>) -> Option<Self> {
        let (keys, optimizer, parameters, notes): (Vec<String>, _, _, _) =
            serde_json::from_slice(&parts.pop()?.to_vec()).expect("what `into_parts` wrote");
        Some(Self { tensors: keys.into_iter().zip(parts).collect(), optimizer, parameters, notes })
    }
}

/// The CRC-32 of the contents. It does not depend on how a writer lays out the header.
fn checksum(tensors: &StateDict, metadata: &Metadata) -> Result<String> {
    let mut crc = Crc(crc32fast::Hasher::new());
    for text in metadata.iter().flat_map(|(key, value)| [key, value]) {
        write!(crc, "{}:{text}", text.len())?;
    }
    for (key, tensor) in tensors {
        let dtype = elements::names_of(tensor.dtype()).safetensors;
        write!(crc, "{}:{key}{dtype}{:?}", key.len(), tensor.dims())?;
        elements::write(&mut crc, tensor.array())?;
    }
    Ok(format!("{:08x}", crc.0.finalize()))
}

/// What `model` calls each parameter of `optimizer`. One from elsewhere goes by its shape.
fn parameter_names(
    model: &(impl Module + ?Sized),
    optimizer: &(impl Optimizer + ?Sized),
) -> Vec<String> {
    let named = model.named_parameters();
    let names: HashMap<_, _> = named.iter().map(|(name, param)| (param.0.id(), name)).collect();
    let name_of = |param: &nn::Param| match names.get(&param.0.id()) {
        Some(&name) => name.clone(),
        None => format!("a {:?} outside the model", param.get().dims()),
    };
    optimizer.parameters().iter().map(name_of).collect()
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
