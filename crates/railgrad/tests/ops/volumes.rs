//! Convolution and pooling of volumes, indices of maxima, patches, and padding that wraps.

use crate::harness::{normal, table};
use railgrad::nn::{AvgPoolOptions, ConvOptions, MaxPoolOptions, MaxUnpoolOptions, PatchOptions};
use railgrad::prelude::*;
use railgrad::{PadMode, PadOptions};

/// Volumes with their channels innermost, from `[batch, layers, rows, columns, channels]`.
fn channels_last(x: &Tensor) -> Tensor {
    x.permute([0, 4, 1, 2, 3])
}

fn overlapping() -> MaxPoolOptions {
    MaxPoolOptions::new().stride(2).padding(1).ceil_mode(true)
}

fn spaced() -> PatchOptions {
    PatchOptions::new().stride([2, 1]).padding([1, 0]).dilation([1, 2])
}

// A linear op is squared, so that its second derivative goes through its transpose's rule.
table! {
    conv3d: [normal([2, 2, 3, 3, 2]), normal([2, 2, 2, 3, 1]), normal([2])] => |[x, w, b]| {
        x.conv3d_with(w, Some(b), ConvOptions::new().stride([2, 1, 1]).padding((1, 1, 0))).tanh()
    };
    conv3d_pointwise: [normal([1, 2, 2, 2, 3]), normal([2, 3, 1, 1, 1])] => |[x, w]| channels_last(x).conv3d(w).tanh();
    conv3d_depthwise_unbatched: [normal([2, 3, 2, 2]), normal([2, 1, 2, 2, 2])] => |[x, w]| {
        x.conv3d_with(w, None, ConvOptions::new().groups(2).padding_same()).tanh()
    };
    conv3d_of_no_volumes: [normal([0, 2, 2, 2, 2]), normal([1, 2, 2, 2, 2])] => |[x, w]| x.conv3d(w);
    conv2d_reflected: [normal([1, 2, 3, 3]), normal([1, 2, 2, 3])] => |[x, w]| {
        x.conv2d_with(w, None, ConvOptions::new().padding_same().padding_mode(PadMode::Reflect)).tanh()
    };
    conv_transpose1d: [normal([2, 3]), normal([2, 3, 3]), normal([3])] => |[x, w, b]| {
        x.conv_transpose1d_with(w, Some(b), ConvOptions::new().stride(2).padding(1).output_padding(1)).tanh()
    };
    conv_transpose3d: [normal([1, 2, 2, 2, 2]), normal([2, 1, 3, 2, 1]), normal([2])] => |[x, w, b]| {
        let options = ConvOptions::new().stride(2).padding([1, 0, 0]).output_padding([1, 0, 1]).groups(2);
        x.conv_transpose3d_with(w, Some(b), options).tanh()
    };
    max_pool3d: [normal([2, 4, 2, 5])] => |[x]| x.max_pool3d(2).pow(2);
    max_pool3d_overlapping: [normal([1, 4, 3, 3, 2])] => |[x]| channels_last(x).max_pool3d_with(3, overlapping()).pow(2);
    avg_pool3d: [normal([2, 2, 4, 2, 3])] => |[x]| {
        x.avg_pool3d_with([3, 2, 2], AvgPoolOptions::new().stride(2).padding(1).count_include_pad(false)).pow(2)
    };
    adaptive_avg_pool3d: [normal([1, 5, 2, 3, 2])] => |[x]| channels_last(x).adaptive_avg_pool3d([3, 3, 2]).pow(2);
    adaptive_max_pool1d: [normal([2, 7])] => |[x]| x.adaptive_max_pool1d(3) * x.adaptive_max_pool1d_with_indices(3).0;
    adaptive_max_pool2d: [normal([1, 2, 5, 2])] => |[x]| x.adaptive_max_pool2d(3) * x.adaptive_max_pool2d_with_indices(3).0;
    adaptive_max_pool3d: [normal([2, 5, 2, 3])] => |[x]| x.adaptive_max_pool3d([3, 3, 2]) * x.adaptive_max_pool3d_with_indices(1).0;
    max_unpool1d: [normal([2, 6])] => |[x]| {
        let (largest, indices) = x.max_pool1d_with_indices(2, MaxPoolOptions::new());
        largest.max_unpool1d(&indices, 2).pow(2)
    };
    max_unpool2d: [normal([1, 2, 5, 4])] => |[x]| {
        let (largest, indices) = x.max_pool2d_with_indices(2, MaxPoolOptions::new());
        largest.max_unpool2d_with(&indices, 2, MaxUnpoolOptions::new().output_size([5, 4])).pow(2)
    };
    max_unpool3d: [normal([1, 4, 2, 2, 2])] => |[x]| {
        let (largest, indices) = channels_last(x).max_pool3d_with_indices(2, MaxPoolOptions::new());
        largest.max_unpool3d(&indices, 2).pow(2)
    };
    im2col: [normal([2, 2, 3, 4])] => |[x]| x.im2col_with([3, 2], spaced()).pow(2);
    col2im: [normal([12, 4])] => |[x]| x.col2im_with([3, 4], [3, 2], spaced()).pow(2);
    pad_circular: [normal([2, 3, 4])] => |[x]| x.pad_with([2, -1, 1, 3], PadOptions::new().mode(PadMode::Circular)).pow(2);
}
