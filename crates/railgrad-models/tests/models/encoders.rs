//! BERT's family with its heads and pipelines, against what `tools/models/record_encoders.py` recorded.

use crate::embedding::SENTENCES;
use crate::support::{Variant, assert_learns, assert_near, assert_refused, data, expected};
use railgrad::StateDict;
use railgrad::prelude::*;
use railgrad_models::{
    Bert, BertWithHead, QuestionAnswerer, Reranker, SentenceEncoder, Tagger, TextClassifier,
    Tokenizer,
};
use serde_json::{Value, json};

const FAMILIES: [&str; 6] = ["bert", "camembert", "distilbert", "mpnet", "roberta", "xlm-roberta"];
const CONFIG: &str = "config.json";
const QUESTION: &str = "Who left?";
const AWKWARD: &str = "Zoë left 東京 🚂 at\r\nthe cafe\u{301} ,  last night";
const PLAIN: &str = "Zoë left the last train at night, and the café closed.";
const TAGS: [&str; 5] = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC"];

fn folder(name: &str) -> String {
    format!("../encoders/{name}")
}

fn recorded(family: &str) -> Value {
    let text = std::fs::read(data(&folder("expected.json"))).unwrap();
    serde_json::from_slice::<Value>(&text).unwrap()[family].take()
}

/// The model of a `family` with its head for "sequences", "tokens" or "spans".
fn with_head(family: &str, target: &str) -> Variant {
    let variant = Variant::of(&folder(family));
    let (end, labels) = match target {
        "tokens" => ("ForTokenClassification", &TAGS[..]),
        "spans" => ("ForQuestionAnswering", &[][..]),
        _ => return variant,
    };
    let name = variant.json(CONFIG)["architectures"][0].as_str().unwrap().to_owned();
    let name = name.replace("ForSequenceClassification", end);
    let labels: Value = labels.iter().enumerate().map(|(id, &it)| (id.to_string(), it)).collect();
    variant.with(CONFIG, json!({"architectures": [name], "id2label": labels})).with_weights(|all| {
        all.retain(|name, _| !name.contains("classifier"));
        for (name, tensor) in expected(&folder(family)) {
            all.extend(name.strip_prefix(&format!("{target}.")).map(|name| (name.into(), tensor)));
        }
    })
}

fn with_limit(variant: Variant, tokens: usize) -> Variant {
    variant.with("tokenizer_config.json", json!({"model_max_length": tokens}))
}

fn logits(model: &BertWithHead, batch: &StateDict) -> Tensor {
    model.logits(&batch["input_ids"], batch.get("attention_mask"), batch.get("token_type_ids"))
}

#[test]
fn each_head_is_transformers_also_after_saving() {
    for family in FAMILIES {
        let expected = expected(&folder(family));
        let states = Bert::from_pretrained(data(&folder(family))).unwrap().hidden_states(
            &expected["input_ids"],
            expected.get("attention_mask"),
            expected.get("token_type_ids"),
        );
        assert_near(&states, &expected["states"], family);
        for target in ["sequences", "tokens", "spans"] {
            let original = with_head(family, target);
            let model = BertWithHead::from_pretrained(&original).unwrap();
            let saved = Variant::empty();
            model.save_pretrained(&saved).unwrap();
            assert_eq!(saved.json(CONFIG)["architectures"], original.json(CONFIG)["architectures"]);
            let again = BertWithHead::from_pretrained(saved).unwrap();
            assert_eq!(again.labels(), model.labels());
            for model in [model.deep_copy(), model, again] {
                assert_near(&logits(&model, &expected), &expected[target], family);
            }
        }
    }
}

#[test]
fn fine_tuning_is_pytorchs() {
    for family in FAMILIES {
        let expected = expected(&folder(family));
        let model = BertWithHead::from_pretrained(data(&folder(family))).unwrap();
        let labels = Tensor::from([2, 0]);
        assert_learns(&model, &expected, || logits(&model, &expected).cross_entropy(&labels));
    }
}

#[test]
fn pairs_have_transformers_types_offsets_and_truncation() {
    for family in FAMILIES {
        let recorded = recorded(family);
        let tokenizer = Tokenizer::from_pretrained(data(&folder(family))).unwrap();
        let pair = tokenizer.tokenize_pair(QUESTION, AWKWARD).unwrap();
        let offsets: Vec<_> = pair.offsets.iter().map(|bytes| [bytes.start, bytes.end]).collect();
        assert_eq!(json!(pair.ids), recorded["ids"], "{family}");
        assert_eq!(json!(pair.types), recorded["types"], "{family}");
        assert_eq!(json!(offsets), recorded["offsets"], "{family}");
        assert_eq!(json!(pair.texts), recorded["texts"], "{family}");
        assert_eq!(json!(pair.words), recorded["words"], "{family}");
        for (nth, most) in [9, 14, 21].into_iter().enumerate() {
            let mut cut = pair.clone();
            tokenizer.truncate(&mut cut, most);
            assert_eq!(json!(cut.ids), recorded["truncated"][nth], "{family}");
        }
        let mut long = tokenizer.tokenize_pair(PLAIN, &PLAIN.repeat(2)).unwrap();
        tokenizer.truncate(&mut long, 100);
        let padded = tokenizer.pad(&[pair, long]).unwrap();
        let expected = expected(&folder(family));
        assert!(padded.ids.equal(&expected["input_ids"]), "{family}");
        assert!(padded.mask.equal(&expected["attention_mask"].ne(0)), "{family}");
        assert!(expected.get("token_type_ids").is_none_or(|types| padded.types.equal(types)));
    }
}

#[test]
fn texts_and_pairs_get_every_label_the_likeliest_first() {
    for family in FAMILIES {
        let expected = expected(&folder(family));
        for problem in ["single_label_classification", "multi_label_classification"] {
            let variant =
                Variant::of(&folder(family)).with(CONFIG, json!({"problem_type": problem}));
            let classifier = TextClassifier::from_pretrained(variant).unwrap();
            let mut results = classifier.classify(&SENTENCES).unwrap();
            results.extend(classifier.classify_pairs(&[(QUESTION, AWKWARD)]).unwrap());
            let logits = Tensor::cat(&[&expected["texts"], &expected["pair"]], 0);
            let all =
                if problem.starts_with("multi") { logits.sigmoid() } else { logits.softmax(1) };
            assert_eq!(results.len(), 4);
            for (predictions, row) in results.iter().zip(all.data().chunks(3)) {
                assert_eq!(predictions.len(), 3);
                assert!(predictions.is_sorted_by(|a, b| a.probability >= b.probability));
                for prediction in predictions {
                    assert!((prediction.probability - row[prediction.class]).abs() < 1e-5);
                    assert_eq!(
                        prediction.label.as_deref(),
                        Some(["a", "b", "c"][prediction.class])
                    );
                }
            }
            assert!(classifier.classify(&[""; 0]).unwrap().is_empty());
        }
    }
    let regression =
        Variant::of(&folder("bert")).with(CONFIG, json!({"problem_type": "regression"}));
    let classifier = TextClassifier::from_pretrained(regression).unwrap();
    assert_refused(classifier.classify(&SENTENCES), "`logits` gives its values");
}

/// BERT with only the first of its logits.
fn cross_encoder() -> Variant {
    let variant = Variant::of(&folder("bert")).with(CONFIG, json!({"id2label": null}));
    variant.with(CONFIG, json!({"id2label": {"0": "a"}})).with_weights(|weights| {
        for name in ["classifier.weight", "classifier.bias"] {
            weights.insert(name.into(), weights[name].narrow(0, 0, 1));
        }
    })
}

#[test]
fn documents_are_scored_in_their_order_and_ranked() {
    let reranker = Reranker::from_pretrained(cross_encoder()).unwrap();
    let documents = [PLAIN, AWKWARD, "", "a"];
    let scores = reranker.scores(QUESTION, &documents).unwrap();
    let pair = expected(&folder("bert"))["pair"].flatten();
    assert_near(&scores.narrow(0, 1, 1), &pair.narrow(0, 0, 1), "the score");
    let ranking = reranker.rerank(QUESTION, &documents).unwrap();
    let order: Vec<_> = ranking.iter().map(|ranked| ranked.index as i64).collect();
    assert_eq!(order, scores.topk(4).1.to_vec::<i64>());
    assert_eq!(reranker.scores(QUESTION, &[""; 0]).unwrap().dims(), [0]);

    let long = ["a".into(), "a ".repeat(200)];
    assert_refused(reranker.scores("a", &long), "document 2: too long: its 204 tokens");
    let scores = reranker.truncate(true).scores("a", &[&long[1], &"a ".repeat(108)]).unwrap();
    assert_near(&scores.select(0, 0), &scores.select(0, 1), "the truncated score");
}

#[test]
fn entities_and_answers_are_transformers() {
    for family in FAMILIES {
        let recorded = recorded(family);
        let tagger = Tagger::from_pretrained(with_head(family, "tokens")).unwrap();
        let mut each = tagger.tag_each(&["", AWKWARD, " \r\n", PLAIN]).unwrap();
        let mut entities = each.pop().unwrap();
        let mut wanted = recorded["entities"].as_array().unwrap().clone();
        // Without WordPiece, transformers takes punctuation into a word, so the two agree only before it.
        if family.contains("roberta") || family == "camembert" {
            let comma = PLAIN.find(',').unwrap();
            entities.retain(|entity| entity.end < comma);
            wanted.retain(|entity| entity[1][1].as_u64().unwrap() < comma as u64);
        }
        assert!(entities.len() == wanted.len() && wanted.len() > 1, "{family}: {entities:?}");
        for (entity, wanted) in entities.iter().zip(wanted) {
            assert_eq!(json!([entity.start, entity.end]), wanted[1], "{family}");
            assert_eq!(entity.label, wanted[0], "{family}");
            assert!((f64::from(entity.probability) - wanted[2].as_f64().unwrap()).abs() < 1e-5);
        }
        assert!(each[0].is_empty() && each[2].is_empty());

        let answerer = QuestionAnswerer::from_pretrained(with_head(family, "spans")).unwrap();
        let answer = answerer.answer(QUESTION, PLAIN).unwrap();
        assert_eq!(json!([answer.start, answer.end]), recorded["answer"], "{family}");
        assert_eq!(answer.text, PLAIN[answer.start..answer.end]);
        assert_refused(answerer.answer(QUESTION, " \r\n"), "its context is blank");
        assert_refused(answerer.answer("", PLAIN), "question 1: it is blank");
    }
}

#[test]
fn entities_are_whole_words_with_their_accents_in_a_text_of_any_length() {
    for family in FAMILIES {
        let begins_always = with_head(family, "tokens").with_weights(|weights| {
            weights.insert("classifier.bias".into(), Tensor::from([0.0, 1e3, 0.0, 0.0, 0.0]));
        });
        let tagger = Tagger::from_pretrained(with_limit(begins_always, 16)).unwrap();
        let text = [AWKWARD; 5].join("\r\n");
        let entities = tagger.tag(&text).unwrap();
        assert!(entities.iter().all(|entity| entity.text == text[entity.start..entity.end]));
        let words: Vec<_> = entities.iter().map(|entity| entity.text.as_str()).collect();
        // WordPiece takes each Chinese character for a word.
        let expected = text.split_whitespace().collect::<Vec<_>>().join(" ");
        assert_eq!(words.join(" ").replace("東 京", "東京"), expected, "{family}");
        let entities = tagger.tag("a ?the train, at night.").unwrap();
        let words: Vec<_> = entities.iter().map(|entity| entity.text.as_str()).collect();
        assert_eq!(words, ["a", "?", "the", "train", ",", "at", "night", "."], "{family}");
        let tokens = tagger.whole_words(false).tag("train").unwrap();
        assert_eq!(
            tokens.iter().map(|it| it.text.as_str()).collect::<Vec<_>>(),
            ["t", "r", "a", "i", "n"]
        );
    }
}

/// Words of one token each.
fn letters(range: std::ops::Range<u8>) -> String {
    range.flat_map(|nth| [char::from(b'a' + nth), ' ']).collect()
}

#[test]
fn a_long_text_is_read_in_windows() {
    // Each window has 8 of the 20 words, and shares 2 with the next.
    let windows = [0..8, 6..14, 12..20];
    let apart = with_limit(with_head("bert", "tokens"), 10).with(
        CONFIG,
        json!({"id2label": {"0": "B-0", "1": "B-1", "2": "B-2", "3": "B-3", "4": "B-4"}}),
    );
    let tagger = Tagger::from_pretrained(apart).unwrap();
    let whole = tagger.tag(&letters(0..20)).unwrap();
    assert_eq!(whole.len(), 20);
    for (window, own) in windows.clone().into_iter().zip([0..7, 7..13, 13..20]) {
        let alone = tagger.tag(&letters(window.clone())).unwrap();
        for word in own {
            let alone = &alone[word - usize::from(window.start)];
            assert_eq!([&whole[word].label, &whole[word].text], [&alone.label, &alone.text]);
            assert!((whole[word].probability - alone.probability).abs() < 1e-5);
        }
    }

    let answerer = QuestionAnswerer::from_pretrained(with_limit(with_head("bert", "spans"), 12));
    let answerer = answerer.unwrap();
    let whole = answerer.answer("z", &letters(0..20)).unwrap();
    let alone = answerer.answer_each(&windows.map(|window| ("z", letters(window)))).unwrap();
    let best = alone.iter().max_by(|a, b| a.score.total_cmp(&b.score)).unwrap();
    assert_eq!(whole.text, best.text);
    assert_eq!(whole.text, letters(0..20)[whole.start..whole.end]);
    assert!((whole.score - best.score).abs() < 1e-5);
    assert_refused(answerer.answer(&letters(0..7), &letters(0..20)), "leaves too little");
}

#[test]
fn a_new_head_learns_and_is_saved_with_its_labels() {
    for name in [folder("distilbert"), folder("sentences"), "bert".into(), "bert_old".into()] {
        let mut classifier = TextClassifier::with_new_head(data(&name), &["no", "yes"]).unwrap();
        let targets = Tensor::from([1, 0, 1]);
        let loss = |it: &TextClassifier| it.logits(&SENTENCES).unwrap().cross_entropy(&targets);
        let before = loss(&classifier);
        assert!(!before.requires_grad() && (before.value() - 2f32.ln()).abs() < 0.1);
        classifier.train();
        loss(&classifier).backward(None);
        assert!(classifier.parameters().iter().all(|param| param.grad().is_some()));
        optim::Sgd::new(classifier.parameters(), 0.05).step();
        classifier.eval();

        let saved = Variant::of("bert");
        classifier.save_pretrained(&saved).unwrap();
        assert_eq!(saved.json(CONFIG)["label2id"], json!({"no": 0, "yes": 1}));
        assert_refused(SentenceEncoder::from_pretrained(&saved), "use `TextClassifier`");
        let again = TextClassifier::from_pretrained(&saved).unwrap();
        assert!(loss(&again).equal(&loss(&classifier)) && !loss(&again).equal(&before));

        Bert::from_pretrained(data(&name))
            .unwrap()
            .with_token_head(&TAGS)
            .save_pretrained(&saved)
            .unwrap();
        assert_eq!(Tagger::from_pretrained(&saved).unwrap().model.labels(), TAGS);
        Bert::from_pretrained(&saved).unwrap().with_span_head().save_pretrained(&saved).unwrap();
        assert_eq!(
            QuestionAnswerer::from_pretrained(&saved).unwrap().answer("a", "e").unwrap().text,
            "e"
        );
    }
}

#[test]
fn a_model_for_another_job_names_its_pipeline() {
    let classifier = || Variant::of(&folder("roberta"));
    let unnamed = |variant: Variant| variant.with(CONFIG, json!({"architectures": null}));
    assert_refused(Reranker::from_pretrained(data("bert")), "use `SentenceEncoder`");
    assert_refused(Reranker::from_pretrained(unnamed(Variant::of("bert"))), "no head for a task");
    assert_refused(Reranker::from_pretrained(classifier()), "use `TextClassifier`");
    assert_refused(Reranker::from_pretrained(unnamed(classifier())), "use `TextClassifier`");
    assert_refused(Tagger::from_pretrained(cross_encoder()), "use `Reranker`");
    assert_refused(Tagger::from_pretrained(with_head("mpnet", "spans")), "use `QuestionAnswerer`");
    assert_refused(QuestionAnswerer::from_pretrained(with_head("bert", "tokens")), "use `Tagger`");
    assert_refused(TextClassifier::from_pretrained(data("gpt2")), "use `TextGenerator`");
    assert_refused(BertWithHead::from_pretrained(data("bert_old")), "BertForPreTraining");
    assert_refused(
        BertWithHead::from_pretrained(unnamed(classifier())),
        "`architectures` is missing",
    );
}

#[test]
fn poolings_dense_layers_and_prompts_are_sentence_transformers() {
    let name = folder("sentences");
    let expected = expected(&name);
    // As before sentence-transformers 2.
    let apart = Variant::of(&name)
        .with_text("modules.json", |text| text.replacen(r#""path": """#, r#""path": "0""#, 1));
    std::fs::create_dir(apart.as_ref().join("0")).unwrap();
    for file in [CONFIG, "model.safetensors", "tokenizer.json", "tokenizer_config.json"] {
        std::fs::rename(apart.as_ref().join(file), apart.as_ref().join("0").join(file)).unwrap();
    }
    for variant in [Variant::of(&name), apart] {
        let encoder = SentenceEncoder::from_pretrained(variant).unwrap();
        assert_near(&encoder.embed(&SENTENCES).unwrap(), &expected["document"], "documents");
        let queries = encoder.embed_with_prompt(&encoder.prompts()["query"], &SENTENCES);
        assert_near(&queries.unwrap(), &expected["query"], "queries");

        encoder.parameters().last().unwrap().update(|weight| *weight *= 2);
        let saved = Variant::empty();
        encoder.save_pretrained(&saved).unwrap();
        let doubled = SentenceEncoder::from_pretrained(saved).unwrap().embed(&SENTENCES).unwrap();
        assert_near(&doubled, &(&expected["document"] * 2), "after saving");
    }
    for (settings, words) in [
        (json!({"use_residual": true}), "`use_residual`"),
        (json!({"activation_function": "torch.nn.Mish"}), "Mish"),
        (json!({"in_features": 8}), "takes 8 numbers, but gets 32"),
    ] {
        let variant = Variant::of(&name).with("2_Dense/config.json", settings);
        assert_refused(SentenceEncoder::from_pretrained(variant), words);
    }
}
