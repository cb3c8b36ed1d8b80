//! Counts a file's messages and strings before they are decoded: an empty one takes two bytes in the
//! file, and hundreds in memory.

use crate::failure::ensure;
use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};
use railgrad::Result;

/// A node has about ten, so this allows some hundred thousand nodes.
const MAX_FIELDS: usize = 4_000_000;

/// The decoder's own limit.
const MAX_DEPTH: usize = 100;

/// The messages of [`proto`](super::proto) that hold others.
#[derive(Clone, Copy)]
enum Message {
    Model,
    Function,
    Graph,
    Node,
    Attribute,
    ValueInfo,
    Type,
    TensorType,
    /// One whose fields hold no lists.
    Flat,
}

impl Message {
    /// The message that the field of that `tag` is decoded as.
    fn field(self, tag: u32) -> Option<Self> {
        use Message::*;
        Some(match (self, tag) {
            (Model, 7) | (Attribute, 6) => Graph,
            (Model, 25) => Function,
            (Graph, 1) | (Function, 7) => Node,
            (Node, 5) | (Function, 11) => Attribute,
            (Graph, 11 | 12) => ValueInfo,
            (ValueInfo, 2) => Type,
            (Type, 1) => TensorType,
            (Graph | Attribute, 5) | (TensorType, 2) => Flat,
            _ => return None,
        })
    }

    /// Adds its fields to the `total`. It is `None` if they are malformed.
    fn count(self, mut bytes: &[u8], depth: usize, total: &mut usize) -> Option<()> {
        while !bytes.is_empty() && *total <= MAX_FIELDS {
            let (tag, wire_type) = decode_key(&mut bytes).ok()?;
            if wire_type != WireType::LengthDelimited {
                skip_field(wire_type, tag, &mut bytes, DecodeContext::default()).ok()?;
                continue;
            }
            *total += 1;
            let len = usize::try_from(decode_varint(&mut bytes).ok()?).ok()?;
            let field = bytes.split_off(..len)?;
            if let Some(message) = self.field(tag) {
                message.count(field, depth.checked_sub(1)?, total)?;
            }
        }
        Some(())
    }
}

pub(super) fn check(bytes: &[u8]) -> Result<()> {
    let mut total = 0;
    let is_sound = Message::Model.count(bytes, MAX_DEPTH, &mut total).is_some();
    ensure!(is_sound, Format, "it is truncated, damaged, nested too deeply or not ONNX");
    ensure!(total <= MAX_FIELDS, Format, "it has over {MAX_FIELDS} messages and strings");
    Ok(())
}
