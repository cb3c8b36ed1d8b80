//! How the pipelines on encoders run any number of texts: within the model's limit, and in batches
//! that are made by length and have no padding.

use crate::failure::ensure;
use crate::networks::bert::Inputs;
use crate::networks::bert::heads::Target;
use crate::pretrained::config::Config;
use crate::pretrained::job::{ENCODERS, Job};
use crate::pretrained::source::Source;
use crate::text::tokenizer::check_ids;
use crate::{Bert, BertWithHead, Encoding, Tokenizer};
use railgrad::Result;
use railgrad::autograd::NoGradTrack;
use railgrad::prelude::*;
use std::ops::Range;

/// The most tokens in a batch of several sequences. More read each weight less often, and fewer keep
/// the states in cache.
const BATCH_TOKENS: usize = 1024;

/// The tokens that are gathered before they are sorted into batches. More give longer runs of one
/// length, which attention takes in one call, and take more memory.
const SORTED_TOKENS: usize = 1 << 16;

/// A window shares one part in so many with the next. More overlap gives a token at an edge more
/// context, and takes longer.
const OVERLAP_PARTS: usize = 4;

/// Tokens that a model can take.
pub(super) struct Sequence {
    ids: Vec<i64>,
    types: Vec<i64>,
}

impl Sequence {
    /// The tokens of an `encoding`, but of those in `place` only the ones that are `kept`.
    fn new(
        model: &Bert,
        encoding: &Encoding,
        place: &Range<usize>,
        kept: Range<usize>,
    ) -> Result<Self> {
        let pick = |all: &[i64]| {
            [&all[..place.start], &all[place.clone()][kept.clone()], &all[place.end..]].concat()
        };
        let sequence = Self { ids: pick(&encoding.ids), types: pick(&encoding.types) };
        ensure!(!sequence.ids.is_empty(), Value, "it has no tokens");
        check_ids(&sequence.ids, model.vocabulary())?;
        if let Some(count) = model.type_count() {
            ensure!(
                sequence.types.iter().all(|&kind| kind < count as i64),
                Index,
                "the tokenizer gives more token types than the model's {count}"
            );
        }
        Ok(sequence)
    }
}

/// How long a text may be, and what becomes of a longer one.
#[derive(Clone, Copy, Debug)]
pub(super) struct Limit {
    pub max_tokens: usize,
    pub truncates: bool,
}

impl Limit {
    /// The limit that the tokenizer's settings give.
    pub fn of_tokenizer(source: &Source) -> Result<f64> {
        let mut settings = source.config_or_empty("tokenizer_config.json")?;
        // Where there is no limit, this is 1e30.
        let older = settings.positive("max_len", f64::MAX)?;
        settings.positive("model_max_length", older)
    }

    /// The lower of the `stated` limit and the model's context.
    pub fn new(model: &Bert, stated: f64) -> Self {
        Self { max_tokens: model.context().min(stated as usize), truncates: false }
    }

    /// All of an `encoding`, or as much as fits if it may be truncated.
    pub fn fit(
        self,
        model: &Bert,
        tokenizer: &Tokenizer,
        mut encoding: Encoding,
    ) -> Result<Sequence> {
        let Self { max_tokens, truncates } = self;
        if truncates {
            tokenizer.truncate(&mut encoding, max_tokens);
        }
        let len = encoding.ids.len();
        ensure!(
            len <= max_tokens,
            Value,
            "too long: its {len} tokens are past the model's context of {max_tokens}; shorten it, or ask to truncate"
        );
        Sequence::new(model, &encoding, &(0..0), 0..0)
    }
}

/// A text of any length, as the windows in which a model reads it.
pub(super) struct Windows {
    pub encoding: Encoding,
    /// Where the text's tokens are in the encoding. Each window has all the others too.
    pub place: Range<usize>,
    /// The tokens of each window, counted from the text's first.
    pub ranges: Vec<Range<usize>>,
}

impl Windows {
    /// The windows over the first `text` of an `encoding`, or the second.
    pub fn over(encoding: Encoding, text: usize, max_tokens: usize) -> Result<Self> {
        let place = encoding.place_of(text);
        let others = encoding.ids.len() - place.len();
        let room = max_tokens.saturating_sub(others);
        // With less room, most of the work would go into reading the other tokens again.
        ensure!(
            place.len() <= room || room > max_tokens / 4,
            Value,
            "too long: {others} tokens must be read with each window of the text, which leaves too little of the model's context of {max_tokens}"
        );
        Ok(Self { ranges: window_ranges(place.len(), room), encoding, place })
    }

    /// The sequence of each window.
    pub fn sequences(&self, model: &Bert) -> Result<Vec<Sequence>> {
        let sequence = |kept| Sequence::new(model, &self.encoding, &self.place, kept);
        self.ranges.iter().cloned().map(sequence).collect()
    }
}

/// Overlapping ranges that cover `0..len`, each as long as the `room` allows.
fn window_ranges(len: usize, room: usize) -> Vec<Range<usize>> {
    if len == 0 {
        return Vec::new();
    }
    let size = room.min(len);
    let last = len - size;
    let starts = (0..last).step_by(size - size / OVERLAP_PARTS).chain([last]);
    starts.map(|start| start..start + size).collect()
}

/// What a pipeline with a head loads.
pub(super) struct Parts {
    pub model: BertWithHead,
    pub tokenizer: Tokenizer,
    pub limit: Limit,
}

impl Parts {
    /// Those of a model that must be for the `job`, which needs a head for that `target`.
    pub fn load(source: &Source, config: Config, job: Job, target: Target) -> Result<Self> {
        job.check(&config)?;
        config.family(&ENCODERS, "do this job")?;
        let stated = Limit::of_tokenizer(source)?;
        let tokenizer = Tokenizer::load(source)?;
        let model = BertWithHead::load(source, config, Some(target))?;
        Ok(Self { limit: Limit::new(&model.encoder, stated), model, tokenizer })
    }
}

/// Opens the error of each of the `results` with the `noun` for an input, and its number.
pub(super) fn numbered<T>(
    noun: &str,
    results: impl Iterator<Item = Result<T>>,
) -> impl Iterator<Item = Result<T>> {
    results.zip(1usize..).map(move |(result, number)| {
        result.map_err(|error| error.context(format_args!("{noun} {number}")))
    })
}

/// What `finish` makes of each of the `inputs`, in their order. An input is any number of sequences,
/// and what else `finish` needs. That gets, for each sequence, its row of what `reduce` makes of the
/// states `[batch, tokens, width]`.
pub(super) fn map<K, T>(
    model: &Bert,
    inputs: impl Iterator<Item = Result<(K, Vec<Sequence>)>>,
    reduce: impl Fn(&Tensor) -> Tensor,
    finish: impl Fn(K, Vec<Tensor>) -> Result<T>,
) -> Result<Vec<T>> {
    let mut inputs = inputs.peekable();
    let mut results = Vec::new();
    while inputs.peek().is_some() {
        let mut waiting = Vec::new();
        let mut sequences = Vec::new();
        let mut tokens = 0;
        while tokens < SORTED_TOKENS
            && let Some(input) = inputs.next()
        {
            let (key, own) = input?;
            tokens += own.iter().map(|sequence| sequence.ids.len()).sum::<usize>().max(1);
            waiting.push((key, own.len()));
            sequences.extend(own);
        }
        let mut rows = run_by_length(model, sequences, &reduce)?.into_iter();
        for (key, count) in waiting {
            results.push(finish(key, rows.by_ref().take(count).collect())?);
        }
    }
    Ok(results)
}

/// The rows `[sequences, width]` that `reduce` makes of the states. They are tracked only in training mode.
pub(super) fn rows(
    model: &Bert,
    sequences: impl Iterator<Item = Result<Sequence>>,
    reduce: impl Fn(&Tensor) -> Tensor,
    width: usize,
) -> Result<Tensor> {
    let _untracked = (!model.mode.is_training()).then(NoGradTrack::new);
    let inputs = sequences.map(|sequence| Ok(((), vec![sequence?])));
    let rows = map(model, inputs, reduce, |(), mut rows| Ok(rows.remove(0)))?;
    if rows.is_empty() { Tensor::try_zeros([0, width]) } else { Ok(Tensor::stack(&rows, 0)) }
}

/// The row of each of the `sequences`, in their order.
fn run_by_length(
    model: &Bert,
    sequences: Vec<Sequence>,
    reduce: &dyn Fn(&Tensor) -> Tensor,
) -> Result<Vec<Tensor>> {
    let mut sorted: Vec<_> = sequences.into_iter().enumerate().collect();
    sorted.sort_by_key(|(_, sequence)| sequence.ids.len());
    let mut rows = Vec::new();
    let mut rest = sorted.as_slice();
    while !rest.is_empty() {
        let batch;
        (batch, rest) = rest.split_at(batch_len(rest.iter().map(|(_, it)| it.ids.len())));
        let runs = batch.chunk_by(|(_, a), (_, b)| a.ids.len() == b.ids.len());
        let states = model.states_of_each(&runs.map(inputs_of).collect::<Result<Vec<_>>>()?);
        let reduced = states.iter().flat_map(|states| reduce(states).unbind(0));
        rows.extend(batch.iter().map(|&(place, _)| place).zip(reduced));
    }
    rows.sort_by_key(|&(place, _)| place);
    Ok(rows.into_iter().map(|(_, row)| row).collect())
}

/// How many of the leading sequences, whose `lens` these are, make one batch.
fn batch_len(lens: impl Iterator<Item = usize>) -> usize {
    let totals = lens.scan(0, |total, len| {
        *total += len;
        Some(*total)
    });
    totals.take_while(|&total| total <= BATCH_TOKENS).count().max(1)
}

/// Sequences of one length as tensors.
fn inputs_of(run: &[(usize, Sequence)]) -> Result<Inputs> {
    let stacked = |field: fn(&Sequence) -> &Vec<i64>| {
        let items = run.iter().flat_map(|(_, sequence)| field(sequence)).copied();
        Tensor::from_vec(items.collect(), [run.len(), run[0].1.ids.len()])
    };
    Ok(Inputs { ids: stacked(|it| &it.ids)?, mask: None, types: Some(stacked(|it| &it.types)?) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_batch_is_bounded_in_tokens() {
        assert_eq!(batch_len([4; BATCH_TOKENS].into_iter()), BATCH_TOKENS / 4);
        assert_eq!(batch_len([BATCH_TOKENS + 1; 2].into_iter()), 1);
        assert_eq!(batch_len([1, 2, BATCH_TOKENS - 3, 1].into_iter()), 3);
    }

    #[test]
    fn windows_are_full_and_overlap_and_cover_the_text() {
        for room in 1..12 {
            for len in 1..40 {
                let ranges = window_ranges(len, room);
                assert!(ranges.iter().all(|range| range.len() == room.min(len)));
                assert_eq!(ranges[0].start..ranges[ranges.len() - 1].end, 0..len);
                for pair in ranges.windows(2) {
                    assert!(pair[0].start < pair[1].start);
                    assert!(pair[1].start + room / OVERLAP_PARTS <= pair[0].end);
                }
            }
        }
    }
}
