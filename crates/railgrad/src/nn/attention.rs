//! Multi-head attention, and the masks that it takes.

use super::{AttentionOptions, Dropout, Layer, Linear, Module, Param, init};
use crate::backend::{Result, ensure, error};
use crate::failure::Outcome;
use crate::{DType, Tensor};

/// Which keys are hidden from which queries in a [`MultiheadAttention`].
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
    fn for_scores(&self, scores: [usize; 4], is_batched: bool) -> Result<AttentionOptions> {
        let [batch, heads, queries, keys] = scores;
        let mut masks = Vec::new();
        if let Some(mask) = &self.attn_mask {
            let (shared, each) = ([queries, keys], [batch * heads, queries, keys]);
            let (fits, shape) = (mask.dims() == shared || mask.dims() == each, mask.shape());
            ensure!(fits, Shape, "attn_mask should be {shared:?} or {each:?}, but is {shape}");
            masks.push(if mask.rank() == 3 { mask.reshape(scores) } else { mask.clone() });
        }
        if let Some(mask) = &self.key_padding_mask {
            let (dims, shape) = (&[batch, keys][usize::from(!is_batched)..], mask.shape());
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

/// PyTorch's `MultiheadAttention`, on `[length, batch, features]` or `[length, features]`.
///
/// The attention weights are never stored, so memory is linear in the length, and they are not
/// returned. [`Layer::forward`] is self-attention without a mask.
///
/// ```
/// # use railgrad::prelude::*;
/// let attention = nn::MultiheadAttention::new(16, 4).batch_first(true);
/// let x = Tensor::randn([2, 10, 16]);
/// let y = attention.attend_with(&x, &x, &x, nn::MaskOptions::new().causal(true));
/// assert_eq!(y.dims(), [2, 10, 16]);
/// ```
#[derive(Debug, Module)]
#[must_use]
pub struct MultiheadAttention {
    /// The projections to queries, keys and values, one below the other: `[3 * features, features]`.
    pub in_proj_weight: Param,
    /// Of shape `[3 * features]`.
    pub in_proj_bias: Option<Param>,
    /// What the joined heads go through.
    pub out_proj: Linear,
    dropout: Dropout,
    #[module(skip)]
    heads: usize,
    #[module(skip)]
    batch_first: bool,
}

impl MultiheadAttention {
    /// A layer without dropout. As in PyTorch, the input projection starts Xavier-uniform, and the
    /// biases as zeros.
    ///
    /// # Panics
    /// If the features do not divide into the heads.
    #[track_caller]
    pub fn new(features: usize, heads: usize) -> Self {
        assert!(
            features > 0 && features.is_multiple_of(heads),
            "MultiheadAttention: {features} features do not divide into {heads} heads"
        );
        let rows = features.saturating_mul(3);
        let in_proj_weight = Param::new(Tensor::zeros([rows, features]));
        init::xavier_uniform(&in_proj_weight, 1.0);
        let out_proj = Linear::new(features, features);
        out_proj.bias.iter().for_each(init::zeros);
        let (in_proj_bias, dropout) = (Some(Param::new(Tensor::zeros([rows]))), Dropout::new(0.0));
        Self { in_proj_weight, in_proj_bias, out_proj, dropout, heads, batch_first: false }
    }

    /// Sets the probability of dropping an attention weight while training.
    #[track_caller]
    pub fn dropout(self, p: f64) -> Self {
        Self { dropout: Dropout::new(p), ..self }
    }

    /// Sets whether inputs and outputs are `[batch, length, features]`.
    pub fn batch_first(self, batch_first: bool) -> Self {
        Self { batch_first, ..self }
    }

    /// The same layer without biases.
    pub fn without_bias(self) -> Self {
        Self { in_proj_bias: None, out_proj: self.out_proj.without_bias(), ..self }
    }

    /// For each query, a mix of the values by how well their keys match it. The result has the shape
    /// of `query`.
    #[track_caller]
    pub fn attend(&self, query: &Tensor, key: &Tensor, value: &Tensor) -> Tensor {
        self.attend_with(query, key, value, MaskOptions::new())
    }

    /// As [`attend`](Self::attend), with masks.
    #[track_caller]
    pub fn attend_with(
        &self,
        query: &Tensor,
        key: &Tensor,
        value: &Tensor,
        masks: MaskOptions,
    ) -> Tensor {
        const NAME: &str = "MultiheadAttention";
        let scores @ [batch, heads, ..] = self.scores_shape([query, key, value]).or_panic_in(NAME);
        let options = masks.for_scores(scores, query.rank() == 3).or_panic_in(NAME);
        let (time, width) = (self.time_dim(query), query.dim_size(-1) / heads);
        let [q, k, v] = self.project([query, key, value]).map(|x| {
            let len = x.dim_size(time);
            let [outer, inner] = if time == 0 { [len, batch] } else { [batch, len] };
            x.reshape([outer, inner, heads, width]).movedim(time, 2)
        });
        let options = options.dropout(self.dropout.probability());
        let mixed = q.scaled_dot_product_attention_with(&k, &v, options);
        self.out_proj.forward(&mixed.movedim(2, time).reshape(query.dims()))
    }

    fn time_dim(&self, x: &Tensor) -> usize {
        usize::from(self.batch_first && x.rank() == 3)
    }

    /// `[batch, heads, queries, keys]`, if the inputs fit each other and the layer.
    fn scores_shape(&self, inputs @ [query, key, value]: [&Tensor; 3]) -> Result<[usize; 4]> {
        let weight = self.in_proj_weight.get();
        let (features, dtype, time) = (weight.dim_size(1), weight.dtype(), self.time_dim(query));
        for given in inputs.map(Tensor::dtype) {
            ensure!(given == dtype, DType, "the layer is {dtype}, but an input is {given}");
        }
        let sizes = |x: &Tensor| match *x.dims() {
            [len, last] if last == features => Some((None, len)),
            [_, _, last] if last == features => Some((Some(x.dims()[1 - time]), x.dims()[time])),
            _ => None,
        };
        match (sizes(query), sizes(key)) {
            (Some((batch, queries)), Some((other, keys)))
                if batch == other && key.dims() == value.dims() =>
            {
                Ok([batch.unwrap_or(1), self.heads, queries, keys])
            }
            _ => Err(error!(
                Shape,
                "queries {}, keys {} and values {} are not sequences of {features} features in one batch",
                query.shape(),
                key.shape(),
                value.shape()
            )),
        }
    }

    /// The queries, keys and values. Neighbouring inputs that are one tensor share one product.
    #[track_caller]
    fn project(&self, inputs: [&Tensor; 3]) -> [Tensor; 3] {
        let (weight, bias) =
            (self.in_proj_weight.get(), self.in_proj_bias.as_ref().map(Param::get));
        let (features, mut parts) = (weight.dim_size(1), Vec::with_capacity(3));
        for run in inputs.chunk_by(|a, b| std::ptr::eq(*a, *b)) {
            let rows = |all: &Tensor| match run.len() {
                3 => all.clone(),
                count => all.narrow(0, parts.len() * features, count * features),
            };
            let projected = run[0].linear(&rows(&weight), bias.as_ref().map(rows).as_ref());
            parts.extend(projected.chunk(run.len(), -1));
        }
        parts.try_into().expect("one for each input")
    }
}

impl Layer for MultiheadAttention {
    #[track_caller]
    fn forward(&self, x: &Tensor) -> Tensor {
        self.attend(x, x, x)
    }
}
