//! Finds the files of a model, on disk or on Hugging Face, for `railgrad-models` and `railgrad-onnx`.
//! Depend on those instead: this crate has no stable API.
//!
//! [`Source::load`] takes each way to name a model:
//!
//! | | on disk | on the hub, with the feature `download` |
//! |---|---|---|
//! | a folder of files | `path/to/folder` | `owner/name`, `owner/name@revision` |
//! | one file, and those beside it | `path/to/file.onnx` | `owner/name/path/to/file.onnx`, `owner/name/path/to/file.onnx@revision` |

#![forbid(unsafe_code)]

pub mod failure;
mod files;
#[cfg(feature = "download")]
mod hub;
#[cfg(feature = "progress")]
mod progress;
mod source;

pub use files::{read_text, replace};
#[cfg(feature = "progress")]
pub use progress::Progress;
pub use source::Source;
