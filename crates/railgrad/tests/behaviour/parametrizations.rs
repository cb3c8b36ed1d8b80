//! Weight norm and spectral norm, against PyTorch's results and names.

use crate::support::{assert_close, assert_recorded, panic_of, wave, with_waves};
use railgrad::nn::{
    Conv1d, Conv2d, ConvTranspose2d, Linear, SpectralNormOptions, WeightNormOptions,
};
use railgrad::nn::{spectral_norm, spectral_norm_with, weight_norm, weight_norm_with};
use railgrad::prelude::*;

/// The loss of two passes in training, then digests of an output in evaluation and of each gradient.
fn digests(layer: impl Layer, dims: &[usize]) -> Vec<f64> {
    let mut layer = with_waves(layer);
    let x = wave(100, dims);
    let loss = layer.forward(&x).square().sum() + layer.forward(&x).sin().sum();
    loss.backward(None);
    layer.eval();
    let mut params = layer.named_parameters();
    params.sort_by(|a, b| a.0.cmp(&b.0));
    let grads = params.iter().map(|(_, param)| param.grad().unwrap());
    let digests =
        [layer.forward(&x)].into_iter().chain(grads).map(|x| (wave(7, x.dims()) * x).sum());
    [loss].into_iter().chain(digests).map(|x| x.item()).collect()
}

fn shapes(module: impl Module) -> Vec<String> {
    module.state_dict().iter().map(|(name, x)| format!("{name} {}", x.shape())).collect()
}

#[test]
fn weight_norm_is_pytorchs() {
    assert_recorded(
        &digests(weight_norm(Linear::new(3, 2)), &[2, 3]),
        &[6.45817878882, -2.94570005118, -7.58375815945, -5.79192535891, 3.84999889458],
    );
    assert_recorded(
        &digests(
            weight_norm_with(Conv1d::new(2, 3, 2), WeightNormOptions::new().dim(1)),
            &[1, 2, 4],
        ),
        &[15.3278737523, -0.80073699867, -16.3108555758, -11.8378822951, 2.8985134207],
    );
    let whole = || weight_norm_with(Conv2d::new(2, 3, 2), WeightNormOptions::new().dim(None));
    assert_recorded(
        &digests(whole(), &[1, 2, 3, 3]),
        &[12.2482476093, -1.88236092702, -19.5730422767, -4.41106471911, -1.12587840413],
    );
    assert_eq!(
        shapes(whole()),
        [
            "bias [3]",
            "parametrizations.weight.original0 []",
            "parametrizations.weight.original1 [3, 2, 2, 2]"
        ]
    );
}

#[test]
fn spectral_norm_is_pytorchs() {
    assert_recorded(
        &digests(spectral_norm(Linear::new(3, 2)), &[2, 3]),
        &[3.19284175556, -1.21895549923, -5.13780179332, 1.20020740962],
    );
    let twice = SpectralNormOptions::new().n_power_iterations(2);
    assert_recorded(
        &digests(spectral_norm_with(Conv2d::new(2, 3, 2), twice), &[1, 2, 3, 3]),
        &[8.9305834546, -2.38336917134, -10.1019627965, -5.25322381624],
    );
    let transposed = || spectral_norm(ConvTranspose2d::new(2, 3, 2));
    assert_recorded(
        &digests(transposed(), &[1, 2, 3, 3]),
        &[38.9486972254, -0.885710523076, -54.519390098, 1.90627933237],
    );
    assert_eq!(
        shapes(transposed())[1..],
        [
            "parametrizations.weight.0._u [3]",
            "parametrizations.weight.0._v [8]",
            "parametrizations.weight.original [2, 3, 2, 2]"
        ]
    );
}

#[test]
fn a_norm_is_added_by_name_copied_trained_and_removed() {
    railgrad::manual_seed(1);
    let mut net = vec![Linear::new(3, 2)];
    net.pack_weights();
    let x = Tensor::randn([4, 3]);
    let output = |net: &[Linear]| net[0].forward(&x).detach();
    let before = output(&net);
    weight_norm_with(&mut net, WeightNormOptions::new().name("0.weight"));
    assert_close(&output(&net), &before);

    let copy = net.deep_copy();
    let version = net[0].weight.version();
    let mut optimizer = optim::Sgd::new(net.parameters(), 0.5);
    net[0].forward(&x).sum().backward(None);
    optimizer.step();
    let after = output(&net);
    assert!(!after.allclose(&before) && net[0].weight.version() != version);
    assert_close(&output(&copy), &before);

    nn::remove_parametrizations(&mut net);
    assert_eq!(shapes(&net), ["0.bias [2]", "0.weight [2, 3]"]);
    assert_close(&output(&net), &after);
    assert!(net[0].weight.requires_grad());
}

#[test]
fn the_older_names_of_a_weight_norm_load() {
    let mut layer = weight_norm(Linear::new(2, 1).without_bias());
    let state = [("weight_g", Tensor::from([[10.0]])), ("weight_v", Tensor::from([[3.0, 4.0]]))];
    layer.load_state_dict(&state.map(|(name, x)| (name.into(), x)).into()).unwrap();
    assert_eq!(layer.weight.get().data(), [6.0, 8.0]);
}

#[test]
fn what_would_silently_do_nothing_is_refused() {
    let layer = Linear::new(2, 2);
    let mut early = optim::Sgd::new(layer.parameters(), 0.1);
    let layer = spectral_norm(layer);
    assert!(panic_of(|| early.step()).contains("after the norm was added"));
    assert!(panic_of(|| layer.weight.update(|weight| *weight *= 2)).contains("is computed"));
    assert!(panic_of(|| weight_norm(&layer)).contains("normed already"));
    assert!(panic_of(|| weight_norm(nn::Lstm::new(2, 2))).contains("weight_ih_l0"));
    let options = WeightNormOptions::new().dim(2);
    assert!(panic_of(|| weight_norm_with(Linear::new(2, 2), options)).contains("has no dim 2"));
}
