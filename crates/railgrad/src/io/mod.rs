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
//! [`load`] and [`save`] pick the format by the extension, in any letter case. Each format's module
//! has the same for any file name, and for readers, byte slices and writers.
//!
//! | extension | module | load | save |
//! |---|---|---|---|
//! | `.safetensors` | [`safetensors`] | yes | yes |
//! | `.npy` | [`npy`] | yes | yes |
//! | `.npz` | [`npz`] | yes | yes |
//! | `.pt`, `.pth`, `.bin`, `.ckpt` | [`pytorch`] | yes | no |
//! | `.json`, the index of a sharded model | [`sharded`] | yes | no |
//!
//! Any file gives tensors or an error with the path and the cause. Nothing in it is executed, and
//! no size that it claims is allocated before it is checked. Elements are read straight into the
//! tensors' memory, and keep the layout that they have in the file.
//!
//! Saving writes a file beside the target, syncs it and renames it, so a killed save or a full disk
//! leaves the old file whole.

pub mod npy;
pub mod npz;
pub mod pytorch;
pub mod safetensors;
pub mod sharded;

mod archive;
pub(crate) mod elements;
pub(crate) mod file;
mod foreign;
mod source;

pub use crate::StateDict;

use crate::backend::{Result, error};
use std::path::Path;

#[derive(PartialEq)]
enum Format {
    Safetensors,
    Npy,
    Npz,
    Pytorch,
    Sharded,
}

impl Format {
    fn of(path: &Path) -> Option<Self> {
        Some(match path.extension()?.to_ascii_lowercase().to_str()? {
            "safetensors" => Self::Safetensors,
            "npy" => Self::Npy,
            "npz" => Self::Npz,
            "pt" | "pth" | "bin" | "ckpt" => Self::Pytorch,
            "json" => Self::Sharded,
            _ => return None,
        })
    }
}

/// The tensors of a file, untracked. One that has no name goes by the file's stem.
///
/// # Errors
/// If the extension is unknown, or the file cannot be read, is damaged, is of another format, or
/// holds what a tensor cannot.
pub fn load(path: impl AsRef<Path>) -> Result<StateDict> {
    let path = path.as_ref();
    match Format::of(path) {
        Some(Format::Safetensors) => Ok(safetensors::load(path)?.0),
        Some(Format::Npy) => {
            let mut tensors = StateDict::new();
            tensors.insert(file::stem(path), npy::load(path)?);
            Ok(tensors)
        }
        Some(Format::Npz) => npz::load(path),
        Some(Format::Pytorch) => pytorch::load(path),
        Some(Format::Sharded) => sharded::load(path),
        None => file::load(path, |_| {
            Err(error!(
                Unsupported,
                "the extension must be .safetensors, .npy, .npz, .pt, .pth, .bin, .ckpt or .json; \
                 for another, call the format's own `load`"
            ))
        }),
    }
}

/// Saves `tensors`, of any layout, in place of whatever file is at `path`.
///
/// # Errors
/// If the extension is not `.safetensors`, `.npz` or, for exactly one tensor, `.npy`; if the format
/// cannot hold a tensor; or if the file cannot be written. The old file is whole then.
pub fn save(path: impl AsRef<Path>, tensors: &StateDict) -> Result<()> {
    let path = path.as_ref();
    let refusal = match (Format::of(path), tensors.first_key_value(), tensors.len()) {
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
