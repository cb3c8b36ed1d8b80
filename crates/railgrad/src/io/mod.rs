//! Tensor files, as Python reads and writes them. Needs the feature `io`, which is on by default.
//!
//! ```
//! use railgrad::{Tensor, io};
//!
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("weights.safetensors");
//! let weights = io::StateDict::from([("bias".into(), Tensor::from([1.0, 2.0]))]);
//! io::save(&path, &weights)?;
//! assert_eq!(io::load(&path)?["bias"].data(), [1.0, 2.0]);
//! # Ok::<(), railgrad::Error>(())
//! ```
//!
//! [`load`] and [`save`] pick the format by the extension, in any letter case. A file with another
//! one, such as `.pth.tar`, is loaded by what it holds. Each format's module has the same for any
//! file name, and for readers, byte slices and writers.
//!
//! | extension | module | load | save |
//! |---|---|---|---|
//! | `.safetensors` | [`safetensors`] | yes | yes |
//! | `.npy` | [`npy`] | yes | yes |
//! | `.npz` | [`npz`] | yes | yes |
//! | `.pt`, `.pth`, `.bin`, `.ckpt` | [`pytorch`] | yes | no |
//! | `.gguf` | [`gguf`] | yes, with quantised tensors as `f32` | no |
//! | `.json`, the index of a sharded model | [`sharded`] | yes | no |
//!
//! A load gives every tensor and numeric array in the file, or an error with the path, the entry and
//! the cause; [`load_only`] takes some of them. Nothing in a file is executed, and no size that it
//! claims is allocated before it is checked. Elements are read straight into the tensors' memory,
//! and keep the layout that they have in the file.
//!
//! Saving makes the folder, writes a file beside the target, syncs it and renames it, so a killed
//! save or a full disk leaves the old file whole. Links are followed. A read-only file, or one of the
//! Hugging Face cache, is not replaced.

pub mod gguf;
pub mod npy;
pub mod npz;
pub mod pytorch;
pub mod raw;
pub mod safetensors;
pub mod sharded;

mod archive;
mod draft;
pub(crate) mod elements;
pub(crate) mod file;
mod foreign;
mod format;
mod pickle;
mod selection;
mod source;
mod target;

pub use crate::StateDict;
pub use gguf::Gguf;

use crate::backend::{Result, error};
use format::Format;
use selection::Selection;
use std::path::Path;

/// The tensors of a file, untracked. One that has no name goes by the file's stem.
///
/// # Errors
/// If the file cannot be read, is damaged, is not of the format that its extension names, or holds
/// numbers that a tensor cannot.
pub fn load(path: impl AsRef<Path>) -> Result<StateDict> {
    select(path.as_ref(), &mut Selection::all())
}

/// The tensors of a file whose names `pick` accepts. The elements of the others are not read, and
/// they may be of a kind that [`load`] refuses.
///
/// ```
/// # use railgrad::{Tensor, io};
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("run.npz");
/// # io::save(&path, &["model.w", "optimizer.m"].map(|name| (name.into(), Tensor::ones([2]))).into())?;
/// let weights = io::load_only(&path, |name| name.starts_with("model."))?;
/// assert_eq!(Vec::from_iter(weights.keys()), ["model.w"]);
/// # Ok::<(), railgrad::Error>(())
/// ```
///
/// # Errors
/// As [`load`], for the file and the entries that are picked.
pub fn load_only(path: impl AsRef<Path>, pick: impl Fn(&str) -> bool) -> Result<StateDict> {
    select(path.as_ref(), &mut Selection::new(&pick))
}

/// The metadata of a safetensors file, or that on which the shards of an index agree. That of a
/// GGUF file comes as text and without its arrays, which [`Gguf`] has. The other formats have none.
/// No tensor is read.
///
/// # Errors
/// If the file or a shard is missing, or a header or the index is damaged.
pub fn metadata(path: impl AsRef<Path>) -> Result<safetensors::Metadata> {
    let path = path.as_ref();
    match Format::of_file(path)? {
        Format::Safetensors => Ok(safetensors::select(path, &|_| false)?.1),
        Format::Gguf => gguf::metadata(path),
        Format::Sharded => sharded::metadata(path),
        Format::Npy | Format::Npz | Format::Pytorch => file::load(path, |_| Ok([].into())),
    }
}

fn select(path: &Path, selection: &mut Selection) -> Result<StateDict> {
    match Format::of_file(path)? {
        Format::Safetensors => Ok(safetensors::select(path, selection.pick)?.0),
        Format::Npy => match file::stem(path) {
            name if selection.picks(&name) => Ok([(name, npy::load(path)?)].into()),
            _ => file::load(path, |_| Ok(StateDict::new())),
        },
        Format::Npz => npz::select(path, selection),
        Format::Pytorch => pytorch::select(path, selection),
        Format::Gguf => gguf::select(path, selection.pick),
        Format::Sharded => sharded::select(path, selection),
    }
}

/// Saves `tensors`, of any layout, in place of whatever file is at `path`. Its folder is made.
///
/// # Errors
/// If the extension is not `.safetensors`, `.npz` or, for exactly one tensor, `.npy`; if the format
/// cannot hold a tensor; or if the file cannot be written, is read-only or belongs to the Hugging
/// Face cache. The old file is whole then.
pub fn save(path: impl AsRef<Path>, tensors: &StateDict) -> Result<()> {
    let path = path.as_ref();
    let refusal = match (Format::by_extension(path), tensors.first_key_value(), tensors.len()) {
        (Some(Format::Safetensors), ..) => return safetensors::save(path, tensors, &[].into()),
        (Some(Format::Npz), ..) => return npz::save(path, tensors),
        (Some(Format::Npy), Some((_, tensor)), 1) => return npy::save(path, tensor),
        (Some(Format::Npy), _, count) => {
            error!(Unsupported, "an .npy file holds one tensor, not {count}; use .npz")
        }
        _ => error!(Unsupported, "the extension must be .safetensors, .npy or .npz"),
    };
    Err(file::unsaved(path, refusal))
}
