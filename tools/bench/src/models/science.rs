//! Networks that are fitted to a differential equation.

use super::Step;
use super::data::{data, init};
use super::parts::{descend, mlp};
use railgrad::autograd::{BackwardOptions, grad_with};
use railgrad::nn::Sequential;
use railgrad::prelude::*;
use std::f64::consts::PI;

/// A physics-informed network for Burgers' equation.
struct Burgers {
    net: Sequential,
    /// Places and times at which the equation is to hold.
    points: Tensor,
    /// Places at time 0.
    start: Tensor,
    initial: Tensor,
}

impl Burgers {
    fn new(dtype: DType) -> Self {
        let mut net = init(mlp(&[2, 50, 50, 50, 50, 1], Tensor::tanh));
        net.to_dtype(dtype);
        let places = data(2, &[100, 1]).to_dtype(dtype);
        Self {
            net,
            points: data(1, &[2000, 2]).to_dtype(dtype),
            initial: -(&places * PI).sin(),
            start: Tensor::cat(&[places.clone(), places.zeros_like()], 1),
        }
    }

    fn loss(&self) -> Tensor {
        let points = self.points.detach().with_requires_grad();
        let recorded = BackwardOptions::new().create_graph(true);
        let slopes = |of: &Tensor| grad_with(&of.sum(), &[&points], recorded).remove(0);
        let u = self.net.forward(&points).squeeze_dims(1);
        let first = slopes(&u);
        let u_x = first.select(1, 0);
        let u_t = first.select(1, 1);
        let u_xx = slopes(&u_x).select(1, 0);
        let residual = u_t + u * u_x - 0.01 / PI * u_xx;
        residual.square().mean() + self.net.forward(&self.start).mse_loss(&self.initial)
    }
}

pub fn pinn() -> Step {
    let burgers = Burgers::new(DType::F32);
    let mut optimizer = optim::Adam::new(burgers.net.parameters(), 1e-3);
    Box::new(move || descend(&mut optimizer, burgers.loss()))
}

pub fn pinn_lbfgs() -> Step {
    let burgers = Burgers::new(DType::F64);
    let mut optimizer =
        optim::Lbfgs::new(burgers.net.parameters(), 0.1).max_iter(1).history_size(10);
    Box::new(move || optimizer.step_with(|| burgers.loss()))
}
