//! The entities in a text, such as names and places, from a label for each token.

use super::batching::{self, Limit, Parts, Windows, numbered};
use crate::networks::bert::heads::Target;
use crate::pretrained::job::Job;
use crate::pretrained::source::Source;
use crate::text::tokenizer::encoding::{is_mark, tidy_span};
use crate::{BertWithHead, Encoding, Tokenizer};
use railgrad::Result;
use railgrad::prelude::*;
use std::ops::{Range, RangeInclusive};
use std::path::Path;

/// The label of what is in no entity.
const OUTSIDE: &str = "O";

/// What a word may have between two of its letters, as `Stratford-upon-Avon` and `AT&T` do.
const JOINERS: [char; 8] = ['-', '.', '&', '@', '_', '\u{ad}', '\u{200c}', '\u{200d}'];

/// The scripts that put no space between words: Thai and Lao, kana, and Chinese characters.
const UNSPACED: [RangeInclusive<char>; 5] = [
    '\u{e00}'..='\u{eff}',
    '\u{3040}'..='\u{30ff}',
    '\u{3400}'..='\u{9fff}',
    '\u{f900}'..='\u{faff}',
    '\u{20000}'..='\u{3ffff}',
];

/// A [`BertWithHead`] for tokens, with its tokenizer. It is a [`Module`] with the network's weights.
///
/// ```no_run
/// let tagger = railgrad_models::Tagger::from_pretrained("dslim/bert-base-NER")?;
/// for entity in tagger.tag("Antonín Dvořák left Plzeň for New York.")? {
///     println!("{}: {}", entity.label, entity.text);
/// }
/// # Ok::<(), railgrad::Error>(())
/// ```
#[derive(Debug, Module)]
#[doc(alias("ner", "TokenClassificationPipeline"))]
pub struct Tagger {
    /// The network.
    #[module(flatten)]
    pub model: BertWithHead,
    /// What turns text into its ids.
    #[module(skip)]
    pub tokenizer: Tokenizer,
    #[module(skip)]
    limit: Limit,
    #[module(skip)]
    whole_words: bool,
}

/// A stretch of a text with one label.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Entity {
    /// Its kind, such as `PER`, without a `B-` or `I-`.
    pub label: String,
    /// The offset of its first byte.
    pub start: usize,
    /// The offset after its last byte.
    pub end: usize,
    /// What the text has there.
    pub text: String,
    /// The mean, over its words, of the probability of their labels.
    #[doc(alias("score"))]
    pub probability: f32,
}

/// A label as the schemes BIO, BIOES and BILOU mean it.
#[derive(Clone, Copy)]
struct Tag<'a> {
    kind: &'a str,
    begins: bool,
    ends: bool,
}

impl<'a> Tag<'a> {
    fn of(label: &'a str) -> Self {
        match label.split_once('-') {
            Some(("B", kind)) => Self { kind, begins: true, ends: false },
            Some(("I", kind)) => Self { kind, begins: false, ends: false },
            Some(("E" | "L", kind)) => Self { kind, begins: false, ends: true },
            Some(("S" | "U", kind)) => Self { kind, begins: true, ends: true },
            _ => Self { kind: label, begins: false, ends: false },
        }
    }

    fn goes_on_with(self, next: Self) -> bool {
        self.kind == next.kind && !self.ends && !next.begins
    }
}

/// A word, with the likeliest label of its first token.
struct Word<'a> {
    bytes: Range<usize>,
    tag: Tag<'a>,
    probability: f32,
}

impl Tagger {
    /// The model in a folder, or of a name; see [Loading](crate#loading).
    ///
    /// # Errors
    /// Also if the model is for another job.
    pub fn from_pretrained(model: impl AsRef<Path>) -> Result<Self> {
        Source::load(model.as_ref(), |source| {
            let Parts { model, tokenizer, limit } =
                Parts::load(source, source.config("config.json")?, Job::Tag, Target::Tokens)?;
            Ok(Self { model, tokenizer, limit, whole_words: true })
        })
    }

    /// Writes a folder that loads again, here and in transformers; see [Saving](crate#saving).
    pub fn save_pretrained(&self, folder: impl AsRef<Path>) -> Result<()> {
        self.model.save_pretrained(&folder)?;
        self.tokenizer.save_pretrained(&folder)
    }

    /// Whether a word takes the label of its first token, which is the default, and transformers'
    /// `aggregation_strategy="first"`. Otherwise each token keeps its own, as with `"simple"`.
    ///
    /// Only WordPiece marks its words. With other tokenizers a word ends at white space, at punctuation,
    /// and after each token of a script without spaces. In transformers it ends only at a space, so that
    /// `(Paris),` is one word, with the label of its bracket.
    #[must_use]
    pub fn whole_words(mut self, whole_words: bool) -> Self {
        self.whole_words = whole_words;
        self
    }

    /// The most tokens in a window, the special ones included.
    pub fn max_tokens(&self) -> usize {
        self.limit.max_tokens
    }

    /// The entities in a `text` of any length, in their order. One past [`max_tokens`](Self::max_tokens)
    /// is read in overlapping windows, and each token is labelled in the one where it is furthest from an edge.
    pub fn tag(&self, text: &str) -> Result<Vec<Entity>> {
        Ok(self.tag_each(&[text])?.remove(0))
    }

    /// The same for each of the `texts`, in batches.
    pub fn tag_each(&self, texts: &[impl AsRef<str>]) -> Result<Vec<Vec<Entity>>> {
        no_grad(|| self.run(&mut texts.iter().map(AsRef::as_ref)))
    }

    fn run(&self, texts: &mut dyn Iterator<Item = &str>) -> Result<Vec<Vec<Entity>>> {
        let encoder = &self.model.encoder;
        let inputs = texts.map(|text| {
            let windows = Windows::over(self.tokenizer.tokenize(text)?, 0, self.limit.max_tokens)?;
            let sequences = windows.sequences(encoder)?;
            Ok(((text, windows), sequences))
        });
        let probabilities = |states: &Tensor| self.model.logits_of_states(states).softmax(2);
        batching::map(encoder, numbered("text", inputs), probabilities, |(text, windows), rows| {
            Ok(entities(text, &self.words(text, &windows, &rows)))
        })
    }

    /// The words of a `text`, given the probabilities `[tokens, labels]` in each of its `windows`.
    fn words(&self, text: &str, windows: &Windows, rows: &[Tensor]) -> Vec<Word<'_>> {
        let Windows { encoding, place, ranges } = windows;
        let mut words: Vec<Word> = Vec::new();
        let mut done = 0;
        for (nth, (range, row)) in ranges.iter().zip(rows).enumerate() {
            let (probabilities, classes) = row.to_dtype(DType::F32).max_dim(1, false);
            let probabilities: Vec<f32> = probabilities.to_vec();
            let classes: Vec<i64> = classes.to_vec();
            let end = ranges.get(nth + 1).map_or(range.end, |next| next.start.midpoint(range.end));
            for token in place.start + done..place.start + end {
                let bytes = encoding.offsets[token].clone();
                let within = token - range.start;
                match words.last_mut() {
                    Some(word) if self.goes_on(text, encoding, token) => word.bytes.end = bytes.end,
                    _ => words.push(Word {
                        bytes,
                        tag: Tag::of(&self.model.labels()[classes[within] as usize]),
                        probability: probabilities[within],
                    }),
                }
            }
            done = end;
        }
        words
    }

    /// Whether a `token` goes on with the word of the one before it.
    fn goes_on(&self, text: &str, encoding: &Encoding, token: usize) -> bool {
        let start = text.floor_char_boundary(encoding.offsets[token].start);
        if start < encoding.offsets[token - 1].end {
            // The two share a character.
            return true;
        }
        match self.tokenizer.has_word_pieces() {
            true => self.whole_words && encoding.words[token] == encoding.words[token - 1],
            false => self.whole_words && is_within_word(text, start),
        }
    }
}

/// Whether there is a letter on each side of the byte `at`, next to it or past one joiner.
fn is_within_word(text: &str, at: usize) -> bool {
    let before = text[..at].chars().rev().take(2).find(|c| !JOINERS.contains(c));
    let after = text[at..].chars().take(2).find(|c| !JOINERS.contains(c));
    before.is_some_and(is_letter) && after.is_some_and(is_letter)
}

/// Whether a character makes one word with others like it, as digits and accents do too.
fn is_letter(character: char) -> bool {
    let is_unspaced = UNSPACED.iter().any(|script| script.contains(&character));
    (character.is_alphanumeric() && !is_unspaced) || is_mark(character)
}

fn entities(text: &str, words: &[Word]) -> Vec<Entity> {
    let entity = |words: &[Word]| {
        let label = Some(words[0].tag.kind).filter(|&kind| kind != OUTSIDE)?;
        let bytes = tidy_span(text, words[0].bytes.start..words[words.len() - 1].bytes.end);
        let sum: f32 = words.iter().map(|word| word.probability).sum();
        (!bytes.is_empty()).then(|| Entity {
            label: label.into(),
            start: bytes.start,
            end: bytes.end,
            text: text[bytes].into(),
            probability: sum / words.len() as f32,
        })
    };
    words.chunk_by(|word, next| word.tag.goes_on_with(next.tag)).filter_map(entity).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_word_ends_at_punctuation_but_for_a_joiner_inside_it() {
        for marked in
            ["(|Paris|)|,", "AT&T| |U.S|.", "l|'|Aix-en-Provence", "東|京|。", "cafe\u{301}|!"]
        {
            let text = marked.replace('|', "");
            let mut found = String::new();
            for (at, character) in text.char_indices() {
                if at > 0 && !is_within_word(&text, at) {
                    found.push('|');
                }
                found.push(character);
            }
            assert_eq!(found, marked);
        }
    }

    #[test]
    fn each_scheme_of_labels_groups_its_words() {
        let text = "a b c d e f";
        for (labels, expected) in [
            ("B-X I-X B-X O I-Y I-X", &["X a b", "X c", "Y e", "X f"][..]),
            ("B-X E-X I-X S-X U-X L-X", &["X a b", "X c", "X d", "X e", "X f"]),
            ("X X O Y-Z Y-Z O", &["X a b", "Y-Z d e"]),
        ] {
            let word = |(nth, label)| Word {
                bytes: 2 * nth..2 * nth + 1,
                tag: Tag::of(label),
                probability: 1.0,
            };
            let words: Vec<_> = labels.split(' ').enumerate().map(word).collect();
            let shown = |entity: &Entity| format!("{} {}", entity.label, entity.text);
            assert_eq!(entities(text, &words).iter().map(shown).collect::<Vec<_>>(), expected);
        }
    }
}
