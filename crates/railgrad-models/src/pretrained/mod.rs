//! The folder of a pretrained model: its settings and weights, read and written.

pub(crate) mod config;
pub(crate) mod files;
pub(crate) mod folder;
pub(crate) mod gguf;
pub(crate) mod job;
pub(crate) mod json;
pub(crate) mod origin;
pub(crate) mod source;
pub(crate) mod threads;
pub(crate) mod weights;
