//! The products beside `matmul` and `einsum`, which they are made of.

use super::einsum::{MAX_LABELS, Term, contract};
use crate::args::dims_of;
use crate::backend::dtype::check_arithmetic;
use crate::backend::{Result, Scalar, Sizes, ensure, shape};
use crate::failure::{Outcome, require};
use crate::ops::index::gather::scaled;
use crate::ops::widen::widened;
use crate::{Complex, Dims, Tensor};

/// The factors of [`Tensor::addmm_with`] and [`Tensor::baddbmm_with`]. Integer tensors need
/// whole ones.
#[derive(Clone, Copy, Debug)]
#[must_use]
#[non_exhaustive]
pub struct AddmmOptions {
    beta: Scalar,
    alpha: Scalar,
}

impl Default for AddmmOptions {
    fn default() -> Self {
        Self { beta: 1.into(), alpha: 1.into() }
    }
}

impl AddmmOptions {
    /// Both factors are 1.
    pub fn new() -> Self {
        Self::default()
    }

    /// The factor of the tensor that is added. If it is 0, not even a NaN there reaches the result.
    pub fn beta(self, beta: impl Into<Scalar>) -> Self {
        Self { beta: beta.into(), ..self }
    }

    /// The factor of the product.
    pub fn alpha(self, alpha: impl Into<Scalar>) -> Self {
        Self { alpha: alpha.into(), ..self }
    }
}

pub(super) fn check_dtypes(a: &Tensor, b: &Tensor) -> Result<()> {
    let first = a.dtype();
    let second = b.dtype();
    ensure!(first == second, DType, "needs one dtype, but got {first} and {second}");
    Ok(())
}

/// Checks that `a` and `b` can be multiplied, if their shapes `fit` the `wanted` pattern.
fn check_factors(a: &Tensor, b: &Tensor, fit: bool, wanted: &str) -> Result<()> {
    ensure!(fit, Shape, "needs shapes {wanted}, but got {} and {}", a.shape(), b.shape());
    check_dtypes(a, b)
}

#[track_caller]
fn addmm(x: &Tensor, a: &Tensor, b: &Tensor, options: AddmmOptions) -> Result<Tensor> {
    let fit = matches!((a.dims(), b.dims()), ([_, inner], [rows, _]) if inner == rows);
    check_factors(a, b, fit, "[n, k] and [k, m]")?;
    add_product(x, a, b, options)
}

fn check_batches(a: &Tensor, b: &Tensor) -> Result<()> {
    let fit = matches!((a.dims(), b.dims()), ([b, _, k], [c, rows, _]) if (b, k) == (c, rows));
    check_factors(a, b, fit, "[b, n, k] and [b, k, m]")
}

/// `beta * x + alpha * (a @ b)`, for factors that fit each other and have one rank.
#[track_caller]
fn add_product(x: &Tensor, a: &Tensor, b: &Tensor, options: AddmmOptions) -> Result<Tensor> {
    check_dtypes(x, a)?;
    let last = a.rank() - 1;
    let dims = shape::replaced(a.dims(), last, b.dims()[last]);
    let dtype = x.dtype();
    let fits = shape::broadcasts_to(x.dims(), &dims);
    ensure!(fits, Shape, "cannot add shape {} to a product of shape {dims:?}", x.shape());

    let AddmmOptions { beta, alpha } = options;
    check_arithmetic(dtype)?;
    let is_layer = a.rank() == 2 && x.rank() < 2 && dtype.is_float();
    if is_layer && [beta, alpha].map(Scalar::to::<Complex<f64>>) == [Complex::ONE; 2] {
        return Ok(a.linear(&b.t(), Some(x)));
    }
    // Halves are rounded once, at the end.
    let [x, a, b] = [widened(x), widened(a), widened(b)];
    let added =
        if beta.to::<bool>() { scaled(x, beta)? } else { x.masked_fill(&Tensor::from(true), 0) };
    Ok((scaled(a.try_matmul(&b)?, alpha)? + added).to_dtype(dtype))
}

#[track_caller]
fn tensordot(a: &Tensor, b: &Tensor, first: &[i64], second: &[i64]) -> Result<Tensor> {
    check_dtypes(a, b)?;
    let left = dims_of(first, a.dims())?;
    let right = dims_of(second, b.dims())?;
    let meet =
        |(&i, &j): (&usize, &usize)| shape::broadcast(&a.dims()[i..=i], &b.dims()[j..=j]).is_ok();
    let paired = [second.len(), left.len(), right.len()] == [first.len(); 3];
    ensure!(
        paired && left.iter().zip(&right).all(meet),
        Shape,
        "dims {first:?} of shape {} do not match dims {second:?} of shape {}",
        a.shape(),
        b.shape()
    );
    ensure!(a.rank() + b.rank() <= MAX_LABELS, Shape, "takes at most {MAX_LABELS} dims in all");

    // A dim of `a` is its own label, which its partner in `b` shares.
    let partner = |dim| right.iter().position(|&other| other == dim).map(|nth| left[nth]);
    let labels: Sizes = (0..b.rank()).map(|dim| partner(dim).unwrap_or(a.rank() + dim)).collect();
    let all = (0..a.rank()).chain(labels.iter().copied());
    let output: Sizes = all.filter(|label| !left.contains(label)).collect();
    let terms = vec![Term::new(a.clone(), (0..a.rank()).collect()), Term::new(b.clone(), labels)];
    contract(terms, &output)
}

#[cfg_attr(feature = "tracing", crate::trace::ops)]
impl Tensor {
    /// The product of each pair of matrices in two batches of one size: `[b, n, k]` by `[b, k, m]`.
    /// [`matmul`](Self::matmul) also broadcasts.
    #[track_caller]
    pub fn bmm(&self, other: &Tensor) -> Tensor {
        check_batches(self, other).or_panic_in("bmm");
        self.try_matmul(other).or_panic_in("bmm")
    }

    /// `self + mat1 @ mat2` for two matrices, to whose product this tensor broadcasts.
    #[track_caller]
    pub fn addmm(&self, mat1: &Tensor, mat2: &Tensor) -> Tensor {
        self.addmm_with(mat1, mat2, AddmmOptions::new())
    }

    /// `beta * self + alpha * (mat1 @ mat2)`.
    #[track_caller]
    pub fn addmm_with(&self, mat1: &Tensor, mat2: &Tensor, options: AddmmOptions) -> Tensor {
        addmm(self, mat1, mat2, options).or_panic_in("addmm")
    }

    /// `self + batch1 @ batch2` for the factors of a [`bmm`](Self::bmm), to whose product this tensor
    /// broadcasts.
    #[track_caller]
    pub fn baddbmm(&self, batch1: &Tensor, batch2: &Tensor) -> Tensor {
        self.baddbmm_with(batch1, batch2, AddmmOptions::new())
    }

    /// `beta * self + alpha * (batch1 @ batch2)`.
    #[track_caller]
    pub fn baddbmm_with(&self, batch1: &Tensor, batch2: &Tensor, options: AddmmOptions) -> Tensor {
        check_batches(batch1, batch2).or_panic_in("baddbmm");
        add_product(self, batch1, batch2, options).or_panic_in("baddbmm")
    }

    /// The inner product of two vectors of one length and dtype. Neither is conjugated.
    #[track_caller]
    pub fn dot(&self, other: &Tensor) -> Tensor {
        let fit = self.rank() == 1 && self.dims() == other.dims();
        check_factors(self, other, fit, "[n] and [n]").or_panic_in("dot");
        self.try_matmul(other).or_panic_in("dot")
    }

    /// The matrix of each element of this vector times each of another.
    #[track_caller]
    pub fn outer(&self, other: &Tensor) -> Tensor {
        let rows = self.shape();
        let cols = other.shape();
        require!(
            self.rank() == 1 && other.rank() == 1,
            "outer: needs two vectors, but got shapes {rows} and {cols}"
        );
        self.unsqueeze(1).try_mul(other).or_panic_in("outer")
    }

    /// The sum of products over `dims` of this tensor, paired with `other_dims` of `other`. The
    /// result has this tensor's remaining dims, and then those of `other`.
    ///
    /// ```
    /// # use railgrad::Tensor;
    /// let (a, b) = (Tensor::ones([2, 3, 4]), Tensor::ones([4, 3, 5]));
    /// assert_eq!(a.tensordot(&b, [1, 2], [1, 0]).dims(), [2, 5]);
    /// ```
    #[track_caller]
    pub fn tensordot(&self, other: &Tensor, dims: impl Dims, other_dims: impl Dims) -> Tensor {
        tensordot(self, other, &dims.list(), &other_dims.list()).or_panic_in("tensordot")
    }

    /// The sum of the diagonal of a matrix; integers give `i64`.
    #[track_caller]
    pub fn trace(&self) -> Tensor {
        require!(self.rank() == 2, "trace: needs a matrix, but the shape is {}", self.shape());
        check_arithmetic(self.dtype()).or_panic_in("trace");
        self.diagonal(0, 0, 1).sum()
    }
}
