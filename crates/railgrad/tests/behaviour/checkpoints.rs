//! Checkpoints change when values are computed, and nothing else.

use railgrad::autograd::*;
use railgrad::prelude::*;
use railgrad::{Generator, manual_seed};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

type Block = Arc<dyn Fn(&[Tensor]) -> Tensor + Send + Sync>;

/// A model in which blocks nest, share a layer, draw random numbers and differentiate inside.
/// Gives its first and second derivatives by `grad` and by `backward`, and the next random numbers.
fn derivatives(call: fn(Block, &Tensor) -> Tensor, tracked: bool) -> Vec<Vec<f32>> {
    manual_seed(4);
    let (layer, mut x) = (nn::Linear::new(5, 5), Tensor::randn([5, 3]).t());
    x.set_requires_grad(tracked);
    let (weight, scale) = (layer.weight.get(), layer.weight.get().mean().exp());
    let inner: Block = Arc::new(move |x| layer.forward(&x[0]).tanh().dropout(0.3) * &scale + &x[0]);
    let nested = inner.clone();
    let outer: Block = Arc::new(move |x| {
        let mut y = call(nested.clone(), &x[0].sigmoid());
        y *= y.rand_like();
        let recorded = BackwardOptions::new().create_graph(true);
        &y * &grad_with(&y.sin(), &[&y], recorded)[0]
    });
    let y = call(inner, &x);
    let loss = (call(outer, &y) * y).sum();

    let first = grad_with(&loss, &[&weight], BackwardOptions::new().create_graph(true)).remove(0);
    (first.square().sum() + loss).backward(None);
    let results = [Some(first), weight.grad(), x.grad(), Some(Tensor::rand([2]))];
    results.iter().flatten().map(Tensor::to_vec).collect()
}

#[test]
fn derivatives_and_random_numbers_are_exactly_those_of_a_plain_run() {
    for tracked in [false, true] {
        let plain = derivatives(|block, x| block(std::slice::from_ref(x)), tracked);
        assert_eq!(plain.len(), 3 + usize::from(tracked));
        assert_eq!(derivatives(|block, x| checkpoint(move |x| block(x), &[x]), tracked), plain);
    }
}

#[test]
fn the_function_runs_once_more_for_each_pass_on_any_thread() {
    let (runs, x) = (Arc::new(AtomicUsize::new(0)), Tensor::ones([64]).with_requires_grad());
    let counter = runs.clone();
    let function = move |x: &[Tensor]| {
        counter.fetch_add(1, Relaxed);
        let noise = x[0].rand_like();
        (x[0].abs().abs() * &noise, noise)
    };
    let (y, noise) = Generator::new(1).run(|| checkpoint(function, &[&x]));
    y.backward_with(None, BackwardOptions::new().retain_graph(true));
    std::thread::spawn(move || y.backward(None)).join().unwrap();
    assert!(x.grad().unwrap().equal(&(noise * 2)));
    assert_eq!((runs.load(Relaxed), Arc::strong_count(&runs)), (3, 1));
}

#[test]
#[should_panic = "ran other ops or shapes the second time"]
fn a_function_that_changes_its_mind_is_refused() {
    let (runs, x) = (AtomicUsize::new(1), Tensor::ones([4]).with_requires_grad());
    checkpoint(move |x| x[0].narrow(0, 0, runs.fetch_add(1, Relaxed)).exp(), &[&x]).backward(None);
}

/// Whatever `change` does to a model between the passes, the gradients are those of its forward pass.
#[test]
fn a_replay_finds_the_model_as_the_first_run_did_and_leaves_it_as_it_is() {
    let changes: [fn(&mut nn::Sequential); 4] = [
        |_| (),
        |model| model.parameters().iter().for_each(|param| param.update(|value| *value += 1)),
        |model| model.parameters()[0].set_requires_grad(false),
        |model| model.eval(),
    ];
    let results = |call: fn(Block, &Tensor) -> Tensor, change: fn(&mut nn::Sequential)| {
        manual_seed(5);
        let model = nn::Sequential::new().then(nn::Linear::new(3, 3)).then(nn::BatchNorm::new(3));
        let mut model = model.then(nn::Dropout::new(0.3));
        let (shared, x) = (model.share(), Tensor::randn([6, 3]).with_requires_grad());
        let inner: Block = Arc::new(move |x| shared.forward(&x[0]).tanh());
        let y = call(Arc::new(move |x| call(inner.clone(), &inner(x)).sin()), &x);
        change(&mut model);
        y.backward(None);
        let grads = model.parameters().into_iter().map(|param| param.grad().unwrap());
        let all = grads.chain(x.grad()).chain(model.state_dict().into_values());
        all.map(|tensor| tensor.to_vec::<f32>()).collect::<Vec<_>>()
    };
    for change in changes {
        let plain = results(|block, x| block(std::slice::from_ref(x)), change);
        assert_eq!(results(|block, x| checkpoint(move |x| block(x), &[x]), change), plain);
    }
}

#[test]
fn a_step_after_the_backward_pass_still_finds_its_parameter_unshared() {
    let layer = nn::Linear::new(3, 3);
    let (shared, address) = (layer.share(), layer.weight.get().as_ptr());
    let y = checkpoint(move |x| shared.forward(&x[0]).tanh(), &[&Tensor::ones([2, 3])]);
    y.backward(None);
    optim::Sgd::new(layer.parameters(), 0.1).step();
    assert_eq!(layer.weight.get().as_ptr(), address);
}
