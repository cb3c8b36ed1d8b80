//! Typed views of borrowed memory, a tensor's or the caller's own, for reading.

mod mutable;
#[cfg(feature = "ndarray")]
mod ndarray;

pub use mutable::TensorViewMut;

use crate::args::{lenient_dim_of, steps_of};
use crate::backend::view::{Place, TensorViewIter, View};
use crate::backend::{DType, Element, Layout, Result, Shape, ensure};
use crate::failure::Outcome;
use crate::{Dim, Tensor};
use std::fmt;

/// Borrowed memory of any `Copy` type, read through a shape, strides and an offset.
///
/// Element `[i, j]` lies at `offset + i * strides[0] + j * strides[1]`. A view owns nothing and
/// records no gradient. Making one allocates nothing, up to four dims.
///
/// ```
/// # use railgrad::TensorView;
/// let memory = ['a', 'b', 'c', 'd', 'e', 'f'];
/// let matrix = TensorView::new(&memory, [2, 3], [3, 1], 0);
/// assert_eq!(matrix.get_at(&[1, 0])?, &'d');
/// assert_eq!(matrix.narrow(1, 1, 2).transpose(0, 1).iter().collect::<String>(), "becf");
/// # Ok::<(), railgrad::Error>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct TensorView<'a, T>(View<'a, T>);

/// The methods that only read, for a type whose `raw` view lends its elements for `$lent`.
macro_rules! reading {
    ($($name:ident lends for $lent:lifetime;)+) => {$(
        /// Reading.
        impl<'a, T: Copy> $name<'a, T> {
            /// The shape.
            pub fn shape(&self) -> &Shape {
                self.raw().layout().shape()
            }

            /// The size of each dim.
            pub fn dims(&self) -> &[usize] {
                self.shape().dims()
            }

            /// The distance in memory, in elements, between neighbours along each dim.
            pub fn strides(&self) -> &[usize] {
                self.raw().layout().strides()
            }

            /// The position of the first element in the memory that was borrowed.
            pub fn offset(&self) -> usize {
                self.raw().layout().offset()
            }

            /// The number of elements.
            pub fn len(&self) -> usize {
                self.raw().layout().numel()
            }

            /// Whether there are no elements.
            pub fn is_empty(&self) -> bool {
                self.len() == 0
            }

            /// Whether the elements follow each other in memory in row-major order.
            pub fn is_contiguous(&self) -> bool {
                self.raw().layout().is_contiguous()
            }

            /// The borrowed memory from the first element on, to be indexed with the
            /// [`strides`](Self::strides). It includes the gaps, and may go on after the last
            /// element. For just the elements, see [`as_slice`](Self::as_slice) and
            /// [`to_vec`](Self::to_vec).
            ///
            /// # Panics
            /// If there are gaps that were not borrowed with the elements: in the interleaved halves
            /// of a [`TensorViewMut::split_at`], and in a view that came from `ndarray`.
            #[track_caller]
            pub fn data(&self) -> &$lent [T] {
                self.raw().data().or_panic_in("data")
            }

            /// The elements and nothing else, or `None` if they are not contiguous.
            pub fn as_slice(&self) -> Option<&$lent [T]> {
                self.is_contiguous().then(|| &self.data()[..self.len()])
            }

            /// The `nth` element in row-major order.
            ///
            /// # Errors
            /// If there are no more than `nth` elements.
            #[inline]
            pub fn get(&self, nth: usize) -> Result<&$lent T> {
                self.raw().get(Place::Nth(nth)).in_op("get")
            }

            /// The element at `index`.
            ///
            /// # Errors
            /// Unless `index` has an entry in range for each dim.
            #[inline]
            pub fn get_at(&self, index: &[usize]) -> Result<&$lent T> {
                self.raw().get(Place::At(index)).in_op("get_at")
            }

            /// The elements in row-major order.
            #[inline]
            pub fn iter(&self) -> TensorViewIter<$lent, T> {
                self.raw().iter()
            }

            /// A copy of the elements in row-major order.
            #[track_caller]
            pub fn to_vec(&self) -> Vec<T> {
                self.raw().to_vec().or_panic_in("to_vec")
            }

            /// A contiguous, untracked copy.
            #[track_caller]
            pub fn to_tensor(&self) -> Tensor
            where
                T: Element,
            {
                Tensor::from_array(self.raw().to_array().or_panic_in("to_tensor"))
            }
        }

        impl<'v, T: Copy> IntoIterator for &'v $name<'_, T> {
            type Item = &'v T;
            type IntoIter = TensorViewIter<'v, T>;

            #[inline]
            fn into_iter(self) -> Self::IntoIter {
                self.iter()
            }
        }

        impl<T: Copy> fmt::Debug for $name<'_, T> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                let mut fields = f.debug_struct(stringify!($name));
                fields.field("shape", self.shape()).field("strides", &self.strides());
                fields.field("offset", &self.offset()).finish_non_exhaustive()
            }
        }
    )+};
}

reading! {
    TensorView lends for 'a;
    TensorViewMut lends for '_;
}

impl<'a, T: Copy> TensorView<'a, T> {
    /// A view of `memory`. The strides and the offset count elements; a stride of 0 repeats them.
    ///
    /// # Panics
    /// If an element would lie outside `memory`, or there is not one stride for each dim.
    #[track_caller]
    pub fn new(
        memory: &'a [T],
        shape: impl Into<Shape>,
        strides: impl AsRef<[usize]>,
        offset: usize,
    ) -> Self {
        Self::try_new(memory, shape, strides, offset).or_panic()
    }

    /// As [`new`](Self::new), but a layout that does not fit is an `Err`.
    pub fn try_new(
        memory: &'a [T],
        shape: impl Into<Shape>,
        strides: impl AsRef<[usize]>,
        offset: usize,
    ) -> Result<Self> {
        let layout = Layout::new(shape.into().dims, strides.as_ref().into(), offset);
        layout.and_then(|layout| View::new(memory, layout)).map(Self).in_op("TensorView::new")
    }

    /// `len` steps along `dim`, from `start`.
    ///
    /// # Panics
    /// If they are not there.
    #[track_caller]
    pub fn narrow(&self, dim: impl Dim, start: impl Dim, len: usize) -> Self {
        self.try_narrow(dim, start, len).or_panic()
    }

    /// As [`narrow`](Self::narrow), but a dim or range that is not there is an `Err`.
    pub fn try_narrow(&self, dim: impl Dim, start: impl Dim, len: usize) -> Result<Self> {
        let (dim, start) =
            steps_of(dim.signed(), start.signed(), len, self.dims()).in_op("narrow")?;
        Ok(Self(self.0.narrow(dim, start, len)))
    }

    /// The same elements with two dims swapped.
    #[track_caller]
    pub fn transpose(&self, dim0: impl Dim, dim1: impl Dim) -> Self {
        match swap_of(dim0.signed(), dim1.signed(), self.dims()).or_panic_in("transpose") {
            Some((a, b)) => Self(self.0.transpose(a, b)),
            None => self.clone(),
        }
    }

    /// The steps along `dim` before `index`, and those from it on. Either part may be empty.
    #[track_caller]
    pub fn split_at(&self, dim: impl Dim, index: impl Dim) -> (Self, Self) {
        let (dim, index) =
            steps_of(dim.signed(), index.signed(), 0, self.dims()).or_panic_in("split_at");
        let (left, right) = self.0.split_at(dim, index);
        (Self(left), Self(right))
    }

    fn raw(&self) -> &View<'a, T> {
        &self.0
    }
}

impl<'a, T: Copy> IntoIterator for TensorView<'a, T> {
    type Item = &'a T;
    type IntoIter = TensorViewIter<'a, T>;

    #[inline]
    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

/// The two dims that a transpose swaps, unless they are the same one.
fn swap_of(a: i64, b: i64, dims: &[usize]) -> Result<Option<(usize, usize)>> {
    let (a, b) = (lenient_dim_of(a, dims)?, lenient_dim_of(b, dims)?);
    Ok((a != b).then_some((a, b)))
}

impl Tensor {
    /// The tensor's own memory as a typed view with its strides. Nothing is copied, and no gradient
    /// flows through what is read.
    ///
    /// # Errors
    /// If the tensor does not hold `T`s.
    pub fn as_view<T: Element>(&self) -> Result<TensorView<'_, T>> {
        self.check_holds(T::DTYPE).in_op("as_view")?;
        let memory = self.array().buffer().as_slice().expect("the tensor's own dtype");
        View::new(memory, self.layout().clone()).map(TensorView)
    }

    fn check_holds(&self, wanted: DType) -> Result<()> {
        let dtype = self.dtype();
        ensure!(dtype == wanted, DType, "the tensor holds {dtype}, not {wanted}");
        Ok(())
    }
}
