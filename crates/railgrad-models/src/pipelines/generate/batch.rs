//! Several texts at once, by continuous batching: a text that ends gives its row to one that waits.

use super::stream::{Generation, Token};
use railgrad::Result;
use std::collections::VecDeque;
use std::iter::FusedIterator;

/// The most texts in one pass. More share each read of the weights, but each holds a cache.
const MAX_ROWS: usize = 16;

/// Texts that are being generated together: an iterator over their new tokens, each with the index of
/// its prompt. The tokens of one text come in order. An error ends only the text that it names.
///
/// Nothing is padded: the rows share each pass over the weights, and each attends to a cache of its
/// own. Like a [`Generation`], it borrows nothing.
#[derive(Debug)]
#[must_use = "no token is computed until it is asked for"]
pub struct Batch {
    generations: Vec<Generation<'static>>,
    /// How many of those have had their prompts read.
    started: usize,
    /// Those of them that have not ended, in rising order.
    running: Vec<usize>,
    ready: VecDeque<Result<(usize, Token)>>,
}

impl Batch {
    pub(super) fn new(generations: Vec<Generation<'static>>) -> Self {
        Self { generations, started: 0, running: Vec::new(), ready: VecDeque::new() }
    }

    /// The state of each text, in the order of the prompts. It may be a token ahead of the iterator.
    pub fn generations(&self) -> &[Generation<'static>] {
        &self.generations
    }

    /// For each prompt, the text of all tokens that are still to come.
    pub fn into_texts(self) -> Result<Vec<String>> {
        let mut texts = vec![String::new(); self.generations.len()];
        for item in self {
            let (index, token) = item?;
            texts[index] += &token.text;
        }
        Ok(texts)
    }

    /// Computes the next token of each text with one of those rising `indices`.
    fn step(&mut self, indices: &[usize]) {
        let mut rest = self.generations.iter_mut();
        let mut passed = 0;
        let mut rows = Vec::new();
        for &index in indices {
            rows.extend(rest.nth(index - passed));
            passed = index + 1;
        }
        for (token, &index) in Generation::step(&mut rows).into_iter().zip(indices) {
            let token = token.map_err(|error| error.context(format_args!("prompt {index}")));
            self.ready.push_back(token.map(|token| (index, token)));
        }
        rows.into_iter().filter(|row| row.stop().is_some()).for_each(Generation::free_caches);
        self.running.retain(|&index| self.generations[index].stop().is_none());
    }
}

impl Iterator for Batch {
    type Item = Result<(usize, Token)>;

    fn next(&mut self) -> Option<Self::Item> {
        while self.ready.is_empty() {
            let next = self.started;
            if next < self.generations.len() && self.running.len() < MAX_ROWS {
                self.started += 1;
                if self.generations[next].stop().is_none() {
                    self.running.push(next);
                    self.step(&[next]);
                }
            } else if self.running.is_empty() {
                return None;
            } else {
                self.step(&self.running.clone());
            }
        }
        self.ready.pop_front()
    }
}

impl FusedIterator for Batch {}
