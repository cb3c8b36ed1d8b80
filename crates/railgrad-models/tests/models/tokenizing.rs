//! Tokenizers' files and settings, against the ids that `tools/models/record_tokenizers.py` recorded.

use crate::support::{Variant, assert_refused, data};
use railgrad_models::Tokenizer;
use serde_json::{Value, json};

const SETTINGS: &str = "tokenizer_config.json";

#[test]
fn ids_and_texts_are_transformers_also_after_saving() {
    let recorded = std::fs::read(data("../tokenizers.json")).unwrap();
    let recorded: Value = serde_json::from_slice(&recorded).unwrap();
    let cases = recorded["cases"].as_array().unwrap();
    assert!(cases.len() >= 30);
    for case in cases {
        let mut variant = Variant::of(case["model"].as_str().unwrap());
        for (file, changes) in case["changes"].as_object().unwrap() {
            variant = match changes {
                Value::Null => variant.without(file),
                Value::String(text) => variant.with_text(file, |_| text.clone()),
                _ => variant.with(file, changes.clone()),
            };
        }
        let tokenizer =
            Tokenizer::from_pretrained(variant).unwrap_or_else(|error| panic!("{error}: {case}"));
        let saved = Variant::of("llama3").with("added_tokens.json", json!({"stale": 9}));
        tokenizer.save_pretrained(&saved).unwrap();
        for tokenizer in [tokenizer, Tokenizer::from_pretrained(saved).unwrap()] {
            let ids =
                tokenizer.encode_with_special_tokens(recorded["text"].as_str().unwrap()).unwrap();
            assert_eq!(json!(ids), case["ids"], "{case}");
            assert_eq!(tokenizer.decode(&ids).unwrap(), case["decoded"], "{case}");
        }
    }
}

#[test]
fn what_would_give_other_ids_is_refused_by_name() {
    let japanese = || json!({"tokenizer_class": "BertJapaneseTokenizer"});
    let unnumbered = json!({"extra_special_tokens": {"b_token": "<b>", "a_token": "<a>"}});
    for (variant, words) in [
        (Variant::of("bert_old").with("config.json", japanese()), "BertJapaneseTokenizer"),
        (Variant::of("gpt2").with("config.json", json!({"model_type": "granite"})), "granite"),
        (Variant::of("bert").with(SETTINGS, japanese()), "BertJapaneseTokenizer"),
        (Variant::of("bert_old").with("config.json", json!({"model_type": "albert"})), "albert"),
        (
            Variant::of("gpt2").with(SETTINGS, json!({"tokenizer_class": "BertTokenizer"})),
            "WordPiece",
        ),
        (Variant::of("gpt2_old").with_text("merges.txt", |_| String::new()), "merges.txt is empty"),
        (Variant::of("bert_old").with_text("vocab.txt", |_| String::new()), "vocab.txt is empty"),
        (
            Variant::of("bert").with(SETTINGS, json!({"fast_tokenizer_files": ["a"]})),
            "fast_tokenizer",
        ),
        (Variant::of("bert").with(SETTINGS, unnumbered), "`extra_special_tokens`"),
    ] {
        assert_refused(Tokenizer::from_pretrained(variant), words);
    }
}
