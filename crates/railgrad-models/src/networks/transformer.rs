//! What the transformers share: activations, heads, and causal attention through a cache.

use railgrad::nn::{self, AttentionOptions, GeluApproximation, KvCache, Layer, Param};
use railgrad::{DType, Tensor};

pub(crate) type Activation = fn(&Tensor) -> Tensor;

const GELU_TANH: Activation = |x| x.gelu_with(GeluApproximation::Tanh);

/// The activations, by the names that configs use.
pub(crate) const ACTIVATIONS: &[(&str, Activation)] = &[
    ("gelu", Tensor::gelu),
    ("gelu_fast", GELU_TANH),
    ("gelu_new", GELU_TANH),
    ("gelu_pytorch_tanh", GELU_TANH),
    ("quick_gelu", |x| (x * 1.702).sigmoid() * x),
    ("relu", Tensor::relu),
    ("silu", Tensor::silu),
    ("swish", Tensor::silu),
    ("tanh", Tensor::tanh),
];

/// The dtype that a model computes in: that of a norm's weight, since its matrices may be narrower.
pub(crate) fn computing_dtype(norm_weight: &Option<Param>) -> DType {
    norm_weight.as_ref().map_or(DType::F32, |weight| weight.get().dtype())
}

#[track_caller]
pub(crate) fn look_up(table: &nn::Embedding, ids: &Tensor, dtype: DType) -> Tensor {
    table.forward(ids).to_dtype(dtype)
}

/// The positions of `ids`, which follow so many `past` ones and must fit the `context`.
#[track_caller]
pub(crate) fn positions(model: &str, ids: &Tensor, past: usize, context: usize) -> Tensor {
    assert!(ids.rank() == 2, "{model}: needs ids [batch, tokens], but got shape {}", ids.shape());
    let end = past + ids.dim_size(1);
    assert!(end <= context, "{model}: {end} tokens are past the context of {context}");
    Tensor::arange(past as i64, end as i64, 1)
}

/// The positions that `caches` hold, which must be one for each of so many `layers`.
#[track_caller]
pub(crate) fn past(model: &str, caches: &[KvCache], layers: usize) -> usize {
    let (count, len) = (caches.len(), caches.first().map_or(0, KvCache::len));
    assert!(count == layers, "{model}: {layers} layers need as many caches, but got {count}");
    assert!(caches.iter().all(|cache| cache.len() == len), "{model}: the caches differ in length");
    len
}

/// `[batch, tokens, heads * size]` as `[batch, heads, tokens, size]`.
pub(crate) fn split_heads(x: &Tensor, size: usize) -> Tensor {
    x.reshape([x.dim_size(0), x.dim_size(1), x.dim_size(2) / size, size]).transpose(1, 2)
}

/// The reverse of [`split_heads`].
pub(crate) fn join_heads(x: &Tensor) -> Tensor {
    x.transpose(1, 2).flatten_dims(2, 3)
}

/// Attention of each token to itself and all before it, those in the `cache` too, with its heads joined.
/// A pass through a cache is decoding, which drops nothing out in either mode.
pub(crate) fn attend_causally(
    [q, k, v]: [Tensor; 3],
    cache: Option<&mut KvCache>,
    options: AttentionOptions,
    dropout: &nn::Dropout,
) -> Tensor {
    let options = if cache.is_some() { options } else { options.dropout(dropout.probability()) };
    let (k, v) = match cache {
        Some(cache) => cache.append(&k, &v),
        None => (k, v),
    };
    let (new, all) = (q.dim_size(2), k.dim_size(2));
    let options = match new {
        1 => options,
        _ if new == all => options.causal(true),
        _ => options.mask(&Tensor::ones_with([new, all], DType::Bool).tril(all - new)),
    };
    join_heads(&q.scaled_dot_product_attention_with(&k, &v, options))
}
