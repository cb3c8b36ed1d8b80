//! Brings tensors into a dtype that the library computes in, and results back.
//!
//! The library only stores `u16`, `u32` and `u64`. As `i64`s they keep their bits, so whatever wraps is
//! exact there. Only what orders or divides has to mind the top bit of a `u64`.

use crate::failure::ensure;
use railgrad::{DType, Result, Tensor};

/// Whether the library has no arithmetic on it.
pub(super) fn is_wide_unsigned(dtype: DType) -> bool {
    matches!(dtype, DType::U16 | DType::U32 | DType::U64)
}

/// `x` for arithmetic that wraps. A cast brings the result back.
pub(super) fn signed(x: Tensor) -> Tensor {
    if is_wide_unsigned(x.dtype()) { x.to_dtype(DType::I64) } else { x }
}

/// Keys that compare as the elements of `x` do.
pub(super) fn keys(x: Tensor) -> Tensor {
    if x.dtype() == DType::U64 { signed(x) ^ i64::MIN } else { signed(x) }
}

/// The elements that have these [`keys`].
pub(super) fn from_keys(keys: Tensor, dtype: DType) -> Tensor {
    cast(if dtype == DType::U64 { keys ^ i64::MIN } else { keys }, dtype)
}

/// `to_dtype` by value.
pub(super) fn cast(x: Tensor, dtype: DType) -> Tensor {
    if x.dtype() == dtype { x } else { x.to_dtype(dtype) }
}

/// Applies a formula of real numbers and rounds once: to halves in `f32`, and to integers in `f64`.
pub(super) fn in_floats(x: Tensor, formula: impl FnOnce(Tensor) -> Tensor) -> Tensor {
    let dtype = x.dtype();
    let wide = match dtype {
        DType::F16 | DType::BF16 | DType::F32 => DType::F32,
        _ => DType::F64,
    };
    cast(formula(cast(x, wide)), dtype)
}

/// Refuses operands of two types. Floats may differ, as they do when a model's weights were cast.
pub(super) fn check_alike(a: &Tensor, b: &Tensor) -> Result<()> {
    let [a, b] = [a.dtype(), b.dtype()];
    ensure!(a == b || a.is_float() && b.is_float(), DType, "it cannot mix {a} and {b}");
    Ok(())
}
