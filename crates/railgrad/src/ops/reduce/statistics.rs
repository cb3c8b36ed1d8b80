//! Reductions built on sums: spreads, norms, log-sum-exps, counts and quantifiers.
//!
//! The result for a half is recorded in `f32` and rounded afterwards. Its backward rule divides by
//! it, and needs it even where the half overflows.

use super::sums::Reduced;
use crate::autograd::Save::{Input, Output, Value};
use crate::autograd::record;
use crate::backend::dtype::{computing, floating, is_integral};
use crate::backend::reduce::{self, Reduction};
use crate::backend::{DType, Result, copy, statistics as kernels};
use crate::failure::Outcome;
use crate::ops::floats::check_floats;
use crate::ops::widen::widen;
use crate::{Dims, Tensor};
use std::ops::Range;

/// The options of [`Tensor::var_with`] and [`Tensor::std_with`].
#[derive(Clone, Copy, Debug)]
#[must_use]
#[non_exhaustive]
pub struct VarOptions {
    correction: f64,
}

impl Default for VarOptions {
    fn default() -> Self {
        Self { correction: 1.0 }
    }
}

impl VarOptions {
    /// PyTorch's default: a correction of 1, which gives the unbiased variance of a sample.
    pub fn new() -> Self {
        Self::default()
    }

    /// What is taken from the number of elements before dividing by it. 0 gives the mean squared
    /// deviation, which is NumPy's default.
    pub fn correction(self, correction: impl Into<f64>) -> Self {
        Self { correction: correction.into() }
    }
}

/// The dims of a reduction that only floats have.
pub(super) fn over_floats(x: &Tensor, list: &[i64], keepdim: bool) -> Result<Reduced> {
    check_floats([x])?;
    Reduced::new(x, list, keepdim)
}

/// `x * grad / y`, or 0 where `y` is: the gradient that a root `y` has at its kink. The other two
/// broadcast to `x`.
fn times_ratio(x: Tensor, grad: Tensor, y: &Tensor) -> Tensor {
    /// Dividing by a root outside of this could overflow or underflow before `x` makes up for it.
    const MODERATE: Range<f64> = 1e-12..1e12;

    let is_zero = y.eq(0);
    let divisor = is_zero.where_cond(1, y);
    if kernels::any(divisor.array(), |root| !MODERATE.contains(&root)) {
        return x / divisor * is_zero.where_cond(0, grad);
    }
    x * is_zero.where_cond(0, grad / divisor)
}

/// The variance, or with `root` the standard deviation.
#[track_caller]
fn spread(x: &Tensor, over: Reduced, options: VarOptions, root: bool) -> Result<Tensor> {
    let count = over.count() as f64;
    let divisor = if count == 0.0 { 0.0 } else { (count - options.correction).max(0.0) };
    let (mean, result) = kernels::mean_and_spread(x.array(), &over.dims, divisor, root)?;
    let result = over.shaped(copy::into_dtype(result, computing(x.dtype())?)?);
    let name = if root { "std" } else { "var" };
    let saves = [Input(0), Value(&mean), Output];
    let wide = record(name, x, result, saves, move |grad, [x, mean, y]| {
        let x = widen(x);
        // The saved mean is a constant, and rounded. Centring again mends both.
        let shifted = &x - over.unreduced(&mean.to_dtype(x.dtype()));
        let offset = shifted.mean_dims(&over.dims, true);
        let deviations = shifted - offset;
        let grad = over.unreduced(&grad);
        match root {
            true => times_ratio(deviations, grad / divisor, &over.unreduced(&y)),
            false => deviations * (grad * 2 / divisor),
        }
    });
    Ok(wide.to_dtype(x.dtype()))
}

#[track_caller]
fn norm(x: &Tensor, order: f64, list: &[i64], keepdim: bool) -> Result<Tensor> {
    const NAME: &str = "vector_norm";
    if x.dtype().is_complex() {
        return norm(&x.abs(), order, list, keepdim);
    }
    let over = over_floats(x, list, keepdim)?;
    if order < 0.0 || order.is_infinite() {
        over.check_not_empty()?;
    }
    if order == 0.0 {
        let count = copy::into_dtype(kernels::count_nonzero(x.array(), &over.dims)?, x.dtype())?;
        let count = over.shaped(count);
        return Ok(record(NAME, x, count, [], move |grad, []| over.spread(&grad.zeros_like())));
    }
    if order.is_infinite() {
        let extreme = if order > 0.0 { Tensor::amax_dims } else { Tensor::amin_dims };
        return Ok(extreme(&x.abs(), list, keepdim));
    }
    let norm = over.shaped(kernels::norm(x.array(), &over.dims, order)?);
    let wide = record(NAME, x, norm, [Input(0), Output], move |grad, [x, y]| {
        let [grad, y] = [grad, y].map(|result| over.unreduced(&result));
        match order {
            1.0 => x.sign() * grad,
            2.0 => times_ratio(x, grad, &y),
            _ => {
                let ratio = x.abs() / y.eq(0).where_cond(1, &y);
                let is_flat = x.eq(0) | y.eq(0);
                let slope = is_flat.where_cond(1, ratio).pow(order - 1.0) * x.sign();
                is_flat.where_cond(0, slope * grad)
            }
        }
    });
    Ok(wide.to_dtype(x.dtype()))
}

#[track_caller]
fn logsumexp(x: &Tensor, list: &[i64], keepdim: bool) -> Result<Tensor> {
    let over = Reduced::new(x, list, keepdim)?;
    let dtype = floating(x.dtype());
    let result = over.shaped(kernels::logsumexp(x.array(), &over.dims, computing(dtype)?)?);
    let wide = record("logsumexp", x, result, [Input(0), Output], move |grad, [x, y]| {
        // These sum to 1 but for the rounding of `y`, which is large where `y` is.
        let shares = (widen(x) - over.unreduced(&y.detach())).exp();
        let total = shares.sum_dims(&over.dims, true);
        // Beside an infinite element, whose share is NaN, the finite ones have none.
        shares * (over.unreduced(&grad) / total.isnan().where_cond(1, total))
    });
    Ok(wide.to_dtype(dtype))
}

#[track_caller]
fn nansum(x: &Tensor, list: &[i64], keepdim: bool) -> Result<Tensor> {
    let over = Reduced::new(x, list, keepdim)?;
    if is_integral(x.dtype()) {
        computing(x.dtype())?;
        return Ok(x.sum_dims(list, keepdim));
    }
    let sum = over.shaped(kernels::nansum(x.array(), &over.dims)?);
    Ok(record("nansum", x, sum, [Input(0)], move |grad, [x]| {
        x.isnan().where_cond(0, over.unreduced(&grad))
    }))
}

fn count_nonzero(x: &Tensor, list: &[i64], keepdim: bool) -> Result<Tensor> {
    let over = Reduced::new(x, list, keepdim)?;
    Ok(Tensor::from_array(over.shaped(kernels::count_nonzero(x.array(), &over.dims)?)))
}

/// `all` or `any`, as the `extreme` of the elements' truth values, in PyTorch's dtype for it.
fn truth(extreme: Reduction, x: &Tensor, list: &[i64], keepdim: bool) -> Result<Tensor> {
    let over = Reduced::new(x, list, keepdim)?;
    let holds = reduce::truth(extreme, x.array(), &over.dims)?;
    let dtype = if x.dtype() == DType::U8 { DType::U8 } else { DType::Bool };
    Ok(Tensor::from_array(over.shaped(copy::into_dtype(holds, dtype)?)))
}

#[cfg_attr(feature = "tracing", crate::trace::ops)]
impl Tensor {
    /// The unbiased variance of all elements, which are floats. That of fewer than two is NaN.
    ///
    /// It is computed in `f64` from the deviations from the mean, so a large mean costs no accuracy.
    #[track_caller]
    pub fn var(&self) -> Tensor {
        self.var_dims((), false)
    }

    /// The [`var`](Self::var) over `dims`.
    #[track_caller]
    pub fn var_dims(&self, dims: impl Dims, keepdim: bool) -> Tensor {
        self.var_with(dims, keepdim, VarOptions::new())
    }

    /// The [`var`](Self::var) over `dims`, with another correction.
    ///
    /// ```
    /// # use railgrad::{Tensor, VarOptions};
    /// let x = Tensor::from([1.0, 3.0]);
    /// assert_eq!(x.var().value(), 2.0);
    /// assert_eq!(x.var_with(0, false, VarOptions::new().correction(0)).value(), 1.0);
    /// ```
    #[track_caller]
    pub fn var_with(&self, dims: impl Dims, keepdim: bool, options: VarOptions) -> Tensor {
        let over = over_floats(self, &dims.list(), keepdim).or_panic_in("var");
        spread(self, over, options, false).or_panic_in("var")
    }

    /// The standard deviation: the square root of [`var`](Self::var). Where it is 0, so is its gradient.
    #[track_caller]
    pub fn std(&self) -> Tensor {
        self.std_dims((), false)
    }

    /// The [`std`](Self::std) over `dims`.
    #[track_caller]
    pub fn std_dims(&self, dims: impl Dims, keepdim: bool) -> Tensor {
        self.std_with(dims, keepdim, VarOptions::new())
    }

    /// The [`std`](Self::std) over `dims`, with another correction.
    #[track_caller]
    pub fn std_with(&self, dims: impl Dims, keepdim: bool, options: VarOptions) -> Tensor {
        let over = over_floats(self, &dims.list(), keepdim).or_panic_in("std");
        spread(self, over, options, true).or_panic_in("std")
    }

    /// The Euclidean length of all elements, floats or complex. Where it is 0, so is its gradient.
    ///
    /// A length that fits is right, even if the squares would overflow or underflow.
    #[track_caller]
    pub fn norm(&self) -> Tensor {
        self.norm_dims((), false)
    }

    /// The [`norm`](Self::norm) over `dims`.
    #[track_caller]
    pub fn norm_dims(&self, dims: impl Dims, keepdim: bool) -> Tensor {
        norm(self, 2.0, &dims.list(), keepdim).or_panic_in("norm")
    }

    /// `sum(|x|^order)^(1 / order)` of all elements, which are floats. Order 0 counts those that are
    /// not zero, and the infinite orders give the largest and the smallest `|x|`.
    ///
    /// ```
    /// # use railgrad::Tensor;
    /// let x = Tensor::from([3.0, -4.0]);
    /// assert_eq!([1.0, 2.0, f64::INFINITY].map(|p| x.vector_norm(p).value()), [7.0, 5.0, 4.0]);
    /// ```
    ///
    /// # Panics
    /// If there are no elements and the order is negative or infinite.
    #[track_caller]
    pub fn vector_norm(&self, order: impl Into<f64>) -> Tensor {
        self.vector_norm_dims(order, (), false)
    }

    /// The [`vector_norm`](Self::vector_norm) over `dims`.
    #[track_caller]
    pub fn vector_norm_dims(
        &self,
        order: impl Into<f64>,
        dims: impl Dims,
        keepdim: bool,
    ) -> Tensor {
        norm(self, order.into(), &dims.list(), keepdim).or_panic_in("vector_norm")
    }

    /// `log(sum(exp(x)))` of all elements, without overflow; integers give `f32`.
    #[track_caller]
    pub fn logsumexp(&self) -> Tensor {
        self.logsumexp_dims((), false)
    }

    /// The [`logsumexp`](Self::logsumexp) over `dims`.
    #[track_caller]
    pub fn logsumexp_dims(&self, dims: impl Dims, keepdim: bool) -> Tensor {
        logsumexp(self, &dims.list(), keepdim).or_panic_in("logsumexp")
    }

    /// The [`sum`](Self::sum) of the elements that are not NaN.
    #[track_caller]
    pub fn nansum(&self) -> Tensor {
        self.nansum_dims((), false)
    }

    /// The [`nansum`](Self::nansum) over `dims`.
    #[track_caller]
    pub fn nansum_dims(&self, dims: impl Dims, keepdim: bool) -> Tensor {
        nansum(self, &dims.list(), keepdim).or_panic_in("nansum")
    }

    /// The number of elements that are not zero, as `i64`.
    #[track_caller]
    pub fn count_nonzero(&self) -> Tensor {
        self.count_nonzero_dims((), false)
    }

    /// The [`count_nonzero`](Self::count_nonzero) over `dims`.
    #[track_caller]
    pub fn count_nonzero_dims(&self, dims: impl Dims, keepdim: bool) -> Tensor {
        count_nonzero(self, &dims.list(), keepdim).or_panic_in("count_nonzero")
    }

    /// Whether no element is zero, as a bool; for `u8`, as in PyTorch, as a `u8`.
    #[track_caller]
    pub fn all(&self) -> Tensor {
        self.all_dims((), false)
    }

    /// Whether [`all`](Self::all) holds over `dims`.
    #[track_caller]
    pub fn all_dims(&self, dims: impl Dims, keepdim: bool) -> Tensor {
        truth(Reduction::Min, self, &dims.list(), keepdim).or_panic_in("all")
    }

    /// Whether some element is not zero, as a bool; for `u8`, as in PyTorch, as a `u8`.
    #[track_caller]
    pub fn any(&self) -> Tensor {
        self.any_dims((), false)
    }

    /// Whether [`any`](Self::any) holds over `dims`.
    #[track_caller]
    pub fn any_dims(&self, dims: impl Dims, keepdim: bool) -> Tensor {
        truth(Reduction::Max, self, &dims.list(), keepdim).or_panic_in("any")
    }
}
