//! Further ways to name the elements to read or write. Each is a gather or a scatter.

use super::gather::{check_source, put, spread, steps_for_slices, take, take_slices, with_a_dim};
use super::mask::check_mask;
use crate::args::{Arg, arg, dim_of, lenient_dim_of};
use crate::autograd::expand;
use crate::backend::index::{self, Combine};
use crate::backend::{Result, ensure, error, shape};
use crate::failure::Outcome;
use crate::ops::shape::view::reshape;
use crate::{Dim, Operand, Tensor};

#[track_caller]
fn index_copy(x: &Tensor, dim: i64, index: &Tensor, source: &Tensor) -> Result<Tensor> {
    let name = "index_copy";
    let dim = lenient_dim_of(dim, x.dims())?;
    let is_single = x.rank() <= 1 && source.rank() <= 1;
    let [target, source] = [x, source].map(|x| if is_single { x.flatten() } else { x.clone() });
    let steps = steps_for_slices(&target, dim, index, &source)?;
    reshape(name, &put(name, target, dim, &steps, arg(source), Combine::Replace)?, x.dims())
}

#[track_caller]
fn index_fill(x: &Tensor, dim: i64, index: &Tensor, value: Arg) -> Result<Tensor> {
    let name = "index_fill";
    let dim = lenient_dim_of(dim, x.dims())?;
    let dims = value.dims();
    ensure!(dims.is_empty(), Shape, "the value must be 0-d, but its shape is {dims:?}");
    ensure!(index.rank() <= 1, Shape, "needs a 1-d index, but its shape is {}", index.shape());
    value.admit(x.dtype())?;
    let target = with_a_dim(x);
    let mut steps = Tensor::from_array(index::wrapped(index.array(), dim, target.dims())?);
    let value = value.into_tensor(x.dtype())?.to_dtype(x.dtype());
    if value.requires_grad() {
        // A step that is listed twice must give its gradient once.
        steps = steps.unique();
    }
    let steps = spread(steps.array(), dim, target.dims())?;
    reshape(name, &put(name, target, dim, &steps, arg(value), Combine::Replace)?, x.dims())
}

#[track_caller]
fn masked_scatter(x: &Tensor, mask: &Tensor, source: &Tensor) -> Result<Tensor> {
    let name = "masked_scatter";
    check_mask(mask)?;
    check_source(x, &arg(source), Combine::Replace)?;
    let dims = shape::broadcast(x.dims(), mask.dims())?;
    let line = reshape(name, &expand(x, &dims)?, &[shape::count(&dims)?])?;
    let places = index::flat_nonzero(expand(mask, &dims)?.array())?;
    let count = places.numel();
    ensure!(
        count <= source.numel(),
        Shape,
        "the mask holds in {count} places, but the source has shape {}",
        source.shape()
    );
    let used = reshape(name, source, &[source.numel()])?.narrow(0, 0, count);
    reshape(name, &put(name, line, 0, &places, arg(used), Combine::Replace)?, &dims)
}

#[track_caller]
fn take_flat(x: &Tensor, index: &Tensor) -> Result<Tensor> {
    let line = reshape("take", x, &[x.numel()])?;
    let steps = index::wrapped(reshape("take", index, &[index.numel()])?.array(), 0, line.dims())?;
    reshape("take", &take_slices("take", &line, 0, &steps)?, index.dims())
}

#[track_caller]
fn take_along_dim(x: &Tensor, indices: &Tensor, dim: i64) -> Result<Tensor> {
    let dim = dim_of(dim, x.dims())?;
    let others = |dims: &[usize]| shape::replaced(dims, dim, 1);
    let common = (indices.rank() == x.rank())
        .then(|| shape::broadcast(&others(x.dims()), &others(indices.dims())).ok());
    let Some(common) = common.flatten() else {
        return Err(error!(
            Shape,
            "indices of shape {} need the dims of shape {}, and must broadcast in all but dim {dim}",
            indices.shape(),
            x.shape()
        ));
    };
    let steps = Tensor::from_array(index::wrapped(indices.array(), dim, x.dims())?);
    let steps = expand(&steps, &shape::replaced(&common, dim, indices.dims()[dim]))?;
    let x = expand(x, &shape::replaced(&common, dim, x.dims()[dim]))?;
    take("take_along_dim", &x, dim, steps.array())
}

#[cfg_attr(feature = "tracing", crate::trace::ops)]
impl Tensor {
    /// A copy with each slice of `source` along `dim` written at the step that the 1-d `index` gives
    /// for it. Of writes that meet, the last stays.
    #[track_caller]
    pub fn index_copy(&self, dim: impl Dim, index: &Tensor, source: &Tensor) -> Tensor {
        self.try_index_copy(dim, index, source).or_panic()
    }

    /// As [`index_copy`](Self::index_copy), but arguments that do not fit are an `Err`.
    #[track_caller]
    pub fn try_index_copy(&self, dim: impl Dim, index: &Tensor, source: &Tensor) -> Result<Tensor> {
        index_copy(self, dim.signed(), index, source).in_op("index_copy")
    }

    /// A copy with `value`, a number or a 0-d tensor, in the slices at the steps of `dim` that the
    /// 1-d `index` lists. A negative step counts from the end.
    ///
    /// ```
    /// # use railgrad::Tensor;
    /// assert_eq!(Tensor::ones([3]).index_fill(0, &Tensor::from([0, -1]), 7).data(), [7.0, 1.0, 7.0]);
    /// ```
    #[track_caller]
    pub fn index_fill(&self, dim: impl Dim, index: &Tensor, value: impl Operand) -> Tensor {
        self.try_index_fill(dim, index, value).or_panic()
    }

    /// As [`index_fill`](Self::index_fill), but arguments that do not fit are an `Err`.
    #[track_caller]
    pub fn try_index_fill(
        &self,
        dim: impl Dim,
        index: &Tensor,
        value: impl Operand,
    ) -> Result<Tensor> {
        index_fill(self, dim.signed(), index, arg(value)).in_op("index_fill")
    }

    /// A copy with the first elements of `source` in the places where the bool `mask` holds, both in
    /// row-major order. This tensor and the mask broadcast.
    #[track_caller]
    pub fn masked_scatter(&self, mask: &Tensor, source: &Tensor) -> Tensor {
        self.try_masked_scatter(mask, source).or_panic()
    }

    /// As [`masked_scatter`](Self::masked_scatter), but arguments that do not fit are an `Err`.
    #[track_caller]
    pub fn try_masked_scatter(&self, mask: &Tensor, source: &Tensor) -> Result<Tensor> {
        masked_scatter(self, mask, source).in_op("masked_scatter")
    }

    /// The elements at the row-major positions in `index`, in its shape. A negative position counts
    /// from the end.
    ///
    /// ```
    /// # use railgrad::Tensor;
    /// let x = Tensor::from([[1.0, 2.0], [3.0, 4.0]]);
    /// assert_eq!(x.take(&Tensor::from([2, -1])).data(), [3.0, 4.0]);
    /// ```
    #[track_caller]
    pub fn take(&self, index: &Tensor) -> Tensor {
        self.try_take(index).or_panic()
    }

    /// As [`take`](Self::take), but a position that is not there is an `Err`.
    #[track_caller]
    pub fn try_take(&self, index: &Tensor) -> Result<Tensor> {
        take_flat(self, index).in_op("take")
    }

    /// As [`gather`](Self::gather), but the other dims of the two tensors broadcast, and a negative
    /// index counts from the end. It suits the positions that `argsort` or `argmax_dim` gives.
    #[doc(alias("take_along_axis"))]
    #[track_caller]
    pub fn take_along_dim(&self, indices: &Tensor, dim: impl Dim) -> Tensor {
        self.try_take_along_dim(indices, dim).or_panic()
    }

    /// As [`take_along_dim`](Self::take_along_dim), but arguments that do not fit are an `Err`.
    #[track_caller]
    pub fn try_take_along_dim(&self, indices: &Tensor, dim: impl Dim) -> Result<Tensor> {
        take_along_dim(self, indices, dim.signed()).in_op("take_along_dim")
    }
}
