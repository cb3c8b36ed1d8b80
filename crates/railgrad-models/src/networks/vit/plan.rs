//! Reads the shape of a vision transformer from transformers' config or from timm's.

use super::backbone::Dropouts;
use super::variant::{MODEL_TYPES, Variant};
use crate::networks::activation::Activation;
use crate::pretrained::config::Config;
use crate::pretrained::json::Object;
use railgrad::Result;

/// timm's sizes: the name, and the width, the blocks and the heads.
const SIZES: [(&str, [usize; 3]); 5] = [
    ("tiny", [192, 12, 3]),
    ("small", [384, 12, 6]),
    ("base", [768, 12, 12]),
    ("large", [1024, 24, 16]),
    ("huge", [1280, 32, 16]),
];

/// How timm's names end: whether there is LayerScale, and the registers.
const ENDINGS: [(&str, (bool, usize)); 4] =
    [("224", (false, 0)), ("384", (false, 0)), ("dinov2", (true, 0)), ("reg4_dinov2", (true, 4))];

pub(super) struct Plan {
    pub variant: Variant,
    pub channels: usize,
    pub image: [usize; 2],
    pub patch: [usize; 2],
    pub width: usize,
    pub layers: usize,
    pub heads: usize,
    pub head_size: usize,
    pub inner: usize,
    /// None for a SwiGLU.
    pub activation: Option<Activation>,
    pub has_qkv_bias: bool,
    pub has_scales: bool,
    /// Whether the class token has a learned position.
    pub places_class_token: bool,
    pub registers: usize,
    pub eps: f64,
    pub dropouts: Dropouts,
    /// The outputs of a pooler, if the checkpoint has one, and its activation.
    pub pooler: (usize, Activation),
    /// The outputs of a head, if the checkpoint has one.
    pub classes: usize,
    /// Whether the config says that it has.
    pub needs_head: bool,
}

/// The rows and columns that `key` gives, as a pair or as one number for both.
fn sides(config: &mut Config, key: &str, default: [usize; 2]) -> Result<[usize; 2]> {
    if config.to_object().get(key).is_some_and(|value| value.is_number()) {
        return Ok([config.size(key, 1)?; 2]);
    }
    let sides = config.sizes(key, &default)?;
    config.check(sides.len() == 2, format_args!("`{key}` must be one number or two"))?;
    Ok([sides[0], sides[1]])
}

/// The width, blocks and heads, the patch's side, and the ending's meaning in a name of timm's.
fn parse_timm_name(name: &str) -> Option<([usize; 3], usize, (bool, usize))> {
    let rest = name.strip_prefix("vit_").or(name.strip_prefix("deit_"))?;
    let (size, rest) = rest.split_once("_patch")?;
    let (patch, ending) = rest.split_once('_')?;
    let &(_, size) = SIZES.iter().find(|&&(known, _)| known == size)?;
    let &(_, ending) = ENDINGS.iter().find(|&&(known, _)| known == ending)?;
    Some((size, patch.parse().ok()?, ending))
}

impl Plan {
    pub fn new(config: Config) -> Result<Self> {
        let place = config.clone();
        let plan = match config.has("architecture") {
            true => Self::of_timm(config)?,
            false => Self::of_transformers(config)?,
        };
        place.check(!plan.grid().contains(&0), "a patch is larger than the image")?;
        Ok(plan)
    }

    /// The rows and columns of patches.
    pub fn grid(&self) -> [usize; 2] {
        [0, 1].map(|dim| self.image[dim] / self.patch[dim])
    }

    fn of_transformers(mut config: Config) -> Result<Self> {
        config.family(&MODEL_TYPES.map(|(name, _)| name), "be loaded as this network")?;
        let variant = config.clone().choice("model_type", "", &MODEL_TYPES)?;
        let [bare, headed] = [false, true].map(|has_head| variant.architecture(has_head));
        let needs_head =
            config.clone().get("architectures", Vec::<String>::new())?.contains(&headed);
        config.expect_model(variant.model_type().unwrap_or_default(), &[&bare, &headed])?;
        let is_dino = variant != Variant::Vit;
        let width = config.size("hidden_size", 768)?;
        let heads = config.size("num_attention_heads", 12)?;
        let activation = Activation::read(&mut config, "hidden_act", "gelu")?;
        let is_gated = is_dino && config.get("use_swiglu_ffn", false)?;
        let inner = match is_dino {
            true => (width as f64 * config.positive("mlp_ratio", 4.0)?) as u32 as usize,
            false => config.size("intermediate_size", 3072)?,
        };
        let hidden = config.probability("hidden_dropout_prob", 0.0)?;
        let labels: Option<Object> = config.optional("id2label")?;
        let default_patch = if variant == Variant::Dinov2 { 14 } else { 16 };
        let plan = Self {
            variant,
            channels: config.size("num_channels", 3)?,
            image: sides(&mut config, "image_size", [224; 2])?,
            patch: sides(&mut config, "patch_size", [default_patch; 2])?,
            width,
            layers: config.size("num_hidden_layers", 12)?,
            heads,
            head_size: config.size("head_dim", width / heads)?,
            // Three matrices hold about as many weights as two of the full size would.
            inner: if is_gated {
                (inner / 3 * 2 + inner % 3 / 2).next_multiple_of(8)
            } else {
                inner
            },
            activation: (!is_gated).then_some(activation),
            has_qkv_bias: config.get("qkv_bias", true)?,
            has_scales: is_dino,
            places_class_token: true,
            registers: match variant {
                Variant::Dinov2WithRegisters => config.get("num_register_tokens", 4)?,
                _ => 0,
            },
            eps: config.positive("layer_norm_eps", if is_dino { 1e-6 } else { 1e-12 })?,
            dropouts: Dropouts {
                tokens: hidden,
                attention: config.probability("attention_probs_dropout_prob", 0.0)?,
                residual: if is_dino { 0.0 } else { hidden },
                path: if is_dino { config.probability("drop_path_rate", 0.0)? } else { 0.0 },
            },
            pooler: (
                config.size("pooler_output_size", width)?,
                Activation::read(&mut config, "pooler_act", "tanh")?,
            ),
            classes: config.get("num_labels", labels.map_or(2, |labels| labels.len()))?,
            needs_head,
        };
        // These concern initial values or other heads, or are not read by transformers either.
        config.skip(
            "apply_layernorm encoder_stride interpolate_antialias interpolate_offset \
             layerscale_value out_features out_indices reshape_hidden_states stage_names \
             use_mask_token",
        );
        config.finish().map(|()| plan)
    }

    fn of_timm(mut config: Config) -> Result<Self> {
        let name: String = config.required("architecture")?;
        let Some(([width, layers, heads], patch, (has_scales, registers))) = parse_timm_name(&name)
        else {
            let known = "vit_ and deit_, tiny to huge, that end in 224, 384 or dinov2; and ResNets";
            return Err(config.unimplemented("architecture", format_args!("{name:?}"), known));
        };
        let mut pretrained = config.section_or_empty("pretrained_cfg")?;
        let mut args = config.section_or_empty("model_args")?;
        let [channels, rows, cols] = pretrained.get("input_size", [3, 224, 224])?;
        let width = args.size("embed_dim", width)?;
        let heads = args.size("num_heads", heads)?;
        args.check(width.is_multiple_of(heads), "`num_heads` does not divide `embed_dim`")?;
        let classes = config.get("num_classes", pretrained.get("num_classes", 1000)?)?;
        let classes = args.get("num_classes", classes)?;
        let gelu = Activation::Fused(railgrad::nn::Activation::Gelu);
        let plan = Self {
            variant: Variant::Timm,
            channels: args.size("in_chans", channels)?,
            image: sides(&mut args, "img_size", [rows, cols])?,
            patch: sides(&mut args, "patch_size", [patch; 2])?,
            width,
            layers: args.size("depth", layers)?,
            heads,
            head_size: width / heads,
            inner: (width as f64 * args.positive("mlp_ratio", 4.0)?) as u32 as usize,
            activation: Some(gelu),
            has_qkv_bias: args.get("qkv_bias", true)?,
            has_scales,
            places_class_token: registers == 0,
            registers,
            eps: 1e-6,
            dropouts: Dropouts::default(),
            pooler: (width, gelu),
            classes,
            needs_head: classes > 0,
        };
        args.only("global_pool", "token")?;
        args.skip("dynamic_img_size");
        args.finish_strictly()?;
        config.only("global_pool", "token")?;
        config.skip("label_descriptions label_names num_features");
        config.finish().map(|()| plan)
    }
}
