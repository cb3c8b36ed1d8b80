//! Tiling, cutting and turning tensors, and placing them on diagonals.

use super::join::borrowed;
use super::pad::surround;
use super::rearrange::repeat;
use super::split::pieces;
use super::view::reshape;
use crate::args::{dim_of, dims_of};
use crate::autograd::{edges, record_join};
use crate::backend::dtype::promote;
use crate::backend::{Result, Sizes, copy, ensure, error, shape};
use crate::failure::{Outcome, require};
use crate::{Dim, Dims, Tensor};
use std::borrow::Borrow;
use std::iter::repeat_n;

#[track_caller]
fn tensor_split_at(x: &Tensor, indices: &[i64], dim: i64) -> Result<Vec<Tensor>> {
    let dim = dim_of(dim, x.dims())?;
    let size = x.dims()[dim] as i64;
    let cuts = indices.iter().map(|&index| if index < 0 { index + size } else { index });
    let mut start = 0;
    let mut views = Vec::new();
    for end in cuts.chain([size]).map(|cut| cut.clamp(0, size) as usize) {
        views.push(x.narrow(dim, start, end.saturating_sub(start)));
        start = end;
    }
    Ok(views)
}

#[track_caller]
fn diag_embed(x: &Tensor, offset: i64, rows: i64, cols: i64) -> Result<Tensor> {
    let Some((&len, batch)) = x.dims().split_last() else {
        return Err(error!(Shape, "needs at least one dim"));
    };
    let size = usize::try_from(offset.unsigned_abs()).unwrap_or(usize::MAX).saturating_add(len);
    let matrices = [batch, &[size, size]].concat();
    let rows = dim_of(rows, &matrices)?;
    let cols = dim_of(cols, &matrices)?;
    ensure!(rows != cols, Index, "needs two dims, but got dim {rows} twice");
    let dims = shape::inserted(&shape::inserted(batch, rows.min(cols), size), rows.max(cols), size);
    surround("diag_embed", x, &dims, 0.into(), move |whole| whole.diagonal(offset, rows, cols))
}

/// Where a block lies in a larger matrix.
#[derive(Clone, Copy)]
struct Block {
    top: usize,
    left: usize,
    rows: usize,
    cols: usize,
}

#[track_caller]
fn block_diag(tensors: &[&Tensor]) -> Result<Tensor> {
    let name = "block_diag";
    ensure!(!tensors.is_empty(), Value, "needs at least one tensor");
    let mut dtype = tensors[0].dtype();
    let mut matrices = Vec::new();
    let mut blocks = Vec::new();
    let mut top = 0;
    let mut left = 0;
    for tensor in tensors {
        let [rows, cols] = match *tensor.dims() {
            [] | [_] => [1, tensor.numel()],
            [rows, cols] => [rows, cols],
            _ => return Err(error!(Shape, "needs matrices, but got shape {}", tensor.shape())),
        };
        dtype = promote(dtype, tensor.dtype())?;
        matrices.push(reshape(name, tensor, &[rows, cols])?);
        blocks.push(Block { top, left, rows, cols });
        top = rows.saturating_add(top);
        left = cols.saturating_add(left);
    }
    let mut output = copy::full(&[top, left], 0.into(), dtype)?;
    for (matrix, &Block { top, left, rows, cols }) in matrices.iter().zip(&blocks) {
        let region = output.layout().narrow(0, top, rows).narrow(1, left, cols);
        output = copy::assign(output, &region, matrix.array().into())?;
    }
    Ok(record_join(name, edges(matrices.iter().map(Some)), output, move |grad, input| {
        let Block { top, left, rows, cols } = blocks[input];
        grad.narrow(0, top, rows).narrow(1, left, cols)
    }))
}

#[track_caller]
fn rot90(x: &Tensor, k: i64, list: &[i64]) -> Result<Tensor> {
    let dims: Sizes = dims_of(list, x.dims())?;
    let &[from, towards] = &dims[..] else {
        return Err(error!(Shape, "needs two dims of shape {}, but got {list:?}", x.shape()));
    };
    Ok(match k.rem_euclid(4) {
        0 => x.clone(),
        1 => x.flip(towards).transpose(from, towards),
        2 => x.flip([from, towards]),
        _ => x.flip(from).transpose(from, towards),
    })
}

#[cfg_attr(feature = "tracing", crate::trace::ops)]
impl Tensor {
    /// As [`repeat`](Self::repeat), but leading dims without a count are not repeated.
    #[track_caller]
    pub fn tile(&self, repeats: impl Dims) -> Tensor {
        let counts = repeats.list();
        let ones = repeat_n(1, self.rank().saturating_sub(counts.len()));
        repeat(self, &Vec::from_iter(ones.chain(counts))).or_panic_in("tile")
    }

    /// Exactly `sections` views along `dim`, whose sizes differ by at most 1. The longer come first.
    ///
    /// ```
    /// # use railgrad::Tensor;
    /// let parts = Tensor::zeros([7]).tensor_split(3, 0);
    /// assert!(parts.iter().map(Tensor::numel).eq([3, 2, 2]));
    /// ```
    #[doc(alias("array_split"))]
    #[track_caller]
    pub fn tensor_split(&self, sections: usize, dim: impl Dim) -> Vec<Tensor> {
        let dim = dim_of(dim, self.dims()).or_panic_in("tensor_split");
        require!(
            sections > 0,
            "tensor_split: shape {} cannot be cut into 0 sections",
            self.shape()
        );
        let total = self.dims()[dim];
        let sizes = (0..sections).map(|nth| total / sections + usize::from(nth < total % sections));
        pieces("tensor_split", self, dim, sizes)
    }

    /// The views along `dim` before, between and after the `indices`. Those are the bounds of Python's
    /// slices: a negative one counts from the end, and one past the end is the end.
    #[track_caller]
    pub fn tensor_split_at(&self, indices: impl Dims, dim: impl Dim) -> Vec<Tensor> {
        tensor_split_at(self, &indices.list(), dim.signed()).or_panic_in("tensor_split")
    }

    /// The inverse of [`diagonal`](Self::diagonal): each vector in the last dim becomes that diagonal
    /// of a square matrix of zeros, which spans `dim1` and `dim2` of the result. PyTorch's defaults
    /// are `diag_embed(0, -2, -1)`.
    #[doc(alias("diagflat"))]
    #[track_caller]
    pub fn diag_embed(&self, offset: impl Dim, dim1: impl Dim, dim2: impl Dim) -> Tensor {
        diag_embed(self, offset.signed(), dim1.signed(), dim2.signed()).or_panic_in("diag_embed")
    }

    /// A matrix with the given ones along its diagonal, corner to corner, and zeros elsewhere. A 0-d
    /// or 1-d tensor is one row. Mixed dtypes are promoted.
    ///
    /// ```
    /// # use railgrad::Tensor;
    /// let joined = Tensor::block_diag(&[Tensor::from([1.0, 2.0]), Tensor::from(3.0)]);
    /// assert_eq!(joined.data(), [1.0, 2.0, 0.0, 0.0, 0.0, 3.0]);
    /// ```
    #[track_caller]
    pub fn block_diag(tensors: &[impl Borrow<Tensor>]) -> Tensor {
        block_diag(&borrowed(tensors)).or_panic_in("block_diag")
    }

    /// Turned by `k` quarter turns in the plane of two `dims`, from the first towards the second.
    ///
    /// ```
    /// # use railgrad::Tensor;
    /// assert_eq!(Tensor::from([[1.0, 2.0], [3.0, 4.0]]).rot90(1, [0, 1]).data(), [2.0, 4.0, 1.0, 3.0]);
    /// ```
    #[track_caller]
    pub fn rot90(&self, k: impl Dim, dims: impl Dims) -> Tensor {
        rot90(self, k.signed(), &dims.list()).or_panic_in("rot90")
    }
}
