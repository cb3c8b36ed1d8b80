//! Reductions over any dims, as trees of blocks.
//!
//! A pass shortens one dim by combining blocks of it, and passes repeat until nothing is left to
//! reduce. So a long sum is a tree whose form depends on the layout alone, never on the threads.

pub(super) mod loops;
mod pass;
#[cfg(test)]
mod tests;

use super::complex::{as_complex, as_real};
use super::copy::{contiguous, full, into_dtype};
use crate::array::Array;
use crate::dtype::{Compute, DType, compute, real_of};
use crate::layout::Layout;
use crate::shape::Sizes;
use crate::{error::Result, with_narrow_number, with_number};
use loops::Loops;
use pass::Reducer;

/// How two elements combine. Each is associative, up to rounding.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "each is PyTorch's function of that name")]
pub enum Reduction {
    Sum,
    Prod,
    Max,
    Min,
}

/// Reduces `dims`, which differ from each other, and drops them.
///
/// The result is of the type that `dtype` computes in: a sum of `bf16` is not rounded yet. Extremes
/// of narrow integers keep their type, and those of bools are `u8`.
pub fn reduce(op: Reduction, array: &Array, dims: &[usize], dtype: DType) -> Result<Array> {
    let by = |reducer: &dyn Reducer| reduce_by(reducer, array, dims);
    match op {
        Reduction::Sum if dtype.is_complex() => {
            let pairs = as_real(into_dtype(array.clone(), dtype)?)?;
            as_complex(reduce(op, &pairs, dims, real_of(dtype))?)
        }
        Reduction::Sum => with_number!(dtype, T => by(&Loops::<T>::sum())),
        Reduction::Prod if dtype == DType::F64 && compute(array.dtype())? == Compute::F32 => {
            by(&Loops::wide_product())
        }
        Reduction::Prod => with_number!(dtype, T => by(&Loops::<T>::product())),
        Reduction::Max => with_narrow_number!(dtype, T => by(&Loops::<T>::largest())),
        Reduction::Min => with_narrow_number!(dtype, T => by(&Loops::<T>::smallest())),
    }
}

/// Whether any element over `dims` is not zero if `extreme` is the maximum, and whether all are if it
/// is the minimum.
pub fn truth(extreme: Reduction, x: &Array, dims: &[usize]) -> Result<Array> {
    let bytes =
        if x.dtype() == DType::U8 { x.clone() } else { into_dtype(x.clone(), DType::Bool)? };
    into_dtype(reduce(extreme, &bytes, dims, DType::U8)?, DType::Bool)
}

fn reduce_by(reducer: &dyn Reducer, array: &Array, dims: &[usize]) -> Result<Array> {
    let layout = array.layout();
    let kept: Sizes = (0..layout.rank()).filter(|dim| !dims.contains(dim)).collect();
    let kept_dims: Sizes = kept.iter().map(|&dim| layout.dims()[dim]).collect();
    if layout.numel() == 0 {
        return full(&kept_dims, reducer.identity(), reducer.dtype());
    }
    let (joined, reduced, result) = if array.is_contiguous()
        && dims.iter().copied().eq(0..dims.len())
    {
        // The gradient of a bias, in few steps.
        let result = Layout::contiguous(&kept_dims)?;
        let matrix = Layout::contiguous(&[array.numel() / result.numel(), result.numel()])?;
        (matrix.shifted(layout.offset()), 1, result)
    } else {
        // Both groups of dims go into memory order, where most of them merge.
        let in_memory_order = |dims: &[usize]| {
            let group = layout.permute(dims);
            let order = group.memory_order();
            (group.permute(&order).merged(), order)
        };
        let (outputs, order) = in_memory_order(&kept);
        let (inputs, _) = in_memory_order(dims);
        let both =
            |of: fn(&Layout) -> &[usize]| of(&inputs).iter().chain(of(&outputs)).copied().collect();
        let joined = Layout::new(both(Layout::dims), both(Layout::strides), layout.offset())?;
        (joined, inputs.rank(), Layout::dense(&kept_dims, order.iter().copied())?)
    };
    let mut partial = array.with_layout(joined);
    if partial.numel() == result.numel() {
        partial = contiguous(&partial, reducer.dtype())?;
    }
    // The dims to reduce come first. The longest goes first, which leaves the least to store.
    while let Some(dim) =
        (0..reduced).filter(|&dim| partial.dims()[dim] > 1).max_by_key(|&dim| partial.dims()[dim])
    {
        partial = reducer.shorten(&partial, dim, reduced)?;
    }
    Ok(Array::new(partial.into_parts().0, result))
}
