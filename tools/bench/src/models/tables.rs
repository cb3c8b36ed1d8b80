//! Recommenders with a large table of embeddings.

use super::Step;
use super::data::{data, draw, init};
use super::parts::{descend, mlp};
use railgrad::nn::Embedding;
use railgrad::prelude::*;

const ROWS: usize = 1_000_000;

fn recommender(table: Embedding, mut for_table: impl Optimizer + 'static) -> Step {
    let tower = init(mlp(&[64, 64, 1], Tensor::relu));
    let mut for_tower = optim::Adam::new(tower.parameters(), 1e-3);
    let clicks = data(1, &[1024]).gt(0).to_dtype(DType::F32);
    Box::new(move || {
        for_table.zero_grad();
        let pairs = table.forward(&draw(ROWS, 2048)).reshape([1024, 64]);
        let logits = tower.forward(&pairs).squeeze_dims(1);
        let loss = descend(&mut for_tower, logits.binary_cross_entropy_with_logits(&clicks));
        for_table.step();
        loss
    })
}

pub fn recsys() -> Step {
    let table = init(Embedding::new(ROWS, 32).sparse(true));
    let optimizer = optim::SparseAdam::new(table.parameters(), 1e-2);
    recommender(table, optimizer)
}

pub fn recsys_dense() -> Step {
    let table = init(Embedding::new(ROWS, 32));
    let optimizer = optim::Adam::new(table.parameters(), 1e-2);
    recommender(table, optimizer)
}
