//! The check of ops that take floats only.

use crate::Tensor;
use crate::backend::dtype::check_real;
use crate::backend::{Result, ensure};

pub(crate) fn check_floats<'a>(tensors: impl IntoIterator<Item = &'a Tensor>) -> Result<()> {
    for dtype in tensors.into_iter().map(Tensor::dtype) {
        check_real(dtype)?;
        ensure!(
            dtype.is_float(),
            DType,
            "needs floats, but the dtype is {dtype}; cast it with `to_dtype`"
        );
    }
    Ok(())
}
