//! Forward hooks: which names take one, and that each of those fires.

use crate::support::assert_close;
use railgrad::autograd::checkpoint;
use railgrad::nn::{Activation, Epilogue, Linear, Sequential};
use railgrad::prelude::*;
use railgrad::{ErrorKind, no_grad};
use std::sync::mpsc::channel;

/// Checks that a hook under each name of `module` fires once in `run`, and that its own sets the result.
#[track_caller]
fn assert_all_fire<M: Module>(module: M, run: impl Fn(&M) -> Tensor) {
    let mut names = module.hook_names();
    let (sender, fired) = channel();
    for name in names.clone() {
        let sender = sender.clone();
        let own = name.clone();
        module
            .register_forward_hook(&name, move |_, _| sender.send(own.clone()).ok().and(None))
            .unwrap();
    }
    module.register_forward_hook("", |_, _| Some(Tensor::from(7.0))).unwrap();
    assert_eq!(no_grad(|| run(&module)).value(), 7.0);
    let mut fired: Vec<_> = fired.try_iter().collect();
    fired.sort();
    names.sort();
    assert_eq!(fired, names);
}

#[test]
fn every_name_of_every_layer_fires() {
    let x = Tensor::randn([2, 4, 4]);
    let layers: [Box<dyn Layer>; _] = [
        Box::new(Linear::new(4, 3)),
        Box::new(nn::Conv1d::new(4, 2, 1)),
        Box::new(nn::ConvTranspose2d::new(2, 2, 1)),
        Box::new(nn::LayerNorm::new(4)),
        Box::new(nn::RmsNorm::new(4)),
        Box::new(nn::GroupNorm::new(2, 4)),
        Box::new(nn::BatchNorm::new(4)),
        Box::new(nn::InstanceNorm::new(4)),
        Box::new(nn::PRelu::new(1)),
        Box::new(nn::Lstm::new(4, 2)),
        Box::new(nn::MultiheadAttention::new(4, 2)),
        Box::new(Sequential::new().then(nn::Dropout::new(0.5)).then_fn(Tensor::relu)),
        Box::new(Sequential::new().then(nn::Conv1d::new(4, 4, 1)).then(nn::BatchNorm::new(4))),
    ];
    layers.into_iter().for_each(|layer| assert_all_fire(layer, |layer| layer.forward(&x)));
    let ids = Tensor::from([[0, 1]]);
    assert_all_fire(nn::Embedding::new(2, 2), |layer| layer.forward(&ids));
    assert_all_fire(nn::EmbeddingBag::new(2, 2), |layer| layer.forward(&ids));
    assert_all_fire(nn::Bilinear::new(4, 4, 1), |layer| layer.forward(&x, &x));
    assert_all_fire(nn::LstmCell::new(4, 2), |layer| layer.forward(&x.select(0, 0), None).0);
    assert_all_fire(nn::Transformer::new(4, 2, 1, 1), |layer| layer.forward(&x, &x));
}

#[test]
fn a_hook_sees_the_product_before_a_fused_epilogue() {
    let mut layer = Linear::new(3, 2);
    layer.pack_weights();
    let x = Tensor::randn([4, 3]);
    let residual = Tensor::randn([4, 2]);
    let product = layer.forward(&x).detach();
    layer.register_forward_hook("", |x, y| Some(y * 2 + x.sum())).unwrap();
    let epilogue = Epilogue::new().residual(&residual).activation(Activation::Tanh);
    assert_close(
        &no_grad(|| layer.forward_with(&x, epilogue)),
        &(product * 2 + x.sum() + residual).tanh(),
    );
}

#[test]
fn hooks_run_in_order_until_they_are_removed() {
    let net = Sequential::new().then_fn(Tensor::clone);
    let run = |net: &Sequential| net.forward(&Tensor::from(1.0)).value();
    let adding = net.register_forward_hook("0", |_, y| Some(y + 1)).unwrap();
    let doubling = net.share().register_forward_hook("0", |_, y| Some(y * 2)).unwrap();
    let copy = net.deep_copy();
    assert_eq!(run(&net), 4.0);
    adding.remove();
    assert_eq!(run(&net), 2.0);
    doubling.remove();
    assert!(run(&net) == 1.0 && !net.has_forward_hooks());
    assert!(run(&copy) == 4.0 && copy.has_forward_hooks());
    copy.remove_forward_hooks();
    assert_eq!(run(&copy), 1.0);
}

#[test]
fn a_checkpoint_replays_the_hooks_of_its_first_run() {
    let net = Sequential::new().then_fn(Tensor::clone).then_fn(Tensor::square);
    let hook = net.register_forward_hook("0", |_, y| Some(y * 3)).unwrap();
    let x = Tensor::from(2.0).with_requires_grad();
    let y = checkpoint(move |x| net.forward(&x[0]), &[&x]);
    hook.remove();
    y.backward(None);
    assert_eq!(x.grad().unwrap().value(), 36.0);
}

#[test]
fn a_name_that_would_never_fire_is_an_error_with_the_nearest() {
    let model = nn::Transformer::new(4, 2, 2, 1);
    let refusal = |name| model.register_forward_hook(name, |_, _| None).unwrap_err();
    for typo in ["encoder.layers.1.linaer2", "layers.1.linear2"] {
        let message = refusal(typo).to_string();
        assert!(message.contains("the nearest are [\"encoder.layers.1.linear2\""), "{message}");
    }
    // Attention takes only the probability of its dropout, and never calls it.
    for name in ["encoder.layers", "encoder.layers.0.self_attn.dropout", "encoder.norm.weight"] {
        assert_eq!(refusal(name).kind(), ErrorKind::Unsupported);
    }
}
