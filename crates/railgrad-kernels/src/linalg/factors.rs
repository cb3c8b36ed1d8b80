//! The factorisations of one matrix: every call into faer's algorithms.
//!
//! These are its low-level routines, since the others follow a global setting for threads. All
//! memory comes from [`matrix`], [`indices`] and [`with_scratch`], which fail where faer would panic.
//! The text of a `Value` error ends a sentence that starts with "the matrix".

use crate::{ensure, error, error::Result};
use faer::dyn_stack::{MemBuffer, MemStack, StackReq};
use faer::linalg::cholesky::llt::factor as llt;
use faer::linalg::lu::partial_pivoting as lu;
use faer::linalg::qr::no_pivoting::factor as qr;
use faer::linalg::{evd, householder, matmul::matmul, svd};
use faer::perm::PermRef;
use faer::{Accum, Conj, Mat, MatRef, Par::Seq, Spec};

/// The size from which dividing and conquering is quicker than QR iteration.
const DIVIDE_FROM: usize = 128;
/// The error, for each row, that its result may have. Less sends sound results to the slower method.
const CHECK_ULPS: f64 = 16.0;

/// A matrix with the elements that `element` gives for each row and column.
#[inline]
pub fn matrix(
    rows: usize,
    cols: usize,
    element: impl FnMut(usize, usize) -> f64,
) -> Result<Mat<f64>> {
    let mut matrix = Mat::new();
    let room = matrix.try_reserve(rows, cols);
    ensure!(room.is_ok(), Memory, "cannot allocate a working matrix of {rows} by {cols}");
    matrix.resize_with(rows, cols, element);
    Ok(matrix)
}

pub fn full(rows: usize, cols: usize, value: f64) -> Result<Mat<f64>> {
    matrix(rows, cols, |_, _| value)
}

pub fn identity(rows: usize, cols: usize) -> Result<Mat<f64>> {
    matrix(rows, cols, |i, j| f64::from(i == j))
}

pub fn copied(a: MatRef<f64>) -> Result<Mat<f64>> {
    scaled(a, 1.0)
}

pub fn scaled(a: MatRef<f64>, factor: f64) -> Result<Mat<f64>> {
    matrix(a.nrows(), a.ncols(), |i, j| a[(i, j)] * factor)
}

fn indices(len: usize) -> Result<Vec<usize>> {
    let mut indices = Vec::new();
    ensure!(indices.try_reserve_exact(len).is_ok(), Memory, "cannot allocate {len} pivots");
    indices.resize(len, 0);
    Ok(indices)
}

fn with_scratch<T>(size: StackReq, work: impl FnOnce(&mut MemStack) -> T) -> Result<T> {
    let mut scratch = MemBuffer::try_new(size)
        .map_err(|_| error!(Memory, "cannot allocate the working memory of a factorisation"))?;
    Ok(work(MemStack::new(&mut scratch)))
}

fn product(a: MatRef<f64>, b: MatRef<f64>) -> Result<Mat<f64>> {
    let mut product = full(a.nrows(), b.ncols(), 0.0)?;
    matmul(product.as_mut(), Accum::Replace, a, b, 1.0, Seq);
    Ok(product)
}

/// `a @ diag(weight) @ bᵀ`.
pub fn weighted_product(
    a: &Mat<f64>,
    weight: impl Fn(usize) -> f64,
    b: &Mat<f64>,
) -> Result<Mat<f64>> {
    let weights = matrix(a.ncols(), 1, |j, _| weight(j))?;
    let weighted = matrix(a.nrows(), a.ncols(), |i, j| a[(i, j)] * weights[(j, 0)])?;
    product(weighted.as_ref(), b.transpose())
}

fn lower_triangle(a: MatRef<f64>) -> Result<Mat<f64>> {
    matrix(a.nrows(), a.ncols(), |i, j| if i >= j { a[(i, j)] } else { 0.0 })
}

/// `a` over a power of two near its largest element, so that squares stay in range, and that power.
/// It also keeps what is not finite from the iterations, which would not converge.
fn normalised(a: MatRef<f64>) -> Result<(Mat<f64>, f64)> {
    ensure!(a.is_all_finite(), Value, "holds NaN or an infinity");
    let scale = libm::ldexp(1.0, libm::ilogb(a.norm_max()).clamp(-1022, 1022));
    Ok((scaled(a, 1.0 / scale)?, scale))
}

/// The product of `factors`, whose exponent is kept apart, so that only the result can leave the range.
pub fn product_of(factors: impl Iterator<Item = f64>) -> f64 {
    let (fraction, exponent) = factors.fold((1.0, 0i32), |(fraction, exponent), factor| {
        let (factor, of_factor) = libm::frexp(factor);
        let (fraction, of_product) = libm::frexp(fraction * factor);
        (fraction, exponent.saturating_add(of_factor + of_product))
    });
    libm::ldexp(fraction, exponent)
}

/// The LU factorisation with row pivoting of a square matrix.
pub struct Lu {
    factors: Mat<f64>,
    /// The permutation of the rows, and its inverse.
    rows: [Vec<usize>; 2],
    sign: f64,
}

impl Lu {
    pub fn new(a: MatRef<f64>) -> Result<Self> {
        let n = a.nrows();
        let mut factors = copied(a)?;
        let mut rows = [indices(n)?, indices(n)?];
        let size = lu::factor::lu_in_place_scratch::<usize, f64>(n, n, Seq, Default::default());
        let swaps = with_scratch(size, |stack| {
            let ([to, from], factors) = (&mut rows, factors.as_mut());
            let done = lu::factor::lu_in_place(factors, to, from, Seq, stack, Default::default());
            done.0.transposition_count
        })?;
        // Pivoting passes over NaN, and could find a zero in its place.
        if a.has_nan() {
            factors.fill(f64::NAN);
        }
        Ok(Self { factors, rows, sign: if swaps % 2 == 0 { 1.0 } else { -1.0 } })
    }

    fn pivots(&self) -> impl Iterator<Item = f64> {
        self.factors.diagonal().column_vector().iter().copied()
    }

    /// After such a pivot, the factors are NaN.
    fn has_zero_pivot(&self) -> bool {
        self.pivots().any(|pivot| pivot.recip().is_infinite())
    }

    /// Whether a pivot is zero, or smaller than the rounding error of the sum that gave it. Unlike a
    /// comparison with the largest pivot, this lets a matrix pass that is only badly scaled.
    pub fn is_singular(&self) -> bool {
        let terms = |k| (0..k).map(move |j| (self.factors[(k, j)] * self.factors[(j, k)]).abs());
        let is_noise =
            |(k, pivot): (usize, f64)| pivot.abs() < f64::EPSILON * terms(k).sum::<f64>();
        self.has_zero_pivot() || self.pivots().enumerate().any(is_noise)
    }

    pub fn det(&self) -> f64 {
        if self.has_zero_pivot() { 0.0 } else { self.sign * product_of(self.pivots()) }
    }

    pub fn slogdet(&self) -> [f64; 2] {
        if self.has_zero_pivot() {
            return [0.0, f64::NEG_INFINITY];
        }
        self.pivots().fold([self.sign, 0.0], |[sign, log], pivot| {
            [sign * pivot.signum(), log + pivot.abs().ln()]
        })
    }

    pub fn solve(&self, mut b: Mat<f64>) -> Result<Mat<f64>> {
        let (factors, n) = (self.factors.as_ref(), b.nrows());
        let rows = PermRef::new_checked(&self.rows[0], &self.rows[1], n);
        with_scratch(
            lu::solve::solve_in_place_scratch::<usize, f64>(n, b.ncols(), Seq),
            |stack| lu::solve::solve_in_place(factors, factors, rows, b.as_mut(), Seq, stack),
        )?;
        Ok(b)
    }
}

pub fn cholesky(a: MatRef<f64>) -> Result<Mat<f64>> {
    let mut l = lower_triangle(a)?;
    let size = llt::cholesky_in_place_scratch::<f64>(a.nrows(), Seq, Default::default());
    let outcome = with_scratch(size, |stack| {
        llt::cholesky_in_place(l.as_mut(), Default::default(), Seq, stack, Default::default())
    })?;
    match outcome {
        Ok(_) => lower_triangle(l.as_ref()),
        Err(llt::LltError::NonPositivePivot { index }) => Err(error!(
            Value,
            "is not positive definite: its leading minor of order {} is not",
            index + 1
        )),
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
        Ok(Self { u, s: scaled(s.as_ref(), scale)?, v })
    }

    pub fn values(&self) -> &[f64] {
        self.s.col_as_slice(0)
    }

    /// How many singular values exceed `rcond` times the largest.
    pub fn rank(&self, rcond: f64) -> usize {
        let values = self.values();
        values.iter().take_while(|&&value| value > rcond * values[0]).count()
    }
}

/// The eigenvalues as one column, and the eigenvectors.
pub fn eigh(a: MatRef<f64>) -> Result<[Mat<f64>; 2]> {
    let n = a.nrows();
    let (a, scale) = normalised(matrix(n, n, |i, j| a[(i.max(j), i.min(j))])?.as_ref())?;
    let mut values = full(n, 1, 0.0)?;
    let mut vectors = full(n, n, 0.0)?;
    let converged = dividing_if_sound(n, |threshold| {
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
    Ok([scaled(values.as_ref(), scale)?, vectors])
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
    let [u, v] = [u, v].map(|vectors| vectors.subcols(0, k));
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
