//! Element types as run-time values, and how they combine.

use crate::{ensure, error, error::Result};
use std::fmt;

/// The type of a tensor's elements.
///
/// `U16`, `U32` and `U64` can be stored, moved, cast and given to user kernels; built-in
/// arithmetic asks for a cast.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DType {
    /// `bool`
    Bool,
    /// `u8`
    U8,
    /// `u16`
    U16,
    /// `u32`
    U32,
    /// `u64`
    U64,
    /// `i8`
    I8,
    /// `i16`
    I16,
    /// `i32`
    I32,
    /// `i64`
    I64,
    /// IEEE half precision. Computes in `f32`.
    F16,
    /// Brain floating point: the upper half of an `f32`. Computes in `f32`.
    BF16,
    /// `f32`
    F32,
    /// `f64`
    F64,
}

impl DType {
    /// The bytes that one element takes.
    #[inline]
    pub const fn size(self) -> usize {
        match self {
            Self::Bool | Self::U8 | Self::I8 => 1,
            Self::U16 | Self::I16 | Self::F16 | Self::BF16 => 2,
            Self::U32 | Self::I32 | Self::F32 => 4,
            Self::U64 | Self::I64 | Self::F64 => 8,
        }
    }

    /// Whether this is one of the four floating-point types.
    #[inline]
    pub const fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::BF16 | Self::F32 | Self::F64)
    }

    /// Whether this is a signed or unsigned integer type. `Bool` is not.
    #[inline]
    pub const fn is_integer(self) -> bool {
        !self.is_float() && !matches!(self, Self::Bool)
    }
}

/// Prints the name of the Rust type, such as `f32`.
impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// The rank of a dtype's kind: bool, then integer, then float.
#[inline]
pub fn category(dtype: DType) -> u8 {
    u8::from(dtype.is_integer()) + 2 * u8::from(dtype.is_float())
}

/// The smallest dtype that stands for both, by PyTorch's table.
#[inline]
pub fn promote(a: DType, b: DType) -> Result<DType> {
    use DType::*;
    if a == b {
        return Ok(a);
    }
    if category(a) != category(b) {
        return Ok(if category(a) > category(b) { a } else { b });
    }
    ensure!(
        !is_storage_only(a) && !is_storage_only(b),
        DType,
        "{a} and {b} have no common dtype; cast one with `to_dtype`"
    );
    Ok(match (a, b) {
        (U8, I8) | (I8, U8) => I16,
        (F16, BF16) | (BF16, F16) => F32,
        _ if a.size() > b.size() => a,
        _ => b,
    })
}

/// The dtype of a result that is always fractional: integers and bools give `f32`.
#[inline]
pub fn floating(dtype: DType) -> DType {
    if dtype.is_float() { dtype } else { DType::F32 }
}

/// The dtype that arithmetic on `dtype` runs in. Narrower ones are widened block by block, so
/// each loop exists for four types only.
#[inline]
pub fn computing(dtype: DType) -> Result<DType> {
    match dtype {
        DType::F64 | DType::I64 => Ok(dtype),
        _ if dtype.is_float() => Ok(DType::F32),
        _ if is_storage_only(dtype) => {
            Err(error!(DType, "{dtype} has no arithmetic; cast it with `to_dtype`"))
        }
        _ => Ok(DType::I32),
    }
}

#[inline]
fn is_storage_only(dtype: DType) -> bool {
    matches!(dtype, DType::U16 | DType::U32 | DType::U64)
}

/// Evaluates an expression with a type alias for the Rust type of a run-time dtype.
#[macro_export]
macro_rules! with_element {
    ($dtype:expr, $T:ident => $body:expr) => {
        $crate::with_element!(@rows $dtype, $T, $body;
            Bool bool, U8 u8, U16 u16, U32 u32, U64 u64, I8 i8, I16 i16, I32 i32, I64 i64,
            F16 $crate::element::f16, BF16 $crate::element::bf16, F32 f32, F64 f64)
    };
    (@rows $dtype:expr, $T:ident, $body:expr; $($variant:ident $type:ty),+) => {
        match $dtype {
            $($crate::dtype::DType::$variant => {
                type $T = $type;
                $body
            })+
            #[allow(unreachable_patterns)]
            other => unreachable!("no loop for {other}"),
        }
    };
}

/// As [`with_element!`], for the [`Number`](crate::number::Number) that the dtype computes in.
/// Returns an error from the enclosing function for a dtype without arithmetic.
#[macro_export]
macro_rules! with_number {
    ($dtype:expr, $T:ident => $body:expr) => {
        $crate::with_element!(@rows $crate::dtype::computing($dtype)?, $T, $body;
            I32 i32, I64 i64, F32 f32, F64 f64)
    };
}

/// As [`with_element!`], for the [`Float`](crate::number::Float) that the dtype computes in:
/// `f64` for itself and `f32` for all others.
#[macro_export]
macro_rules! with_float {
    ($dtype:expr, $T:ident => $body:expr) => {
        if $dtype == $crate::dtype::DType::F64 {
            type $T = f64;
            $body
        } else {
            type $T = f32;
            $body
        }
    };
}

#[cfg(test)]
mod tests {
    use super::{DType::*, *};

    #[test]
    fn promotion_follows_pytorchs_table() {
        let table = [
            (Bool, U8, U8),
            (U8, I8, I16),
            (U8, I16, I16),
            (I32, I64, I64),
            (I64, F16, F16),
            (F16, BF16, F32),
            (BF16, F64, F64),
            (U32, F32, F32),
        ];
        for (a, b, common) in table {
            assert_eq!((promote(a, b).unwrap(), promote(b, a).unwrap()), (common, common));
        }
        assert!(promote(U32, I64).unwrap_err().to_string().contains("to_dtype"));
    }
}
