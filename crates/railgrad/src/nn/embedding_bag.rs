//! The layer that combines the vectors of each bag of ids.

use super::embedding::clear_row;
use super::{BagMode, EmbeddingBagOptions, HookPoint, Layer, Module, Param};
use crate::Tensor;

/// A table with a learned row for each id: integers `[bags, len]` give floats `[bags, features]`.
///
/// ```
/// # use railgrad::prelude::*;
/// let words = nn::EmbeddingBag::new(1000, 16).mode(nn::BagMode::Sum);
/// let ids = Tensor::from([7, 300, 7, 42]);
/// assert_eq!(words.forward_with(&ids, Some(&Tensor::from([0, 3])), None).dims(), [2, 16]);
/// ```
#[derive(Debug, Module)]
pub struct EmbeddingBag {
    /// Of shape `[ids, features]`.
    pub weight: Param,
    #[module(skip)]
    options: EmbeddingBagOptions,
    #[module(flatten)]
    hooks: HookPoint,
}

impl EmbeddingBag {
    /// A table that starts standard normal, as PyTorch's does, and takes the mean of each bag.
    #[track_caller]
    pub fn new(ids: usize, features: usize) -> Self {
        Self::from_param(Param::new(Tensor::randn([ids, features])))
    }

    /// A layer around a table that exists already, such as a [`tied`](Param::tied) weight.
    #[doc(alias = "from_pretrained")]
    pub fn from_param(weight: Param) -> Self {
        Self::from_param_with(weight, EmbeddingBagOptions::new())
    }

    /// As [`from_param`](Self::from_param), with options. A padding row keeps its values.
    pub fn from_param_with(weight: Param, options: EmbeddingBagOptions) -> Self {
        Self { weight, options, hooks: HookPoint::new() }
    }

    /// How the rows of a bag are combined.
    #[must_use]
    pub fn mode(self, mode: BagMode) -> Self {
        Self { options: self.options.mode(mode), ..self }
    }

    /// Whether the offsets end with the number of ids.
    #[must_use]
    pub fn include_last_offset(self, include_last_offset: bool) -> Self {
        Self { options: self.options.include_last_offset(include_last_offset), ..self }
    }

    /// Gives the table a [row-sparse gradient](Param::sparse_grad), so that a step can cost by the
    /// rows that were read.
    #[must_use]
    pub fn sparse(self, sparse: bool) -> Self {
        Self { options: self.options.sparse(sparse), ..self }
    }

    /// Sets the row of `id` to zeros, and leaves it out of every bag.
    ///
    /// # Panics
    /// If there is no such row.
    #[must_use]
    #[track_caller]
    pub fn padding_idx(self, id: usize) -> Self {
        clear_row("EmbeddingBag", &self.weight, id);
        Self { options: self.options.padding_idx(id as i64), ..self }
    }

    /// As `forward`, for 1-d `ids` whose bags start at `offsets`, or with a weight for each id.
    #[track_caller]
    pub fn forward_with(
        &self,
        ids: &Tensor,
        offsets: Option<&Tensor>,
        per_sample_weights: Option<&Tensor>,
    ) -> Tensor {
        let mut options = self.options.clone();
        if let Some(offsets) = offsets {
            options = options.offsets(offsets);
        }
        if let Some(weights) = per_sample_weights {
            options = options.per_sample_weights(weights);
        }
        self.hooks.apply(ids, ids.embedding_bag_with(&self.weight.get(), options))
    }
}

impl Layer for EmbeddingBag {
    #[track_caller]
    fn forward(&self, ids: &Tensor) -> Tensor {
        self.forward_with(ids, None, None)
    }
}
