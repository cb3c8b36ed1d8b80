//! Warping, and the resizes and shuffles of signals, images and volumes.

use crate::harness::{between, normal, table};
use railgrad::nn::Interpolation::{self, *};
use railgrad::nn::{GridOptions, GridPadding, InterpolateOptions};

fn by(mode: Interpolation) -> InterpolateOptions {
    InterpolateOptions::new().mode(mode)
}

fn sampled(mode: Interpolation, padding: GridPadding) -> GridOptions {
    GridOptions::new().mode(mode).padding_mode(padding)
}

// A linear op is squared, so that its second derivative goes through its transpose's rule.
table! {
    grid_sample: [normal([2, 2, 3, 4]), between(-1.3, 1.3, [2, 1, 3, 2])] => |[x, grid]| x.grid_sample(grid).pow(2);
    grid_sample_nearest: [normal([1, 2, 3, 4]), between(-1.3, 1.3, [1, 3, 1, 2])] => |[x, grid]| {
        x.grid_sample_with(grid, sampled(Nearest, GridPadding::Border)).pow(2)
    };
    grid_sample_bicubic: [normal([1, 1, 3, 4]), between(-3.0, 3.0, [1, 2, 2, 2])] => |[x, grid]| {
        x.grid_sample_with(grid, sampled(Bicubic, GridPadding::Reflection)).pow(2)
    };
    grid_sample_many_channels: [normal([1, 9, 2, 2]), between(-3.0, 3.0, [1, 3, 1, 2])] => |[x, grid]| {
        x.grid_sample_with(grid, sampled(Bilinear, GridPadding::Reflection).align_corners(true)).pow(2)
    };
    grid_sample_volumes: [normal([1, 2, 2, 3, 2]), between(-1.0, 1.0, [1, 2, 1, 2, 3])] => |[x, grid]| {
        x.grid_sample_with(grid, sampled(Bilinear, GridPadding::Border)).pow(2)
    };
    affine_grid: [normal([2, 2, 3])] => |[theta]| theta.affine_grid([2, 1, 3, 4]).pow(2);
    affine_grid_volumes: [normal([1, 3, 4])] => |[theta]| {
        theta.affine_grid_with([1, 1, 2, 1, 3], GridOptions::new().align_corners(true)).pow(2)
    };
    interpolate_linear: [normal([2, 2, 5])] => |[x]| x.interpolate_with(by(Linear).size([7])).pow(2);
    interpolate_bicubic: [normal([1, 2, 3, 6])] => |[x]| x.interpolate_with(by(Bicubic).size([5, 4])).pow(2);
    interpolate_antialiased: [normal([1, 1, 7, 3])] => |[x]| x.interpolate_with(by(Bicubic).size([2, 4]).antialias(true)).pow(2);
    interpolate_trilinear: [normal([1, 2, 3, 2, 2])] => |[x]| x.interpolate_with(by(Trilinear).size([2, 3, 4])).pow(2);
    interpolate_area: [normal([1, 2, 3, 3, 2])] => |[x]| x.movedim(-1, 1).interpolate_with(by(Area).size([3, 2, 2])).pow(2);
    interpolate_nearest_exact: [normal([1, 1, 3, 2, 3])] => |[x]| x.interpolate_with(by(NearestExact).size([2, 5, 4])).pow(2);
    pixel_shuffle: [normal([1, 8, 1, 3])] => |[x]| x.pixel_shuffle(2).pow(2);
    pixel_unshuffle: [normal([2, 4, 3])] => |[x]| x.movedim(-1, 0).pixel_unshuffle(2).pow(2);
}
