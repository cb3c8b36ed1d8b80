//! Whole powers of matrices, and their exponential.

use super::system::inverse;
use super::{check_square, identities, per_matrix, row_major, square_matrices};
use crate::Tensor;
use crate::autograd::record;
use crate::backend::Result;
use crate::backend::linalg::Singular;
use crate::failure::Outcome;

/// The terms of the exponential's series. At a norm of 1, the next is far below an `f64`'s rounding.
const TERMS: usize = 20;
/// The terms in one group of Paterson and Stockmeyer's scheme. The root of [`TERMS`] takes the
/// fewest products.
const GROUP: usize = 4;

/// The product of `n` copies of each square matrix, or of `-n` copies of its inverse.
///
/// Unless `n` is negative, integers are taken too; they wrap as in `matmul`.
///
/// ```
/// # use railgrad::{Tensor, linalg};
/// let fibonacci = linalg::matrix_power(&Tensor::from([[1, 1], [1, 0]]), 10)?;
/// assert_eq!(fibonacci.to_vec::<i64>(), [89, 55, 55, 34]);
/// # Ok::<(), railgrad::Error>(())
/// ```
///
/// # Errors
/// If `n` is negative and a matrix is singular.
#[track_caller]
#[cfg_attr(feature = "tracing", crate::trace::ops)]
pub fn matrix_power(a: &Tensor, n: i64) -> Result<Tensor> {
    let name = "linalg::matrix_power";
    row_major(&power(a, n).in_op(name)?, a.dtype()).in_op(name)
}

#[track_caller]
fn power(a: &Tensor, n: i64) -> Result<Tensor> {
    check_square(a)?;
    let base = match n {
        ..0 => inverse(&square_matrices(a)?, Singular::Refuse)?,
        _ if a.dtype().is_integer() => a.clone(),
        _ => square_matrices(a)?,
    };
    let count = n.unsigned_abs();
    let Some(bits) = count.checked_ilog2() else {
        let ones = identities(&base)?;
        return Ok(record("linalg::matrix_power", &base, ones, [], |grad, []| grad.zeros_like()));
    };
    let mut power = base.clone();
    for bit in (0..bits).rev() {
        power = power.try_matmul(&power)?;
        if count >> bit & 1 == 1 {
            power = power.try_matmul(&base)?;
        }
    }
    Ok(power)
}

/// `I + a + a² / 2! + a³ / 3! + ...` of each square matrix, by scaling and squaring.
///
/// A matrix that holds NaN or an infinity gives NaN.
#[doc(alias = "expm")]
#[track_caller]
#[cfg_attr(feature = "tracing", crate::trace::ops)]
pub fn matrix_exp(a: &Tensor) -> Result<Tensor> {
    let name = "linalg::matrix_exp";
    let exponential = exponential(&square_matrices(a).in_op(name)?).in_op(name)?;
    row_major(&exponential, a.dtype()).in_op(name)
}

#[track_caller]
fn exponential(a: &Tensor) -> Result<Tensor> {
    if a.numel() == 0 {
        return Ok(a.clone());
    }
    // Each matrix is halved only as often as it needs, since every squaring doubles the error.
    let norms = a.detach().vector_norm_dims(1, -2, false).amax_dims(-1, false);
    let is_finite = norms.isfinite();
    let halvings = is_finite.where_cond(norms.clamp_min(1).log2().ceil(), 0);
    let scales = is_finite.where_cond((-&halvings).exp2(), f64::NAN);
    let mut result = series(&a.try_mul(per_matrix(&scales))?)?;
    for done in 0..halvings.max().item::<f64>() as i64 {
        let squared = result.try_matmul(&result)?;
        result = per_matrix(&halvings.gt(done)).where_cond(squared, result);
    }
    Ok(result)
}

/// The exponential's Taylor series, by Horner's rule over groups of terms.
#[track_caller]
fn series(a: &Tensor) -> Result<Tensor> {
    let mut powers = vec![Tensor::from_array(identities(a)?), a.clone()];
    for lower in 1..GROUP {
        powers.push(powers[lower].try_matmul(a)?);
    }
    let mut sum = a.zeros_like();
    for term in (0..TERMS).rev() {
        let factorial: f64 = (1..=term).map(|factor| factor as f64).product();
        sum = sum.add_scaled(&powers[term % GROUP], factorial.recip());
        if term > 0 && term % GROUP == 0 {
            sum = sum.try_matmul(&powers[GROUP])?;
        }
    }
    Ok(sum)
}
