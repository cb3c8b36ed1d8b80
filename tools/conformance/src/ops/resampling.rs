//! Resizing, and sampling on a grid.

use crate::case::{Arguments, float, list};
use railgrad::Tensor;
use railgrad::nn::{GridOptions, GridPadding, InterpolateOptions, Interpolation};

pub fn call(op: &str, a: &Arguments) -> Option<Vec<Tensor>> {
    let x = || a.tensor("input");
    let aligned = || GridOptions::new().align_corners(a.flag("align_corners"));
    Some(vec![match op {
        "grid_sample" => {
            x().grid_sample_with(a.tensor("grid"), aligned().mode(mode(a)).padding_mode(padding(a)))
        }
        "affine_grid" => a.tensor("theta").affine_grid_with(a.sizes("size"), aligned()),
        "interpolate" => x().interpolate_with(resize_options(a)),
        "resize" => x().interpolate_with(resize_options(a).antialias(a.flag("antialias"))),
        "pixel_shuffle" => x().pixel_shuffle(a.size("upscale_factor")),
        "pixel_unshuffle" => x().pixel_unshuffle(a.size("downscale_factor")),
        _ => return None,
    }])
}

fn mode(a: &Arguments) -> Interpolation {
    match a.text("mode") {
        "nearest" => Interpolation::Nearest,
        "nearest-exact" => Interpolation::NearestExact,
        "linear" => Interpolation::Linear,
        "bilinear" => Interpolation::Bilinear,
        "bicubic" => Interpolation::Bicubic,
        "trilinear" => Interpolation::Trilinear,
        "area" => Interpolation::Area,
        other => panic!("no mode is called `{other}`"),
    }
}

fn padding(a: &Arguments) -> GridPadding {
    match a.text("padding_mode") {
        "zeros" => GridPadding::Zeros,
        "border" => GridPadding::Border,
        "reflection" => GridPadding::Reflection,
        other => panic!("no padding is called `{other}`"),
    }
}

fn resize_options(a: &Arguments) -> InterpolateOptions {
    let mut options =
        InterpolateOptions::new().mode(mode(a)).align_corners(a.flag("align_corners"));
    if let Some(size) = a.optional("size", Arguments::sizes) {
        options = match size[..] {
            [length] => options.size([length]),
            [rows, cols] => options.size([rows, cols]),
            [depth, rows, cols] => options.size([depth, rows, cols]),
            _ => panic!("no size has {} entries", size.len()),
        };
    }
    if let Some(factors) = a.optional("scale_factor", Arguments::raw) {
        options = match Vec::from_iter(list(factors).iter().map(float))[..] {
            [length] => options.scale_factor([length]),
            [rows, cols] => options.scale_factor([rows, cols]),
            [depth, rows, cols] => options.scale_factor([depth, rows, cols]),
            _ => panic!("no scale factor is {factors}"),
        };
    }
    options
}
