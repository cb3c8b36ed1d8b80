//! What checkpoints save. The memory counters are the whole process's, so this test has one to itself.

use railgrad::autograd::checkpoint;
use railgrad::prelude::*;
use railgrad::{manual_seed, memory};

fn forward(layers: &[nn::Linear], x: &Tensor) -> Tensor {
    layers.iter().fold(x.clone(), |x, layer| layer.forward(&x).tanh().dropout(0.1))
}

/// The peak of all tensor memory over one forward and backward pass, and the gradients.
fn peak_and_grads(run: fn(&[nn::Linear], Tensor) -> Tensor) -> (usize, Vec<Vec<f32>>) {
    manual_seed(0);
    let layers: Vec<_> = (0..32).map(|_| nn::Linear::new(64, 64)).collect();
    memory::reset_peak();
    run(&layers, Tensor::randn([1024, 64])).sum().backward(None);
    let peak = memory::stats().peak;
    (peak, layers.parameters().iter().map(|param| param.grad().unwrap().to_vec()).collect())
}

#[test]
fn checkpoints_more_than_halve_the_peak_of_32_layers_and_change_no_gradient() {
    let (plain_peak, plain_grads) = peak_and_grads(|layers, x| forward(layers, &x));
    let (peak, grads) = peak_and_grads(|layers, x| {
        let blocks = layers.chunks(4).map(|block| Vec::from_iter(block.iter().map(Module::share)));
        blocks.fold(x, |x, block| checkpoint(move |x| forward(&block, &x[0]), &[&x]))
    });
    println!("peak: {plain_peak} bytes plain, {peak} with checkpoints");
    assert!(2 * peak < plain_peak);
    assert!(grads == plain_grads);
}
