//! Where each step of each sequence lies among the rows of a matrix, as in PyTorch's `PackedSequence`.

use std::ops::Range;

/// Rows go by step, and within a step by sequence. Longer sequences come first, so those that have
/// a step are always the first few, and padding has no row.
#[derive(Debug)]
pub struct Steps {
    lengths: Vec<usize>,
    /// The first row of each step, and then the number of rows.
    starts: Vec<usize>,
}

impl Steps {
    /// The rows for sequences of these `lengths`.
    ///
    /// # Panics
    /// If one is longer than the one before.
    pub fn new(lengths: Vec<usize>) -> Self {
        assert!(lengths.is_sorted_by(|a, b| a >= b), "the longest sequence comes first");
        let count = lengths.first().copied().unwrap_or(0);
        let mut starts = Vec::with_capacity(count + 1);
        let mut running = lengths.len();
        starts.push(0);
        for step in 0..count {
            while lengths[running - 1] <= step {
                running -= 1;
            }
            starts.push(starts[step] + running);
        }
        Self { lengths, starts }
    }

    /// The steps of the longest sequence.
    pub fn count(&self) -> usize {
        self.starts.len() - 1
    }

    /// The number of sequences.
    pub fn batch(&self) -> usize {
        self.lengths.len()
    }

    /// The steps of all sequences together.
    pub fn rows(&self) -> usize {
        self.starts[self.count()]
    }

    /// The rows of a step.
    pub fn at(&self, step: usize) -> Range<usize> {
        self.starts[step]..self.starts[step + 1]
    }

    /// The rows of the `nth` step that a direction takes, and none past the last. Direction 1 runs
    /// backwards in time.
    pub(super) fn taken(&self, direction: usize, nth: usize) -> Range<usize> {
        match direction {
            _ if nth >= self.count() => 0..0,
            0 => self.at(nth),
            _ => self.at(self.count() - 1 - nth),
        }
    }

    /// The row at which a direction enters a sequence, unless that is empty.
    pub(super) fn entry(&self, direction: usize, sequence: usize) -> Option<usize> {
        let last = self.lengths[sequence].checked_sub(1)?;
        Some(self.starts[if direction == 0 { 0 } else { last }] + sequence)
    }

    /// The sequences of the `nth` of so many `groups`, which have about as many rows each.
    pub(super) fn group(&self, groups: usize, nth: usize) -> Range<usize> {
        let start = |nth: usize| {
            let share = (self.rows() * nth).div_ceil(groups);
            let mut rows = 0;
            let reaches_share = |length: &usize| {
                rows += length;
                rows > share
            };
            self.lengths.iter().position(reaches_share).unwrap_or(self.batch())
        };
        start(nth)..start(nth + 1)
    }
}
