//! The model as a module.

use super::assert_refused;
use crate::testing::{Net, assert_near};
use crate::{LoadOptions, Model};
use railgrad::prelude::*;

fn classifier() -> (Net, Model) {
    railgrad::manual_seed(0);
    let mut net = Net::new();
    net.input("x", Tensor::randn([8, 4])).weight("half", 0.5).weight("shape", [-1_i64, 3]);
    net.weight("fc.weight", Tensor::randn([3, 4])).weight("fc.bias", Tensor::zeros([3]));
    net.weight("gain", Tensor::ones([3])).weight("shift", Tensor::zeros([3]));
    net.weight("mean", Tensor::zeros([3])).weight("variance", Tensor::ones([3]));
    net.node("w = Transpose(fc.weight)").node("a = MatMul(x, w)").node("b = Add(a, fc.bias)");
    net.node("copy = Identity(variance)")
        .node("c = BatchNormalization(b, gain, shift, mean, copy)");
    net.node("d = Mul(c, half)").node("y = Reshape(d, shape)");
    let model = net.load(&["y"], LoadOptions::new()).unwrap();
    (net, model)
}

#[test]
fn float_initializers_are_the_parameters_and_settings_start_frozen() {
    let parameters = classifier().1.named_parameters();
    let names = |is_learned| {
        let chosen = parameters.iter().filter(|(_, param)| param.requires_grad() == is_learned);
        Vec::from_iter(chosen.map(|(name, _)| name.as_str()))
    };
    assert_eq!(names(true), ["fc.weight", "fc.bias", "gain", "shift"]);
    assert_eq!(names(false), ["half", "mean", "variance"]);
}

#[test]
fn trained_weights_reach_evaluation_and_the_saved_file_but_not_a_copy() {
    let (net, mut model) = classifier();
    let logits = |model: &Model| model.run(&net.inputs).unwrap().remove("y").unwrap();
    let labels = Tensor::from([0, 1, 2, 0, 1, 2, 0, 1]);
    let before = logits(&model);
    assert!(!before.requires_grad());
    let copy = model.deep_copy();

    model.train();
    assert_near(&logits(&model), &before);
    let mut optimizer = optim::Adam::new(model.parameters(), 0.1);
    for _ in 0..30 {
        logits(&model).cross_entropy(&labels).backward(None);
        optimizer.step();
        optimizer.zero_grad();
    }
    let after = logits(&model).detach();
    assert!(after.cross_entropy(&labels).value() < 0.6 * before.cross_entropy(&labels).value());

    model.eval();
    assert_near(&logits(&model), &after);
    assert!(logits(&copy).equal(&before));
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("tuned.onnx");
    model.save(&path).unwrap();
    assert!(logits(&Model::load(&path).unwrap()).equal(&logits(&model)));
}

#[test]
fn a_weight_of_another_shape_is_not_saved_over_a_sound_file() {
    let (_, model) = classifier();
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.onnx");
    model.save(&path).unwrap();
    model.parameters()[1].update(|weight| *weight = Tensor::zeros([2]));
    assert_refused(model.save(&path), &["`fc.weight`", "[2]"]);
    assert_eq!(Model::load(&path).unwrap().state_dict()["fc.weight"].dims(), [3, 4]);
}

#[test]
fn a_functional_call_has_gradients_in_evaluation_too() {
    let (net, model) = classifier();
    let bias = Tensor::zeros([3]).with_requires_grad();
    let substitutes = [("fc.bias".into(), bias.clone())].into();
    let outputs = nn::functional_call(&model, &substitutes, |model| model.run(&net.inputs));
    outputs.unwrap()["y"].sum().backward(None);
    assert_near(&bias.grad().unwrap(), &Tensor::full([3], 4.0));
}
