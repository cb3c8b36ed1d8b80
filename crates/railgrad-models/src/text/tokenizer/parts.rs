//! The parts of `tokenizer.json` that each class builds for itself: how a text is split, and joined again.

use super::settings::Settings;
use crate::pretrained::config::Config;
use railgrad::Result;
use serde_json::{Value, json};

pub(super) fn word_pieces(config: &mut Config, settings: &Settings) -> Result<Value> {
    Ok(json!({
        "normalizer": {
            "type": "BertNormalizer",
            "clean_text": true,
            "handle_chinese_chars": config.get("tokenize_chinese_chars", true)?,
            "strip_accents": config.optional::<bool>("strip_accents")?,
            "lowercase": config.get("do_lower_case", true)?,
        },
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "model": {
            "unk_token": settings.text("unk_token")?,
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
        },
        "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": true},
    }))
}

pub(super) fn byte_level(config: &mut Config) -> Result<Value> {
    let bytes = bytes(config.get("add_prefix_space", false)?);
    Ok(json!({"pre_tokenizer": bytes, "decoder": bytes}))
}

/// The step that gives each byte a character, after GPT-2's split into words.
fn bytes(adds_space: bool) -> Value {
    json!({"type": "ByteLevel", "add_prefix_space": adds_space, "trim_offsets": true})
}

/// Byte-level BPE whose words are split by each of the `patterns` in turn.
pub(super) fn split_bytes(patterns: &[&str], adds_space: bool) -> Value {
    let split = |pattern| json!({"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": false});
    let mut unsplit = bytes(adds_space);
    unsplit["use_regex"] = false.into();
    let steps = Value::from_iter(patterns.iter().map(split).chain([unsplit]));
    json!({"pre_tokenizer": {"type": "Sequence", "pretokenizers": steps}, "decoder": bytes(adds_space)})
}

/// Qwen 2's split into words, in which each digit is one.
pub(super) const QWEN2_WORDS: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";

/// Byte-level BPE with that split.
pub(super) fn single_digits(config: &mut Config) -> Result<Value> {
    let mut parts = split_bytes(&[QWEN2_WORDS], config.get("add_prefix_space", false)?);
    parts["normalizer"] = json!({"type": "NFC"});
    Ok(parts)
}

/// The normalizer that writes SentencePiece's mark for each space.
pub(super) fn marked_spaces() -> Value {
    json!({"type": "Replace", "pattern": {"String": " "}, "content": "▁"})
}

/// The decoder of SentencePiece's BPE, which takes away the space before a text if the tokenizer `adds_space`.
pub(super) fn joined_bytes(adds_space: bool) -> Value {
    json!({"type": "Sequence", "decoders": [
        {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
        {"type": "ByteFallback"},
        {"type": "Fuse"},
        {"type": "Strip", "content": " ", "start": usize::from(adds_space), "stop": 0},
    ]})
}

/// SentencePiece's BPE, which spells an unknown character in bytes.
pub(super) fn byte_fallback(config: &mut Config) -> Result<Value> {
    let adds_space = config.get("add_prefix_space", true)?;
    let scheme = match (adds_space, config.get("legacy", false)?) {
        (false, _) => "never",
        (true, false) => "first",
        (true, true) => "always",
    };
    Ok(json!({
        "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": false},
        "model": {"fuse_unk": true, "byte_fallback": true},
        "decoder": joined_bytes(adds_space),
    }))
}

/// Gemma's form of that, which puts no space before a text.
pub(super) fn unsplit_byte_fallback(settings: &Settings) -> Result<Value> {
    Ok(json!({
        "normalizer": marked_spaces(),
        "model": {"fuse_unk": true, "byte_fallback": true, "unk_token": settings.text("unk_token")?},
        "decoder": joined_bytes(false),
    }))
}

pub(super) fn unigram(
    config: &mut Config,
    normalizer: Option<&Value>,
    unknown_id: usize,
) -> Result<Value> {
    let scheme = if config.get("add_prefix_space", true)? { "always" } else { "never" };
    let spaces = json!({"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme});
    Ok(json!({
        "normalizer": normalizer,
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "WhitespaceSplit"}, spaces]},
        "model": {"unk_id": unknown_id},
        "decoder": spaces,
    }))
}
