//! The workloads that are one convolution. Inputs and weights are row-major.

use crate::{Call, Workload, call, rand};
use railgrad::nn::ConvOptions;

pub const WORKLOADS: &[Workload] = &[
    ("conv/3x3", || conv([16, 64, 56, 56], [64, 64, 3, 3], 1)),
    ("conv/1x1", || conv([16, 256, 28, 28], [128, 256, 1, 1], 1)),
    ("conv/depthwise", || conv([16, 128, 28, 28], [128, 1, 3, 3], 1)),
    ("conv/stem", || conv([16, 3, 112, 112], [64, 3, 7, 7], 2)),
];

/// Padded by half a filter, in as many groups as the two shapes imply.
fn conv(input: [usize; 4], weight: [usize; 4], stride: usize) -> Call {
    let options =
        ConvOptions::new().stride(stride).padding(weight[2] / 2).groups(input[1] / weight[1]);
    call([rand(input), rand(weight)], move |[x, weight]| x.conv2d_with(weight, None, options))
}
