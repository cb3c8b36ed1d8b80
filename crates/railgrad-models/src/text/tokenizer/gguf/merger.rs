//! Byte-pair encoding as GGUF files define it: by a list of merges, or by SentencePiece's scores.
//!
//! The crate `tokenizers` takes only a list. Scores can tie, and then the leftmost pair wins, which no
//! list can say.

use crate::failure::ensure;
use railgrad::Result;
use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};
use std::ops::Range;
use std::sync::Arc;
use tokenizers::Token;

pub(crate) struct Merger {
    /// By id. A token that only fills the table has no text.
    texts: Vec<Option<Arc<str>>>,
    ids: HashMap<Arc<str>, u32>,
    rule: Rule,
}

/// Which neighbours merge. Those of the lowest rank do so first.
enum Rule {
    /// The listed pairs of ids.
    Merges { ranks: HashMap<(u32, u32), u32>, looks_words_up: bool },
    /// Any that make a token, which has a rank by its id. What is left is spelled in bytes.
    Scores { ranks: Vec<u32>, unknown: Option<u32> },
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
    /// A vocabulary of `tokens` that merges nothing yet. Those that are not `shown` decode to no text.
    pub fn new<'a>(
        tokens: impl ExactSizeIterator<Item = &'a str>,
        shown: impl Fn(usize) -> bool,
    ) -> Result<Self> {
        let mut texts = Vec::with_capacity(tokens.len());
        let mut ids = HashMap::with_capacity(tokens.len());
        for (id, token) in tokens.enumerate() {
            let text = Arc::<str>::from(token);
            let is_new = token.is_empty() || ids.insert(text.clone(), id as u32).is_none();
            ensure!(is_new, Format, "the tokenizer has the token `{token:.200}` twice");
            texts.push(Some(text).filter(|_| shown(id)));
        }
        Ok(Self { texts, ids, rule: Rule::Merges { ranks: HashMap::new(), looks_words_up: false } })
    }

    /// The same with these `merges`, each two tokens with a space between. If it `looks_words_up`, a
    /// word that is a token is that, whatever the merges would make of it.
    pub fn by_merges<'a>(
        self,
        merges: impl ExactSizeIterator<Item = &'a str>,
        looks_words_up: bool,
    ) -> Self {
        let mut ranks = HashMap::with_capacity(merges.len().min(4 * self.len()));
        for (rank, merge) in merges.enumerate() {
            let parts = merge.split_once(' ');
            if let Some(pair) = parts.and_then(|(left, right)| self.id(left).zip(self.id(right))) {
                ranks.entry(pair).or_insert(rank as u32);
            }
        }
        Self { rule: Rule::Merges { ranks, looks_words_up }, ..self }
    }

    /// The same with one of `scores` for each token. A byte that has no token is `unknown`.
    pub fn by_scores(self, scores: Vec<f32>, unknown: Option<u32>) -> Self {
        let ranks = scores.into_iter().map(rank_of).collect();
        Self { rule: Rule::Scores { ranks, unknown }, ..self }
    }

    pub fn len(&self) -> usize {
        self.texts.len()
    }

    pub fn id(&self, token: &str) -> Option<u32> {
        self.ids.get(token).copied()
    }

    pub fn text(&self, id: u32) -> Option<&str> {
        self.texts.get(id as usize)?.as_deref()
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
            Rule::Merges { ranks, .. } => *ranks.get(&first.id.zip(second.id)?)?,
            Rule::Scores { ranks, .. } => ranks[id as usize],
        };
        Some(Reverse(Candidate { rank, left, end, id }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn merger(tokens: &[&str]) -> Merger {
        Merger::new(tokens.iter().copied(), |_| true).unwrap()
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
            let merger = merger(&tokens).by_scores(vec![0.0, 0.0, 0.0, bc, ab, 0.0, 0.0], None);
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
            let merger = merger(&tokens).by_merges(merges.into_iter(), looks_words_up);
            assert_eq!(pieces(&merger, "abc"), expected);
            assert_eq!(pieces(&merger, "abzab"), ["ab", "ab"]);
        }
    }
}
