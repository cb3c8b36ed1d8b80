//! Activations, embeddings, norms, attention and losses.

use crate::harness::{between, normal, table};
use railgrad::nn::*;
use railgrad::{Generator, Tensor};

fn affine(weight: &Tensor, bias: &Tensor) -> NormOptions {
    NormOptions::new().weight(weight).bias(bias)
}

fn attend([q, k, v]: [&Tensor; 3], set: impl Fn(AttentionOptions) -> AttentionOptions) -> Tensor {
    let options = set(AttentionOptions::new());
    Generator::new(5).run(|| q.scaled_dot_product_attention_with(k, v, options))
}

fn classes() -> Tensor {
    Tensor::from([[2, 0], [1, 1]])
}

table! {
    gelu: [between(-4.0, 4.0, [2, 5])] => |[x]| x.gelu();
    gelu_tanh: [between(-4.0, 4.0, [2, 5])] => |[x]| x.gelu_with(GeluApproximation::Tanh);
    silu: [between(-4.0, 4.0, [2, 5])] => |[x]| x.silu();
    mish: [between(-4.0, 4.0, [2, 5])] => |[x]| x.mish();
    hardswish: [between(-5.0, 5.0, [3, 5])] => |[x]| x.hardswish();
    hardsigmoid: [between(-5.0, 5.0, [3, 5])] => |[x]| x.hardsigmoid();
    leaky_relu: [normal([2, 5])] => |[x]| x.leaky_relu(0.2);
    elu: [normal([2, 5])] => |[x]| x.elu(0.7);
    selu: [normal([2, 5])] => |[x]| x.selu();
    softplus: [normal([2, 5])] => |[x]| x.softplus_with(SoftplusOptions::new().beta(2.0).threshold(1.0));
    glu: [normal([4, 3])] => |[x]| x.glu(0);

    embedding: [classes(), normal([4, 3])] => |[ids, weight]| ids.embedding(weight).square();

    layer_norm: [normal([2, 2, 3]), normal([2, 3]), normal([2, 3])] => |[x, w, b]| x.layer_norm_with([2, 3], affine(w, b));
    layer_norm_with_a_bias_only: [normal([2, 4]), normal([4])] => |[x, b]| x.layer_norm_with([4], NormOptions::new().bias(b));
    layer_norm_of_huge_values: [normal([2, 4]), normal([4]), normal([4])] => |[x, w, b]| (x * 1e30).layer_norm_with([4], affine(w, b));
    layer_norm_of_nothing: [normal([0, 3]), normal([3]), normal([3])] => |[x, w, b]| x.layer_norm_with([3], affine(w, b));
    rms_norm: [normal([3, 4]), normal([4])] => |[x, w]| x.rms_norm_with([4], NormOptions::new().weight(w).eps(0.1));
    group_norm: [normal([2, 4, 3]), normal([4]), normal([4])] => |[x, w, b]| x.group_norm_with(2, affine(w, b));
    group_norm_without_positions: [normal([2, 6])] => |[x]| x.group_norm(2);
    batch_norm_in_training: [normal([2, 3, 2, 2]), normal([3]), normal([3])] => |[x, w, b]| {
        x.batch_norm_with(BatchNormOptions::new().weight(w).bias(b).training(true)).0
    };
    batch_norm_by_running_statistics: [normal([2, 2, 3]), normal([2]), normal([2])] => |[x, w, b]| {
        let options = BatchNormOptions::new().running(&Tensor::from([0.5, -1.0]), &Tensor::from([2.0, 0.3]));
        x.batch_norm_with(options.weight(w).bias(b)).0
    };
    normalize: [normal([3, 4])] => |[x]| x.normalize(0) + x.normalize_with(1, NormalizeOptions::new().p(3.0));
    cosine_similarity: [normal([2, 1, 3]), normal([2, 3])] => |[a, b]| a.cosine_similarity(b, -1);

    rotary: [normal([2, 3, 4]), normal([3, 2]), normal([2, 1, 1])] => |[x, cos, sin]| x.rotary(cos, sin);
    rotary_of_neighbours: [normal([3, 6]), normal([3]), normal([3, 3])] => |[x, cos, sin]| {
        x.rotary_with(cos, sin, RotaryOptions::new().interleaved(true))
    };
    rotary_of_nothing: [normal([2, 0]), normal([0])] => |[x, angles]| x.rotary(angles, angles);

    attention: [normal([2, 3, 2]), normal([1, 4, 2]), normal([4, 3])] => |[q, k, v]| q.scaled_dot_product_attention(k, v);
    causal_attention: [normal([3, 2]), normal([4, 2]), normal([4, 2])] => |[q, k, v]| attend([q, k, v], |o| o.causal(true).scale(0.4));
    attention_after_a_cache: [normal([2, 2]), normal([4, 2]), normal([4, 2])] => |[q, k, v]| attend([q, k, v], |o| o.causal_lower_right(true));
    attention_in_a_window: [normal([3, 2]), normal([4, 2]), normal([4, 2])] => |[q, k, v]| attend([q, k, v], |o| o.causal_lower_right(true).sliding_window(2));
    attention_with_a_blind_query: [normal([2, 2]), normal([3, 2]), normal([3, 2]), Tensor::from([[false; 3], [true, false, true]])] => |[q, k, v, mask]| {
        attend([q, k, v], |o| o.mask(mask))
    };
    attention_with_a_bias: [normal([2, 3, 2]), normal([2, 2]), normal([2, 1]), normal([3, 2])] => |[q, k, v, mask]| attend([q, k, v], |o| o.mask(mask));
    attention_with_a_bias_for_each_key: [normal([3, 2]), normal([3, 2]), normal([3])] => |[q, k, mask]| attend([q, k, k], |o| o.mask(mask));
    attention_with_a_bias_for_each_query: [normal([3, 2]), normal([3, 1])] => |[x, mask]| attend([x; 3], |o| o.mask(mask));
    attention_with_dropout: [normal([2, 3, 2]), normal([2, 3, 2]), normal([3, 2])] => |[q, k, v]| attend([q, k, v], |o| o.dropout(0.4));
    grouped_attention: [normal([4, 2, 2]), normal([2, 3, 2]), normal([2, 3, 1])] => |[q, k, v]| attend([q, k, v], |o| o.enable_gqa(true));
    grouped_attention_of_one_query: [normal([4, 1, 2]), normal([2, 3, 2]), normal([4, 1, 3])] => |[q, k, mask]| {
        attend([q, k, k], |o| o.enable_gqa(true).mask(mask).dropout(0.3))
    };
    attention_in_unequal_groups: [normal([6, 1, 2]), normal([2, 2, 2]), normal([3, 2, 1])] => |[q, k, v]| attend([q, k, v], |o| o.enable_gqa(true));
    attention_without_keys: [normal([2, 2]), normal([0, 2]), normal([0, 3])] => |[q, k, v]| q.scaled_dot_product_attention(k, v);

    nll_loss: [normal([2, 3, 2]), classes()] => |[x, target]| {
        x.square().nll_loss_with(target, NllLossOptions::new().weight(&Tensor::from([0.5, 1.0, 2.0])).ignore_index(0))
    };
    l1_loss: [normal([2, 3]), normal([3])] => |[x, target]| x.l1_loss(target);
    smooth_l1_loss: [normal([3, 3]), normal([3])] => |[x, target]| x.smooth_l1_loss_with(target, SmoothL1Options::new().beta(0.8));
    huber_loss: [normal([3, 3]), normal([3])] => |[x, target]| x.huber_loss_with(target, HuberOptions::new().delta(0.8).reduction(Reduction::None));
    binary_cross_entropy: [between(0.1, 0.9, [2, 3]), between(0.1, 0.9, [2, 3]), normal([3])] => |[x, target, weight]| {
        x.binary_cross_entropy_with(target, BceOptions::new().weight(weight))
    };
    binary_cross_entropy_with_logits: [normal([2, 3]), between(0.1, 0.9, [2, 3]), normal([3])] => |[x, target, weight]| {
        x.binary_cross_entropy_with_logits_with(target, BceOptions::new().pos_weight(weight))
    };
    kl_div: [normal([2, 3]), between(0.1, 0.9, [2, 3])] => |[x, target]| {
        x.kl_div(target) + x.kl_div_with(target, KlDivOptions::new().log_target(true).reduction(Reduction::BatchMean))
    };
}
