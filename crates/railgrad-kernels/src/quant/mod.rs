//! Block-quantised weights, in the formats of GGUF files.

pub mod format;

pub use format::Format;
