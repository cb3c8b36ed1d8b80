//! Ends a streamed text before a stop string, of which no part is ever let through.

use crate::Tokenizer;
use crate::failure::ensure;
use railgrad::Result;

#[derive(Debug)]
pub(crate) struct StopStrings {
    strings: Vec<String>,
    /// Those that spell a special token, which would never show in the text.
    tokens: Vec<i64>,
    /// The end of the text, which may be the start of one of the strings.
    held: String,
    is_met: bool,
}

impl StopStrings {
    pub fn new(strings: &[String], tokenizer: &Tokenizer) -> Result<Self> {
        ensure!(!strings.iter().any(String::is_empty), Value, "a stop string is empty");
        let ids = strings.iter().filter_map(|string| tokenizer.id(string));
        let tokens = ids.filter(|&id| tokenizer.is_special(id)).collect();
        Ok(Self { strings: strings.into(), tokens, held: String::new(), is_met: false })
    }

    pub fn has_token(&self, id: i64) -> bool {
        self.tokens.contains(&id)
    }

    pub fn is_met(&self) -> bool {
        self.is_met
    }

    /// The text that is known with `piece` to come before any stop string. After the one that
    /// `is_last`, none can be completed.
    pub fn push(&mut self, piece: &str, is_last: bool) -> String {
        let text = std::mem::take(&mut self.held) + piece;
        if let Some(start) = self.strings.iter().filter_map(|string| text.find(string)).min() {
            self.is_met = true;
            return text[..start].into();
        }
        let may_start = |&at: &usize| self.strings.iter().any(|stop| stop.starts_with(&text[at..]));
        let start = text.char_indices().map(|(at, _)| at).find(may_start).filter(|_| !is_last);
        let (free, held) = text.split_at(start.unwrap_or(text.len()));
        self.held = held.into();
        free.into()
    }
}
