//! `functional_call`: its gradients, and who sees its tensors for how long.

use crate::support::{assert_close, assert_recorded, panic_of, wave, with_waves};
use railgrad::StateDict;
use railgrad::autograd::{BackwardOptions, checkpoint, grad_with};
use railgrad::nn::{Linear, Sequential, functional_call};
use railgrad::prelude::*;

fn named(name: &str, tensor: Tensor) -> StateDict {
    StateDict::from([(name.into(), tensor)])
}

#[test]
fn a_maml_step_has_pytorchs_gradients() {
    for (is_packed, is_checkpointed) in [(false, false), (true, false), (false, true)] {
        let net = Sequential::new().then(Linear::new(2, 3)).then_fn(Tensor::tanh);
        let mut net = with_waves(net.then(Linear::new(3, 1)));
        if is_packed {
            net.pack_weights();
        }
        let loss = |fast: &StateDict, seed: usize| {
            let x = wave(seed, &[4, 2]);
            let y = functional_call(&net, fast, |net| {
                let shared = net.share();
                let run = move |x: &[Tensor]| shared.forward(&x[0]);
                if is_checkpointed { checkpoint(run, &[&x]) } else { run(&[x]) }
            });
            y.mse_loss(&wave(seed + 100, &[4, 1]))
        };
        let mut fast: StateDict =
            net.named_parameters().into_iter().map(|(name, param)| (name, param.get())).collect();
        for _ in 0..2 {
            let weights: Vec<_> = fast.values().collect();
            let grads =
                grad_with(&loss(&fast, 100), &weights, BackwardOptions::new().create_graph(true));
            fast = fast
                .into_iter()
                .zip(grads)
                .map(|((name, x), grad)| (name, &x - grad * 0.1))
                .collect();
        }
        loss(&fast, 300).backward(None);
        let recorded: [&[f64]; 4] = [
            &[
                -0.141804922853,
                0.15133190752,
                0.09168449194,
                -0.0682990632472,
                -0.00736343996605,
                0.0235670722585,
            ],
            &[0.0372174145212, -0.0732636602753, 0.063040603077],
            &[-0.0560411956837, -0.00997558447424, 0.08158992517],
            &[-0.0781304993166],
        ];
        for (param, recorded) in net.parameters().iter().zip(recorded) {
            assert_recorded(&param.grad().unwrap().to_vec(), recorded);
        }
    }
}

#[test]
fn calls_nest_and_end_with_a_panic_and_other_threads_see_nothing() {
    let layer = Linear::new(1, 1);
    let x = Tensor::ones([1]);
    let own = layer.forward(&x).value();
    functional_call(&layer, &named("weight", Tensor::from([[2.0]])), |layer| {
        let inner =
            functional_call(layer, &named("bias", Tensor::from([5.0])), |layer| layer.forward(&x));
        assert!(inner.value() == 7.0 && !inner.requires_grad());
        let elsewhere =
            std::thread::scope(|scope| scope.spawn(|| layer.forward(&x).value()).join());
        assert_eq!(elsewhere.unwrap(), own);
    });
    panic_of(|| functional_call(&layer, &named("bias", Tensor::from([5.0])), |_| panic!("stop")));
    assert_eq!(layer.forward(&x).value(), own);
}

#[test]
fn a_call_inside_a_checkpoint_is_replayed() {
    let layer = Linear::new(3, 3);
    let x = Tensor::randn([2, 3]);
    let [plain, replayed] = [false, true].map(|is_checkpointed| {
        let weight = Tensor::eye(3).with_requires_grad();
        let layer = layer.share();
        let run = move |inputs: &[Tensor]| {
            let y = functional_call(&layer, &named("weight", &inputs[1] * 2), |layer| {
                layer.forward(&inputs[0])
            });
            layer.forward(&y).sin().sum()
        };
        let loss = if is_checkpointed {
            checkpoint(run, &[&x, &weight])
        } else {
            run(&[x.clone(), weight.clone()])
        };
        loss.backward(None);
        weight.grad().unwrap()
    });
    assert_close(&replayed, &plain);
}

#[test]
fn a_replaced_buffer_is_read_and_its_updates_are_dropped() {
    let mut norm = nn::BatchNorm::new(1);
    let tensors = named("running_mean", Tensor::from([3.0]));
    let _ = functional_call(&norm, &tensors, |norm| norm.forward(&Tensor::from([[4.0], [4.0]])));
    assert_eq!(norm.running_mean.get().data(), [0.0]);
    norm.eval();
    assert_eq!(
        functional_call(&norm, &tensors, |norm| norm.forward(&Tensor::from([[3.0]]))).value(),
        0.0
    );
}

#[test]
fn one_name_replaces_a_tied_weight_and_what_does_not_fit_is_refused() {
    let layer = Linear::new(1, 1).without_bias();
    let net = Sequential::new().then(layer.share()).then(layer);
    let three = Tensor::from([[3.0]]);
    let run = |net: &Sequential| net.forward(&Tensor::ones([1])).value();
    assert_eq!(functional_call(&net, &named("1.weight", three.clone()), run), 9.0);
    let conflicting =
        StateDict::from([("0.weight".into(), three.clone()), ("1.weight".into(), &three + 1)]);
    for (tensors, cause) in [
        (conflicting, "0.weight and 1.weight are tied"),
        (named("1.wieght", three.clone()), "the nearest are [\"1.weight\""),
        (named("0.weight", Tensor::ones([2])), "is [2] but should be [1, 1]"),
        (named("0.weight", three.to_dtype(DType::I64)), "is a parameter"),
    ] {
        let message = panic_of(|| functional_call(&net, &tensors, run));
        assert!(message.starts_with("functional_call: ") && message.contains(cause), "{message}");
    }
}
