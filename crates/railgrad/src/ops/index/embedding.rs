//! Looking up the rows of a table.

use super::gather::{put, spread};
use crate::Tensor;
use crate::args::{arg, wrap};
use crate::autograd::{Gradient, Save, is_grad_enabled, record};
use crate::backend::dtype::computing;
use crate::backend::index::{self, Combine};
use crate::backend::sparse::SparseRows;
use crate::backend::{Array, Result, ensure, error, shape};
use crate::failure::Outcome;
use crate::ops::shape::view::reshape;
use crate::ops::{AnyWeight, Weight};

/// The options of [`Tensor::embedding_with`].
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
#[non_exhaustive]
pub struct EmbeddingOptions {
    padding_idx: Option<i64>,
    sparse: bool,
}

impl EmbeddingOptions {
    /// PyTorch's defaults: no padding row, and a dense gradient.
    pub fn new() -> Self {
        Self::default()
    }

    /// A row that is looked up as usual but gets no gradient. A negative one counts from the end.
    pub fn padding_idx(self, padding_idx: i64) -> Self {
        Self { padding_idx: Some(padding_idx), ..self }
    }

    /// Whether the weight's gradient is [row-sparse](crate::nn::Param::sparse_grad).
    pub fn sparse(self, sparse: bool) -> Self {
        Self { sparse, ..self }
    }
}

/// The rows of `table` at the vector `ids`, of which the `padding` row gets no gradient.
#[track_caller]
pub(super) fn look_up(
    name: &'static str,
    table: &Tensor,
    ids: &Array,
    padding: Option<usize>,
    is_sparse: bool,
) -> Result<Tensor> {
    let ids = index::widened(ids)?;
    let found = index::gather(table.array(), 0, &spread(&ids, 0, table.dims())?)?;
    let dims = table.shape().dims.clone();
    Ok(record(name, table, found, [Save::Value(&ids)], move |mut grad, [mut ids]| {
        if let Some(padding) = padding {
            let kept = ids.ne(padding).nonzero().flatten();
            ids = ids.index_select(0, &kept);
            grad = grad.index_select(0, &kept);
        }
        if grad.dtype().is_float() && !is_grad_enabled() {
            let rows = SparseRows { ids: ids.into_array(), values: grad.into_array() };
            return Gradient::Rows { rows: Box::new(rows), is_sparse };
        }
        let index = spread(ids.array(), 0, &dims).or_panic_in(name);
        Gradient::taken(grad, 0, &index, |grad| {
            let dtype = grad.dtype();
            let zeros = Tensor::zeros_with(&dims, computing(dtype).unwrap_or(dtype));
            put(name, zeros, 0, &index, arg(grad), Combine::Add).or_panic_in(name)
        })
    }))
}

#[track_caller]
fn embedding(ids: &Tensor, weight: AnyWeight, options: EmbeddingOptions) -> Result<Tensor> {
    let shape = weight.shape();
    let &[rows, features] = shape.dims() else {
        return Err(error!(Shape, "needs a 2-d weight, but its shape is {shape}"));
    };
    ensure!(ids.dtype().is_integer(), DType, "ids must be integers, but are {}", ids.dtype());
    let list = reshape("embedding", ids, &[ids.numel()])?;
    let row_of = |padding| {
        let missing = || error!(Index, "padding row {padding} is out of range for shape {shape}");
        wrap(padding, rows).ok_or_else(missing)
    };
    let padding = options.padding_idx.map(row_of).transpose()?;
    let found = match weight {
        AnyWeight::Tensor(table) => {
            look_up("embedding", table, list.array(), padding, options.sparse)?
        }
        #[cfg(feature = "quant")]
        AnyWeight::Quantized(table) => table.look_up(&list)?,
    };
    reshape("embedding", &found, &shape::inserted(ids.dims(), ids.rank(), features))
}

#[cfg_attr(feature = "tracing", crate::trace::ops)]
impl Tensor {
    /// The row of the matrix `weight` that each of these integers names, along a new last dim.
    /// The rows of a [quantised](crate::quant) matrix come as `f32`.
    ///
    /// ```
    /// # use railgrad::Tensor;
    /// let table = Tensor::from([[1.0, 2.0], [3.0, 4.0]]);
    /// assert_eq!(Tensor::from([1, 1, 0]).embedding(&table).data(), [3.0, 4.0, 3.0, 4.0, 1.0, 2.0]);
    /// ```
    #[track_caller]
    pub fn embedding(&self, weight: &impl Weight) -> Tensor {
        self.embedding_with(weight, EmbeddingOptions::new())
    }

    /// As [`embedding`](Self::embedding), with options.
    #[track_caller]
    pub fn embedding_with(&self, weight: &impl Weight, options: EmbeddingOptions) -> Tensor {
        embedding(self, weight.any(), options).or_panic_in("embedding")
    }
}
