//! Reinforcement learning: small networks, where the cost of each call counts.

use super::Step;
use super::data::{data, draw, init, ints};
use super::parts::{descend_clipped, mlp, param};
use railgrad::distributions::{Distribution, Normal};
use railgrad::nn::{Param, Sequential};
use railgrad::prelude::*;

pub fn dqn() -> Step {
    const MOVES: usize = 100_000;
    let net = init(mlp(&[8, 128, 128, 4], Tensor::relu));
    let mut target = optim::Ema::new(&net, 0.995);
    let states = data(1, &[MOVES + 1, 8]);
    let actions = ints(2, 4, &[MOVES]);
    let rewards = data(3, &[MOVES]);
    let done = data(4, &[MOVES]).gt(0.9).to_dtype(DType::F32);
    let mut optimizer = optim::Adam::new(net.parameters(), 1e-4);
    Box::new(move || {
        let picks = draw(MOVES, 64);
        let pick = |all: &Tensor| all.index_select(0, &picks);
        let next = states.index_select(0, &(&picks + 1));
        let goal = no_grad(|| {
            let best = net.forward(&next).argmax_dim(1, true);
            let value = target.forward(&next).gather(1, &best).squeeze_dims(1);
            pick(&rewards) + 0.99 * (1 - pick(&done)) * value
        });
        let values = net.forward(&pick(&states)).gather(1, &pick(&actions).unsqueeze(1));
        let loss = values.squeeze_dims(1).smooth_l1_loss(&goal);
        let loss = descend_clipped(&mut optimizer, loss, 10.0);
        target.update();
        loss
    })
}

#[derive(Module)]
struct Agent {
    log_std: Param,
    actor: Sequential,
    critic: Sequential,
}

pub fn ppo() -> Step {
    let agent = init(Agent {
        log_std: param(&[6]),
        actor: mlp(&[17, 64, 64, 6], Tensor::tanh),
        critic: mlp(&[17, 64, 64, 1], Tensor::tanh),
    });
    let mut optimizer = optim::Adam::new(agent.parameters(), 3e-4);
    let states = data(1, &[256, 17]);
    let actions = data(2, &[256, 6]);
    let old = data(3, &[256]) * 0.3 - 6.5;
    let advantage = data(4, &[256]);
    let returns = data(5, &[256]);
    Box::new(move || {
        let policy = Normal::new(agent.actor.forward(&states), agent.log_std.get().exp());
        let ratio = (policy.log_prob(&actions).sum_dims(1, false) - &old).exp();
        let advantage = (&advantage - advantage.mean()) / (advantage.std() + 1e-8);
        let gain = (&ratio * &advantage).minimum(ratio.clamp(0.8, 1.2) * &advantage).mean();
        let error = agent.critic.forward(&states).squeeze_dims(1).mse_loss(&returns);
        let entropy = policy.entropy().sum_dims(1, false).mean();
        descend_clipped(&mut optimizer, 0.5 * error - gain - 0.01 * entropy, 0.5)
    })
}
