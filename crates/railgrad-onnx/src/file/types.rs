//! ONNX's element types, and the dtypes that hold them.

use crate::failure::error;
use railgrad::{DType, Result};

/// How the elements of a type lie in a file.
#[derive(Clone, Copy)]
pub(crate) enum Storage {
    Plain(DType),
    /// Two to a byte, the first in the low half. Each becomes an element of the dtype.
    Nibbles(DType),
    Unsupported,
}

use Storage::{Nibbles, Plain, Unsupported};

/// In the order of `TensorProto.DataType`.
const TYPES: &[(&str, Storage)] = &[
    ("UNDEFINED", Unsupported),
    ("FLOAT", Plain(DType::F32)),
    ("UINT8", Plain(DType::U8)),
    ("INT8", Plain(DType::I8)),
    ("UINT16", Plain(DType::U16)),
    ("INT16", Plain(DType::I16)),
    ("INT32", Plain(DType::I32)),
    ("INT64", Plain(DType::I64)),
    ("STRING", Unsupported),
    ("BOOL", Plain(DType::Bool)),
    ("FLOAT16", Plain(DType::F16)),
    ("DOUBLE", Plain(DType::F64)),
    ("UINT32", Plain(DType::U32)),
    ("UINT64", Plain(DType::U64)),
    ("COMPLEX64", Unsupported),
    ("COMPLEX128", Unsupported),
    ("BFLOAT16", Plain(DType::BF16)),
    ("FLOAT8E4M3FN", Unsupported),
    ("FLOAT8E4M3FNUZ", Unsupported),
    ("FLOAT8E5M2", Unsupported),
    ("FLOAT8E5M2FNUZ", Unsupported),
    ("UINT4", Nibbles(DType::U8)),
    ("INT4", Nibbles(DType::I8)),
    ("FLOAT4E2M1", Unsupported),
    ("FLOAT8E8M0", Unsupported),
    ("UINT2", Unsupported),
    ("INT2", Unsupported),
];

fn row(code: i64) -> Option<&'static (&'static str, Storage)> {
    TYPES.get(usize::try_from(code).ok()?)
}

pub(crate) fn storage_of(code: i64) -> Storage {
    row(code).map_or(Unsupported, |row| row.1)
}

pub(crate) fn unsupported(code: i64) -> railgrad::Error {
    match row(code) {
        Some((name, _)) => error!(Unsupported, "the type {name} is not supported"),
        None => error!(Unsupported, "the type number {code} is not supported"),
    }
}

/// The dtype for a number of `TensorProto.DataType`.
pub(crate) fn dtype_of(code: i64) -> Result<DType> {
    match storage_of(code) {
        Plain(dtype) => Ok(dtype),
        Nibbles(_) | Unsupported => Err(unsupported(code)),
    }
}

/// The number of `TensorProto.DataType` for a name such as `FLOAT`.
pub(crate) fn code_named(name: &str) -> Option<i64> {
    TYPES.iter().position(|row| row.0 == name).map(|code| code as i64)
}

#[cfg(test)]
pub(crate) fn code_of(dtype: DType) -> i32 {
    TYPES.iter().position(|row| matches!(row.1, Plain(own) if own == dtype)).unwrap() as i32
}
