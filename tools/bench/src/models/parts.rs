//! The layers and steps that several models share.

use super::Step;
use super::data::{data, init, ints};
use railgrad::nn::{Conv2d, ConvOptions, Linear, Param, Sequential};
use railgrad::prelude::*;

pub fn param(dims: &[usize]) -> Param {
    Param::new(Tensor::zeros(dims))
}

pub fn mlp(sizes: &[usize], activation: fn(&Tensor) -> Tensor) -> Sequential {
    let first = Sequential::new().then(Linear::new(sizes[0], sizes[1]));
    let layers = sizes[1..].windows(2).map(|pair| Linear::new(pair[0], pair[1]));
    layers.fold(first, |net, layer| net.then_fn(activation).then(layer))
}

/// A 3×3 convolution that pads by one.
pub fn conv3x3(inputs: usize, outputs: usize, stride: usize) -> Conv2d {
    Conv2d::with_options(inputs, outputs, 3, ConvOptions::new().stride(stride).padding(1))
}

pub fn descend(optimizer: &mut impl Optimizer, loss: Tensor) -> Tensor {
    optimizer.zero_grad();
    loss.backward(None);
    optimizer.step();
    loss.detach()
}

pub fn descend_clipped(optimizer: &mut impl Optimizer, loss: Tensor, max_norm: f64) -> Tensor {
    optimizer.zero_grad();
    loss.backward(None);
    optim::clip_grad_norm(optimizer.parameters(), max_norm);
    optimizer.step();
    loss.detach()
}

/// Trains `net` to tell ten classes of inputs of shape `dims` apart.
pub fn classify(net: Sequential, dims: &[usize]) -> Step {
    let net = init(net);
    let x = data(1, dims);
    let labels = ints(2, 10, &dims[..1]);
    let mut optimizer = optim::Sgd::new(net.parameters(), 0.01).momentum(0.9).weight_decay(5e-4);
    Box::new(move || descend(&mut optimizer, net.forward(&x).cross_entropy(&labels)))
}
