//! The workloads that are one op.

use crate::{Call, Workload, call, rand};
use railgrad::prelude::*;

pub const K: usize = 1 << 10;
pub const M: usize = 1 << 20;

pub const WORKLOADS: &[Workload] = &[
    ("add/16", || add(rand([16]), rand([16]))),
    ("add/1k", || add(rand([K]), rand([K]))),
    ("add/64k", || add(rand([64 * K]), rand([64 * K]))),
    ("add/1m", || add(rand([M]), rand([M]))),
    ("add/16m", || add(rand([16 * M]), rand([16 * M]))),
    ("add/bias", || add(rand([4096, 1024]), rand([1024]))),
    ("add/column", || add(rand([4096, 1024]), rand([4096, 1]))),
    ("add/transposed", || call([rand([2048, 2048]), rand([2048, 2048])], |[a, b]| a + b.t())),
    ("add/scalar_1m", || call(rand([M]), |a| a + 1.5)),
    ("add/mixed_1m", || add(rand([M]), Tensor::randint(0, 100, [M]))),
    ("add/bf16_1m", || add(rand([M]).to_dtype(DType::BF16), rand([M]).to_dtype(DType::BF16))),
    ("copy/transpose", || call(rand([2048, 2048]), |a| a.t().contiguous())),
    ("copy/cat_dim0", || cat(4, [K, K], 0)),
    ("copy/cat_dim1", || cat(4, [K, K], 1)),
    ("copy/cat_small", || cat(64, [8, 16], 0)),
    ("copy/chunks_collect", || {
        call(rand([M]), |a| a.chunks(M / 64).map(|chunk| chunk * 2.0).collect_shape([M]))
    }),
    ("math/exp_1m", || call(4.0 * rand([M]), Tensor::exp)),
    ("math/tanh_1m", || call(4.0 * rand([M]), Tensor::tanh)),
    ("math/gelu_1m", || call(4.0 * rand([M]), Tensor::gelu)),
    ("math/log_1m", || call(4.0 * rand([M]) + 4.5, Tensor::log)),
    ("reduce/sum_all", || call(rand([2048, 2048]), Tensor::sum)),
    ("reduce/sum_rows", || call(rand([2048, 2048]), |a| a.sum_dims(1, false))),
    ("reduce/sum_cols", || call(rand([2048, 2048]), |a| a.sum_dims(0, false))),
    ("reduce/argmax_rows", || call(rand([2048, 2048]), |a| a.argmax_dim(1, false))),
    ("norm/softmax", || call(rand([4096, 1024]), |a| a.softmax(1))),
    ("norm/layer_norm", || {
        let options = nn::NormOptions::new().weight(&rand([K])).bias(&rand([K]));
        call(rand([4096, K]), move |a| a.layer_norm_with([K], options.clone()))
    }),
    ("matmul/64", || square(64, DType::F32)),
    ("matmul/256", || square(256, DType::F32)),
    ("matmul/1024", || square(1024, DType::F32)),
    ("matmul/2048", || square(2048, DType::F32)),
    ("matmul/linear", || linear(rand([128, 784]), rand([256, 784]))),
    ("matmul/gemv", || linear(rand([1, 4096]), rand([4096, 4096]))),
    ("matmul/batched", || matmul(rand([64, 128, 32]), rand([64, 32, 128]))),
    ("matmul/tiny_batched", || matmul(rand([100_000, 3, 3]), rand([100_000, 3, 3]))),
    ("matmul/f64_512", || square(512, DType::F64)),
    ("matmul/bf16_512", || square(512, DType::BF16)),
    ("attention/causal", || {
        call([[4, 8, 512, 64]; 3].map(rand), |[q, k, v]| {
            q.scaled_dot_product_attention_with(k, v, nn::AttentionOptions::new().causal(true))
        })
    }),
];

fn add(a: Tensor, b: Tensor) -> Call {
    call([a, b], |[a, b]| a + b)
}

fn cat(count: usize, dims: [usize; 2], dim: usize) -> Call {
    call((0..count).map(|_| rand(dims)).collect::<Vec<_>>(), move |parts| Tensor::cat(parts, dim))
}

fn matmul(a: Tensor, b: Tensor) -> Call {
    call([a, b], |[a, b]| a.matmul(b))
}

fn square(n: usize, dtype: DType) -> Call {
    matmul(rand([n, n]).to_dtype(dtype), rand([n, n]).to_dtype(dtype))
}

fn linear(x: Tensor, weight: Tensor) -> Call {
    call([x, weight], |[x, weight]| x.linear(weight, None))
}
