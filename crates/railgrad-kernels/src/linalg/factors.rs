//! The factorisations of one matrix by faer: Cholesky, QR, SVD and symmetric eigenvalues.
//!
//! These are its low-level routines, since the others follow a global setting for threads. The text
//! of a `Value` error ends a sentence that starts with "the matrix".

use super::jacobi::{self, TINY};
use super::matrix::{full, identity, matrix, product, scale_of, scaled, with_scratch};
use super::small::SMALL;
use crate::error::{Error, Result};
use crate::{ensure, error};
use faer::linalg::cholesky::llt::factor as llt;
use faer::linalg::qr::no_pivoting::factor as qr;
use faer::linalg::{evd, householder, svd};
use faer::{Conj, Mat, MatRef, Par::Seq, Spec};

/// The size from which dividing and conquering is quicker than QR iteration.
const DIVIDE_FROM: usize = 128;
/// The error, for each row, that its result may have. Less sends sound results to the slower method.
const CHECK_ULPS: f64 = 16.0;

fn lower_triangle(a: MatRef<f64>) -> Result<Mat<f64>> {
    matrix(a.nrows(), a.ncols(), |i, j| if i >= j { a[(i, j)] } else { 0.0 })
}

/// `a` over a power of two near its largest element, so that squares stay in range, and that power.
/// It also keeps what is not finite from the iterations, which would not converge.
fn normalised(a: MatRef<f64>) -> Result<(Mat<f64>, f64)> {
    ensure!(a.is_all_finite(), Value, "holds NaN or an infinity");
    let scale = scale_of(a.norm_max());
    Ok((scaled(a, 1.0 / scale)?, scale))
}

/// The error of a Cholesky factorisation that stops at this row.
#[cold]
pub fn indefinite(row: usize) -> Error {
    error!(Value, "is not positive definite: its leading minor of order {} is not", row + 1)
}

pub fn cholesky(a: MatRef<f64>) -> Result<Mat<f64>> {
    let mut l = lower_triangle(a)?;
    let size = llt::cholesky_in_place_scratch::<f64>(a.nrows(), Seq, Default::default());
    let outcome = with_scratch(size, |stack| {
        llt::cholesky_in_place(l.as_mut(), Default::default(), Seq, stack, Default::default())
    })?;
    match outcome {
        Ok(_) => lower_triangle(l.as_ref()),
        Err(llt::LltError::NonPositivePivot { index }) => Err(indefinite(index)),
    }
}

/// The first `k` columns of `q`, and as many rows of `r`.
pub fn qr(a: MatRef<f64>, k: usize) -> Result<[Mat<f64>; 2]> {
    let (m, n) = a.shape();
    if !a.is_all_finite() {
        return Ok([full(m, k, f64::NAN)?, full(k, n, f64::NAN)?]);
    }
    let (mut factors, scale) = normalised(a)?;
    let block = qr::recommended_block_size::<f64>(m, n);
    let mut coefficients = full(block, m.min(n), 0.0)?;
    let mut q = identity(m, k)?;
    let size = qr::qr_in_place_scratch::<f64>(m, n, block, Seq, Default::default()).or(
        householder::apply_block_householder_sequence_on_the_left_in_place_scratch::<f64>(
            m, block, k,
        ),
    );
    with_scratch(size, |stack| {
        qr::qr_in_place(factors.as_mut(), coefficients.as_mut(), Seq, stack, Default::default());
        householder::apply_block_householder_sequence_on_the_left_in_place_with_conj(
            factors.subcols(0, m.min(n)),
            coefficients.as_ref(),
            Conj::No,
            q.as_mut(),
            Seq,
            stack,
        );
    })?;
    Ok([q, matrix(k, n, |i, j| if i <= j { factors[(i, j)] * scale } else { 0.0 })?])
}

/// `u @ diag(s) @ vᵀ`, with the one column of `s` falling.
pub struct Svd {
    pub u: Mat<f64>,
    pub s: Mat<f64>,
    pub v: Mat<f64>,
}

impl Svd {
    pub fn new(a: MatRef<f64>, is_full: bool) -> Result<Self> {
        let (m, n) = a.shape();
        let (a, scale) = normalised(a)?;
        let k = m.min(n);
        let mut u = identity(m, if is_full { m } else { k })?;
        let mut v = identity(n, if is_full { n } else { k })?;
        let mut s = full(k, 1, 0.0)?;
        let vectors =
            if is_full { svd::ComputeSvdVectors::Full } else { svd::ComputeSvdVectors::Thin };
        let converged = dividing_if_sound(k, |threshold| {
            if (1..=TINY).contains(&k) && m.max(n) <= SMALL {
                return Ok(jacobi::svd(a.as_ref(), s.col_as_slice_mut(0), u.as_mut(), v.as_mut()));
            }
            let mut params = Spec::<svd::SvdParams, f64>::default();
            params.recursion_threshold = threshold;
            let size = svd::svd_scratch(m, n, vectors, vectors, Seq, params);
            let outcome = with_scratch(size, |stack| {
                let s = s.col_mut(0).as_diagonal_mut();
                svd::svd(a.as_ref(), s, Some(u.as_mut()), Some(v.as_mut()), Seq, stack, params)
            })?;
            Ok(outcome.is_ok() && (k < threshold || multiplies_back(&a, &u, &s, &v)?))
        })?;
        ensure!(converged, Value, "has singular values that do not converge");
        s.col_as_slice_mut(0).iter_mut().for_each(|value| *value *= scale);
        Ok(Self { u, s, v })
    }

    pub fn values(&self) -> &[f64] {
        self.s.col_as_slice(0)
    }
}

/// The values of [`Svd`] alone. Without vectors to rotate, QR iteration is quadratic.
pub fn singular_values(a: MatRef<f64>) -> Result<Mat<f64>> {
    let (m, n) = a.shape();
    let k = m.min(n);
    // The other side of an empty matrix may be too long to walk.
    if k == 0 {
        return full(0, 1, 0.0);
    }
    if k <= TINY && m.max(n) <= SMALL {
        return Ok(Svd::new(a, false)?.s);
    }
    let (a, scale) = normalised(a)?;
    let mut s = full(k, 1, 0.0)?;
    let mut params = Spec::<svd::SvdParams, f64>::default();
    params.recursion_threshold = usize::MAX;
    let none = svd::ComputeSvdVectors::No;
    let outcome = with_scratch(svd::svd_scratch(m, n, none, none, Seq, params), |stack| {
        svd::svd(a.as_ref(), s.col_mut(0).as_diagonal_mut(), None, None, Seq, stack, params)
    })?;
    ensure!(outcome.is_ok(), Value, "has singular values that do not converge");
    scaled(s.as_ref(), scale)
}

/// The singular values that count as zero: those up to either bound.
#[derive(Clone, Copy)]
pub struct Cutoff {
    /// A bound on the value itself.
    pub absolute: f64,
    /// A bound on the value over the largest.
    pub relative: f64,
}

impl Cutoff {
    /// How many of the falling `values` are left.
    pub(super) fn rank(self, values: &[f64]) -> usize {
        let counts = |value: f64| value > self.absolute.max(self.relative * values[0]);
        values.iter().take_while(|&&value| counts(value)).count()
    }
}

/// The symmetric matrix that has the lower triangle of `a`.
fn mirrored(a: MatRef<f64>) -> Result<Mat<f64>> {
    matrix(a.nrows(), a.ncols(), |i, j| a[(i.max(j), i.min(j))])
}

/// The values of [`eigh`] alone, by QR iteration as in [`singular_values`].
pub fn eigenvalues(a: MatRef<f64>) -> Result<Mat<f64>> {
    let n = a.nrows();
    if n <= TINY {
        return eigh(a).map(|[values, _]| values);
    }
    let (a, scale) = normalised(mirrored(a)?.as_ref())?;
    let mut values = full(n, 1, 0.0)?;
    let mut params = Spec::<evd::SelfAdjointEvdParams, f64>::default();
    params.recursion_threshold = usize::MAX;
    let size = evd::self_adjoint_evd_scratch(n, evd::ComputeEigenvectors::No, Seq, params);
    let outcome = with_scratch(size, |stack| {
        let values = values.col_mut(0).as_diagonal_mut();
        evd::self_adjoint_evd(a.as_ref(), values, None, Seq, stack, params)
    })?;
    ensure!(outcome.is_ok(), Value, "has eigenvalues that do not converge");
    scaled(values.as_ref(), scale)
}

/// The eigenvalues as one column, and the eigenvectors.
pub fn eigh(a: MatRef<f64>) -> Result<[Mat<f64>; 2]> {
    let n = a.nrows();
    let (a, scale) = normalised(mirrored(a)?.as_ref())?;
    let mut values = full(n, 1, 0.0)?;
    let mut vectors = full(n, n, 0.0)?;
    let converged = dividing_if_sound(n, |threshold| {
        if n <= TINY {
            return Ok(jacobi::eigh(a.as_ref(), values.col_as_slice_mut(0), vectors.as_mut()));
        }
        let mut params = Spec::<evd::SelfAdjointEvdParams, f64>::default();
        params.recursion_threshold = threshold;
        let size = evd::self_adjoint_evd_scratch(n, evd::ComputeEigenvectors::Yes, Seq, params);
        let outcome = with_scratch(size, |stack| {
            let values = values.col_mut(0).as_diagonal_mut();
            evd::self_adjoint_evd(a.as_ref(), values, Some(vectors.as_mut()), Seq, stack, params)
        })?;
        Ok(outcome.is_ok() && (n < threshold || multiplies_back(&a, &vectors, &values, &vectors)?))
    })?;
    ensure!(converged, Value, "has eigenvalues that do not converge");
    values.col_as_slice_mut(0).iter_mut().for_each(|value| *value *= scale);
    Ok([values, vectors])
}

/// Calls `attempt` with the size from which to divide and conquer, until it succeeds.
///
/// That method is the quickest, but faer's can lose ten digits where values repeat. So its result
/// is checked, and plain QR iteration is the second attempt.
fn dividing_if_sound(size: usize, mut attempt: impl FnMut(usize) -> Result<bool>) -> Result<bool> {
    Ok(attempt(DIVIDE_FROM)? || (size >= DIVIDE_FROM && attempt(usize::MAX)?))
}

/// Whether `a = u @ diag(s) @ vᵀ` with orthonormal `u` and `v`, to rounding. One irregular vector
/// stands for all, which makes the check quadratic.
fn multiplies_back(a: &Mat<f64>, u: &Mat<f64>, s: &Mat<f64>, v: &Mat<f64>) -> Result<bool> {
    let k = s.nrows();
    let u = u.subcols(0, k);
    let v = v.subcols(0, k);
    let probe = matrix(k, 1, |i, _| ((i * i) as f64 + 1.0).sin())?;
    let weighted = matrix(k, 1, |i, _| probe[(i, 0)] * s[(i, 0)])?;
    let tolerance = CHECK_ULPS * f64::EPSILON * a.nrows().max(a.ncols()) as f64;
    let agree = |x: &Mat<f64>, y: &Mat<f64>, scale: f64| {
        (0..x.nrows()).all(|i| (x[(i, 0)] - y[(i, 0)]).abs() <= tolerance * scale)
    };
    let is_orthonormal = |q: MatRef<f64>| -> Result<bool> {
        Ok(agree(&product(q.transpose(), product(q, probe.as_ref())?.as_ref())?, &probe, 1.0))
    };
    let image = product(a.as_ref(), product(v, probe.as_ref())?.as_ref())?;
    Ok(is_orthonormal(u)?
        && is_orthonormal(v)?
        && agree(&image, &product(u, weighted.as_ref())?, s.norm_max()))
}
