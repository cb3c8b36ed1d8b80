//! What tells the decoders of Llama's family apart: windows, ropes and the keys of their configs.

use crate::support::{Variant, assert_near, assert_refused, data, distance, expected};
use railgrad::nn::KvCache;
use railgrad::prelude::*;
use railgrad_models::{LanguageModel, Llama, TextGenerator};
use serde_json::json;

const CONFIG: &str = "config.json";

#[test]
fn a_window_is_the_same_in_blocks_in_chunks_and_token_by_token() {
    railgrad::manual_seed(0);
    let ids = Tensor::randint(0, 256, [2, 580]);
    for window in [1, 4, 256, 300, 579] {
        let variant = Variant::of("gemma3").with(CONFIG, json!({"sliding_window": window}));
        let model = Llama::from_pretrained(variant).unwrap();
        let whole = model.forward(&ids);
        let mut caches = vec![KvCache::new(); model.layers()];
        let mut end = 0;
        for ids in ids.split_with_sizes(&[3, 1, 253, 1, 319, 2, 1], 1) {
            end += ids.dim_size(1);
            let logits = model.next_logits(&ids, &mut caches);
            assert_near(&logits, &whole.select(1, end - 1), &format!("{window} at {end}"));
        }
    }
}

#[test]
fn a_token_sees_as_far_as_its_windows_reach_and_no_further() {
    railgrad::manual_seed(0);
    let model = Llama::from_pretrained(data("mistral")).unwrap();
    let ids = Tensor::randint(0, 256, [1, 520]);
    let moved = model.forward(&ids) - model.forward(&ids.index_fill(1, &Tensor::from([253]), 260));
    let reached = moved.abs().sum_dims(2, false).flatten().gt(0).nonzero().flatten();
    assert_eq!(reached.to_vec::<i64>(), Vec::from_iter(253..=253 + 2 * 3));
}

#[test]
fn the_keys_of_transformers_4_mean_the_same() {
    let gemma = json!({
        "layer_types": null,
        "sliding_window_pattern": 2,
        "rope_parameters": null,
        "rope_theta": 500,
        "rope_local_base_freq": 20,
        "rope_scaling": {"rope_type": "linear", "factor": 8},
    });
    let qwen = json!({"layer_types": null, "rope_parameters": null});
    let unused_window = json!({"layer_types": null, "sliding_window": 2, "max_window_layers": 0});
    for (name, changes) in [("gemma3", gemma), ("qwen2", qwen), ("qwen3", unused_window)] {
        let model = Llama::from_pretrained(Variant::of(name).with(CONFIG, changes)).unwrap();
        let expected = expected(name);
        assert_near(&model.forward(&expected["input"]), &expected["output"], name);
    }
}

#[test]
fn a_null_window_is_no_window() {
    let expected = expected("mistral");
    let logits = |window: Option<usize>| {
        let variant = Variant::of("mistral").with(CONFIG, json!({"sliding_window": window}));
        Llama::from_pretrained(variant).unwrap().forward(&expected["input"])
    };
    assert!(logits(None).equal(&logits(Some(9))));
    assert!(distance(&logits(None), &expected["output"]) > 0.01);
}

#[test]
fn a_setting_that_is_not_implemented_is_named() {
    for (name, changes, words) in [
        ("gemma3", json!({"use_bidirectional_attention": true}), "`use_bidirectional_attention`"),
        ("gemma3", json!({"attn_logit_softcapping": 50}), "`attn_logit_softcapping`"),
        ("gemma3", json!({"layer_types": ["full_attention"]}), "an entry for each layer"),
        ("gemma3", json!({"sliding_window": 0}), "`sliding_window` must be from 1"),
        ("qwen2", json!({"use_sliding_window": false}), "no `sliding_window` is in use"),
        (
            "qwen3",
            json!({"layer_types": ["full_attention", "linear_attention"]}),
            "linear_attention",
        ),
        ("qwen3", json!({"architectures": ["Qwen3ForSequenceClassification"]}), "Classification"),
        ("mistral", json!({"final_logit_softcapping": 30}), "`final_logit_softcapping`"),
    ] {
        assert_refused(Llama::from_pretrained(Variant::of(name).with(CONFIG, changes)), words);
    }
}

#[test]
fn each_is_saved_as_what_it_is() {
    for name in ["mistral", "qwen2", "qwen3", "gemma3"] {
        let folder = Variant::empty();
        TextGenerator::from_pretrained(data(name)).unwrap().save_pretrained(&folder).unwrap();
        let architectures = |variant: &Variant| variant.json(CONFIG)["architectures"].clone();
        assert_eq!(architectures(&folder), architectures(&Variant::of(name)));
        let saved = TextGenerator::from_pretrained(folder).unwrap();
        let expected = expected(name);
        assert_near(&saved.model.forward(&expected["input"]), &expected["output"], name);
        assert!(saved.tokenizer.has_chat_template());
    }
}
