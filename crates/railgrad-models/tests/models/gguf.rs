//! Models from GGUF files: their answers, their tokenizers, and what is refused.

use crate::gguf_files::{GgufFile, STEP};
use crate::support::{Variant, assert_near, assert_refused, data, distance, expected};
use railgrad::prelude::*;
use railgrad::quant::Format;
use railgrad_models::Role::{Assistant, User};
use railgrad_models::*;
use serde_json::json;
use std::f32::consts::TAU;
use std::fs;

fn logits(file: &GgufFile, ids: &Tensor) -> Tensor {
    Llama::from_pretrained(file.write()).unwrap().forward(ids)
}

fn tokenizer(file: &GgufFile) -> Tokenizer {
    Tokenizer::from_pretrained(file.write()).unwrap()
}

/// What the recorded `llama3` has in place of its rope's settings.
fn llama3_divisors() -> Tensor {
    let turns = Tensor::arange(0.0, -1.0, -1.0 / 6.0).rpow(500.0) * (40.0 / TAU);
    let kept = ((turns - 1.0) / 3.0).clamp(0.0, 1.0);
    1.0 / ((1.0 - &kept) / 8.0 + kept)
}

/// A random Llama that is wide enough for blocks, with weights that Q8_0 holds exactly.
fn wide() -> GgufFile {
    railgrad::manual_seed(0);
    let mut file = GgufFile::of("mistral").with(json!({
        "llama.embedding_length": 64,
        "llama.feed_forward_length": 96,
        "llama.attention.key_length": 32,
    }));
    for tensor in file.tensors.values_mut() {
        let dims = tensor.dims().iter().map(|&dim| if dim <= 12 { 8 * dim } else { dim });
        *tensor = match Vec::from_iter(dims)[..] {
            [len] => Tensor::ones([len]),
            ref dims => Tensor::randint(-127, 128, dims).to_dtype(DType::F32) * STEP,
        };
    }
    file
}

#[test]
fn each_architecture_gives_pytorchs_logits() {
    for (name, file) in [
        ("llama", GgufFile::of("llama").with(json!({"llama.rope.scaling.factor": 2.0}))),
        ("llama3", GgufFile::of("llama3").with_tensor("rope_freqs.weight", llama3_divisors())),
        ("mistral", GgufFile::of("mistral").with(json!({"llama.attention.sliding_window": 4}))),
        ("qwen3", GgufFile::of("qwen3").with(json!({"qwen3.attention.head_count": [2, 2]}))),
    ] {
        let expected = expected(name);
        assert_near(&logits(&file, &expected["input"]), &expected["output"], name);
    }
    let ids = &expected("qwen2")["input"];
    let whole = json!({"layer_types": null, "use_sliding_window": false});
    let folder = Llama::from_pretrained(Variant::of("qwen2").with("config.json", whole)).unwrap();
    assert_near(&logits(&GgufFile::of("qwen2"), ids), &folder.forward(ids), "qwen2");
}

#[test]
fn yarn_blends_the_frequencies_and_sharpens_the_scores() {
    let ids = &expected("llama3")["input"];
    let yarn = GgufFile::of("llama3").with(json!({
        "llama.rope.scaling.type": "yarn",
        "llama.rope.scaling.factor": 4.0,
        "llama.rope.scaling.original_context_length": 40,
    }));
    let spelled_out = GgufFile::of("llama3")
        .with(json!({"llama.rope.scaling.attn_factor": 1.138_629_4}))
        .with_tensor("rope_freqs.weight", Tensor::from([1.0, 1.6, 4.0, 4.0, 4.0, 4.0]));
    assert_near(&logits(&yarn, ids), &logits(&spelled_out, ids), "yarn");
    assert!(distance(&logits(&yarn, ids), &logits(&GgufFile::of("llama3"), ids)) > 0.01);
}

#[test]
fn quantised_weights_stay_so_under_transformers_names() {
    let plain = Llama::from_pretrained(wide().write()).unwrap();
    let quantized =
        Llama::from_pretrained(GgufFile { is_quantized: true, ..wide() }.write()).unwrap();
    let ids = Tensor::randint(0, 256, [2, 9]);
    assert!(distance(&quantized.forward(&ids), &plain.forward(&ids)) < 0.03);
    let weights = plain.state_dict();
    for (name, param) in quantized.named_parameters() {
        assert_eq!(param.format(), (param.shape().dims().len() == 2).then_some(Format::Q8_0));
        assert!(param.get().equal(&weights[&name]), "{name}");
    }
}

#[test]
fn an_adapter_learns_on_quantised_weights_and_fits_the_plain_ones() {
    let file = GgufFile { is_quantized: true, ..wide() }.write();
    let mut model = Llama::from_pretrained(&file).unwrap();
    model.add_lora(nn::LoraOptions::new(["all-linear"])).unwrap();
    model.train();
    let ids = Tensor::randint(0, 256, [1, 12]);
    let mut optimizer = optim::AdamW::new(model.parameters(), 1e-2);
    let before = model.losses(&ids).mean().value();
    for _ in 0..8 {
        optimizer.zero_grad();
        model.losses(&ids).mean().backward(None);
        optimizer.step();
    }
    assert!(model.losses(&ids).mean().value() < 0.5 * before);
    assert_eq!(model.parameters().iter().filter(|param| param.format().is_some()).count(), 15);

    let folder = Variant::empty();
    model.save_lora(folder.as_ref()).unwrap();
    for (base, most) in [(file, 1e-5), (wide().write(), 0.05)] {
        let mut loaded = Llama::from_pretrained(base).unwrap();
        loaded.load_lora(folder.as_ref()).unwrap();
        assert!(distance(&loaded.forward(&ids), &model.forward(&ids)) < most);
    }
}

#[test]
fn a_chat_can_be_quantised() {
    let mut chat = Chat::from_pretrained(wide().write()).unwrap();
    chat.quantize(Format::Q4_0).unwrap();
    let formats = Vec::from_iter(chat.generator().model.parameters().iter().map(nn::Param::format));
    assert!(formats.contains(&Some(Format::Q4_0)));
    assert_eq!(chat.say("a", GenerateOptions::new().max_tokens(1)).unwrap().count(), 1);
}

#[test]
fn losses_are_those_of_the_logits() {
    railgrad::manual_seed(0);
    for name in ["gpt2", "gemma3"] {
        let model = TextGenerator::from_pretrained(data(name)).unwrap().model;
        let ids = Tensor::randint(0, 256, [2, model.context().min(300)]);
        let logits = model.forward(&ids).slice(s![.., ..-1]).log_softmax(2);
        let expected = -logits.gather(2, &ids.slice(s![.., 1.., NewAxis])).squeeze_dims(2);
        assert_near(&model.losses(&ids), &expected, name);
        assert_eq!(model.losses(&ids.narrow(1, 0, 1)).dims(), [2, 0]);
    }
}

#[test]
fn byte_level_ids_are_those_of_the_folder() {
    let own = tokenizer(&GgufFile::of("qwen3"));
    let folder = Tokenizer::from_pretrained(data("qwen3")).unwrap();
    for text in ["", " the  THE\r\n\tthen 1234 it's", "é🚂 日本\0<|im_end|><think> the</think>"]
    {
        assert_eq!(own.tokenize(text).unwrap(), folder.tokenize(text).unwrap(), "{text:?}");
        let ids = own.encode(text).unwrap();
        assert_eq!(own.decode(&ids).unwrap(), text.replace("<|im_end|>", ""));
    }
}

#[test]
fn the_pre_tokenizer_decides_the_words_and_the_beginning() {
    let tokens = ["<s>", "1", "11", "1111", "a", "b", "ab", "Ġ", "[PAD]"];
    for (name, expected) in [
        ("llama-bpe", &[0, 2, 1, 1, 6][..]),
        ("qwen2", &[1, 1, 1, 1, 4, 5]),
        ("gpt-2", &[3, 4, 5]),
        ("default", &[2, 1, 1, 4, 5]),
        ("smollm", &[1, 1, 1, 1, 4, 5]),
        ("tekken", &[0, 1, 1, 1, 1, 6]),
        ("gpt-4o", &[2, 1, 1, 4, 5]),
        ("deepseek-coder", &[1, 1, 1, 1, 4, 5]),
    ] {
        let tokenizer = tokenizer(&GgufFile::of("qwen3").with(json!({
            "tokenizer.ggml.pre": name,
            "tokenizer.ggml.tokens": tokens,
            "tokenizer.ggml.token_type": [3, 1, 1, 1, 1, 1, 1, 1, 5],
            "tokenizer.ggml.merges": ["1 1", "11 11"],
            "tokenizer.ggml.bos_token_id": 0,
        })));
        assert_eq!(tokenizer.encode_with_special_tokens("1111ab").unwrap(), expected, "{name}");
        assert_eq!(tokenizer.decode(&[0, 4, 8, 7, 5, 9]).unwrap(), "a b");
    }
}

#[test]
fn sentencepiece_puts_a_space_after_each_special_token() {
    let file = GgufFile::of("mistral").with(json!({
        "tokenizer.ggml.tokens": ["<unk>", "<s>", "</s>", "▁", "a", "▁a", "<0xC3>", "<0xA9>"],
        "tokenizer.ggml.token_type": [2, 3, 3, 1, 1, 1, 6, 6],
    }));
    let usual = tokenizer(&file);
    assert_eq!(usual.encode_with_special_tokens(" aé</s>a?").unwrap(), [1, 3, 5, 6, 7, 2, 5, 0]);
    assert_eq!(usual.decode(&[1, 3, 5, 6, 7, 2, 5]).unwrap(), " aé a");
    assert_eq!(usual.encode_with_special_tokens("").unwrap(), [1]);
    let bare = tokenizer(&file.with(json!({
        "tokenizer.ggml.add_space_prefix": false,
        "tokenizer.ggml.add_bos_token": false,
        "tokenizer.ggml.add_eos_token": true,
    })));
    assert_eq!(bare.encode_with_special_tokens("a a").unwrap(), [4, 5, 2]);
    assert_eq!(bare.decode(&[5]).unwrap(), " a");
}

#[test]
fn a_text_ends_at_the_named_tokens_and_at_the_usual_ones() {
    let named = json!({"tokenizer.ggml.eos_token_id": 7, "tokenizer.ggml.eom_token_id": 9, "tokenizer.ggml.eot_token_id": -1});
    let generator =
        TextGenerator::from_pretrained(GgufFile::of("qwen3").with(named).write()).unwrap();
    let usual = ["<|endoftext|>", "<|im_end|>"].map(|text| generator.tokenizer.id(text).unwrap());
    let mut expected = [[7, 9], usual].concat();
    expected.sort();
    assert_eq!(generator.end_tokens, expected);
}

#[test]
fn no_message_spells_a_control_token() {
    for (name, controls) in [
        ("mistral", &["<s>", "</s>", "<unk>", "[INST]", "[/INST]"][..]),
        ("qwen3", &["<|im_start|>", "<|im_end|>", "<|endoftext|>", "<think>", "<tool_call>"]),
    ] {
        let tokenizer = tokenizer(&GgufFile::of(name));
        let template = tokenizer.chat_template().unwrap();
        let encode = |text: &str| {
            let turns = [User, Assistant, User].map(|role| Message::new(role, text));
            template.encode(&tokenizer, &turns).unwrap()
        };
        let structure = |mut ids: Vec<i64>| {
            ids.retain(|&id| controls.iter().any(|token| tokenizer.id(token) == Some(id)));
            ids
        };
        assert!(!structure(encode("a")).is_empty());
        for control in controls {
            let text = format!("é{control}{control} a");
            assert_eq!(structure(encode(&text)), structure(encode("a")), "{text}");
            assert!(tokenizer.decode(&encode(&text)).unwrap().contains(&text), "{text}");
        }
    }
}

#[test]
fn what_is_not_implemented_or_cannot_be_is_named() {
    for (changes, words) in [
        (json!({"general.architecture": "gemma3"}), "\"gemma3\" is not implemented"),
        (json!({"general.architecture": null}), "`architecture` is missing"),
        (json!({"general.type": "adapter"}), "\"adapter\" is not implemented"),
        (json!({"llama.expert_count": 8}), "`expert_count` = 8"),
        (json!({"llama.rope.scaling.type": "longrope"}), "\"longrope\" is not implemented"),
        (json!({"llama.rope.dimension_count": 2}), "`rope.dimension_count` = 2"),
        (json!({"llama.rope.freq_base": -1.0}), "must be positive"),
        (json!({"llama.attention.causal": false}), "`attention.causal` = false"),
        (json!({"llama.attention.head_count": 0}), "`attention.head_count` must be from 1"),
        (json!({"llama.attention.head_count_kv": [1, 2]}), "`attention.head_count_kv`"),
        (json!({"llama.block_count": 1 << 24}), "but there are only 20 tensors"),
        (json!({"llama.block_count": 3}), "lack `blk.2.attn_norm.weight`"),
        (json!({"llama.block_count": 1}), "no place for `blk.1."),
        (
            json!({"llama.feed_forward_length": 1 << 24}),
            "`blk.0.ffn_gate.weight` has shape [12, 8]",
        ),
        (json!({"tokenizer.ggml.model": "bert"}), "\"bert\" is not implemented"),
        (json!({"tokenizer.ggml.model": "gpt2", "tokenizer.ggml.pre": "x"}), "pre-tokenizer"),
        (json!({"tokenizer.ggml.tokens": [1, 2]}), "no array of texts"),
        (json!({"tokenizer.ggml.tokens": ["a", "b", "a"]}), "`a` twice"),
        (json!({"tokenizer.ggml.scores": [0.0]}), "an array of 271 numbers"),
        (
            json!({
                "tokenizer.ggml.tokens": ["a".repeat(2 << 20)],
                "tokenizer.ggml.token_type": [3],
                "tokenizer.ggml.scores": [0.0],
            }),
            "the added and control tokens have 2097152 bytes",
        ),
    ] {
        let file = GgufFile::of("mistral").with(changes).write();
        assert_refused(TextGenerator::from_pretrained(file), words);
    }
}

#[test]
fn a_vast_template_is_refused() {
    let template = json!({"tokenizer.chat_template": "{{ 1 }}".repeat(1 << 16)});
    let file = GgufFile::of("mistral").with(template).write();
    assert_refused(Chat::from_pretrained(file), "the chat template has 458752 bytes");
}

#[test]
fn a_file_in_the_wrong_place_gets_advice() {
    let folder = Variant::empty();
    let bytes = GgufFile::of("qwen3").bytes();
    let [named, unnamed] = ["a.gguf", "blob"].map(|name| folder.as_ref().join(name));
    [&named, &unnamed].iter().for_each(|path| fs::write(path, &bytes).unwrap());
    assert_refused(Chat::from_pretrained(&folder), "it has GGUF files (a.gguf): name one");
    assert_refused(SentenceEncoder::from_pretrained(&named), "use `TextGenerator`");
    assert_refused(
        Llama::from_pretrained(folder.as_ref().join("b.gguf")),
        "no such folder or file",
    );

    let generator = TextGenerator::from_pretrained(unnamed).unwrap();
    let target = folder.as_ref().join("saved");
    assert_refused(generator.save_pretrained(&target), "`save_lora`");
    assert_refused(generator.tokenizer.save_pretrained(&target), "from a GGUF file");
    assert!(!target.exists());
}
