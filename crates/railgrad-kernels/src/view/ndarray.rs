//! Views to and from those of `ndarray`, which have no claim on the gaps between elements either.

use super::{View, ViewMut};
use crate::layout::Layout;
use crate::{ensure, error::Result};
use ndarray::{ArrayView, ArrayViewD, ArrayViewMut, ArrayViewMutD, Dimension};
use ndarray::{IxDyn, ShapeBuilder, StrideShape};
use std::marker::PhantomData;
use std::ptr::NonNull;

impl<'a, T: Copy> View<'a, T> {
    /// The same elements, unless a dim runs backwards.
    pub fn from_ndarray<D: Dimension>(view: ArrayView<'a, T, D>) -> Result<Self> {
        Self::from_first(view.as_ptr().cast_mut(), view.shape(), view.strides())
    }

    fn from_first(first: *mut T, dims: &[usize], strides: &[isize]) -> Result<Self> {
        let is_forward = |(&size, &stride): (&usize, &isize)| stride >= 0 || size == 1;
        ensure!(
            dims.contains(&0) || dims.iter().zip(strides).all(is_forward),
            Value,
            "a view cannot have the negative strides {strides:?}; copy the array first"
        );
        let strides = strides.iter().map(|stride| stride.unsigned_abs()).collect();
        let layout = Layout::new(dims.into(), strides, 0)?;
        let memory = NonNull::new(first).expect("an array's pointer is not null");
        Ok(Self { memory, layout, end: None, borrow: PhantomData })
    }

    /// The same elements.
    pub fn to_ndarray(&self) -> ArrayViewD<'a, T> {
        let (shape, first) = self.ndarray_parts();
        // SAFETY: the parts reach this view's elements, which nothing writes during `'a`.
        unsafe { ArrayView::from_shape_ptr(shape, first) }
    }

    /// `ndarray` wants every offset to fit an `isize` and to stay in the allocation, also those that
    /// lead to no element. So a stride that leads to none is replaced.
    fn ndarray_parts(&self) -> (StrideShape<IxDyn>, *mut T) {
        let dims = IxDyn(self.layout.dims());
        if self.layout.numel() == 0 || size_of::<T>() == 0 {
            return (dims.into(), NonNull::dangling().as_ptr());
        }
        let mut strides = IxDyn(self.layout.strides());
        strides
            .slice_mut()
            .iter_mut()
            .for_each(|stride| *stride = isize::try_from(*stride).map_or(0, isize::unsigned_abs));
        (dims.strides(strides), self.memory.as_ptr().wrapping_add(self.layout.offset()))
    }
}

impl<'a, T: Copy> ViewMut<'a, T> {
    /// The same elements, unless a dim runs backwards.
    pub fn from_ndarray<D: Dimension>(mut view: ArrayViewMut<'a, T, D>) -> Result<Self> {
        View::from_first(view.as_mut_ptr(), view.shape(), view.strides()).map(Self::claiming)
    }

    /// The same elements, unless the strides interleave, which `ndarray` takes for an overlap.
    pub fn into_ndarray(self) -> Result<ArrayViewMutD<'a, T>> {
        let layout = &self.view.layout;
        let (shape, first) = self.view.ndarray_parts();
        let strides = layout.strides();
        ensure!(
            !layout.may_overlap(),
            Value,
            "ndarray does not write through the interleaved strides {strides:?}"
        );
        // SAFETY: the parts reach this view's elements, whose exclusive borrow moves to the result.
        Ok(unsafe { ArrayViewMut::from_shape_ptr(shape, first) })
    }
}
