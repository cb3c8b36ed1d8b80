//! The workloads that record gradients.

use super::{call, causal_attention, uniform};
use crate::{BATCH, BLOCKS, CONTEXT, Call, GPT_PARAMETERS, HEADS, VOCABULARY, WIDTH, Workload};
use burn::module::{Initializer, Param};
use burn::nn::conv::{Conv2d, Conv2dConfig};
use burn::nn::loss::CrossEntropyLossConfig;
use burn::nn::pool::{MaxPool2d, MaxPool2dConfig};
use burn::nn::{LayerNorm, LayerNormConfig, Linear, LinearConfig, PaddingConfig2d};
use burn::optim::{AdamWConfig, GradientsParams};
use burn::prelude::*;
use burn::tensor::activation::{gelu, relu};
use burn::tensor::{Distribution, module};

pub const WORKLOADS: &[Workload] = &[
    ("autograd/chain", chain),
    ("train/tiny_mlp", || train(Mlp::new(&[64, 32, 10]), Mlp::forward, rand([32, 64]))),
    ("train/mlp", || train(Mlp::new(&[784, 512, 256, 10]), Mlp::forward, rand([128, 784]))),
    ("train/cnn", || train(Cnn::new(), Cnn::forward, rand([64, 1, 28, 28]))),
    ("train/gpt", || train(Gpt::new(), Gpt::forward, integers(VOCABULARY, [BATCH, CONTEXT]))),
];

fn device() -> Device {
    Device::flex().autodiff()
}

fn rand<const D: usize>(dims: [usize; D]) -> Tensor<D> {
    uniform(-1.0, 1.0, dims, &device())
}

fn integers<const D: usize>(bound: usize, dims: [usize; D]) -> Tensor<D, Int> {
    Tensor::random(dims, Distribution::Uniform(0.0, bound as f64), &device())
}

fn chain() -> Call {
    let leaves = [rand([16]), uniform(0.999, 1.001, [16], &device()), rand([16])];
    call(leaves.map(Tensor::require_grad), |[x, w, b]| {
        let grads = (0..1000).fold(x.clone(), |y, _| y * w.clone() + b.clone()).sum().backward();
        [x, w, b].map(|leaf| leaf.grad(&grads).expect("a leaf has no gradient"))
    })
}

/// One step on a fixed batch.
fn train<M: Module + 'static, I: Clone + 'static>(
    model: M,
    forward: fn(&M, I) -> Tensor<2>,
    batch: I,
) -> Call {
    let [rows, classes] = forward(&model, batch.clone()).dims();
    let (labels, loss) = (integers(classes, [rows]), CrossEntropyLossConfig::new().init(&device()));
    let grads = move |model: &M| {
        let grads = loss.forward(forward(model, batch.clone()), labels.clone()).backward();
        GradientsParams::from_grads(grads, model)
    };
    let parameters = burn::module::list_param_ids(&model).len();
    assert_eq!(grads(&model).len(), parameters, "a parameter has no gradient");

    let mut optimizer = AdamWConfig::new().with_epsilon(1e-8).with_weight_decay(0.01).init();
    // A step takes the model by value, which lets it update the weights in place.
    let mut held = Some(model);
    Box::new(move || {
        held = held.take().map(|model| {
            let grads = grads(&model);
            optimizer.step(1e-6, model, grads)
        });
    })
}

fn linear(inputs: usize, outputs: usize) -> Linear {
    LinearConfig::new(inputs, outputs).init(&device())
}

fn norm() -> LayerNorm {
    LayerNormConfig::new(WIDTH).init(&device())
}

#[derive(Module, Debug)]
struct Mlp {
    layers: Vec<Linear>,
}

impl Mlp {
    fn new(widths: &[usize]) -> Self {
        Self { layers: widths.windows(2).map(|pair| linear(pair[0], pair[1])).collect() }
    }

    fn forward(&self, x: Tensor<2>) -> Tensor<2> {
        self.layers[1..].iter().fold(self.layers[0].forward(x), |x, layer| layer.forward(relu(x)))
    }
}

#[derive(Module, Debug)]
struct Cnn {
    convs: Vec<Conv2d>,
    pool: MaxPool2d,
    head: Mlp,
}

impl Cnn {
    fn new() -> Self {
        let padding = || PaddingConfig2d::Explicit(1, 1, 1, 1);
        let conv =
            |channels| Conv2dConfig::new(channels, [3, 3]).with_padding(padding()).init(&device());
        Self {
            convs: vec![conv([1, 32]), conv([32, 64])],
            pool: MaxPool2dConfig::new([2, 2]).init(),
            head: Mlp::new(&[3136, 128, 10]),
        }
    }

    fn forward(&self, x: Tensor<4>) -> Tensor<2> {
        let features =
            self.convs.iter().fold(x, |x, conv| self.pool.forward(relu(conv.forward(x))));
        self.head.forward(features.flatten(1, 3))
    }
}

#[derive(Module, Debug)]
struct Block {
    before_attention: LayerNorm,
    qkv: Linear,
    projection: Linear,
    before_mlp: LayerNorm,
    up: Linear,
    down: Linear,
}

impl Block {
    fn new() -> Self {
        let [qkv, projection, up, down] =
            [(1, 3), (1, 1), (1, 4), (4, 1)].map(|(i, o)| linear(i * WIDTH, o * WIDTH));
        Self { before_attention: norm(), qkv, projection, before_mlp: norm(), up, down }
    }

    fn forward(&self, x: Tensor<3>) -> Tensor<3> {
        let thirds = self.qkv.forward(self.before_attention.forward(x.clone()));
        let heads = causal_attention([0, 1, 2].map(|third| {
            let third = thirds.clone().narrow(2, third * WIDTH, WIDTH);
            third.reshape([BATCH, CONTEXT, HEADS, WIDTH / HEADS]).swap_dims(1, 2)
        }));
        let x = x + self.projection.forward(heads.swap_dims(1, 2).reshape([BATCH, CONTEXT, WIDTH]));
        self.down.forward(gelu(self.up.forward(self.before_mlp.forward(x.clone())))) + x
    }
}

#[derive(Module, Debug)]
struct Gpt {
    tokens: Param<Tensor<2>>,
    positions: Param<Tensor<2>>,
    blocks: Vec<Block>,
    norm: LayerNorm,
}

impl Gpt {
    fn new() -> Self {
        let [tokens, positions] = [VOCABULARY, CONTEXT].map(|rows| {
            Initializer::Normal { mean: 0.0, std: 0.02 }.init([rows, WIDTH], &device())
        });
        let blocks = (0..BLOCKS).map(|_| Block::new()).collect();
        let gpt = Self { tokens, positions, blocks, norm: norm() };
        assert_eq!(gpt.num_params(), GPT_PARAMETERS);
        gpt
    }

    fn forward(&self, ids: Tensor<2, Int>) -> Tensor<2> {
        let x = module::embedding(self.tokens.val(), ids) + self.positions.val().unsqueeze();
        let x = self.blocks.iter().fold(x, |x, block| block.forward(x));
        self.norm.forward(x).flatten(0, 1).matmul(self.tokens.val().transpose())
    }
}
