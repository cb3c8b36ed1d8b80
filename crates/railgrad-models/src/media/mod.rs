//! From files of images and sound to tensors.

#[cfg(feature = "audio")]
pub(crate) mod audio;
pub(crate) mod image;
#[cfg(feature = "audio")]
pub(crate) mod mel;
