//! Norms of matrices, and the condition numbers that they give.

use super::factor::singular_values;
use super::system::inverse;
use super::{matrices, row_major, split_dims, square_matrices};
use crate::args::dims_of;
use crate::backend::linalg::Singular;
use crate::backend::{Result, ensure};
use crate::failure::Outcome;
use crate::{Dims, Tensor};

/// The `ord` of a matrix norm.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum MatrixNorm {
    /// The root of the sum of squares.
    #[default]
    #[doc(alias = "fro")]
    Frobenius,
    /// The sum of the singular values.
    #[doc(alias = "nuc")]
    Nuclear,
    /// The largest sum of magnitudes in a column.
    One,
    /// The smallest sum of magnitudes in a column.
    MinusOne,
    /// The largest singular value, or the spectral norm.
    Two,
    /// The smallest singular value.
    MinusTwo,
    /// The largest sum of magnitudes in a row.
    Infinity,
    /// The smallest sum of magnitudes in a row.
    MinusInfinity,
}

impl MatrixNorm {
    #[track_caller]
    fn of(self, name: &'static str, a: &Tensor) -> Result<Tensor> {
        let candidates = match self {
            Self::Frobenius => return Ok(a.norm_dims([-2, -1], false)),
            Self::Nuclear | Self::Two | Self::MinusTwo => singular_values(name, a)?,
            Self::One | Self::MinusOne => a.vector_norm_dims(1, -2, false),
            Self::Infinity | Self::MinusInfinity => a.vector_norm_dims(1, -1, false),
        };
        let are_none = candidates.dim_size(-1) == 0;
        if matches!(self, Self::MinusOne | Self::MinusTwo | Self::MinusInfinity) {
            ensure!(!are_none, Shape, "empty matrices have no norm of order {self:?}");
            return Ok(candidates.amin_dims(-1, false));
        }
        Ok(match self == Self::Nuclear || are_none {
            true => candidates.sum_dims(-1, false),
            false => candidates.amax_dims(-1, false),
        })
    }
}

/// A norm of each matrix. Tied rows, columns or singular values share the gradient.
///
/// ```
/// # use railgrad::{Tensor, linalg::{self, MatrixNorm}};
/// let a = Tensor::from([[1.0, -2.0], [3.0, 4.0]]);
/// assert_eq!(linalg::matrix_norm(&a, MatrixNorm::One)?.value(), 6.0);
/// # Ok::<(), railgrad::Error>(())
/// ```
///
/// # Errors
/// If the norm needs singular values, and `a` holds NaN or an infinity. If it is the smallest of none.
#[track_caller]
#[cfg_attr(feature = "tracing", crate::trace::ops)]
pub fn matrix_norm(a: &Tensor, ord: MatrixNorm) -> Result<Tensor> {
    matrix_norm_dims(a, ord, [-2, -1], false)
}

/// The [`matrix_norm`] of the matrices whose rows and columns are counted by the two `dims`.
#[track_caller]
#[cfg_attr(feature = "tracing", crate::trace::ops)]
pub fn matrix_norm_dims(
    a: &Tensor,
    ord: MatrixNorm,
    dims: impl Dims,
    keepdim: bool,
) -> Result<Tensor> {
    norm_over(a, ord, &dims.list(), keepdim).in_op("linalg::matrix_norm")
}

#[track_caller]
fn norm_over(a: &Tensor, ord: MatrixNorm, list: &[i64], keepdim: bool) -> Result<Tensor> {
    let wide = matrices(a)?;
    ensure!(list.len() == 2, Index, "needs two dims, but got {list:?}");
    let dims = dims_of(list, a.dims())?;
    let batch = (0..a.rank()).filter(|dim| !dims.contains(dim));
    let order = Vec::from_iter(batch.chain(dims.iter().copied()));
    let mut norms = ord.of("linalg::matrix_norm", &wide.permute(order))?;
    if keepdim {
        norms = norms.unsqueeze(dims[0].min(dims[1])).unsqueeze(dims[0].max(dims[1]));
    }
    row_major(&norms, a.dtype())
}

/// The condition number of each matrix: its largest singular value over its smallest.
///
/// # Errors
/// If `a` holds NaN or an infinity, or its matrices are empty.
#[track_caller]
#[cfg_attr(feature = "tracing", crate::trace::ops)]
pub fn cond(a: &Tensor) -> Result<Tensor> {
    cond_with(a, MatrixNorm::Two)
}

/// The norm of each matrix times that of its inverse, which is infinite if it has none.
///
/// The matrices must be square, unless the order is 2 or -2.
#[track_caller]
#[cfg_attr(feature = "tracing", crate::trace::ops)]
pub fn cond_with(a: &Tensor, ord: MatrixNorm) -> Result<Tensor> {
    row_major(&condition(a, ord).in_op(COND)?, a.dtype()).in_op(COND)
}

const COND: &str = "linalg::cond";

#[track_caller]
fn condition(a: &Tensor, ord: MatrixNorm) -> Result<Tensor> {
    let is_spectral = matches!(ord, MatrixNorm::Two | MatrixNorm::MinusTwo);
    let a = if is_spectral { matrices(a)? } else { square_matrices(a)? };
    ensure!(!split_dims(&a).1.contains(&0), Shape, "the matrices of {} are empty", a.shape());
    if is_spectral {
        let values = singular_values(COND, &a)?;
        let largest = values.select(-1, 0);
        let smallest = values.select(-1, -1);
        return Ok(if ord == MatrixNorm::Two { largest / smallest } else { smallest / largest });
    }
    let own = ord.of(COND, &a)?;
    let inverse = inverse(&a, Singular::Divide)?;
    let is_finite = inverse.isfinite();
    let product = &own * ord.of(COND, &is_finite.where_cond(inverse, 0))?;
    Ok((is_finite.all_dims([-2, -1], false) | own.isnan()).where_cond(product, f64::INFINITY))
}
