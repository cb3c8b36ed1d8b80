//! A step of decoding never calls the global allocator. The count is the whole process's, so this
//! program has one test.

use railgrad::nn::KvCache;
use railgrad::prelude::*;
use railgrad::{StateDict, io};
use railgrad_models::{LanguageModel, Llama};
use serde_json::json;
use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

static REQUESTS: AtomicUsize = AtomicUsize::new(0);

struct Counting;

// SAFETY: every request goes unchanged to the system allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        REQUESTS.fetch_add(1, Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static GLOBAL: Counting = Counting;

/// A random Llama in `bf16` that is wide enough for the paths that published ones take.
fn random_llama() -> Llama {
    let config = json!({
        "model_type": "llama",
        "vocab_size": 5000,
        "num_hidden_layers": 2,
        "hidden_size": 256,
        "intermediate_size": 512,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "tie_word_embeddings": true,
    });
    let mut weights = StateDict::new();
    let mut add = |name: &str, dims: &[usize]| {
        weights.insert(format!("model.{name}.weight"), Tensor::randn_with(dims, DType::BF16) * 0.1);
    };
    add("embed_tokens", &[5000, 256]);
    add("norm", &[256]);
    for layer in 0..2 {
        for (name, dims) in [
            ("input_layernorm", &[256][..]),
            ("self_attn.q_proj", &[256, 256]),
            ("self_attn.k_proj", &[128, 256]),
            ("self_attn.v_proj", &[128, 256]),
            ("self_attn.o_proj", &[256, 256]),
            ("post_attention_layernorm", &[256]),
            ("mlp.gate_proj", &[512, 256]),
            ("mlp.up_proj", &[512, 256]),
            ("mlp.down_proj", &[256, 512]),
        ] {
            add(&format!("layers.{layer}.{name}"), dims);
        }
    }
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("config.json"), config.to_string()).unwrap();
    io::save(folder.path().join("model.safetensors"), &weights).unwrap();
    Llama::from_pretrained(folder.path()).unwrap()
}

/// The requests of twenty steps for so many `rows`, after a prompt and two steps.
fn requests(model: &Llama, rows: usize, half: bool) -> usize {
    let mut sets = vec![vec![KvCache::with_capacity(200).half(half); model.layers()]; rows];
    let mut sets = Vec::from_iter(sets.iter_mut().map(Vec::as_mut_slice));
    let mut read = |tokens: usize| {
        let ids = Tensor::ones_with([rows, tokens], DType::I64);
        drop(no_grad(|| model.next_logits_of_each(&ids, &mut sets)));
    };
    [150, 1, 1].into_iter().for_each(&mut read);
    let before = REQUESTS.load(Relaxed);
    (0..20).for_each(|_| read(1));
    REQUESTS.load(Relaxed) - before
}

#[test]
fn steps_of_decoding_ask_for_no_memory() {
    // A worker that joins late would set up its scratch memory during the count.
    railgrad::set_num_threads(1);
    let mut model = random_llama();
    let cases = [(1, false), (1, true), (3, false)];
    assert_eq!(cases.map(|(rows, half)| requests(&model, rows, half)), [0; 3]);
    model.quantize(railgrad::quant::Format::Q4_0).unwrap();
    assert_eq!(cases.map(|(rows, half)| requests(&model, rows, half)), [0; 3]);
}
