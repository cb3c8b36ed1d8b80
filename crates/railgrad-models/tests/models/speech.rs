//! Whisper, and the transcription of recordings. The tiny model's window is one second.

use crate::support::{Variant, assert_learns, assert_near, assert_refused, data, expected};
use railgrad::Result;
use railgrad::prelude::*;
use railgrad_models::{Audio, Tokenizer, TranscribeOptions, Transcriber, Transcript, Whisper};
use serde_json::{Value, json};

const RATE: u32 = 16000;
const GENERATION: &str = "generation_config.json";

fn load() -> Transcriber {
    Transcriber::from_pretrained(data("whisper")).unwrap()
}

fn load_with(file: &str, changes: Value) -> Result<Transcriber> {
    Transcriber::from_pretrained(Variant::of("whisper").with(file, changes))
}

fn tokenizer() -> Tokenizer {
    Tokenizer::from_pretrained(data("whisper")).unwrap()
}

fn clip() -> Vec<f32> {
    expected("whisper")["clip"].to_dtype(DType::F32).to_vec()
}

/// transformers' text for the clip.
fn text(key: &str) -> String {
    tokenizer().decode(&expected("whisper")[key].to_vec()).unwrap()
}

fn hear(transcriber: &Transcriber, samples: &[f32], language: Option<&str>) -> Result<Transcript> {
    let options = language.into_iter().fold(TranscribeOptions::new(), TranscribeOptions::language);
    transcriber.transcribe_with(Audio::from_samples(samples, RATE, 1)?, options.progress(false))
}

/// A model whose every text is one letter long, or has no end at all.
fn with_ends(has_ends: bool) -> Transcriber {
    let [first, second] = ["b", "c"].map(|letter| tokenizer().id(letter).unwrap());
    let vocabulary = load().model.vocabulary() as i64;
    let allowed = if has_ends { vec![first, second] } else { vec![first] };
    let banned: Vec<_> = (0..vocabulary).filter(|id| !allowed.contains(id)).collect();
    let settings = json!({"suppress_tokens": banned, "begin_suppress_tokens": [second], "eos_token_id": second});
    let transcriber = load_with(GENERATION, settings).unwrap();
    // Every state is all ones, for which the second letter has the one logit above 0.
    for (name, param) in transcriber.named_parameters() {
        match name.as_str() {
            "model.decoder.layer_norm.weight" => param.update(|x| *x = x.zeros_like()),
            "model.decoder.layer_norm.bias" => param.update(|x| *x = x.ones_like()),
            "model.decoder.embed_tokens.weight" => param.update(|x| {
                *x = x.zeros_like();
                x.slice_assign(s![second], 1.0);
            }),
            _ => {}
        }
    }
    transcriber
}

#[test]
fn logits_and_fine_tuning_are_pytorchs() {
    let mut model = Whisper::from_pretrained(data("whisper")).unwrap();
    let expected = expected("whisper");
    let ids = &expected["ids"];
    let logits =
        |model: &Whisper| model.decode(&model.encode(&expected["input"]), &ids.slice(s![.., ..-1]));
    assert_near(&logits(&model), &expected["output"], "the logits");
    model.train();
    let targets = ids.slice(s![.., 1..]);
    assert_learns(&model, &expected, || logits(&model).transpose(1, 2).cross_entropy(&targets));
}

#[test]
fn a_matrix_is_held_in_halves_only_if_that_is_exact() {
    const NAME: &str = "model.decoder.layers.0.fc1.weight";
    let variant = Variant::of("whisper")
        .with_weights(|weights| weights.get_mut(NAME).unwrap().slice_assign(s![-1, -1], 0.1));
    let published = railgrad::io::load(variant.as_ref().join("model.safetensors")).unwrap();
    let held = Whisper::from_pretrained(&variant).unwrap().state_dict();
    assert_eq!(held[NAME].dtype(), DType::F32);
    assert!(published.iter().all(|(name, x)| held[name].to_dtype(DType::F32).equal(x)));
}

#[test]
fn the_spectrogram_and_the_ids_are_transformers() {
    let transcriber = load();
    let expected = expected("whisper");
    let heard = |samples: &[f32]| transcriber.spectrogram(Audio::from_samples(samples, RATE, 1)?);
    assert_near(&heard(&clip()).unwrap(), &expected["spectrogram"], "the spectrogram");
    assert_refused(heard(&[0.0; 16001]), "longer than the 1 s");

    let tokenizer = tokenizer();
    let ids = tokenizer.encode_with_special_tokens("the é").unwrap();
    assert_eq!(ids, expected["encoded_text"].to_vec::<i64>());
    let spelled = "<|startoftranscript|><|es|><|transcribe|><|notimestamps|> the<|endoftext|>";
    assert_eq!(transcriber.target_ids("the", "es").unwrap(), tokenizer.encode(spelled).unwrap());
    assert_refused(transcriber.target_ids(&"x".repeat(20), "es"), "past the context");
}

#[test]
fn the_text_and_the_language_are_transformers() {
    let transcriber = load();
    let detected = hear(&transcriber, &clip(), None).unwrap();
    assert_eq!((detected.text, detected.language), (text("detected"), Some("es".into())));
    for language in ["en", "English", "<|en|>"] {
        assert_eq!(hear(&transcriber, &clip(), Some(language)).unwrap().text, text("english"));
    }
    assert_refused(hear(&transcriber, &clip(), Some("Klingon")), "only: en, es");
}

#[test]
fn a_model_may_be_set_to_a_language_or_have_only_english() {
    let forced = json!({"forced_decoder_ids": [[1, tokenizer().id("<|en|>")]]});
    for settings in [json!({"language": "english"}), forced] {
        let transcriber = load_with(GENERATION, settings).unwrap();
        assert_eq!(hear(&transcriber, &clip(), None).unwrap().text, text("english"));
        assert_eq!(hear(&transcriber, &clip(), Some("es")).unwrap().text, text("detected"));
    }
    let english = load_with(GENERATION, json!({"is_multilingual": false})).unwrap();
    let spelled = "<|startoftranscript|><|notimestamps|> a<|endoftext|>";
    assert_eq!(english.target_ids("a", "en").unwrap(), tokenizer().encode(spelled).unwrap());
    assert_eq!(hear(&english, &clip(), None).unwrap().language.unwrap(), "en");
    assert_refused(hear(&english, &clip(), Some("es")), "only: en");
}

#[test]
fn silence_has_no_text_and_no_language() {
    for samples in [vec![], vec![0.5], vec![0.0; 40_000], vec![0.25; 9000]] {
        let Transcript { text, language, segments, .. } = hear(&load(), &samples, None).unwrap();
        assert!(text.is_empty() && language.is_none() && segments.is_empty());
    }
}

#[test]
fn a_long_recording_is_cut_in_its_pauses_and_all_of_it_is_heard() {
    // Words of 0.22 s, with pauses of 0.08 s.
    let is_word = |at: usize| at % 4800 < 3520;
    let samples: Vec<_> =
        (0..70_000).map(|at| if is_word(at) { (at as f32 * 0.3).sin() } else { 0.0 }).collect();
    let Transcript { text, segments, .. } = hear(&with_ends(true), &samples, None).unwrap();
    assert_eq!(text, vec!["b"; segments.len()].join(" "));
    let mut reached = 0.0;
    for segment in &segments {
        assert!(segment.is_complete && segment.start == reached && segment.end - reached <= 1.0);
        assert!(reached == 0.0 || !is_word((reached * f64::from(RATE)).round() as usize));
        reached = segment.end;
    }
    assert_eq!(reached, 70_000.0 / f64::from(RATE));
}

#[test]
fn a_text_without_an_end_is_heard_in_parts_and_then_marked() {
    let segments = hear(&with_ends(false), &clip(), None).unwrap().segments;
    assert_eq!(segments.len(), 8);
    assert!(segments.iter().all(|segment| !segment.is_complete && segment.text == "b".repeat(20)));
    assert!(segments.windows(2).all(|pair| pair[0].end == pair[1].start));
}

#[test]
fn a_saved_model_transcribes_alike_also_in_training_mode() {
    let folder = Variant::empty();
    let dropping = json!({"dropout": 0.5, "attention_dropout": 0.5, "decoder_layerdrop": 0.5});
    load_with("config.json", dropping).unwrap().save_pretrained(&folder).unwrap();
    let mut transcriber = Transcriber::from_pretrained(&folder).unwrap();
    transcriber.train();
    assert_eq!(hear(&transcriber, &clip(), None).unwrap().text, text("detected"));
}

#[test]
fn what_does_not_fit_is_refused_by_name() {
    assert_refused(Transcriber::from_pretrained(data("gpt2")), "use `TextGenerator`");
    let processor = "processor_config.json";
    for (file, changes, words) in [
        ("config.json", json!({"architectures": ["WhisperForAudioClassification"]}), "AudioClass"),
        ("config.json", json!({"decoder_attention_heads": 3}), "does not divide"),
        (GENERATION, json!({"num_beams": 5}), "`num_beams`"),
        (GENERATION, json!({"task": "summarize"}), "`task`"),
        (GENERATION, json!({"lang_to_id": {"<|de|>": 9999}}), "9999"),
        (processor, json!({"feature_extractor": {"feature_size": 80}}), "bins and frames"),
        (processor, json!({"feature_extractor": {"dither": 0.1}}), "`dither`"),
    ] {
        assert_refused(load_with(file, changes), words);
    }
}
