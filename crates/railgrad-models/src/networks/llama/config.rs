//! Reads a decoder's [`Settings`] from `config.json`, with the keys of transformers 4 or 5.

use super::settings::{Rope, Scaling, Settings, Variant};
use crate::networks::activation::Activation;
use crate::pretrained::config::Config;
use crate::pretrained::json::Object;
use railgrad::Result;

/// In the order of [`VARIANTS`].
pub(crate) const MODEL_TYPES: [&str; 5] = ["llama", "mistral", "qwen2", "qwen3", "gemma3_text"];

/// A variant, with what transformers assumes of it where the file is silent.
struct Defaults {
    variant: Variant,
    /// Its classes beside [`Variant::architecture`].
    other_architectures: &'static [&'static str],
    vocabulary: usize,
    context: usize,
    layers: usize,
    width: usize,
    inner: usize,
    heads: usize,
    shared_heads: Option<usize>,
    head_size: Option<usize>,
}

const LLAMA: Defaults = Defaults {
    variant: Variant::Llama,
    other_architectures: &["LLaMAForCausalLM", "LlamaModel"],
    vocabulary: 32_000,
    context: 2048,
    layers: 32,
    width: 4096,
    inner: 11_008,
    heads: 32,
    shared_heads: None,
    head_size: None,
};

const MISTRAL: Defaults = Defaults {
    variant: Variant::Mistral,
    other_architectures: &["MistralModel"],
    context: 131_072,
    inner: 14_336,
    shared_heads: Some(8),
    ..LLAMA
};

const QWEN2: Defaults = Defaults {
    variant: Variant::Qwen2,
    other_architectures: &["Qwen2Model"],
    vocabulary: 151_936,
    context: 32_768,
    inner: 22_016,
    shared_heads: Some(32),
    ..LLAMA
};

const QWEN3: Defaults = Defaults {
    variant: Variant::Qwen3,
    other_architectures: &["Qwen3Model"],
    head_size: Some(128),
    ..QWEN2
};

const GEMMA3: Defaults = Defaults {
    variant: Variant::Gemma3,
    other_architectures: &["Gemma3TextModel"],
    vocabulary: 262_208,
    context: 131_072,
    layers: 26,
    width: 2304,
    inner: 9216,
    heads: 8,
    shared_heads: Some(4),
    head_size: Some(256),
};

const VARIANTS: [Defaults; 5] = [LLAMA, MISTRAL, QWEN2, QWEN3, GEMMA3];

pub(super) fn read(mut config: Config) -> Result<Settings> {
    let named = config.family(&MODEL_TYPES, "be loaded as this network")?;
    let nth = MODEL_TYPES.iter().position(|&name| name == named).expect("one of those");
    let defaults = &VARIANTS[nth];
    let variant = defaults.variant;
    let architectures = [&[variant.architecture()], defaults.other_architectures].concat();
    config.expect_model(MODEL_TYPES[nth], &architectures)?;

    let width = config.size("hidden_size", defaults.width)?;
    let heads = config.size("num_attention_heads", defaults.heads)?;
    let shared_heads =
        nullable_size(&mut config, "num_key_value_heads", defaults.shared_heads)?.unwrap_or(heads);
    config.check(
        heads.is_multiple_of(shared_heads),
        "`num_key_value_heads` does not divide `num_attention_heads`",
    )?;
    let head_size = config.size("head_dim", defaults.head_size.unwrap_or(width / heads))?;
    config.check(head_size.is_multiple_of(2), "rotary positions need an even `head_dim`")?;
    let context = config.size("max_position_embeddings", defaults.context)?;
    let layers = config.size("num_hidden_layers", defaults.layers)?;
    let (window, slides) = sliding_layers(&mut config, variant, layers)?;
    let (rope, local_rope) = ropes(&mut config, variant, context)?;
    let is_gemma = variant == Variant::Gemma3;
    let activation = match is_gemma {
        true => Activation::read(&mut config, "hidden_activation", "gelu_pytorch_tanh")?,
        false => Activation::read(&mut config, "hidden_act", "silu")?,
    };
    let squared_divisor = match is_gemma {
        true => config.positive("query_pre_attn_scalar", 256.0)?,
        false => head_size as f64,
    };
    let is_capped = is_gemma && config.has("final_logit_softcapping");
    let logit_cap = is_capped.then(|| config.positive("final_logit_softcapping", 1.0));
    let attention_bias = match variant {
        Variant::Mistral | Variant::Qwen2 => false,
        Variant::Llama | Variant::Qwen3 | Variant::Gemma3 => config.get("attention_bias", false)?,
    };
    let settings = Settings {
        variant,
        vocabulary: config.size("vocab_size", defaults.vocabulary)?,
        context,
        width,
        inner: config.size("intermediate_size", defaults.inner)?,
        heads,
        shared_heads,
        head_size,
        slides,
        window,
        rope,
        rope_divisors: None,
        local_rope,
        scale: squared_divisor.sqrt().recip(),
        logit_cap: logit_cap.transpose()?,
        activation,
        eps: config.positive("rms_norm_eps", 1e-6)?,
        attention_dropout: config.probability("attention_dropout", 0.0)?,
        qkv_bias: attention_bias || variant == Variant::Qwen2,
        output_bias: attention_bias,
        mlp_bias: variant == Variant::Llama && config.get("mlp_bias", false)?,
        is_tied: config.get("tie_word_embeddings", is_gemma)?,
        padding: config.optional("pad_token_id")?.or(is_gemma.then_some(0)),
    };
    config.only("is_causal", true)?;
    config.refuse("use_bidirectional_attention")?;
    config
        .skip("cache_implementation is_decoder is_llama_config max_sequence_length pretraining_tp");
    config.finish().map(|()| settings)
}

/// A size that is the `default` if it is absent, but none if it is null.
fn nullable_size(config: &mut Config, key: &str, default: Option<usize>) -> Result<Option<usize>> {
    match config.has(key) {
        true => config.size(key, 1).map(Some),
        false => Ok(default.filter(|_| !config.to_object().contains_key(key))),
    }
}

/// The window, and for each layer whether it attends within that.
fn sliding_layers(
    config: &mut Config,
    variant: Variant,
    layers: usize,
) -> Result<(Option<usize>, Vec<bool>)> {
    let mut has_window = true;
    let usual: Vec<_> = match variant {
        Variant::Llama => return Ok((None, vec![false; layers])),
        Variant::Mistral => vec![true; layers],
        Variant::Qwen2 | Variant::Qwen3 => {
            has_window = config.get("use_sliding_window", false)?;
            let first: usize = config.get("max_window_layers", 28)?;
            (0..layers).map(|layer| layer >= first).collect()
        }
        Variant::Gemma3 => {
            let period = config.size("sliding_window_pattern", 6)?;
            (1..=layers).map(|count| !count.is_multiple_of(period)).collect()
        }
    };
    let window =
        if has_window { nullable_size(config, "sliding_window", Some(4096))? } else { None };
    config.skip("sliding_window");
    let Some(kinds) = config.optional::<Vec<String>>("layer_types")? else {
        return Ok((window, usual));
    };
    config.check(kinds.len() == layers, "`layer_types` needs an entry for each layer")?;
    let slides = |kind: &String| match kind.as_str() {
        "full_attention" => Ok(false),
        "sliding_attention" => {
            let fault = "`layer_types` has sliding layers, but no `sliding_window` is in use";
            config.check(window.is_some(), fault).map(|()| true)
        }
        _ => Err(config.unimplemented("layer_types", kind, "full_attention, sliding_attention")),
    };
    Ok((window, kinds.iter().map(slides).collect::<Result<_>>()?))
}

/// The rope, and that of the sliding layers if they have their own.
fn ropes(config: &mut Config, variant: Variant, context: usize) -> Result<(Rope, Option<Rope>)> {
    config.only("partial_rotary_factor", 1)?;
    let mut newer = config.section_or_empty("rope_parameters")?;
    if variant != Variant::Gemma3 {
        let section = config.section("rope_scaling")?.unwrap_or(newer);
        let base = config.positive("rope_theta", 10_000.0)?;
        return Ok((rope(section, config, base, context)?, None));
    }
    let mut global: Object = newer.get("full_attention", Object::new())?;
    global.extend(config.get("rope_scaling", Object::new())?);
    let global = Config::new("config.json: the rope of `full_attention`", global.into())?;
    let local = newer.section_or_empty("sliding_attention")?;
    newer.finish_strictly()?;
    let base = config.positive("rope_theta", 1_000_000.0)?;
    let local_base = config.positive("rope_local_base_freq", 10_000.0)?;
    Ok((rope(global, config, base, context)?, Some(rope(local, config, local_base, context)?)))
}

/// The rope that a `section` of the `config` describes, with that `base` unless it has its own.
fn rope(mut section: Config, config: &mut Config, base: f64, context: usize) -> Result<Rope> {
    let base = section.positive("rope_theta", base)?;
    section.only("partial_rotary_factor", 1)?;
    let original = section.size("original_max_position_embeddings", context)?;
    let original = config.size("original_max_position_embeddings", original)?;
    let factor = section.positive("factor", 1.0)?;
    let older_name = section.text("type", "default")?;
    let scaling = match section.text("rope_type", &older_name)?.as_str() {
        "default" => {
            section.check(factor == 1.0, "a `factor` needs a `rope_type`")?;
            Scaling::None
        }
        // It slows them only past the context, which is never reached.
        "dynamic" => Scaling::None,
        "linear" => Scaling::Linear { factor },
        "llama3" => {
            let low = section.required("low_freq_factor")?;
            let high = section.required("high_freq_factor")?;
            section.check(low < high, "`low_freq_factor` must be below `high_freq_factor`")?;
            Scaling::Llama3 { factor, low, high, original }
        }
        other => {
            let known = "default, dynamic, linear, llama3";
            return Err(section.unimplemented("rope_type", format_args!("{other:?}"), known));
        }
    };
    section.finish_strictly().map(|()| Rope { base, scaling })
}
