//! From files of images and sound to tensors.

pub(crate) mod image;
