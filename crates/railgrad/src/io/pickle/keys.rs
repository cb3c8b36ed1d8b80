//! A dict's key as a part of a name, spelled as Python's `str` spells it.

use super::graph::{Object, Pickle, Value};
use super::numpy;
use super::payload::Payload;
use crate::backend::bytes::ByteOrder;
use crate::backend::f16;
use std::fmt::{Display, LowerExp};
use std::io::Read;

/// The bytes of a key that is not plain text. With `MAX_DEPTH`, it bounds the work on tuples that
/// hold each other.
pub(super) const MAX_LEN: usize = 1024;
const MAX_DEPTH: usize = 8;

/// Bytes go by their text, and an enum by its value. `None` if the pickle does not say what the key is.
pub(super) fn decode(pickle: &Pickle, key: Value) -> Option<String> {
    if let Some(text) = pickle.text(key) {
        return Some(text.to_owned());
    }
    let mut speller = Speller { pickle, text: String::new(), in_tuple: false };
    speller.key(key, 0)?;
    Some(speller.text)
}

struct Speller<'a> {
    pickle: &'a Pickle,
    text: String,
    in_tuple: bool,
}

impl Speller<'_> {
    fn push(&mut self, text: &str) -> Option<()> {
        (self.text.len() + text.len() <= MAX_LEN).then(|| self.text.push_str(text))
    }

    fn string(&mut self, text: &str) -> Option<()> {
        let quote = if self.in_tuple { "'" } else { "" };
        [quote, text, quote].into_iter().try_for_each(|part| self.push(part))
    }

    fn key(&mut self, key: Value, depth: usize) -> Option<()> {
        let pickle = self.pickle;
        let object = match key {
            Value::None => return self.push("None"),
            Value::Bool(truth) => return self.push(boolean(truth)),
            Value::Int(number) => return self.push(&number.to_string()),
            Value::Float(number) => return self.push(&float(number)),
            Value::Object(_) | Value::Other => pickle.object(key).filter(|_| depth < MAX_DEPTH)?,
        };
        match object {
            Object::Text(text) => self.string(text),
            Object::Global(name) => self.push(name),
            Object::BigInt(bytes) => self.push(&integer(bytes)),
            Object::Tuple(items) => self.tuple(items, depth),
            _ if Payload::parse(pickle, key).is_some() => {
                self.string(str::from_utf8(&bytes(pickle, key)?).ok()?)
            }
            // Attributes may be all that tells two objects apart.
            Object::Call(call) if call.state == Value::None => {
                let (callee, arguments) = pickle.invocation(key)?;
                self.call(callee, arguments, call.is_new, depth)
            }
            _ => None,
        }
    }

    fn tuple(&mut self, items: &[Value], depth: usize) -> Option<()> {
        self.in_tuple = true;
        self.push("(")?;
        for (at, &item) in items.iter().enumerate() {
            self.push(if at > 0 { ", " } else { "" })?;
            self.key(item, depth + 1)?;
        }
        self.push(if items.len() == 1 { ",)" } else { ")" })
    }

    fn call(
        &mut self,
        callee: &str,
        arguments: &[Value],
        is_new: bool,
        depth: usize,
    ) -> Option<()> {
        let pickle = self.pickle;
        match (callee, arguments) {
            (_, &[dtype, data]) if numpy::function(callee) == Some("scalar") => {
                self.numpy_scalar(&numpy::descr(pickle, dtype)?, bytes(pickle, data)?)
            }
            (_, [_, ..]) if callee.starts_with("pathlib.") => {
                let mut separator = "";
                arguments.iter().try_for_each(|&part| {
                    let part = pickle.text(part).filter(|part| !part.is_empty())?;
                    self.push(separator)?;
                    separator = if part.ends_with(['/', '\\']) { "" } else { "/" };
                    self.push(part)
                })
            }
            // Some versions of Python pickle an enum by its name.
            ("builtins.getattr" | "__builtin__.getattr", &[_class, name]) => {
                self.string(pickle.text(name)?)
            }
            // The bytes of a date are packed fields, and no text.
            _ if callee.starts_with("datetime.") => None,
            (_, &[value]) => self.key(value, depth + 1),
            (_, [_, _, ..]) if is_new => self.tuple(arguments, depth),
            _ => None,
        }
    }

    fn numpy_scalar(&mut self, descr: &str, mut bytes: Vec<u8>) -> Option<()> {
        let (order, code) = crate::io::npy::split_order(descr);
        let kind = code.chars().next()?;
        if order == ByteOrder::Big && kind != 'S' {
            let width = if kind == 'U' { 4 } else { bytes.len().max(1) };
            bytes.chunks_mut(width).for_each(<[u8]>::reverse);
        }
        match (kind, &bytes[..]) {
            ('b', &[byte]) => self.push(boolean(byte != 0)),
            ('i', _) if bytes.len() <= 8 => self.push(&integer(&bytes)),
            ('u', _) if bytes.len() <= 8 => self.push(&integer(&[&bytes[..], &[0]].concat())),
            ('f', &[a, b]) => self.push(&half(f16::from_le_bytes([a, b]))),
            ('f', &[a, b, c, d]) => self.push(&float(f32::from_le_bytes([a, b, c, d]))),
            ('f', bytes) => self.push(&float(f64::from_le_bytes(bytes.try_into().ok()?))),
            ('S', bytes) => self.string(str::from_utf8(bytes).ok()?.trim_end_matches('\0')),
            ('U', bytes) => {
                let codes = bytes.as_chunks().0.iter().map(|&code| u32::from_le_bytes(code));
                let text: Option<String> = codes.map(char::from_u32).collect();
                self.string(text?.trim_end_matches('\0'))
            }
            _ => None,
        }
    }
}

fn bytes(pickle: &Pickle, value: Value) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    if !matches!(pickle.invocation(value), Some(("__builtin__.bytes", []))) {
        let payload = Payload::parse(pickle, value)?;
        let stored = payload.kept(pickle).filter(|stored| stored.len() <= MAX_LEN)?;
        payload.decoder(stored).read_to_end(&mut bytes).ok()?;
    }
    Some(bytes)
}

fn boolean(truth: bool) -> &'static str {
    if truth { "True" } else { "False" }
}

/// The decimal digits of a number in little-endian two's complement.
fn integer(bytes: &[u8]) -> String {
    let is_negative = bytes.last().is_some_and(|&byte| byte >= 0x80);
    // The least significant first.
    let mut digits = vec![0];
    let mut multiply_add = |factor: u32, mut carry: u32| {
        for digit in &mut digits {
            carry += *digit * factor;
            *digit = carry % 10;
            carry /= 10;
        }
        while carry > 0 {
            digits.push(carry % 10);
            carry /= 10;
        }
    };
    for &byte in bytes.iter().rev() {
        multiply_add(256, u32::from(if is_negative { !byte } else { byte }));
    }
    multiply_add(1, is_negative.into());
    let digits = digits.iter().rev().filter_map(|&digit| char::from_digit(digit, 10));
    is_negative.then_some('-').into_iter().chain(digits).collect()
}

fn float(number: impl Display + LowerExp) -> String {
    let scientific = format!("{number:e}");
    let Some((mantissa, exponent)) = scientific.split_once('e') else {
        return scientific.to_lowercase();
    };
    match (exponent.parse().unwrap_or(0), number.to_string()) {
        (-4..16, plain) if plain.contains('.') => plain,
        (-4..16, whole) => whole + ".0",
        (exponent, _) => format!("{mantissa}e{exponent:+03}"),
    }
}

/// With the fewest digits that give the number back.
fn half(number: f16) -> String {
    let exact = number.to_f64();
    let mut rounded = (0..5).filter_map(|digits| format!("{exact:.digits$e}").parse().ok());
    float(rounded.find(|&short| f16::from_f64(short) == number).unwrap_or(exact))
}
