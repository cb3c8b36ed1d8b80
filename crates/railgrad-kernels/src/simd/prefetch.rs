//! Software prefetch: a fixed distance ahead of a sweep, or of the next block into L2, a few lines
//! at a time, while this one is computed.

use super::access::prefetch;
use crate::memory::ALIGN as LINE;

/// The bytes by which a loop of many steps prefetches its inputs into L1. The CPU would by itself
/// reach too few elements ahead to keep memory busy; more would be evicted before their use.
pub(crate) const L1_DISTANCE: usize = 2 << 10;

/// The same into L2, for the last of several passes over a row: far enough to fetch the next rows.
pub(crate) const L2_DISTANCE: usize = 8 << 10;

/// Prefetches the `bytes` from `start` into L1. They need not exist.
#[inline(always)]
pub(crate) fn prefetch_bytes(start: *const u8, bytes: usize) {
    for line in 0..bytes.div_ceil(LINE) {
        prefetch::<1>(start.wrapping_add(line * LINE));
    }
}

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
                offset += LINE;
                lines -= 1;
                if offset >= self.run_len {
                    run = run.wrapping_add(self.run_stride);
                    offset = 0;
                }
            }
            self.run = run;
            self.offset = offset;
            self.lines = lines;
        }
    }
}
