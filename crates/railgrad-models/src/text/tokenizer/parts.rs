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
    let adds_space = config.get("add_prefix_space", false)?;
    let bytes = json!({"type": "ByteLevel", "add_prefix_space": adds_space, "trim_offsets": true});
    Ok(json!({"pre_tokenizer": bytes, "decoder": bytes}))
}

/// Byte-level BPE with Qwen 2's own split into words, in which each digit is one.
pub(super) fn single_digits(config: &mut Config) -> Result<Value> {
    const WORDS: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";
    let mut parts = byte_level(config)?;
    let mut bytes = parts["pre_tokenizer"].take();
    bytes["use_regex"] = false.into();
    let words = json!({"type": "Split", "pattern": {"Regex": WORDS}, "behavior": "Isolated", "invert": false});
    parts["pre_tokenizer"] = json!({"type": "Sequence", "pretokenizers": [words, bytes]});
    parts["normalizer"] = json!({"type": "NFC"});
    Ok(parts)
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
        "decoder": {"type": "Sequence", "decoders": [
            {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
            {"type": "ByteFallback"},
            {"type": "Fuse"},
            {"type": "Strip", "content": " ", "start": usize::from(adds_space), "stop": 0},
        ]},
    }))
}

/// Gemma's form of that, which puts no space before a text.
pub(super) fn unsplit_byte_fallback(settings: &Settings) -> Result<Value> {
    Ok(json!({
        "normalizer": {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
        "model": {"fuse_unk": true, "byte_fallback": true, "unk_token": settings.text("unk_token")?},
        "decoder": {"type": "Sequence", "decoders": [
            {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
            {"type": "ByteFallback"},
            {"type": "Fuse"},
        ]},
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
