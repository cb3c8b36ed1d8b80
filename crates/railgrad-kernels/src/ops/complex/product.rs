//! Complex matrix products on the real GEMM: `A · B = Re A · B + i Im A · B`.
//!
//! A real matrix times a complex one is a real product, with each row of B taken as its pairs. So two
//! of those do the four real multiplications of each term, and neither operand is split in memory.

use super::{Part, as_complex, as_real, paired, part, with_parts};
use crate::array::Array;
use crate::element::Complex;
use crate::ops::copy;
use crate::strided::{Input, Map, map};
use crate::{ensure, error, error::Result, gemm, shape};

/// `a · b` over the last two dims, for one complex dtype. The dims before those broadcast.
pub fn matmul(a: &Array, b: &Array) -> Result<Array> {
    let dtype = a.dtype();
    ensure!(dtype == b.dtype(), DType, "cannot multiply matrices of {dtype} and {}", b.dtype());
    let columns = b.dims()[b.rank() - 1];
    let rows = &rows_of_pairs(b)?;
    let times = |of_a: Part| -> Result<Input> {
        let (buffer, layout) = gemm::matmul(&part(a, of_a)?, rows, None)?.into_parts();
        let dims = shape::replaced(layout.dims(), layout.rank() - 1, columns);
        as_complex(Array::from_buffer(buffer, &paired(&dims))?).map(Input::Owned)
    };
    let map = Map::new([times(Part::Real)?, times(Part::Imaginary)?], dtype);
    with_parts!(dtype, T => map!(map, |x: Complex<T>, y: Complex<T>| {
        Complex::new(x.re - y.im, x.im + y.re)
    }))
}

/// The complex `b` as floats, with twice as many columns. It is copied unless its rows are contiguous.
fn rows_of_pairs(b: &Array) -> Result<Array> {
    let last = b.rank() - 1;
    let width = b.dims()[last].checked_mul(2).ok_or_else(|| error!(Memory, "a row overflows"))?;
    let (floats, layout) = as_real(b.clone())?.into_parts();
    match layout.reshape(&shape::replaced(b.dims(), last, width)) {
        Some(layout) => Ok(Array::new(floats, layout)),
        None => rows_of_pairs(&copy::contiguous(b, b.dtype())?),
    }
}
