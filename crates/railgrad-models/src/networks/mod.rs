//! The architectures, a family to a file, each reading like its paper.

pub(crate) mod activation;
pub(crate) mod bert;
pub(crate) mod gpt2;
pub(crate) mod llama;
pub(crate) mod resnet;
pub(crate) mod transformer;
