//! The workloads on volumes, each also with its backward pass. Inputs and weights are row-major,
//! except that a pooling gets its channels innermost, as a convolution leaves them.

use crate::{Call, Workload, call, rand, with_backward};
use railgrad::Tensor;
use railgrad::nn::ConvOptions;

macro_rules! workloads {
    ($($name:literal => $layer:ident($($argument:expr),*);)+) => {
        pub const WORKLOADS: &[Workload] = &[$(
            ($name, || $layer($($argument,)* false)),
            (concat!($name, "+backward"), || $layer($($argument,)* true)),
        )+];
    };
}

workloads! {
    "conv3d/3x3x3" => conv([1, 32, 32, 32, 32], [32, 32, 3, 3, 3], [1, 1, 1]);
    "conv3d/deep" => conv([2, 128, 8, 8, 8], [128, 128, 3, 3, 3], [1, 1, 1]);
    "conv3d/first" => conv([1, 1, 48, 48, 48], [32, 1, 3, 3, 3], [1, 1, 1]);
    "conv3d/strided" => conv([2, 32, 32, 32, 32], [64, 32, 3, 3, 3], [2, 2, 2]);
    "conv3d/1x3x3" => conv([2, 64, 8, 28, 28], [64, 64, 1, 3, 3], [1, 1, 1]);
    "conv3d/3x1x1" => conv([2, 64, 8, 28, 28], [64, 64, 3, 1, 1], [1, 1, 1]);
    "conv3d/stem" => conv([1, 3, 8, 112, 112], [64, 3, 3, 7, 7], [1, 2, 2]);
    "conv3d/depthwise" => conv([2, 64, 8, 28, 28], [64, 1, 3, 3, 3], [1, 1, 1]);
    "conv_transpose3d/2x2x2" => upsample();
    "max_pool3d/2x2x2" => max_pool();
}

fn timed<const N: usize>(
    inputs: [Tensor; N],
    backward: bool,
    op: impl Fn(&[Tensor; N]) -> Tensor + 'static,
) -> Call {
    if backward { with_backward(inputs, op) } else { call(inputs, op) }
}

/// Padded by half a filter, in as many groups as the two shapes imply.
fn conv(input: [usize; 5], weight: [usize; 5], stride: [usize; 3], backward: bool) -> Call {
    let padding = [2, 3, 4].map(|dim| weight[dim] / 2);
    let options = ConvOptions::new().stride(stride).padding(padding).groups(input[1] / weight[1]);
    timed([rand(input), rand(weight)], backward, move |[x, weight]| {
        x.conv3d_with(weight, None, options)
    })
}

fn upsample(backward: bool) -> Call {
    let inputs = [rand([2, 64, 16, 16, 16]), rand([64, 32, 2, 2, 2])];
    timed(inputs, backward, |[x, weight]| {
        x.conv_transpose3d_with(weight, None, ConvOptions::new().stride(2))
    })
}

fn max_pool(backward: bool) -> Call {
    timed([rand([2, 32, 32, 32, 32]).permute([0, 4, 1, 2, 3])], backward, |[x]| x.max_pool3d(2))
}
