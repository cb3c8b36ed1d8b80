//! Iterators over the elements of a view, in row-major order.

use super::{View, ViewMut};
use crate::layout::Layout;
use std::fmt;
use std::iter::FusedIterator;
use std::marker::PhantomData;
use std::ops::Range;
use std::ptr::NonNull;

/// The positions in memory of a layout's elements, each once.
#[derive(Clone)]
struct Positions {
    /// The row-major numbers of the elements that are still to come.
    numbers: Range<usize>,
    /// Never changes, so the compiler gives a contiguous view a loop of its own, and vectorises it.
    is_contiguous: bool,
    layout: Layout,
    /// The size and stride of the innermost dim.
    line: (usize, usize),
    front: Cursor,
    back: Cursor,
}

/// Where one end was last, and how many more steps it can take before it must divide again.
#[derive(Clone, Copy, Default)]
struct Cursor {
    position: usize,
    steps: usize,
}

impl Positions {
    #[inline]
    fn new(layout: &Layout) -> Self {
        let layout = layout.merged();
        let numbers = 0..layout.numel();
        let is_contiguous = layout.is_contiguous();
        let line = layout.axes().next_back().unwrap_or((1, 1));
        let (front, back) = Default::default();
        Self { numbers, is_contiguous, layout, line, front, back }
    }

    /// The next position after `skipped` others, from the front or from the back.
    #[inline(always)]
    fn step<const FRONT: bool>(&mut self, skipped: usize) -> Option<usize> {
        let nth = if FRONT { self.numbers.nth(skipped) } else { self.numbers.nth_back(skipped) }?;
        if self.is_contiguous {
            return Some(self.layout.offset() + nth);
        }
        let (size, stride) = self.line;
        let Cursor { position, steps } = if FRONT { &mut self.front } else { &mut self.back };
        if skipped < *steps {
            let distance = (skipped + 1) * stride;
            *position = if FRONT { *position + distance } else { *position - distance };
            *steps -= skipped + 1;
        } else {
            *position = self.layout.nth_position(nth);
            *steps = if FRONT { size - 1 - nth % size } else { nth % size };
        }
        Some(*position)
    }
}

/// The elements of a `TensorView`, in row-major order.
#[derive(Clone)]
#[must_use = "iterators are lazy"]
pub struct TensorViewIter<'a, T> {
    memory: NonNull<T>,
    positions: Positions,
    borrow: PhantomData<&'a T>,
}

/// The elements of a `TensorViewMut`, in row-major order, for writing.
#[must_use = "iterators are lazy"]
pub struct TensorViewIterMut<'a, T> {
    memory: NonNull<T>,
    positions: Positions,
    borrow: PhantomData<&'a mut T>,
}

impl<'a, T> View<'a, T> {
    /// The elements in row-major order.
    #[inline]
    pub fn iter(&self) -> TensorViewIter<'a, T> {
        let positions = Positions::new(&self.layout);
        TensorViewIter { memory: self.memory, positions, borrow: PhantomData }
    }
}

impl<'a, T> ViewMut<'a, T> {
    /// The elements in row-major order, for writing.
    #[inline]
    pub fn into_iter_mut(self) -> TensorViewIterMut<'a, T> {
        let TensorViewIter { memory, positions, .. } = self.view.iter();
        TensorViewIterMut { memory, positions, borrow: PhantomData }
    }
}

macro_rules! iterators {
    ($($name:ident yields $item:ty, by $lend:ident, is Send if $bound:ident;)+) => {$(
        // SAFETY: it stands for the references that it yields.
        unsafe impl<T: $bound> Send for $name<'_, T> {}
        // SAFETY: as for `Send`.
        unsafe impl<T: Sync> Sync for $name<'_, T> {}

        impl<'a, T> $name<'a, T> {
            #[inline(always)]
            fn step<const FRONT: bool>(&mut self, skipped: usize) -> Option<$item> {
                let position = self.positions.step::<FRONT>(skipped)?;
                // SAFETY: the view's borrow covers its elements. Each comes once, and those of a
                // mutable view have different positions.
                Some(unsafe { self.memory.add(position).$lend() })
            }
        }

        impl<'a, T> Iterator for $name<'a, T> {
            type Item = $item;

            #[inline(always)]
            fn next(&mut self) -> Option<$item> {
                self.step::<true>(0)
            }

            #[inline]
            fn nth(&mut self, skipped: usize) -> Option<$item> {
                self.step::<true>(skipped)
            }

            #[inline]
            fn size_hint(&self) -> (usize, Option<usize>) {
                self.positions.numbers.size_hint()
            }

            fn count(self) -> usize {
                self.len()
            }

            fn last(mut self) -> Option<$item> {
                self.next_back()
            }
        }

        impl<'a, T> DoubleEndedIterator for $name<'a, T> {
            #[inline(always)]
            fn next_back(&mut self) -> Option<$item> {
                self.step::<false>(0)
            }

            #[inline]
            fn nth_back(&mut self, skipped: usize) -> Option<$item> {
                self.step::<false>(skipped)
            }
        }

        impl<T> ExactSizeIterator for $name<'_, T> {}
        impl<T> FusedIterator for $name<'_, T> {}

        impl<T> fmt::Debug for $name<'_, T> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_struct(stringify!($name)).field("len", &self.len()).finish_non_exhaustive()
            }
        }
    )+};
}

iterators! {
    TensorViewIter yields &'a T, by as_ref, is Send if Sync;
    TensorViewIterMut yields &'a mut T, by as_mut, is Send if Send;
}
