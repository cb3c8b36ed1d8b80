//! From text to tokens and back.

pub(crate) mod sampling;
pub(crate) mod tokenizer;
