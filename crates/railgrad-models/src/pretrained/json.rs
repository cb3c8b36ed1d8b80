//! JSON as Python reads and writes it, which allows `NaN` and `Infinity`.
//!
//! In a [`Value`], those are spelled as transformers 5 spells them: `{"__float__": "NaN"}`.

use serde_json::{Map, Value, json};

pub(crate) type Object = Map<String, Value>;

const TAG: &str = "__float__";

/// The negative one comes first, since it ends with another.
const NON_FINITE: [&str; 3] = ["-Infinity", "Infinity", "NaN"];

pub(crate) fn parse(text: &str) -> serde_json::Result<Value> {
    serde_json::from_str(text).or_else(|_| serde_json::from_str(&tag_non_finite(text)))
}

pub(crate) fn to_text(value: &Value) -> String {
    let compact = value.to_string();
    if !compact.contains(TAG) {
        return format!("{value:#}\n");
    }
    let untag = |text: String, word: &&str| text.replace(&json!({TAG: word}).to_string(), word);
    NON_FINITE.iter().fold(compact, untag) + "\n"
}

/// The number that `value` is, finite or not.
pub(crate) fn number(value: &Value) -> Option<f64> {
    value.as_f64().or_else(|| value.get(TAG)?.as_str()?.parse().ok())
}

fn tag_non_finite(text: &str) -> String {
    let mut tagged = String::with_capacity(text.len());
    let mut rest = text;
    let mut in_string = false;
    let mut is_escaped = false;
    while let Some(next) = rest.chars().next() {
        if !in_string && let Some(word) = NON_FINITE.iter().find(|&word| rest.starts_with(word)) {
            tagged += &json!({TAG: word}).to_string();
            rest = &rest[word.len()..];
            continue;
        }
        in_string ^= next == '"' && !is_escaped;
        is_escaped = next == '\\' && !is_escaped;
        tagged.push(next);
        rest = &rest[next.len_utf8()..];
    }
    tagged
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn non_finite_numbers_come_back_and_strings_stay() {
        let text = r#"["NaN \" Infinity\\",NaN,{"a":-Infinity},Infinity]"#;
        let value = parse(text).unwrap();
        assert_eq!(value[0], "NaN \" Infinity\\");
        assert!(number(&value[1]).unwrap().is_nan());
        assert_eq!(number(&value[2]["a"]), Some(f64::NEG_INFINITY));
        assert_eq!(to_text(&value).trim(), text);
    }
}
