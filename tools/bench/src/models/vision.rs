//! Image classifiers.

use super::Step;
use super::data::{data, init, ints};
use super::parts::{classify, descend, param};
use railgrad::nn::{
    BatchNorm, Conv2d, ConvOptions, LayerNorm, Linear, Param, Sequential, TransformerEncoder,
    TransformerEncoderLayer, TransformerOptions,
};
use railgrad::prelude::*;

#[derive(Module)]
struct Residual {
    body: Sequential,
    skip: Sequential,
}

impl Layer for Residual {
    fn forward(&self, x: &Tensor) -> Tensor {
        self.body.forward(x) + self.skip.forward(x)
    }
}

fn conv_bn(
    inputs: usize,
    outputs: usize,
    kernel: usize,
    stride: usize,
    groups: usize,
) -> Sequential {
    let options = ConvOptions::new().stride(stride).padding(kernel / 2).groups(groups);
    let conv = Conv2d::with_options(inputs, outputs, kernel, options).without_bias();
    Sequential::new().then(conv).then(BatchNorm::new(outputs))
}

fn with_head(net: Sequential, width: usize) -> Sequential {
    net.then_fn(|x| x.adaptive_avg_pool2d(1).flatten_dims(1, -1)).then(Linear::new(width, 10))
}

pub fn mobilenet() -> Step {
    let mut net = conv_bn(3, 16, 3, 2, 1).then_fn(Tensor::relu6);
    for [inputs, outputs, stride] in
        [[16, 24, 2], [24, 24, 1], [24, 32, 2], [32, 32, 1], [32, 64, 2], [64, 64, 1]]
    {
        let wide = 6 * inputs;
        let body = conv_bn(inputs, wide, 1, 1, 1)
            .then_fn(Tensor::relu6)
            .then(conv_bn(wide, wide, 3, stride, wide))
            .then_fn(Tensor::relu6)
            .then(conv_bn(wide, outputs, 1, 1, 1));
        net = if inputs == outputs {
            net.then(Residual { body, skip: Sequential::new() })
        } else {
            net.then(body)
        };
    }
    classify(with_head(net, 64), &[16, 3, 96, 96])
}

pub fn resnet18() -> Step {
    let mut net = conv_bn(3, 64, 3, 1, 1).then_fn(Tensor::relu);
    for pair in [64, 64, 64, 128, 128, 256, 256, 512, 512].windows(2) {
        let &[inputs, outputs] = pair else { unreachable!() };
        let body = conv_bn(inputs, outputs, 3, outputs / inputs, 1)
            .then_fn(Tensor::relu)
            .then(conv_bn(outputs, outputs, 3, 1, 1));
        let skip =
            if inputs == outputs { Sequential::new() } else { conv_bn(inputs, outputs, 1, 2, 1) };
        net = net.then(Residual { body, skip }).then_fn(Tensor::relu);
    }
    classify(with_head(net, 512), &[16, 3, 32, 32])
}

#[derive(Module)]
struct VisionTransformer {
    token: Param,
    positions: Param,
    patches: Conv2d,
    layers: TransformerEncoder,
    norm: LayerNorm,
    head: Linear,
}

impl Layer for VisionTransformer {
    fn forward(&self, images: &Tensor) -> Tensor {
        let token = self.token.get().expand((images.dim_size(0), -1, -1));
        let patches = self.patches.forward(images).flatten_dims(2, -1).transpose(1, 2);
        let tokens = Tensor::cat(&[token, patches], 1) + self.positions.get();
        self.head.forward(&self.norm.forward(&self.layers.forward(&tokens).select(1, 0)))
    }
}

pub fn vit() -> Step {
    let options = TransformerOptions::new().dim_feedforward(768).dropout(0.0);
    let options = options.activation(Tensor::gelu).batch_first(true).norm_first(true);
    let layer = |_| TransformerEncoderLayer::with_options(192, 3, options);
    let model = init(VisionTransformer {
        token: param(&[1, 1, 192]),
        positions: param(&[65, 192]),
        patches: Conv2d::with_options(3, 192, 4, ConvOptions::new().stride(4)),
        layers: TransformerEncoder::new((0..4).map(layer)),
        norm: LayerNorm::new(192),
        head: Linear::new(192, 10),
    });
    let mut optimizer = optim::AdamW::new(model.parameters(), 1e-4);
    let images = data(1, &[16, 3, 32, 32]);
    let labels = ints(2, 10, &[16]);
    Box::new(move || descend(&mut optimizer, model.forward(&images).cross_entropy(&labels)))
}
