//! A diffusion model and a GAN.

use super::Step;
use super::data::{data, draw, init, noise};
use super::parts::{conv3x3, descend, mlp};
use railgrad::nn::{
    BatchNorm, Conv2d, ConvOptions, ConvTranspose2d, GroupNorm, Linear, MultiheadAttention,
    Sequential,
};
use railgrad::prelude::*;

/// A residual block that is told the time step.
#[derive(Module)]
struct TimeBlock {
    norm1: GroupNorm,
    conv1: Conv2d,
    time: Linear,
    norm2: GroupNorm,
    conv2: Conv2d,
    skip: Option<Conv2d>,
}

impl TimeBlock {
    fn new([inputs, outputs]: [usize; 2]) -> Self {
        Self {
            norm1: GroupNorm::new(8, inputs),
            conv1: conv3x3(inputs, outputs, 1),
            time: Linear::new(128, outputs),
            norm2: GroupNorm::new(8, outputs),
            conv2: conv3x3(outputs, outputs, 1),
            skip: (inputs != outputs).then(|| Conv2d::new(inputs, outputs, 1)),
        }
    }

    fn forward(&self, x: &Tensor, time: &Tensor) -> Tensor {
        let shift = self.time.forward(time).slice(s![.., .., NewAxis, NewAxis]);
        let hidden = self.conv1.forward(&self.norm1.forward(x).silu()) + shift;
        let skip = self.skip.as_ref().map_or_else(|| x.clone(), |skip| skip.forward(x));
        self.conv2.forward(&self.norm2.forward(&hidden).silu()) + skip
    }
}

#[derive(Module)]
struct UNet {
    time: Sequential,
    stem: Conv2d,
    blocks: [TimeBlock; 4],
    down: Conv2d,
    norm: GroupNorm,
    attn: MultiheadAttention,
    up: Conv2d,
    out: Sequential,
}

impl UNet {
    fn new() -> Self {
        let out = Sequential::new().then(GroupNorm::new(8, 32)).then_fn(Tensor::silu);
        Self {
            time: mlp(&[32, 128, 128], Tensor::silu),
            stem: conv3x3(3, 32, 1),
            blocks: [[32, 32], [32, 64], [64, 64], [64, 32]].map(TimeBlock::new),
            down: conv3x3(32, 32, 2),
            norm: GroupNorm::new(8, 64),
            attn: MultiheadAttention::new(64, 4).batch_first(true),
            up: conv3x3(64, 32, 1),
            out: out.then(conv3x3(32, 3, 1)),
        }
    }

    fn forward(&self, x: &Tensor, angles: &Tensor) -> Tensor {
        let time = self.time.forward(&Tensor::cat(&[angles.sin(), angles.cos()], 1)).silu();
        let skip = self.blocks[0].forward(&self.stem.forward(x), &time);
        let hidden = self.blocks[1].forward(&self.down.forward(&skip), &time);
        let tokens = self.norm.forward(&hidden).flatten_dims(2, -1).transpose(1, 2);
        let mixed = self.attn.forward(&tokens).transpose(1, 2).reshape(hidden.dims());
        let hidden = self.blocks[2].forward(&(hidden + mixed), &time);
        let joined = Tensor::cat(&[self.up.forward(&hidden.interpolate(32)), skip], 1);
        self.out.forward(&self.blocks[3].forward(&joined, &time))
    }
}

pub fn unet() -> Step {
    let net = init(UNet::new());
    let mut average = optim::Ema::new(&net, 0.999);
    let mut optimizer = optim::AdamW::new(net.parameters(), 2e-4);
    let images = data(1, &[8, 3, 32, 32]);
    let alpha_bar = (1 - Tensor::linspace(1e-4, 0.02, 1000)).cumprod(0);
    let frequencies = (Tensor::arange(0, 16, 1) * (-1e4f64.ln() / 16.0)).exp();
    Box::new(move || {
        let time = draw(1000, 8);
        let noise = noise(images.dims());
        let kept = alpha_bar.index_select(0, &time).reshape([8, 1, 1, 1]);
        let noisy = kept.sqrt() * &images + (1 - kept).sqrt() * &noise;
        let guess = net.forward(&noisy, &(time.unsqueeze(1) * &frequencies));
        let loss = descend(&mut optimizer, guess.mse_loss(&noise));
        average.update();
        loss
    })
}

fn generator() -> Sequential {
    let up = |inputs, outputs, stride: usize| {
        let options = ConvOptions::new().stride(stride).padding(stride - 1);
        ConvTranspose2d::with_options(inputs, outputs, 4, options).without_bias()
    };
    let mut net = Sequential::new();
    for [inputs, outputs, stride] in [[100, 128, 1], [128, 64, 2], [64, 32, 2]] {
        net = net.then(up(inputs, outputs, stride)).then(BatchNorm::new(outputs));
        net = net.then_fn(Tensor::relu);
    }
    net.then(up(32, 3, 2)).then_fn(Tensor::tanh)
}

fn discriminator() -> Sequential {
    let halving = ConvOptions::new().stride(2).padding(1);
    let mut net = Sequential::new();
    for [inputs, outputs] in [[3, 32], [32, 64], [64, 128]] {
        net = net.then(Conv2d::with_options(inputs, outputs, 4, halving).without_bias());
        if inputs > 3 {
            net = net.then(BatchNorm::new(outputs));
        }
        net = net.then_fn(|x| x.leaky_relu(0.2));
    }
    net.then(Conv2d::new(128, 1, 4).without_bias()).then_fn(Tensor::flatten)
}

pub fn dcgan() -> Step {
    let generator = init(generator());
    let discriminator = init(discriminator());
    let real = data(1, &[32, 3, 32, 32]);
    let [mut for_generator, mut for_discriminator] = [&generator, &discriminator]
        .map(|net| optim::Adam::new(net.parameters(), 2e-4).betas(0.5, 0.999));
    Box::new(move || {
        let error = |images: &Tensor, label: f64| {
            let labels = Tensor::full([32], label);
            discriminator.forward(images).binary_cross_entropy_with_logits(&labels)
        };
        let fake = generator.forward(&noise(&[32, 100, 1, 1]));
        descend(&mut for_discriminator, error(&real, 1.0) + error(&fake.detach(), 0.0))
            + descend(&mut for_generator, error(&fake, 1.0))
    })
}
