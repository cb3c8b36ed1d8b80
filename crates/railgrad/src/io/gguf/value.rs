//! The values of GGUF metadata, and how they are read.

use crate::backend::{Result, ensure, error};
use crate::io::source::Source;
use std::fmt;
use std::io::Read;

/// The deepest that arrays may nest. Published files do not nest them at all.
const MAX_DEPTH: usize = 8;

const NOT_UTF8: &str = "a string is not UTF-8";

/// A value of a GGUF file's metadata. Numbers are widened, since writers differ on a key's width.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Value {
    /// A `bool`.
    Bool(bool),
    /// A `u8`, `u16`, `u32` or `u64`.
    Unsigned(u64),
    /// An `i8`, `i16`, `i32` or `i64`.
    Signed(i64),
    /// An `f32` or an `f64`.
    Float(f64),
    /// Text.
    String(String),
    /// Values of one type.
    Array(Array),
}

/// An array of a GGUF file's metadata. Numbers and strings take no more memory than in the file.
#[derive(Clone, PartialEq)]
pub struct Array(Items);

#[derive(Clone, PartialEq)]
enum Items {
    Scalars {
        scalar: Scalar,
        bytes: Vec<u8>,
    },
    /// String `i` is `text[bounds[i]..bounds[i + 1]]`.
    Strings {
        text: Box<str>,
        bounds: Box<[usize]>,
    },
    Arrays(Vec<Array>),
}

/// A type of fixed width, with that width in bytes.
#[derive(Clone, Copy, PartialEq)]
enum Scalar {
    Bool,
    Unsigned(u8),
    Signed(u8),
    F32,
    F64,
}

enum Type {
    Scalar(Scalar),
    String,
    Array,
}

impl Value {
    /// The value, if it is a `bool`.
    pub fn as_bool(&self) -> Option<bool> {
        if let Self::Bool(value) = *self { Some(value) } else { None }
    }

    /// The value, if it is an integer that is not negative.
    pub fn as_u64(&self) -> Option<u64> {
        match *self {
            Self::Unsigned(value) => Some(value),
            Self::Signed(value) => value.try_into().ok(),
            _ => None,
        }
    }

    /// The value, if it is an integer that fits.
    pub fn as_i64(&self) -> Option<i64> {
        match *self {
            Self::Unsigned(value) => value.try_into().ok(),
            Self::Signed(value) => Some(value),
            _ => None,
        }
    }

    /// The value, if it is a number of any type.
    pub fn as_f64(&self) -> Option<f64> {
        match *self {
            Self::Unsigned(value) => Some(value as f64),
            Self::Signed(value) => Some(value as f64),
            Self::Float(value) => Some(value),
            _ => None,
        }
    }

    /// The value, if it is text.
    pub fn as_str(&self) -> Option<&str> {
        if let Self::String(text) = self { Some(text) } else { None }
    }

    /// The value, if it is an array.
    pub fn as_array(&self) -> Option<&Array> {
        if let Self::Array(array) = self { Some(array) } else { None }
    }

    /// Reads a type and a value of it.
    pub(super) fn read(source: &mut Source) -> Result<Self> {
        Ok(match Type::read(source)? {
            Type::Scalar(scalar) => scalar.value(source.number(scalar.width())?),
            Type::String => Self::String(string(source)?),
            Type::Array => Self::Array(Array::read(source, 1)?),
        })
    }
}

/// An array prints as its length.
impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bool(value) => value.fmt(f),
            Self::Unsigned(value) => value.fmt(f),
            Self::Signed(value) => value.fmt(f),
            // Most are an `f32`, whose shortest digits are those that its writer gave.
            Self::Float(value) if f64::from(*value as f32) == *value => (*value as f32).fmt(f),
            Self::Float(value) => value.fmt(f),
            Self::String(text) => text.fmt(f),
            Self::Array(array) => write!(f, "an array of {}", array.len()),
        }
    }
}

impl Array {
    /// The number of values.
    pub fn len(&self) -> usize {
        match &self.0 {
            Items::Scalars { scalar, bytes } => bytes.len() / scalar.width(),
            Items::Strings { bounds, .. } => bounds.len() - 1,
            Items::Arrays(arrays) => arrays.len(),
        }
    }

    /// Whether there are no values.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// A copy of the value at `index`.
    pub fn get(&self, index: usize) -> Option<Value> {
        (index < self.len()).then(|| self.at(index))
    }

    /// A copy of each value.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = Value> + Clone {
        (0..self.len()).map(|index| self.at(index))
    }

    /// The values without a copy, if they are strings.
    pub fn strings(&self) -> Option<impl ExactSizeIterator<Item = &str> + Clone> {
        let Items::Strings { text, bounds } = &self.0 else { return None };
        Some(bounds.windows(2).map(|bounds| &text[bounds[0]..bounds[1]]))
    }

    fn at(&self, index: usize) -> Value {
        match &self.0 {
            Items::Scalars { scalar, bytes } => {
                let width = scalar.width();
                let mut bits = [0; 8];
                bits[..width].copy_from_slice(&bytes[index * width..][..width]);
                scalar.value(u64::from_le_bytes(bits))
            }
            Items::Strings { text, bounds } => {
                Value::String(text[bounds[index]..bounds[index + 1]].into())
            }
            Items::Arrays(arrays) => Value::Array(arrays[index].clone()),
        }
    }

    fn read(source: &mut Source, depth: usize) -> Result<Self> {
        ensure!(depth <= MAX_DEPTH, Unsupported, "arrays nest deeper than {MAX_DEPTH}");
        Ok(Self(match Type::read(source)? {
            Type::Scalar(scalar) => {
                let width = scalar.width() as u64;
                let len = count(source, width, "numbers")?;
                Items::Scalars { scalar, bytes: source.bytes(len * width)? }
            }
            Type::String => {
                let mut bytes = Vec::new();
                let mut bounds = vec![0];
                for _ in 0..count(source, 8, "strings")? {
                    let start = bytes.len();
                    bytes.resize(start + count(source, 1, "bytes of text")? as usize, 0);
                    source.read_exact(&mut bytes[start..])?;
                    bounds.push(bytes.len());
                }
                let text = utf8(bytes)?;
                ensure!(bounds.iter().all(|&at| text.is_char_boundary(at)), Format, "{NOT_UTF8}");
                Items::Strings { text: text.into(), bounds: bounds.into() }
            }
            Type::Array => {
                let len = count(source, 12, "arrays")?;
                let arrays = (0..len).map(|_| Self::read(source, depth + 1));
                Items::Arrays(arrays.collect::<Result<_>>()?)
            }
        }))
    }
}

impl fmt::Debug for Array {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 8;
        let mut list = f.debug_list();
        list.entries(self.iter().take(SHOWN));
        if self.len() > SHOWN { list.finish_non_exhaustive() } else { list.finish() }
    }
}

impl Scalar {
    fn width(self) -> usize {
        match self {
            Self::Bool => 1,
            Self::Unsigned(width) | Self::Signed(width) => width.into(),
            Self::F32 => 4,
            Self::F64 => 8,
        }
    }

    fn value(self, bits: u64) -> Value {
        match self {
            Self::Bool => Value::Bool(bits != 0),
            Self::Unsigned(_) => Value::Unsigned(bits),
            Self::Signed(width) => {
                let unused = 64 - 8 * width;
                Value::Signed((bits << unused) as i64 >> unused)
            }
            Self::F32 => Value::Float(f32::from_bits(bits as u32).into()),
            Self::F64 => Value::Float(f64::from_bits(bits)),
        }
    }
}

impl Type {
    fn read(source: &mut Source) -> Result<Self> {
        Ok(match source.number(4)? {
            0 => Self::Scalar(Scalar::Unsigned(1)),
            1 => Self::Scalar(Scalar::Signed(1)),
            2 => Self::Scalar(Scalar::Unsigned(2)),
            3 => Self::Scalar(Scalar::Signed(2)),
            4 => Self::Scalar(Scalar::Unsigned(4)),
            5 => Self::Scalar(Scalar::Signed(4)),
            6 => Self::Scalar(Scalar::F32),
            7 => Self::Scalar(Scalar::Bool),
            8 => Self::String,
            9 => Self::Array,
            10 => Self::Scalar(Scalar::Unsigned(8)),
            11 => Self::Scalar(Scalar::Signed(8)),
            12 => Self::Scalar(Scalar::F64),
            id => return Err(error!(Format, "the value type {id} is unknown")),
        })
    }
}

/// Reads how many things follow, if there is room for that many of at least `min_bytes` each.
pub(super) fn count(source: &mut Source, min_bytes: u64, things: &str) -> Result<u64> {
    let count = source.number(8)?;
    let left = source.left();
    ensure!(
        count <= left / min_bytes,
        Format,
        "truncated or damaged: {count} {things} cannot be in the {left} bytes that are left"
    );
    Ok(count)
}

pub(super) fn string(source: &mut Source) -> Result<String> {
    let len = count(source, 1, "bytes of text")?;
    utf8(source.bytes(len)?)
}

fn utf8(bytes: Vec<u8>) -> Result<String> {
    String::from_utf8(bytes).map_err(|_| error!(Format, "{NOT_UTF8}"))
}
