//! Hooks and retained gradients.

use crate::support::panic_of;
use railgrad::autograd::{BackwardOptions, grad, grad_with};
use railgrad::prelude::*;
use std::sync::{Arc, Mutex};

#[test]
fn hooks_see_the_whole_gradient_in_order_until_they_are_removed() {
    let x = Tensor::from([1.0]).with_requires_grad();
    let y = &x + 0;
    y.retain_grad();
    let (doubling, _) = (y.register_hook(|g| Some(g * 2)), y.register_hook(|g| Some(g + 1)));
    let z = &y * 3 + &y;
    z.backward(None);
    assert_eq!((y.grad().unwrap().value(), x.grad().unwrap().value()), (9.0, 9.0));
    doubling.remove();
    z.backward(None);
    assert_eq!((y.grad().unwrap().value(), x.grad().unwrap().value()), (14.0, 14.0));
    y.zero_grad();
    assert!(y.grad().is_none() && z.grad().is_none());
}

#[test]
fn grad_runs_hooks_but_retains_nothing() {
    let x = Tensor::from([2.0]).with_requires_grad();
    let y = &x * &x;
    y.retain_grad();
    x.register_hook(|g| Some(g * 10));
    y.register_hook(|g| Some(g * g));
    let grads = grad_with(&(&y * &y), &[&x, &y], BackwardOptions::new().create_graph(true));
    assert_eq!((grads[0].value(), grads[1].value()), (2560.0, 64.0));
    assert!(y.grad().is_none() && x.grad().is_none());
    // The hook's own op is recorded: (2y)² has the slope 32, which the hook then squares.
    assert_eq!(grad(&grads[1], &[&y])[0].value(), 1024.0);
}

#[test]
fn a_parameters_hook_outlasts_updates_and_may_read_the_parameter() {
    let weight = nn::Param::new(Tensor::from([1.0]));
    let seen = weight.clone();
    let decay =
        weight.register_hook(move |g| Some(g + seen.get() + seen.grad().map_or(0, |_| 100)));
    weight.update(|value| *value += 4);
    (weight.get() * 2).backward(None);
    assert_eq!(weight.grad().unwrap().value(), 7.0);
    decay.remove();
}

#[test]
fn a_hook_may_remove_itself() {
    let x = Tensor::from([1.0]).with_requires_grad();
    let handle = Arc::new(Mutex::new(None::<railgrad::autograd::HookHandle>));
    let own = handle.clone();
    *handle.lock().unwrap() = Some(x.register_hook(move |g| {
        own.lock().unwrap().take().unwrap().remove();
        Some(g * 10)
    }));
    (0..2).for_each(|_| x.backward(None));
    assert_eq!(x.grad().unwrap().value(), 11.0);
}

#[test]
fn a_retained_gradient_does_not_keep_its_graph_alive() {
    let (witness, x) = (Arc::new(()), Tensor::from([1.0]).with_requires_grad());
    let (y, held) = (x.exp(), witness.clone());
    y.register_hook(move |_| {
        let _held = &held;
        None
    });
    y.retain_grad();
    (&y * &y).backward_with(None, BackwardOptions::new().create_graph(true));
    assert!(y.grad().is_some());
    x.zero_grad();
    drop(y);
    assert_eq!(Arc::strong_count(&witness), 1);
}

#[test]
fn misused_hooks_are_named() {
    let x = Tensor::ones([2]);
    assert!(panic_of(|| x.register_hook(|_| None)).starts_with("register_hook: the tensor is not"));
    assert!(panic_of(|| x.retain_grad()).starts_with("retain_grad: the tensor is not tracked"));
    let y = x.with_requires_grad().exp();
    y.register_hook(|g| Some(g.sum()));
    let text = panic_of(|| y.backward(None));
    assert!(text.contains("`exp`") && text.ends_with("of f32 [2] by one of f32 []"), "{text}");
}

#[test]
fn a_retained_gradient_does_not_pass_for_a_constant() {
    let x = Tensor::from([3.0]).with_requires_grad();
    let y = &x * 2;
    y.retain_grad();
    y.square().backward_with(None, BackwardOptions::new().create_graph(true));
    let penalised = y.grad().unwrap() + &x;
    assert_eq!(penalised.value(), 15.0);
    for message in [panic_of(|| grad(&penalised, &[&x])), panic_of(|| penalised.backward(None))] {
        assert!(message.contains("retain_grad") && message.contains("grad_with"), "{message}");
    }
}
