//! Hooks, adapters and norms on pretrained networks, past each of their fast paths.

use crate::support::{Variant, assert_near, assert_refused, data, distance, expected};
use railgrad::nn::{LoraOptions, WeightNormOptions};
use railgrad::prelude::*;
use railgrad_models::{Bert, GenerateOptions, ResNet, TextGenerator, Vit, Whisper};
use std::collections::BTreeSet;
use std::sync::mpsc::channel;

/// Checks that `run` calls a hook under every name of `model` that takes one.
#[track_caller]
fn assert_all_hooks_fire(model: &impl Module, run: impl FnOnce()) {
    let names = BTreeSet::from_iter(model.hook_names());
    let (sender, fired) = channel();
    for name in &names {
        let sender = sender.clone();
        let own = name.clone();
        model
            .register_forward_hook(name, move |_, _| sender.send(own.clone()).ok().and(None))
            .unwrap();
    }
    run();
    assert!(!names.is_empty());
    assert_eq!(BTreeSet::from_iter(fired.try_iter()), names);
}

fn first_token(generator: &TextGenerator) -> i64 {
    let mut tokens = generator.generate_from_ids(&[1, 2, 3], GenerateOptions::new()).unwrap();
    tokens.next().unwrap().unwrap().id
}

#[test]
fn every_hook_fires_in_generation_and_one_on_the_head_decides_the_token() {
    for name in ["gpt2", "llama"] {
        let generator = TextGenerator::from_pretrained(data(name)).unwrap();
        let plain = first_token(&generator);
        assert_all_hooks_fire(&generator.model, || assert_eq!(first_token(&generator), plain));
        generator.model.register_forward_hook("lm_head", |_, logits| Some(-logits)).unwrap();
        assert_ne!(first_token(&generator), plain);
    }
}

#[test]
fn every_hook_of_an_encoder_fires_past_its_epilogues() {
    let mut model = Bert::from_pretrained(data("bert")).unwrap();
    model.pooler = None;
    let run = || no_grad(|| model.forward(&Tensor::from([[1, 2, 3]])));
    let plain = run();
    assert_all_hooks_fire(&model, || assert_near(&run(), &plain, "states"));
}

#[test]
fn every_hook_of_a_vision_transformer_and_of_whisper_fires() {
    let vit = Vit::from_pretrained(data("vit")).unwrap();
    let images = expected("vit")["input"].to_dtype(DType::F32);
    assert_all_hooks_fire(&vit, || drop(no_grad(|| vit.forward(&images))));
    let whisper = Whisper::from_pretrained(data("whisper")).unwrap();
    let silence = Tensor::zeros(whisper.spectrogram_size()).unsqueeze(0);
    let run = || whisper.decode(&whisper.encode(&silence), &Tensor::from([[1, 2]]));
    assert_all_hooks_fire(&whisper, || drop(no_grad(run)));
}

#[test]
fn a_hooked_resnet_is_not_folded() {
    let model = ResNet::from_pretrained(data("resnet")).unwrap();
    let recorded = expected("resnet");
    let images = recorded["input"].to_dtype(DType::F32);
    let check = || assert_near(&no_grad(|| model.forward(&images)), &recorded["output"], "logits");
    check();
    assert_all_hooks_fire(&model, check);
}

#[test]
fn an_adapter_is_saved_as_a_model_only_once_it_is_merged() {
    let ids = Tensor::from([[1, 2, 3]]);
    for name in ["gpt2", "llama"] {
        let mut generator = TextGenerator::from_pretrained(data(name)).unwrap();
        let before = generator.model.forward(&ids);
        generator.model.add_lora(LoraOptions::new(["all-linear"])).unwrap();
        for param in generator.model.parameters().iter().filter(|param| param.requires_grad()) {
            param.update(|factor| *factor += factor.randn_like() * 0.1);
        }
        let tuned = generator.model.forward(&ids);
        assert!(distance(&tuned, &before) > 1e-3);
        let folder = Variant::empty();
        assert_refused(generator.save_pretrained(&folder), "merge_lora");
        generator.model.merge_lora().unwrap();
        generator.save_pretrained(&folder).unwrap();
        let merged = TextGenerator::from_pretrained(&folder).unwrap();
        assert_near(&merged.model.forward(&ids), &tuned, name);
    }
}

#[test]
fn a_folded_resnet_follows_a_normed_weight_which_is_saved_only_as_a_plain_one() {
    let mut model = ResNet::from_pretrained(data("resnet")).unwrap();
    let images = expected("resnet")["input"].to_dtype(DType::F32);
    nn::weight_norm_with(&mut model, WeightNormOptions::new().name("conv1.weight"));
    let before = no_grad(|| model.forward(&images));
    model.parameters()[0].update(|length| *length *= 2);
    let after = no_grad(|| model.forward(&images));
    assert!(distance(&after, &before) > 1e-3);
    let folder = Variant::empty();
    assert_refused(model.save_pretrained(&folder), "remove_parametrizations");
    nn::remove_parametrizations(&mut model);
    model.save_pretrained(&folder).unwrap();
    assert_near(&ResNet::from_pretrained(&folder).unwrap().forward(&images), &after, "logits");
}
