//! What the transformers share: activations, heads, and causal attention through a cache.

use crate::LanguageModel;
use railgrad::nn::{self, AttentionOptions, GeluApproximation, KvCache, Layer, Param};
use railgrad::{DType, Tensor};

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
    check_context(model, end, context);
    Tensor::arange(past as i64, end as i64, 1)
}

#[track_caller]
fn check_context(model: &str, tokens: usize, context: usize) {
    assert!(tokens <= context, "{model}: {tokens} tokens are past the context of {context}");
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
    let own = positions(name, ids, 0, model.context());
    let mut starts = Tensor::zeros_with([sets.max(1), 1], DType::I64);
    for (start, set) in starts.as_mut_slice::<i64>().expect("its dtype").iter_mut().zip(caches) {
        let past = past(name, set, model.layers());
        check_context(name, past + own.numel(), model.context());
        *start = past as i64;
    }
    starts + own
}

/// The caches of one layer, one from each set.
pub(crate) struct Caches<'a, 'b> {
    sets: &'a mut [&'b mut [KvCache]],
    layer: usize,
}

impl<'a, 'b> Caches<'a, 'b> {
    pub fn of_layer(sets: &'a mut [&'b mut [KvCache]], layer: usize) -> Self {
        Self { sets, layer }
    }

    /// A pass through a cache is decoding, which drops nothing out in either mode.
    pub fn is_decoding(&self) -> bool {
        !self.sets.is_empty()
    }

    /// Attention of each token to itself and all before it, those in the caches too, with its heads
    /// joined. The queries may be those of the last tokens only.
    ///
    /// A cache keeps what has left a sliding window, so that it can be cut back to any length.
    pub fn attend(
        self,
        [q, k, v]: [Tensor; 3],
        options: AttentionOptions,
        dropout: &nn::Dropout,
    ) -> Tensor {
        if !self.is_decoding() {
            let options = options.causal_lower_right(true).dropout(dropout.probability());
            return join_heads(&q.scaled_dot_product_attention_with(&k, &v, options));
        }
        let caches = self.sets.iter_mut().map(|set| &mut set[self.layer]);
        join_heads(&KvCache::attend_each(caches, &q, &k, &v, options))
    }
}

/// `[batch, tokens, heads * size]` as `[batch, heads, tokens, size]`.
pub(crate) fn split_heads(x: &Tensor, size: usize) -> Tensor {
    x.reshape([x.dim_size(0), x.dim_size(1), x.dim_size(2) / size, size]).transpose(1, 2)
}

/// The reverse of [`split_heads`].
pub(crate) fn join_heads(x: &Tensor) -> Tensor {
    x.transpose(1, 2).flatten_dims(2, 3)
}
