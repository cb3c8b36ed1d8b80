//! The folders that `save_pretrained` writes. `tools/models/check.py tuning` loads such in Python.

use crate::embedding::SENTENCES;
use crate::support::{Variant, assert_near, assert_refused, data, expected};
use railgrad::io::safetensors;
use railgrad::prelude::*;
use railgrad_models::{Bert, ImageClassifier, Llama, ResNet, SentenceEncoder, TextGenerator};
use serde_json::json;
use std::fs;

const CONFIG: &str = "config.json";
const WEIGHTS: &str = "model.safetensors";

/// Changes every weight by less than a half can hold.
fn tune(model: &mut impl Module) {
    model.train();
    model.parameters().iter().for_each(|param| param.update(|value| *value *= 1.001));
    model.eval();
}

#[test]
fn a_tuned_generator_replaces_the_model_that_was_in_the_folder() {
    for name in ["gpt2", "gpt2_old", "llama", "llama3"] {
        let mut generator = TextGenerator::from_pretrained(Variant::of(name)).unwrap();
        tune(&mut generator.model);
        generator.end_tokens = vec![7, 9];
        for old in ["gpt2_old", "llama3"] {
            let folder = Variant::of(old);
            generator.save_pretrained(&folder).unwrap();
            let saved = TextGenerator::from_pretrained(&folder).unwrap();
            let ids = &expected(name)["input"];
            assert!(saved.model.forward(ids).equal(&generator.model.forward(ids)), "{name}");
            assert_eq!(saved.model.parameters().len(), generator.model.parameters().len());
            assert_eq!(saved.end_tokens, [7, 9]);
            let text = "the tram é";
            assert_eq!(
                saved.tokenizer.encode(text).unwrap(),
                generator.tokenizer.encode(text).unwrap()
            );

            let (_, metadata) = safetensors::load(folder.as_ref().join(WEIGHTS)).unwrap();
            assert_eq!(metadata["format"], "pt");
            assert_eq!(folder.json(CONFIG)["dtype"], "float32");
            let names = fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().file_name());
            let weights: Vec<_> =
                names.filter(|name| name.to_str().unwrap().contains("model")).collect();
            assert_eq!(weights, [WEIGHTS]);
            assert!(folder.as_ref().join("expected.safetensors").exists());
        }
    }
}

#[test]
fn the_config_names_the_architecture_and_a_dtype_that_rounds_no_weight() {
    let older = json!({"architectures": ["LlamaModel"], "torch_dtype": "bfloat16"});
    let mut model = Llama::from_pretrained(Variant::of("llama").with(CONFIG, older)).unwrap();
    let folder = Variant::empty();
    for (cast, dtype) in
        [(None, "float32"), (Some(DType::BF16), "bfloat16"), (Some(DType::F64), "float64")]
    {
        cast.into_iter().for_each(|dtype| model.to_dtype(dtype));
        model.save_pretrained(&folder).unwrap();
        let config = folder.json(CONFIG);
        assert_eq!([&config["dtype"], &config["torch_dtype"]], [dtype; 2]);
        assert_eq!(config["architectures"], json!(["LlamaForCausalLM"]));
    }
    assert_eq!(TextGenerator::from_pretrained(folder).unwrap().end_tokens, [0]);
}

#[test]
fn a_bert_keeps_its_head_which_stays_tied() {
    let decoder = "cls.predictions.decoder.weight";
    for is_tied in [true, false] {
        let settings =
            json!({"architectures": ["BertForMaskedLM"], "tie_word_embeddings": is_tied});
        let original = Variant::of("bert_old").with(CONFIG, settings).with_weights(|weights| {
            weights
                .insert(decoder.into(), weights["bert.embeddings.word_embeddings.weight"].clone());
        });
        let (before, _) = safetensors::load(original.as_ref().join(WEIGHTS)).unwrap();
        let mut model = Bert::from_pretrained(&original).unwrap();
        tune(&mut model);
        model.save_pretrained(&original).unwrap();
        let (after, _) = safetensors::load(original.as_ref().join(WEIGHTS)).unwrap();
        assert_eq!(original.json(CONFIG)["architectures"], json!(["BertForMaskedLM"]));
        assert_eq!(after.contains_key(decoder), !is_tied);
        for (name, tensor) in before.iter().filter(|(name, _)| *name != decoder) {
            let name = name.replace("gamma", "weight").replace("beta", "bias");
            let factor = if name.starts_with("cls.") { 1.0 } else { 1.001 };
            assert_near(&after[&name], &(tensor * factor), &name);
        }
    }
}

#[test]
fn a_bert_is_named_for_the_head_that_it_has() {
    for (name, wrong, right) in
        [("bert", "BertForMaskedLM", "BertModel"), ("bert_old", "BertModel", "BertForPreTraining")]
    {
        let folder = Variant::of(name).with(CONFIG, json!({"architectures": [wrong]}));
        Bert::from_pretrained(&folder).unwrap().save_pretrained(&folder).unwrap();
        assert_eq!(folder.json(CONFIG)["architectures"], json!([right]));
    }
}

#[test]
fn an_encoder_is_saved_with_its_pooling_and_no_other() {
    let first =
        || Variant::of("bert").with("1_Pooling/config.json", json!({"pooling_mode": "cls"}));
    for (original, old) in [(first(), Variant::of("bert")), (Variant::of("bert_old"), first())] {
        let mut encoder = SentenceEncoder::from_pretrained(original).unwrap();
        tune(&mut encoder);
        let whole = Variant::empty();
        encoder.save_pretrained(&whole).unwrap();
        assert_eq!(whole.json("modules.json")[2]["type"], "sentence_transformers.models.Normalize");
        encoder.model.save_pretrained(&old).unwrap();
        for folder in [whole, old] {
            let saved = SentenceEncoder::from_pretrained(folder).unwrap();
            assert!(saved.embed(&SENTENCES).unwrap().equal(&encoder.embed(&SENTENCES).unwrap()));
            assert_eq!(saved.max_tokens(), encoder.max_tokens());
        }
    }
}

#[test]
fn a_resnet_is_saved_with_the_classes_of_its_head() {
    for name in ["resnet", "resnet_deep", "resnet_transformers"] {
        for classes in [None, Some(3), Some(5)] {
            let mut classifier = ImageClassifier::from_pretrained(data(name)).unwrap();
            if let Some(classes) = classes {
                let features = classifier.model.head.weight.get().dim_size(1);
                classifier.model.head = nn::Linear::new(features, classes).without_bias();
            }
            let folder = Variant::empty();
            classifier.save_pretrained(&folder).unwrap();
            let top = |classifier: &ImageClassifier| {
                classifier.classify(&classifier.prepare(data("images/small.png")).unwrap(), 9)
            };
            assert_eq!(top(&ImageClassifier::from_pretrained(folder).unwrap()), top(&classifier));
        }
    }
}

#[test]
fn a_save_that_would_lose_something_is_refused_before_it_writes() {
    let model = ResNet::from_pretrained(data("resnet")).unwrap();
    let cache = Variant::empty();
    let snapshot = cache.as_ref().join("models--owner--name/snapshots/0");
    fs::create_dir_all(&snapshot).unwrap();
    for folder in [snapshot.clone(), snapshot.join("tuned")] {
        assert_refused(model.save_pretrained(folder), "is in the cache of downloads");
    }
    assert_eq!(fs::read_dir(snapshot).unwrap().count(), 0);

    let folder = Variant::of("gpt2");
    let config = folder.as_ref().join(CONFIG);
    let mut permissions = config.metadata().unwrap().permissions();
    permissions.set_readonly(true);
    fs::set_permissions(&config, permissions).unwrap();
    assert_refused(model.save_pretrained(&folder), "config.json is read-only");
    assert_refused(model.save_pretrained(config), "cannot save to");
    assert_eq!(TextGenerator::from_pretrained(folder).unwrap().model.layers(), 2);
}

#[test]
#[cfg(unix)]
fn links_are_replaced_and_what_they_lead_to_is_kept() {
    let blobs = Variant::of("llama");
    let folder = Variant::empty();
    let names = [CONFIG, WEIGHTS, "tokenizer.json", "tokenizer_config.json"];
    for name in names {
        std::os::unix::fs::symlink(blobs.as_ref().join(name), folder.as_ref().join(name)).unwrap();
    }
    TextGenerator::from_pretrained(data("llama3")).unwrap().save_pretrained(&folder).unwrap();
    for name in names {
        assert!(
            fs::read(blobs.as_ref().join(name)).unwrap()
                == fs::read(data("llama").join(name)).unwrap()
        );
        assert!(!folder.as_ref().join(name).is_symlink());
    }
}
