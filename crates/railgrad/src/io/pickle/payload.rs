//! The bytes in a pickle, in each way that the protocols spell them.

use super::graph::{Object, Pickle, Value};
use std::io::{self, Read};

/// A `bytes` or a `bytearray`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Payload {
    /// Of the object that holds it.
    pub position: usize,
    /// Before protocol 3, bytes are text with a character for each.
    pub is_latin1: bool,
}

impl Payload {
    pub fn parse(pickle: &Pickle, mut value: Value) -> Option<Self> {
        if let Some(("builtins.bytearray" | "__builtin__.bytearray", &[inner])) =
            pickle.invocation(value)
        {
            value = inner;
        }
        let (holder, is_latin1) = match pickle.invocation(value) {
            Some(("_codecs.encode", &[text, codec])) if pickle.text(codec) == Some("latin1") => {
                (text, true)
            }
            _ => (value, false),
        };
        let position = holder.position()?;
        let is_data = matches!(
            pickle.objects[position],
            Object::Text(_) | Object::Bytes(_) | Object::Skipped { .. }
        );
        is_data.then_some(Self { position, is_latin1 })
    }

    /// As the file has it, unless it was too long to keep.
    pub fn kept(self, pickle: &Pickle) -> Option<&[u8]> {
        match &pickle.objects[self.position] {
            Object::Text(text) => Some(text.as_bytes()),
            Object::Bytes(bytes) => Some(bytes),
            _ => None,
        }
    }

    /// The bytes that it takes in the file.
    pub fn stored_len(self, pickle: &Pickle) -> u64 {
        match pickle.objects[self.position] {
            Object::Skipped { len, .. } => len,
            _ => self.kept(pickle).map_or(0, |stored| stored.len() as u64),
        }
    }

    /// The bytes that `stored` stands for.
    pub fn decoder<'a>(self, stored: impl Read + 'a) -> Box<dyn Read + 'a> {
        if self.is_latin1 {
            Box::new(Latin1 { text: stored, lead: None })
        } else {
            Box::new(stored)
        }
    }
}

/// Reads UTF-8 as Latin-1.
struct Latin1<R> {
    text: R,
    /// The first byte of a character whose second is still to come.
    lead: Option<u8>,
}

impl<R: Read> Read for Latin1<R> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        loop {
            let count = self.text.read(bytes)?;
            let mut decoded = 0;
            for at in 0..count {
                bytes[decoded] = match (self.lead.take(), bytes[at]) {
                    (None, byte @ ..0x80) => byte,
                    (Some(lead), byte @ 0x80..0xc0) => lead << 6 | byte & 0x3f,
                    (None, lead @ (0xc2 | 0xc3)) => {
                        self.lead = Some(lead);
                        continue;
                    }
                    _ => return Err(io::Error::new(io::ErrorKind::InvalidData, "not Latin-1")),
                };
                decoded += 1;
            }
            if decoded > 0 || count == 0 {
                return Ok(decoded);
            }
        }
    }
}
