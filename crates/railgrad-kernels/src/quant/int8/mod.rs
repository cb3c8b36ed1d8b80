//! Products of byte matrices with zero points, exact in `i32`, and the quantisation that feeds them.
//!
//! The kernels multiply the bytes as they are. Zero points come in afterwards, through the sums of the
//! rows of A and of the columns of B.

mod matrix;
mod microkernel;
mod patches;
mod product;
mod quantize;

pub use matrix::Int8Matrix;
pub use patches::Patches;
pub use product::{Lhs, Scales, matmul, matmul_scaled};
pub use quantize::{Affine, quantize};

use crate::array::Array;
use crate::dtype::DType;
use crate::{ensure, error::Result};

/// What is added to a value of `dtype`, which must be a byte, to make it unsigned.
fn offset_of(dtype: DType) -> Result<u8> {
    ensure!(matches!(dtype, DType::U8 | DType::I8), DType, "codes must be u8 or i8, not {dtype}");
    Ok(if dtype == DType::I8 { 128 } else { 0 })
}

/// The bytes of a contiguous array.
fn bytes_of(array: &Array) -> &[u8] {
    crate::ops::bytes::of(array).expect("it was made contiguous")
}

/// Checks that there is one value for all, or one for each of `count` rows or columns.
fn check_shared(what: &str, values: &Array, dtype: DType, count: usize) -> Result<()> {
    let given = values.dtype();
    ensure!(given == dtype, DType, "the {what} must be {dtype}, not {given}");
    let given = values.numel();
    ensure!(given == 1 || given == count, Shape, "there must be 1 or {count} {what}, not {given}");
    Ok(())
}
