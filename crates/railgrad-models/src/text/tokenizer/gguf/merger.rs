//! Byte-pair encoding as GGUF files define it: by a list of merges, or by SentencePiece's scores.
//!
//! The crate `tokenizers` takes only a list. Scores can tie, and then the leftmost pair wins, which no
//! list can say.

use super::texts::Texts;
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;
use tokenizers::Token;

pub(crate) struct Merger {
    pub(super) tokens: Texts,
    /// For each token, whether it only fills the table, and so decodes to no text.
    pub(super) unused: Vec<bool>,
    pub(super) rule: Rule,
}

/// Which neighbours merge, and which first.
pub(super) enum Rule {
    /// Those in the list, in its order. Each entry is two tokens with a space between. If it
    /// `looks_words_up`, a word that is a token is that, whatever the merges would make of it.
    Merges { list: Texts, looks_words_up: bool },
    /// Any that make a token, the one with the highest of the `scores` first. What is left is spelled
    /// in bytes, and a byte without a token is `unknown`.
    Scores { scores: Vec<f32>, unknown: Option<u32> },
}

/// A run of a word's characters, in a linked list.
#[derive(Clone)]
struct Symbol {
    /// It is empty once the symbol has joined the one before.
    bytes: Range<usize>,
    id: Option<u32>,
    previous: Option<usize>,
    next: usize,
}

/// A merge that is possible, unless either symbol has changed since. The fields are in order of precedence.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Candidate {
    rank: u32,
    left: usize,
    end: usize,
    id: u32,
}

/// A number that falls as the `score` rises.
fn rank_of(score: f32) -> u32 {
    // The sum makes -0 into 0.
    let bits = (score + 0.0).to_bits();
    if score < 0.0 { bits } else { i32::MAX as u32 - (bits & i32::MAX as u32) }
}

impl Merger {
    pub fn len(&self) -> usize {
        self.tokens.len()
    }

    pub fn id(&self, token: &str) -> Option<u32> {
        self.tokens.index_of(token)
    }

    pub fn text(&self, id: u32) -> Option<&str> {
        (!self.unused.get(id as usize)?).then(|| self.tokens.get(id))
    }

    pub fn tokenize(&self, word: &str) -> tokenizers::Result<Vec<Token>> {
        if let Rule::Merges { looks_words_up: true, .. } = self.rule
            && let Some(id) = self.id(word)
        {
            return Ok(vec![Token::new(id, word.into(), (0, word.len()))]);
        }
        let mut tokens = Vec::new();
        for Symbol { bytes, id, .. } in self.merge(word) {
            let offsets = (bytes.start, bytes.end);
            let text = &word[bytes];
            match (id, &self.rule) {
                (Some(id), _) => tokens.push(Token::new(id, text.into(), offsets)),
                // Some vocabularies lack the bytes that their texts never had, and those are dropped.
                (None, Rule::Merges { .. }) => {}
                (None, Rule::Scores { unknown, .. }) => {
                    for name in text.bytes().map(|byte| format!("<0x{byte:02X}>")) {
                        let id = self.id(&name).or(*unknown);
                        let id = id.ok_or_else(|| format!("there is no token for {text:?}"))?;
                        tokens.push(Token::new(id, name, offsets));
                    }
                }
            }
        }
        Ok(tokens)
    }

    /// The symbols of `word` once no neighbours merge any more.
    fn merge(&self, word: &str) -> Vec<Symbol> {
        let symbol = |(index, (start, character)): (usize, (usize, char))| {
            let bytes = start..start + character.len_utf8();
            let id = self.id(&word[bytes.clone()]);
            Symbol { bytes, id, previous: index.checked_sub(1), next: index + 1 }
        };
        let mut symbols = Vec::from_iter(word.char_indices().enumerate().map(symbol));
        let mut queue: BinaryHeap<_> =
            (0..symbols.len()).filter_map(|left| self.candidate(word, &symbols, left)).collect();
        while let Some(Reverse(Candidate { left, end, id, .. })) = queue.pop() {
            let Symbol { ref bytes, previous, next: right, .. } = symbols[left];
            if bytes.is_empty() || symbols.get(right).is_none_or(|right| right.bytes.end != end) {
                continue;
            }
            let next = symbols[right].next;
            symbols[left] = Symbol { bytes: bytes.start..end, id: Some(id), previous, next };
            symbols[right].bytes = end..end;
            if let Some(after) = symbols.get_mut(next) {
                after.previous = Some(left);
            }
            let changed = previous.into_iter().chain([left]);
            queue.extend(changed.filter_map(|left| self.candidate(word, &symbols, left)));
        }
        symbols.retain(|symbol| !symbol.bytes.is_empty());
        symbols
    }

    /// The merge of the symbol at `left` with the next, if there is one.
    fn candidate(&self, word: &str, symbols: &[Symbol], left: usize) -> Option<Reverse<Candidate>> {
        let first = &symbols[left];
        let second = symbols.get(first.next)?;
        let end = second.bytes.end;
        let id = self.id(&word[first.bytes.start..end])?;
        let rank = match &self.rule {
            Rule::Merges { list, .. } => {
                list.index_of(&[first, second].map(|part| &word[part.bytes.clone()]).join(" "))?
            }
            Rule::Scores { scores, .. } => rank_of(scores[id as usize]),
        };
        Some(Reverse(Candidate { rank, left, end, id }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn merger(tokens: &[&str], rule: Rule) -> Merger {
        Merger {
            tokens: Texts::new(tokens.iter().copied()),
            unused: vec![false; tokens.len()],
            rule,
        }
    }

    fn pieces(merger: &Merger, word: &str) -> Vec<String> {
        merger.tokenize(word).unwrap().into_iter().map(|token| token.value).collect()
    }

    #[test]
    fn the_highest_score_merges_first_and_of_equals_the_leftmost() {
        let tokens = ["a", "b", "c", "bc", "ab", "<0xC3>", "<0xA9>"];
        for (bc, ab, expected) in [
            (-1.0, -2.0, ["a", "bc"]),
            (2.0, 1.0, ["a", "bc"]),
            (0.0, -1.0, ["a", "bc"]),
            (-1.0, 1.0, ["ab", "c"]),
            (0.0, -0.0, ["ab", "c"]),
        ] {
            let scores = vec![0.0, 0.0, 0.0, bc, ab, 0.0, 0.0];
            let merger = merger(&tokens, Rule::Scores { scores, unknown: None });
            assert_eq!(pieces(&merger, "abc"), expected);
            assert_eq!(pieces(&merger, "aé"), ["a", "<0xC3>", "<0xA9>"]);
            assert!(merger.tokenize("z").is_err());
        }
    }

    #[test]
    fn only_listed_pairs_merge_unless_the_word_is_looked_up() {
        let tokens = ["a", "b", "c", "bc", "ab", "abc"];
        let merges = ["b c", "a b", "ab c", "no such", "cc"];
        for (looks_words_up, expected) in [(false, &["a", "bc"][..]), (true, &["abc"])] {
            let list = Texts::new(merges.into_iter());
            let merger = merger(&tokens, Rule::Merges { list, looks_words_up });
            assert_eq!(pieces(&merger, "abc"), expected);
            assert_eq!(pieces(&merger, "abzab"), ["ab", "ab"]);
        }
    }
}
