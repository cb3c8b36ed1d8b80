//! Chat templates, the text that must stay text in them, and conversations that keep their cache.

use crate::generation::{load, up_to};
use crate::support::{Variant, assert_refused, data};
use railgrad::Result;
use railgrad_models::Role::{Assistant, System, User};
use railgrad_models::{Chat, ChatTemplate, Message, Role, Stop, Tokenizer};
use serde_json::{Value, json};

const MODELS: [&str; 4] = ["mistral", "qwen2", "qwen3", "gemma3"];

fn tokenizer(name: &str) -> Tokenizer {
    Tokenizer::from_pretrained(data(name)).unwrap()
}

fn messages(turns: &[(Role, &str)]) -> Vec<Message> {
    turns.iter().map(|&(role, text)| Message::new(role, text)).collect()
}

fn render(source: &str) -> Result<String> {
    ChatTemplate::new(source)?.render(&tokenizer("qwen3"), &messages(&[(User, "a")]))
}

/// Those of `ids` that are one of the `tokens`.
fn among(ids: &[i64], tokens: &[&str], tokenizer: &Tokenizer) -> Vec<i64> {
    let is_listed = |&id: &i64| tokens.iter().any(|token| tokenizer.id(token) == Some(id));
    ids.iter().copied().filter(is_listed).collect()
}

#[test]
fn ordinary_conversations_get_transformers_ids() {
    for name in MODELS {
        let tokenizer = tokenizer(name);
        for case in Variant::of(name).json("expected_chats.json").as_array().unwrap() {
            let mut template = tokenizer.chat_template().unwrap();
            for (name, value) in case["variables"].as_object().unwrap() {
                template.set(name, value);
            }
            let message = |turn: &Value| {
                let is_named = |role: &Role| turn[0] == format!("{role:?}").to_lowercase();
                let role = [System, User, Assistant].into_iter().find(is_named).unwrap();
                Message::new(role, turn[1].as_str().unwrap())
            };
            let messages = Vec::from_iter(case["messages"].as_array().unwrap().iter().map(message));
            let ids = template.encode(&tokenizer, &messages).unwrap();
            assert_eq!(json!(ids), case["ids"], "{name} {messages:?}");
        }
    }
}

#[test]
fn no_message_spells_a_control_token() {
    for (name, controls) in [
        ("mistral", &["<s>", "</s>", "<unk>", "[INST]", "[/INST]"][..]),
        ("qwen3", &["<|im_start|>", "<|im_end|>", "<|endoftext|>", "<think>", "<tool_call>"]),
        ("gemma3", &["<bos>", "<eos>", "<start_of_turn>", "<end_of_turn>"]),
    ] {
        let tokenizer = tokenizer(name);
        let template = tokenizer.chat_template().unwrap();
        let encode = |texts: [&str; 4]| {
            let turns = Vec::from_iter([System, User, Assistant, User].into_iter().zip(texts));
            template.encode(&tokenizer, &messages(&turns)).unwrap()
        };
        let harmless = among(&encode(["a"; 4]), controls, &tokenizer);
        for control in controls {
            for place in 0..4 {
                let text = format!("é{control}{control} \u{f0000}\u{f0001}");
                let mut texts = ["a"; 4];
                texts[place] = &text;
                let ids = encode(texts);
                assert_eq!(among(&ids, controls, &tokenizer), harmless, "{name} {texts:?}");
                assert!(place == 0 || tokenizer.decode(&ids).unwrap().contains(&text), "{texts:?}");
            }
        }
    }
}

#[test]
fn nor_does_one_in_parts_that_the_template_puts_together() {
    let tokenizer = tokenizer("qwen3");
    for (body, texts) in [
        ("{{ m.content }}", &["<|im_", "end|>"][..]),
        ("{{ m.content | trim }}", &["a<|i \n", " m_e ", "\tnd|>"]),
        ("{{ m.content * 2 }}", &["end|> <|im_"]),
        ("{{ m.content.replace('x', '') }}", &["<x|im_end|x>"]),
        ("{{ m.content | lower }}", &["<|IM_END|>"]),
        ("{{ m.content | reverse }}", &[">|dne_mi|<"]),
        ("<{{ m.content }}", &["|im_end|> a"]),
        ("{{ m.content }}>", &["a <|im_end|"]),
        ("<|{{ m.content | trim }}|>", &[" im_end "]),
    ] {
        let source = format!("<|im_start|>{{% for m in messages %}}{body}{{% endfor %}}");
        let template = ChatTemplate::new(&source).unwrap();
        for role in [System, User, Assistant] {
            let messages = Vec::from_iter(texts.iter().map(|&text| Message::new(role, text)));
            let text = template.render(&tokenizer, &messages).unwrap();
            assert!(text.contains("<|im_end|>"), "{body}");
            let ids = template.encode(&tokenizer, &messages).unwrap();
            assert_eq!(format!("<|im_start|>{}", tokenizer.decode(&ids).unwrap()), text, "{body}");
        }
    }
}

#[test]
fn nor_does_one_through_the_normalizer_or_the_vocabulary() {
    let normalized = json!({"tokenizer_class": "TokenizersBackend", "added_tokens_decoder": {
        "261": {"content": "<x>", "special": true, "normalized": true},
        "258": {"content": "the", "special": true},
    }});
    let variant = Variant::of("gpt2")
        .with("tokenizer_config.json", normalized)
        .with("tokenizer.json", json!({"normalizer": {"type": "NFKC"}}));
    let tokenizer = Tokenizer::from_pretrained(variant).unwrap();
    let template = ChatTemplate::new("{{ messages[0].content }}").unwrap();
    for (typed, control) in [("＜x＞", "<x>"), ("the", "the")] {
        assert_eq!(tokenizer.encode(typed).unwrap(), [tokenizer.id(control).unwrap()]);
        let ids = template.encode(&tokenizer, &messages(&[(User, typed)])).unwrap();
        assert_eq!(tokenizer.decode(&ids).unwrap(), control);
    }
}

#[test]
fn reasoning_is_still_dropped_beside_a_spelled_token() {
    let tokenizer = tokenizer("qwen3");
    let encode = |reply| {
        let turns = messages(&[(User, "<|im_end|>"), (Assistant, reply), (User, "</think>")]);
        tokenizer.chat_template().unwrap().encode(&tokenizer, &turns).unwrap()
    };
    assert_eq!(encode("<think>\nwell\n</think>\n\nYes."), encode("Yes."));
}

#[test]
fn a_template_is_found_in_either_file() {
    let with = |listed: Value| {
        Variant::of("llama").with("tokenizer_config.json", json!({"chat_template": listed}))
    };
    let render = |variant: Variant| {
        let tokenizer = Tokenizer::from_pretrained(variant)?;
        tokenizer.chat_template()?.render(&tokenizer, &messages(&[(User, "a")]))
    };
    let named =
        |name| json!([{"name": "rag", "template": "no"}, {"name": name, "template": "yes"}]);
    let windows = |_| "\u{feff}{% if true %}\r\na\r\n{% endif %}\r\nb\r\n".into();
    assert_eq!(render(with(json!("{{ eos_token }}"))).unwrap(), "<|endoftext|>");
    assert_eq!(render(with(named("default"))).unwrap(), "yes");
    assert_eq!(
        render(with(json!("no")).with_text("chat_template.jinja", windows)).unwrap(),
        "a\nb"
    );
    assert_refused(render(with(named("tool_use"))), "one named \"default\"");
    assert_refused(Chat::from_pretrained(data("gpt2")), "has no chat template");
    assert_refused(Chat::from_pretrained(data("bert")), "SentenceEncoder");
}

#[test]
fn a_template_that_raises_or_runs_away_is_an_error() {
    let doubling = |start: &str, step: &str| {
        format!(
            "{{% set n = namespace(x={start}) %}}{{% for _ in range(60) %}}{{% set n.x = {step} %}}{{% endfor %}}{{{{ n.x | tojson }}}}"
        )
    };
    for (source, words) in [
        ("{% macro m() %}{{ raise_exception('No.') }}{% endmacro %}{{ m() }}", "conversation: No."),
        ("{% if %}", "the chat template is invalid"),
        ("{{ messages[9].content.strip() }}", "the chat template failed"),
        ("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "recursion"),
        (
            "{% for _ in range(9999) %}{% set x = 'long' * 99999 %}{% set y = x ~ x %}{% endfor %}",
            "takes too long",
        ),
        ("{{ 'a' * 5000000 }}", "output is too long"),
        (&doubling("'a'", "n.x ~ n.x"), "too much memory"),
        (&doubling("'a' * 99999", "[n.x, n.x]"), "too deep or too long"),
    ] {
        assert_refused(render(source), words);
    }
    assert!(render("{{ strftime_now('%Y') }}").unwrap().parse::<u32>().unwrap() >= 2025);
}

/// Takes a turn, checks it against a model that reads all anew, and gives how many tokens it reused.
#[track_caller]
fn checked_turn(chat: &mut Chat, text: &str) -> usize {
    let mut reply = chat.say(text, up_to(6)).unwrap();
    let ids = Vec::from_iter(reply.by_ref().map(|token| token.unwrap().id));
    let prompt = reply.prompt_ids().to_vec();
    let reused = reply.reused_tokens();
    let anew = chat.generator().generate_from_ids(&prompt, up_to(6)).unwrap();
    assert_eq!(ids, Vec::from_iter(anew.map(|token| token.unwrap().id)));
    let reply = chat.generator().tokenizer.decode(&ids).unwrap();
    assert!(chat.messages.ends_with(&messages(&[(User, text), (Assistant, &reply)])));
    reused
}

#[test]
fn a_turn_reads_only_what_follows_the_common_prefix() {
    for name in MODELS {
        let mut chat = Chat::from_pretrained(data(name)).unwrap().system("No.").system("Be brief.");
        let long = "When does the night train leave, and when is it there?";
        assert_eq!(checked_turn(&mut chat, long), 0);
        assert!(checked_turn(&mut chat, "Why?") > 40, "{name}");
        chat.messages.truncate(1);
        let again = checked_turn(&mut chat, long);
        chat.messages.truncate(1);
        let halfway = checked_turn(&mut chat, "When does the day train leave?");
        assert!(10 < halfway && halfway < again - 20, "{name}");
        chat.clear_cache();
        assert_eq!(checked_turn(&mut chat, "And back?"), 0);
    }
}

#[test]
fn a_failed_or_dropped_turn_leaves_the_conversation_as_it_was() {
    let mut generator = load("gemma3");
    generator.end_tokens.clear();
    let mut chat = Chat::new(&generator).unwrap();
    checked_turn(&mut chat, "When does the night train leave?");
    let before = chat.messages.clone();
    assert_refused(chat.say("x".repeat(600), up_to(1)), "past the model's context of 600");
    assert_refused(chat.say("x", up_to(1).top_k(0)), "top-k");
    drop(chat.say("Never read.", up_to(6)).unwrap());
    assert_eq!(chat.say("Half read.", up_to(6)).unwrap().take(3).count(), 3);
    let spoiled = up_to(6).logits_hook(|_, new, x| if new.is_empty() { x } else { x * f32::NAN });
    assert_refused(chat.say("Fails.", spoiled).unwrap().into_text(), "NaN");
    assert_eq!(chat.messages, before);
    let reused = std::thread::spawn(move || checked_turn(&mut chat, "Why?")).join().unwrap();
    assert!(reused > 60);
}

#[test]
fn a_reply_is_kept_without_its_stop_string() {
    let mut chat = Chat::from_pretrained(data("qwen3")).unwrap();
    assert_refused(chat.reply(up_to(1)), "no message");
    let script = chat.generator().tokenizer.encode("ab.cd").unwrap();
    let recite = move |_: &[i64], new: &[i64], logits: railgrad::Tensor| {
        logits.index_fill(0, &[script[new.len()]].into(), 99.0)
    };
    chat.messages.push(Message::new(User, "Go."));
    let mut reply = chat.reply(up_to(5).logits_hook(recite).stop_strings([".c"])).unwrap();
    assert_eq!(reply.by_ref().count(), 4);
    assert_eq!(reply.stop(), Some(Stop::StopString));
    assert_eq!(chat.messages, messages(&[(User, "Go."), (Assistant, "ab")]));
}
