//! Activations, norms, attention and losses.

use crate::case::Arguments;
use railgrad::Tensor;
use railgrad::nn::*;

pub fn call(op: &str, a: &Arguments) -> Option<Vec<Tensor>> {
    let (x, target) = (|| a.tensor("input"), || a.tensor("target"));
    Some(vec![match op {
        "gelu" if a.text("approximate") == "tanh" => x().gelu_with(GeluApproximation::Tanh),
        "gelu" => x().gelu(),
        "silu" => x().silu(),
        "selu" => x().selu(),
        "mish" => x().mish(),
        "hardswish" => x().hardswish(),
        "hardsigmoid" => x().hardsigmoid(),
        "leaky_relu" => x().leaky_relu(a.float("negative_slope")),
        "elu" => x().elu(a.float("alpha")),
        "softplus" => x().softplus_with(
            SoftplusOptions::new().beta(a.float("beta")).threshold(a.float("threshold")),
        ),
        "glu" => x().glu(a.int("dim")),
        "embedding" => {
            let padding = a.optional("padding_idx", Arguments::int).into_iter();
            let options = padding.fold(EmbeddingOptions::new(), EmbeddingOptions::padding_idx);
            x().embedding_with(a.tensor("weight"), options)
        }
        "layer_norm" => x().layer_norm_with(a.sizes("normalized_shape"), biased_norm(a)),
        "rms_norm" => x().rms_norm_with(a.sizes("normalized_shape"), norm(a)),
        "group_norm" => x().group_norm_with(a.size("num_groups"), biased_norm(a)),
        "batch_norm" => return Some(batch_norm(a)),
        "normalize" => x().normalize_with(
            a.int("dim"),
            NormalizeOptions::new().p(a.float("p")).eps(a.float("eps")),
        ),
        "cosine_similarity" => {
            let options = CosineOptions::new().eps(a.float("eps"));
            a.tensor("x1").cosine_similarity_with(a.tensor("x2"), a.int("dim"), options)
        }
        "scaled_dot_product_attention" => attention(a),
        "nll_loss" => {
            let options = with(NllLossOptions::new(), a, "weight", NllLossOptions::weight);
            let options = options.ignore_index(a.int("ignore_index")).reduction(a.reduction());
            x().nll_loss_with(target(), options)
        }
        "l1_loss" => x().l1_loss_with(target(), a.reduction()),
        "smooth_l1_loss" => {
            let options = SmoothL1Options::new().beta(a.float("beta"));
            x().smooth_l1_loss_with(target(), options.reduction(a.reduction()))
        }
        "huber_loss" => {
            let options = HuberOptions::new().delta(a.float("delta"));
            x().huber_loss_with(target(), options.reduction(a.reduction()))
        }
        "binary_cross_entropy" => x().binary_cross_entropy_with(target(), bce(a)),
        "binary_cross_entropy_with_logits" => {
            let options = with(bce(a), a, "pos_weight", BceOptions::pos_weight);
            x().binary_cross_entropy_with_logits_with(target(), options)
        }
        "kl_div" => {
            let options = KlDivOptions::new().log_target(a.flag("log_target"));
            x().kl_div_with(target(), options.reduction(a.reduction()))
        }
        _ => return None,
    }])
}

/// `options` with the tensor of that name set, if the call has one.
pub fn with<O>(options: O, a: &Arguments, name: &str, set: fn(O, &Tensor) -> O) -> O {
    a.optional(name, Arguments::tensor).into_iter().fold(options, set)
}

fn norm(a: &Arguments) -> NormOptions {
    with(NormOptions::new().eps(a.float("eps")), a, "weight", NormOptions::weight)
}

fn biased_norm(a: &Arguments) -> NormOptions {
    with(norm(a), a, "bias", NormOptions::bias)
}

fn bce(a: &Arguments) -> BceOptions {
    with(BceOptions::new().reduction(a.reduction()), a, "weight", BceOptions::weight)
}

fn batch_norm(a: &Arguments) -> Vec<Tensor> {
    let mut options = BatchNormOptions::new()
        .training(a.flag("training"))
        .momentum(a.float("momentum"))
        .eps(a.float("eps"));
    options = with(options, a, "weight", BatchNormOptions::weight);
    options = with(options, a, "bias", BatchNormOptions::bias);
    if let Some(mean) = a.optional("running_mean", Arguments::tensor) {
        options = options.running(mean, a.tensor("running_var"));
    }
    let (output, running) = a.tensor("input").batch_norm_with(options);
    [output].into_iter().chain(running.into_iter().flat_map(<[_; 2]>::from)).collect()
}

fn attention(a: &Arguments) -> Tensor {
    let options =
        AttentionOptions::new().causal(a.flag("is_causal")).enable_gqa(a.flag("enable_gqa"));
    let options =
        a.optional("scale", Arguments::float).into_iter().fold(options, AttentionOptions::scale);
    let options = with(options, a, "attn_mask", AttentionOptions::mask);
    a.tensor("query").scaled_dot_product_attention_with(a.tensor("key"), a.tensor("value"), options)
}
