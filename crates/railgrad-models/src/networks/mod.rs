//! The architectures, a family to a file, each reading like its paper.

pub(crate) mod activation;
pub(crate) mod bert;
pub(crate) mod classes;
pub(crate) mod gpt2;
pub(crate) mod image;
pub(crate) mod llama;
pub(crate) mod named;
pub(crate) mod residual;
pub(crate) mod resnet;
pub(crate) mod transformer;
pub(crate) mod vit;
pub(crate) mod whisper;
