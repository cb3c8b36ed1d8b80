//! Reads a decoder's [`Settings`] from a GGUF file's metadata, and from which tensors it has.

use crate::failure::{ensure, error};
use crate::networks::activation::Activation;
use crate::networks::llama::settings::{Rope, Scaling, Settings, Variant};
use crate::pretrained::config::Config;
use crate::pretrained::gguf;
use railgrad::io::Gguf;
use railgrad::{Result, nn};

const ARCHITECTURES: [(&str, Variant); 3] =
    [("llama", Variant::Llama), ("qwen2", Variant::Qwen2), ("qwen3", Variant::Qwen3)];

/// What would change the answer, and is not implemented.
const UNIMPLEMENTED: &str = "expert_count attention.clamp_kqv attention.max_alibi_bias \
    attention.scale attention.sliding_window_pattern attn_logit_softcapping embedding_scale \
    final_logit_softcapping logit_scale residual_scale rope.dimension_sections rope.scaling.alpha \
    rope.scaling.yarn_attn_factor rope.scaling.yarn_ext_factor rope.scaling.yarn_log_multiplier";

/// What leaves the network as it is.
const BOOKKEEPING: &str = "expert_used_count pooling_type rope.scaling.finetuned \
    tensor_data_layout use_parallel_residual vocab_size";

pub(super) fn read(file: &Gguf) -> Result<Settings> {
    let (name, variant) = architecture(file)?;
    let mut config = gguf::settings(file, name)?;
    config.refuse(UNIMPLEMENTED)?;
    config.only("attention.causal", true)?;

    let layers = size(&mut config, "block_count")?;
    let count = file.tensors().len();
    let fault = format_args!("`block_count` is {layers}, but there are only {count} tensors");
    config.check(layers <= count, fault)?;
    let width = size(&mut config, "embedding_length")?;
    let heads = size(&mut config, "attention.head_count")?;
    let shared_heads = config.size("attention.head_count_kv", heads)?;
    config.check(
        heads.is_multiple_of(shared_heads),
        "`attention.head_count_kv` does not divide `attention.head_count`",
    )?;
    let head_size = config.size("attention.key_length", width / heads)?;
    config.check(head_size.is_multiple_of(2), "rotary positions need an even size of heads")?;
    config.check(heads.checked_mul(head_size).is_some(), "the heads are too large")?;
    config.only("attention.value_length", head_size)?;
    config.only("rope.dimension_count", head_size)?;
    let context = size(&mut config, "context_length")?;
    let window = Some(config.get("attention.sliding_window", 0)?).filter(|&window| window > 0);
    let (rope, gain) = rope(&mut config, context)?;
    let eps = "attention.layer_norm_rms_epsilon";
    config.check(config.has(eps), format_args!("`{eps}` is missing"))?;

    let table = file.tensors().get("token_embd.weight");
    let table = table.ok_or_else(|| error!(Format, "the weights lack `token_embd.weight`"))?;
    let vocabulary = table.dims().first().copied().unwrap_or(0);
    ensure!(vocabulary > 0, Format, "`token_embd.weight` has no rows");
    let has = |name: &str| file.tensors().contains_key(name);
    let settings = Settings {
        variant,
        vocabulary,
        context,
        width,
        inner: size(&mut config, "feed_forward_length")?,
        heads,
        shared_heads,
        head_size,
        slides: vec![window.is_some(); layers],
        window,
        rope,
        rope_divisors: None,
        local_rope: None,
        scale: gain * gain / (head_size as f64).sqrt(),
        logit_cap: None,
        activation: Activation::Fused(nn::Activation::Silu),
        eps: config.positive(eps, 1.0)?,
        attention_dropout: 0.0,
        qkv_bias: has("blk.0.attn_q.bias"),
        output_bias: has("blk.0.attn_output.bias"),
        mlp_bias: has("blk.0.ffn_up.bias"),
        is_tied: !has("output.weight"),
        padding: None,
    };
    config.skip(BOOKKEEPING);
    config.warn_of_the_rest();
    Ok(settings)
}

fn architecture(file: &Gguf) -> Result<(&'static str, Variant)> {
    let mut general = gguf::settings(file, "general")?;
    general.check(general.has("architecture"), "`architecture` is missing")?;
    // An adapter or a projector names the architecture that it is for.
    let kind = general.text("type", "model")?;
    if ["adapter", "imatrix", "mmproj"].contains(&kind.as_str()) {
        return Err(general.unimplemented("type", format_args!("{kind:?}"), "model"));
    }
    general.choice("architecture", "", &ARCHITECTURES.map(|row| (row.0, row)))
}

/// A size that has no default.
fn size(config: &mut Config, key: &str) -> Result<usize> {
    config.check(config.has(key), format_args!("`{key}` is missing"))?;
    config.size(key, 1)
}

/// The rope, and the factor by which it also lengthens each query and key.
fn rope(config: &mut Config, context: usize) -> Result<(Rope, f64)> {
    let base = config.positive("rope.freq_base", 10_000.0)?;
    let older = config.get("rope.scale_linear", 0.0)?;
    let factor: f64 = config.get("rope.scaling.factor", older)?;
    config.check(factor >= 0.0, "`rope.scaling.factor` is negative")?;
    // 0 stands for none.
    let factor = if factor == 0.0 { 1.0 } else { factor };
    let original = config.get("rope.scaling.original_context_length", 0)?;
    let yarn = Scaling::Yarn {
        factor,
        slow: config.positive("rope.scaling.yarn_beta_slow", 1.0)?,
        fast: config.positive("rope.scaling.yarn_beta_fast", 32.0)?,
        original: if original == 0 { context } else { original },
    };
    let known = [
        ("none", (Scaling::None, 1.0)),
        ("linear", (Scaling::Linear { factor }, 1.0)),
        ("yarn", (yarn, 1.0 + 0.1 * factor.max(1.0).ln())),
    ];
    let (scaling, gain) = config.choice("rope.scaling.type", "linear", &known)?;
    Ok((Rope { base, scaling }, gain * config.positive("rope.scaling.attn_factor", 1.0)?))
}
