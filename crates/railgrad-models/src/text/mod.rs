//! From text to tokens and back.

pub(crate) mod sampling;
pub(crate) mod stops;
pub(crate) mod template;
pub(crate) mod tokenizer;
