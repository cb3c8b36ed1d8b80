//! Batches, stop strings, log-probabilities, hooks, and streams on other threads.

use crate::generation::{MODELS, Reciter, load, up_to};
use crate::support::{Variant, assert_near, assert_refused, data};
use railgrad::prelude::*;
use railgrad_models::{GenerateOptions, Stop, TextGenerator, Token, Tokenizer};
use serde_json::json;
use std::thread;

fn tokens(generator: &TextGenerator, prompt: &str, options: GenerateOptions) -> Vec<Token> {
    generator.generate(prompt, options).unwrap().map(Result::unwrap).collect()
}

/// A generator that recites `text`, whose first character is the prompt.
fn reciter(text: &str) -> TextGenerator {
    let tokenizer = Tokenizer::from_pretrained(data("gpt2")).unwrap();
    TextGenerator::new(Reciter(tokenizer.encode(text).unwrap()), tokenizer, &[])
}

#[test]
fn each_prompt_of_a_batch_gets_the_tokens_that_it_gets_alone() {
    let text = "A night train left é at ten.";
    let prompts = Vec::from_iter((0..19).map(|nth| String::from_iter(text.chars().skip(nth))));
    for name in MODELS {
        let mut generator = load(name);
        generator.end_tokens = Vec::from_iter((0..260).step_by(7));
        for options in [up_to(7), up_to(7).temperature(1.5).top_p(0.9).seed(3)] {
            let mut together = vec![Vec::new(); prompts.len()];
            let mut batch = generator.generate_batch(&prompts, options.clone()).unwrap();
            for (index, token) in batch.by_ref().map(Result::unwrap) {
                together[index].push(token);
            }
            for (prompt, together) in prompts.iter().zip(together) {
                assert_eq!(together, tokens(&generator, prompt, options.clone()), "{name}");
            }
            assert!(batch.generations().iter().all(|one| one.stop().is_some()));
        }
    }
}

#[test]
fn a_model_of_ones_own_runs_batches_too() {
    let generator = reciter("abcdef");
    let texts =
        |prompts: &[&str], options| generator.generate_batch(prompts, options)?.into_texts();
    assert_eq!(texts(&["abc", "a", "abcde"], up_to(3)).unwrap(), ["def", "bcd", "f"]);
    assert_eq!(texts(&["abc", "a"], up_to(0)).unwrap(), ["", ""]);
    assert!(texts(&[], up_to(3)).unwrap().is_empty());
    assert_refused(texts(&["a", ""], up_to(3)), "prompt 1: the prompt is empty");
}

#[test]
fn a_row_that_fails_leaves_the_others_running() {
    let spoil = |prompt: &[i64], new: &[i64], logits: Tensor| match (prompt.len(), new.len()) {
        (2, 1) => logits * f32::NAN,
        _ => logits,
    };
    let options = up_to(3).logits_hook(spoil);
    let mut batch = reciter("abcdefg").generate_batch(&["a", "ab", "abc"], options).unwrap();
    let errors =
        Vec::from_iter(batch.by_ref().filter_map(Result::err).map(|error| error.to_string()));
    assert!(errors.len() == 1 && errors[0].contains("prompt 1"), "{errors:?}");
    let stops = Vec::from_iter(batch.generations().iter().filter_map(|one| one.stop()));
    assert_eq!(stops, [Stop::MaxTokens, Stop::Failed, Stop::MaxTokens]);
}

#[test]
fn a_stream_outlives_its_generator_on_another_thread() {
    for generator in [load("gemma3"), reciter("abcdef")] {
        let expected = generator.generate("a", up_to(4)).unwrap().into_text().unwrap();
        let stream = generator.generate("a", up_to(4)).unwrap();
        let batch = generator.generate_batch(&["a"], up_to(4)).unwrap();
        drop(generator);
        assert_eq!(thread::spawn(|| stream.into_text()).join().unwrap().unwrap(), expected);
        assert_eq!(thread::spawn(|| batch.into_texts()).join().unwrap().unwrap(), [expected]);
    }
}

#[test]
fn no_part_of_a_stop_string_is_streamed() {
    let generator = reciter("-aab the 列車 aaab<|endoftext|>ab");
    for (strings, text, stop) in [
        (&["ab"][..], "a", Stop::StopString),
        (&["aaab"], "aab the 列車 ", Stop::StopString),
        (&["he", "b the"], "aa", Stop::StopString),
        (&["h"], "aab t", Stop::StopString),
        (&["車 "], "aab the 列", Stop::StopString),
        (&["<|endoftext|>"], "aab the 列車 aaab", Stop::StopString),
        (&["-a", "abc"], "aab the 列車 aaabab", Stop::ContextFull),
    ] {
        let options = GenerateOptions::new().stop_strings(strings.iter().copied());
        let mut generation = generator.generate("-", options).unwrap();
        let streamed: String = generation.by_ref().map(|token| token.unwrap().text).collect();
        assert_eq!((&*streamed, generation.stop()), (text, Some(stop)), "{strings:?}");
    }
    assert_refused(generator.generate("-", up_to(1).stop_strings([""])), "a stop string is empty");
}

#[test]
fn a_models_own_stop_strings_yield_to_the_callers() {
    let own = Variant::of("gpt2").with("generation_config.json", json!({"stop_strings": "a"}));
    let generator = TextGenerator::from_pretrained(own).unwrap();
    let only_a =
        Tensor::from(generator.tokenizer.id("a").unwrap()).one_hot(261).to_dtype(DType::F32);
    let options = up_to(3).logits_hook(move |_, _, _| only_a.clone());
    let text = |options| generator.generate("x", options).unwrap().into_text().unwrap();
    assert_eq!(text(options.clone()), "");
    assert_eq!(text(options.stop_strings(["b"])), "aaa");
}

#[test]
fn log_probabilities_are_the_models_own() {
    let generator = load("llama3");
    let options = up_to(6).temperature(3.0).seed(1).log_probabilities(3);
    let mut ids = generator.tokenizer.encode_with_special_tokens("the").unwrap();
    for token in tokens(&generator, "the", options) {
        let logits = generator.model.forward(&Tensor::from_slice(&ids, [1, ids.len()]).unwrap());
        let all = logits.slice(s![0, -1]).log_softmax(0);
        assert_near(&token.log_probability.unwrap().into(), &all.select(0, token.id), "its own");
        let (best, values): (Vec<_>, Vec<_>) = token.likeliest.into_iter().unzip();
        assert_eq!(best, all.topk(3).1.to_vec::<i64>());
        assert_near(&Tensor::from_vec(values, [3]).unwrap(), &all.topk(3).0, "the likeliest");
        ids.push(token.id);
    }
    assert_eq!(tokens(&generator, "the", up_to(1))[0].log_probability, None);
    let all = up_to(1).log_probabilities(usize::MAX);
    assert_eq!(tokens(&generator, "the", all)[0].likeliest.len(), generator.model.vocabulary());
}

#[test]
fn a_hook_decides_among_the_tokens() {
    let generator = load("llama");
    let count_up = |prompt: &[i64], new: &[i64], logits: Tensor| {
        let next = (prompt.len() + new.len()) as i64;
        logits.masked_fill(&Tensor::arange(0, 261, 1).ne(next), f32::NEG_INFINITY)
    };
    for options in [up_to(3), up_to(3).top_k(9).min_p(0.1)] {
        let tokens = tokens(&generator, "ab", options.logits_hook(count_up));
        assert_eq!(Vec::from_iter(tokens.iter().map(|token| token.id)), [2, 3, 4]);
    }
    let text = |options| generator.generate("a", options)?.into_text();
    assert_refused(text(up_to(1).logits_hook(|_, _, x| x.unsqueeze(0))), "the hook must give");
    assert_refused(
        text(up_to(1).logits_hook(|_, _, x| x - f32::INFINITY)),
        "no token can be chosen",
    );
    assert_refused(text(up_to(1).min_p(1.5)), "min-p");
}
