//! Multi-head attention.

use super::projection::Projection;
use super::visit::Member;
use super::{AttentionOptions, Dropout, HookPoint, Layer, Linear, MaskOptions, Module, Param};
use super::{Share, Visitor, init};
use crate::Tensor;
use crate::backend::{Result, ensure, error};
use crate::failure::Outcome;
use crate::ops::attention::scaled_dot_product::attention_weights;

const NAME: &str = "MultiheadAttention";

/// PyTorch's `MultiheadAttention`, on `[length, batch, features]` or `[length, features]`.
///
/// Memory is linear in the length, unless the attention weights are
/// [asked for](Self::attend_with_weights). [`Layer::forward`] is self-attention without a mask.
///
/// ```
/// # use railgrad::prelude::*;
/// let attention = nn::MultiheadAttention::new(16, 4).batch_first(true);
/// let x = Tensor::randn([2, 10, 16]);
/// let y = attention.attend_with(&x, &x, &x, nn::MaskOptions::new().causal(true));
/// assert_eq!(y.dims(), [2, 10, 16]);
/// ```
#[derive(Debug)]
#[must_use]
pub struct MultiheadAttention {
    /// The projections to queries, keys and values, one below the other: `[3 * features, features]`.
    /// If keys or values have [another width](Self::kdim), it projects the queries alone, and is
    /// saved as `q_proj_weight`.
    pub in_proj_weight: Param,
    /// Of shape `[features, kdim]`, if keys or values have another width than the queries.
    pub k_proj_weight: Option<Param>,
    /// Of shape `[features, vdim]`, in the same case.
    pub v_proj_weight: Option<Param>,
    /// Of shape `[3 * features]`.
    pub in_proj_bias: Option<Param>,
    /// What the joined heads go through.
    pub out_proj: Linear,
    dropout: Dropout,
    heads: usize,
    batch_first: bool,
    hooks: HookPoint,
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
        let in_proj_weight = xavier([rows, features]);
        let out_proj = Linear::new(features, features);
        out_proj.bias.iter().for_each(init::zeros);
        Self {
            in_proj_weight,
            k_proj_weight: None,
            v_proj_weight: None,
            in_proj_bias: Some(Param::new(Tensor::zeros([rows]))),
            out_proj,
            dropout: Dropout::new(0.0),
            heads,
            batch_first: false,
            hooks: HookPoint::new(),
        }
    }

    /// Sets the width of the keys, and draws the input projections anew.
    #[track_caller]
    pub fn kdim(self, kdim: usize) -> Self {
        let [features, _, vdim] = self.widths();
        self.with_widths([features, kdim, vdim])
    }

    /// Sets the width of the values, and draws the input projections anew.
    #[track_caller]
    pub fn vdim(self, vdim: usize) -> Self {
        let [features, kdim, _] = self.widths();
        self.with_widths([features, kdim, vdim])
    }

    #[track_caller]
    fn with_widths(self, widths @ [features, kdim, vdim]: [usize; 3]) -> Self {
        if widths == [features; 3] {
            let in_proj_weight = xavier([3 * features, features]);
            return Self { in_proj_weight, k_proj_weight: None, v_proj_weight: None, ..self };
        }
        Self {
            in_proj_weight: xavier([features, features]),
            k_proj_weight: Some(xavier([features, kdim])),
            v_proj_weight: Some(xavier([features, vdim])),
            ..self
        }
    }

    /// The features of a query, a key and a value.
    fn widths(&self) -> [usize; 3] {
        [None, self.k_proj_weight.as_ref(), self.v_proj_weight.as_ref()]
            .map(|own| own.unwrap_or(&self.in_proj_weight).shape()[1])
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
        let ([q, k, v], options) = self.split_heads([query, key, value], &masks);
        let options = options.dropout(self.dropout.probability());
        self.join_heads(&q.scaled_dot_product_attention_with(&k, &v, options), query)
    }

    /// As [`attend_with`](Self::attend_with), and also the attention weights after dropout, averaged
    /// over the heads: `[batch, queries, keys]`, or `[queries, keys]` without a batch dim. A query
    /// that sees no key has weights of zero.
    #[doc(alias("need_weights"))]
    #[track_caller]
    pub fn attend_with_weights(
        &self,
        query: &Tensor,
        key: &Tensor,
        value: &Tensor,
        masks: MaskOptions,
    ) -> (Tensor, Tensor) {
        let (output, weights) = self.attend_with_head_weights(query, key, value, masks);
        (output, weights.mean_dims(-3, false))
    }

    /// As [`attend_with_weights`](Self::attend_with_weights), with each head's own weights:
    /// `[batch, heads, queries, keys]`.
    #[doc(alias("average_attn_weights"))]
    #[track_caller]
    pub fn attend_with_head_weights(
        &self,
        query: &Tensor,
        key: &Tensor,
        value: &Tensor,
        masks: MaskOptions,
    ) -> (Tensor, Tensor) {
        let ([q, k, v], options) = self.split_heads([query, key, value], &masks);
        let weights = attention_weights([&q, &k, &v], &options).or_panic_in(NAME);
        let weights = self.dropout.forward(&weights.to_dtype(v.dtype()));
        let output = self.join_heads(&weights.matmul(&v), query);
        (output, if query.rank() == 3 { weights } else { weights.select(0, 0) })
    }

    /// The projected inputs as `[batch, heads, length, width]`, and the masks for their scores.
    #[track_caller]
    fn split_heads(
        &self,
        inputs @ [query, ..]: [&Tensor; 3],
        masks: &MaskOptions,
    ) -> ([Tensor; 3], AttentionOptions) {
        let scores @ [batch, heads, ..] = self.scores_shape(inputs).or_panic_in(NAME);
        let options = masks.for_scores(scores, query.rank() == 3).or_panic_in(NAME);
        let time = self.time_dim(query);
        let width = query.dim_size(-1) / heads;
        let split = self.project(inputs).map(|x| {
            let len = x.dim_size(time);
            let [outer, inner] = if time == 0 { [len, batch] } else { [batch, len] };
            x.reshape([outer, inner, heads, width]).movedim(time, 2)
        });
        (split, options)
    }

    #[track_caller]
    fn join_heads(&self, mixed: &Tensor, query: &Tensor) -> Tensor {
        let joined = mixed.movedim(2, self.time_dim(query)).reshape(query.dims());
        self.hooks.apply(query, self.out_proj.forward(&joined))
    }

    fn time_dim(&self, x: &Tensor) -> usize {
        usize::from(self.batch_first && x.rank() == 3)
    }

    /// `[batch, heads, queries, keys]`, if the inputs fit each other and the layer.
    fn scores_shape(&self, inputs @ [query, key, value]: [&Tensor; 3]) -> Result<[usize; 4]> {
        let dtype = self.in_proj_weight.dtype();
        for given in inputs.map(Tensor::dtype) {
            ensure!(given == dtype, DType, "the layer is {dtype}, but an input is {given}");
        }
        let time = self.time_dim(query);
        let sizes = |x: &Tensor, width| match *x.dims() {
            [len, last] if last == width => Some((None, len)),
            [_, _, last] if last == width => Some((Some(x.dims()[1 - time]), x.dims()[time])),
            _ => None,
        };
        let [features, kdim, vdim] = self.widths();
        match (sizes(query, features), sizes(key, kdim)) {
            (Some((batch, queries)), of_keys @ Some((other, keys)))
                if batch == other && of_keys == sizes(value, vdim) =>
            {
                Ok([batch.unwrap_or(1), self.heads, queries, keys])
            }
            _ => Err(error!(
                Shape,
                "queries {}, keys {} and values {} are not sequences of {features}, {kdim} and {vdim} \
                 features in one batch",
                query.shape(),
                key.shape(),
                value.shape()
            )),
        }
    }

    /// The queries, keys and values. Neighbouring inputs that are one tensor share one product, if
    /// their weights are one tensor too.
    #[track_caller]
    fn project(&self, inputs @ [query, key, value]: [&Tensor; 3]) -> [Tensor; 3] {
        let weight = Projection::of(&self.in_proj_weight);
        let bias = self.in_proj_bias.as_ref().map(Param::get);
        if let (Some(for_keys), Some(for_values)) = (&self.k_proj_weight, &self.v_proj_weight) {
            let biases = bias.map_or(Vec::new(), |bias| bias.chunk(3, 0));
            return [
                weight.apply(query, biases.first()),
                Projection::of(for_keys).apply(key, biases.get(1)),
                Projection::of(for_values).apply(value, biases.get(2)),
            ];
        }
        let features = query.dim_size(-1);
        let mut parts = Vec::with_capacity(3);
        for run in inputs.chunk_by(|a, b| std::ptr::eq(*a, *b)) {
            let projected = match run.len() {
                3 => weight.apply(query, bias.as_ref()),
                count => {
                    let rows = parts.len() * features..(parts.len() + count) * features;
                    weight.apply_rows(run[0], bias.as_ref(), rows)
                }
            };
            parts.extend(projected.chunk(run.len(), -1));
        }
        parts.try_into().expect("one for each input")
    }
}

#[track_caller]
fn xavier(dims: [usize; 2]) -> Param {
    let weight = Param::new(Tensor::zeros(dims));
    init::xavier_uniform(&weight, 1.0);
    weight
}

impl Layer for MultiheadAttention {
    #[track_caller]
    fn forward(&self, x: &Tensor) -> Tensor {
        self.attend(x, x, x)
    }
}

// By hand, since the name of the first weight depends on whether the others exist.
impl Module for MultiheadAttention {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        let first = if self.k_proj_weight.is_some() { "q_proj_weight" } else { "in_proj_weight" };
        let others = self.k_proj_weight.iter().chain(&self.v_proj_weight);
        for weight in others.chain([&self.in_proj_weight]) {
            visitor.report(Member::Projection(weight));
        }
        visitor.child(first, &self.in_proj_weight);
        visitor.child("k_proj_weight", &self.k_proj_weight);
        visitor.child("v_proj_weight", &self.v_proj_weight);
        visitor.child("in_proj_bias", &self.in_proj_bias);
        visitor.child("out_proj", &self.out_proj);
        visitor.child("dropout", &self.dropout);
        self.hooks.visit(visitor);
    }
}

impl Share for MultiheadAttention {
    fn share_fields(&self) -> Self {
        Self {
            in_proj_weight: self.in_proj_weight.share(),
            k_proj_weight: self.k_proj_weight.share(),
            v_proj_weight: self.v_proj_weight.share(),
            in_proj_bias: self.in_proj_bias.share(),
            out_proj: self.out_proj.share(),
            dropout: self.dropout.share(),
            hooks: self.hooks.share(),
            ..*self
        }
    }
}
