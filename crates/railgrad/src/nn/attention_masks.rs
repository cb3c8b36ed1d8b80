//! The masks that attention layers take.

use super::AttentionOptions;
use crate::backend::{Result, ensure};
use crate::{DType, Tensor};

/// Which keys are hidden from which queries in a [`MultiheadAttention`](super::MultiheadAttention).
///
/// As in PyTorch's layers, `true` **hides** a key, which is the opposite of
/// [`AttentionOptions::mask`]. A float mask is added to the scores. All that are set apply.
#[derive(Clone, Debug, Default)]
#[must_use]
#[non_exhaustive]
pub struct MaskOptions {
    attn_mask: Option<Tensor>,
    key_padding_mask: Option<Tensor>,
    causal: bool,
}

impl MaskOptions {
    /// Every query sees every key.
    pub fn new() -> Self {
        Self::default()
    }

    /// A mask of shape `[queries, keys]`, or `[batch * heads, queries, keys]`.
    pub fn attn_mask(self, mask: &Tensor) -> Self {
        Self { attn_mask: Some(mask.clone()), ..self }
    }

    /// A mask of shape `[batch, keys]`, or `[keys]` for an input without a batch dim.
    pub fn key_padding_mask(self, mask: &Tensor) -> Self {
        Self { key_padding_mask: Some(mask.clone()), ..self }
    }

    /// Whether query `i` sees only the keys up to `i`. This needs no mask, and skips the hidden work.
    pub fn causal(self, causal: bool) -> Self {
        Self { causal, ..self }
    }

    /// The same as the op takes them, for scores of shape `[batch, heads, queries, keys]`.
    #[track_caller]
    pub(super) fn for_scores(
        &self,
        scores: [usize; 4],
        is_batched: bool,
    ) -> Result<AttentionOptions> {
        let [batch, heads, queries, keys] = scores;
        let mut masks = Vec::new();
        if let Some(mask) = &self.attn_mask {
            let shared = [queries, keys];
            let each = [batch * heads, queries, keys];
            let fits = mask.dims() == shared || mask.dims() == each;
            let shape = mask.shape();
            ensure!(fits, Shape, "attn_mask should be {shared:?} or {each:?}, but is {shape}");
            masks.push(if mask.rank() == 3 { mask.reshape(scores) } else { mask.clone() });
        }
        if let Some(mask) = &self.key_padding_mask {
            let dims = &[batch, keys][usize::from(!is_batched)..];
            let shape = mask.shape();
            ensure!(
                mask.dims() == dims,
                Shape,
                "key_padding_mask should be {dims:?}, but is {shape}"
            );
            masks.push(mask.reshape([batch, 1, 1, keys]));
        }
        for dtype in masks.iter().map(Tensor::dtype) {
            ensure!(!dtype.is_integer(), DType, "a mask must be bools or floats, but is {dtype}");
        }
        let is_bool = |mask: &Tensor| mask.dtype() == DType::Bool;
        let merged = masks.into_iter().reduce(|a, b| match (is_bool(&a), is_bool(&b)) {
            (true, true) => a.logical_or(b),
            (true, false) => a.where_cond(f64::NEG_INFINITY, b),
            (false, true) => b.where_cond(f64::NEG_INFINITY, a),
            (false, false) => a + b,
        });
        let options = AttentionOptions::new().causal(self.causal);
        Ok(match merged {
            Some(hidden) if is_bool(&hidden) => options.mask(&hidden.logical_not()),
            Some(addend) => options.mask(&addend),
            None => options,
        })
    }
}
