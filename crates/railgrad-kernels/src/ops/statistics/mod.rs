//! Reductions that sum a function of each element: variances, norms, log-sum-exps and counts.
//!
//! A result that fits is not lost to an overflow or underflow on the way. The quick sums come first,
//! and only where they show the signs of one is the work done again, in `f64` or in other units.

mod groups;

use super::binary::{Binary, binary};
use super::complex::{as_complex, as_real};
use super::copy::into_dtype;
use super::fold::BLOCK;
use super::reduce::{Reduction, reduce};
use super::unary::nan_to_num;
use crate::array::Array;
use crate::dtype::{DType, computing};
use crate::element::Cast;
use crate::number::Float;
use crate::shape::Sizes;
use crate::strided::{Input, Map, map};
use crate::{error::Result, math, vectorize, with_element, with_float};
use groups::{Abs, Deviation, Exp, Groups, LONG, Power, ScaledSquare, Square, UnlessNan, sum_runs};
use std::ops::Range;

/// The sums of `f32` powers that neither overflowed nor miss terms that underflowed.
const SAFE_IN_F32: Range<f64> = 1e-24..f64::INFINITY;

/// The same for `f64`.
const SAFE_IN_F64: Range<f64> = 1e-280..f64::INFINITY;

/// Brings `f32`s whose sum of squares was too small into the safe range, and its reciprocal those
/// whose sum overflowed. It is `2^100`.
const SCALE_IN_F32: f64 = f64::from_bits((1023 + 100) << 52);

/// The same for `f64`: `2^600`.
const SCALE_IN_F64: f64 = f64::from_bits((1023 + 600) << 52);

/// No sum of floats overflows in units of this, since none has as many terms.
pub const HEADROOM: f64 = (1u128 << 64) as f64;

fn by_number(op: Binary, x: Array, number: f64) -> Result<Array> {
    let dtype = x.dtype();
    binary(op, Input::Owned(x), Input::Scalar(number.into()), dtype)
}

fn times(x: Array, factors: &Array) -> Result<Array> {
    binary(Binary::Mul, Input::Owned(x), factors.into(), DType::F64)
}

/// Whether `test` holds for one of a reduction's `results`, which are `f32` or `f64`.
#[inline]
pub fn any(results: &Array, test: impl Fn(f64) -> bool) -> bool {
    with_element!(@rows results.dtype(), T, {
        let results = results.buffer().as_slice::<T>().expect("results in a computing type");
        results.iter().fold(false, |found, &result| found | test(result.cast()))
    }; F32 f32, F64 f64)
}

/// Whether one of a reduction's `results` may be infinite or NaN. It errs only towards yes.
#[inline]
pub fn may_have_overflowed(results: &Array) -> Result<bool> {
    // Of many results, the total tells as much, and all threads work on that.
    const FEW: usize = 256;
    let is_lost = |result: f64| !result.is_finite();
    if results.numel() <= FEW {
        return Ok(any(results, is_lost));
    }
    let all: Sizes = (0..results.rank()).collect();
    Ok(any(&reduce(Reduction::Sum, results, &all, results.dtype())?, is_lost))
}

/// The sum of floats over `dims`, divided by `divisor`, in the type that they compute in.
pub fn divided_sum(x: &Array, dims: &[usize], divisor: f64) -> Result<Array> {
    if x.dtype().is_complex() {
        return as_complex(divided_sum(&as_real(x.clone())?, dims, divisor)?);
    }
    let sums = reduce(Reduction::Sum, x, dims, x.dtype())?;
    let quick = if divisor == 1.0 { sums } else { by_number(Binary::Div, sums, divisor)? };
    if !may_have_overflowed(&quick)? {
        return Ok(quick);
    }
    let unit = if x.dtype() == DType::F64 { HEADROOM } else { 1.0 };
    let terms = if unit == 1.0 { x.clone() } else { by_number(Binary::Div, x.clone(), unit)? };
    let sums = reduce(Reduction::Sum, &terms, dims, DType::F64)?;
    let dtype = quick.dtype();
    map!(Map::new([Input::Owned(quick), Input::Owned(sums)], dtype), |quick: f64, sum: f64| {
        if quick.is_finite() { quick } else { sum / divisor * unit }
    })
}

/// The product of floats over `dims`, in the type that they compute in. It is found in `f64`, since
/// partial products soon leave the range of `f32`.
pub fn product(x: &Array, dims: &[usize]) -> Result<Array> {
    into_dtype(reduce(Reduction::Prod, x, dims, DType::F64)?, computing(x.dtype())?)
}

/// The mean over `dims`, and the sum of squared deviations from it over `divisor` or the `root` of
/// that, both as `f64`.
///
/// Narrower floats can neither cancel nor overflow in that type.
pub fn mean_and_spread(
    x: &Array,
    dims: &[usize],
    divisor: f64,
    root: bool,
) -> Result<(Array, Array)> {
    let spread = |squares| {
        let variance = by_number(Binary::Div, squares, divisor)?;
        if root { by_number(Binary::Pow, variance, 0.5) } else { Ok(variance) }
    };
    let groups = Groups::new(x, dims);
    let (mean, squares) = mean_and_squares(&groups)?;
    if x.dtype() != DType::F64 || !any(&squares, |sum| !SAFE_IN_F64.contains(&sum)) {
        return Ok((mean, spread(squares)?));
    }
    let units = groups.units(Reduction::Max, true)?;
    let (mean, squares) = mean_and_squares(&Groups::new(&groups.in_units(&units)?, dims))?;
    let spread = times(spread(squares)?, &units)?;
    Ok((times(mean, &units)?, if root { spread } else { times(spread, &units)? }))
}

/// The mean of each group, and the sum of squared deviations from it.
fn mean_and_squares(groups: &Groups) -> Result<(Array, Array)> {
    let per_element = |sum| by_number(Binary::Div, sum, groups.size() as f64);
    let mut mean = per_element(reduce(Reduction::Sum, groups.array, groups.dims, DType::F64)?)?;
    if groups.array.dtype() == DType::F64 {
        // The mean's own rounding error would count as spread, even among equal elements.
        let error = per_element(groups.sum::<f64, _>(Deviation, Some(&mean))?)?;
        mean = binary(Binary::Add, Input::Owned(mean), Input::Owned(error), DType::F64)?;
    }
    let squares = groups.sum::<f64, _>(Square, Some(&mean))?;
    Ok((mean, squares))
}

/// `(Σ |x|^order)^(1 / order)` over `dims`, for a finite order other than 0, in the type that `x`
/// computes in.
pub fn norm(x: &Array, dims: &[usize], order: f64) -> Result<Array> {
    let groups = Groups::new(x, dims);
    match order {
        1.0 => with_float!(x.dtype(), T => groups.sum::<T, _>(Abs, None)),
        2.0 => with_float!(x.dtype(), T => euclidean_norm::<T>(&groups)),
        _ => into_dtype(power_norm(&groups, order)?, computing(x.dtype())?),
    }
}

/// Where a sum of squares is not safe, it is found again from scaled elements, after Blue (1978).
fn euclidean_norm<T: Float>(groups: &Groups) -> Result<Array> {
    let is_single = T::DTYPE == DType::F32;
    let safe = if is_single { SAFE_IN_F32 } else { SAFE_IN_F64 };
    let sums = groups.sum::<T, _>(Square, None)?;
    if !any(&sums, |sum| !safe.contains(&sum)) {
        return by_number(Binary::Pow, sums, 0.5);
    }
    let least = safe.start;
    let scale = if is_single { SCALE_IN_F32 } else { SCALE_IN_F64 };
    let scales = map!(Map::new([Input::Owned(sums)], T::DTYPE), |sum: f64| {
        let unless_small = if sum.is_finite() { 1.0 } else { scale.recip() };
        if sum < least { scale } else { unless_small }
    })?;
    let roots = by_number(Binary::Pow, groups.sum::<T, _>(ScaledSquare, Some(&scales))?, 0.5)?;
    binary(Binary::Div, Input::Owned(roots), Input::Owned(scales), T::DTYPE)
}

/// The norm of any other order, as `f64`.
fn power_norm(groups: &Groups, order: f64) -> Result<Array> {
    // A rounded exponent would cost as many digits as the sum's logarithm has.
    let root = |sums| by_number(Binary::Pow, into_dtype(sums, DType::F64)?, 1.0 / order);
    let mut sums = with_float!(groups.array.dtype(), T => groups.sum::<T, _>(Power(order), None))?;
    if sums.dtype() == DType::F32 && any(&sums, |sum| !SAFE_IN_F32.contains(&sum)) {
        sums = groups.sum::<f64, _>(Power(order), None)?;
    }
    if !any(&sums, |sum| !SAFE_IN_F64.contains(&sum)) {
        return root(sums);
    }
    // In these units the largest term is 1.
    let units = groups.units(if order > 0.0 { Reduction::Max } else { Reduction::Min }, false)?;
    let scaled = groups.in_units(&units)?;
    times(root(Groups::new(&scaled, groups.dims).sum::<f64, _>(Power(order), None)?)?, &units)
}

/// `ln(Σ exp(x))` over `dims`, as floats of `dtype`.
pub fn logsumexp(x: &Array, dims: &[usize], dtype: DType) -> Result<Array> {
    let shifts = nan_to_num(&reduce(Reduction::Max, x, dims, dtype)?, [0.0; 3])?;
    with_float!(dtype, T => {
        let sums = Groups::new(x, dims).sum::<T, _>(Exp, Some(&shifts))?;
        let map = Map::new([Input::Owned(sums), Input::Owned(shifts)], dtype);
        map!(map, isa, |sum: T, shift: T| math::ln(isa, sum) + shift)
    })
}

/// The sum over `dims` of the floats that are not NaN.
pub fn nansum(x: &Array, dims: &[usize]) -> Result<Array> {
    let mut sums = with_float!(x.dtype(), T => Groups::new(x, dims).sum::<T, _>(UnlessNan, None))?;
    if may_have_overflowed(&sums)? {
        sums = divided_sum(&nan_to_num(x, [0.0, f64::INFINITY, f64::NEG_INFINITY])?, dims, 1.0)?;
    }
    into_dtype(sums, x.dtype())
}

/// The number of elements over `dims` that are not zero, as `i64`.
pub fn count_nonzero(x: &Array, dims: &[usize]) -> Result<Array> {
    let Some(runs) = Groups::new(x, dims).as_runs(LONG) else {
        return match x.dtype() == DType::Bool {
            true => reduce(Reduction::Sum, x, dims, DType::I64),
            // The bools are dense, so their groups may be runs although these are not.
            false => count_nonzero(&into_dtype(x.clone(), DType::Bool)?, dims),
        };
    };
    sum_runs::<bool, i64>(&runs, &|_, values, counts| {
        const { assert!(BLOCK <= u16::MAX as usize) };
        let pieces = values.chunks(values.len() / counts.len());
        vectorize!(for (count, piece) in counts.iter_mut().zip(pieces) {
            *count = piece.iter().fold(0u16, |count, &x| count.wrapping_add(x.into())).into();
        })
    })
}
