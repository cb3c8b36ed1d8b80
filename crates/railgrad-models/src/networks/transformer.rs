//! What the transformers share: activations, heads, and causal attention through a cache.

use crate::LanguageModel;
use railgrad::nn::{self, AttentionOptions, GeluApproximation, KvCache, Layer, Param};
use railgrad::{DType, Tensor};

/// The queries that share a mask. More take fewer calls, but also more scores that the mask hides.
const QUERY_BLOCK: usize = 256;

/// The tokens whose logits are held at once for their losses. Fewer read the head more often.
const LOSS_BLOCK: usize = 128;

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

/// [`LanguageModel::losses`], from the `states` of the `ids` and the `head` that makes logits of some.
#[track_caller]
pub(crate) fn token_losses(
    ids: &Tensor,
    states: &Tensor,
    head: &dyn Fn(&Tensor) -> Tensor,
) -> Tensor {
    assert!(ids.dim_size(1) > 0, "losses: needs at least one token, but got shape {}", ids.shape());
    let scored = ids.dim_size(1) - 1;
    let states = states.narrow(1, 0, scored).split(LOSS_BLOCK, 1);
    let targets = ids.narrow(1, 1, scored).to_dtype(DType::I64).split(LOSS_BLOCK, 1);
    let losses = states.iter().zip(targets).map(|(states, targets)| {
        -head(states).log_softmax(-1).gather(-1, &targets.unsqueeze(-1)).squeeze_dims(-1)
    });
    Tensor::cat(&Vec::from_iter(losses), 1)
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
    let count = caches.len();
    let len = caches.first().map_or(0, KvCache::len);
    assert!(count == layers, "{model}: {layers} layers need as many caches, but got {count}");
    assert!(caches.iter().all(|cache| cache.len() == len), "{model}: the caches differ in length");
    len
}

/// The positions of `ids` after those in the `caches`, as `[1, tokens]` or `[batch, tokens]`.
///
/// Here and below, there are no caches outside decoding. Else the batch shares one set of them, or
/// each row has its own, and so its own length.
#[track_caller]
pub(crate) fn positions_after(
    name: &str,
    model: &dyn LanguageModel,
    ids: &Tensor,
    caches: &[&mut [KvCache]],
) -> Tensor {
    let sets = caches.len();
    assert!(
        sets <= 1 || ids.dims().first() == Some(&sets),
        "{name}: ids of shape {} do not have a row for each of {sets} sets of caches",
        ids.shape()
    );
    if sets == 0 {
        return positions(name, ids, 0, model.context()).unsqueeze(0);
    }
    let mut rows = Vec::new();
    for set in caches {
        rows.push(positions(name, ids, past(name, set, model.layers()), model.context()));
    }
    Tensor::stack(&rows, 0)
}

/// The cache of that `layer` in each set.
pub(crate) fn caches_of_layer<'a>(
    caches: &'a mut [&mut [KvCache]],
    layer: usize,
) -> Vec<&'a mut KvCache> {
    caches.iter_mut().map(|set| &mut set[layer]).collect()
}

/// `[batch, tokens, heads * size]` as `[batch, heads, tokens, size]`.
pub(crate) fn split_heads(x: &Tensor, size: usize) -> Tensor {
    x.reshape([x.dim_size(0), x.dim_size(1), x.dim_size(2) / size, size]).transpose(1, 2)
}

/// The reverse of [`split_heads`].
pub(crate) fn join_heads(x: &Tensor) -> Tensor {
    x.transpose(1, 2).flatten_dims(2, 3)
}

/// Attention of each token to itself and all before it, those in the `caches` too, with its heads joined.
/// A pass through a cache is decoding, which drops nothing out in either mode.
pub(crate) fn attend_causally<'a>(
    qkv: [Tensor; 3],
    caches: impl IntoIterator<Item = &'a mut KvCache>,
    options: AttentionOptions,
    dropout: &nn::Dropout,
) -> Tensor {
    attend_within(None, qkv, caches.into_iter().collect(), options, dropout)
}

/// The same, but a token sees only the last so many, if there is a sliding `window`. A cache keeps the
/// older ones too, so that it can be cut back to any length.
pub(crate) fn attend_within(
    window: Option<usize>,
    [q, k, v]: [Tensor; 3],
    mut caches: Vec<&mut KvCache>,
    options: AttentionOptions,
    dropout: &nn::Dropout,
) -> Tensor {
    let through = |cache: &mut KvCache, [q, k, v]: [Tensor; 3]| {
        let (keys, values) = cache.append(&k, &v);
        attend_last(window, [&q, &keys, &values], &options)
    };
    join_heads(&match &mut caches[..] {
        [] => attend_last(window, [&q, &k, &v], &options.clone().dropout(dropout.probability())),
        [cache] => through(cache, [q, k, v]),
        caches => {
            let row = |nth: usize| [&q, &k, &v].map(|x| x.narrow(0, nth, 1));
            let rows = caches.iter_mut().enumerate().map(|(nth, cache)| through(cache, row(nth)));
            Tensor::cat(&Vec::from_iter(rows), 0)
        }
    })
}

/// Causal attention of queries that belong to the last keys. Where that needs a mask, each block of
/// queries gets only the keys that it can see, so a window's cost is linear in the length.
fn attend_last(
    window: Option<usize>,
    [q, k, v]: [&Tensor; 3],
    options: &AttentionOptions,
) -> Tensor {
    let new = q.dim_size(2);
    let all = k.dim_size(2);
    let window = window.filter(|&window| window < all);
    if window.is_none() && (new <= 1 || new == all) {
        return q.scaled_dot_product_attention_with(k, v, options.clone().causal(new > 1));
    }
    let window = window.unwrap_or(all);
    let attend = |queries: &Tensor, first: usize| {
        let count = queries.dim_size(2);
        let before = first.min(window - 1);
        let mut options = options.clone();
        if count > 1 {
            let visible = Tensor::ones_with([count, before + count], DType::Bool).tril(before);
            options = options.mask(&visible.triu(before as isize + 1 - window as isize));
        }
        let [k, v] = [k, v].map(|x| x.narrow(2, first - before, before + count));
        queries.scaled_dot_product_attention_with(&k, &v, options)
    };
    if new <= QUERY_BLOCK {
        return attend(q, all - new);
    }
    let firsts = (all - new..all).step_by(QUERY_BLOCK);
    let blocks = q.split(QUERY_BLOCK, 2).into_iter().zip(firsts);
    Tensor::cat(&Vec::from_iter(blocks.map(|(queries, first)| attend(&queries, first))), 2)
}
