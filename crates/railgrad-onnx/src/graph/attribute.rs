//! The attributes of a node, and reading them by name and type.

use super::Node;
use crate::failure::error;
use crate::file::File;
use crate::file::proto::AttributeProto;
use crate::file::types::dtype_of;
use railgrad::{DType, Result, Tensor};

#[derive(Clone, Debug)]
pub(crate) enum Attribute {
    Float(f32),
    Int(i64),
    Text(String),
    Tensor(Tensor),
    Floats(Vec<f32>),
    Ints(Vec<i64>),
    Texts(Vec<String>),
}

impl Attribute {
    pub(super) fn new(proto: &AttributeProto, file: &File) -> Result<Self> {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        // The numbers are those of `AttributeProto.AttributeType`.
        Ok(match (proto.r#type(), &proto.t) {
            (1, _) => Self::Float(proto.f()),
            (2, _) => Self::Int(proto.i()),
            (3, _) => Self::Text(text(proto.s())),
            (4, Some(tensor)) => {
                // Four bits, which a tensor holds in eight, would change what a node means.
                dtype_of(tensor.data_type().into())?;
                Self::Tensor(file.tensor(tensor).clone())
            }
            (6, _) => Self::Floats(proto.floats.clone()),
            (7, _) => Self::Ints(proto.ints.clone()),
            (8, _) => Self::Texts(proto.strings.iter().map(|bytes| text(bytes)).collect()),
            (kind, _) => {
                let name = proto.name();
                return Err(error!(Unsupported, "the attribute `{name}` is of the kind {kind}"));
            }
        })
    }
}

/// A type as which an attribute can be read.
pub(crate) trait FromAttribute<'a>: Sized {
    fn read(attribute: &'a Attribute) -> Result<Self>;
}

macro_rules! readers {
    ($($type:ty, $expected:literal, $pattern:pat => $value:expr;)+) => {$(
        impl<'a> FromAttribute<'a> for $type {
            fn read(attribute: &'a Attribute) -> Result<Self> {
                match attribute {
                    $pattern => Ok($value),
                    _ => Err(error!(Format, "must be {}", $expected)),
                }
            }
        }
    )+};
}

fn size(number: i64) -> Result<usize> {
    number.try_into().map_err(|_| error!(Value, "{number} is no size"))
}

readers! {
    f64, "a float", Attribute::Float(number) => f64::from(*number);
    i64, "an integer", Attribute::Int(number) => *number;
    usize, "an integer", Attribute::Int(number) => size(*number)?;
    bool, "0 or 1", Attribute::Int(number) => *number != 0;
    DType, "a type's number", Attribute::Int(code) => dtype_of(*code)?;
    &'a str, "a string", Attribute::Text(text) => text;
    &'a Tensor, "a tensor", Attribute::Tensor(tensor) => tensor;
    &'a [f32], "floats", Attribute::Floats(list) => list;
    &'a [i64], "integers", Attribute::Ints(list) => list;
    Vec<usize>, "integers", Attribute::Ints(list) => list.iter().copied().map(size).collect::<Result<_>>()?;
    &'a [String], "strings", Attribute::Texts(list) => list;
}

impl Node {
    /// The attribute, if the node has it.
    pub fn get<'a, T: FromAttribute<'a>>(&'a self, name: &str) -> Result<Option<T>> {
        let found = self.attributes.iter().find(|(own, _)| own == name);
        let read = found.map(|(_, attribute)| T::read(attribute)).transpose();
        read.map_err(|cause| cause.context(format_args!("the attribute `{name}`")))
    }

    pub fn get_or<'a, T: FromAttribute<'a>>(&'a self, name: &str, default: T) -> Result<T> {
        Ok(self.get(name)?.unwrap_or(default))
    }

    pub fn require<'a, T: FromAttribute<'a>>(&'a self, name: &str) -> Result<T> {
        self.get(name)?.ok_or_else(|| error!(Format, "the attribute `{name}` is missing"))
    }
}
