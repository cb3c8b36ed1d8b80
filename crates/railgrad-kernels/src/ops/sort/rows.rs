//! The lexicographic order of the rows of a matrix.

use super::rank::Ranked;
use crate::array::Array;
use crate::dtype::{Compute, DType, compute};
use crate::error::Result;
use crate::ops::copy;
use crate::strided::{Map, map};

/// The numbers of the rows, as `i64`, in the stable ascending order. NaN is the largest value.
pub fn row_order(matrix: &Array) -> Result<Array> {
    let rows = matrix.dims()[0];
    let cols = matrix.dims()[1];
    let ranks = match compute(matrix.dtype())? {
        Compute::I32 | Compute::I64 => copy::to_vec::<i64>(matrix)?,
        Compute::F32 | Compute::F64 => {
            copy::to_vec(&map!(Map::new([matrix.into()], DType::I64), |x: f64| x.rank(false))?)?
        }
    };
    let row = |&number: &i64| (&ranks[number as usize * cols..][..cols], number);
    let mut order = copy::from_fn(rows, DType::I64, |number| number as i64)?;
    order.as_mut_slice::<i64>().expect("a new array").sort_unstable_by_key(row);
    Ok(order)
}
