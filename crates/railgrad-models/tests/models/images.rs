//! ResNets, and the images that they are given.

use crate::support::{Variant, assert_learns, assert_near, assert_refused, data, expected};
use railgrad::prelude::*;
use railgrad_models::{ImageClassifier, ResNet};
use serde_json::json;
use std::fs;

const MODELS: [&str; 3] = ["resnet", "resnet_deep", "resnet_transformers"];

fn load(name: &str) -> ImageClassifier {
    ImageClassifier::from_pretrained(data(name)).unwrap()
}

#[test]
fn logits_and_fine_tuning_are_pytorchs() {
    for name in MODELS {
        let mut model = ResNet::from_pretrained(data(name)).unwrap();
        let expected = expected(name);
        let images = expected["input"].to_dtype(DType::F32);
        assert_near(&model.forward(&images), &expected["output"], name);
        // Batch norms over a dozen values magnify the rounding errors of each step.
        let images = images.to_dtype(DType::F64);
        model.to_dtype(DType::F64);
        model.train();
        assert_learns(&model, &expected, || {
            model.forward(&images).cross_entropy(&expected["labels"])
        });
        model.eval();
        assert_near(&model.forward(&images), &expected["tuned"], name);
    }
}

#[test]
fn images_are_prepared_as_in_python() {
    let mut count = 0;
    for name in MODELS {
        let classifier = load(name);
        for (key, expected) in expected(name) {
            let Some(file) = key.strip_prefix("image.") else { continue };
            let error = (classifier.prepare(data("images").join(file)).unwrap() - expected)
                .abs()
                .max()
                .value();
            // Decoders of JPEG may round differently. A step of one byte is up to this much.
            let steps = error * 255.0 * 0.224;
            assert!(
                steps <= if file.ends_with("jpg") { 3.01 } else { 1e-3 },
                "{name} is off by {steps} on {file}"
            );
            count += 1;
        }
    }
    assert_eq!(count, 23);
}

#[test]
fn classes_come_likeliest_first_with_their_labels() {
    for name in MODELS {
        let classifier = load(name);
        let image =
            classifier.prepare_bytes(&fs::read(data("images/mode_rgb.png")).unwrap()).unwrap();
        let top = classifier.classify(&image, 9);
        let expected = &expected(name)["probabilities"];
        assert!(top.len() == 5 && top.is_sorted_by(|a, b| a.probability >= b.probability));
        assert_eq!(classifier.classify(&image, 2), top[..2]);
        for prediction in top {
            assert!((prediction.probability - expected.get(&[prediction.class])).abs() < 1e-5);
            let label = &"abcde"[prediction.class..][..1];
            assert_eq!(prediction.label.as_deref(), (name != "resnet").then_some(label));
        }
    }
}

#[test]
fn classifying_in_training_mode_evaluates_and_changes_nothing() {
    let mut classifier = load("resnet_deep");
    let image = classifier.prepare(data("images/mode_rgb.png")).unwrap();
    let top = classifier.classify(&image, 5);
    classifier.train();
    assert_eq!(classifier.classify(&image, 5), top);
    classifier.eval();
    assert_eq!(classifier.classify(&image, 5), top);
}

#[test]
fn labels_go_with_their_head() {
    let mut classifier = load("resnet_transformers").deep_copy();
    let image = classifier.prepare(data("images/mode_rgb.png")).unwrap();
    assert!(classifier.classify(&image, 1)[0].label.is_some());
    classifier.model.head = nn::Linear::new(16, 5);
    assert_eq!(classifier.classify(&image, 1)[0].label, None);
}

#[test]
fn independent_classes_get_sigmoids() {
    let multi_label = json!({"problem_type": "multi_label_classification"});
    let mut single = load("resnet_transformers");
    single.model.head = nn::Linear::new(16, 1);
    let variant = Variant::of("resnet_transformers").with("config.json", multi_label);
    for classifier in [single, ImageClassifier::from_pretrained(variant).unwrap()] {
        let image = classifier.prepare(data("images/mode_rgb.png")).unwrap();
        let best = classifier.model.forward(&image.unsqueeze(0)).max().sigmoid().value();
        assert!((classifier.classify(&image, 1)[0].probability - best).abs() < 1e-6);
    }
}

#[test]
fn an_unreadable_image_is_an_error() {
    let classifier = load("resnet");
    assert_refused(classifier.prepare(data("images/absent.png")), "absent.png");
    assert_refused(classifier.prepare(data("images")), "cannot read the image");
    assert_refused(
        classifier.prepare(data("resnet/config.json")),
        "config.json: not a JPEG or PNG",
    );
    assert_refused(classifier.prepare_bytes(&[]), "not a JPEG or PNG");
    for file in ["mode_rgb.png", "mode_rgb.jpg", "progressive.jpg"] {
        let bytes = fs::read(data("images").join(file)).unwrap();
        for len in (4..bytes.len() - 24).step_by(13) {
            assert_refused(classifier.prepare_bytes(&bytes[..len]), "damaged or cut short");
        }
    }
    let mut huge = fs::read(data("images/mode_l.jpg")).unwrap();
    let frame = huge.windows(2).position(|marker| marker == [0xff, 0xc0]).unwrap();
    huge[frame + 5..frame + 9].fill(0xf0);
    assert_refused(classifier.prepare_bytes(&huge), "61680×61680 pixels");
}
