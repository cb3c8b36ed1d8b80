//! A ResNet's folded inference against its own layers, which it runs while it records gradients.

use crate::support::{assert_near, data, distance, expected};
use railgrad::autograd::grad;
use railgrad::prelude::*;
use railgrad_models::ResNet;

fn load(name: &str) -> (ResNet, Tensor) {
    (ResNet::from_pretrained(data(name)).unwrap(), expected(name)["input"].to_dtype(DType::F32))
}

fn folded(model: &ResNet, images: &Tensor) -> Tensor {
    no_grad(|| model.forward(images))
}

/// On a copy, which leaves the model's cache alone.
fn unfolded(model: &ResNet, images: &Tensor) -> Tensor {
    let logits = model.deep_copy().forward(&images.clone().with_requires_grad());
    assert!(logits.requires_grad());
    logits.detach()
}

/// Checks that `change` changes the answers, and that the folded ones follow.
#[track_caller]
fn assert_follows(
    model: &mut ResNet,
    images: &Tensor,
    what: &str,
    change: impl FnOnce(&mut ResNet),
) {
    let before = folded(model, images);
    change(model);
    let after = folded(model, images);
    assert!(after.data() != before.data(), "{what} changed nothing");
    assert_near(&after, &unfolded(model, images), what);
}

#[test]
fn folded_logits_are_pytorchs() {
    for name in ["resnet", "resnet_deep", "resnet_transformers"] {
        let (model, images) = load(name);
        assert_near(&folded(&model, &images), &expected(name)["output"], name);
    }
}

#[test]
fn the_answers_follow_an_update_of_any_cell() {
    let (mut model, images) = load("resnet_transformers");
    for (name, param) in model.named_parameters() {
        assert_follows(&mut model, &images, &name, |_| param.update(|value| *value += 0.02));
    }
    for (name, buffer) in model.named_buffers() {
        if !name.ends_with("num_batches_tracked") {
            assert_follows(&mut model, &images, &name, |_| buffer.update(|value| *value *= 0.9));
        }
    }
}

#[test]
fn the_answers_follow_steps_loads_and_a_new_head() {
    let (mut model, images) = load("resnet_deep");
    let state = model.state_dict();
    let mut optimizer = optim::Sgd::new(model.parameters(), 0.01);
    model.forward(&images).mean().backward(None);
    assert_follows(&mut model, &images, "a step", |_| optimizer.step());
    assert_follows(&mut model, &images, "a load", |model| model.load_state_dict(&state).unwrap());
    assert_follows(&mut model, &images, "training mode", |model| {
        model.train();
        let _ = folded(model, &images);
        model.eval();
    });
    assert_follows(&mut model, &images, "a new head", |model| {
        model.head = nn::Linear::new(model.head.weight.get().dim_size(1), 3);
    });
}

#[test]
fn the_answers_follow_the_dtype_and_the_mode() {
    let (mut model, images) = load("resnet");
    let first = folded(&model, &images);
    for (dtype, tolerance) in [(DType::F64, 1e-12), (DType::F16, 1e-2), (DType::F32, 2e-5)] {
        model.to_dtype(dtype);
        let images = images.to_dtype(dtype);
        let logits = folded(&model, &images);
        assert_eq!(logits.dtype(), dtype);
        assert!(distance(&logits, &unfolded(&model, &images)) <= tolerance, "{dtype}");
    }
    model.train();
    let of_batch = folded(&model, &images);
    assert!(distance(&of_batch, &first) > 1e-2);
    assert_near(&of_batch, &unfolded(&model, &images), "training mode");
}

#[test]
fn a_shared_model_follows_and_a_deep_copy_does_not() {
    let halve = |model: &ResNet| model.parameters()[0].update(|value| *value *= 0.5);
    let (mut model, images) = load("resnet");
    let before = folded(&model, &images);
    let mut shared = model.share();
    let mut copy = model.deep_copy();
    assert_follows(&mut shared, &images, "the original", |_| halve(&model));
    assert_follows(&mut model, &images, "the shared one", |_| halve(&shared));
    assert_eq!(folded(&copy, &images).data(), before.data());
    let after = folded(&model, &images);
    assert_follows(&mut copy, &images, "the copy", |copy| halve(copy));
    assert_eq!(folded(&model, &images).data(), after.data());
}

#[test]
fn steps_after_inference_are_in_place() {
    let (model, images) = load("resnet");
    let addresses = || Vec::from_iter(model.parameters().iter().map(|param| param.get().as_ptr()));
    let mut optimizer = optim::Sgd::new(model.parameters(), 0.01);
    model.forward(&images).mean().backward(None);
    optimizer.step();
    let before = addresses();
    let _ = folded(&model, &images);
    optimizer.step();
    assert_eq!(addresses(), before);
}

#[test]
fn a_frozen_backbone_still_passes_gradients_to_the_head_and_the_images() {
    let (mut model, images) = load("resnet");
    let tracked = images.clone().with_requires_grad();
    let head = model.head.weight.tied();
    let gradients = |model: &ResNet| {
        model.zero_grad();
        model.forward(&images).sum().backward(None);
        (head.grad().unwrap(), grad(&model.forward(&tracked).sum(), &[&tracked]).remove(0))
    };
    let expected = gradients(&model);
    model.freeze();
    head.set_requires_grad(true);
    let got = gradients(&model);
    assert_near(&got.0, &expected.0, "the head's gradient");
    assert_near(&got.1, &expected.1, "the images' gradient");
}
