//! What an inner loop is given: a contiguous run of the output and of each input.

use crate::cpu::{Tuning, tuning};

pub(crate) const MAX_INPUTS: usize = 3;

/// `len` contiguous, aligned elements of the output and of each input. The output's may have no
/// values yet, and overlap no input's.
///
/// An input that is read in groups may instead be the output itself, or a single
/// group that stands for all.
#[derive(Clone, Copy)]
pub(crate) struct Run {
    pub out: *mut u8,
    pub inputs: [*const u8; MAX_INPUTS],
    /// The bytes from one element of each input to the next, or 0 where a group stands for all.
    pub steps: [usize; MAX_INPUTS],
    pub len: usize,
    /// The bytes by which a loop prefetches its output.
    pub output_prefetch: usize,
}

impl Run {
    /// A run whose inputs are still to be set.
    #[inline]
    pub(super) fn new(out: *mut u8, len: usize) -> Self {
        let Tuning { output_prefetch, .. } = *tuning();
        Self {
            out,
            inputs: [std::ptr::null(); MAX_INPUTS],
            steps: [0; MAX_INPUTS],
            len,
            output_prefetch,
        }
    }

    /// What is left after the first `done` elements, of an output whose elements have `size` bytes.
    #[inline(always)]
    pub(crate) fn after(&self, done: usize, size: usize) -> Self {
        let inputs = std::array::from_fn(|i| self.inputs[i].wrapping_add(done * self.steps[i]));
        Self { out: self.out.wrapping_add(done * size), inputs, len: self.len - done, ..*self }
    }
}

/// An inner loop. It writes every output element of the run.
pub(crate) type Body<'a> = &'a (dyn Fn(&Run) + Sync);
