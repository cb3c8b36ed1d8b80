//! New tensors, from constants and from the caller's data.

use crate::args::admit;
use crate::backend::{Array, Buffer, DType, Element, Result, Scalar, Shape, copy};
use crate::failure::Outcome;
use crate::{Literal, Tensor};

#[cfg_attr(feature = "tracing", crate::trace::ops)]
impl Tensor {
    /// `f32` zeros.
    #[track_caller]
    pub fn zeros(shape: impl Into<Shape>) -> Tensor {
        Self::zeros_with(shape, DType::F32)
    }

    /// Zeros of `dtype`.
    #[track_caller]
    pub fn zeros_with(shape: impl Into<Shape>, dtype: DType) -> Tensor {
        Self::try_zeros_with(shape, dtype).or_panic()
    }

    /// As [`zeros`](Self::zeros), but a shape too large to count or to allocate is an `Err`.
    pub fn try_zeros(shape: impl Into<Shape>) -> Result<Tensor> {
        Self::try_zeros_with(shape, DType::F32)
    }

    /// As [`zeros_with`](Self::zeros_with), but a shape too large to count or to allocate is an `Err`.
    pub fn try_zeros_with(shape: impl Into<Shape>, dtype: DType) -> Result<Tensor> {
        filled("zeros", shape.into().dims(), 0.into(), dtype)
    }

    /// `f32` ones.
    #[track_caller]
    pub fn ones(shape: impl Into<Shape>) -> Tensor {
        Self::ones_with(shape, DType::F32)
    }

    /// Ones of `dtype`.
    #[track_caller]
    pub fn ones_with(shape: impl Into<Shape>, dtype: DType) -> Tensor {
        filled("ones", shape.into().dims(), 1.into(), dtype).or_panic()
    }

    /// As [`ones`](Self::ones), but a shape too large to count or to allocate is an `Err`.
    pub fn try_ones(shape: impl Into<Shape>) -> Result<Tensor> {
        filled("ones", shape.into().dims(), 1.into(), DType::F32)
    }

    /// `value` everywhere: `f32` for a float, `i64` for an integer, `bool` for a bool, and `c64` for a
    /// complex number.
    #[track_caller]
    pub fn full(shape: impl Into<Shape>, value: impl Into<Scalar>) -> Tensor {
        Self::try_full(shape, value).or_panic()
    }

    /// `value` in `dtype`, everywhere. A float is rounded, or for integers truncated.
    ///
    /// # Panics
    /// If `value` does not fit: it is past the range of `dtype`, or is NaN and that is no float.
    /// Every op that stores a number refuses such a one.
    #[track_caller]
    pub fn full_with(shape: impl Into<Shape>, value: impl Into<Scalar>, dtype: DType) -> Tensor {
        filled("full", shape.into().dims(), value.into(), dtype).or_panic()
    }

    /// As [`full`](Self::full), but a shape too large to count or to allocate is an `Err`.
    pub fn try_full(shape: impl Into<Shape>, value: impl Into<Scalar>) -> Result<Tensor> {
        let value = value.into();
        filled("full", shape.into().dims(), value, value.dtype())
    }

    /// Zeros of this tensor's shape and dtype.
    #[track_caller]
    pub fn zeros_like(&self) -> Tensor {
        Self::zeros_with(self.shape(), self.dtype())
    }

    /// Ones of this tensor's shape and dtype.
    #[track_caller]
    pub fn ones_like(&self) -> Tensor {
        Self::ones_with(self.shape(), self.dtype())
    }

    /// `value` in this tensor's shape and dtype.
    #[track_caller]
    pub fn full_like(&self, value: impl Into<Scalar>) -> Tensor {
        Self::full_with(self.shape(), value, self.dtype())
    }

    /// A copy of `values`, which fill `shape` in row-major order.
    ///
    /// # Errors
    /// If there are more or fewer values than the shape holds.
    ///
    /// ```
    /// # use railgrad::Tensor;
    /// let t = Tensor::from_slice(&[1.0, 2.0, 3.0, 4.0], [2, 2])?;
    /// assert_eq!(t.get(&[1, 0]), 3.0);
    /// # Ok::<(), railgrad::Error>(())
    /// ```
    pub fn from_slice<L: Literal>(values: &[L], shape: impl Into<Shape>) -> Result<Tensor> {
        shaped("from_slice", Buffer::from_slice(values), shape.into().dims())
    }

    /// As [`from_slice`](Self::from_slice), but adopts the memory of `values` instead of copying it.
    pub fn from_vec<L: Literal>(values: Vec<L>, shape: impl Into<Shape>) -> Result<Tensor> {
        shaped("from_vec", Buffer::from_vec(values), shape.into().dims())
    }

    /// As [`from_vec`](Self::from_vec), for any dtype. Unsuffixed literals are `f64` and `i32` here.
    pub fn from_data<T: Element>(values: Vec<T>, shape: impl Into<Shape>) -> Result<Tensor> {
        shaped("from_data", Buffer::from_vec(values), shape.into().dims())
    }
}

fn filled(op: &str, dims: &[usize], value: Scalar, dtype: DType) -> Result<Tensor> {
    admit(value, dtype).in_op(op)?;
    copy::full(dims, value, dtype).map(Tensor::from_array).in_op(op)
}

fn shaped(op: &str, buffer: Result<Buffer>, dims: &[usize]) -> Result<Tensor> {
    buffer.and_then(|buffer| Array::from_buffer(buffer, dims)).map(Tensor::from_array).in_op(op)
}

macro_rules! nested_arrays {
    ($($(#[$doc:meta])* [$($size:ident),*] $type:ty, |$values:ident| $flat:expr;)+) => {$(
        $(#[$doc])*
        impl<L: Literal $(, const $size: usize)*> From<$type> for Tensor {
            #[track_caller]
            fn from($values: $type) -> Self {
                shaped("from", Buffer::from_slice($flat), &[$($size),*]).or_panic()
            }
        }
    )+};
}

nested_arrays! {
    /// A 0-d tensor.
    [] L, |value| &[value];
    [A] [L; A], |values| &values;
    [A, B] [[L; B]; A], |values| values.as_flattened();
    [A, B, C] [[[L; C]; B]; A], |values| values.as_flattened().as_flattened();
    [A, B, C, D] [[[[L; D]; C]; B]; A], |values| values.as_flattened().as_flattened().as_flattened();
}

/// A 1-d tensor of a copy of the values.
impl<L: Literal> From<&[L]> for Tensor {
    #[track_caller]
    fn from(values: &[L]) -> Self {
        Self::from_slice(values, [values.len()]).or_panic()
    }
}

/// A 1-d tensor that adopts the vector's memory.
impl<L: Literal> From<Vec<L>> for Tensor {
    #[track_caller]
    fn from(values: Vec<L>) -> Self {
        let len = values.len();
        Self::from_vec(values, [len]).or_panic()
    }
}
