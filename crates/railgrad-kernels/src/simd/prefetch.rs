//! Software prefetch of the next block into L2, a few lines at a time, while this one is computed.

use super::access::prefetch;
use crate::memory::ALIGN as LINE;

/// The most lines that one step asks for. More would wait for each other, and hold up the sums.
const MAX_LINES_PER_STEP: usize = 16;

/// The cache lines of a block that are yet to be asked for. The default has none.
#[derive(Default)]
pub(crate) struct Prefetcher {
    lines: usize,
    lines_per_step: usize,
    // A block is runs of contiguous bytes. These are the current run's address and the place in it.
    run: *const u8,
    offset: usize,
    run_len: usize,
    run_stride: usize,
}

impl Prefetcher {
    /// Spreads a block over so many `steps`: `runs` of `len` bytes from `run` on, `run_stride` apart.
    pub(crate) fn new(
        run: *const u8,
        runs: usize,
        len: usize,
        run_stride: usize,
        steps: usize,
    ) -> Self {
        let aligned = (run.addr() | run_stride).is_multiple_of(LINE);
        let run_len = len + if aligned { 0 } else { LINE - 1 };
        let lines = runs * run_len.div_ceil(LINE);
        let lines_per_step = lines.div_ceil(steps.max(1)).min(MAX_LINES_PER_STEP);
        Self { lines, lines_per_step, run, offset: 0, run_len, run_stride }
    }

    /// Asks for the next few lines.
    #[inline(always)]
    pub(crate) fn step(&mut self) {
        let Self { mut run, mut offset, mut lines, .. } = *self;
        let end = lines.saturating_sub(self.lines_per_step);
        if lines > end {
            while lines > end {
                prefetch::<2>(run.wrapping_add(offset));
                (offset, lines) = (offset + LINE, lines - 1);
                if offset >= self.run_len {
                    (run, offset) = (run.wrapping_add(self.run_stride), 0);
                }
            }
            (self.run, self.offset, self.lines) = (run, offset, lines);
        }
    }
}
