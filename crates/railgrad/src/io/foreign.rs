//! Saying what a file is, when it is not what its name promises.

use crate::backend::{Error, error};

pub(super) const ZIP: &[u8] = b"PK";
pub(super) const NPY: &[u8] = b"\x93NUMPY";
pub(super) const GGUF: &[u8] = b"GGUF";

/// The number that the first pickle of a legacy PyTorch file holds.
const LEGACY_MAGIC: &[u8] = b"\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";

/// A shorter file may be the start of any format.
const MIN_LEN: usize = 16;

const SIGNATURES: &[(&[u8], &str)] = &[
    (b"version https://git-lfs", "a Git LFS pointer; `git lfs pull` fetches the real file"),
    (b"<", "an HTML or XML page, as a failed download leaves"),
    (b"{", "JSON text"),
    (ZIP, "a zip archive, as .npz and .pt files are"),
    (NPY, "an .npy file"),
    (GGUF, "a GGUF file"),
    (b"\x89HDF", "an HDF5 file"),
    (b"\x1f\x8b", "compressed with gzip"),
    (b"\x80", "a Python pickle"),
];

/// Whether a file starts with a plausible length and then a JSON object.
pub(super) fn is_safetensors(head: &[u8]) -> bool {
    matches!(head, [_, _, _, _, _, 0, 0, 0, rest @ ..] if rest.trim_ascii_start().starts_with(b"{"))
}

pub(super) fn is_legacy_pytorch(head: &[u8]) -> bool {
    head.windows(LEGACY_MAGIC.len()).any(|bytes| bytes == LEGACY_MAGIC)
}

/// The error for a file that starts with `head`, and so is not the `expected` thing.
pub(super) fn not_a(expected: &str, head: &[u8]) -> Error {
    let starts = |start| head.starts_with(start) || head.trim_ascii_start().starts_with(start);
    match SIGNATURES.iter().find(|(start, _)| starts(start)) {
        _ if head.is_empty() => error!(Format, "the file is empty"),
        _ if is_safetensors(head) => error!(Format, "not {expected}: it is a safetensors file"),
        Some((_, what)) if head.len() >= MIN_LEN => error!(Format, "not {expected}: it is {what}"),
        _ => {
            let start = head[..head.len().min(24)].escape_ascii();
            error!(Format, "not {expected}, or a truncated one: it starts with \"{start}\"")
        }
    }
}
