//! How a scan sees its inputs: as matrices whose columns are the lines.

use crate::array::Array;
use crate::dtype::DType;
use crate::error::Result;
use crate::layout::Layout;
use crate::ops::copy::contiguous;

/// The most lines that advance together. Their states stay in L1. Fewer would make
/// more tasks, but threads that write the same page fetch each other's lines.
pub const SIDE_BY_SIDE: usize = 1024;

/// Arrays of one shape, each laid out as matrices of `len` rows of `width`, with `len` along the dim.
pub struct Packed {
    pub arrays: Vec<Array>,
    /// What that order of elements is for the original shape.
    pub layout: Layout,
    pub len: usize,
    pub width: usize,
}

impl Packed {
    /// Keeps the memory order of the first array, so that a dense one of `dtype` is not copied.
    pub fn new(inputs: &[&Array], dim: usize, dtype: DType) -> Result<Self> {
        let dims = inputs[0].dims();
        let order = inputs[0].layout().memory_order();
        assert!(inputs.iter().all(|input| input.dims() == dims));
        let pack = |input: &&Array| {
            let turned = input.with_layout(input.layout().permute(&order));
            let is_packed = turned.dtype() == dtype && turned.layout().is_contiguous();
            if is_packed { Ok(turned) } else { contiguous(&turned, dtype) }
        };
        let inner = order.iter().rev().take_while(|&&other| other != dim);
        Ok(Self {
            arrays: inputs.iter().map(pack).collect::<Result<_>>()?,
            layout: Layout::dense(dims, order.iter().copied())?,
            len: dims[dim],
            width: inner.map(|&other| dims[other]).product(),
        })
    }
}
