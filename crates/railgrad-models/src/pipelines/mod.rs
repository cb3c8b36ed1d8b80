//! The jobs: a network with what turns a user's input into tensors, and its output into an answer.

pub(crate) mod answer;
mod batching;
pub(crate) mod chat;
pub(crate) mod classify;
pub(crate) mod classify_text;
pub(crate) mod embed;
pub(crate) mod embed_image;
pub(crate) mod generate;
pub(crate) mod labels;
pub(crate) mod rerank;
pub(crate) mod tag;
#[cfg(feature = "audio")]
pub(crate) mod transcribe;
