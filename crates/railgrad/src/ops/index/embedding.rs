//! Looking up the rows of a table.

use super::gather::take_slices;
use crate::Tensor;
use crate::args::wrap;
use crate::autograd::{Save, record};
use crate::backend::{Result, ensure, error};
use crate::failure::Outcome;
use crate::ops::shape::view::reshape;

/// The options of [`Tensor::embedding_with`].
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
#[non_exhaustive]
pub struct EmbeddingOptions {
    padding_idx: Option<i64>,
}

impl EmbeddingOptions {
    /// PyTorch's default: no padding row.
    pub fn new() -> Self {
        Self::default()
    }

    /// A row that is looked up as usual but gets no gradient. A negative one counts from the end.
    pub fn padding_idx(self, padding_idx: i64) -> Self {
        Self { padding_idx: Some(padding_idx) }
    }
}

#[track_caller]
fn embedding(ids: &Tensor, weight: &Tensor, options: EmbeddingOptions) -> Result<Tensor> {
    let shape = weight.shape();
    let &[rows, features] = weight.dims() else {
        return Err(error!(Shape, "needs a 2-d weight, but its shape is {shape}"));
    };
    ensure!(ids.dtype().is_integer(), DType, "ids must be integers, but are {}", ids.dtype());
    let list = reshape("embedding", ids, &[ids.numel()])?;
    let mut found = take_slices("embedding", weight, 0, list.array())?;
    if let Some(padding) = options.padding_idx {
        let padding = wrap(padding, rows).ok_or_else(|| {
            error!(Index, "padding row {padding} is out of range for shape {shape}")
        })?;
        let saves = [Save::Value(list.array())];
        found = record("embedding", &found, found.array().clone(), saves, move |grad, [list]| {
            list.to_dtype(crate::DType::I64).eq(padding).unsqueeze(1).where_cond(0, grad)
        });
    }
    reshape("embedding", &found, &[ids.dims(), &[features]].concat())
}

#[cfg_attr(feature = "tracing", crate::trace::ops)]
impl Tensor {
    /// The row of the matrix `weight` that each of these integers names, along a new last dim.
    ///
    /// ```
    /// # use railgrad::Tensor;
    /// let table = Tensor::from([[1.0, 2.0], [3.0, 4.0]]);
    /// assert_eq!(Tensor::from([1, 1, 0]).embedding(&table).data(), [3.0, 4.0, 3.0, 4.0, 1.0, 2.0]);
    /// ```
    #[track_caller]
    pub fn embedding(&self, weight: &Tensor) -> Tensor {
        self.embedding_with(weight, EmbeddingOptions::new())
    }

    /// As [`embedding`](Self::embedding), with options.
    #[track_caller]
    pub fn embedding_with(&self, weight: &Tensor, options: EmbeddingOptions) -> Tensor {
        embedding(self, weight, options).or_panic_in("embedding")
    }
}
