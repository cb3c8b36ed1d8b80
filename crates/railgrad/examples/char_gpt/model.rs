//! A small GPT: four transformer blocks between a table of tokens and the same table as the head.

use railgrad::nn::{AttentionOptions, LayerNorm, Linear, Param};
use railgrad::prelude::*;

/// The most positions that the model sees at once.
pub const CONTEXT: usize = 64;
const WIDTH: usize = 128;
const HEADS: usize = 4;
const BLOCKS: usize = 4;

#[derive(Module)]
pub struct Gpt {
    tokens: Param,
    positions: Param,
    blocks: Vec<Block>,
    norm: LayerNorm,
}

impl Gpt {
    pub fn new(vocabulary: usize) -> Self {
        let table = |rows: usize| Param::new(Tensor::normal(0.0, 0.02, [rows, WIDTH]));
        Self {
            tokens: table(vocabulary),
            positions: table(CONTEXT),
            blocks: (0..BLOCKS).map(|_| Block::new()).collect(),
            norm: LayerNorm::new(WIDTH),
        }
    }
}

impl Layer for Gpt {
    /// From `[batch, time]` tokens to the logits of each next one, as `[batch * time, vocabulary]`.
    fn forward(&self, ids: &Tensor) -> Tensor {
        let tokens = self.tokens.get();
        let x = ids.embedding(&tokens) + self.positions.get().narrow(0, 0, ids.dim_size(1));
        let x = self.blocks.iter().fold(x, |x, block| block.forward(&x));
        self.norm.forward(&x).flatten_dims(0, 1).linear(&tokens, None)
    }
}

#[derive(Module)]
struct Block {
    attention_norm: LayerNorm,
    qkv: Linear,
    projection: Linear,
    mlp_norm: LayerNorm,
    up: Linear,
    down: Linear,
}

impl Block {
    fn new() -> Self {
        Self {
            attention_norm: LayerNorm::new(WIDTH),
            qkv: Linear::new(WIDTH, 3 * WIDTH),
            projection: Linear::new(WIDTH, WIDTH),
            mlp_norm: LayerNorm::new(WIDTH),
            up: Linear::new(WIDTH, 4 * WIDTH),
            down: Linear::new(4 * WIDTH, WIDTH),
        }
    }

    fn attend(&self, x: &Tensor) -> Tensor {
        let (batch, time) = (x.dim_size(0), x.dim_size(1));
        let qkv = self.qkv.forward(x).reshape((batch, time, 3, HEADS, -1));
        let [q, k, v] = [0, 1, 2].map(|part| qkv.select(2, part).transpose(1, 2));
        let heads =
            q.scaled_dot_product_attention_with(&k, &v, AttentionOptions::new().causal(true));
        self.projection.forward(&heads.transpose(1, 2).reshape(x.shape()))
    }
}

impl Layer for Block {
    fn forward(&self, x: &Tensor) -> Tensor {
        let x = self.attend(&self.attention_norm.forward(x)) + x;
        self.down.forward(&self.up.forward(&self.mlp_norm.forward(&x)).gelu()) + x
    }
}
