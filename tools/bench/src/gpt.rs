//! The small transformer of `train/gpt`.

use railgrad::nn::{AttentionOptions, Linear, NormOptions, Param};
use railgrad::prelude::*;

pub const VOCABULARY: usize = 65;
pub const CONTEXT: usize = 64;
const WIDTH: usize = 128;
const HEADS: usize = 4;
const BLOCKS: usize = 4;

#[derive(Module)]
struct Norm {
    weight: Param,
    bias: Param,
}

impl Norm {
    fn new() -> Self {
        Self { weight: Param::new(Tensor::ones([WIDTH])), bias: Param::new(Tensor::zeros([WIDTH])) }
    }
}

impl Layer for Norm {
    fn forward(&self, x: &Tensor) -> Tensor {
        x.layer_norm_with(
            [WIDTH],
            NormOptions::new().weight(&self.weight.get()).bias(&self.bias.get()),
        )
    }
}

#[derive(Module)]
struct Block {
    before_attention: Norm,
    qkv: Linear,
    projection: Linear,
    before_mlp: Norm,
    up: Linear,
    down: Linear,
}

impl Block {
    fn new() -> Self {
        Self {
            before_attention: Norm::new(),
            qkv: Linear::new(WIDTH, 3 * WIDTH),
            projection: Linear::new(WIDTH, WIDTH),
            before_mlp: Norm::new(),
            up: Linear::new(WIDTH, 4 * WIDTH),
            down: Linear::new(4 * WIDTH, WIDTH),
        }
    }
}

impl Layer for Block {
    fn forward(&self, x: &Tensor) -> Tensor {
        let thirds = self.qkv.forward(&self.before_attention.forward(x)).chunk(3, -1);
        let [q, k, v] = [0, 1, 2]
            .map(|i| thirds[i].reshape((-1, CONTEXT, HEADS, WIDTH / HEADS)).transpose(1, 2));
        let heads =
            q.scaled_dot_product_attention_with(&k, &v, AttentionOptions::new().causal(true));
        let x = x + self.projection.forward(&heads.transpose(1, 2).reshape(x.shape()));
        self.down.forward(&self.up.forward(&self.before_mlp.forward(&x)).gelu()) + x
    }
}

#[derive(Module)]
pub struct Gpt {
    tokens: Param,
    positions: Param,
    blocks: Vec<Block>,
    norm: Norm,
}

impl Gpt {
    pub fn new() -> Self {
        let table = |rows: usize| Param::new(Tensor::normal(0.0, 0.02, [rows, WIDTH]));
        let blocks = (0..BLOCKS).map(|_| Block::new()).collect();
        Self { tokens: table(VOCABULARY), positions: table(CONTEXT), blocks, norm: Norm::new() }
    }
}

impl Layer for Gpt {
    fn forward(&self, ids: &Tensor) -> Tensor {
        let tokens = self.tokens.get();
        let x = ids.embedding(&tokens) + self.positions.get();
        let x = self.blocks.iter().fold(x, |x, block| block.forward(&x));
        self.norm.forward(&x).flatten_dims(0, 1).linear(&tokens, None)
    }
}
