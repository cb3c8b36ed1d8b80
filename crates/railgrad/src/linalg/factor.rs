//! The Cholesky, QR, singular value and symmetric eigenvalue decompositions.

use super::system::left_divide;
use super::{TriangleOptions, is_recorded, like, matrices, record_packed, row_major, split_dims};
use super::{square_matrices, transposed, untracked};
use crate::Tensor;
use crate::backend::linalg::{self, Triangle};
use crate::backend::{Result, ensure};
use crate::failure::Outcome;

/// The lower triangular `l` with `a = l @ lᵀ`, for symmetric positive definite `a`.
///
/// Only the lower triangle of `a` is read, and its gradient is symmetric.
///
/// # Errors
/// If a matrix is not positive definite, or holds NaN.
#[track_caller]
#[cfg_attr(feature = "tracing", crate::trace::ops)]
pub fn cholesky(a: &Tensor) -> Result<Tensor> {
    cholesky_with(a, TriangleOptions::new())
}

/// As [`cholesky`], or the upper triangular `u` with `a = uᵀ @ u`, from the upper triangle of `a`.
#[track_caller]
#[cfg_attr(feature = "tracing", crate::trace::ops)]
pub fn cholesky_with(a: &Tensor, options: TriangleOptions) -> Result<Tensor> {
    let name = "linalg::cholesky";
    let wide = options.oriented(square_matrices(a).in_op(name)?);
    let packed = linalg::cholesky(wide.array()).in_op(name)?;
    let [l] = record_packed(name, &wide, packed, |[grad], [l], _| {
        let upper = transposed(&l);
        let half = left_divide(&upper, Some(Triangle::UPPER), &mirrored(&upper.matmul(&grad)));
        left_divide(&upper, Some(Triangle::UPPER), &transposed(&half)) * 0.5
    });
    row_major(&options.oriented(l), a.dtype()).in_op(name)
}

/// The symmetric matrices that have the lower triangle of `x`.
fn mirrored(x: &Tensor) -> Tensor {
    x.tril(0) + transposed(&x.tril(-1))
}

/// The settings of [`qr_with`].
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
#[must_use]
pub struct QrOptions {
    complete: bool,
}

impl QrOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Whether `q` is square, as with PyTorch's `mode="complete"`. Off by default.
    pub fn complete(self, complete: bool) -> Self {
        Self { complete }
    }
}

/// `q` with orthonormal columns and upper triangular `r` such that `a = q @ r`.
///
/// For `m` by `n` matrices, `q` has `min(m, n)` columns. The gradient exists where that many first
/// columns of `a` are independent. A matrix that holds NaN or an infinity gives NaN.
#[track_caller]
#[cfg_attr(feature = "tracing", crate::trace::ops)]
pub fn qr(a: &Tensor) -> Result<(Tensor, Tensor)> {
    qr_with(a, QrOptions::new())
}

/// As [`qr`], or with a square `q`.
///
/// # Errors
/// If a complete `q` is asked of a tracked `a` with more rows than columns: it has no gradient.
#[track_caller]
#[cfg_attr(feature = "tracing", crate::trace::ops)]
pub fn qr_with(a: &Tensor, options: QrOptions) -> Result<(Tensor, Tensor)> {
    let name = "linalg::qr";
    let wide = matrices(a).in_op(name)?;
    let (_, [m, n]) = split_dims(a);
    if options.complete && m > n {
        refuse_tracked(a, "`QrOptions::new().complete(false)`").in_op(name)?;
    }
    let packed = linalg::qr(wide.array(), options.complete).in_op(name)?;
    Ok(like(a, record_packed(name, &wide, packed, qr_rule)).in_op(name)?.into())
}

fn qr_rule([of_q, of_r]: [Tensor; 2], [q, r]: [Tensor; 2], a: Tensor) -> Tensor {
    // The first `k` columns fix `q`, and the rest of `r` is `qᵀ` times the rest of `a`.
    let (_, [k, n]) = split_dims(&r);
    let first = |x: &Tensor| x.narrow(-1, 0, k);
    let rest = |x: &Tensor| x.narrow(-1, k, n - k);
    let of_q = of_q + rest(&a).matmul(&transposed(&rest(&of_r)));
    let inner = first(&r).matmul(&transposed(&first(&of_r))) - transposed(&of_q).matmul(&q);
    let sides = transposed(&(of_q + q.matmul(&mirrored(&inner))));
    let of_first = left_divide(&first(&r), Some(Triangle::UPPER), &sides);
    Tensor::cat(&[transposed(&of_first), q.matmul(&rest(&of_r))], -1)
}

fn refuse_tracked(a: &Tensor, reduced: &str) -> Result<()> {
    ensure!(
        !is_recorded(a),
        Autograd,
        "the square factor of a matrix of shape {} is not unique, so it has no gradient; \
         pass {reduced}, or detach the input",
        a.shape()
    );
    Ok(())
}

/// The settings of [`svd_with`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
#[must_use]
pub struct SvdOptions {
    full_matrices: bool,
}

impl Default for SvdOptions {
    fn default() -> Self {
        Self { full_matrices: true }
    }
}

impl SvdOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Whether `u` and `vh` are square, as by default, or have one vector for each singular value.
    pub fn full_matrices(self, full_matrices: bool) -> Self {
        Self { full_matrices }
    }
}

/// Orthogonal `u`, the falling singular values `s`, and orthogonal `vh`: `a = u @ diag(s) @ vh`.
///
/// The signs of the vectors are arbitrary, and may differ from PyTorch's. Where singular values
/// repeat, or vanish in a matrix that is not square, only `s` has a finite gradient.
///
/// # Errors
/// If `a` holds NaN or an infinity. If it is tracked and not square, since the vectors without a
/// singular value have no gradient: leave them out with [`svd_with`].
#[track_caller]
#[cfg_attr(feature = "tracing", crate::trace::ops)]
pub fn svd(a: &Tensor) -> Result<(Tensor, Tensor, Tensor)> {
    svd_with(a, SvdOptions::new())
}

/// As [`svd`], or in the reduced form.
///
/// ```
/// # use railgrad::{Tensor, linalg::{self, SvdOptions}};
/// let a = Tensor::from([[3.0, 0.0], [0.0, -4.0], [0.0, 0.0]]);
/// let (u, s, vh) = linalg::svd_with(&a, SvdOptions::new().full_matrices(false))?;
/// assert_eq!(s.data(), [4.0, 3.0]);
/// assert_eq!((u * s).matmul(&vh).data(), a.data());
/// # Ok::<(), railgrad::Error>(())
/// ```
#[track_caller]
#[cfg_attr(feature = "tracing", crate::trace::ops)]
pub fn svd_with(a: &Tensor, options: SvdOptions) -> Result<(Tensor, Tensor, Tensor)> {
    let name = "linalg::svd";
    let wide = matrices(a).in_op(name)?;
    let (_, [m, n]) = split_dims(a);
    if options.full_matrices && m != n {
        refuse_tracked(a, "`SvdOptions::new().full_matrices(false)` to `svd_with`").in_op(name)?;
    }
    let packed = linalg::svd(wide.array(), options.full_matrices).in_op(name)?;
    Ok(like(a, record_packed(name, &wide, packed, svd_rule)).in_op(name)?.into())
}

/// The falling singular values of [`svd`], which take less time without the vectors.
///
/// # Errors
/// If `a` holds NaN or an infinity.
#[track_caller]
#[cfg_attr(feature = "tracing", crate::trace::ops)]
pub fn svdvals(a: &Tensor) -> Result<Tensor> {
    let name = "linalg::svdvals";
    let values = singular_values(name, &matrices(a).in_op(name)?).in_op(name)?;
    row_major(&values, a.dtype()).in_op(name)
}

/// Only a gradient needs the vectors.
#[track_caller]
pub(super) fn singular_values(name: &'static str, a: &Tensor) -> Result<Tensor> {
    if is_recorded(a) {
        let [_, values, _] = record_packed(name, a, linalg::svd(a.array(), false)?, svd_rule);
        return Ok(values);
    }
    let [values] = untracked(linalg::singular_values(a.array())?);
    Ok(values)
}

fn svd_rule([of_u, of_s, of_vh]: [Tensor; 3], [u, s, vh]: [Tensor; 3], _: Tensor) -> Tensor {
    let v = transposed(&vh);
    let of_v = transposed(&of_vh);
    let across = s.unsqueeze(-2);
    let down = s.unsqueeze(-1);
    let in_u = transposed(&u).matmul(&of_u);
    let in_v = vh.matmul(&of_v);
    let turn = skew(&in_u) * &across + &down * skew(&in_v);
    let inner = quotient(&turn, &((&across - &down) * (&across + &down)));
    // The vectors along the longer side can also leave the space that they span.
    let leaving = |vectors: &Tensor, grad: &Tensor, within: &Tensor| match split_dims(vectors).1 {
        [rows, columns] if rows > columns => quotient(&(grad - vectors.matmul(within)), &across),
        _ => vectors.zeros_like(),
    };
    let left = u.matmul(&inner) + &u * of_s.unsqueeze(-2) + leaving(&u, &of_u, &in_u);
    left.matmul(&vh) + u.matmul(&transposed(&leaving(&v, &of_v, &in_v)))
}

/// The rising eigenvalues of symmetric matrices, and their eigenvectors as columns.
///
/// Only the lower triangle of `a` is read, and its gradient is symmetric. The signs of the vectors
/// are arbitrary, and may differ from PyTorch's. Where values repeat, only they have a finite gradient.
///
/// # Errors
/// If the lower triangle holds NaN or an infinity.
#[track_caller]
#[cfg_attr(feature = "tracing", crate::trace::ops)]
pub fn eigh(a: &Tensor) -> Result<(Tensor, Tensor)> {
    eigh_with(a, TriangleOptions::new())
}

/// As [`eigh`], or from the upper triangle.
#[track_caller]
#[cfg_attr(feature = "tracing", crate::trace::ops)]
pub fn eigh_with(a: &Tensor, options: TriangleOptions) -> Result<(Tensor, Tensor)> {
    let name = "linalg::eigh";
    let wide = options.oriented(square_matrices(a).in_op(name)?);
    let packed = linalg::eigh(wide.array()).in_op(name)?;
    Ok(like(a, record_packed(name, &wide, packed, eigh_rule)).in_op(name)?.into())
}

/// The rising eigenvalues of [`eigh`], which take less time without the vectors.
///
/// # Errors
/// If the lower triangle holds NaN or an infinity.
#[track_caller]
#[cfg_attr(feature = "tracing", crate::trace::ops)]
pub fn eigvalsh(a: &Tensor) -> Result<Tensor> {
    eigvalsh_with(a, TriangleOptions::new())
}

/// As [`eigvalsh`], or from the upper triangle.
#[track_caller]
#[cfg_attr(feature = "tracing", crate::trace::ops)]
pub fn eigvalsh_with(a: &Tensor, options: TriangleOptions) -> Result<Tensor> {
    let name = "linalg::eigvalsh";
    let wide = options.oriented(square_matrices(a).in_op(name)?);
    if is_recorded(a) {
        let packed = linalg::eigh(wide.array()).in_op(name)?;
        let [values, _] = record_packed(name, &wide, packed, eigh_rule);
        return row_major(&values, a.dtype()).in_op(name);
    }
    let [values] = untracked(linalg::eigenvalues(wide.array()).in_op(name)?);
    row_major(&values, a.dtype()).in_op(name)
}

fn eigh_rule([of_values, of_v]: [Tensor; 2], [values, v]: [Tensor; 2], _: Tensor) -> Tensor {
    let gaps = values.unsqueeze(-2) - values.unsqueeze(-1);
    let inner = quotient(&skew(&transposed(&v).matmul(&of_v)), &(gaps * 2));
    (v.matmul(&inner) + &v * of_values.unsqueeze(-2)).matmul(&transposed(&v))
}

fn skew(x: &Tensor) -> Tensor {
    x - transposed(x)
}

/// `top / bottom`, but 0 for 0 over 0: on the diagonal, and for vectors that nothing depends on.
fn quotient(top: &Tensor, bottom: &Tensor) -> Tensor {
    top / (top.eq(0) * bottom.eq(0)).where_cond(1.0, bottom)
}
