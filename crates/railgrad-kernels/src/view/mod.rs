//! Borrowed memory of any `Copy` type, seen through a layout.
//!
//! A view has a claim on its elements, and not always on the gaps between them: those may belong
//! to the other half of a split. So it holds a pointer, and makes a slice only of what it may lend.

mod apply;
mod iter;
#[cfg(feature = "ndarray")]
mod ndarray;
mod overlap;

pub use iter::{TensorViewIter, TensorViewIterMut};

use crate::layout::Layout;
use crate::{ensure, error, error::Result};
use std::marker::PhantomData;
use std::ptr::NonNull;

/// Elements that nothing writes during `'a`.
#[derive(Clone)]
pub struct View<'a, T> {
    memory: NonNull<T>,
    layout: Layout,
    /// If the borrow covers the gaps too, it covers all from the layout's offset up to here.
    end: Option<usize>,
    borrow: PhantomData<&'a [T]>,
}

/// Elements at different positions, which nothing else reads or writes during `'a`.
pub struct ViewMut<'a, T> {
    view: View<'a, T>,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: a view is a `&[T]` with holes.
unsafe impl<T: Sync> Send for View<'_, T> {}
// SAFETY: as for `Send`.
unsafe impl<T: Sync> Sync for View<'_, T> {}
// SAFETY: a mutable view is a `&mut [T]` with holes.
unsafe impl<T: Send> Send for ViewMut<'_, T> {}

impl<'a, T: Copy> View<'a, T> {
    /// `memory` through `layout`, unless that leaves it.
    pub fn new(memory: &'a [T], layout: Layout) -> Result<Self> {
        Self::over(memory.into(), layout)
    }

    fn over(memory: NonNull<[T]>, layout: Layout) -> Result<Self> {
        check_bounds(&layout, memory.len())?;
        Ok(Self { memory: memory.cast(), layout, end: Some(memory.len()), borrow: PhantomData })
    }

    /// Where the elements lie.
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// The memory from the first element on, unless the gaps between the elements are another's.
    pub fn data(&self) -> Result<&'a [T]> {
        // SAFETY: the borrow covers what `lent` gives.
        Ok(unsafe { self.lent()?.as_ref() })
    }

    fn lent(&self) -> Result<NonNull<[T]>> {
        let (start, len) = match (self.layout.offset(), self.end, self.layout.numel()) {
            (offset, Some(end), _) => (offset.min(end), end.saturating_sub(offset)),
            (_, None, 0) => (0, 0),
            (offset, None, len) if self.layout.is_dense() => (offset, len),
            _ => {
                return Err(error!(
                    Value,
                    "the gaps between the elements are not this view's to lend; use `iter` or `get_at`"
                ));
            }
        };
        // SAFETY: the start is an element, or else lies in the slice that `end` belongs to.
        Ok(NonNull::slice_from_raw_parts(unsafe { self.memory.add(start) }, len))
    }

    /// The element at `place`.
    #[inline]
    pub fn get(&self, place: Place) -> Result<&'a T> {
        // SAFETY: the borrow covers every element.
        Ok(unsafe { self.element(place)?.as_ref() })
    }

    #[inline]
    fn element(&self, place: Place) -> Result<NonNull<T>> {
        let position = match place {
            Place::At(index) => self.layout.position(index)?,
            Place::Nth(nth) => {
                let len = self.layout.numel();
                let shape = self.layout.shape();
                ensure!(nth < len, Index, "position {nth} is out of range for shape {shape}");
                self.layout.nth_position(nth)
            }
        };
        // SAFETY: every element lies in the memory.
        Ok(unsafe { self.memory.add(position) })
    }

    /// `len` steps of `dim`, from `start`. Panics if they are not there.
    pub fn narrow(&self, dim: usize, start: usize, len: usize) -> Self {
        let layout = self.layout.narrow(dim, start, len);
        // An empty layout's offset may have wrapped around to before the borrow.
        let end = self.end.filter(|_| layout.numel() > 0);
        Self { layout, end, ..*self }
    }

    /// With two dims swapped. Panics if they are not there.
    pub fn transpose(&self, a: usize, b: usize) -> Self {
        Self { layout: self.layout.transpose(a, b), ..*self }
    }

    /// The steps of `dim` before `index`, and the others. Panics if `index` is past the end.
    pub fn split_at(&self, dim: usize, index: usize) -> (Self, Self) {
        (self.narrow(dim, 0, index), self.narrow(dim, index, self.layout.dims()[dim] - index))
    }
}

/// One element of a view.
#[derive(Clone, Copy)]
pub enum Place<'a> {
    /// By its number in row-major order.
    Nth(usize),
    /// By its index in each dim.
    At(&'a [usize]),
}

impl<'a, T: Copy> ViewMut<'a, T> {
    /// `memory` through `layout`, unless that leaves it or overlaps itself.
    pub fn new(memory: &'a mut [T], layout: Layout) -> Result<Self> {
        let view = View::over(memory.into(), layout)?;
        overlap::refuse(&view.layout)?;
        Ok(Self::claiming(view))
    }

    /// The caller gives up its exclusive claim on all that `view` reaches.
    fn claiming(view: View<'a, T>) -> Self {
        Self { view, borrow: PhantomData }
    }

    /// The same elements for reading, for as long as this view is borrowed and no longer.
    pub fn view(&self) -> &View<'_, T> {
        &self.view
    }

    /// The same elements, for as long as this view is borrowed.
    pub fn reborrow(&mut self) -> ViewMut<'_, T> {
        ViewMut::claiming(self.view.clone())
    }

    /// As [`View::data`].
    pub fn data_mut(&mut self) -> Result<&mut [T]> {
        // SAFETY: the exclusive borrow covers what `lent` gives.
        Ok(unsafe { self.view.lent()?.as_mut() })
    }

    /// As [`View::get`].
    #[inline]
    pub fn get_mut(&mut self, place: Place) -> Result<&mut T> {
        // SAFETY: the exclusive borrow covers every element.
        Ok(unsafe { self.view.element(place)?.as_mut() })
    }

    /// As [`View::narrow`].
    pub fn narrow(self, dim: usize, start: usize, len: usize) -> Self {
        Self::claiming(self.view.narrow(dim, start, len))
    }

    /// As [`View::transpose`].
    pub fn transpose(self, a: usize, b: usize) -> Self {
        Self::claiming(self.view.transpose(a, b))
    }

    /// As [`View::split_at`]. Where the halves interleave, neither gets the gaps.
    pub fn split_at(self, dim: usize, index: usize) -> (Self, Self) {
        let (mut left, mut right) = self.view.split_at(dim, index);
        if left.layout.numel() > 0 && right.layout.numel() > 0 {
            let border = right.layout.offset();
            if left.layout.nth_position(left.layout.numel() - 1) < border {
                left.end = left.end.and(Some(border));
            } else {
                left.end = None;
                right.end = None;
            }
        }
        (Self::claiming(left), Self::claiming(right))
    }
}

fn check_bounds(layout: &Layout, len: usize) -> Result<()> {
    let dims = layout.dims();
    let strides = layout.strides();
    let offset = layout.offset();
    ensure!(
        layout.fits(len),
        Shape,
        "shape {dims:?} with strides {strides:?} and offset {offset} leaves a memory of {len} elements"
    );
    Ok(())
}

#[cfg(test)]
mod tests;
