//! Tiny models against PyTorch's answers, which `tools/models/record.py` saved beside them.

mod embedding;
mod generation;
mod images;
mod loading;
mod support;
