//! From an image file to the tensor that a model was trained on.

mod decode;
mod resample;

use crate::pretrained::config::Config;
use railgrad::{DType, Result, Tensor};
use resample::{Axis, BICUBIC, BILINEAR, Filter, LANCZOS};
use serde_json::Value;
use std::io::{BufRead, Seek};

/// The longest side that a config may ask for.
const MAX_SIDE: usize = 1 << 13;

/// The size that an image is brought to before it is cropped.
#[derive(Clone, Copy, Debug)]
enum Resize {
    ShorterSide(usize),
    Exactly([usize; 2]),
}

#[derive(Clone, Debug)]
pub(crate) struct Preparation {
    resize: Resize,
    filter: Filter,
    /// The rows and columns that are kept, from the middle.
    crop: [usize; 2],
    /// Whether half an odd margin is rounded to even, as torchvision does, and not down.
    rounds_margin: bool,
    /// What a byte is divided by.
    range: f64,
    mean: [f32; 3],
    std: [f32; 3],
}

/// The share of the resized image that is kept.
fn crop_share(config: &mut Config) -> Result<f64> {
    let share = config.get("crop_pct", 0.875)?;
    config.check(
        (0.01..=1.0).contains(&share),
        format_args!("`crop_pct` must be from 0.01 to 1, but is {share}"),
    )?;
    Ok(share)
}

impl Preparation {
    /// From timm's `pretrained_cfg`.
    pub fn of_timm(mut config: Config) -> Result<Self> {
        let [_, rows, cols] = config.get("input_size", [3, 224, 224])?;
        let (share, crop) = (crop_share(&mut config)?, [rows, cols]);
        let scaled = crop.map(|side| (side as f64 / share) as usize);
        let squashes =
            config.choice("crop_mode", "center", &[("center", false), ("squash", true)])?;
        if !squashes && rows != cols {
            return Err(config.unimplemented("input_size", format_args!("{crop:?}"), "squares"));
        }
        config.refuse("crop_border_pixels custom_load label_offset")?;
        let filters = [("bicubic", BICUBIC), ("bilinear", BILINEAR), ("lanczos", LANCZOS)];
        Self {
            resize: if squashes { Resize::Exactly(scaled) } else { Resize::ShorterSide(scaled[0]) },
            filter: config.choice("interpolation", "bicubic", &filters)?,
            crop,
            rounds_margin: true,
            range: 255.0,
            mean: config.get("mean", [0.485, 0.456, 0.406])?,
            std: config.get("std", [0.229, 0.224, 0.225])?,
        }
        .checked(&config)
    }

    /// From transformers' `preprocessor_config.json`. Its ResNets use the processor of ConvNeXt.
    pub fn of_transformers(mut config: Config) -> Result<Self> {
        let older = config.text("feature_extractor_type", "ConvNextImageProcessor")?;
        let names =
            ["ConvNextImageProcessor", "ConvNextImageProcessorFast", "ConvNextFeatureExtractor"];
        config.choice("image_processor_type", &older, &names.map(|name| (name, ())))?;
        config.only("do_resize", true)?;
        config.refuse("default_to_square do_center_crop do_pad")?;
        let size = config.get("size", Value::from(384))?;
        let side = size.get("shortest_edge").unwrap_or(&size).as_u64();
        let side =
            side.ok_or_else(|| config.unimplemented("size", &size, "shortest_edge"))? as usize;
        let scaled = (side as f64 / crop_share(&mut config)?) as usize;
        let filter = match config.get("resample", 3)? {
            1 => LANCZOS,
            2 => BILINEAR,
            3 => BICUBIC,
            other => return Err(config.unimplemented("resample", other, "1, 2, 3")),
        };
        let range = config.positive("rescale_factor", 1.0 / 255.0)?.recip();
        let moments = [config.get("image_mean", [0.5; 3])?, config.get("image_std", [0.5; 3])?];
        let [mean, std] =
            if config.get("do_normalize", true)? { moments } else { [[0.0; 3], [1.0; 3]] };
        let preparation = Self {
            resize: if side < 384 {
                Resize::ShorterSide(scaled)
            } else {
                Resize::Exactly([side; 2])
            },
            filter,
            crop: [side; 2],
            rounds_margin: false,
            range: if config.get("do_rescale", true)? { range } else { 1.0 },
            mean,
            std,
        }
        .checked(&config);
        config.skip("crop_size data_format do_convert_rgb processor_class");
        config.warn_of_the_rest();
        preparation
    }

    fn checked(self, config: &Config) -> Result<Self> {
        let fits = self.crop.iter().all(|side| (1..=MAX_SIDE).contains(side));
        config.check(
            fits,
            format_args!("an image's sides must be from 1 to {MAX_SIDE}, but are {:?}", self.crop),
        )?;
        config.check(!self.std.contains(&0.0), "a standard deviation is 0").map(|()| self)
    }

    /// The `[3, rows, columns]` of `f32` for a JPEG or PNG file.
    pub fn apply(&self, file: impl BufRead + Seek) -> Result<Tensor> {
        let pixels = decode::upright_rgb(file)?;
        let own = [pixels.dim_size(0), pixels.dim_size(1)];
        let resized = match self.resize {
            Resize::ShorterSide(side) => {
                own.map(|len| (len as u64 * side as u64 / own[0].min(own[1]) as u64) as usize)
            }
            Resize::Exactly(size) => size,
        };
        let axes = [0, 1].map(|dim| {
            let margin = (resized[dim] - self.crop[dim]) as f64 / 2.0;
            let start = if self.rounds_margin { margin.round_ties_even() } else { margin } as usize;
            Axis::new(self.filter, own[dim], resized[dim], start..start + self.crop[dim])
        });
        let scaled = resample::resize(&pixels, &axes)?.to_dtype(DType::F32) / self.range;
        Ok(((scaled - Tensor::from(self.mean)) / Tensor::from(self.std)).permute([2, 0, 1]))
    }
}
