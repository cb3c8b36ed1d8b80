//! BERT, and the embeddings of sentences.

use crate::support::{Variant, assert_learns, assert_near, assert_refused, data, expected};
use railgrad::prelude::*;
use railgrad_models::{Bert, SentenceEncoder};
use serde_json::{Value, json};
use std::path::Path;

pub const SENTENCES: [&str; 3] =
    ["The train left.", "é", "a night train at the station, the last train"];

fn embed(model: impl AsRef<Path>) -> Tensor {
    SentenceEncoder::from_pretrained(model).unwrap().embed(&SENTENCES).unwrap()
}

#[test]
fn states_embeddings_and_fine_tuning_are_pytorchs() {
    for name in ["bert", "bert_old"] {
        let model = Bert::from_pretrained(data(name)).unwrap();
        let expected = expected(name);
        let states = model.hidden_states(
            &expected["input"],
            Some(&expected["mask"]),
            Some(&expected["types"]),
        );
        assert_near(&states, &expected["output"], name);
        assert_near(
            &model.pooler.unwrap().forward(&states.select(1, 0)).tanh(),
            &expected["pooled"],
            name,
        );
        assert_near(&embed(data(name)), &expected["unit"], name);
        let no_dropout = json!({"attention_probs_dropout_prob": 0, "hidden_dropout_prob": 0});
        let variant = Variant::of(name).with("config.json", no_dropout);
        let mut encoder = SentenceEncoder::from_pretrained(variant).unwrap();
        assert!(!encoder.embed(&SENTENCES).unwrap().requires_grad());
        encoder.train();
        assert_learns(&encoder, &expected, || {
            encoder.embed(&SENTENCES).unwrap().prod_dims(0, false).sum()
        });
    }
}

#[test]
fn padding_changes_no_sentence() {
    let encoder = SentenceEncoder::from_pretrained(data("bert")).unwrap();
    let alone = SENTENCES.map(|sentence| encoder.embed(&[sentence]).unwrap());
    assert_near(&Tensor::cat(&alone, 0), &expected("bert")["unit"], "alone");
    assert_eq!(encoder.embed(&[""; 0]).unwrap().dims(), [0, 8]);
    assert_eq!(encoder.embed(&[""]).unwrap().dims(), [1, 8]);
}

#[test]
fn many_sentences_come_back_in_their_order() {
    let encoder = SentenceEncoder::from_pretrained(data("bert")).unwrap();
    let order: Vec<i64> = (0..1500).map(|nth| nth * nth % 7 % 3).collect();
    let sentences: Vec<_> = order.iter().map(|&nth| SENTENCES[nth as usize]).collect();
    let expected =
        expected("bert")["unit"].index_select(0, &Tensor::from_vec(order, [1500]).unwrap());
    assert_near(&encoder.embed(&sentences).unwrap(), &expected, "embeddings");
}

fn without_normalizing() -> Variant {
    Variant::of("bert").with_text("modules.json", |text| {
        json!(serde_json::from_str::<Vec<Value>>(&text).unwrap()[..2]).to_string()
    })
}

#[test]
fn pooling_is_what_the_modules_say() {
    for (name, switch) in [
        ("cls", "pooling_mode_cls_token"),
        ("max", "pooling_mode_max_tokens"),
        ("mean", "pooling_mode_mean_tokens"),
        ("mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens"),
    ] {
        for settings in [json!({switch: true}), json!({"pooling_mode": name})] {
            let file = "1_Pooling/config.json";
            let variant = without_normalizing()
                .with(file, json!({"pooling_mode_mean_tokens": false}))
                .with(file, settings);
            assert_near(&embed(variant), &expected("bert")[name], name);
        }
    }
}

#[test]
fn several_switches_join_their_poolings() {
    let both = without_normalizing()
        .with("1_Pooling/config.json", json!({"pooling_mode_max_tokens": true}));
    let expected = expected("bert");
    assert_near(&embed(both), &Tensor::cat(&[&expected["max"], &expected["mean"]], 1), "both");
}

#[test]
fn other_modules_are_refused() {
    let pooled = |settings| Variant::of("bert").with("1_Pooling/config.json", settings);
    for (variant, words) in [
        (pooled(json!({"pooling_mode": ["max", "median"]})), "\"median\" is not implemented"),
        (pooled(json!({"pooling_mode_median": true})), "`pooling_mode_median` is not"),
        (
            Variant::of("bert")
                .with_text("modules.json", |text| text.replace("models.Normalize", "models.LSTM")),
            "LSTM",
        ),
        (
            Variant::of("bert")
                .with("config_sentence_transformers.json", json!({"default_prompt_name": "query"})),
            "default_prompt_name",
        ),
        (
            Variant::of("bert").with("sentence_bert_config.json", json!({"query_length": 4})),
            "`query_length` is not implemented",
        ),
    ] {
        assert_refused(SentenceEncoder::from_pretrained(variant), words);
    }
}

#[test]
fn a_long_sentence_is_refused_or_truncated_if_asked() {
    let variant =
        Variant::of("bert").with("sentence_bert_config.json", json!({"max_seq_length": 6}));
    let encoder = SentenceEncoder::from_pretrained(variant).unwrap();
    assert_refused(
        encoder.embed(&SENTENCES),
        "sentence 3: too long: its 12 tokens are past the model's context of 6",
    );
    let embeddings = encoder.truncate(true).embed(&SENTENCES).unwrap();
    let expected = expected("bert");
    assert_near(
        &embeddings,
        &Tensor::cat(&[&expected["unit"].narrow(0, 0, 2), &expected["truncated"]], 0),
        "truncated",
    );
    assert_eq!(SentenceEncoder::from_pretrained(data("bert_old")).unwrap().max_tokens(), 24);
}

#[test]
fn either_config_can_ask_for_lower_case() {
    let lower = SENTENCES.map(str::to_lowercase);
    let cased = SentenceEncoder::from_pretrained(data("bert_old")).unwrap();
    for file in ["sentence_bert_config.json", "tokenizer_config.json"] {
        let variant = Variant::of("bert_old").with(file, json!({"do_lower_case": true}));
        assert_near(&embed(variant).select(0, 0), &cased.embed(&lower).unwrap().select(0, 0), file);
    }
}

#[test]
fn truncation_takes_the_side_that_the_tokenizer_asks_for() {
    let variant = Variant::of("bert")
        .with("sentence_bert_config.json", json!({"max_seq_length": 5}))
        .with("tokenizer_config.json", json!({"truncation_side": "left"}));
    let encoder = SentenceEncoder::from_pretrained(variant).unwrap().truncate(true);
    let embeddings = encoder.embed(&[SENTENCES[2], "the last train"]).unwrap();
    assert_near(&embeddings.select(0, 0), &embeddings.select(0, 1), "the end");
}
