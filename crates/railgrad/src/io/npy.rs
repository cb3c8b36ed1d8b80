//! NumPy's `.npy`: one tensor without a name.
//!
//! Versions 1 to 3 are read, in either byte order. A file in Fortran order gives a tensor with
//! those strides. NumPy has no `bf16`.

use super::elements::{self, NAMES};
use super::source::{Source, survey};
use super::{file, foreign};
use crate::Tensor;
use crate::backend::bytes::ByteOrder;
use crate::backend::{Array, DType, Error, Layout, Result, ensure, error};
use std::io::{Cursor, Read, Seek, Write};
use std::path::Path;

const MAX_HEADER: u64 = 1 << 20;
/// NumPy starts the elements at a multiple of this, so that a file can be mapped.
const ALIGNMENT: usize = 64;

/// The tensor in the file at `path`. A file with several in a row is refused: [`read`] gives each.
pub fn load(path: impl AsRef<Path>) -> Result<Tensor> {
    file::load(path.as_ref(), |mut opened| {
        let tensor = read(&mut opened)?;
        ensure!(
            !survey(&mut opened)?.0.starts_with(foreign::NPY),
            Unsupported,
            "it holds several arrays in a row; call `npy::read` on the open file for each"
        );
        Ok(tensor)
    })
}

/// The tensor at the start of `bytes`.
pub fn from_bytes(bytes: &[u8]) -> Result<Tensor> {
    read(Cursor::new(bytes))
}

/// The tensor at the reader's position. The reader is left just after it, where another may follow.
pub fn read(mut reader: impl Read + Seek) -> Result<Tensor> {
    let (head, len) = survey(&mut reader)?;
    if !head.starts_with(foreign::NPY) {
        return Err(foreign::not_a("an .npy file", &head));
    }
    let source = &mut Source::new(&mut reader, len);
    Header::read(source)?.tensor(source)
}

/// Saves `tensor` in place of whatever file is at `path`, all at once.
pub fn save(path: impl AsRef<Path>, tensor: &Tensor) -> Result<()> {
    file::save(path.as_ref(), |writer| write(writer, tensor))
}

/// Writes `tensor` in row-major order, and flushes.
pub fn write(mut writer: impl Write, tensor: &Tensor) -> Result<()> {
    writer.write_all(&header(tensor)?)?;
    elements::write(&mut writer, tensor.array())?;
    Ok(writer.flush()?)
}

/// All that precedes the elements.
pub(super) fn header(tensor: &Tensor) -> Result<Vec<u8>> {
    let dtype = tensor.dtype();
    let code = elements::names_of(dtype).numpy.ok_or_else(|| {
        error!(Unsupported, "NumPy has no {dtype}; cast to f32, or save as .safetensors")
    })?;
    elements::byte_count(tensor.dims(), dtype)?;
    let order = if dtype.size() == 1 { '|' } else { '<' };
    let shape: String = tensor.dims().iter().map(|size| format!("{size},")).collect();
    let text =
        format!("{{'descr': '{order}{code}', 'fortran_order': False, 'shape': ({shape}), }}");
    let before = foreign::NPY.len() + 4;
    let len = (before + text.len() + 1).next_multiple_of(ALIGNMENT) - before;
    let padded = format!("{text:0$}\n", len - 1);
    Ok([foreign::NPY, &[1, 0], &(len as u16).to_le_bytes(), padded.as_bytes()].concat())
}

/// The layout of an array whose elements follow each other.
pub(super) fn layout(dims: &[usize], is_fortran: bool) -> Result<Layout> {
    elements::count(dims)?;
    if is_fortran { Layout::dense(dims, (0..dims.len()).rev()) } else { Layout::contiguous(dims) }
}

/// The order of the bytes in a dtype such as `<f4`, and the rest of it.
pub(super) fn split_order(descr: &str) -> (ByteOrder, &str) {
    let order = if descr.starts_with('>') { ByteOrder::Big } else { ByteOrder::Little };
    (order, descr.strip_prefix(['<', '>', '|', '=']).unwrap_or(descr))
}

/// What the elements of an array are.
#[derive(PartialEq)]
pub(super) enum Content {
    Numbers(DType, ByteOrder),
    /// They are pickled, and may hold arrays.
    Objects,
    /// Text or dates.
    Labels,
}

impl Content {
    /// An error for numbers that a tensor cannot hold, and for records, which may hold numbers.
    pub fn of(descr: &str) -> Result<Self> {
        let (order, code) = split_order(descr);
        match (NAMES.iter().find(|names| names.numpy == Some(code)), code.chars().next()) {
            (Some(names), _) => Ok(Self::Numbers(names.dtype, order)),
            (_, Some('O')) => Ok(Self::Objects),
            (_, Some('U' | 'S' | 'T' | 'a' | 'M' | 'm')) => Ok(Self::Labels),
            _ => Err(cannot_hold(descr)),
        }
    }
}

pub(super) fn cannot_hold(descr: &str) -> Error {
    let what = match split_order(descr).1.chars().next() {
        Some('O') => "pickled Python objects",
        Some('c') => "complex numbers of this width",
        Some('U' | 'S' | 'T' | 'a') => "text strings",
        Some('M' | 'm') => "dates or times (datetime64, timedelta64)",
        Some('V') => "raw bytes or structured records",
        _ => "this dtype",
    };
    error!(Unsupported, "a tensor cannot hold {what} ({descr:.32})")
}

/// A Python dict literal with three known keys.
pub(super) struct Header(String);

impl Header {
    pub fn read(source: &mut Source) -> Result<Self> {
        ensure!(
            source.bytes(foreign::NPY.len() as u64)? == foreign::NPY,
            Format,
            "not an .npy file"
        );
        let len = match (source.number(1)?, source.number(1)?) {
            (1, 0) => source.number(2)?,
            (2 | 3, 0) => source.number(4)?,
            (major, minor) => {
                return Err(error!(Unsupported, "unknown .npy version {major}.{minor}"));
            }
        };
        ensure!(
            len <= MAX_HEADER,
            Format,
            "a header of {len} bytes is too large: the limit is {MAX_HEADER}"
        );
        Ok(Self(String::from_utf8_lossy(&source.bytes(len)?).into_owned()))
    }

    /// Reads the elements that follow the header.
    pub fn tensor(&self, source: &mut Source) -> Result<Tensor> {
        let descr = self.descr()?;
        let Content::Numbers(dtype, order) = Content::of(descr)? else {
            return Err(cannot_hold(descr));
        };
        let is_fortran =
            self.field("fortran_order", |text| match text.split([',', '}']).next()?.trim() {
                "False" => Some(false),
                "True" => Some(true),
                _ => None,
            })?;
        let layout = layout(&self.dims()?, is_fortran)?;
        Ok(Tensor::from_array(Array::new(source.elements(dtype, layout.numel(), order)?, layout)))
    }

    /// What `parse` makes of the text that starts with the value of `key`.
    fn field<'a, T>(&'a self, key: &str, parse: impl FnOnce(&'a str) -> Option<T>) -> Result<T> {
        let value = self.0.split_once(key).and_then(|(_, rest)| {
            parse(rest.strip_prefix(['\'', '"'])?.trim_start().strip_prefix(':')?.trim_start())
        });
        value.ok_or_else(|| error!(Format, "the header has no valid `{key}`"))
    }

    fn dims(&self) -> Result<Vec<usize>> {
        self.field("shape", |text| {
            let sizes = text.strip_prefix('(')?.split_once(')')?.0.trim().split_terminator(',');
            // Python 2 wrote `3L`.
            sizes.map(|size| size.trim().trim_end_matches('L').parse().ok()).collect()
        })
    }

    pub fn descr(&self) -> Result<&str> {
        let is_list = self.field("descr", |text| Some(text.starts_with('[')))?;
        ensure!(!is_list, Unsupported, "a tensor cannot hold structured records; save each field");
        self.field("descr", |text| text.split(['\'', '"']).nth(1))
    }
}
