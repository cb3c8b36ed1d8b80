//! Tiny models against PyTorch's answers, which `tools/models/record_tiny.py` saved beside them.

mod chatting;
mod decoders;
mod embedding;
mod encoders;
mod folding;
mod generation;
mod gguf;
mod gguf_files;
mod images;
mod inside;
mod loading;
mod saving;
#[cfg(feature = "audio")]
mod sounds;
#[cfg(feature = "audio")]
mod speech;
mod streams;
mod support;
mod tokenizing;
mod vision;
