//! New tensors whose elements follow from their positions.

use crate::Tensor;
use crate::args::{admit, is_whole, whole};
use crate::backend::dtype::{check_real, is_integral};
use crate::backend::{Array, DType, Input, Result, Scalar, copy, ensure, error};
use crate::failure::Outcome;

fn arange(bounds: [Scalar; 3], dtype: DType) -> Result<Array> {
    let [start, end, step] = bounds;
    ensure!(dtype != DType::Bool, DType, "cannot count in bools");
    bounds.map(Scalar::dtype).into_iter().chain([dtype]).try_for_each(check_real)?;
    let [first, last, stride] = bounds.map(Scalar::to::<f64>);
    let is_finite = [first, last, stride].iter().all(|bound| bound.is_finite());
    ensure!(is_finite, Value, "cannot count from {start} to {end} in steps of {step}");
    ensure!(stride != 0.0, Value, "a step of {step} is zero in {dtype}");
    ensure!(dtype.is_float() || is_whole(step), Value, "{dtype} cannot count in steps of {step}");

    // `f64` cannot tell large integers apart.
    let [from, to, by] = bounds.map(|bound| whole(bound, f64::trunc));
    let len = if dtype.is_integer() && bounds.into_iter().all(is_whole) {
        (to == from || (to > from) == (by > 0))
            .then(|| to.abs_diff(from).div_ceil(by.unsigned_abs()))
    } else {
        let advances = if stride > 0.0 { last >= first } else { last <= first };
        advances.then(|| ((last - first) / stride).ceil() as u128)
    };
    let len =
        len.ok_or_else(|| error!(Value, "steps of {step} lead from {start} away from {end}"))?;
    let len = usize::try_from(len).map_err(|_| {
        error!(Memory, "the count from {start} to {end} in steps of {step} overflows")
    })?;
    let float = |i: usize| first + i as f64 * stride;
    if let Some(steps) = len.checked_sub(1) {
        let reached = from.saturating_add(by.saturating_mul(steps as i128));
        admit(start, dtype)?;
        admit(if dtype.is_float() { float(steps).into() } else { as_number(reached) }, dtype)?;
    }
    if dtype.is_float() {
        return copy::from_fn(len, dtype, float);
    }
    copy::from_fn(len, dtype, |i| (from as i64).wrapping_add((i as i64).wrapping_mul(by as i64)))
}

/// Past 64 bits it is a float, which is rounded away from the integers that a dtype holds.
fn as_number(integer: i128) -> Scalar {
    let exact =
        i64::try_from(integer).map(Scalar::from).or(u64::try_from(integer).map(Scalar::from));
    exact.unwrap_or((integer as f64 * (1.0 + f64::EPSILON)).into())
}

fn linspace(ends: [Scalar; 2], len: usize, dtype: DType) -> Result<Array> {
    ensure!(dtype != DType::Bool, DType, "cannot count in bools");
    check_real(dtype)?;
    ends.into_iter().try_for_each(|end| admit(end, dtype))?;
    let gaps = len.saturating_sub(1).max(1);
    if is_integral(dtype) {
        // Exact, and truncated. No array that can be allocated is long enough to overflow this.
        let [start, end] = ends.map(|end| whole(end, f64::trunc));
        let weighted = |i: usize| start * (gaps - i) as i128 + end * i as i128;
        return copy::from_fn(len, dtype, |i| (weighted(i) / gaps as i128) as i64);
    }
    let [start, end] = ends.map(Scalar::to::<f64>);
    let step = match end - start {
        span if span.is_finite() => span / gaps as f64,
        _ => end / gaps as f64 - start / gaps as f64,
    };
    // Each half counts from its own end, so that both ends are exact.
    copy::from_fn(len, dtype, |i| match i {
        0 => start,
        _ if i == gaps => end,
        _ if i < len / 2 => start + i as f64 * step,
        _ => end - (gaps - i) as f64 * step,
    })
}

fn eye(rows: usize, cols: usize, dtype: DType) -> Result<Array> {
    let zeros = copy::full(&[rows, cols], 0.into(), dtype)?;
    let diagonal = zeros.layout().diagonal(0, 0, 1);
    copy::assign(zeros, &diagonal, Input::Scalar(1.into()))
}

#[cfg_attr(feature = "tracing", crate::trace::ops)]
impl Tensor {
    /// `start`, `start + step` and so on, up to but without `end`: `i64` if all three are integers,
    /// and `f32` otherwise.
    ///
    /// # Panics
    /// If `step` is zero or leads away from `end`, or one of the three is not finite.
    ///
    /// ```
    /// # use railgrad::Tensor;
    /// assert_eq!(Tensor::arange(0, 6, 2).to_vec::<i64>(), [0, 2, 4]);
    /// assert_eq!(Tensor::arange(1.0, 0.0, -0.5).data(), [1.0, 0.5]);
    /// ```
    #[track_caller]
    pub fn arange(
        start: impl Into<Scalar>,
        end: impl Into<Scalar>,
        step: impl Into<Scalar>,
    ) -> Tensor {
        let bounds = [start.into(), end.into(), step.into()];
        let has_float = bounds.iter().any(|bound| bound.dtype().is_float());
        let dtype = if has_float { DType::F32 } else { DType::I64 };
        Self::from_array(arange(bounds, dtype).or_panic_in("arange"))
    }

    /// As [`arange`](Self::arange), in `dtype`. Floats are computed in `f64` and then rounded.
    ///
    /// # Panics
    /// Also if an element does not fit `dtype`, or integers are to count in steps with a fraction.
    #[track_caller]
    pub fn arange_with(
        start: impl Into<Scalar>,
        end: impl Into<Scalar>,
        step: impl Into<Scalar>,
        dtype: DType,
    ) -> Tensor {
        Self::from_array(
            arange([start.into(), end.into(), step.into()], dtype).or_panic_in("arange"),
        )
    }

    /// `steps` evenly spaced `f32`s from `start` to `end`, both included.
    ///
    /// ```
    /// # use railgrad::Tensor;
    /// assert_eq!(Tensor::linspace(0.0, 1.0, 3).data(), [0.0, 0.5, 1.0]);
    /// ```
    #[track_caller]
    pub fn linspace(start: impl Into<Scalar>, end: impl Into<Scalar>, steps: usize) -> Tensor {
        Self::linspace_with(start, end, steps, DType::F32)
    }

    /// As [`linspace`](Self::linspace), in `dtype`. Integers are computed exactly, and truncated.
    ///
    /// # Panics
    /// If an end does not fit `dtype`.
    #[track_caller]
    pub fn linspace_with(
        start: impl Into<Scalar>,
        end: impl Into<Scalar>,
        steps: usize,
        dtype: DType,
    ) -> Tensor {
        Self::from_array(linspace([start.into(), end.into()], steps, dtype).or_panic_in("linspace"))
    }

    /// The `f32` identity matrix of `size` rows.
    #[track_caller]
    pub fn eye(size: usize) -> Tensor {
        Self::eye_with(size, size, DType::F32)
    }

    /// A matrix of `dtype` with ones on its diagonal and zeros elsewhere.
    #[track_caller]
    pub fn eye_with(rows: usize, cols: usize, dtype: DType) -> Tensor {
        Self::from_array(eye(rows, cols, dtype).or_panic_in("eye"))
    }
}
