//! Joining tensors into one.

use crate::args::{dim_of, new_dim_of};
use crate::autograd::{Inputs, edges, record_join};
use crate::backend::dtype::promote;
use crate::backend::{Array, DType, Result, copy, ensure};
use crate::failure::Outcome;
use crate::{Dim, Tensor};
use std::borrow::Borrow;

/// The common dtype and the edges of the tensors to be joined.
fn survey(tensors: &[&Tensor]) -> Result<(DType, Option<Inputs>)> {
    ensure!(!tensors.is_empty(), Value, "needs at least one tensor");
    let dtype = tensors
        .iter()
        .try_fold(tensors[0].dtype(), |dtype, tensor| promote(dtype, tensor.dtype()))?;
    Ok((dtype, edges(tensors.iter().map(|&tensor| Some(tensor)))))
}

#[track_caller]
fn cat(tensors: &[&Tensor], dim: i64) -> Result<Tensor> {
    let (dtype, inputs) = survey(tensors)?;
    // As in PyTorch, a tensor of shape [0] fits beside any other, so a list can start from one.
    let takes_part = |tensor: &Tensor| !matches!(tensor.dims(), [0]);
    let mut parts: Vec<&Array> =
        tensors.iter().filter(|tensor| takes_part(tensor)).map(|tensor| tensor.array()).collect();
    let dim = if parts.is_empty() {
        parts.push(tensors[0].array());
        0
    } else {
        dim_of(dim, parts[0].dims())?
    };
    let output = copy::cat(&parts, dim, dtype)?;

    let mut end = 0;
    let span = |tensor: &&Tensor| {
        let len = takes_part(tensor).then(|| tensor.dims()[dim])?;
        end += len;
        Some((end - len, len))
    };
    let spans: Vec<_> =
        if inputs.is_some() { tensors.iter().map(span).collect() } else { Vec::new() };
    Ok(record_join("cat", inputs, output, move |grad, input| match spans[input] {
        Some((start, len)) => grad.narrow(dim, start, len),
        None => Tensor::zeros([0]),
    }))
}

#[track_caller]
fn stack(tensors: &[&Tensor], dim: i64) -> Result<Tensor> {
    let (dtype, inputs) = survey(tensors)?;
    let first = tensors[0].shape();
    let dim = new_dim_of(dim, tensors[0].dims())?;
    for shape in tensors.iter().map(|tensor| tensor.shape()) {
        ensure!(shape == first, Shape, "needs tensors of one shape, but got {first} and {shape}");
    }
    let parts: Vec<Array> = tensors
        .iter()
        .map(|tensor| tensor.array().with_layout(tensor.layout().unsqueeze(dim)))
        .collect();
    let output = copy::cat(&parts.iter().collect::<Vec<_>>(), dim, dtype)?;
    Ok(record_join("stack", inputs, output, move |grad, input| grad.select(dim, input)))
}

pub(crate) fn borrowed(tensors: &[impl Borrow<Tensor>]) -> Vec<&Tensor> {
    tensors.iter().map(Borrow::borrow).collect()
}

#[cfg_attr(feature = "tracing", crate::trace::ops)]
impl Tensor {
    /// Joins tensors, or references to them, along `dim`, which is the only one that may differ.
    /// Mixed dtypes are promoted.
    ///
    /// ```
    /// # use railgrad::Tensor;
    /// let (a, b) = (Tensor::ones([2, 1]), Tensor::zeros([2, 2]));
    /// assert_eq!(Tensor::cat(&[&a, &b], 1).data(), [1.0, 0.0, 0.0, 1.0, 0.0, 0.0]);
    /// ```
    #[doc(alias("concat", "concatenate"))]
    #[track_caller]
    pub fn cat(tensors: &[impl Borrow<Tensor>], dim: impl Dim) -> Tensor {
        Self::try_cat(tensors, dim).or_panic()
    }

    /// As [`cat`](Self::cat), but tensors that do not fit together are an `Err`.
    #[track_caller]
    pub fn try_cat(tensors: &[impl Borrow<Tensor>], dim: impl Dim) -> Result<Tensor> {
        cat(&borrowed(tensors), dim.signed()).in_op("cat")
    }

    /// Joins tensors of one shape along a new dim at `dim`.
    #[track_caller]
    pub fn stack(tensors: &[impl Borrow<Tensor>], dim: impl Dim) -> Tensor {
        Self::try_stack(tensors, dim).or_panic()
    }

    /// As [`stack`](Self::stack), but tensors that do not fit together are an `Err`.
    #[track_caller]
    pub fn try_stack(tensors: &[impl Borrow<Tensor>], dim: impl Dim) -> Result<Tensor> {
        stack(&borrowed(tensors), dim.signed()).in_op("stack")
    }
}
