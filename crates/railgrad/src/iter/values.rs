//! An iterator over a tensor's elements as plain numbers.

use super::{CollectShape, by_position};
use crate::backend::dtype::check_cast;
use crate::backend::{Element, Layout, Shape};
use crate::failure::Outcome;
use crate::{Literal, Tensor};
use std::ops::Range;

/// A tensor's elements in row-major order; see [`Tensor::iter_values`].
#[derive(Clone, Debug)]
#[must_use = "iterators are lazy"]
pub struct Values<'a, T = f32> {
    source: &'a Tensor,
    /// The elements, if they can be read as they lie.
    direct: Option<&'a [T]>,
    merged: Layout,
    positions: Range<usize>,
}

impl<T: Element> Values<'_, T> {
    #[inline]
    fn at(&self, position: usize) -> T {
        match self.direct {
            Some(values) => values[position],
            None => self.source.array().read(self.merged.nth_position(position)),
        }
    }
}

impl<T: Literal> Values<'_, T> {
    /// [`CollectShape::collect_shape`], without the import.
    #[track_caller]
    pub fn collect_shape(self, shape: impl Into<Shape>) -> Tensor {
        CollectShape::collect_shape(self, shape)
    }
}

by_position!([T: Element] Values<'_, T> => T, positions, at);

impl Tensor {
    /// The elements in row-major order, each cast to `f32`. Nothing is copied, and no gradient flows.
    ///
    /// ```
    /// # use railgrad::Tensor;
    /// let t = Tensor::from([[1.0, 2.0], [3.0, 4.0]]).t();
    /// assert!(t.iter_values().eq([1.0, 3.0, 2.0, 4.0]));
    /// ```
    #[track_caller]
    pub fn iter_values(&self) -> Values<'_> {
        self.iter_values_as()
    }

    /// As [`iter_values`](Self::iter_values), cast to `T`.
    #[track_caller]
    pub fn iter_values_as<T: Element>(&self) -> Values<'_, T> {
        check_cast(self.dtype(), T::DTYPE).or_panic_in("iter_values");
        Values {
            source: self,
            direct: self.as_slice(),
            merged: self.layout().merged(),
            positions: 0..self.numel(),
        }
    }
}
