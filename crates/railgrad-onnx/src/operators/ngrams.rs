//! `TfIdfVectorizer`, which counts the n-grams of a pool in rows of tokens.

use super::Operator::One;
use super::{Table, check_steps};
use crate::failure::{ensure, error};
use crate::graph::Node;
use crate::run::Call;
use railgrad::{DType, Result, Tensor};
use std::collections::HashMap;

pub(super) const OPERATORS: Table = &[("TfIdfVectorizer", One(vectorize))];

/// The n-grams that are counted.
struct Pool<'a> {
    /// Where in a row of the result each is counted.
    columns: HashMap<&'a [i64], usize>,
    /// Their different lengths.
    lengths: Vec<usize>,
    /// The size of a row of the result.
    width: usize,
    /// The longest step between the tokens of an n-gram.
    max_step: usize,
}

impl<'a> Pool<'a> {
    fn new(node: &'a Node) -> Result<Self> {
        let has_strings = node.get::<&[String]>("pool_strings")?.is_some();
        ensure!(!has_strings, Unsupported, "a pool of strings is not supported");
        let tokens: &[i64] = node.require("pool_int64s")?;
        let mut bounds: Vec<usize> = node.require("ngram_counts")?;
        bounds.push(tokens.len());
        let indexes: Vec<usize> = node.require("ngram_indexes")?;
        let counted = node.require("min_gram_length")?..=node.require("max_gram_length")?;
        let mut pool = Self {
            columns: HashMap::new(),
            lengths: Vec::new(),
            width: indexes.iter().max().map_or(0, |last| last.saturating_add(1)),
            max_step: node.require::<usize>("max_skip_count")?.saturating_add(1),
        };
        let mut columns = indexes.into_iter();
        for (length, span) in (1_usize..).zip(bounds.windows(2)) {
            let group = tokens.get(span[0]..span[1]).filter(|group| group.len() % length == 0);
            let group = group.ok_or_else(|| error!(Format, "its counts do not fit its pool"))?;
            if counted.contains(&length) && !group.is_empty() {
                pool.lengths.push(length);
            }
            for ngram in group.chunks(length) {
                let column = columns.next().ok_or_else(|| error!(Format, "it lacks an index"))?;
                pool.columns.insert(ngram, column);
            }
        }
        Ok(pool)
    }

    fn count(&self, row: &[i64], counts: &mut [f32]) {
        let mut ngram = Vec::new();
        for &length in &self.lengths {
            // A single token has no steps, and is counted once.
            let max_step = (row.len() - 1).checked_div(length - 1).unwrap_or(1).min(self.max_step);
            for step in 1..=max_step {
                for span in row.windows((length - 1) * step + 1) {
                    ngram.clear();
                    ngram.extend(span.iter().step_by(step));
                    if let Some(&column) = self.columns.get(&ngram[..]) {
                        counts[column] += 1.0;
                    }
                }
            }
        }
    }
}

fn vectorize(call: &mut Call) -> Result<Tensor> {
    let pool = Pool::new(call.node)?;
    let x = call.input(0)?;
    ensure!(x.dtype().is_integer(), DType, "its tokens must be integers");
    let (dims, row_length) = match *x.dims() {
        [length] => (vec![pool.width], length),
        [rows, length] => (vec![rows, pool.width], length),
        _ => return Err(error!(Shape, "its input must have one dim or two")),
    };
    let starts = |&length: &usize| if length > 1 { pool.max_step.min(row_length) } else { 1 };
    let per_token: f64 =
        pool.lengths.iter().map(|length| starts(length) as f64 * *length as f64).sum();
    check_steps(per_token * x.numel() as f64, "tokens in its n-grams")?;
    let mut counts = Tensor::try_zeros(dims)?;
    if let Some(counts) = counts.as_mut_slice::<f32>().filter(|counts| !counts.is_empty()) {
        let tokens = x.to_dtype(DType::I64).into_vec::<i64>();
        let rows = tokens.chunks(row_length.max(1)).zip(counts.chunks_mut(pool.width));
        rows.for_each(|(row, counts)| pool.count(row, counts));
    }
    let weights = match call.node.get_or::<&[f32]>("weights", &[])? {
        [] => Tensor::from(1.0),
        weights => Tensor::from_slice(weights, [weights.len()])?,
    };
    match call.node.require("mode")? {
        "TF" => Ok(counts),
        "IDF" => counts.clamp_max(1).try_mul(weights),
        "TFIDF" => counts.try_mul(weights),
        other => Err(error!(Unsupported, "the mode `{other}` is not supported")),
    }
}
