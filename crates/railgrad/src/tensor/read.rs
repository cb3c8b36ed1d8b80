//! Getting a tensor's elements out as plain Rust values. Complex ones come out only as such.

use crate::Tensor;
use crate::backend::dtype::check_cast;
use crate::backend::{Array, DType, Element, Result, copy};
use crate::failure::{Outcome, require};

impl Tensor {
    /// The elements as `f32`s in row-major order.
    ///
    /// A contiguous `f32` tensor lends its own memory. Any other makes a copy on the first call, and
    /// keeps it for the next.
    #[track_caller]
    pub fn data(&self) -> &[f32] {
        if let Some(values) = self.as_slice() {
            return values;
        }
        let copy = match self.row_major.get() {
            Some(copy) => copy,
            None => {
                let copy = copy::contiguous(&self.array, DType::F32).or_panic_in("data");
                self.row_major.get_or_init(|| Box::new(copy))
            }
        };
        copy.as_slice().expect("a contiguous f32 copy")
    }

    /// The tensor's own memory, or `None` if it is not contiguous or does not hold `T`s.
    #[inline]
    pub fn as_slice<T: Element>(&self) -> Option<&[T]> {
        self.array.as_slice()
    }

    /// The address of the first element, whatever its dtype. It tells whether memory is shared.
    pub fn as_ptr(&self) -> *const f32 {
        self.array.as_ptr().cast()
    }

    /// The elements in row-major order, cast to `T`.
    #[doc(alias("tolist", "numpy"))]
    #[track_caller]
    pub fn to_vec<T: Element>(&self) -> Vec<T> {
        copy::to_vec(&self.array).or_panic_in("to_vec")
    }

    /// As [`to_vec`](Self::to_vec), but a tensor that adopted a `Vec<T>` and still holds all of it,
    /// alone and in order, gives that back without a copy.
    #[track_caller]
    pub fn into_vec<T: Element>(self) -> Vec<T> {
        let mut array = self.into_array();
        if array.layout().is_contiguous() && array.numel() == array.buffer().len() {
            let (buffer, layout) = array.into_parts();
            match buffer.try_into_vec() {
                Ok(values) => return values,
                Err(buffer) => array = Array::new(buffer, layout),
            }
        }
        copy::to_vec(&array).or_panic_in("into_vec")
    }

    /// The only element, cast to `f32`.
    ///
    /// # Panics
    /// If there is not exactly one.
    #[track_caller]
    pub fn value(&self) -> f32 {
        self.only_element("value")
    }

    /// The only element, cast to `T`.
    ///
    /// # Panics
    /// If there is not exactly one.
    #[track_caller]
    pub fn item<T: Element>(&self) -> T {
        self.only_element("item")
    }

    #[track_caller]
    fn only_element<T: Element>(&self, op: &str) -> T {
        self.array.read(self.only_position(op, T::DTYPE))
    }

    #[track_caller]
    fn only_position(&self, op: &str, read_as: DType) -> usize {
        check_cast(self.dtype(), read_as).or_panic_in(op);
        require!(
            self.numel() == 1,
            "{op}: needs exactly one element, but the shape is {}",
            self.shape()
        );
        self.layout().offset()
    }

    /// The element at `index`, which has an entry for each dim, cast to `f32`.
    #[track_caller]
    pub fn get(&self, index: &[usize]) -> f32 {
        self.get_as(index)
    }

    /// As [`get`](Self::get), cast to `T`.
    #[track_caller]
    pub fn get_as<T: Element>(&self, index: &[usize]) -> T {
        self.try_get_as(index).or_panic()
    }

    /// As [`get`](Self::get), but an index out of range is an `Err`.
    pub fn try_get(&self, index: &[usize]) -> Result<f32> {
        self.try_get_as(index)
    }

    /// As [`get_as`](Self::get_as), but an index out of range is an `Err`.
    pub fn try_get_as<T: Element>(&self, index: &[usize]) -> Result<T> {
        check_cast(self.dtype(), T::DTYPE).in_op("get")?;
        Ok(self.array.read(self.layout().position(index).in_op("get")?))
    }
}

/// The elements in row-major order; see [`Tensor::into_vec`].
impl From<Tensor> for Vec<f32> {
    #[track_caller]
    fn from(tensor: Tensor) -> Self {
        tensor.into_vec()
    }
}
