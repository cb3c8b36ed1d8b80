//! GPT-2 and Llama's family, and the texts that they generate.

use crate::support::{
    Variant, assert_learns, assert_near, assert_refused, data, distance, expected,
};
use railgrad::nn::{KvCache, Visitor};
use railgrad::prelude::*;
use railgrad_models::{GenerateOptions, LanguageModel, Llama, Stop, TextGenerator, Tokenizer};
use serde_json::json;

pub const MODELS: [&str; 8] =
    ["gpt2", "gpt2_old", "llama", "llama3", "mistral", "qwen2", "qwen3", "gemma3"];
const PROMPT: &str = "the tram é";

pub fn load(name: &str) -> TextGenerator {
    TextGenerator::from_pretrained(data(name)).unwrap()
}

pub fn up_to(tokens: usize) -> GenerateOptions {
    GenerateOptions::new().max_tokens(tokens)
}

fn run(generator: &TextGenerator, prompt: &str, options: GenerateOptions) -> (Vec<i64>, Stop) {
    let mut generation = generator.generate(prompt, options).unwrap();
    let ids: Vec<_> = generation.by_ref().map(|token| token.unwrap().id).collect();
    assert!(generation.next().is_none() && generation.new_ids() == ids);
    (ids, generation.stop().unwrap())
}

#[test]
fn logits_and_greedy_tokens_are_pytorchs() {
    for name in MODELS {
        let generator = load(name);
        let expected = expected(name);
        assert_near(&generator.model.forward(&expected["input"]), &expected["output"], name);
        assert_eq!(
            generator.tokenizer.encode(PROMPT).unwrap(),
            expected["prompt_ids"].to_vec::<i64>(),
            "{name}"
        );
        assert_eq!(
            run(&generator, PROMPT, up_to(12)).0,
            expected["new_ids"].to_vec::<i64>(),
            "{name}"
        );
    }
}

#[test]
fn fine_tuning_follows_pytorch() {
    for name in MODELS {
        let mut model = load(name).model;
        let expected = expected(name);
        let ids = &expected["input"];
        let targets = expected["input"].slice(s![.., 1..]).flatten();
        model.to_dtype(DType::F32);
        assert_learns(&model, &expected, || {
            model.forward(ids).slice(s![.., ..-1]).flatten_dims(0, 1).cross_entropy(&targets)
        });
    }
}

#[test]
fn halves_stay_halves_and_get_their_gradients() {
    let model = Llama::from_pretrained(data("llama")).unwrap();
    let expected = expected("llama");
    let ids = &expected["input"];
    let logits = model.forward(ids).slice(s![.., ..-1]).flatten_dims(0, 1);
    logits.cross_entropy(&ids.slice(s![.., 1..]).flatten()).backward(None);
    for (name, param) in
        model.named_parameters().into_iter().filter(|(name, _)| !name.contains("norm"))
    {
        let grad = param.grad().unwrap();
        assert_eq!([param.get().dtype(), grad.dtype()], [DType::BF16; 2]);
        assert!(distance(&grad, &expected[&format!("grad.{name}")]) < 4e-3, "{name}");
    }
}

#[test]
fn training_widens_the_halves_that_are_not_frozen() {
    for name in ["llama", "llama3"] {
        let mut model = load(name).model;
        let expected = expected(name);
        let ids = &expected["input"];
        let targets = ids.slice(s![.., 1..]).flatten();
        model.train();
        assert_learns(&model, &expected, || {
            model.forward(ids).slice(s![.., ..-1]).flatten_dims(0, 1).cross_entropy(&targets)
        });
    }
    let halved = Variant::of("gpt2").with_weights(|weights| {
        weights.values_mut().for_each(|weight| *weight = weight.to_dtype(DType::F16));
    });
    let mut model = TextGenerator::from_pretrained(halved).unwrap().model;
    model.parameters()[0].set_requires_grad(false);
    model.train();
    for param in model.parameters() {
        assert_eq!(
            param.get().dtype(),
            if param.requires_grad() { DType::F32 } else { DType::F16 }
        );
    }
}

#[test]
fn a_prompt_starts_with_one_bos_where_the_tokenizer_adds_one() {
    let bos = json!({"SpecialToken": {"id": "<s>", "type_id": 0}});
    let template = json!({
        "single": [bos, {"Sequence": {"id": "A", "type_id": 0}}],
        "special_tokens": {"<s>": {"id": "<s>", "ids": [1], "tokens": ["<s>"]}},
    });
    let variant = Variant::of("llama3").with("tokenizer.json", json!({"post_processor": template}));
    let generator = TextGenerator::from_pretrained(variant).unwrap();
    let ids = |prompt| generator.generate(prompt, up_to(1)).unwrap().prompt_ids().to_vec();
    assert_eq!(ids(PROMPT), [vec![1], expected("llama3")["prompt_ids"].to_vec()].concat());
    assert_eq!(ids("<s>the</s><s>"), [1, 266, 2, 1]);
    assert_eq!(ids(""), [1]);
}

#[test]
fn a_model_computes_in_the_dtype_that_it_is_cast_to() {
    for (name, dtype, tolerance) in
        [("gpt2", DType::BF16, 0.1), ("llama", DType::F16, 0.02), ("llama", DType::F64, 2e-5)]
    {
        let mut model = load(name).model;
        let expected = expected(name);
        model.to_dtype(dtype);
        let logits = model.forward(&expected["input"]);
        assert!(
            logits.dtype() == dtype && distance(&logits, &expected["output"]) < tolerance,
            "{name}"
        );
    }
}

#[test]
fn only_training_drops_out() {
    let mut model = load("gpt2").model;
    let ids = &expected("gpt2")["input"];
    assert!(model.forward(ids).equal(&model.forward(ids)));
    model.train();
    assert!(!model.forward(ids).equal(&model.forward(ids)));
}

#[test]
fn a_text_is_the_same_in_training_mode() {
    for (name, changes) in [("gpt2", json!({})), ("llama", json!({"attention_dropout": 0.5}))] {
        let variant = Variant::of(name).with("config.json", changes);
        let mut generator = TextGenerator::from_pretrained(variant).unwrap();
        generator.model.train();
        assert_eq!(run(&generator, PROMPT, up_to(12)).0, expected(name)["new_ids"].to_vec::<i64>());
    }
}

#[test]
fn a_cache_gives_the_same_logits_however_the_ids_are_cut() {
    for name in MODELS {
        let model = load(name).model;
        let expected = expected(name);
        let mut caches = vec![KvCache::new(); model.layers()];
        let mut end = 0;
        for ids in expected["input"].split_with_sizes(&[2, 1, 4, 1, 1], 1) {
            end += ids.dim_size(1);
            assert_near(
                &model.next_logits(&ids, &mut caches),
                &expected["output"].select(1, end - 1),
                name,
            );
        }
    }
}

#[test]
fn a_half_cache_moves_the_logits_a_little_and_keeps_the_text() {
    for name in MODELS {
        let generator = load(name);
        let expected = expected(name);
        let mut caches = vec![KvCache::new().half(true); generator.model.layers()];
        let logits = no_grad(|| generator.model.next_logits(&expected["input"], &mut caches));
        assert!(caches.iter().all(KvCache::is_half), "{name}");
        assert!(distance(&logits, &expected["output"].select(1, -1)) < 1e-2, "{name}");
        let ids = run(&generator, PROMPT, up_to(12).half_cache(true)).0;
        assert_eq!(ids, expected["new_ids"].to_vec::<i64>(), "{name}");
    }
}

#[test]
fn a_hook_in_the_last_layer_sees_every_token_of_a_prompt() {
    for name in ["model.layers.1.mlp.down_proj", "model.layers.1", "model.norm"] {
        let generator = load("llama");
        let (sender, lengths) = std::sync::mpsc::channel();
        let hook =
            move |_: &Tensor, output: &Tensor| sender.send(output.dim_size(1)).ok().and(None);
        generator.model.register_forward_hook(name, hook).unwrap();
        generator.generate_from_ids(&[1, 2, 3], up_to(1)).unwrap().into_text().unwrap();
        assert_eq!(Vec::from_iter(lengths.try_iter()), [3], "{name}");
    }
}

#[test]
fn a_long_prompt_is_read_whole() {
    let generator = load("llama");
    railgrad::manual_seed(0);
    let prompt = Tensor::randint(0, 256, [1, 530]);
    let mut generation = generator.generate_from_ids(&prompt.to_vec(), up_to(8)).unwrap();
    let ids =
        Tensor::from_vec(generation.by_ref().map(|token| token.unwrap().id).collect(), [1, 8])
            .unwrap();
    let logits = generator.model.forward(&Tensor::cat(&[&prompt, &ids], 1));
    assert!(logits.slice(s![.., 529..-1]).argmax_dim(2, false).equal(&ids));
}

#[test]
fn a_text_stops_at_any_end_token_at_its_length_or_at_the_context() {
    let ids = expected("llama3")["new_ids"].to_vec::<i64>();
    for ends in [json!(ids[3]), json!([ids[7], ids[3]])] {
        let variant =
            Variant::of("llama3").with("generation_config.json", json!({"eos_token_id": ends}));
        let generator = TextGenerator::from_pretrained(variant).unwrap();
        assert_eq!(run(&generator, PROMPT, up_to(12)), (ids[..4].into(), Stop::EndToken));
    }
    let mut generator = load("gpt2");
    generator.end_tokens.clear();
    assert_eq!(run(&generator, PROMPT, up_to(0)), (vec![], Stop::MaxTokens));
    for (prompt, options, len, stop) in [
        (30, up_to(3), 3, Stop::MaxTokens),
        (30, GenerateOptions::new(), 3, Stop::ContextFull),
        (32, up_to(usize::MAX), 1, Stop::ContextFull),
    ] {
        let (ids, got) = run(&generator, &"x".repeat(prompt), options);
        assert_eq!((ids.len(), got), (len, stop));
    }
}

#[test]
fn a_seed_repeats_the_draws() {
    let generator = load("llama");
    let draw = |seed| {
        run(&generator, PROMPT, up_to(20).temperature(2.0).top_k(100).top_p(0.95).seed(seed)).0
    };
    assert_eq!(draw(1), draw(1));
    assert_ne!(draw(1), draw(2));
}

#[test]
fn bad_prompts_and_options_are_refused() {
    let generator = load("gpt2");
    assert_refused(generator.generate("", up_to(1)), "the prompt is empty");
    assert_refused(
        generator.generate(&"x".repeat(33), up_to(1)),
        "33 tokens are past the model's context of 32",
    );
    assert_refused(generator.generate_from_ids(&[1, 261], up_to(1)), "the token 261 is not among");
    for (options, words) in [
        (up_to(1).temperature(-1.0), "temperature"),
        (up_to(1).temperature(f64::NAN), "temperature"),
        (up_to(1).top_k(0), "top-k"),
        (up_to(1).top_p(0.0), "top-p"),
        (up_to(1).top_p(1.5), "top-p"),
        (up_to(1).repetition_penalty(0.0), "penalty"),
    ] {
        assert_refused(generator.generate("x", options), words);
    }
}

/// A model that knows one text by heart.
pub struct Reciter(pub Vec<i64>);

impl Module for Reciter {
    fn visit(&self, _: &mut Visitor<'_>) {}
}

impl Layer for Reciter {
    fn forward(&self, ids: &Tensor) -> Tensor {
        let next = &self.0[1..=ids.dim_size(1)];
        Tensor::from_slice(next, ids.dims()).unwrap().one_hot(self.vocabulary())
    }
}

impl LanguageModel for Reciter {
    fn vocabulary(&self) -> usize {
        300
    }

    fn context(&self) -> usize {
        self.0.len() - 1
    }

    fn layers(&self) -> usize {
        1
    }

    fn next_logits(&self, ids: &Tensor, caches: &mut [KvCache]) -> Tensor {
        let (all, _) = caches[0].append(&ids.t(), &ids.t());
        self.forward(&all.t()).select(1, -1)
    }
}

#[test]
fn a_stream_gives_whole_characters_and_keeps_spaces() {
    for name in ["gpt2", "llama3"] {
        let tokenizer = Tokenizer::from_pretrained(data(name)).unwrap();
        let prompt = "the é";
        let rest = " the 列車🚂 é,\n  tra\u{fffd}t";
        let ids = tokenizer.encode(&format!("{prompt}{rest}")).unwrap();
        let generator = TextGenerator::new(Reciter(ids), tokenizer, &[]);
        let generate = |options| generator.generate(prompt, options).unwrap();
        let pieces: Vec<_> =
            generate(GenerateOptions::new()).map(|token| token.unwrap().text).collect();
        assert_eq!(pieces.concat(), rest, "{name}");
        assert!(
            ["列", "車", "🚂"].iter().all(|&whole| pieces.iter().any(|piece| piece == whole)),
            "{pieces:?}"
        );
        assert_eq!(generate(up_to(4)).into_text().unwrap(), " the \u{fffd}", "{name}");
    }
}
