//! Convolution, pooling and resizing.

use crate::harness::{normal, table};
use railgrad::nn::{
    AvgPoolOptions, ConvOptions, InterpolateOptions, Interpolation, MaxPoolOptions,
};
use railgrad::prelude::*;

/// Images with their channels innermost, from `[batch, rows, columns, channels]`.
fn channels_last(x: &Tensor) -> Tensor {
    x.permute([0, 3, 1, 2])
}

fn bilinear() -> InterpolateOptions {
    InterpolateOptions::new().mode(Interpolation::Bilinear)
}

// A linear op is squared, so that its second derivative goes through its transpose's rule.
table! {
    conv1d: [normal([2, 2, 7]), normal([3, 2, 2]), normal([3])] => |[x, w, b]| {
        x.conv1d_with(w, Some(b), ConvOptions::new().stride(2).padding(1).dilation(3))
    };
    conv1d_same_unbatched: [normal([2, 5]), normal([1, 2, 4])] => |[x, w]| x.conv1d_with(w, None, ConvOptions::new().padding_same());
    conv2d: [normal([2, 2, 4, 3]), normal([3, 2, 3, 2]), normal([3])] => |[x, w, b]| {
        x.conv2d_with(w, Some(b), ConvOptions::new().stride([2, 1]).padding((1, 0))).tanh()
    };
    conv2d_pointwise: [normal([2, 3, 2, 2]), normal([2, 3, 1, 1])] => |[x, w]| x.conv2d(w).tanh();
    conv2d_grouped: [normal([1, 4, 3, 3]), normal([6, 2, 2, 2])] => |[x, w]| x.conv2d_with(w, None, ConvOptions::new().groups(2));
    conv2d_depthwise: [normal([2, 3, 3, 2]), normal([2, 1, 3, 3]), normal([2])] => |[x, w, b]| {
        channels_last(x).conv2d_with(w, Some(b), ConvOptions::new().groups(2).padding(1)).tanh()
    };
    conv2d_of_no_images: [normal([0, 2, 3, 3]), normal([1, 2, 2, 2])] => |[x, w]| x.conv2d(w);
    conv_transpose2d: [normal([2, 2, 2, 3]), normal([2, 2, 3, 2]), normal([4])] => |[x, w, b]| {
        let options = ConvOptions::new().stride(2).padding([1, 0]).output_padding([1, 0]).groups(2);
        x.conv_transpose2d_with(w, Some(b), options).tanh()
    };
    max_pool1d: [normal([2, 7])] => |[x]| x.max_pool1d_with(3, MaxPoolOptions::new().stride(2).dilation(2)).pow(2);
    max_pool2d: [normal([2, 2, 4, 5])] => |[x]| x.max_pool2d(2).pow(2);
    max_pool2d_overlapping: [normal([1, 3, 4, 17])] => |[x]| {
        let options = MaxPoolOptions::new().stride(2).padding(1).ceil_mode(true);
        channels_last(x).max_pool2d_with(3, options).pow(2)
    };
    avg_pool2d: [normal([2, 4, 5])] => |[x]| {
        let options = AvgPoolOptions::new().stride([1, 2]).padding(1).count_include_pad(false);
        x.avg_pool2d_with([3, 2], options).pow(2)
    };
    avg_pool2d_with_gaps: [normal([1, 4, 4, 17])] => |[x]| channels_last(x).avg_pool2d_with([1, 2], AvgPoolOptions::new().stride(3)).pow(2);
    adaptive_avg_pool2d: [normal([1, 2, 5, 2])] => |[x]| x.adaptive_avg_pool2d(3).pow(2) + x.adaptive_avg_pool2d(1);
    interpolate_nearest: [normal([1, 2, 3, 5])] => |[x]| x.interpolate([7, 2]).pow(2);
    interpolate_nearest_channels_last: [normal([2, 3, 4, 2])] => |[x]| channels_last(x).interpolate([3, 5]).pow(2);
    interpolate_bilinear: [normal([1, 2, 3, 7])] => |[x]| x.interpolate_with(bilinear().scale_factor([1.7, 0.3])).pow(2);
    interpolate_aligned: [normal([1, 3, 2, 2])] => |[x]| channels_last(x).interpolate_with(bilinear().size(4).align_corners(true)).pow(2);
}
