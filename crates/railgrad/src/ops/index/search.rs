//! Ops that give indices, or turn them into masks and counts.

use crate::args::{Arg, arg, common_dtype, whole};
use crate::backend::dtype::{check_real, computing, is_integral, promote};
use crate::backend::index::{self, Combine};
use crate::backend::{Array, DType, Result, Scalar, copy, ensure, error, shape};
use crate::failure::Outcome;
use crate::{Dim, Operand, Tensor};

/// The `i64` and the side that find the place of `number` among integers.
fn among_integers(number: Scalar, right: bool) -> (i64, bool) {
    if number.to::<f64>().is_nan() {
        return (i64::MAX, true);
    }
    let value = whole(number, if right { f64::floor } else { f64::ceil });
    match i64::try_from(value) {
        Ok(value) => (value, right),
        Err(_) if value < 0 => (i64::MIN, false),
        Err(_) => (i64::MAX, true),
    }
}

pub(super) fn searchsorted(sorted: &Tensor, values: Arg, right: bool) -> Result<Array> {
    let rows = sorted.dims();
    let dims = values.dims();
    let fits = match (rows, dims) {
        ([_], _) => true,
        ([rows @ .., _], [leading @ .., _]) => rows == leading,
        _ => false,
    };
    ensure!(
        fits,
        Shape,
        "a sequence of shape {rows:?} must be 1-d, or differ from values of shape {dims:?} only in \
         the last dim"
    );
    let own = sorted.dtype();
    check_real(values.dtype())?;
    if own == DType::U64 && values.tensor().is_none() {
        computing(own)?;
    }
    let (values, right, dtype) = match values {
        Arg::Number(number) if is_integral(own) => {
            let (value, right) = among_integers(number, right);
            (arg(value), right, DType::I64)
        }
        _ => {
            let common = common_dtype(&[arg(sorted), values.borrow()])?;
            // A 0-d integer is not wrapped to a narrower dtype.
            let dtype = if is_integral(common) { promote(own, values.dtype())? } else { common };
            (values, right, dtype)
        }
    };
    let values = copy::into_dtype(values.into_tensor(dtype)?.into_array(), dtype)?;
    index::searchsorted(sorted.array(), &values, right)
}

fn one_hot(labels: &Tensor, classes: i64) -> Result<Array> {
    let steps = Tensor::from_array(index::widened(labels.array())?).unsqueeze(-1);
    let classes = match classes {
        -1 if labels.numel() == 0 => Err(error!(Value, "no labels tell the number of classes")),
        -1 => Ok(steps.max().item::<i64>().saturating_add(1).max(0)),
        1.. => Ok(classes),
        _ => Err(error!(Value, "cannot have {classes} classes")),
    }?;
    if let Some(label) = index::first_outside(steps.array(), 0..classes) {
        return Err(error!(Index, "label {label} is out of range for {classes} classes"));
    }
    let dims =
        shape::inserted(labels.dims(), labels.rank(), classes.try_into().unwrap_or(usize::MAX));
    let zeros = copy::full(&dims, 0.into(), DType::I64)?;
    let one = Tensor::from(1);
    index::scatter(zeros, labels.rank(), steps.array(), one.array(), Combine::Replace)
}

fn bincount(labels: &Tensor, minlength: usize) -> Result<Tensor> {
    ensure!(labels.rank() == 1, Shape, "needs a vector, but the shape is {}", labels.shape());
    index::bincount(labels.array(), minlength).map(Tensor::from_array)
}

#[cfg_attr(feature = "tracing", crate::trace::ops)]
impl Tensor {
    /// The indices of the elements that are not zero, in row-major order: an `i64` matrix with a row
    /// for each, and a column for each dim.
    ///
    /// ```
    /// # use railgrad::Tensor;
    /// assert_eq!(Tensor::from([[0, 7], [7, 0]]).nonzero().to_vec::<i64>(), [0, 1, 1, 0]);
    /// ```
    #[doc(alias("argwhere"))]
    #[track_caller]
    pub fn nonzero(&self) -> Tensor {
        Tensor::from_array(index::nonzero(self.array()).or_panic_in("nonzero"))
    }

    /// For each of `values`, the first place in this ascending tensor where it could be inserted, as
    /// an `i64`. A tensor of several dims has a sequence in its last dim for each row of `values`.
    ///
    /// ```
    /// # use railgrad::Tensor;
    /// let edges = Tensor::from([1.0, 2.0, 4.0]);
    /// assert_eq!(edges.searchsorted(Tensor::from([2.0, 3.0])).to_vec::<i64>(), [1, 2]);
    /// ```
    #[track_caller]
    pub fn searchsorted(&self, values: impl Operand) -> Tensor {
        Tensor::from_array(searchsorted(self, arg(values), false).or_panic_in("searchsorted"))
    }

    /// As [`searchsorted`](Self::searchsorted), but the last such place.
    #[track_caller]
    pub fn searchsorted_right(&self, values: impl Operand) -> Tensor {
        Tensor::from_array(searchsorted(self, arg(values), true).or_panic_in("searchsorted_right"))
    }

    /// For each integer label, a new last dim of `classes` `i64`s that is 1 at the label and 0
    /// elsewhere. -1 classes means the largest label plus one.
    ///
    /// ```
    /// # use railgrad::Tensor;
    /// assert_eq!(Tensor::from([2, 0]).one_hot(3).to_vec::<i64>(), [0, 0, 1, 1, 0, 0]);
    /// ```
    #[track_caller]
    pub fn one_hot(&self, classes: impl Dim) -> Tensor {
        Tensor::from_array(one_hot(self, classes.signed()).or_panic_in("one_hot"))
    }

    /// How often each of 0, 1, 2 and so on is in this vector of integers, as `i64`s. There are at
    /// least `minlength` counts, and enough for the largest element.
    ///
    /// ```
    /// # use railgrad::Tensor;
    /// assert_eq!(Tensor::from([2, 0, 2]).bincount(4).to_vec::<i64>(), [1, 0, 2, 0]);
    /// ```
    ///
    /// # Panics
    /// If an element is negative.
    #[track_caller]
    pub fn bincount(&self, minlength: usize) -> Tensor {
        bincount(self, minlength).or_panic_in("bincount")
    }
}
