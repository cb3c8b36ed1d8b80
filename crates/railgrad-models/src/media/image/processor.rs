//! Reads how transformers' image processors prepare an image.

use super::resample::{BICUBIC, BILINEAR, LANCZOS};
use super::{Preparation, Resize, crop_share};
use crate::pretrained::config::Config;
use railgrad::Result;
use serde_json::Value;

/// What a class of processor does where its file is silent.
#[derive(Clone, Copy)]
struct Class {
    /// None for ConvNeXt's, which has a rule of its own.
    resize: Option<Resize>,
    crops: bool,
    /// Pillow's number for the filter.
    resample: u8,
    mean: [f32; 3],
    std: [f32; 3],
}

const CROP: Resize = Resize::Exactly([224; 2]);

const VIT: Class =
    Class { resize: Some(CROP), crops: false, resample: 2, mean: [0.5; 3], std: [0.5; 3] };

const BIT: Class = Class {
    resize: Some(Resize::ShorterSide(224)),
    crops: true,
    resample: 3,
    mean: [0.481_454_66, 0.457_827_5, 0.408_210_73],
    std: [0.268_629_54, 0.261_302_6, 0.275_777_1],
};

const CLASSES: [(&str, Class); 5] = [
    ("Bit", BIT),
    ("CLIP", BIT),
    ("ConvNext", Class { resize: None, resample: 3, ..VIT }),
    ("DeiT", Class { resize: Some(Resize::Exactly([256; 2])), crops: true, resample: 3, ..VIT }),
    ("ViT", VIT),
];

/// The class that the `config` names, or else the one of the `model_type`.
fn class(config: &mut Config, model_type: &str) -> Result<Class> {
    let default = match model_type {
        "resnet" => "ConvNext",
        "vit" => "ViT",
        _ => "Bit",
    };
    let older = config.text("feature_extractor_type", default)?;
    let name = config.text("image_processor_type", &older)?;
    let endings =
        ["", "FeatureExtractor", "ImageProcessor", "ImageProcessorFast", "ImageProcessorPil"];
    let is_named = |stem: &str| name.strip_prefix(stem).is_some_and(|rest| endings.contains(&rest));
    CLASSES.iter().find(|(stem, _)| is_named(stem)).map(|&(_, class)| class).ok_or_else(|| {
        let known = CLASSES.map(|(stem, _)| format!("{stem}ImageProcessor")).join(", ");
        config.unimplemented("image_processor_type", format_args!("{name:?}"), &known)
    })
}

/// The size that `key` gives. A lone number is a side of the same kind as in the `default`.
fn size(config: &mut Config, key: &str, default: Resize) -> Result<Resize> {
    let Some(mut given) = config.optional::<Value>(key)? else { return Ok(default) };
    if let Some(entries) = given.as_object_mut() {
        entries.retain(|_, value| !value.is_null());
    }
    let side = |value: &Value| value.as_u64().and_then(|side| usize::try_from(side).ok());
    let exactly = |rows, cols| Some(Resize::Exactly([side(rows)?, side(cols)?]));
    let size = match (&given, default) {
        (Value::Array(sides), _) if sides.len() == 2 => exactly(&sides[0], &sides[1]),
        (Value::Object(sides), _) if sides.len() == 2 => exactly(&given["height"], &given["width"]),
        (Value::Object(sides), _) if sides.len() == 1 => {
            side(&given["shortest_edge"]).map(Resize::ShorterSide)
        }
        (_, Resize::ShorterSide(_)) => side(&given).map(Resize::ShorterSide),
        (_, Resize::Exactly(_)) => exactly(&given, &given),
    };
    size.ok_or_else(|| config.unimplemented(key, &given, "shortest_edge, or height and width"))
}

/// ConvNeXt's resizing and crop: a small image is cropped from a larger one, and a large one squashed.
fn of_convnext(config: &mut Config) -> Result<(Resize, [usize; 2])> {
    config.refuse("default_to_square do_center_crop")?;
    let Resize::ShorterSide(side) = size(config, "size", Resize::ShorterSide(384))? else {
        return Err(config.unimplemented("size", "height and width", "shortest_edge"));
    };
    let scaled = (side as f64 / crop_share(config)?) as usize;
    let resize = if side < 384 { Resize::ShorterSide(scaled) } else { Resize::Exactly([side; 2]) };
    Ok((resize, [side; 2]))
}

/// The resizing and the crop of the other classes.
fn of_others(config: &mut Config, default: Resize, crops: bool) -> Result<(Resize, [usize; 2])> {
    config.only("default_to_square", matches!(default, Resize::Exactly(_)))?;
    let resize = size(config, "size", default)?;
    let crops = config.get("do_center_crop", crops)?;
    match if crops { size(config, "crop_size", CROP)? } else { resize } {
        Resize::Exactly(crop) => Ok((resize, crop)),
        Resize::ShorterSide(_) => Err(config.unimplemented(
            "do_center_crop",
            crops,
            "a size or a crop with a height and a width",
        )),
    }
}

/// A figure for each channel, which may be given once for all.
fn per_channel(config: &mut Config, key: &str, default: [f32; 3]) -> Result<[f32; 3]> {
    let lone = config.clone().get::<f32>(key, f32::NAN).ok().filter(|value| !value.is_nan());
    lone.map_or_else(|| config.get(key, default), |value| Ok([value; 3]))
}

/// What the `config` of a processor says, for a network of that `model_type`.
pub(super) fn preparation(mut config: Config, model_type: &str) -> Result<Preparation> {
    let class = class(&mut config, model_type)?;
    config.only("do_resize", true)?;
    config.refuse("do_pad")?;
    let (resize, crop) = match class.resize {
        None => of_convnext(&mut config)?,
        Some(default) => of_others(&mut config, default, class.crops)?,
    };
    let filter = match config.get("resample", class.resample)? {
        1 => LANCZOS,
        2 => BILINEAR,
        3 => BICUBIC,
        other => return Err(config.unimplemented("resample", other, "1, 2, 3")),
    };
    let range = config.positive("rescale_factor", 1.0 / 255.0)?.recip();
    let mean = per_channel(&mut config, "image_mean", class.mean)?;
    let std = per_channel(&mut config, "image_std", class.std)?;
    let normalizes = config.get("do_normalize", true)?;
    let preparation = Preparation {
        resize,
        filter,
        crop,
        rounds_margin: false,
        range: if config.get("do_rescale", true)? { range } else { 1.0 },
        mean: if normalizes { mean } else { [0.0; 3] },
        std: if normalizes { std } else { [1.0; 3] },
    }
    .checked(&config);
    config.skip("crop_size data_format do_convert_rgb image_mean image_std processor_class");
    config.warn_of_the_rest();
    preparation
}
