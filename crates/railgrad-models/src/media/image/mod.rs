//! From an image file to the tensor that a model was trained on.

mod decode;
mod processor;
mod resample;

use crate::failure::in_file;
use crate::pretrained::config::Config;
use crate::pretrained::source::Source;
use railgrad::{DType, Result, Tensor};
use resample::{Axis, BICUBIC, BILINEAR, Filter, LANCZOS};
use std::fs::File;
use std::io::{BufRead, BufReader, Cursor, Seek};
use std::path::Path;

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
    /// That of the model whose `config` this is: timm has it in there, and transformers beside it.
    pub fn load(source: &Source, mut config: Config) -> Result<Self> {
        if config.has("architecture") {
            config.check(config.has("pretrained_cfg"), "`pretrained_cfg` is missing")?;
            return Self::of_timm(config.section_or_empty("pretrained_cfg")?);
        }
        processor::preparation(
            source.processor("image_processor")?,
            &config.text("model_type", "")?,
        )
    }

    /// From timm's `pretrained_cfg`.
    fn of_timm(mut config: Config) -> Result<Self> {
        let [_, rows, cols] = config.get("input_size", [3, 224, 224])?;
        let share = crop_share(&mut config)?;
        let crop = [rows, cols];
        let scaled = crop.map(|side| (side as f64 / share) as usize);
        let squashes =
            config.choice("crop_mode", "center", &[("center", false), ("squash", true)])?;
        if !squashes && rows != cols {
            return Err(config.unimplemented("input_size", format_args!("{crop:?}"), "squares"));
        }
        config.refuse("crop_border_pixels label_offset")?;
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

    fn checked(self, config: &Config) -> Result<Self> {
        let fits = self.crop.iter().all(|side| (1..=MAX_SIDE).contains(side));
        config.check(
            fits,
            format_args!("an image's sides must be from 1 to {MAX_SIDE}, but are {:?}", self.crop),
        )?;
        let resized = match self.resize {
            Resize::ShorterSide(side) => [side; 2],
            Resize::Exactly(size) => size,
        };
        // The smallest `crop_pct` asks for so much.
        let holds = |dim: usize| (self.crop[dim]..=100 * MAX_SIDE).contains(&resized[dim]);
        config.check(
            holds(0) && holds(1),
            format_args!("a crop of {:?} cannot be cut from a size of {resized:?}", self.crop),
        )?;
        config.check(!self.std.contains(&0.0), "a standard deviation is 0").map(|()| self)
    }

    /// The rows and columns of a prepared image.
    pub fn size(&self) -> [usize; 2] {
        self.crop
    }

    /// The `[3, rows, columns]` of `f32` for a JPEG or PNG file.
    pub fn of_file(&self, path: &Path) -> Result<Tensor> {
        let image = File::open(path).map_err(in_file(path)).and_then(|file| {
            self.apply(BufReader::new(file)).map_err(|error| error.context(path.display()))
        });
        image.map_err(|error| error.context("cannot read the image"))
    }

    /// The same for the bytes of such a file.
    pub fn of_bytes(&self, bytes: &[u8]) -> Result<Tensor> {
        self.apply(Cursor::new(bytes)).map_err(|error| error.context("cannot read the image"))
    }

    fn apply(&self, file: impl BufRead + Seek) -> Result<Tensor> {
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
