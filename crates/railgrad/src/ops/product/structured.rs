//! The Kronecker, cross and inner products.

use super::derived::check_dtypes;
use crate::args::dim_of;
use crate::backend::dtype::computing;
use crate::backend::{DType, Result, Sizes, ensure, shape};
use crate::failure::Outcome;
use crate::ops::shape::view::reshape;
use crate::ops::widen::widened;
use crate::{Dim, Tensor};
use std::iter::repeat_n;

#[track_caller]
fn kron(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    let rank = a.rank().max(b.rank());
    let padded = |x: &Tensor| repeat_n(1, rank - x.rank()).chain(x.dims().to_vec());
    let outer: Sizes = padded(a).flat_map(|size| [size, 1]).collect();
    let inner: Sizes = padded(b).flat_map(|size| [1, size]).collect();
    let blocks = reshape("kron", a, &outer)?.try_mul(reshape("kron", b, &inner)?)?;
    let dims: Sizes = blocks.dims().chunks(2).map(|pair| pair[0] * pair[1]).collect();
    reshape("kron", &blocks, &dims)
}

#[track_caller]
fn cross(a: &Tensor, b: &Tensor, dim: i64) -> Result<Tensor> {
    check_dtypes(a, b)?;
    computing(a.dtype())?;
    ensure!(a.dtype() != DType::Bool, DType, "bools have no cross product");
    let dim = dim_of(dim, a.dims())?;
    ensure!(
        a.rank() == b.rank() && a.dims()[dim] == 3 && b.dims()[dim] == 3,
        Shape,
        "needs two shapes of one rank with 3 in dim {dim}, but got {} and {}",
        a.shape(),
        b.shape()
    );
    shape::broadcast(a.dims(), b.dims())?;
    let u = widened(a).unbind(dim);
    let v = widened(b).unbind(dim);
    let x = u[1].try_mul(&v[2])? - &u[2] * &v[1];
    let y = &u[2] * &v[0] - &u[0] * &v[2];
    let z = &u[0] * &v[1] - &u[1] * &v[0];
    Ok(Tensor::try_stack(&[x, y, z], dim)?.to_dtype(a.dtype()))
}

#[track_caller]
fn inner(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    let ([a_rows @ .., a_len], [b_rows @ .., b_len]) = (a.dims(), b.dims()) else {
        return a.try_mul(b);
    };
    ensure!(
        a_len == b_len,
        Shape,
        "the last dims of shapes {} and {} differ",
        a.shape(),
        b.shape()
    );
    check_dtypes(a, b)?;
    let columns = reshape("inner", b, &[b_rows.iter().product(), *b_len])?.t();
    reshape("inner", &a.try_matmul(&columns)?, &[a_rows, b_rows].concat())
}

#[cfg_attr(feature = "tracing", crate::trace::ops)]
impl Tensor {
    /// The Kronecker product: a block for each element of this tensor, which is that element times
    /// `other`. The tensor of fewer dims gains leading ones.
    ///
    /// ```
    /// # use railgrad::Tensor;
    /// assert_eq!(Tensor::from([1.0, 10.0]).kron(&Tensor::from([1.0, 2.0])).data(), [1.0, 2.0, 10.0, 20.0]);
    /// ```
    #[track_caller]
    pub fn kron(&self, other: &Tensor) -> Tensor {
        kron(self, other).or_panic_in("kron")
    }

    /// The cross products of the vectors in the last dim, which has 3 elements, as in
    /// `torch.linalg.cross`. The two tensors have one rank, and their other dims broadcast.
    ///
    /// ```
    /// # use railgrad::Tensor;
    /// let x = Tensor::from([1.0, 0.0, 0.0]);
    /// assert_eq!(x.cross(&Tensor::from([0.0, 1.0, 0.0])).data(), [0.0, 0.0, 1.0]);
    /// ```
    #[track_caller]
    pub fn cross(&self, other: &Tensor) -> Tensor {
        self.cross_dim(other, -1)
    }

    /// The [`cross`](Self::cross) products of the vectors along `dim`.
    #[track_caller]
    pub fn cross_dim(&self, other: &Tensor, dim: impl Dim) -> Tensor {
        cross(self, other, dim.signed()).or_panic_in("cross")
    }

    /// The sum of products over the last dims of both tensors. The result has this tensor's other
    /// dims, and then those of `other`. A 0-d tensor multiplies.
    #[track_caller]
    pub fn inner(&self, other: &Tensor) -> Tensor {
        inner(self, other).or_panic_in("inner")
    }
}
