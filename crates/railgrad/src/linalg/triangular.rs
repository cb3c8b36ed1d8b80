//! Systems whose matrix is triangular, or is given by its Cholesky factor.

use super::system::{RightSides, solve_broadcast};
use super::{TriangleOptions, identities, row_major, square_matrices, transposed};
use crate::Tensor;
use crate::backend::Result;
use crate::backend::linalg::Triangle;
use crate::failure::Outcome;

/// The settings of [`solve_triangular_with`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
#[must_use]
pub struct SolveTriangularOptions {
    left: bool,
    unitriangular: bool,
}

impl Default for SolveTriangularOptions {
    fn default() -> Self {
        Self { left: true, unitriangular: false }
    }
}

impl SolveTriangularOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Whether the system is `a @ x = b`, as by default, or `x @ a = b`.
    pub fn left(self, left: bool) -> Self {
        Self { left, ..self }
    }

    /// Whether the diagonal counts as ones, and is not read. Off by default.
    pub fn unitriangular(self, unitriangular: bool) -> Self {
        Self { unitriangular, ..self }
    }
}

/// The `x` of `a @ x = b` by substitution, for the upper or the lower triangle of square `a`.
///
/// The other triangle is not read, and has a gradient of zero. `b` holds matrices, and batch dims
/// broadcast. NaN passes through.
///
/// ```
/// # use railgrad::{Tensor, linalg};
/// let lower = Tensor::from([[2.0, 0.0], [1.0, 4.0]]);
/// let x = linalg::solve_triangular(&lower, &Tensor::from([[2.0], [9.0]]), false)?;
/// assert_eq!(x.data(), [1.0, 2.0]);
/// # Ok::<(), railgrad::Error>(())
/// ```
///
/// # Errors
/// If a diagonal holds a zero.
#[doc(alias = "triangular_solve")]
#[track_caller]
#[cfg_attr(feature = "tracing", crate::trace::ops)]
pub fn solve_triangular(a: &Tensor, b: &Tensor, upper: bool) -> Result<Tensor> {
    solve_triangular_with(a, b, upper, SolveTriangularOptions::new())
}

/// As [`solve_triangular`], with `a` on the right of `x` or with a diagonal of ones.
#[track_caller]
#[cfg_attr(feature = "tracing", crate::trace::ops)]
pub fn solve_triangular_with(
    a: &Tensor,
    b: &Tensor,
    upper: bool,
    options: SolveTriangularOptions,
) -> Result<Tensor> {
    let triangle = Triangle { is_upper: upper, is_unit: options.unitriangular };
    substituted(a, b, triangle, options.left).in_op("linalg::solve_triangular")
}

#[track_caller]
fn substituted(a: &Tensor, b: &Tensor, triangle: Triangle, left: bool) -> Result<Tensor> {
    let wide = square_matrices(a)?;
    if left {
        let sides = RightSides::columns(a, b)?;
        return sides.solution(solve_broadcast(&wide, Some(triangle), &sides)?, a);
    }
    let sides = RightSides::rows(a, b)?;
    sides.solution(solve_broadcast(&transposed(&wide), Some(triangle.transposed()), &sides)?, a)
}

/// The `x` of `l @ lᵀ @ x = b`, for the `factor` `l` that [`cholesky`](super::cholesky) gives.
///
/// Only its lower triangle is read, and only that has a gradient. `b` holds matrices, and batch dims
/// broadcast.
///
/// # Errors
/// If a diagonal holds a zero.
#[track_caller]
#[cfg_attr(feature = "tracing", crate::trace::ops)]
pub fn cholesky_solve(b: &Tensor, factor: &Tensor) -> Result<Tensor> {
    cholesky_solve_with(b, factor, TriangleOptions::new())
}

/// As [`cholesky_solve`], or for the upper triangular `u` of `uᵀ @ u @ x = b`.
#[track_caller]
#[cfg_attr(feature = "tracing", crate::trace::ops)]
pub fn cholesky_solve_with(
    b: &Tensor,
    factor: &Tensor,
    options: TriangleOptions,
) -> Result<Tensor> {
    let name = "linalg::cholesky_solve";
    let lower = options.oriented(square_matrices(factor).in_op(name)?);
    let sides = RightSides::columns(factor, b).in_op(name)?;
    row_major(&through_factor(&lower, sides).in_op(name)?, factor.dtype()).in_op(name)
}

/// The inverse of `l @ lᵀ`, for a `factor` `l` as in [`cholesky_solve`].
#[track_caller]
#[cfg_attr(feature = "tracing", crate::trace::ops)]
pub fn cholesky_inverse(factor: &Tensor) -> Result<Tensor> {
    cholesky_inverse_with(factor, TriangleOptions::new())
}

/// As [`cholesky_inverse`], or the inverse of `uᵀ @ u` for upper triangular `u`.
#[track_caller]
#[cfg_attr(feature = "tracing", crate::trace::ops)]
pub fn cholesky_inverse_with(factor: &Tensor, options: TriangleOptions) -> Result<Tensor> {
    let name = "linalg::cholesky_inverse";
    let lower = options.oriented(square_matrices(factor).in_op(name)?);
    let identities = Tensor::from_array(identities(&lower).in_op(name)?);
    let sides = RightSides::columns(&lower, &identities).in_op(name)?;
    row_major(&through_factor(&lower, sides).in_op(name)?, factor.dtype()).in_op(name)
}

#[track_caller]
fn through_factor(lower: &Tensor, mut sides: RightSides) -> Result<Tensor> {
    sides.matrices = solve_broadcast(lower, Some(Triangle::LOWER), &sides)?;
    solve_broadcast(&transposed(lower), Some(Triangle::UPPER), &sides)
}
