//! The filter `tojson`, which in transformers is Python's `json.dumps` and escapes no HTML.

use super::jinja::MAX_TEXT_BYTES;
use minijinja::value::{Kwargs, ValueKind};
use minijinja::{Error, ErrorKind, State, Value};

/// The deepest nesting. It keeps a value that holds itself from overflowing the stack.
const MAX_DEPTH: usize = 64;

/// The widest indent that is given as a number.
const MAX_INDENT: usize = 64;

pub(super) fn to_json(
    state: &State,
    value: &Value,
    is_ascii: Option<bool>,
    options: Kwargs,
) -> Result<String, Error> {
    let indent = options.get::<Option<Value>>("indent")?.map(|indent| match indent.as_usize() {
        Some(spaces) => " ".repeat(spaces.min(MAX_INDENT)),
        None => indent.to_string(),
    });
    let usual = [if indent.is_some() { "," } else { ", " }, ": "].map(String::from);
    let separators = options.get::<Option<Vec<String>>>("separators")?.map(<[_; 2]>::try_from);
    let [comma, colon] =
        separators.unwrap_or(Ok(usual)).map_err(|_| invalid("needs two separators"))?;
    let mut writer = Writer {
        state,
        text: String::new(),
        indent,
        comma,
        colon,
        is_ascii: options.get::<Option<bool>>("ensure_ascii")?.or(is_ascii).unwrap_or(false),
        sorts_keys: options.get::<Option<bool>>("sort_keys")?.unwrap_or(false),
    };
    options.assert_all_used()?;
    writer.value(value, 0).map(|()| writer.text)
}

fn invalid(fault: &str) -> Error {
    Error::new(ErrorKind::InvalidOperation, format!("tojson {fault}"))
}

struct Writer<'a, 'template, 'env> {
    state: &'a State<'template, 'env>,
    text: String,
    indent: Option<String>,
    comma: String,
    colon: String,
    is_ascii: bool,
    sorts_keys: bool,
}

impl Writer<'_, '_, '_> {
    fn value(&mut self, value: &Value, depth: usize) -> Result<(), Error> {
        self.state.consume_fuel(1)?;
        if depth > MAX_DEPTH || self.text.len() > MAX_TEXT_BYTES {
            return Err(invalid("was given a value that is too deep or too long"));
        }
        match value.kind() {
            ValueKind::None => self.text += "null",
            ValueKind::Bool => self.text += if value.is_true() { "true" } else { "false" },
            ValueKind::Number => self.text += &value.to_string(),
            ValueKind::String => self.string(&value.to_string()),
            ValueKind::Seq | ValueKind::Iterable => {
                let item = |writer: &mut Self, item: Value| writer.value(&item, depth + 1);
                self.list(['[', ']'], value.try_iter()?, depth, item)?;
            }
            ValueKind::Map => {
                let mut keys = Vec::from_iter(value.try_iter()?);
                if self.sorts_keys {
                    keys.sort();
                }
                self.list(['{', '}'], keys.into_iter(), depth, |writer, key| {
                    writer.string(&key.to_string());
                    writer.text += &writer.colon;
                    writer.value(&value.get_item(&key)?, depth + 1)
                })?;
            }
            kind => return Err(invalid(&format!("cannot write a value that is {kind}"))),
        }
        Ok(())
    }

    fn list(
        &mut self,
        [open, close]: [char; 2],
        items: impl Iterator<Item = Value>,
        depth: usize,
        write: impl Fn(&mut Self, Value) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.text.push(open);
        let mut is_empty = true;
        for item in items {
            if !is_empty {
                self.text += &self.comma;
            }
            self.break_line(depth + 1);
            write(self, item)?;
            is_empty = false;
        }
        if !is_empty {
            self.break_line(depth);
        }
        self.text.push(close);
        Ok(())
    }

    fn break_line(&mut self, depth: usize) {
        if let Some(indent) = &self.indent {
            self.text.push('\n');
            self.text += &indent.repeat(depth);
        }
    }

    fn string(&mut self, text: &str) {
        for c in serde_json::Value::from(text).to_string().chars() {
            if self.is_ascii && c > '~' {
                let mut units = [0; 2];
                self.text
                    .extend(c.encode_utf16(&mut units).iter().map(|unit| format!("\\u{unit:04x}")));
            } else {
                self.text.push(c);
            }
        }
    }
}
