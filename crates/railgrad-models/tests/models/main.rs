//! Tiny models against PyTorch's answers, which `tools/models/record_tiny.py` saved beside them.

mod embedding;
mod folding;
mod generation;
mod images;
mod loading;
mod saving;
mod support;
mod tokenizing;
