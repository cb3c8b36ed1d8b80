//! Vision transformers, as networks, classifiers and encoders of images.

use crate::support::{Variant, assert_learns, assert_near, assert_refused, data, expected};
use railgrad::prelude::*;
use railgrad_models::{ImageClassifier, ImageEncoder, ResNet, Vit};
use serde_json::json;
use std::path::PathBuf;

const CLASSIFIERS: [&str; 3] = ["vit", "dinov2_registers", "vit_timm"];
const BACKBONES: [&str; 3] = ["vit_pooled", "dinov2", "dinov2_timm"];

const CONFIG: &str = "config.json";
const PROCESSOR: &str = "preprocessor_config.json";

fn image() -> PathBuf {
    data("images/mode_rgb.png")
}

#[test]
fn outputs_and_fine_tuning_on_another_grid_are_pytorchs() {
    for name in CLASSIFIERS.into_iter().chain(BACKBONES) {
        let mut model = Vit::from_pretrained(data(name)).unwrap();
        let expected = expected(name);
        let output = |model: &Vit| match name {
            "dinov2" => model.pooled(&expected["input"]),
            _ => model.forward(&expected["input"]),
        };
        assert_near(&output(&model), &expected["output"], name);
        model.train();
        assert_learns(&model, &expected, || output(&model).cross_entropy(&expected["labels"]));
    }
}

#[test]
fn images_are_prepared_and_embedded_as_in_python() {
    for name in CLASSIFIERS.into_iter().chain(BACKBONES) {
        let encoder = ImageEncoder::from_pretrained(data(name)).unwrap();
        let expected = expected(name);
        assert_near(&encoder.prepare(image()).unwrap(), &expected["image"], name);
        let embeddings = encoder.embed(&[data("images/small.png"), image()]).unwrap();
        assert_near(&embeddings.narrow(0, 1, 1), &expected["embedding"], name);
        assert_eq!(encoder.embed(&[""; 0]).unwrap().dims(), [0, embeddings.dim_size(1)]);
    }
}

#[test]
fn a_resnet_embeds_with_its_features() {
    let encoder = ImageEncoder::from_pretrained(data("resnet")).unwrap();
    let prepared = encoder.prepare(image()).unwrap().unsqueeze(0);
    let features = ResNet::from_pretrained(data("resnet")).unwrap().features(&prepared);
    assert_near(&encoder.embed(&[image()]).unwrap(), &features, "the embedding");
    assert_eq!(encoder.embed(&[""; 0]).unwrap().dims(), [0, features.dim_size(1)]);
}

#[test]
fn classes_come_with_their_labels() {
    for name in CLASSIFIERS {
        let classifier = ImageClassifier::from_pretrained(data(name)).unwrap();
        let probabilities = expected(name)["logits"].flatten().softmax(0);
        let top = classifier.classify(&classifier.prepare(image()).unwrap(), 9);
        assert_eq!(top.len(), 5);
        for prediction in top {
            assert!((prediction.probability - probabilities.get(&[prediction.class])).abs() < 1e-5);
            assert_eq!(prediction.label.as_deref(), Some(&"abcde"[prediction.class..][..1]));
        }
    }
}

#[test]
fn training_drops_out_but_not_in_a_pipeline() {
    for (name, key) in [
        ("vit", "hidden_dropout_prob"),
        ("vit", "attention_probs_dropout_prob"),
        ("dinov2_registers", "drop_path_rate"),
    ] {
        let variant = Variant::of(name).with(CONFIG, json!({key: 0.9}));
        let mut classifier = ImageClassifier::from_pretrained(variant).unwrap();
        let expected = expected(name);
        let top = classifier.classify(&expected["image"], 5);
        let evaluated = classifier.model.forward(&expected["input"]);
        classifier.train();
        assert_eq!(classifier.classify(&expected["image"], 5), top);
        let trained =
            railgrad::Generator::new(0).run(|| classifier.model.forward(&expected["input"]));
        assert!((trained - evaluated).abs().max().value() > 0.01, "{key}");
    }
}

#[test]
fn a_saved_model_has_its_checkpoints_names_and_answers() {
    for name in CLASSIFIERS.into_iter().chain(BACKBONES) {
        let folder = Variant::empty();
        ImageEncoder::from_pretrained(data(name)).unwrap().save_pretrained(&folder).unwrap();
        let [published, saved] = [data(name), folder.as_ref().into()]
            .map(|folder| railgrad::io::load(folder.join("model.safetensors")).unwrap());
        assert!(saved.keys().eq(published.keys()), "{name}: {:?}", saved.keys());
        let embedding = ImageEncoder::from_pretrained(&folder).unwrap().embed(&[image()]).unwrap();
        assert_near(&embedding, &expected(name)["embedding"], name);
    }
}

#[test]
fn a_new_head_is_learned_and_saved_without_the_old_labels() {
    for name in CLASSIFIERS.into_iter().chain(BACKBONES) {
        let mut model = Vit::from_pretrained(data(name)).unwrap();
        let images = &expected(name)["input"];
        model.head = Some(nn::Linear::new(model.features(images).dim_size(1), 3));
        let folder = Variant::empty();
        model.save_pretrained(&folder).unwrap();
        let mut classifier = ImageClassifier::from_pretrained(&folder).unwrap();
        assert_near(&classifier.model.forward(images), &model.forward(images), name);

        classifier.model.head = nn::Linear::new(model.features(images).dim_size(1), 2);
        let weight = &classifier.model.head.weight;
        assert!(classifier.parameters().iter().any(|other| other.is_tied_to(weight)));
        classifier.save_pretrained(&folder).unwrap();
        let loaded = ImageClassifier::from_pretrained(&folder).unwrap();
        let top = loaded.classify(&images.slice(s![0]), 5);
        assert!(top.len() == 2 && top[0].label.is_none(), "{name}");
    }
}

#[test]
fn a_processor_of_the_first_releases_is_the_model_types() {
    let old = json!({"do_normalize": true, "do_resize": true, "size": 12, "image_mean": 0.5});
    let variant = Variant::of("vit").with_text(PROCESSOR, |_| old.to_string());
    let prepared = ImageClassifier::from_pretrained(variant).unwrap().prepare(image()).unwrap();
    assert_near(&prepared, &expected("vit")["image"], "the image");
}

#[test]
fn what_does_not_fit_is_refused_by_name() {
    for name in BACKBONES {
        assert_refused(ImageClassifier::from_pretrained(data(name)), "use `ImageEncoder`");
    }
    assert_refused(ImageEncoder::from_pretrained(data("gpt2")), "use `TextGenerator`");
    for (name, file, changes, words) in [
        ("vit", CONFIG, json!({"architectures": ["ViTForMaskedImageModeling"]}), "MaskedImage"),
        ("vit", CONFIG, json!({"patch_size": 16}), "larger than the image"),
        ("vit", CONFIG, json!({"image_size": [12]}), "`image_size`"),
        ("vit", CONFIG, json!({"image_size": 16}), "position_embeddings"),
        ("vit", PROCESSOR, json!({"image_processor_type": "SwinProcessor"}), "SwinProcessor"),
        ("vit", PROCESSOR, json!({"size": {"longest_edge": 20}}), "`size`"),
        ("dinov2", PROCESSOR, json!({"do_center_crop": false}), "`do_center_crop`"),
        ("dinov2", PROCESSOR, json!({"crop_size": 20}), "cannot be cut"),
        ("vit_timm", CONFIG, json!({"global_pool": "avg"}), "`global_pool`"),
        ("vit_timm", CONFIG, json!({"architecture": "vit_base_patch16_clip_224"}), "clip_224"),
        ("vit_timm", CONFIG, json!({"model_args": {"qk_norm": true}}), "`qk_norm`"),
    ] {
        assert_refused(ImageEncoder::from_pretrained(Variant::of(name).with(file, changes)), words);
    }
}
