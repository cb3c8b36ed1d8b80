//! What the formats share about a tensor: its dtype's names, its shape's limits and its bytes.

use crate::backend::dtype::DTYPES;
use crate::backend::{Array, DType, Error, Result, bytes, copy, ensure, error, shape};
use std::io::Write;

const _: () = assert!(cfg!(target_endian = "little"), "files are written from memory as it is");

/// The most dims of a tensor in a file, as in NumPy.
pub(super) const MAX_RANK: usize = 64;

/// The most elements of a strided tensor that are copied at a time to be written. More take more
/// memory, and fewer cut a transposed tensor into strips too thin to copy quickly.
const COPY_STEP: usize = 1 << 20;

/// What each format calls a dtype.
pub(crate) struct Names {
    pub dtype: DType,
    pub safetensors: Option<&'static str>,
    pub numpy: Option<&'static str>,
    /// PyTorch's storage class or, for dtypes that have none, its dtype.
    pub pytorch: &'static str,
}

macro_rules! names {
    ($($dtype:ident $safetensors:expr, $numpy:expr, $pytorch:literal;)+) => {
        pub(super) const NAMES: &[Names] = &[$(Names {
            dtype: DType::$dtype,
            safetensors: $safetensors,
            numpy: $numpy,
            pytorch: $pytorch,
        }),+];
    };
}

names! {
    Bool Some("BOOL"), Some("b1"), "BoolStorage";
    U8 Some("U8"), Some("u1"), "ByteStorage";
    U16 Some("U16"), Some("u2"), "uint16";
    U32 Some("U32"), Some("u4"), "uint32";
    U64 Some("U64"), Some("u8"), "uint64";
    I8 Some("I8"), Some("i1"), "CharStorage";
    I16 Some("I16"), Some("i2"), "ShortStorage";
    I32 Some("I32"), Some("i4"), "IntStorage";
    I64 Some("I64"), Some("i8"), "LongStorage";
    F16 Some("F16"), Some("f2"), "HalfStorage";
    BF16 Some("BF16"), None, "BFloat16Storage";
    F32 Some("F32"), Some("f4"), "FloatStorage";
    F64 Some("F64"), Some("f8"), "DoubleStorage";
    C64 Some("C64"), Some("c8"), "ComplexFloatStorage";
    C128 None, Some("c16"), "ComplexDoubleStorage";
}

const _: () = assert!(NAMES.len() == DTYPES.len(), "each dtype needs its names");

pub(crate) fn names_of(dtype: DType) -> &'static Names {
    NAMES.iter().find(|names| names.dtype == dtype).expect("a row for each dtype")
}

/// Opens an error's text with the name of the tensor or entry that it is about.
pub(super) fn about(name: &str) -> impl FnOnce(Error) -> Error {
    move |error| error.context(format_args!("`{name}`"))
}

/// The number of elements, if a file may have this shape.
pub(super) fn count(dims: &[usize]) -> Result<usize> {
    let rank = dims.len();
    ensure!(rank <= MAX_RANK, Unsupported, "{rank} dims are over the limit of {MAX_RANK}");
    shape::count(dims)
        .map_err(|_| error!(Format, "shape {dims:?} is too large: its count overflows"))
}

/// The number of bytes, if a file may have this shape.
pub(super) fn byte_count(dims: &[usize], dtype: DType) -> Result<u64> {
    let bytes = (count(dims)? as u64).checked_mul(dtype.size() as u64);
    bytes.ok_or_else(|| error!(Format, "shape {dims:?} is too large: its size overflows"))
}

/// Writes the elements in row-major order.
pub(crate) fn write(writer: &mut dyn Write, array: &Array) -> Result<()> {
    if let Some(bytes) = bytes::of(array) {
        return Ok(writer.write_all(bytes)?);
    }
    if array.numel() <= COPY_STEP {
        return write(writer, &copy::contiguous(array, array.dtype())?);
    }
    let dim = array.dims().iter().position(|&size| size > 1).expect("several elements");
    let (size, half) = (array.dims()[dim], array.dims()[dim] / 2);
    write(writer, &array.with_layout(array.layout().narrow(dim, 0, half)))?;
    write(writer, &array.with_layout(array.layout().narrow(dim, half, size - half)))
}
