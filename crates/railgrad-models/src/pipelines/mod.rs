//! The jobs: a network with what turns a user's input into tensors, and its output into an answer.

pub(crate) mod chat;
pub(crate) mod classify;
pub(crate) mod embed;
pub(crate) mod generate;
pub(crate) mod screen;
