//! The forms that a model's folder takes, and those that are refused.

use crate::embedding::SENTENCES;
use crate::support::{Variant, assert_near, assert_refused, data, expected};
use railgrad::StateDict;
use railgrad::prelude::*;
use railgrad_models::{
    Bert, Gpt2, ImageClassifier, Llama, SentenceEncoder, TextGenerator, Tokenizer,
};
use serde_json::json;

const CONFIG: &str = "config.json";
const TABLE: &str = "model.embed_tokens.weight";

fn load(name: &str, variant: Variant) -> railgrad::Result<()> {
    match name {
        "bert" => SentenceEncoder::from_pretrained(variant).map(drop),
        _ if name.starts_with("resnet") => ImageClassifier::from_pretrained(variant).map(drop),
        _ => TextGenerator::from_pretrained(variant).map(drop),
    }
}

#[test]
fn a_setting_that_is_not_implemented_or_invalid_is_named() {
    for (name, changes, words) in [
        ("gpt2", json!({"model_type": "mamba"}), "the architecture \"mamba\" is not supported"),
        ("gpt2", json!({"model_type": null}), "`model_type` is missing"),
        ("gpt2", json!({"architectures": ["GPT2DoubleHeadsModel"]}), "GPT2DoubleHeadsModel"),
        (
            "gpt2",
            json!({"activation_function": "mish"}),
            "`activation_function` = \"mish\" is not implemented",
        ),
        ("gpt2", json!({"add_cross_attention": true}), "`add_cross_attention` = true"),
        ("gpt2", json!({"pruned_heads": {"0": [1]}}), "`pruned_heads`"),
        ("gpt2", json!({"n_head": 3}), "does not divide"),
        ("gpt2", json!({"n_head": 0}), "`n_head` must be from 1"),
        ("gpt2", json!({"n_embd": "8"}), "`n_embd`: invalid type"),
        ("gpt2", json!({"attn_pdrop": 2}), "`attn_pdrop` must be in [0, 1]"),
        ("gpt2", json!({"n_layer": 1}), "has no place for 12 of the weights"),
        ("gpt2", json!({"n_layer": 1 << 24}), "the weights lack `h.2.ln_1.weight`"),
        ("gpt2", json!({"vocab_size": 7}), "has shape [261, 8], but config.json calls for [7, 8]"),
        ("llama", json!({"rope_scaling": {"type": "yarn", "factor": 2}}), "`rope_type` = \"yarn\""),
        ("llama", json!({"rope_parameters": {"mscale": 2}}), "`mscale` is not implemented"),
        ("llama", json!({"partial_rotary_factor": 0.5}), "`partial_rotary_factor`"),
        ("llama", json!({"rope_interleaved": true}), "`rope_interleaved`"),
        ("llama", json!({"sliding_window": 4}), "`sliding_window`"),
        ("llama", json!({"quantization_config": {"bits": 4}}), "`quantization_config`"),
        ("llama", json!({"layer_types": ["full_attention", "sliding_attention"]}), "`layer_types`"),
        ("llama", json!({"per_layer_config": {"0": {"hidden_act": "relu"}}}), "`per_layer_config`"),
        ("llama", json!({"transformers_weights": "new.safetensors"}), "`transformers_weights`"),
        ("llama", json!({"rms_norm_eps": {"__float__": "NaN"}}), "must be positive, but is NaN"),
        ("llama", json!({"num_key_value_heads": 3}), "does not divide"),
        ("llama", json!({"head_dim": 3}), "even"),
        ("llama", json!({"tie_word_embeddings": false}), "lack `lm_head.weight`"),
        ("llama3", json!({"mlp_bias": false}), "mlp.down_proj.bias"),
        ("bert", json!({"position_embedding_type": "relative_key"}), "relative_key"),
        ("bert", json!({"is_decoder": true}), "`is_decoder`"),
        ("resnet", json!({"architecture": "resnet50_gn"}), "resnet50_gn"),
        ("resnet", json!({"global_pool": "max"}), "`global_pool`"),
        ("resnet", json!({"model_args": {"output_stride": 8}}), "`output_stride`"),
        ("resnet", json!({"pretrained_cfg": {"crop_mode": "border"}}), "`crop_mode`"),
        ("resnet", json!({"pretrained_cfg": {"input_size": [3, 0, 0]}}), "sides must be"),
        ("resnet_transformers", json!({"problem_type": "regression"}), "`problem_type`"),
        ("resnet_transformers", json!({"hidden_act": "gelu"}), "`hidden_act`"),
    ] {
        assert_refused(load(name, Variant::of(name).with(CONFIG, changes)), words);
    }
    let searching = Variant::of("gpt2").with("generation_config.json", json!({"num_beams": 4}));
    assert_refused(load("gpt2", searching), "generation_config.json: `num_beams` = 4");
}

#[test]
fn a_model_for_another_task_is_refused() {
    assert_refused(
        TextGenerator::from_pretrained(data("bert")),
        "can generate text; this is a model for embedding sentences",
    );
    assert_refused(
        SentenceEncoder::from_pretrained(data("resnet")),
        "\"resnet18\" is not supported",
    );
    assert_refused(
        ImageClassifier::from_pretrained(data("gpt2")),
        "resnet and vit can classify images",
    );
    assert_refused(Gpt2::from_pretrained(data("llama")), "\"llama\" is not supported");
}

#[test]
fn configs_that_python_loads_give_the_same_logits() {
    let with = |changes| Variant::of("llama").with(CONFIG, changes);
    let non_finite = |text: String| text.replacen('{', r#"{"_a": NaN, "_b": [-Infinity], "#, 1);
    let full = ["full_attention"; 2];
    let expected = expected("llama");
    for variant in [
        Variant::of("llama").with_text(CONFIG, non_finite),
        Variant::of("llama").with_text("generation_config.json", non_finite),
        with(json!({"layer_types": full})),
        with(json!({"layer_types": full, "sliding_window": 4})),
        with(json!({"auto_map": {"AutoModel": "own.Model"}})),
    ] {
        let model = TextGenerator::from_pretrained(variant).unwrap().model;
        assert_near(&model.forward(&expected["input"]), &expected["output"], "logits");
    }
    let endless = Variant::of("bert_old")
        .with_text("tokenizer_config.json", |_| r#"{"model_max_length": Infinity}"#.into());
    assert_eq!(SentenceEncoder::from_pretrained(endless).unwrap().max_tokens(), 24);
}

#[test]
fn gpt2_takes_its_sizes_under_the_common_names_too() {
    let variant = Variant::of("gpt2").with(CONFIG, json!({"n_head": 4, "num_attention_heads": 2}));
    let expected = expected("gpt2");
    let logits = Gpt2::from_pretrained(variant).unwrap().forward(&expected["input"]);
    assert_near(&logits, &expected["output"], "logits");
}

#[test]
fn a_bert_with_a_head_for_another_task_embeds_no_sentences() {
    let named = |name: &str| Variant::of("bert_old").with(CONFIG, json!({"architectures": [name]}));
    let with_head = Variant::of("bert_old").with_weights(|weights| {
        weights.insert("classifier.weight".into(), Tensor::ones([1, 8]));
    });
    let sparse = json!({"model_type": "SparseEncoder"});
    for (variant, words) in [
        (named("BertForSequenceClassification"), "classifying text; use `TextClassifier`"),
        (named("BertForTokenClassification"), "tagging tokens; use `Tagger`"),
        (named("BertForQuestionAnswering"), "question answering"),
        (named("BertForMultipleChoice"), "BertForMultipleChoice"),
        (with_head, "`classifier.weight`"),
        (Variant::of("bert").with("config_sentence_transformers.json", sparse), "a SparseEncoder"),
    ] {
        assert_refused(SentenceEncoder::from_pretrained(&variant), words);
        assert_eq!(Bert::from_pretrained(&variant).unwrap().width(), 8);
    }
}

#[test]
fn a_missing_or_damaged_file_is_named() {
    let gpt2 = || Variant::of("gpt2");
    let outside = json!({"weight_map": {"lm_head.weight": "../model.safetensors"}});
    let quantized = |weights: &mut StateDict| {
        _ = weights.insert(TABLE.into(), weights[TABLE].to_dtype(DType::I8))
    };
    for (variant, words) in [
        (gpt2().without(CONFIG), "it has no config.json"),
        (gpt2().without("model.safetensors"), "it has none of model.safetensors"),
        (gpt2().without("tokenizer.json"), "it has no tokenizer.json"),
        (gpt2().with_text(CONFIG, |text| text[..40].into()), "config.json is not JSON"),
        (
            gpt2().with_text("tokenizer.json", |_| "{}".into()),
            "tokenizer.json: the tokenizer is invalid",
        ),
        (
            gpt2().with_text("model.safetensors", |_| "version https://git-lfs".into()),
            "model.safetensors",
        ),
        (
            Variant::of("llama3").without("model-00002-of-00002.safetensors"),
            "it has no model-00002",
        ),
        (
            Variant::of("llama3").with("model.safetensors.index.json", outside),
            "outside the model's folder",
        ),
        (Variant::of("llama").with_weights(quantized), "quantised"),
    ] {
        assert_refused(TextGenerator::from_pretrained(variant), words);
    }
    assert_refused(Gpt2::from_pretrained(data("absent")), "there is no such folder");
    assert_refused(Gpt2::from_pretrained(data("gpt2").join(CONFIG)), "this is a file");
}

#[test]
#[cfg(unix)]
fn a_broken_link_is_not_taken_for_an_absent_file() {
    let variant = Variant::of("bert").without("modules.json");
    std::os::unix::fs::symlink("../blobs/0", variant.as_ref().join("modules.json")).unwrap();
    assert_refused(SentenceEncoder::from_pretrained(variant), "modules.json is a broken link");
}

#[test]
fn older_spellings_of_rope_mean_the_same() {
    let older = json!({"rope_parameters": null, "rope_theta": 100, "rope_scaling": {"type": "linear", "factor": 2}});
    let model = Llama::from_pretrained(Variant::of("llama").with(CONFIG, older));
    let expected = expected("llama");
    assert_near(&model.unwrap().forward(&expected["input"]), &expected["output"], "logits");
}

#[test]
fn files_saved_on_windows_mean_the_same() {
    let windows = |text: String| format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let variant = [CONFIG, "vocab.txt", "tokenizer_config.json"]
        .iter()
        .fold(Variant::of("bert_old"), |variant, file| variant.with_text(file, windows));
    let embeddings = SentenceEncoder::from_pretrained(variant).unwrap().embed(&SENTENCES).unwrap();
    assert_near(&embeddings, &expected("bert_old")["unit"], "embeddings");
    for (name, file) in
        [("gpt2_old", "merges.txt"), ("gpt2_old", "vocab.json"), ("gpt2", "tokenizer.json")]
    {
        let tokenizer =
            Tokenizer::from_pretrained(Variant::of(name).with_text(file, windows)).unwrap();
        assert_eq!(tokenizer.encode("the<|endoftext|>").unwrap(), [258, 0]);
    }
}

#[test]
fn added_tokens_keep_their_ids() {
    let with_id = |id| {
        Tokenizer::from_pretrained(
            Variant::of("gpt2_old").with("added_tokens.json", json!({"<x>": id})),
        )
    };
    assert_eq!(with_id(261).unwrap().encode("the<x>").unwrap(), [258, 261]);
    assert_refused(with_id(999), "cannot have the id 999");
}

#[test]
fn a_tied_head_loads_under_either_name_and_stays_apart_if_it_differs() {
    let load = |keeps_table: bool, factor: f64| {
        let variant = Variant::of("llama").with_weights(|weights| {
            weights.insert("lm_head.weight".into(), &weights[TABLE] * factor);
            weights.retain(|name, _| keeps_table || name != TABLE);
        });
        Llama::from_pretrained(variant).unwrap()
    };
    let expected = expected("llama");
    for (model, factor, count) in
        [(load(true, 1.0), 1, 20), (load(false, 1.0), 1, 20), (load(true, 2.0), 2, 21)]
    {
        assert_near(&model.forward(&expected["input"]), &(&expected["output"] * factor), "logits");
        assert_eq!(model.parameters().len(), count);
    }
}

#[test]
fn saved_weights_are_a_pretrained_model_again() {
    let model = Gpt2::from_pretrained(data("gpt2")).unwrap();
    let ids = &expected("gpt2")["input"];
    model.parameters().iter().for_each(|param| param.update(|value| *value *= 0.5));
    let variant = Variant::of("gpt2");
    model.save(variant.as_ref().join("model.safetensors")).unwrap();
    assert!(Gpt2::from_pretrained(variant).unwrap().forward(ids).equal(&model.forward(ids)));
}
