//! The tokens of a text or a pair, with their types and their places in the text.

use super::Tokenizer;
use crate::failure::error;
use railgrad::{Result, Tensor};
use std::iter::repeat;
use std::ops::Range;
use tokenizers::normalizers::StripAccents;
use tokenizers::{EncodeInput, ModelWrapper, NormalizedString, Normalizer};

/// The tokens of a text or a pair, among the special ones. Each field has an item for each token.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Encoding {
    /// What the model takes.
    #[doc(alias("input_ids"))]
    pub ids: Vec<i64>,
    /// 1 in the second text of a pair, where the model tells the two apart that way, and else 0.
    #[doc(alias("token_type_ids"))]
    pub types: Vec<i64>,
    /// The bytes of its own text that a token stands for, or `0..0` for one that was added. Tokens that
    /// split a character each have all of it.
    #[doc(alias("offset_mapping"))]
    pub offsets: Vec<Range<usize>>,
    /// Which text a token is from: 0, 1, or none if it was added.
    #[doc(alias("sequence_ids"))]
    pub texts: Vec<Option<usize>>,
    /// Which word of that text it is in, as the tokenizer splits words.
    #[doc(alias("word_ids"))]
    pub words: Vec<Option<usize>>,
}

/// Encodings as tensors `[batch, tokens]`, for [`Bert::hidden_states`](crate::Bert::hidden_states).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Padded {
    /// The ids, and after them that of the padding.
    pub ids: Tensor,
    /// False for the padding.
    #[doc(alias("attention_mask"))]
    pub mask: Tensor,
    /// The token types.
    pub types: Tensor,
}

impl Encoding {
    /// Where the tokens of the first `text` or the second are.
    pub(crate) fn place_of(&self, text: usize) -> Range<usize> {
        let is_own = |from: &Option<usize>| *from == Some(text);
        let start = self.texts.iter().position(is_own).unwrap_or(0);
        start..start + self.texts[start..].iter().take_while(|from| is_own(from)).count()
    }

    fn remove(&mut self, tokens: Range<usize>) {
        self.ids.drain(tokens.clone());
        self.types.drain(tokens.clone());
        self.offsets.drain(tokens.clone());
        self.texts.drain(tokens.clone());
        self.words.drain(tokens);
    }
}

impl Tokenizer {
    /// The tokens of `text`, among the special ones that the model was trained with.
    pub fn tokenize(&self, text: &str) -> Result<Encoding> {
        self.tokenize_input(text.into())
    }

    /// The same for a pair, such as a question and its context.
    pub fn tokenize_pair(&self, first: &str, second: &str) -> Result<Encoding> {
        self.tokenize_input((first, second).into())
    }

    fn tokenize_input(&self, input: EncodeInput) -> Result<Encoding> {
        let encoding = self.inner.encode(input, true);
        let encoding =
            encoding.map_err(|cause| error!(Value, "cannot tokenize the text: {cause}"))?;
        let kind = |&kind: &u32| if self.gives_types { kind.into() } else { 0 };
        Ok(Encoding {
            ids: super::ids_of(&encoding),
            types: encoding.get_type_ids().iter().map(kind).collect(),
            offsets: encoding.get_offsets().iter().map(|&(start, end)| start..end).collect(),
            texts: encoding.get_sequence_ids(),
            words: encoding.get_word_ids().iter().map(|word| word.map(|it| it as usize)).collect(),
        })
    }

    /// Cuts an `encoding` to at `most` so many tokens, on the side that the tokenizer's settings name.
    /// The special ones all stay. Of a pair, the longer text is cut first.
    pub fn truncate(&self, encoding: &mut Encoding, most: usize) {
        let places = [0, 1].map(|text| encoding.place_of(text));
        let [first, second] = places.each_ref().map(Range::len);
        let room = most.saturating_sub(encoding.ids.len() - first - second);
        let shorter = first.min(second).min(room / 2);
        let kept =
            if first > second { [room - shorter, shorter] } else { [shorter, room - shorter] };
        for (text, kept) in kept.into_iter().enumerate() {
            let place = encoding.place_of(text);
            let excess = place.len().saturating_sub(kept);
            let start = if self.truncates_left { place.start } else { place.end - excess };
            encoding.remove(start..start + excess);
        }
    }

    /// The `encodings` as one batch, each padded on its right to the length of the longest.
    pub fn pad(&self, encodings: &[Encoding]) -> Result<Padded> {
        let longest = encodings.iter().map(|encoding| encoding.ids.len()).max().unwrap_or(0);
        let padded = |field: fn(&Encoding) -> &Vec<i64>, padding: i64| {
            let row = |encoding| field(encoding).iter().copied().chain(repeat(padding));
            let items = encodings.iter().flat_map(|encoding| row(encoding).take(longest));
            Tensor::from_vec(items.collect(), [encodings.len(), longest])
        };
        let ids = padded(|encoding| &encoding.ids, -1)?;
        let mask = ids.ge(0);
        Ok(Padded {
            ids: mask.where_cond(ids, self.padding),
            mask,
            types: padded(|encoding| &encoding.types, 0)?,
        })
    }

    /// Whether its words end at punctuation too, and its pieces say if they go on with one.
    pub(crate) fn has_word_pieces(&self) -> bool {
        matches!(self.inner.get_model().of_json(), Some(ModelWrapper::WordPiece(_)))
    }
}

/// The bytes of `text` that a reader takes the `offsets` of some tokens for: whole characters, with
/// the accents that a tokenizer may have stripped from the last, and without white space at the ends.
pub(crate) fn tidy_span(text: &str, offsets: Range<usize>) -> Range<usize> {
    let start = text.floor_char_boundary(offsets.start);
    let spanned = &text[start..text.ceil_char_boundary(offsets.end).max(start)];
    let start = start + spanned.len() - spanned.trim_start().len();
    let end = start + spanned.trim().len();
    let marks = text[end..].chars().take_while(|&next| start < end && is_mark(next));
    start..end + marks.map(char::len_utf8).sum::<usize>()
}

/// Whether it is an accent or the like, which belongs to the character before it.
pub(crate) fn is_mark(character: char) -> bool {
    let mut text = NormalizedString::from(character.to_string());
    StripAccents.normalize(&mut text).is_ok() && text.is_empty()
}
