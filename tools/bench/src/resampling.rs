//! The workloads that warp or resize images. Inputs are row-major, unless the name says otherwise.

use crate::{Call, Workload, call, rand, with_backward};
use railgrad::nn::InterpolateOptions;
use railgrad::nn::Interpolation::{self, Bicubic, Bilinear};
use railgrad::{DType, Tensor};

const IMAGES: [usize; 4] = [8, 3, 256, 256];
const FEATURES: [usize; 4] = [8, 64, 64, 64];
const PHOTOS: [usize; 4] = [4, 3, 720, 1280];

pub const WORKLOADS: &[Workload] = &[
    ("grid_sample/images", || call(warp(IMAGES), sample)),
    ("grid_sample/images+backward", || with_backward(warp(IMAGES), sample)),
    ("grid_sample/features", || call(warp(FEATURES), sample)),
    ("grid_sample/features+backward", || with_backward(warp(FEATURES), sample)),
    ("resize/bicubic_images", || call([rand(IMAGES)], enlarge)),
    ("resize/bicubic_images+backward", || with_backward([rand(IMAGES)], enlarge)),
    ("resize/bicubic_features", || call([rand(FEATURES)], enlarge)),
    ("resize/bicubic_features+backward", || with_backward([rand(FEATURES)], enlarge)),
    ("resize/bicubic_antialias", || call([rand(PHOTOS)], |[x]| shrink(x, Bicubic))),
    ("resize/bicubic_antialias+backward", || {
        with_backward([rand(PHOTOS)], |[x]| shrink(x, Bicubic))
    }),
    ("resize/bilinear_u8_nhwc", decoded_photos),
];

/// An input, and a grid that turns it a little and moves each point by up to a hundredth of a side.
fn warp(dims: [usize; 4]) -> [Tensor; 2] {
    let theta = Tensor::from([[0.96, -0.28, 0.0], [0.28, 0.96, 0.0]]).expand([dims[0], 2, 3]);
    [rand(dims), rand([dims[0], dims[2], dims[3], 2]) * 0.02 + theta.affine_grid(dims)]
}

fn sample([x, grid]: &[Tensor; 2]) -> Tensor {
    x.grid_sample(grid)
}

fn enlarge([x]: &[Tensor; 1]) -> Tensor {
    x.interpolate_with(InterpolateOptions::new().scale_factor(2.0).mode(Bicubic))
}

fn shrink(x: &Tensor, mode: Interpolation) -> Tensor {
    x.interpolate_with(InterpolateOptions::new().size(224).mode(mode).antialias(true))
}

fn decoded_photos() -> Call {
    let [batch, channels, rows, cols] = PHOTOS;
    let bytes = Tensor::randint(0, 256, [batch, rows, cols, channels]).to_dtype(DType::U8);
    call(bytes.permute([0, 3, 1, 2]), |x| shrink(x, Bilinear))
}
