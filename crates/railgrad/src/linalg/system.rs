//! Linear systems: exact solutions, inverses and least squares.

use super::rank::{pseudoinverse, rounding_of};
use super::{identities, matrices, row_major, split_dims, square_matrices, transposed, widened};
use crate::Tensor;
use crate::args::inverse_order;
use crate::autograd::{Save, expand, record, record_many};
use crate::backend::linalg::{self, Cutoff, Singular, Triangle};
use crate::backend::{DType, Result, ensure, error, shape};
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
    let x = solve_broadcast(&wide, None, &sides).in_op(name)?;
    sides.solution(x, a).in_op(name)
}

/// The inverse of each matrix. To multiply by it, [`solve`] is quicker and more accurate.
///
/// # Errors
/// If a matrix is singular, as for [`solve`].
#[doc(alias = "inverse")]
#[track_caller]
#[cfg_attr(feature = "tracing", crate::trace::ops)]
pub fn inv(a: &Tensor) -> Result<Tensor> {
    let name = "linalg::inv";
    let inverse = inverse(&square_matrices(a).in_op(name)?, Singular::Refuse).in_op(name)?;
    row_major(&inverse, a.dtype()).in_op(name)
}

#[track_caller]
pub(super) fn inverse(a: &Tensor, singular: Singular) -> Result<Tensor> {
    let output = linalg::solve(a.array(), &identities(a)?, singular)?;
    Ok(record("linalg::inv", a, output, [Save::Output], |grad, [inverse]| {
        let inverse = transposed(&inverse);
        -inverse.matmul(&grad).matmul(&inverse)
    }))
}

/// `a⁻¹ @ b` for a backward rule. Both have the same batch dims. `part` is as for [`solve_broadcast`].
pub(super) fn left_divide(a: &Tensor, part: Option<Triangle>, b: &Tensor) -> Tensor {
    solve_alike(a, part, b, Singular::Divide).or_panic_in("linalg::solve")
}

#[track_caller]
fn solve_alike(
    a: &Tensor,
    part: Option<Triangle>,
    b: &Tensor,
    singular: Singular,
) -> Result<Tensor> {
    let output = match part {
        Some(triangle) => linalg::substitute(a.array(), triangle, b.array(), singular)?,
        None => linalg::solve(a.array(), b.array(), singular)?,
    };
    let name = if part.is_some() { "linalg::solve_triangular" } else { "linalg::solve" };
    let saves = [Save::Input(0), Save::Output];
    Ok(record_many(name, [a, b], output, saves, move |grad, [a, x], needs| {
        let of_b = left_divide(&transposed(&a), part.map(Triangle::transposed), &grad);
        let of_a = needs[0].then(|| {
            let of_all = -of_b.matmul(&transposed(&x));
            match part {
                Some(Triangle { is_upper: true, is_unit }) => of_all.triu(i64::from(is_unit)),
                Some(Triangle { is_upper: false, is_unit }) => of_all.tril(-i64::from(is_unit)),
                None => of_all,
            }
        });
        [of_a, Some(of_b)]
    }))
}

/// Solves with all of `a`, or with the triangle that `part` names. The right sides that share a
/// matrix become more columns of one system.
#[track_caller]
pub(super) fn solve_broadcast(
    a: &Tensor,
    part: Option<Triangle>,
    sides: &RightSides,
) -> Result<Tensor> {
    let b = &sides.matrices;
    let batch = &sides.batch[..];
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
    let joined = b.try_reshape([own, &[n, width]].concat())?;
    let x = solve_alike(a, part, &joined, Singular::Refuse)?;
    Ok(x.try_reshape(b.dims())?.permute(inverse_order(&order)))
}

/// How a tensor holds right sides.
#[derive(Clone, Copy)]
enum Form {
    Vectors,
    Columns,
    Rows,
}

/// The `b` of a system, checked against its `a`.
pub(super) struct RightSides {
    /// In `f64`, as columns.
    pub matrices: Tensor,
    form: Form,
    /// What the batch dims of both broadcast to.
    batch: Vec<usize>,
}

impl RightSides {
    /// Vectors or columns, whichever the shapes suggest.
    #[track_caller]
    fn new(a: &Tensor, b: &Tensor) -> Result<Self> {
        let are_vectors = b.rank() == 1 || b.dims() == &a.dims()[..a.rank() - 1];
        Self::in_form(a, b, if are_vectors { Form::Vectors } else { Form::Columns })
    }

    #[track_caller]
    pub fn columns(a: &Tensor, b: &Tensor) -> Result<Self> {
        Self::in_form(a, b, Form::Columns)
    }

    #[track_caller]
    pub fn rows(a: &Tensor, b: &Tensor) -> Result<Self> {
        Self::in_form(a, b, Form::Rows)
    }

    #[track_caller]
    fn in_form(a: &Tensor, b: &Tensor, form: Form) -> Result<Self> {
        let dtype = a.dtype();
        ensure!(dtype == b.dtype(), DType, "needs one dtype, but got {dtype} and {}", b.dtype());
        let misfit = || {
            let a = a.shape();
            let b = b.shape();
            error!(Shape, "a right side of shape {b} does not fit matrices of shape {a}")
        };
        let columns = match form {
            Form::Vectors => b.unsqueeze(-1),
            Form::Rows if b.rank() >= 2 => transposed(b),
            Form::Rows | Form::Columns => b.clone(),
        };
        let (own, [rows, _]) = split_dims(a);
        let batch = match columns.dims() {
            [batch @ .., given, _] if *given == rows => shape::broadcast(own, batch).ok(),
            _ => None,
        };
        let batch = batch.ok_or_else(misfit)?.to_vec();
        Ok(Self { matrices: widened(&columns)?, form, batch })
    }

    /// The columns `x` in the form of the right sides, and in the dtype of `a`.
    #[track_caller]
    pub fn solution(&self, x: Tensor, a: &Tensor) -> Result<Tensor> {
        let x = match self.form {
            Form::Vectors => x.squeeze_dims(-1),
            Form::Columns => x,
            Form::Rows => transposed(&x),
        };
        row_major(&x, a.dtype())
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
    let rcond = options.rcond.unwrap_or(rounding_of(a));
    ensure!(rcond >= 0.0, Value, "rcond must be at least 0, but is {rcond}");
    let cutoff = Cutoff { absolute: 0.0, relative: rcond };
    let [pinv, rank] = pseudoinverse("linalg::lstsq", &wide, cutoff)?;

    // A product with an inverse leaves a residual that grows with the condition number; a step of
    // refinement, which adds nothing in exact arithmetic, takes most of that back.
    let x = pinv.try_matmul(&sides.matrices)?;
    let residual = sides.matrices.try_sub(wide.try_matmul(&x)?)?;
    let solution = sides.solution(x.try_add(pinv.try_matmul(&residual)?)?, a)?;
    Ok(LeastSquares { solution, rank: row_major(&rank, DType::I64)? })
}
