//! Telling a file's format, by its extension or else by how it starts.

use super::source::survey;
use super::{file, foreign};
use crate::backend::Result;
use std::path::Path;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Format {
    Safetensors,
    Npy,
    Npz,
    Pytorch,
    Gguf,
    Sharded,
}

impl Format {
    pub fn by_extension(path: &Path) -> Option<Self> {
        Some(match path.extension()?.to_ascii_lowercase().to_str()? {
            "safetensors" => Self::Safetensors,
            "npy" => Self::Npy,
            "npz" => Self::Npz,
            "pt" | "pth" | "bin" | "ckpt" => Self::Pytorch,
            "gguf" => Self::Gguf,
            "json" => Self::Sharded,
            _ => return None,
        })
    }

    /// `torch.save` takes any name, and `.pth.tar`, `.pkl` and `.th` are only the usual ones.
    pub fn of_file(path: &Path) -> Result<Self> {
        if let Some(format) = Self::by_extension(path) {
            return Ok(format);
        }
        file::load(path, |mut opened| {
            match survey(&mut opened)?.0 {
            head if head.starts_with(foreign::NPY) => Ok(Self::Npy),
            head if head.starts_with(foreign::GGUF) => Ok(Self::Gguf),
            head if foreign::is_safetensors(&head) => Ok(Self::Safetensors),
            head if foreign::is_legacy_pytorch(&head) => Ok(Self::Pytorch),
            head if head.starts_with(foreign::ZIP) => {
                let is_pytorch = super::pytorch::is_archive(&mut opened)?;
                Ok(if is_pytorch { Self::Pytorch } else { Self::Npz })
            }
            head => Err(foreign::not_a("a safetensors, NumPy, PyTorch or GGUF file", &head).context(
                "the extension is none of .safetensors, .npy, .npz, .pt, .pth, .bin, .ckpt, .gguf and .json",
            )),
        }
        })
    }
}
