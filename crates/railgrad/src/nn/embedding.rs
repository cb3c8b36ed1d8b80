//! The layer that looks up a vector for each id.

use super::visit::Member;
use super::{EmbeddingOptions, HookPoint, Layer, Module, Param, Share, Visitor};
use crate::Tensor;
use crate::failure::Outcome;

/// A table with a learned row for each id: integers `[...]` give floats `[..., features]`.
#[derive(Debug)]
pub struct Embedding {
    /// Of shape `[ids, features]`.
    pub weight: Param,
    options: EmbeddingOptions,
    hooks: HookPoint,
}

impl Embedding {
    /// A table that starts standard normal, as PyTorch's does.
    #[track_caller]
    pub fn new(ids: usize, features: usize) -> Self {
        Self::from_param(Param::new(Tensor::randn([ids, features])))
    }

    /// A layer around a table that exists already, such as a [`tied`](Param::tied) weight.
    pub fn from_param(weight: Param) -> Self {
        Self::from_param_with(weight, EmbeddingOptions::new())
    }

    /// As [`from_param`](Self::from_param), with options. A padding row keeps its values.
    pub fn from_param_with(weight: Param, options: EmbeddingOptions) -> Self {
        Self { weight, options, hooks: HookPoint::new() }
    }

    /// Gives the table a [row-sparse gradient](Param::sparse_grad), so that a step can cost by the
    /// rows that were read.
    #[must_use]
    pub fn sparse(self, sparse: bool) -> Self {
        Self { options: self.options.sparse(sparse), ..self }
    }

    /// Sets the row of `id` to zeros, and gives it no gradient.
    ///
    /// # Panics
    /// If there is no such row.
    #[must_use]
    #[track_caller]
    pub fn padding_idx(self, id: usize) -> Self {
        clear_row("Embedding", &self.weight, id);
        Self { options: self.options.padding_idx(id as i64), ..self }
    }
}

impl Param {
    /// The ids of the rows that have a gradient, rising, and those rows; if lookups that are
    /// [`sparse`](Embedding::sparse) have given all of it.
    ///
    /// Any other use of the table makes its gradient dense, as does `create_graph`. A hook sees the
    /// dense gradient, and what it leaves is sparse again.
    ///
    /// ```
    /// # use railgrad::prelude::*;
    /// let table = nn::Embedding::new(1000, 1).sparse(true);
    /// table.forward(&Tensor::from([7, 3, 7])).sum().backward(None);
    /// let (ids, rows) = table.weight.sparse_grad().unwrap();
    /// assert_eq!(ids.to_vec::<i64>(), [3, 7]);
    /// assert_eq!(rows.data(), [1.0, 2.0]);
    /// ```
    #[doc(alias("coalesce", "is_sparse"))]
    #[track_caller]
    pub fn sparse_grad(&self) -> Option<(Tensor, Tensor)> {
        let rows = self.with_grad(|grad, _| grad.sparse()).or_panic_in("sparse_grad")?;
        Some((Tensor::from_array(rows.ids), Tensor::from_array(rows.values).into_lent_grad()))
    }
}

/// Sets the padding row of a `layer`'s table to zeros.
#[track_caller]
pub(super) fn clear_row(layer: &str, weight: &Param, id: usize) {
    let ids = weight.get().dim_size(0);
    assert!(id < ids, "{layer}: the padding id {id} is not among {ids}");
    let is_padding = Tensor::arange(0, ids as i64, 1).eq(id as i64).unsqueeze(1);
    weight.update(|table| *table = table.masked_fill(&is_padding, 0.0));
}

impl Layer for Embedding {
    #[track_caller]
    fn forward(&self, ids: &Tensor) -> Tensor {
        let rows = match self.weight.form() {
            #[cfg(feature = "quant")]
            (super::value::Value::Quantized(table), _) if !table.is_transposed => {
                ids.embedding_with(&table.matrix, self.options).to_dtype(table.dtype)
            }
            (table, edge) => ids.embedding_with(&table.into_tracked(edge), self.options),
        };
        self.hooks.apply(ids, rows)
    }
}

// By hand, so that a walk learns that the weight is a table.
impl Module for Embedding {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        visitor.report(Member::Table(&self.weight));
        visitor.child("weight", &self.weight);
        self.hooks.visit(visitor);
    }
}

impl Share for Embedding {
    fn share_fields(&self) -> Self {
        Self { weight: self.weight.share(), options: self.options, hooks: self.hooks.share() }
    }
}
