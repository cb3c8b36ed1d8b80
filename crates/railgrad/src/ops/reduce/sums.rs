//! Sums, means and extremes over any dims.

use crate::args::{dims_of, lenient_dim_of};
use crate::autograd::Save::{Input, Output};
use crate::autograd::{expand, record};
use crate::backend::dtype::{Compute, compute, real_of};
use crate::backend::extremes::{arg_extreme, flat_arg_extreme};
use crate::backend::reduce::{Reduction, reduce};
use crate::backend::statistics::divided_sum;
use crate::backend::{Array, DType, Result, Sizes, copy, ensure};
use crate::failure::Outcome;
use crate::ops::floats::check_floats;
use crate::{Dim, Dims, Tensor};

/// Which dims of a shape a reduction takes away.
#[derive(Clone)]
pub(crate) struct Reduced {
    /// The input's shape.
    shape: Sizes,
    pub dims: Sizes,
    keepdim: bool,
}

impl Reduced {
    /// The dims in `list`; all of them if it is empty, as in PyTorch.
    pub fn new(x: &Tensor, list: &[i64], keepdim: bool) -> Result<Self> {
        let dims = if list.is_empty() { (0..x.rank()).collect() } else { dims_of(list, x.dims())? };
        Ok(Self { shape: x.shape().dims.clone(), dims, keepdim })
    }

    /// The number of elements behind each result.
    pub fn count(&self) -> usize {
        self.dims.iter().map(|&dim| self.shape[dim]).product()
    }

    /// Refuses to pick one out of no elements.
    pub fn check_not_empty(&self) -> Result<()> {
        ensure!(
            self.count() > 0,
            Shape,
            "there are no elements along dims {:?} of shape {:?}",
            self.dims,
            self.shape
        );
        Ok(())
    }

    /// The input's shape with 1 for each reduced dim.
    fn kept_shape(&self) -> Sizes {
        (0..self.shape.len())
            .map(|dim| if self.dims.contains(&dim) { 1 } else { self.shape[dim] })
            .collect()
    }

    /// A kernel's result, which lacks the reduced dims, in the shape that was asked for.
    pub fn shaped(&self, result: Array) -> Array {
        if !self.keepdim {
            return result;
        }
        let (buffer, layout) = result.into_parts();
        Array::new(
            buffer,
            layout.reshape(&self.kept_shape()).expect("only dims of size 1 are added"),
        )
    }

    /// A result, or its gradient, in a shape that broadcasts against the input.
    pub fn unreduced(&self, result: &Tensor) -> Tensor {
        result.reshape(self.kept_shape())
    }

    /// A result's gradient, repeated for each element behind it.
    pub fn spread(&self, grad: &Tensor) -> Tensor {
        expand(&self.unreduced(grad), &self.shape).or_panic()
    }
}

#[track_caller]
fn sum(x: &Tensor, list: &[i64], keepdim: bool) -> Result<Tensor> {
    let over = Reduced::new(x, list, keepdim)?;
    let sum = match compute(real_of(x.dtype()))? {
        Compute::I32 | Compute::I64 => reduce(Reduction::Sum, x.array(), &over.dims, DType::I64)?,
        Compute::F32 | Compute::F64 => {
            copy::into_dtype(divided_sum(x.array(), &over.dims, 1.0)?, x.dtype())?
        }
    };
    Ok(record("sum", x, over.shaped(sum), [], move |grad, []| over.spread(&grad)))
}

#[track_caller]
fn mean(x: &Tensor, list: &[i64], keepdim: bool) -> Result<Tensor> {
    let over = Reduced::new(x, list, keepdim)?;
    let count = over.count() as f64;
    if x.dtype().is_complex() { divided(x, over, count) } else { sum_divided(x, over, count) }
}

/// The sum of floats divided by `divisor`, which is right wherever it fits, even if the sum does not.
#[track_caller]
pub(crate) fn sum_divided(x: &Tensor, over: Reduced, divisor: f64) -> Result<Tensor> {
    check_floats([x])?;
    divided(x, over, divisor)
}

#[track_caller]
fn divided(x: &Tensor, over: Reduced, divisor: f64) -> Result<Tensor> {
    let mean = copy::into_dtype(divided_sum(x.array(), &over.dims, divisor)?, x.dtype())?;
    Ok(record("mean", x, over.shaped(mean), [], move |grad, []| over.spread(&(grad / divisor))))
}

#[track_caller]
fn extreme(name: &'static str, op: Reduction, x: &Tensor, list: &[i64], keepdim: bool) -> Tensor {
    let over = Reduced::new(x, list, keepdim).or_panic_in(name);
    over.check_not_empty().or_panic_in(name);
    let extreme = reduce(op, x.array(), &over.dims, x.dtype())
        .and_then(|wide| copy::into_dtype(wide, x.dtype()));
    record(
        name,
        x,
        over.shaped(extreme.or_panic_in(name)),
        [Input(0), Output],
        move |grad, [x, y]| {
            // A NaN is the extreme wherever there is one, and equals nothing.
            let is_extreme = x.eq(over.unreduced(&y)) + x.ne(&x);
            let ties = is_extreme.sum_dims(&over.dims, true);
            is_extreme.where_cond(over.unreduced(&grad) / ties, 0)
        },
    )
}

/// The position of the first extreme along `dim`, or else among all elements in row-major order.
pub(crate) fn position_of_extreme(
    x: &Tensor,
    dim: Option<i64>,
    keepdim: bool,
    largest: bool,
) -> Result<Tensor> {
    let over = Reduced::new(x, dim.as_slice(), keepdim)?;
    over.check_not_empty()?;
    let positions = match dim {
        Some(dim) if x.rank() > 0 => {
            arg_extreme(x.array(), lenient_dim_of(dim, x.dims())?, largest)
        }
        _ => flat_arg_extreme(x.array(), largest),
    };
    Ok(Tensor::from_array(over.shaped(positions?)))
}

#[cfg_attr(feature = "tracing", crate::trace::ops)]
impl Tensor {
    /// The sum of all elements. Integers and bools give `i64`.
    ///
    /// Terms are added as a tree, and half types in `f32`, so a long sum does not drift. Nor
    /// does a sum of floats that fits overflow on the way.
    #[track_caller]
    pub fn sum(&self) -> Tensor {
        self.sum_dims((), false)
    }

    /// The [`sum`](Self::sum) over `dims`, which stay with size 1 if `keepdim`. As in PyTorch, and in
    /// every reduction here, an empty list means all dims.
    ///
    /// ```
    /// # use railgrad::Tensor;
    /// let t = Tensor::from([[1.0, 2.0], [3.0, 4.0]]);
    /// assert_eq!(t.sum_dims(-1, false).data(), [3.0, 7.0]);
    /// assert_eq!(t.sum_dims([0, 1], true).dims(), [1, 1]);
    /// ```
    #[track_caller]
    pub fn sum_dims(&self, dims: impl Dims, keepdim: bool) -> Tensor {
        sum(self, &dims.list(), keepdim).or_panic_in("sum")
    }

    /// The mean of all elements, which are floats or complex. That of none is NaN.
    #[track_caller]
    pub fn mean(&self) -> Tensor {
        self.mean_dims((), false)
    }

    /// The [`mean`](Self::mean) over `dims`.
    #[track_caller]
    pub fn mean_dims(&self, dims: impl Dims, keepdim: bool) -> Tensor {
        mean(self, &dims.list(), keepdim).or_panic_in("mean")
    }

    /// The largest element, or NaN if there is one. Ties share the gradient evenly.
    ///
    /// # Panics
    /// If there are no elements.
    #[track_caller]
    pub fn max(&self) -> Tensor {
        extreme("max", Reduction::Max, self, &[], false)
    }

    /// The smallest element; see [`max`](Self::max).
    #[track_caller]
    pub fn min(&self) -> Tensor {
        extreme("min", Reduction::Min, self, &[], false)
    }

    /// The [`max`](Self::max) over `dims`.
    #[doc(alias("amax"))]
    #[track_caller]
    pub fn amax_dims(&self, dims: impl Dims, keepdim: bool) -> Tensor {
        extreme("amax", Reduction::Max, self, &dims.list(), keepdim)
    }

    /// The [`min`](Self::min) over `dims`.
    #[doc(alias("amin"))]
    #[track_caller]
    pub fn amin_dims(&self, dims: impl Dims, keepdim: bool) -> Tensor {
        extreme("amin", Reduction::Min, self, &dims.list(), keepdim)
    }

    /// The row-major position of the first largest element, as `i64`. NaN beats every number.
    ///
    /// # Panics
    /// If there are no elements.
    #[track_caller]
    pub fn argmax(&self) -> Tensor {
        position_of_extreme(self, None, false, true).or_panic_in("argmax")
    }

    /// The row-major position of the first smallest element; see [`argmax`](Self::argmax).
    #[track_caller]
    pub fn argmin(&self) -> Tensor {
        position_of_extreme(self, None, false, false).or_panic_in("argmin")
    }

    /// The [`argmax`](Self::argmax) along `dim`.
    #[track_caller]
    pub fn argmax_dim(&self, dim: impl Dim, keepdim: bool) -> Tensor {
        position_of_extreme(self, Some(dim.signed()), keepdim, true).or_panic_in("argmax")
    }

    /// The [`argmin`](Self::argmin) along `dim`.
    #[track_caller]
    pub fn argmin_dim(&self, dim: impl Dim, keepdim: bool) -> Tensor {
        position_of_extreme(self, Some(dim.signed()), keepdim, false).or_panic_in("argmin")
    }
}
