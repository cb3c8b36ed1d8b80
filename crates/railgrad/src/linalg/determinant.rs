//! Determinants, with gradients that hold at singular matrices too.

use super::system::inverse;
use super::{like, per_matrix, record_packed, row_major, square_matrices, transposed, untracked};
use crate::Tensor;
use crate::autograd::is_grad_enabled;
use crate::backend::Result;
use crate::backend::linalg::{self, Singular};
use crate::failure::Outcome;
use std::f64::consts::PI;

const DET: &str = "linalg::det";

/// The determinant of each matrix. Its derivatives of every order are right at any rank.
#[track_caller]
#[cfg_attr(feature = "tracing", crate::trace::ops)]
pub fn det(a: &Tensor) -> Result<Tensor> {
    row_major(&determinant(&square_matrices(a).in_op(DET)?).in_op(DET)?, a.dtype()).in_op(DET)
}

/// The sign of each determinant and the logarithm of its magnitude, which does not overflow.
///
/// A determinant of zero gives 0 and -∞, and no finite gradient. The sign is not tracked.
#[track_caller]
#[cfg_attr(feature = "tracing", crate::trace::ops)]
pub fn slogdet(a: &Tensor) -> Result<(Tensor, Tensor)> {
    signed_logarithm("linalg::slogdet", a)
}

/// The logarithm of each determinant, as by [`slogdet`]. That of a negative one is NaN.
#[track_caller]
#[cfg_attr(feature = "tracing", crate::trace::ops)]
pub fn logdet(a: &Tensor) -> Result<Tensor> {
    let (sign, log) = signed_logarithm("linalg::logdet", a)?;
    Ok(log + sign.log())
}

#[track_caller]
fn signed_logarithm(name: &'static str, a: &Tensor) -> Result<(Tensor, Tensor)> {
    let wide = square_matrices(a).in_op(name)?;
    let packed = linalg::slogdet(wide.array()).in_op(name)?;
    let [sign, log] = record_packed(name, &wide, packed, |[_, grad], _, a| {
        per_matrix(&grad)
            * transposed(&inverse(&a, Singular::Divide).or_panic_in("linalg::slogdet"))
    });
    Ok(like(a, [sign.detach(), log]).in_op(name)?.into())
}

#[track_caller]
fn determinant(a: &Tensor) -> Result<Tensor> {
    let [det] = record_packed(DET, a, linalg::det(a.array())?, |[grad], _, a| {
        per_matrix(&grad) * cofactors(&a).or_panic_in(DET)
    });
    Ok(det)
}

fn cofactors(a: &Tensor) -> Result<Tensor> {
    if !is_grad_enabled() {
        let [cofactors] = untracked(linalg::cofactors(a.array())?);
        return Ok(cofactors);
    }
    let of_regular = |a: &Tensor| -> Result<Tensor> {
        Ok(per_matrix(&determinant(a)?) * transposed(&inverse(a, Singular::Divide)?))
    };
    let [complement, ranks] = untracked(linalg::complement(a.array())?);
    let degree = ranks.to_vec::<i64>().into_iter().max().unwrap_or(0);
    if degree == 0 {
        return of_regular(a);
    }
    // For every `a`, the cofactors of `a + t * complement` are a polynomial in `t` whose degree is
    // at most the complement's rank. So interpolating to `t = 0` is exact, in all derivatives too.
    // These are the barycentric weights of an even number of Chebyshev points, none of which is 0.
    let count = (degree + 2) / 2 * 2;
    let mut sum = a.zeros_like();
    let mut weights = 0.0;
    for point in 0..count {
        let angle = PI * (point as f64 + 0.5) / count as f64;
        let weight = if point % 2 == 0 { angle.tan() } else { -angle.tan() };
        sum += of_regular(&a.add_scaled(&complement, angle.cos()))? * weight;
        weights += weight;
    }
    Ok(sum / weights)
}
