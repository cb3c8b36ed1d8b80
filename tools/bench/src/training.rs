//! The workloads that record gradients.

use crate::gpt::{CONTEXT, Gpt, VOCABULARY};
use crate::{Call, Workload, call, rand};
use railgrad::autograd;
use railgrad::prelude::*;

pub const WORKLOADS: &[Workload] = &[
    ("autograd/chain", chain),
    // These have no twin in PyTorch. Ten times the pieces should take ten times as long.
    ("pieces/elements_1k", || elements(1_000)),
    ("pieces/elements_10k", || elements(10_000)),
    ("pieces/elements_100k", || elements(100_000)),
    ("pieces/narrow_1k", || narrows(1_000)),
    ("pieces/narrow_10k", || narrows(10_000)),
    ("pieces/narrow_100k", || narrows(100_000)),
    ("train/tiny_mlp", || train(Mlp::new(&[64, 32, 10]), rand([32, 64]), 32, 10)),
    ("train/mlp", || train(Mlp::new(&[784, 512, 256, 10]), rand([128, 784]), 128, 10)),
    ("train/cnn", || train(Cnn::new(), rand([64, 1, 28, 28]), 64, 10)),
    ("train/gpt", || {
        let classes = VOCABULARY as i64;
        train(Gpt::new(), Tensor::randint(0, classes, [12, CONTEXT]), 12 * CONTEXT, classes)
    }),
];

fn chain() -> Call {
    let leaves =
        [rand([16]), 1.0 + rand([16]) / 1000.0, rand([16])].map(Tensor::with_requires_grad);
    call(leaves, |[x, w, b]| {
        let y = (0..1000).fold(x.clone(), |y, _| y * w + b);
        autograd::grad(&y.sum(), &[x, w, b])
    })
}

/// Forward and backward through each of `n` elements.
fn elements(n: usize) -> Call {
    call(rand([n]).with_requires_grad(), move |x| {
        autograd::grad(&x.iter_elements().map(|element| element * 2.0).collect_shape([n]), &[x])
    })
}

/// Forward and backward through `n` separate slices of 16 elements.
fn narrows(n: usize) -> Call {
    call(rand([n, 16]).with_requires_grad(), move |x| {
        let total = (1..n).fold(x.narrow(0, 0, 1), |total, row| total + x.narrow(0, row, 1));
        autograd::grad(&total, &[x])
    })
}

/// One step on a fixed batch. The rate is so small that the gradients never die out.
fn train(model: impl Layer + 'static, batch: Tensor, rows: usize, classes: i64) -> Call {
    let labels = Tensor::randint(0, classes, [rows]);
    let mut optimizer = optim::AdamW::new(model.parameters(), 1e-6);
    Box::new(move || {
        model.forward(&batch).cross_entropy(&labels).backward(None);
        optimizer.step();
        optimizer.zero_grad();
    })
}

#[derive(Module)]
struct Cnn([nn::Conv2d; 2], Mlp);

impl Cnn {
    fn new() -> Self {
        let conv = |inputs, outputs| {
            nn::Conv2d::with_options(inputs, outputs, 3, nn::ConvOptions::new().padding(1))
        };
        Self([conv(1, 32), conv(32, 64)], Mlp::new(&[3136, 128, 10]))
    }
}

impl Layer for Cnn {
    fn forward(&self, x: &Tensor) -> Tensor {
        let features =
            self.0.iter().fold(x.clone(), |x, conv| conv.forward(&x).relu().max_pool2d(2));
        self.1.forward(&features.flatten_dims(1, -1))
    }
}

#[derive(Module)]
struct Mlp(Vec<nn::Linear>);

impl Mlp {
    fn new(widths: &[usize]) -> Self {
        Self(widths.windows(2).map(|pair| nn::Linear::new(pair[0], pair[1])).collect())
    }
}

impl Layer for Mlp {
    fn forward(&self, x: &Tensor) -> Tensor {
        self.0[1..].iter().fold(self.0[0].forward(x), |x, layer| layer.forward(&x.relu()))
    }
}
