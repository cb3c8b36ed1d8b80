//! The workloads that are one op. They use candle's fused kernels wherever it has them.

use super::{call, causal_mask, rand, uniform};
use crate::{Call, K, M, Workload};
use candle_core::{DType, Tensor};
use candle_nn::ops::{layer_norm, softmax_last_dim};

pub const WORKLOADS: &[Workload] = &[
    ("add/16", || add(16)),
    ("add/1k", || add(K)),
    ("add/64k", || add(64 * K)),
    ("add/1m", || add(M)),
    ("add/16m", || add(16 * M)),
    ("add/bias", || call([rand(&[4096, K]), rand(&[K])], |[a, b]| a.broadcast_add(b))),
    ("add/column", || call([rand(&[4096, K]), rand(&[4096, 1])], |[a, b]| a.broadcast_add(b))),
    ("add/transposed", || call([large(), large()], |[a, b]| a + b.t()?)),
    ("add/scalar_1m", || call(rand(&[M]), |a| a + 1.5)),
    ("copy/transpose", || call(large(), |a| a.t()?.contiguous())),
    ("copy/cat_dim0", || cat(4, [K, K], 0)),
    ("copy/cat_dim1", || cat(4, [K, K], 1)),
    ("copy/cat_small", || cat(64, [8, 16], 0)),
    ("math/exp_1m", || call(uniform(-4.0, 4.0, &[M]), Tensor::exp)),
    ("math/tanh_1m", || call(uniform(-4.0, 4.0, &[M]), Tensor::tanh)),
    ("math/gelu_1m", || call(uniform(-4.0, 4.0, &[M]), Tensor::gelu_erf)),
    ("math/log_1m", || call(uniform(0.5, 8.5, &[M]), Tensor::log)),
    ("reduce/sum_all", || call(large(), Tensor::sum_all)),
    ("reduce/sum_rows", || call(large(), |a| a.sum(1))),
    ("reduce/sum_cols", || call(large(), |a| a.sum(0))),
    ("reduce/argmax_rows", || call(large(), |a| a.argmax(1))),
    ("norm/softmax", || call(rand(&[4096, K]), softmax_last_dim)),
    ("norm/layer_norm", || {
        call([rand(&[4096, K]), rand(&[K]), rand(&[K])], |[a, w, b]| layer_norm(a, w, b, 1e-5))
    }),
    ("matmul/64", || square(64, DType::F32)),
    ("matmul/256", || square(256, DType::F32)),
    ("matmul/1024", || square(1024, DType::F32)),
    ("matmul/2048", || square(2048, DType::F32)),
    ("matmul/linear", || matmul(rand(&[128, 784]), rand(&[256, 784]).t().unwrap())),
    ("matmul/gemv", || matmul(rand(&[1, 4096]), rand(&[4096, 4096]).t().unwrap())),
    ("matmul/batched", || matmul(rand(&[64, 128, 32]), rand(&[64, 32, 128]))),
    ("matmul/tiny_batched", || matmul(rand(&[100_000, 3, 3]), rand(&[100_000, 3, 3]))),
    ("matmul/f64_512", || square(512, DType::F64)),
    ("attention/causal", attention),
    ("conv/3x3", || conv([16, 64, 56, 56], [64, 64, 3, 3], 1)),
    ("conv/1x1", || conv([16, 256, 28, 28], [128, 256, 1, 1], 1)),
    ("conv/depthwise", || conv([16, 128, 28, 28], [128, 1, 3, 3], 1)),
    ("conv/stem", || conv([16, 3, 112, 112], [64, 3, 7, 7], 2)),
];

fn large() -> Tensor {
    rand(&[2048, 2048])
}

fn add(n: usize) -> Call {
    call([rand(&[n]), rand(&[n])], |[a, b]| a + b)
}

fn cat(count: usize, dims: [usize; 2], dim: usize) -> Call {
    call(Vec::from_iter((0..count).map(|_| rand(&dims))), move |parts| Tensor::cat(parts, dim))
}

fn matmul(a: Tensor, b: Tensor) -> Call {
    call([a, b], |[a, b]| a.matmul(b))
}

fn square(n: usize, dtype: DType) -> Call {
    let matrix = || rand(&[n, n]).to_dtype(dtype).unwrap();
    matmul(matrix(), matrix())
}

/// The faster of candle's two routes, by a trial before the timing.
fn attention() -> Call {
    use candle_nn::attention::{AttnMask, flash_attn};
    let inputs = [[4, 8, 512, 64]; 3].map(|dims| rand(&dims));
    let mask = causal_mask(512);
    // The fused kernel wants the positions before the heads. Laying them out so is not timed.
    let by_position = inputs.clone().map(|x| x.transpose(1, 2).unwrap().contiguous().unwrap());
    let routes = [
        call(by_position, |[q, k, v]| {
            flash_attn::<f32>(q, k, v, 0.125, AttnMask::causal(), None, None)
        }),
        call(inputs, move |[q, k, v]| {
            softmax_last_dim(&(q * 0.125)?.matmul(&k.t()?)?.broadcast_add(&mask)?)?.matmul(v)
        }),
    ];
    let timed = routes.map(|mut route| (crate::timing::measure(&mut route, 0.0), route));
    timed.into_iter().min_by(|a, b| a.0.total_cmp(&b.0)).unwrap().1
}

/// Padded by half a filter, in as many groups as the two shapes imply.
fn conv(input: [usize; 4], weight: [usize; 4], stride: usize) -> Call {
    let (padding, groups) = (weight[2] / 2, input[1] / weight[1]);
    call([rand(&input), rand(&weight)], move |[x, w]| x.conv2d(w, padding, stride, 1, groups))
}
