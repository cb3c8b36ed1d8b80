//! Linear systems, factorisations, norms and functions of matrices, as in `torch.linalg`. Needs the
//! feature `linalg`.
//!
//! ```
//! use railgrad::{Tensor, linalg};
//!
//! let a = Tensor::from([[2.0, 1.0], [1.0, 3.0]]).with_requires_grad();
//! assert_eq!(linalg::solve(&a, &Tensor::from([4.0, 7.0]))?.data(), [1.0, 2.0]);
//! linalg::det(&a)?.backward(None);
//! assert_eq!(a.grad().unwrap().data(), [3.0, -1.0, -1.0, 2.0]);
//! assert!(linalg::inv(&Tensor::ones([2, 2])).is_err());
//! # Ok::<(), railgrad::Error>(())
//! ```
//!
//! The last two dims hold the matrices, and those before them are a batch. Inputs are `f32` or
//! `f64`; the work is done in `f64`, and results have the input's dtype. Each matrix is factored on
//! one thread, and a batch is spread over all.
//!
//! Every function has gradients of any order. Every failure is an `Err`: shapes and dtypes that do
//! not fit, a lack of memory, and a matrix that has no answer, which the error names by its index in
//! the batch.

mod determinant;
mod factor;
mod norm;
mod power;
mod rank;
mod system;
mod triangular;

pub use determinant::{det, logdet, slogdet};
pub use factor::{QrOptions, SvdOptions, qr, qr_with, svd, svd_with, svdvals};
pub use factor::{cholesky, cholesky_with, eigh, eigh_with, eigvalsh, eigvalsh_with};
pub use norm::{MatrixNorm, cond, cond_with, matrix_norm, matrix_norm_dims};
pub use power::{matrix_exp, matrix_power};
pub use rank::{RankOptions, matrix_rank, matrix_rank_with, pinv, pinv_with};
pub use system::{LeastSquares, LstsqOptions, inv, lstsq, lstsq_with, solve};
pub use triangular::{SolveTriangularOptions, solve_triangular, solve_triangular_with};
pub use triangular::{
    cholesky_inverse, cholesky_inverse_with, cholesky_solve, cholesky_solve_with,
};

use crate::Tensor;
use crate::autograd::{Save, is_grad_enabled, record};
use crate::backend::linalg::Packed;
use crate::backend::{Array, DType, Input, Result, Sizes, copy, ensure};

/// Which triangle holds a symmetric matrix or a Cholesky factor.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
#[must_use]
pub struct TriangleOptions {
    upper: bool,
}

impl TriangleOptions {
    /// The default: the lower triangle.
    pub fn new() -> Self {
        Self::default()
    }

    /// Whether it is the upper one.
    #[doc(alias = "UPLO")]
    pub fn upper(self, upper: bool) -> Self {
        Self { upper }
    }

    /// Swaps that triangle with the lower one, which the kernels read and write.
    fn oriented(self, a: Tensor) -> Tensor {
        if self.upper { transposed(&a) } else { a }
    }
}

/// `a` in `f64`, if it is a batch of matrices. Its cast is on the graph, so rules see `f64` alone.
#[track_caller]
fn matrices(a: &Tensor) -> Result<Tensor> {
    let dtype = a.dtype();
    let shape = a.shape();
    ensure!(matches!(dtype, DType::F32 | DType::F64), DType, "needs f32 or f64, but got {dtype}");
    ensure!(a.rank() >= 2, Shape, "needs at least 2 dims, but the shape is {shape}");
    widened(a)
}

#[track_caller]
fn widened(x: &Tensor) -> Result<Tensor> {
    if x.dtype() == DType::F64 { Ok(x.clone()) } else { row_major(x, DType::F64) }
}

/// `x` as the user gets a result. Unlike `to_dtype` and `contiguous`, this reports a lack of memory.
#[track_caller]
fn row_major(x: &Tensor, dtype: DType) -> Result<Tensor> {
    if x.dtype() == dtype && x.is_contiguous() {
        return Ok(x.clone());
    }
    Ok(record("to_dtype", x, copy::contiguous(x.array(), dtype)?, [], |grad, []| grad))
}

#[track_caller]
fn square_matrices(a: &Tensor) -> Result<Tensor> {
    let a = matrices(a)?;
    check_square(&a)?;
    Ok(a)
}

fn check_square(a: &Tensor) -> Result<()> {
    let is_square = matches!(a.dims(), [.., rows, columns] if rows == columns);
    ensure!(is_square, Shape, "needs square matrices, but the shape is {}", a.shape());
    Ok(())
}

/// One identity matrix, broadcast to the shape of `a` and in its dtype.
fn identities(a: &Tensor) -> Result<Array> {
    let (_, [n, _]) = split_dims(a);
    let zeros = copy::full(&[n, n], 0.into(), a.dtype())?;
    let diagonal = zeros.layout().diagonal(0, 0, 1);
    let identity = copy::assign(zeros, &diagonal, Input::Scalar(1.into()))?;
    Ok(identity.with_layout(identity.layout().broadcast_to(a.dims())?))
}

fn is_recorded(a: &Tensor) -> bool {
    a.requires_grad() && is_grad_enabled()
}

/// The batch dims and the matrix dims.
fn split_dims(a: &Tensor) -> (&[usize], [usize; 2]) {
    let (batch, matrix) = a.dims().split_last_chunk().expect("at least two dims");
    (batch, *matrix)
}

fn transposed(a: &Tensor) -> Tensor {
    a.transpose(-2, -1)
}

/// One number for each matrix, shaped to broadcast over it.
fn per_matrix(numbers: &Tensor) -> Tensor {
    numbers.unsqueeze(-1).unsqueeze(-1)
}

/// The results that lie side by side in `values`, as views.
#[track_caller]
fn unpack<const N: usize>(values: &Tensor, shapes: &[Sizes; N]) -> [Tensor; N] {
    let sizes = shapes.each_ref().map(|dims| dims.iter().product());
    let parts = values.split_with_sizes(&sizes, -1);
    let batch = &values.dims()[..values.rank() - 1];
    std::array::from_fn(|part| parts[part].reshape([batch, &shapes[part]].concat()))
}

fn untracked<const N: usize>(Packed { values, shapes }: Packed<N>) -> [Tensor; N] {
    unpack(&Tensor::from_array(values), &shapes)
}

/// Records all results of `a` as one node. `rule` gets their gradients, then them, then `a`.
#[track_caller]
fn record_packed<const N: usize>(
    name: &'static str,
    a: &Tensor,
    Packed { values, shapes }: Packed<N>,
    rule: fn([Tensor; N], [Tensor; N], Tensor) -> Tensor,
) -> [Tensor; N] {
    let for_rule = shapes.clone();
    let values =
        record(name, a, values, [Save::Output, Save::Input(0)], move |grad, [values, a]| {
            rule(unpack(&grad, &for_rule), unpack(&values, &for_rule), a)
        });
    unpack(&values, &shapes)
}

/// Each of `results` row-major, and in the dtype of the input.
#[track_caller]
fn like<const N: usize>(input: &Tensor, mut results: [Tensor; N]) -> Result<[Tensor; N]> {
    for result in &mut results {
        *result = row_major(result, input.dtype())?;
    }
    Ok(results)
}
