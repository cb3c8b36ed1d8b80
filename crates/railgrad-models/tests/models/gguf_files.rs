//! Writes the recorded decoders as GGUF files, with the names and the order of rows that llama.cpp has.

use crate::support::{Variant, data};
use railgrad::prelude::*;
use railgrad::{DType, bf16, f16};
use railgrad_models::Llama;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::io::Write;
use tempfile::NamedTempFile;

/// The parts of transformers' names, and GGUF's for them.
const NAMES: [(&str, &str); 15] = [
    ("model.embed_tokens", "token_embd"),
    ("model.norm", "output_norm"),
    ("lm_head", "output"),
    ("model.layers", "blk"),
    ("input_layernorm", "attn_norm"),
    ("post_attention_layernorm", "ffn_norm"),
    ("self_attn.q_proj", "attn_q"),
    ("self_attn.k_proj", "attn_k"),
    ("self_attn.v_proj", "attn_v"),
    ("self_attn.o_proj", "attn_output"),
    ("self_attn.q_norm", "attn_q_norm"),
    ("self_attn.k_norm", "attn_k_norm"),
    ("mlp.gate_proj", "ffn_gate"),
    ("mlp.up_proj", "ffn_up"),
    ("mlp.down_proj", "ffn_down"),
];

/// Each weight of a quantised matrix is a whole multiple of this.
pub const STEP: f32 = 1.0 / 512.0;

#[derive(Clone)]
pub struct GgufFile {
    /// An object.
    pub metadata: Value,
    pub tensors: BTreeMap<String, Tensor>,
    /// Whether matrices are written as Q8_0, in blocks with the scale [`STEP`].
    pub is_quantized: bool,
}

impl GgufFile {
    /// The recorded model of that `name`, without its rope's scaling and its window.
    pub fn of(name: &str) -> Self {
        let folder = Variant::of(name);
        let config = folder.json("config.json");
        let architecture = if name.starts_with("qwen") { name } else { "llama" };
        let mut metadata = tokenizer(&folder);
        metadata["general.architecture"] = architecture.into();
        for (key, value) in [
            ("block_count", &config["num_hidden_layers"]),
            ("context_length", &config["max_position_embeddings"]),
            ("embedding_length", &config["hidden_size"]),
            ("feed_forward_length", &config["intermediate_size"]),
            ("attention.head_count", &config["num_attention_heads"]),
            ("attention.head_count_kv", &config["num_key_value_heads"]),
            ("attention.key_length", &config["head_dim"]),
            ("attention.layer_norm_rms_epsilon", &config["rms_norm_eps"]),
            ("rope.freq_base", &config["rope_parameters"]["rope_theta"]),
        ] {
            metadata[format!("{architecture}.{key}")] = value.clone();
        }
        if let Ok(template) = std::fs::read_to_string(data(name).join("chat_template.jinja")) {
            metadata["tokenizer.chat_template"] = template.into();
        }
        let mut tensors = BTreeMap::new();
        for (name, mut tensor) in Llama::from_pretrained(folder).unwrap().state_dict() {
            if architecture == "llama" && (name.contains("q_proj") || name.contains("k_proj")) {
                let head = config["head_dim"].as_u64().unwrap() as usize;
                let half_apart =
                    |row| (row / head * head + row % 2 * head / 2 + row % head / 2) as i64;
                let rows = Vec::from_iter((0..tensor.dim_size(0)).map(half_apart));
                tensor = tensor.index_select(0, &Tensor::from_slice(&rows, [rows.len()]).unwrap());
            }
            tensors
                .insert(NAMES.iter().fold(name, |name, (old, new)| name.replace(old, new)), tensor);
        }
        if config["tie_word_embeddings"] == true {
            tensors.remove("output.weight");
        }
        Self { metadata, tensors, is_quantized: false }
    }

    /// With the entries of `changes` in its metadata. A null removes one.
    pub fn with(mut self, changes: Value) -> Self {
        changes.as_object().unwrap().iter().for_each(|(key, new)| self.metadata[key] = new.clone());
        self
    }

    pub fn with_tensor(mut self, name: &str, tensor: Tensor) -> Self {
        self.tensors.insert(name.into(), tensor);
        self
    }

    pub fn bytes(&self) -> Vec<u8> {
        let entries = self.metadata.as_object().unwrap().iter();
        let entries = Vec::from_iter(entries.filter(|(_, value)| !value.is_null()));
        let mut header = b"GGUF\x03\0\0\0".to_vec();
        header.extend((self.tensors.len() as u64).to_le_bytes());
        header.extend((entries.len() as u64).to_le_bytes());
        for (key, value) in entries {
            let (kind, bytes) = encoded(value);
            header.extend([encoded(&json!(key)).1, kind.to_le_bytes().into(), bytes].concat());
        }
        let mut data = Vec::new();
        for (name, tensor) in &self.tensors {
            let (kind, bytes) = self.stored(tensor);
            header.extend(encoded(&json!(name)).1);
            header.extend((tensor.rank() as u32).to_le_bytes());
            header.extend(tensor.dims().iter().rev().flat_map(|&dim| (dim as u64).to_le_bytes()));
            header.extend(kind.to_le_bytes());
            header.extend((data.len() as u64).to_le_bytes());
            data.extend(bytes);
            data.resize(data.len().next_multiple_of(32), 0);
        }
        header.resize(header.len().next_multiple_of(32), 0);
        [header, data].concat()
    }

    pub fn write(&self) -> NamedTempFile {
        let mut file = NamedTempFile::with_suffix(".gguf").unwrap();
        file.write_all(&self.bytes()).unwrap();
        file
    }

    /// The number of a tensor's type, and its bytes.
    fn stored(&self, tensor: &Tensor) -> (u32, Vec<u8>) {
        let values = tensor.to_dtype(DType::F32).to_vec::<f32>();
        if self.is_quantized && tensor.rank() == 2 {
            let block = |block: &[f32]| {
                let steps = block.iter().map(|value| (value / STEP) as i8 as u8);
                Vec::from_iter(f16::from_f32(STEP).to_le_bytes().into_iter().chain(steps))
            };
            return (8, values.chunks(32).flat_map(block).collect());
        }
        let values = values.into_iter();
        match tensor.dtype() {
            DType::F16 => (1, values.flat_map(|x| f16::from_f32(x).to_le_bytes()).collect()),
            DType::BF16 => (30, values.flat_map(|x| bf16::from_f32(x).to_le_bytes()).collect()),
            _ => (0, values.flat_map(f32::to_le_bytes).collect()),
        }
    }
}

/// The number of a value's type, and its bytes.
fn encoded(value: &Value) -> (u32, Vec<u8>) {
    let counted = |len: usize, bytes: &[u8]| [&(len as u64).to_le_bytes(), bytes].concat();
    match value {
        Value::Bool(flag) => (7, vec![u8::from(*flag)]),
        Value::String(text) => (8, counted(text.len(), text.as_bytes())),
        Value::Array(items) => {
            let bytes = Vec::from_iter(items.iter().flat_map(|item| encoded(item).1));
            (9, [encoded(&items[0]).0.to_le_bytes().into(), counted(items.len(), &bytes)].concat())
        }
        _ if value.is_f64() => (6, (value.as_f64().unwrap() as f32).to_le_bytes().into()),
        _ => (5, (value.as_i64().unwrap() as i32).to_le_bytes().into()),
    }
}

/// The metadata for the `tokenizer.json` in a `folder`.
fn tokenizer(folder: &Variant) -> Value {
    let saved = folder.json("tokenizer.json");
    let mut tokens = BTreeMap::new();
    for (text, id) in saved["model"]["vocab"].as_object().unwrap() {
        tokens.insert(id.as_u64(), (json!(text), if text.starts_with("<0x") { 6 } else { 1 }));
    }
    for added in saved["added_tokens"].as_array().unwrap() {
        let kind = if added["special"] == true { 3 } else { 4 };
        tokens.insert(added["id"].as_u64(), (added["content"].clone(), kind));
    }
    let (texts, kinds): (Vec<_>, Vec<_>) = tokens.into_values().unzip();
    let scores = Value::from_iter((0..texts.len()).map(|id| -(id as f64)));
    let joined = |pair: &Value| [0, 1].map(|nth| pair[nth].as_str().unwrap()).join(" ");
    let merges = Value::from_iter(saved["model"]["merges"].as_array().unwrap().iter().map(joined));
    let mut metadata = match saved["model"]["byte_fallback"] == true {
        true => json!({"tokenizer.ggml.model": "llama", "tokenizer.ggml.scores": scores}),
        false => json!({
            "tokenizer.ggml.model": "gpt2",
            "tokenizer.ggml.pre": "qwen2",
            "tokenizer.ggml.merges": merges,
        }),
    };
    metadata["tokenizer.ggml.tokens"] = texts.into();
    metadata["tokenizer.ggml.token_type"] = kinds.into();
    metadata
}
