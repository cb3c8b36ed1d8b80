//! Operators that rearrange elements.

use super::Operator::One;
use super::Table;
use crate::failure::error;
use railgrad::{Result, Tensor};
use smallvec::SmallVec;

pub(super) const OPERATORS: Table = &[("Identity", One(|call| call.take(0)))];

/// `x` in the shape `sizes`, where -1 is inferred and 0 copies a size of `x`, unless it is allowed.
pub(crate) fn reshaped(x: &Tensor, sizes: &[i64], allows_zero: bool) -> Result<Tensor> {
    let size = |(dim, &size): (usize, &i64)| match size {
        0 if !allows_zero => x.dims().get(dim).map(|&own| own as i64),
        _ => Some(size),
    };
    let dims: Option<SmallVec<[i64; 6]>> = sizes.iter().enumerate().map(size).collect();
    x.try_reshape(
        &dims.ok_or_else(|| error!(Shape, "{sizes:?} copies a dim that the input lacks"))?[..],
    )
}
