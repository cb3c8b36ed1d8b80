//! Kernels whose positions come from data: reading and writing by index, and finding indices.

mod find;
mod gather;
mod scatter;

pub use find::{flat_nonzero, nonzero, repeated, searchsorted};
pub use gather::{flip, gather};
pub use scatter::{Combine, scatter};

use crate::array::Array;
use crate::dtype::{AnyElement, DType};
use crate::element::Element;
use crate::layout::Layout;
use crate::ops::copy;
use crate::strided::walk::Walk;
use crate::strided::{Map, map};
use crate::{ensure, error, error::Result, shape};

/// A run of at least this many elements is moved as a whole. A shorter one costs less than the call.
const WHOLE_RUN: usize = 8;

/// Evaluates an expression with a type alias for the unsigned integer as wide as a dtype. Loops
/// that only move elements need no other types.
macro_rules! with_bits {
    ($dtype:expr, $T:ident => $body:expr) => {{
        use $crate::dtype::DType::{U8, U16, U32, U64};
        let unsigned = [U8, U16, U32, U64][$dtype.size().ilog2() as usize];
        $crate::with_element!(@rows unsigned, $T, $body; U8 u8, U16 u16, U32 u32, U64 u64)
    }};
}

use with_bits;

const _: () =
    assert!(size_of::<AnyElement>() <= size_of::<u64>(), "`with_bits` needs a wider type");

/// The whole storage of `array` as `T`s, which are its own elements or their bits.
fn memory<T: Element>(array: &Array) -> &[T] {
    assert!(T::DTYPE.size() == array.dtype().size() && T::DTYPE != DType::Bool);
    // SAFETY: `T` has the size and alignment of the elements, and any bits are a value of it.
    unsafe { std::slice::from_raw_parts(array.buffer().start().cast(), array.buffer().len()) }
}

/// `index` as `i64`s, which is how the kernels here take it.
pub fn widened(index: &Array) -> Result<Array> {
    let dtype = index.dtype();
    ensure!(
        dtype.is_integer() || index.numel() == 0,
        DType,
        "indices must be integers, but are {dtype}; cast them with `to_dtype`"
    );
    copy::into_dtype(index.clone(), DType::I64)
}

/// The first of the `i64`s in `index` that lies outside `range`.
pub fn first_outside(index: &Array, range: std::ops::Range<i64>) -> Option<i64> {
    let (walk, values, mut found) = (Walk::new([index.layout()]), memory::<i64>(index), None);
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
    let (index, size) = (widened(index)?, dims[dim] as i64);
    check(&index, -size, dim, dims)?;
    map!(Map::new([(&index).into()], DType::I64), |step: i64| step + (step >> 63 & size))
}

/// For each element of `index`, the position in `layout` that it names if it is 0.
fn origins(layout: &Layout, dim: usize, index: &Array) -> Result<Layout> {
    let (dims, picked) = (layout.dims(), index.dims());
    assert_eq!(index.dtype(), DType::I64);
    let fits = picked.len() == dims.len()
        && (0..dims.len()).all(|other| other == dim || picked[other] <= dims[other]);
    ensure!(
        fits,
        Shape,
        "an index of shape {picked:?} does not fit shape {dims:?}: it needs as many dims, and may \
         be larger only in dim {dim}"
    );
    Layout::new(picked.into(), shape::replaced(layout.strides(), dim, 0), layout.offset())
}

#[cfg(test)]
mod tests;
