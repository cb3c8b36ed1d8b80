//! Typed views of borrowed memory, for writing.

use super::{TensorView, swap_of};
use crate::args::steps_of;
use crate::backend::view::{Place, TensorViewIterMut, View, ViewMut};
use crate::backend::{Element, Layout, Result, Shape, copy};
use crate::failure::Outcome;
use crate::{Dim, Tensor};

/// Borrowed memory of any `Copy` type, written through a shape, strides and an offset.
///
/// As [`TensorView`], but no two elements share a position. Narrowing, transposing and splitting
/// use the view up, as they would a `&mut`; [`reborrow`](Self::reborrow) it first to keep it.
///
/// ```
/// # use railgrad::TensorViewMut;
/// let mut memory = [1, 2, 3, 4, 5, 6];
/// let (mut first, mut others) = TensorViewMut::new(&mut memory, [2, 3], [3, 1], 0).split_at(1, 1);
/// others.zip_in_place(&first.as_view(), |x, scale| x * scale)?;
/// first.fill(0);
/// assert_eq!(memory, [0, 2, 3, 0, 20, 24]);
/// # Ok::<(), railgrad::Error>(())
/// ```
#[must_use]
pub struct TensorViewMut<'a, T>(pub(super) ViewMut<'a, T>);

impl<'a, T: Copy> TensorViewMut<'a, T> {
    /// A view of `memory`. The strides and the offset count elements.
    ///
    /// # Panics
    /// As [`TensorView::new`], and if two elements share a position. Strides may interleave, as
    /// `[3, 2]` do for the shape `[2, 3]`. Only if a search of four million steps cannot tell
    /// whether they collide is a sound layout refused.
    #[track_caller]
    pub fn new(
        memory: &'a mut [T],
        shape: impl Into<Shape>,
        strides: impl AsRef<[usize]>,
        offset: usize,
    ) -> Self {
        Self::try_new(memory, shape, strides, offset).or_panic()
    }

    /// As [`new`](Self::new), but a layout that does not fit or overlaps itself is an `Err`.
    pub fn try_new(
        memory: &'a mut [T],
        shape: impl Into<Shape>,
        strides: impl AsRef<[usize]>,
        offset: usize,
    ) -> Result<Self> {
        let layout = Layout::new(shape.into().dims, strides.as_ref().into(), offset);
        layout.and_then(|layout| ViewMut::new(memory, layout)).map(Self).in_op("TensorViewMut::new")
    }

    /// The same elements, for reading.
    pub fn as_view(&self) -> TensorView<'_, T> {
        TensorView(self.raw().clone())
    }

    /// The same elements, for as long as this view is borrowed.
    pub fn reborrow(&mut self) -> TensorViewMut<'_, T> {
        TensorViewMut(self.0.reborrow())
    }

    /// As [`data`](Self::data), for writing, and with the same panic.
    #[track_caller]
    pub fn data_mut(&mut self) -> &mut [T] {
        self.0.data_mut().or_panic_in("data_mut")
    }

    /// As [`as_slice`](Self::as_slice), for writing.
    pub fn as_mut_slice(&mut self) -> Option<&mut [T]> {
        let len = self.len();
        self.is_contiguous().then(|| &mut self.data_mut()[..len])
    }

    /// As [`get`](Self::get), for writing.
    #[inline]
    pub fn get_mut(&mut self, nth: usize) -> Result<&mut T> {
        self.0.get_mut(Place::Nth(nth)).in_op("get_mut")
    }

    /// As [`get_at`](Self::get_at), for writing.
    #[inline]
    pub fn get_at_mut(&mut self, index: &[usize]) -> Result<&mut T> {
        self.0.get_mut(Place::At(index)).in_op("get_at_mut")
    }

    /// The elements in row-major order, for writing.
    #[inline]
    pub fn iter_mut(&mut self) -> TensorViewIterMut<'_, T> {
        self.reborrow().into_iter()
    }

    /// Sets every element, and nothing between them.
    pub fn fill(&mut self, value: T) {
        self.0.fill(&value);
    }

    /// As [`TensorView::narrow`].
    #[track_caller]
    pub fn narrow(self, dim: impl Dim, start: impl Dim, len: usize) -> Self {
        self.try_narrow(dim, start, len).or_panic()
    }

    /// As [`TensorView::try_narrow`].
    pub fn try_narrow(self, dim: impl Dim, start: impl Dim, len: usize) -> Result<Self> {
        let (dim, start) =
            steps_of(dim.signed(), start.signed(), len, self.dims()).in_op("narrow")?;
        Ok(Self(self.0.narrow(dim, start, len)))
    }

    /// As [`TensorView::transpose`].
    #[track_caller]
    pub fn transpose(self, dim0: impl Dim, dim1: impl Dim) -> Self {
        match swap_of(dim0.signed(), dim1.signed(), self.dims()).or_panic_in("transpose") {
            Some((a, b)) => Self(self.0.transpose(a, b)),
            None => self,
        }
    }

    /// As [`TensorView::split_at`]. Both parts can be written at once, also on different threads.
    ///
    /// Where they interleave in memory, as columns do, each one's gaps are the other's elements.
    /// Then [`data`](Self::data) and [`data_mut`](Self::data_mut) panic; all else works.
    #[track_caller]
    pub fn split_at(self, dim: impl Dim, index: impl Dim) -> (Self, Self) {
        let (dim, index) =
            steps_of(dim.signed(), index.signed(), 0, self.dims()).or_panic_in("split_at");
        let (left, right) = self.0.split_at(dim, index);
        (Self(left), Self(right))
    }

    pub(super) fn raw(&self) -> &View<'_, T> {
        self.0.view()
    }
}

/// Kernels. They are vectorised and threaded as [`Tensor::map`] is, and call their closure in no
/// fixed order. Once the pool's threads have started they allocate nothing, up to seven dims.
///
/// If the closure panics, that reaches the caller, and each element has its old or its new value.
impl<T: Copy + Send> TensorViewMut<'_, T> {
    /// Sets each element to `f` of the one in `source`.
    ///
    /// # Errors
    /// If `source` does not broadcast to this view's shape. Then nothing is written.
    pub fn assign_map<A: Copy + Sync>(
        &mut self,
        source: &TensorView<'_, A>,
        f: impl Fn(A) -> T + Sync,
    ) -> Result<()> {
        self.0.assign_map(&source.0, f).in_op("assign_map")
    }

    /// Sets each element to `f` of the ones in `a` and `b`.
    ///
    /// # Errors
    /// If either does not broadcast to this view's shape. Then nothing is written.
    pub fn assign_zip<A: Copy + Sync, B: Copy + Sync>(
        &mut self,
        a: &TensorView<'_, A>,
        b: &TensorView<'_, B>,
        f: impl Fn(A, B) -> T + Sync,
    ) -> Result<()> {
        self.0.assign_zip(&a.0, &b.0, f).in_op("assign_zip")
    }

    /// Sets each element to `f` of itself.
    pub fn map_in_place(&mut self, f: impl Fn(T) -> T + Sync) {
        self.0.map_in_place(f).expect("there is no input to broadcast");
    }

    /// Sets each element to `f` of itself and the one in `other`.
    ///
    /// # Errors
    /// If `other` does not broadcast to this view's shape. Then nothing is written.
    pub fn zip_in_place<A: Copy + Sync>(
        &mut self,
        other: &TensorView<'_, A>,
        f: impl Fn(T, A) -> T + Sync,
    ) -> Result<()> {
        self.0.zip_in_place(&other.0, f).in_op("zip_in_place")
    }
}

impl<'a, T: Copy> IntoIterator for TensorViewMut<'a, T> {
    type Item = &'a mut T;
    type IntoIter = TensorViewIterMut<'a, T>;

    #[inline]
    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter_mut()
    }
}

impl<'v, T: Copy> IntoIterator for &'v mut TensorViewMut<'_, T> {
    type Item = &'v mut T;
    type IntoIter = TensorViewIterMut<'v, T>;

    #[inline]
    fn into_iter(self) -> Self::IntoIter {
        self.iter_mut()
    }
}

impl Tensor {
    /// The tensor's own memory as a typed view with its strides, for writing. A tensor that shares
    /// its memory or repeats elements gets a row-major copy of its own first.
    ///
    /// The graph does not see such a write. On a tracked leaf it sets the value that later ops read.
    ///
    /// # Errors
    /// If the tensor does not hold `T`s or is the tracked result of an op, or the copy cannot be
    /// allocated.
    pub fn as_view_mut<T: Element>(&mut self) -> Result<TensorViewMut<'_, T>> {
        self.check_holds(T::DTYPE).and_then(|()| self.check_raw_write()).in_op("as_view_mut")?;
        let array = self.array_mut();
        if !array.is_writable() {
            copy::make_exclusive(array).in_op("as_view_mut")?;
        }
        array.buffer().note_write(array.numel());
        let (memory, layout) = array.memory_mut().expect("a writable array of this dtype");
        ViewMut::new(memory, layout.clone()).map(TensorViewMut)
    }
}
