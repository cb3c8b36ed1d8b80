//! Conversions to and from the views and arrays of `ndarray`.

use super::{TensorView, TensorViewMut};
use crate::Tensor;
use crate::backend::view::{View, ViewMut};
use crate::backend::{self, Buffer, Element, Error, Result};
use crate::failure::Outcome;
use ndarray::{Array, ArrayD, ArrayView, ArrayViewD, ArrayViewMut, ArrayViewMutD, Dimension};

/// The same memory. A dim that runs backwards is an error, since a stride is never negative here.
///
/// ```
/// # use railgrad::TensorView;
/// let array = ndarray::array![[1, 2], [3, 4]];
/// assert_eq!(TensorView::try_from(array.t())?.to_vec(), [1, 3, 2, 4]);
/// # Ok::<(), railgrad::Error>(())
/// ```
impl<'a, T: Copy, D: Dimension> TryFrom<ArrayView<'a, T, D>> for TensorView<'a, T> {
    type Error = Error;

    fn try_from(view: ArrayView<'a, T, D>) -> Result<Self> {
        View::from_ndarray(view).map(Self).in_op("TensorView::try_from")
    }
}

/// The same memory. A dim that runs backwards is an error, since a stride is never negative here.
impl<'a, T: Copy, D: Dimension> TryFrom<ArrayViewMut<'a, T, D>> for TensorViewMut<'a, T> {
    type Error = Error;

    fn try_from(view: ArrayViewMut<'a, T, D>) -> Result<Self> {
        ViewMut::from_ndarray(view).map(Self).in_op("TensorViewMut::try_from")
    }
}

/// The same memory.
impl<'a, T: Copy> From<TensorView<'a, T>> for ArrayViewD<'a, T> {
    fn from(view: TensorView<'a, T>) -> Self {
        view.0.to_ndarray()
    }
}

/// The same memory. Strides that interleave are an error, since `ndarray` does not write through
/// them. A tensor's view never has such strides.
impl<'a, T: Copy> TryFrom<TensorViewMut<'a, T>> for ArrayViewMutD<'a, T> {
    type Error = Error;

    fn try_from(view: TensorViewMut<'a, T>) -> Result<Self> {
        view.0.into_ndarray().in_op("ArrayViewMutD::try_from")
    }
}

/// Adopts the array's memory with its strides. An array with a dim that runs backwards is copied.
impl<T: Element, D: Dimension> From<Array<T, D>> for Tensor {
    #[track_caller]
    fn from(array: Array<T, D>) -> Self {
        adopt(array).or_panic_in("from")
    }
}

fn adopt<T: Element, D: Dimension>(array: Array<T, D>) -> Result<Tensor> {
    let Ok(view) = View::from_ndarray(array.view()) else {
        return Tensor::from_data(array.iter().copied().collect(), array.shape());
    };
    let layout = view.layout().clone();
    let (values, offset) = array.into_raw_vec_and_offset();
    let array = backend::Array::new(Buffer::from_vec(values)?, layout.shifted(offset.unwrap_or(0)));
    Ok(Tensor::from_array(array))
}

/// The elements in row-major order, which are not copied where [`Tensor::into_vec`] would not copy
/// them. A tensor that does not hold `T`s is an error.
impl<T: Element> TryFrom<Tensor> for ArrayD<T> {
    type Error = Error;

    #[track_caller]
    fn try_from(tensor: Tensor) -> Result<Self> {
        tensor.check_holds(T::DTYPE).in_op("ArrayD::try_from")?;
        let dims = ndarray::IxDyn(tensor.dims());
        Ok(Self::from_shape_vec(dims, tensor.into_vec()).expect("a value for each element"))
    }
}
