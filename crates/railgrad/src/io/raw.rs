//! Elements as bare little-endian bytes, and safe saving, for a file format of your own.
//!
//! ```
//! use railgrad::{DType, Tensor, io::raw};
//!
//! let mut bytes = Vec::new();
//! raw::write(&mut bytes, &Tensor::from([1, 256]).to_dtype(DType::I16))?;
//! assert_eq!(bytes, [1, 0, 0, 1]);
//! assert_eq!(raw::read(&bytes[..], DType::U8, [2, 2])?.to_vec::<u8>(), bytes);
//! # Ok::<(), railgrad::Error>(())
//! ```

use super::{elements, file};
use crate::Tensor;
use crate::backend::bytes::{self, ByteOrder};
use crate::backend::{Array, DType, Result, Shape};
use std::io::{Read, Write};
use std::path::Path;

/// Reads the elements of a tensor, in row-major order, straight into its memory. That is allocated
/// first, so check a shape from outside against the bytes that there are.
///
/// # Errors
/// If the reader fails or ends too soon, or the memory cannot be had.
#[doc(alias("fromfile", "frombuffer"))]
pub fn read(mut reader: impl Read, dtype: DType, shape: impl Into<Shape>) -> Result<Tensor> {
    let shape = shape.into();
    let buffer = bytes::read(&mut reader, dtype, elements::count(&shape)?, ByteOrder::Little)?;
    Array::from_buffer(buffer, &shape).map(Tensor::from_array)
}

/// Writes the elements of a tensor of any layout, in row-major order.
///
/// # Errors
/// If the writer fails.
#[doc(alias("tofile", "tobytes"))]
pub fn write(mut writer: impl Write, tensor: &Tensor) -> Result<()> {
    elements::write(&mut writer, tensor.array())
}

/// Puts what `write` writes at `path`, as [`save`](super::save) does: all of it, or nothing changes.
///
/// # Errors
/// If `write` fails, or the file cannot be replaced.
pub fn save_with(
    path: impl AsRef<Path>,
    write: impl FnOnce(&mut dyn Write) -> Result<()>,
) -> Result<()> {
    file::save(path.as_ref(), write)
}
