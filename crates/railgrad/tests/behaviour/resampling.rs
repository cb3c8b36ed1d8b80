//! Warping and resizing: PyTorch's numbers, layouts, bytes and mistakes.

use crate::support::{assert_close, panic_of};
use railgrad::nn::Interpolation::{self, *};
use railgrad::nn::{GridOptions, GridPadding, InterpolateOptions};
use railgrad::prelude::*;

fn by(mode: Interpolation) -> InterpolateOptions {
    InterpolateOptions::new().mode(mode)
}

fn row<const LEN: usize>(values: [f32; LEN]) -> Tensor {
    Tensor::from(values).reshape([1, 1, 1, LEN])
}

fn channels_last(x: &Tensor) -> Tensor {
    x.movedim(1, -1).contiguous().movedim(-1, 1)
}

#[test]
fn each_resize_gives_pytorchs_numbers() {
    let x = row([0.0, 1.0, 4.0, 9.0, 16.0, 25.0, 36.0]);
    for (options, expected) in [
        (by(Nearest), [0.0, 4.0, 16.0]),
        (by(NearestExact), [1.0, 9.0, 25.0]),
        (by(Area), [5.0 / 3.0, 29.0 / 3.0, 77.0 / 3.0]),
        (by(Bicubic), [0.351852, 9.0, 29.46296]),
        (by(Bicubic).antialias(true), [0.677419, 9.363858, 28.06452]),
        (by(Bilinear).antialias(true), [1.285714, 9.941176, 27.0]),
    ] {
        assert_close(&x.interpolate_with(options.size([1, 3])), &row(expected));
    }
}

#[test]
fn each_padding_finds_its_own_value_outside() {
    let x = row([1.0, 2.0, 4.0]);
    let grid = Tensor::from([-1.5, 0.0, 0.5, 0.0, 3.0, 0.0]).reshape([1, 1, 3, 2]);
    for (padding, expected) in [
        (GridPadding::Zeros, [0.5, 3.0, 0.0]),
        (GridPadding::Border, [1.0, 3.0, 4.0]),
        (GridPadding::Reflection, [1.5, 3.0, 1.0]),
    ] {
        let options = GridOptions::new().padding_mode(padding).align_corners(true);
        assert_eq!(x.grid_sample_with(&grid, options).data(), expected);
    }
}

#[test]
fn zero_padding_takes_nothing_from_an_infinite_border() {
    for channels in [1, 8] {
        let x = channels_last(&Tensor::full([1, channels, 2, 2], f32::INFINITY));
        assert_eq!(x.grid_sample(&Tensor::full([1, 1, 1, 2], 1e20)).data(), vec![0.0; channels]);
    }
}

#[test]
fn the_identity_map_warps_nothing() {
    railgrad::manual_seed(0);
    for dims in [&[2, 3, 17, 20][..], &[1, 10, 3, 1, 5]] {
        let x = Tensor::randn(dims);
        let axes = dims.len() - 2;
        let theta = Tensor::eye_with(axes, axes + 1, DType::F32).expand([dims[0], axes, axes + 1]);
        for options in [GridOptions::new(), GridOptions::new().align_corners(true)] {
            assert_close(&x.grid_sample_with(&theta.affine_grid_with(dims, options), options), &x);
        }
    }
}

#[test]
fn volumes_and_shuffles_stay_channels_last() {
    railgrad::manual_seed(0);
    let volumes = Tensor::randn([2, 8, 3, 4, 6]);
    let images = volumes.select(2, 0);
    let ops: [fn(&Tensor) -> Tensor; 5] = [
        |x| x.interpolate_with(by(Trilinear).size([2, 7, 9])),
        |x| x.interpolate_with(by(Trilinear).size([7, 2, 9])),
        |x| x.interpolate([5, 2, 9]),
        |x| x.pixel_shuffle(2),
        |x| x.pixel_unshuffle(2),
    ];
    for (op, x) in ops.into_iter().zip([&volumes, &volumes, &volumes, &images, &images]) {
        let result = op(&channels_last(x));
        assert_eq!(result.strides()[1], 1);
        assert_close(&result, &op(x));
    }
}

#[test]
fn a_cubic_of_bytes_saturates() {
    let edge = row([0.0, 0.0, 255.0, 255.0]).to_dtype(DType::U8);
    let resized = edge.interpolate_with(by(Bicubic).size([1, 8]));
    assert_eq!(resized.to_vec::<u8>(), [0, 0, 0, 58, 197, 255, 255, 255]);
}

#[test]
fn a_row_becomes_a_column_without_a_square_between() {
    let len = 300_000;
    let column = Tensor::ones([1, 1, 1, len]).interpolate_with(by(Bilinear).size([len, 1]));
    assert_close(&column, &Tensor::ones([1, 1, len, 1]));
}

#[test]
fn mistakes_name_the_op_and_the_cause() {
    let x = Tensor::ones([2, 4, 5, 5]);
    let grid = Tensor::ones([2, 1, 1, 2]);
    let theta = Tensor::ones([2, 2, 3]);
    let by_area = GridOptions::new().mode(Area);
    for (message, op, cause) in [
        (panic_of(|| x.grid_sample(&grid.narrow(0, 0, 1))), "grid_sample", "[2, rows, columns, 2]"),
        (panic_of(|| x.narrow(2, 0, 0).grid_sample(&grid)), "grid_sample", "pixels a channel"),
        (panic_of(|| x.grid_sample_with(&grid, by_area)), "grid_sample", "Area"),
        (panic_of(|| theta.affine_grid([2, 1, 3, 3, 3])), "affine_grid", "[2, 3, 4]"),
        (panic_of(|| theta.affine_grid([2, 1, 1 << 31, 1 << 31])), "affine_grid", "overflows"),
        (panic_of(|| x.interpolate([3])), "interpolate", "[3]"),
        (panic_of(|| x.interpolate_with(by(Trilinear).size(3))), "interpolate", "layers"),
        (
            panic_of(|| x.interpolate_with(by(Area).size(3).antialias(true))),
            "interpolate",
            "antialias",
        ),
        (panic_of(|| x.pixel_shuffle(3)), "pixel_shuffle", "multiple"),
        (panic_of(|| x.pixel_shuffle(usize::MAX)), "pixel_shuffle", "overflows"),
        (panic_of(|| x.pixel_unshuffle(0)), "pixel_unshuffle", "above 0"),
    ] {
        assert!(message.starts_with(&format!("{op}: ")) && message.contains(cause), "{message}");
    }
}
