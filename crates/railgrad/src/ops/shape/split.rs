//! Views of parts of a tensor along one dim.

use crate::args::{dim_of, steps_of, wrap};
use crate::autograd::{Call, Gradient, is_grad_enabled, part, record_split};
use crate::backend::{Layout, Result, copy, index};
use crate::failure::{Outcome, require};
use crate::{Dim, Tensor};

#[track_caller]
fn narrow(x: &Tensor, dim: i64, start: i64, len: usize) -> Result<Tensor> {
    let (dim, first) = steps_of(dim, start, len, x.dims())?;
    Ok(part("narrow", x, |layout| layout.narrow(dim, first, len)))
}

/// `index` as a step along `dim` of the shape `dims`.
#[inline]
pub(crate) fn step_of(index: i64, dim: usize, dims: &[usize]) -> Result<usize> {
    wrap(index, dims[dim]).ok_or_else(|| index::out_of_range(index, dim, dims))
}

#[track_caller]
fn select(x: &Tensor, dim: i64, index: i64) -> Result<Tensor> {
    let dim = dim_of(dim, x.dims())?;
    let step = step_of(index, dim, x.dims())?;
    Ok(part("select", x, |layout| layout.select(dim, step)))
}

/// Room for `count` views. An empty or broadcast tensor can have more than memory holds.
#[track_caller]
fn room_for(op: &str, count: usize) -> Vec<Tensor> {
    let mut pieces = Vec::new();
    require!(pieces.try_reserve_exact(count).is_ok(), "{op}: cannot allocate {count} pieces");
    pieces
}

/// Consecutive pieces of `dim`, whose `sizes` add up to its own.
#[track_caller]
pub(super) fn pieces(
    op: &'static str,
    x: &Tensor,
    dim: usize,
    sizes: impl ExactSizeIterator<Item = usize>,
) -> Vec<Tensor> {
    let mut pieces = room_for(op, sizes.len());
    let mut start = 0;
    for len in sizes {
        pieces.push(Tensor::from_array(x.array().with_layout(x.layout().narrow(dim, start, len))));
        start += len;
    }
    record_split(op, x, &mut pieces, move |call| send_joined(call, dim));
    pieces.into_iter().map(|piece| piece.viewing(x)).collect()
}

/// The backward rule of [`pieces`].
fn send_joined(call: Call, dim: usize) -> Result<()> {
    let whole = call.node.inputs[0].as_ref().expect("a tracked input").signature();
    if !is_grad_enabled() && call.grads.iter().all(Option::is_some) {
        let grads = Vec::from_iter(call.grads.iter_mut().filter_map(Option::take));
        let parts = Vec::from_iter(grads.iter().map(Tensor::array));
        let joined = copy::adjoining(&parts, dim);
        let joined = joined.map_or_else(|| copy::cat(&parts, dim, whole.dtype), Ok)?;
        drop(grads);
        return (call.send)(0, Tensor::from_array(joined).into());
    }
    let layout = Layout::contiguous(&whole.dims)?;
    let mut start = 0;
    for (grad, piece) in call.grads.iter_mut().zip(&call.node.outputs) {
        if let Some(grad) = grad.take() {
            let region = layout.narrow(dim, start, piece.dims[dim]);
            (call.send)(0, Gradient::Part(grad, Box::new(region)))?;
        }
        start += piece.dims[dim];
    }
    Ok(())
}

/// `count` pieces of `len` steps, or of what is left of `dim`.
#[track_caller]
fn even_pieces(op: &'static str, x: &Tensor, dim: usize, len: usize, count: usize) -> Vec<Tensor> {
    pieces(op, x, dim, (0..count).map(|piece| len.min(x.dims()[dim] - piece * len)))
}

#[cfg_attr(feature = "tracing", crate::trace::ops)]
impl Tensor {
    /// A view of `len` steps along `dim`, from `start`.
    #[track_caller]
    pub fn narrow(&self, dim: impl Dim, start: impl Dim, len: usize) -> Tensor {
        self.try_narrow(dim, start, len).or_panic()
    }

    /// As [`narrow`](Self::narrow), but a dim or range that is not there is an `Err`.
    #[track_caller]
    pub fn try_narrow(&self, dim: impl Dim, start: impl Dim, len: usize) -> Result<Tensor> {
        narrow(self, dim.signed(), start.signed(), len).in_op("narrow")
    }

    /// A view of one step along `dim`, without that dim.
    #[track_caller]
    pub fn select(&self, dim: impl Dim, index: impl Dim) -> Tensor {
        self.try_select(dim, index).or_panic()
    }

    /// As [`select`](Self::select), but a dim or index that is not there is an `Err`.
    #[track_caller]
    pub fn try_select(&self, dim: impl Dim, index: impl Dim) -> Result<Tensor> {
        select(self, dim.signed(), index.signed()).in_op("select")
    }

    /// Views of `size` steps each along `dim`. The last may be shorter.
    #[track_caller]
    pub fn split(&self, size: usize, dim: impl Dim) -> Vec<Tensor> {
        let dim = dim_of(dim, self.dims()).or_panic_in("split");
        let total = self.dims()[dim];
        require!(
            size > 0 || total == 0,
            "split: pieces of size 0 cannot cover dim {dim} of shape {}",
            self.shape()
        );
        even_pieces("split", self, dim, size, total.div_ceil(size.max(1)).max(1))
    }

    /// Views of the given sizes along `dim`, which they must add up to.
    #[track_caller]
    pub fn split_with_sizes(&self, sizes: &[usize], dim: impl Dim) -> Vec<Tensor> {
        let dim = dim_of(dim, self.dims()).or_panic_in("split_with_sizes");
        let total = sizes.iter().try_fold(0usize, |total, &size| total.checked_add(size));
        require!(
            total == Some(self.dims()[dim]),
            "split_with_sizes: {sizes:?} do not add up to dim {dim} of shape {}",
            self.shape()
        );
        pieces("split_with_sizes", self, dim, sizes.iter().copied())
    }

    /// At most `chunks` views along `dim`, all of one size but for the last.
    #[track_caller]
    pub fn chunk(&self, chunks: usize, dim: impl Dim) -> Vec<Tensor> {
        let dim = dim_of(dim, self.dims()).or_panic_in("chunk");
        require!(chunks > 0, "chunk: shape {} cannot be cut into 0 chunks", self.shape());
        let total = self.dims()[dim];
        let size = self.dims()[dim].div_ceil(chunks);
        even_pieces(
            "chunk",
            self,
            dim,
            size,
            if total == 0 { chunks } else { total.div_ceil(size) },
        )
    }

    /// A view of each step along `dim`, without that dim.
    #[track_caller]
    pub fn unbind(&self, dim: impl Dim) -> Vec<Tensor> {
        let dim = dim_of(dim, self.dims()).or_panic_in("unbind");
        let mut steps = room_for("unbind", self.dims()[dim]);
        for step in 0..self.dims()[dim] {
            steps.push(part("unbind", self, |layout| layout.select(dim, step)));
        }
        steps
    }
}
