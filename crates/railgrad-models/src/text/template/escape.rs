//! Stand-ins for the characters with which a message could help to spell a control token.
//!
//! Every character that opens or closes one is replaced, wherever it is. So no cutting, joining or
//! repeating of messages makes one. A message that is the middle of one loses its first character too.

use super::Message;
use crate::failure::error;
use crate::text::tokenizer::Controls;
use railgrad::Result;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

/// Unicode's planes for private use, which have no case and no other normal form.
const PRIVATE_USE: RangeInclusive<char> = '\u{f0000}'..='\u{10fffd}';

pub(super) struct Escapes<'a> {
    controls: &'a Controls,
    /// The first and last characters of the control tokens, spaces aside.
    edges: BTreeSet<char>,
    stand_ins: BTreeMap<char, char>,
    originals: BTreeMap<char, char>,
}

impl<'a> Escapes<'a> {
    /// With stand-ins that occur neither in the `messages` nor in the `other` texts.
    pub fn new(controls: &'a Controls, messages: &[Message], other: [&str; 2]) -> Result<Self> {
        let texts = messages.iter().map(|message| &*message.content).chain(other);
        let taken: BTreeSet<_> =
            texts.flat_map(str::chars).filter(|c| PRIVATE_USE.contains(c)).collect();
        let mut free = PRIVATE_USE.filter(|c| !taken.contains(c));
        let used: BTreeSet<_> = controls.values().flat_map(|token| token.chars()).collect();
        let stand_ins = used.into_iter().map(|c| Some((c, free.next()?)));
        let stand_ins: BTreeMap<_, _> = stand_ins.collect::<Option<_>>().ok_or_else(|| {
            error!(
                Value,
                "the conversation has nearly every character for private use, and needs some free"
            )
        })?;
        let originals =
            stand_ins.iter().map(|(&original, &stand_in)| (stand_in, original)).collect();
        let edges = controls.values().flat_map(|token| {
            let core = if token.trim().is_empty() { token } else { token.trim() };
            core.chars().next().into_iter().chain(core.chars().next_back())
        });
        Ok(Self { controls, edges: edges.collect(), stand_ins, originals })
    }

    pub fn apply(&self, text: &str) -> String {
        let is_middle = self.controls.values().any(|token| token.contains(text.trim()));
        let first = is_middle.then(|| text.len() - text.trim_start().len());
        let escape = |(at, c)| match self.edges.contains(&c) || Some(at) == first {
            true => self.stand_ins[&c],
            false => c,
        };
        text.char_indices().map(escape).collect()
    }

    pub fn restore(&self, c: char) -> char {
        self.originals.get(&c).copied().unwrap_or(c)
    }
}
