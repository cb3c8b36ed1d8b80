//! Complex arrays as arrays of real pairs, and back. What is linear over the reals runs on those.

use super::with_parts;
use crate::array::Array;
use crate::dtype::DType;
use crate::element::Complex;
use crate::error::Result;
use crate::layout::Layout;
use crate::ops::copy;
use crate::shape::{self, Sizes};
use crate::strided::{Input, Map, map};

/// One of the two numbers of a complex element.
#[derive(Clone, Copy)]
#[allow(missing_docs, reason = "the names say it")]
pub enum Part {
    Real,
    Imaginary,
}

/// `dims` with a last dim of 2.
pub fn paired(dims: &[usize]) -> Sizes {
    shape::inserted(dims, dims.len(), 2)
}

/// Where the parts of complex elements in `layout` lie among the floats. Only strides that are never
/// taken, and the offset of an empty layout, can wrap.
pub(crate) fn paired_layout(layout: &Layout) -> Result<Layout> {
    let strides = layout.strides().iter().map(|stride| stride.wrapping_mul(2)).chain([1]);
    Layout::new(paired(layout.dims()), strides.collect(), layout.offset().wrapping_mul(2))
}

/// A view of the complex `z` as floats, with a last dim of its real and imaginary parts.
pub fn as_real(z: Array) -> Result<Array> {
    assert!(z.dtype().is_complex());
    let (buffer, layout) = z.into_parts();
    let floats = buffer.reinterpret().ok().expect("complex elements are aligned for their parts");
    Ok(Array::new(floats, paired_layout(&layout)?))
}

/// The inverse of [`as_real`], for `f32` or `f64`. It copies unless each pair lies as a complex
/// element of the storage would.
pub fn as_complex(pairs: Array) -> Result<Array> {
    assert!(matches!(pairs.dtype(), DType::F32 | DType::F64) && pairs.dims().last() == Some(&2));
    let (mut buffer, layout) = pairs.into_parts();
    if let Some(halved) = unpaired_layout(&layout) {
        match buffer.reinterpret() {
            Ok(elements) => return Ok(Array::new(elements, halved)),
            Err(floats) => buffer = floats,
        }
    }
    let pairs = Array::new(buffer, layout);
    as_complex(copy::contiguous(&pairs, pairs.dtype())?)
}

fn unpaired_layout(pairs: &Layout) -> Option<Layout> {
    let last = pairs.rank() - 1;
    let outer = pairs.select(last, 0);
    let is_paired = pairs.strides()[last] == 1
        && outer.offset().is_multiple_of(2)
        && outer.axes().all(|(size, stride)| size < 2 || stride.is_multiple_of(2));
    let strides = outer.strides().iter().map(|stride| stride / 2).collect();
    Layout::new(outer.dims().into(), strides, outer.offset() / 2).ok().filter(|_| is_paired)
}

/// A view of one part of each element of the complex `z`.
pub fn part(z: &Array, part: Part) -> Result<Array> {
    let (floats, layout) = as_real(z.clone())?.into_parts();
    Ok(Array::new(floats, layout.select(z.rank(), part as usize)))
}

/// Elements of the complex `dtype` from their broadcast parts.
pub fn from_parts(real: Input, imaginary: Input, dtype: DType) -> Result<Array> {
    let map = Map::new([real, imaginary], dtype);
    with_parts!(dtype, T => map!(map, |re: T, im: T| Complex::new(re, im)))
}
