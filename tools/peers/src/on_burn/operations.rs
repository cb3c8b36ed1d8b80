//! The workloads that are one op, on a device that records no gradients.

use super::{call, causal_attention, uniform};
use crate::{Call, K, M, Workload};
use burn::prelude::*;
use burn::tensor::ops::ConvOptions;
use burn::tensor::{FloatDType, activation, module};

pub const WORKLOADS: &[Workload] = &[
    ("add/16", || add([16], [16])),
    ("add/1k", || add([K], [K])),
    ("add/64k", || add([64 * K], [64 * K])),
    ("add/1m", || add([M], [M])),
    ("add/16m", || add([16 * M], [16 * M])),
    ("add/bias", || add([4096, K], [1, K])),
    ("add/column", || add([4096, K], [4096, 1])),
    ("add/transposed", || call([large(), large()], |[a, b]| a + b.transpose())),
    ("add/scalar_1m", || call(rand([M]), |a| a + 1.5)),
    // burn has no `contiguous`, but flattening a transposed view makes the same copy.
    ("copy/transpose", || call(large(), |a| a.transpose().reshape([4 * M]))),
    ("copy/cat_dim0", || cat(4, [K, K], 0)),
    ("copy/cat_dim1", || cat(4, [K, K], 1)),
    ("copy/cat_small", || cat(64, [8, 16], 0)),
    ("math/exp_1m", || call(rand([M]) * 4.0, Tensor::exp)),
    ("math/tanh_1m", || call(rand([M]) * 4.0, Tensor::tanh)),
    ("math/gelu_1m", || call(rand([M]) * 4.0, activation::gelu)),
    ("math/log_1m", || call(rand([M]) * 4.0 + 4.5, Tensor::log)),
    ("reduce/sum_all", || call(large(), Tensor::sum)),
    ("reduce/sum_rows", || call(large(), |a| a.sum_dim(1))),
    ("reduce/sum_cols", || call(large(), |a| a.sum_dim(0))),
    ("reduce/argmax_rows", || call(large(), |a| a.argmax(1))),
    ("norm/softmax", || call(rand([4096, K]), |a| activation::softmax(a, 1))),
    ("norm/layer_norm", || {
        let inputs = (rand([4096, K]), rand([K]), rand([K]));
        call(inputs, |(a, weight, bias)| module::layer_norm(a, weight, Some(bias), 1e-5))
    }),
    ("matmul/64", || square(64, FloatDType::F32)),
    ("matmul/256", || square(256, FloatDType::F32)),
    ("matmul/1024", || square(1024, FloatDType::F32)),
    ("matmul/2048", || square(2048, FloatDType::F32)),
    ("matmul/linear", || matmul(rand([128, 784]), rand([256, 784]).transpose())),
    ("matmul/gemv", || matmul(rand([1, 4096]), rand([4096, 4096]).transpose())),
    ("matmul/batched", || matmul(rand([64, 128, 32]), rand([64, 32, 128]))),
    ("matmul/tiny_batched", || matmul(rand([100_000, 3, 3]), rand([100_000, 3, 3]))),
    ("matmul/f64_512", || square(512, FloatDType::F64)),
    ("attention/causal", || call([[4, 8, 512, 64]; 3].map(rand), causal_attention)),
    ("conv/3x3", || conv([16, 64, 56, 56], [64, 64, 3, 3], 1)),
    ("conv/1x1", || conv([16, 256, 28, 28], [128, 256, 1, 1], 1)),
    ("conv/depthwise", || conv([16, 128, 28, 28], [128, 1, 3, 3], 1)),
    ("conv/stem", || conv([16, 3, 112, 112], [64, 3, 7, 7], 2)),
];

fn rand<const D: usize>(dims: [usize; D]) -> Tensor<D> {
    uniform(-1.0, 1.0, dims, &Device::flex())
}

fn large() -> Tensor<2> {
    rand([2048, 2048])
}

fn add<const D: usize>(a: [usize; D], b: [usize; D]) -> Call {
    call([a, b].map(rand), |[a, b]| a + b)
}

fn cat(count: usize, dims: [usize; 2], dim: usize) -> Call {
    call(Vec::from_iter((0..count).map(|_| rand(dims))), move |parts| Tensor::cat(parts, dim))
}

fn matmul<const D: usize>(a: Tensor<D>, b: Tensor<D>) -> Call {
    call([a, b], |[a, b]| a.matmul(b))
}

fn square(n: usize, dtype: FloatDType) -> Call {
    matmul(rand([n, n]).cast(dtype), rand([n, n]).cast(dtype))
}

/// Padded by half a filter, in as many groups as the two shapes imply.
fn conv(input: [usize; 4], weight: [usize; 4], stride: usize) -> Call {
    let options = ConvOptions::new([stride; 2], [weight[2] / 2; 2], [1; 2], input[1] / weight[1]);
    call([input, weight].map(rand), move |[x, w]| module::conv2d(x, w, None, options.clone()))
}
