//! Widening indices, and checking them against the dim that they address.

use crate::array::Array;
use crate::dtype::DType;
use crate::ops::copy;
use crate::strided::walk::Walk;
use crate::strided::{Map, map};
use crate::{ensure, error, error::Result};

pub(super) fn check_integers(index: &Array) -> Result<()> {
    let dtype = index.dtype();
    ensure!(
        dtype.is_integer() || index.numel() == 0,
        DType,
        "indices must be integers, but are {dtype}; cast them with `to_dtype`"
    );
    Ok(())
}

/// `index` as `i64`s, which is how the kernels here take it.
pub fn widened(index: &Array) -> Result<Array> {
    check_integers(index)?;
    if index.dtype() == DType::I64 || index.numel() == 0 {
        return copy::into_dtype(index.clone(), DType::I64);
    }
    // An index that is broadcast stays so, since the kernels take that for whole rows.
    let distinct = copy::cast(&index.with_layout(index.layout().without_repeats()), DType::I64)?;
    Ok(distinct.with_layout(distinct.layout().broadcast_to(index.dims())?))
}

/// The first of the `i64`s in `index` that lies outside `range`.
pub fn first_outside(index: &Array, range: std::ops::Range<i64>) -> Option<i64> {
    let values = index.buffer().as_slice::<i64>().expect("a widened index");
    let walk = Walk::new([index.layout()]);
    let mut found = None;
    let (_, [step]) = walk.run();
    walk.for_each_run(0..index.numel(), |[at], len| {
        let mut run = (0..len).map(|i| values[at + i * step]);
        found = found.or_else(|| run.find(|value| !range.contains(value)));
    });
    found
}

/// Refuses an `index` that is below `lowest`, or past the end of `dim` in the shape `dims`.
pub fn check(index: &Array, lowest: i64, dim: usize, dims: &[usize]) -> Result<()> {
    let outside = first_outside(index, lowest..dims[dim] as i64);
    outside.map_or(Ok(()), |index| Err(out_of_range(index, dim, dims)))
}

/// The error for an `index` that `dim` of the shape `dims` does not have.
#[cold]
pub fn out_of_range(index: i64, dim: usize, dims: &[usize]) -> error::Error {
    error!(Index, "index {index} is out of range for dim {dim} of shape {dims:?}")
}

/// `index` as steps along `dim` of the shape `dims`, where a negative one counts from the end.
pub fn wrapped(index: &Array, dim: usize, dims: &[usize]) -> Result<Array> {
    let index = widened(index)?;
    let size = dims[dim] as i64;
    check(&index, -size, dim, dims)?;
    map!(Map::new([(&index).into()], DType::I64), |step: i64| step + (step >> 63 & size))
}
