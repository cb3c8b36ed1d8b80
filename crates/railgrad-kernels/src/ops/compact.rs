//! Compact copies of small views, for whoever keeps a view for long.
//!
//! A kept view pins its whole buffer, and makes the next write to that copy all of it. Copying every
//! kept view instead would multiply a tensor that is only ever read. So each buffer has an
//! *allowance* of elements to copy, which a write renews. Copies then cost a fraction of one pass
//! over the buffer between two writes, and it is pinned only by views that add up to that fraction.

use super::copy;
use crate::array::Array;
use crate::error::Result;
use crate::layout::Layout;
use crate::shape::Sizes;

/// Moves `array` into storage of its own, if it is a part of its buffer that the allowance covers.
#[inline]
pub fn compact(array: &mut Array) {
    if array.numel() != array.buffer().len() {
        compact_view(array);
    }
}

#[inline(never)]
fn compact_view(view: &mut Array) {
    // Without the memory for a copy, the view still serves.
    if view.numel() > 0
        && view.buffer().spend_allowance(view.layout().distinct_len())
        && let Ok(copy) = copied(view)
    {
        *view = copy;
    }
}

/// Kernels choose the order of a sum by which dims adjoin. So the copy keeps a gap of one element
/// wherever the view has any, and gives the same bits.
fn copied(view: &Array) -> Result<Array> {
    let layout = view.layout();
    let mut strides = Sizes::from(layout.strides());
    let mut old_span = 1;
    let mut new_span = 1;
    for &dim in layout.memory_order().iter().rev() {
        let size = layout.dims()[dim];
        let stride = strides[dim];
        if size > 1 && stride > 0 {
            strides[dim] = new_span + usize::from(stride != old_span);
            old_span = size * stride;
            new_span = size * strides[dim];
        }
    }
    let packed = Layout::new(layout.dims().into(), strides, 0)?;
    let source = view.with_layout(layout.without_repeats());
    let zeros = copy::full(&[new_span], 0.into(), view.dtype())?;
    let (buffer, _) =
        copy::assign(zeros, &packed.without_repeats(), (&source).into())?.into_parts();
    Ok(Array::new(buffer, packed))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{DTYPES, Rng, values};

    #[test]
    fn a_copy_has_the_values_of_its_view_and_the_same_dims_adjoin() {
        let mut rng = Rng::new(13);
        for _ in 0..2000 {
            let dims = rng.dims(4, 5);
            let dtype = rng.pick(&DTYPES);
            let view = rng.array(dtype, &dims, 100.0);
            if view.numel() > 0 {
                let copy = copied(&view).unwrap();
                assert_eq!(values::<f64>(&copy), values::<f64>(&view));
                assert_eq!(copy.layout().merged().dims(), view.layout().merged().dims());
            }
        }
    }
}
