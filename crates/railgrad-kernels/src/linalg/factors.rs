//! The factorisations of one matrix: every call into faer's algorithms.
//!
//! These are its low-level routines, since the others follow a global setting for threads.

use faer::diag::Diag;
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

/// The error says what is wrong, as the end of a sentence that starts with "the matrix".
pub type Outcome<T> = Result<T, String>;

fn with_scratch<T>(size: StackReq, work: impl FnOnce(&mut MemStack) -> T) -> T {
    work(MemStack::new(&mut MemBuffer::new(size)))
}

pub fn scaled_columns(a: MatRef<f64>, factor: impl Fn(usize) -> f64) -> Mat<f64> {
    let factors: Vec<f64> = (0..a.ncols()).map(factor).collect();
    Mat::from_fn(a.nrows(), a.ncols(), |i, j| a[(i, j)] * factors[j])
}

fn product(a: MatRef<f64>, b: MatRef<f64>) -> Mat<f64> {
    let mut product = Mat::zeros(a.nrows(), b.ncols());
    matmul(product.as_mut(), Accum::Replace, a, b, 1.0, Seq);
    product
}

/// `a @ diag(weight) @ bᵀ`.
pub fn weighted_product(a: &Mat<f64>, weight: impl Fn(usize) -> f64, b: &Mat<f64>) -> Mat<f64> {
    product(scaled_columns(a.as_ref(), weight).as_ref(), b.transpose())
}

fn lower_triangle(a: MatRef<f64>) -> Mat<f64> {
    Mat::from_fn(a.nrows(), a.ncols(), |i, j| if i >= j { a[(i, j)] } else { 0.0 })
}

/// `a` over a power of two near its largest element, so that squares stay in range, and that power.
/// It also keeps what is not finite from the iterations, which would not converge.
fn normalised(a: MatRef<f64>) -> Outcome<(Mat<f64>, f64)> {
    if !a.is_all_finite() {
        return Err("holds NaN or an infinity".into());
    }
    let scale = libm::ldexp(1.0, libm::ilogb(a.norm_max()).clamp(-1022, 1022));
    Ok((scaled_columns(a, |_| 1.0 / scale), scale))
}

fn rescaled(values: &Diag<f64>, scale: f64) -> Vec<f64> {
    values.column_vector().iter().map(|value| value * scale).collect()
}

/// The LU factorisation with row pivoting of a square matrix.
pub struct Lu {
    factors: Mat<f64>,
    /// The permutation of the rows, and its inverse.
    rows: [Vec<usize>; 2],
    sign: f64,
}

impl Lu {
    pub fn new(a: MatRef<f64>) -> Self {
        let n = a.nrows();
        let (mut factors, mut rows) = (a.to_owned(), [vec![0; n], vec![0; n]]);
        let size = lu::factor::lu_in_place_scratch::<usize, f64>(n, n, Seq, Default::default());
        let swaps = with_scratch(size, |stack| {
            let ([to, from], factors) = (&mut rows, factors.as_mut());
            let done = lu::factor::lu_in_place(factors, to, from, Seq, stack, Default::default());
            done.0.transposition_count
        });
        // Pivoting passes over NaN, and could find a zero in its place.
        if a.has_nan() {
            factors.fill(f64::NAN);
        }
        Self { factors, rows, sign: if swaps % 2 == 0 { 1.0 } else { -1.0 } }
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
        if self.has_zero_pivot() { 0.0 } else { self.sign * self.pivots().product::<f64>() }
    }

    pub fn slogdet(&self) -> [f64; 2] {
        if self.has_zero_pivot() {
            return [0.0, f64::NEG_INFINITY];
        }
        self.pivots().fold([self.sign, 0.0], |[sign, log], pivot| {
            [sign * pivot.signum(), log + pivot.abs().ln()]
        })
    }

    pub fn solve(&self, mut b: Mat<f64>) -> Mat<f64> {
        let (factors, n) = (self.factors.as_ref(), b.nrows());
        let rows = PermRef::new_checked(&self.rows[0], &self.rows[1], n);
        with_scratch(lu::solve::solve_in_place_scratch::<usize, f64>(n, b.ncols(), Seq), |stack| {
            lu::solve::solve_in_place(factors, factors, rows, b.as_mut(), Seq, stack)
        });
        b
    }
}

pub fn cholesky(a: MatRef<f64>) -> Outcome<Mat<f64>> {
    let mut l = lower_triangle(a);
    let size = llt::cholesky_in_place_scratch::<f64>(a.nrows(), Seq, Default::default());
    let outcome = with_scratch(size, |stack| {
        llt::cholesky_in_place(l.as_mut(), Default::default(), Seq, stack, Default::default())
    });
    match outcome {
        Ok(_) => Ok(lower_triangle(l.as_ref())),
        Err(llt::LltError::NonPositivePivot { index }) => Err(format!(
            "is not positive definite: its leading minor of order {} is not",
            index + 1
        )),
    }
}

/// The first `k` columns of `q`, and as many rows of `r`.
pub fn qr(a: MatRef<f64>, k: usize) -> [Mat<f64>; 2] {
    let (m, n) = a.shape();
    let Ok((mut factors, scale)) = normalised(a) else {
        return [Mat::full(m, k, f64::NAN), Mat::full(k, n, f64::NAN)];
    };
    let block = qr::recommended_block_size::<f64>(m, n);
    let (mut coefficients, mut q) = (Mat::zeros(block, m.min(n)), Mat::identity(m, k));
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
    });
    [q, Mat::from_fn(k, n, |i, j| if i <= j { factors[(i, j)] * scale } else { 0.0 })]
}

/// `u @ diag(s) @ vᵀ`, with `s` falling.
pub struct Svd {
    pub u: Mat<f64>,
    pub s: Vec<f64>,
    pub v: Mat<f64>,
}

impl Svd {
    pub fn new(a: MatRef<f64>, full: bool) -> Outcome<Self> {
        let ((m, n), (a, scale)) = (a.shape(), normalised(a)?);
        let [mut u, mut v] =
            [m, n].map(|rows| Mat::identity(rows, if full { rows } else { m.min(n) }));
        let mut s = Diag::zeros(m.min(n));
        let vectors =
            if full { svd::ComputeSvdVectors::Full } else { svd::ComputeSvdVectors::Thin };
        let converged = dividing_if_sound(m.min(n), |threshold| {
            let mut params = Spec::<svd::SvdParams, f64>::default();
            params.recursion_threshold = threshold;
            with_scratch(svd::svd_scratch(m, n, vectors, vectors, Seq, params), |stack| {
                let (u, v) = (Some(u.as_mut()), Some(v.as_mut()));
                svd::svd(a.as_ref(), s.as_mut(), u, v, Seq, stack, params).is_ok()
            }) && (m.min(n) < threshold || multiplies_back(&a, &u, &s, &v))
        });
        if !converged {
            return Err("has singular values that do not converge".into());
        }
        Ok(Self { u, s: rescaled(&s, scale), v })
    }

    /// How many singular values exceed `rcond` times the largest.
    pub fn rank(&self, rcond: f64) -> usize {
        self.s.iter().take_while(|&&value| value > rcond * self.s[0]).count()
    }
}

pub fn eigh(a: MatRef<f64>) -> Outcome<(Vec<f64>, Mat<f64>)> {
    let n = a.nrows();
    let (a, scale) = normalised(Mat::from_fn(n, n, |i, j| a[(i.max(j), i.min(j))]).as_ref())?;
    let (mut values, mut vectors) = (Diag::zeros(n), Mat::zeros(n, n));
    let converged = dividing_if_sound(n, |threshold| {
        let mut params = Spec::<evd::SelfAdjointEvdParams, f64>::default();
        params.recursion_threshold = threshold;
        let size = evd::self_adjoint_evd_scratch(n, evd::ComputeEigenvectors::Yes, Seq, params);
        with_scratch(size, |stack| {
            let vectors = Some(vectors.as_mut());
            evd::self_adjoint_evd(a.as_ref(), values.as_mut(), vectors, Seq, stack, params).is_ok()
        }) && (n < threshold || multiplies_back(&a, &vectors, &values, &vectors))
    });
    if !converged {
        return Err("has eigenvalues that do not converge".into());
    }
    Ok((rescaled(&values, scale), vectors))
}

/// Calls `attempt` with the size from which to divide and conquer, until it succeeds.
///
/// That method is the quickest, but faer's can lose ten digits where values repeat. So its result
/// is checked, and plain QR iteration is the second attempt.
fn dividing_if_sound(size: usize, mut attempt: impl FnMut(usize) -> bool) -> bool {
    attempt(DIVIDE_FROM) || (size >= DIVIDE_FROM && attempt(usize::MAX))
}

/// Whether `a = u @ diag(s) @ vᵀ` with orthonormal `u` and `v`, to rounding. One irregular vector
/// stands for all, which makes the check quadratic.
fn multiplies_back(a: &Mat<f64>, u: &Mat<f64>, s: &Diag<f64>, v: &Mat<f64>) -> bool {
    let (s, k) = (s.column_vector(), s.dim());
    let (u, v) = (u.subcols(0, k), v.subcols(0, k));
    let probe = Mat::from_fn(k, 1, |i, _| ((i * i) as f64 + 1.0).sin());
    let weighted = Mat::from_fn(k, 1, |i, _| probe[(i, 0)] * s[i]);
    let tolerance = CHECK_ULPS * f64::EPSILON * a.nrows().max(a.ncols()) as f64;
    let agree = |x: &Mat<f64>, y: &Mat<f64>, scale: f64| {
        (0..x.nrows()).all(|i| (x[(i, 0)] - y[(i, 0)]).abs() <= tolerance * scale)
    };
    let is_orthonormal = |q: MatRef<f64>| {
        agree(&product(q.transpose(), product(q, probe.as_ref()).as_ref()), &probe, 1.0)
    };
    let image = product(a.as_ref(), product(v, probe.as_ref()).as_ref());
    is_orthonormal(u)
        && is_orthonormal(v)
        && agree(&image, &product(u, weighted.as_ref()), s.norm_max())
}
