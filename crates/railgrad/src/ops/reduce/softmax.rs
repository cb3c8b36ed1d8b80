//! Softmax and its logarithm.

use crate::args::lenient_dim_of;
use crate::autograd::Save::Output;
use crate::autograd::{is_grad_enabled, record};
use crate::backend::{Result, softmax as kernels};
use crate::failure::Outcome;
use crate::ops::floats::check_floats;
use crate::ops::widen::{records_a_half, widened};
use crate::{Dim, Tensor};

/// The dim to normalise along, of a float tensor.
fn checked_dim(x: &Tensor, dim: i64) -> Result<usize> {
    check_floats([x])?;
    lenient_dim_of(dim, x.dims())
}

#[track_caller]
fn softmax(x: &Tensor, dim: i64) -> Result<Tensor> {
    let dim = checked_dim(x, dim)?;
    if x.rank() == 0 {
        return Ok(softmax(&x.flatten(), 0)?.squeeze());
    }
    if records_a_half(x) {
        return Ok(softmax(&widened(x), dim as i64)?.to_dtype(x.dtype()));
    }
    Ok(record(
        "softmax",
        x,
        kernels::softmax(x.array(), dim, x.dtype())?,
        [Output],
        move |grad, [y]| {
            if is_grad_enabled() {
                return (&grad - (&grad * &y).sum_dims(dim, true)) * y;
            }
            Tensor::from_array(
                kernels::softmax_backward(grad.array(), y.array(), dim).or_panic_in("softmax"),
            )
        },
    ))
}

#[track_caller]
fn log_softmax(x: &Tensor, dim: i64) -> Result<Tensor> {
    let dim = checked_dim(x, dim)?;
    if x.rank() == 0 {
        return Ok(log_softmax(&x.flatten(), 0)?.squeeze());
    }
    if records_a_half(x) {
        return Ok(log_softmax(&widened(x), dim as i64)?.to_dtype(x.dtype()));
    }
    Ok(record(
        "log_softmax",
        x,
        kernels::log_softmax(x.array(), dim, x.dtype())?,
        [Output],
        move |grad, [y]| {
            if is_grad_enabled() {
                return &grad - y.exp() * grad.sum_dims(dim, true);
            }
            Tensor::from_array(
                kernels::log_softmax_backward(grad.array(), y.array(), dim)
                    .or_panic_in("log_softmax"),
            )
        },
    ))
}

#[cfg_attr(feature = "tracing", crate::trace::ops)]
impl Tensor {
    /// `exp(x)` over its sum along `dim`. It does not overflow; a line of only `-inf` gives NaN.
    ///
    /// ```
    /// # use railgrad::Tensor;
    /// assert_eq!(Tensor::from([1000.0, 1000.0]).softmax(-1).data(), [0.5, 0.5]);
    /// ```
    #[track_caller]
    pub fn softmax(&self, dim: impl Dim) -> Tensor {
        softmax(self, dim.signed()).or_panic_in("softmax")
    }

    /// The logarithm of [`softmax`](Self::softmax), accurate also where that is nearly 0.
    #[track_caller]
    pub fn log_softmax(&self, dim: impl Dim) -> Tensor {
        log_softmax(self, dim.signed()).or_panic_in("log_softmax")
    }
}
