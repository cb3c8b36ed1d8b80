//! Linear systems: exact solutions, inverses and least squares.

use super::{matrices, record_packed, row_major, split_dims, square_matrices, transposed, widened};
use crate::Tensor;
use crate::args::inverse_order;
use crate::autograd::{Save, expand, record, record_many};
use crate::backend::linalg::{self, Singular};
use crate::backend::{DType, Input, Result, copy, ensure, error, shape};
use crate::failure::Outcome;

/// The `x` of `a @ x = b`, for square `a`.
///
/// `b` holds vectors if it is 1-d or has the shape of `a` without its last dim, and matrices
/// otherwise. Batch dims broadcast, and each matrix of `a` is factored once. NaN passes through.
///
/// # Errors
/// If a matrix is singular: elimination meets a pivot that is zero, or that is smaller than its own
/// rounding error in `f64`.
#[track_caller]
#[cfg_attr(feature = "tracing", crate::trace::ops)]
pub fn solve(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    let name = "linalg::solve";
    let wide = square_matrices(a).in_op(name)?;
    let sides = RightSides::new(a, b).in_op(name)?;
    let x = solve_broadcast(&wide, &sides.matrices, &sides.batch).in_op(name)?;
    sides.solution(x, a).in_op(name)
}

/// The inverse of each matrix. To multiply by it, [`solve`] is quicker and more accurate.
///
/// # Errors
/// If a matrix is singular, as for [`solve`].
#[track_caller]
#[cfg_attr(feature = "tracing", crate::trace::ops)]
pub fn inv(a: &Tensor) -> Result<Tensor> {
    let name = "linalg::inv";
    let inverse = inverse(&square_matrices(a).in_op(name)?, Singular::Refuse).in_op(name)?;
    row_major(&inverse, a.dtype()).in_op(name)
}

#[track_caller]
pub(super) fn inverse(a: &Tensor, singular: Singular) -> Result<Tensor> {
    let (_, [n, _]) = split_dims(a);
    let zeros = copy::full(&[n, n], 0.into(), DType::F64)?;
    let diagonal = zeros.layout().diagonal(0, 0, 1);
    let identity = copy::assign(zeros, &diagonal, Input::Scalar(1.into()))?;
    let identities = identity.with_layout(identity.layout().broadcast_to(a.dims())?);
    let output = linalg::solve(a.array(), &identities, singular)?;
    Ok(record("linalg::inv", a, output, [Save::Output], |grad, [inverse]| {
        let inverse = transposed(&inverse);
        -inverse.matmul(&grad).matmul(&inverse)
    }))
}

/// `a⁻¹ @ b` for a backward rule. Both have the same batch dims.
pub(super) fn left_divide(a: &Tensor, b: &Tensor) -> Tensor {
    solve_alike(a, b, Singular::Divide).or_panic_in("linalg::solve")
}

#[track_caller]
fn solve_alike(a: &Tensor, b: &Tensor, singular: Singular) -> Result<Tensor> {
    let output = linalg::solve(a.array(), b.array(), singular)?;
    let saves = [Save::Input(0), Save::Output];
    Ok(record_many("linalg::solve", [a, b], output, saves, |grad, [a, x], needs| {
        let of_b = left_divide(&transposed(&a), &grad);
        [needs[0].then(|| -of_b.matmul(&transposed(&x))), Some(of_b)]
    }))
}

/// The right sides that share a matrix become more columns of one system.
#[track_caller]
fn solve_broadcast(a: &Tensor, b: &Tensor, batch: &[usize]) -> Result<Tensor> {
    let (own, _) = split_dims(a);
    let (_, [n, columns]) = split_dims(b);
    let missing = batch.len() - own.len();
    let (shared, kept): (Vec<usize>, Vec<usize>) =
        (0..batch.len()).partition(|&dim| dim < missing || own[dim - missing] == 1);
    let order = [&kept[..], &[batch.len()], &shared, &[batch.len() + 1]].concat();

    let dims = [batch, &[n, columns]].concat();
    shape::count(&dims)?;
    let width = shared.iter().map(|&dim| batch[dim]).product::<usize>() * columns;
    let b = expand(b, &dims)?.permute(&order);
    let x = solve_alike(a, &b.try_reshape([own, &[n, width]].concat())?, Singular::Refuse)?;
    Ok(x.try_reshape(b.dims())?.permute(inverse_order(&order)))
}

/// The `b` of a system, checked against its `a`.
struct RightSides {
    /// In `f64`, with vectors as columns.
    matrices: Tensor,
    are_vectors: bool,
    /// What the batch dims of both broadcast to.
    batch: Vec<usize>,
}

impl RightSides {
    #[track_caller]
    fn new(a: &Tensor, b: &Tensor) -> Result<Self> {
        let dtypes = (a.dtype(), b.dtype());
        ensure!(
            dtypes.0 == dtypes.1,
            DType,
            "needs one dtype, but got {} and {}",
            dtypes.0,
            dtypes.1
        );
        let misfit = || {
            let a = a.shape();
            let b = b.shape();
            error!(Shape, "a right side of shape {b} does not fit matrices of shape {a}")
        };
        let are_vectors = b.rank() == 1 || b.dims() == &a.dims()[..a.rank() - 1];
        let columns = if are_vectors { b.unsqueeze(-1) } else { b.clone() };
        let (own, [rows, _]) = split_dims(a);
        let batch = match columns.dims() {
            [batch @ .., given, _] if *given == rows => shape::broadcast(own, batch).ok(),
            _ => None,
        };
        let batch = batch.ok_or_else(misfit)?.to_vec();
        Ok(Self { matrices: widened(&columns)?, are_vectors, batch })
    }

    #[track_caller]
    fn solution(&self, x: Tensor, a: &Tensor) -> Result<Tensor> {
        row_major(&if self.are_vectors { x.squeeze_dims(-1) } else { x }, a.dtype())
    }
}

/// What [`lstsq`] finds.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LeastSquares {
    /// The `x` of least norm among those that minimise the norm of `a @ x - b`.
    pub solution: Tensor,
    /// The rank of each matrix of `a`, as `i64`.
    pub rank: Tensor,
}

/// The settings of [`lstsq_with`].
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
#[must_use]
pub struct LstsqOptions {
    rcond: Option<f64>,
}

impl LstsqOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Singular values up to `rcond` times the largest count as zero. The default is the dtype's
    /// epsilon times the longer side of a matrix.
    pub fn rcond(self, rcond: f64) -> Self {
        Self { rcond: Some(rcond) }
    }
}

/// The least-squares solution of `a @ x = b`, for `a` of any shape and rank.
///
/// `b` is read as by [`solve`]. The gradient is that of changes which keep the rank.
///
/// ```
/// # use railgrad::{Tensor, linalg};
/// let design = Tensor::from([[1.0, 0.0], [1.0, 1.0], [1.0, 2.0]]);
/// let line = linalg::lstsq(&design, &Tensor::from([2.0, 1.0, 6.0]))?;
/// assert_eq!(line.solution.data(), [1.0, 2.0]);
/// # Ok::<(), railgrad::Error>(())
/// ```
///
/// # Errors
/// If `a` holds NaN or an infinity.
#[track_caller]
#[cfg_attr(feature = "tracing", crate::trace::ops)]
pub fn lstsq(a: &Tensor, b: &Tensor) -> Result<LeastSquares> {
    lstsq_with(a, b, LstsqOptions::new())
}

/// As [`lstsq`], with a threshold for the rank.
#[track_caller]
#[cfg_attr(feature = "tracing", crate::trace::ops)]
pub fn lstsq_with(a: &Tensor, b: &Tensor, options: LstsqOptions) -> Result<LeastSquares> {
    least_squares(a, b, options).in_op("linalg::lstsq")
}

#[track_caller]
fn least_squares(a: &Tensor, b: &Tensor, options: LstsqOptions) -> Result<LeastSquares> {
    let wide = matrices(a)?;
    let sides = RightSides::new(a, b)?;
    let (_, [m, n]) = split_dims(a);
    let epsilon = if a.dtype() == DType::F32 { f32::EPSILON.into() } else { f64::EPSILON };
    let rcond = options.rcond.unwrap_or(epsilon * m.max(n) as f64);
    ensure!(rcond >= 0.0, Value, "rcond must be at least 0, but is {rcond}");
    let packed = linalg::pinv(wide.array(), rcond)?;
    let [pinv, rank] = record_packed("linalg::lstsq", &wide, packed, pinv_rule);

    // A product with an inverse leaves a residual that grows with the condition number; a step of
    // refinement, which adds nothing in exact arithmetic, takes most of that back.
    let x = pinv.try_matmul(&sides.matrices)?;
    let residual = sides.matrices.try_sub(wide.try_matmul(&x)?)?;
    let solution = sides.solution(x.try_add(pinv.try_matmul(&residual)?)?, a)?;
    Ok(LeastSquares { solution, rank: row_major(&rank, DType::I64)? })
}

fn pinv_rule([grad, _]: [Tensor; 2], [pinv, _]: [Tensor; 2], a: Tensor) -> Tensor {
    // With the long side outermost, no product is square in it.
    let tall = |g: &Tensor, p: &Tensor, a: &Tensor| {
        let gt = transposed(g);
        let pt = transposed(p);
        let off_range = &gt - a.matmul(&p.matmul(&gt));
        let off_rows = &gt - gt.matmul(&p.matmul(a));
        off_range.matmul(&p.matmul(&pt)) + pt.matmul(&(p.matmul(&off_rows) - g.matmul(&pt)))
    };
    match split_dims(&a).1 {
        [m, n] if m >= n => tall(&grad, &pinv, &a),
        _ => transposed(&tall(&transposed(&grad), &transposed(&pinv), &transposed(&a))),
    }
}
