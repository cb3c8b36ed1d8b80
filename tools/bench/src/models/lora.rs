//! Tuning a pretrained language model through low-rank adapters.

use super::Step;
use super::data::{init, ints};
use super::parts::descend;
use railgrad::prelude::*;
use railgrad_models::Gpt2;

pub fn lora() -> Step {
    let mut model = Gpt2::from_pretrained("distilbert/distilgpt2").unwrap();
    model.add_lora(nn::LoraOptions::new(["c_attn"]).rank(8).alpha(8.0)).unwrap();
    let mut adapters = model.parameters();
    adapters.retain(nn::Param::requires_grad);
    let mut optimizer = optim::AdamW::new(init(adapters), 1e-4);
    let ids = ints(1, 50257, &[2, 65]);
    Box::new(move || {
        let logits = model.forward(&ids.slice(s![.., ..-1])).flatten_dims(0, 1);
        descend(&mut optimizer, logits.cross_entropy(&ids.slice(s![.., 1..]).flatten()))
    })
}
